use super::*;
use crate::tests::fixtures::{constant, network, noise, row_model};

fn uses(text: &str) -> Vec<Vec<String>> {
    let network = network(text);
    let names = |weight: &Weight| weight.uses.iter().map(|&unit| network.units[unit].name.clone()).collect();
    network.weights.iter().map(names).collect()
}

#[test]
fn weights_are_the_same_when_their_matrices_are() {
    let weight = noise(1, 8, 8);
    let [plain, transposed, doubled] = [&weight, &weight.t().to_owned(), &(&weight * 2.0)].map(constant);
    let text = row_model(&format!(
        "%plain = {plain}\n%copy = {plain}\n%transposed = {transposed}\n%doubled = {doubled}
        %0 = stablehlo.dot %x, %plain : (!t, !w) -> !t
        %1 = stablehlo.dot %0, %doubled : (!t, !w) -> !t
        %2 = stablehlo.dot %1, %copy : (!t, !w) -> !t
        %3 = stablehlo.dot_general %2, %transposed, contracting_dims = [1] x [1] : (!t, !w) -> !t
        %y = stablehlo.dot %3, %transposed : (!t, !w) -> !t"
    ));
    assert_eq!(uses(&text), [vec!["dot_0", "dot_2", "dot_3"], vec!["dot_1"], vec!["dot_4"]]);
}

/// Whether a product of `terms` numbers of type `input` counts as coordinates, if `ending` follows it.
fn is_coordinates(input: &str, terms: usize, ending: &str) -> bool {
    let text = format!(
        "!t = tensor<1x8xf32>
        func.func @main(%x: tensor<1x{terms}x{input}>) -> !t {{
        %w = {}
        %real = stablehlo.convert %x : (tensor<1x{terms}x{input}>) -> tensor<1x{terms}xf32>
        %0 = stablehlo.dot %real, %w : (tensor<1x{terms}xf32>, tensor<{terms}x8xf32>) -> !t
        {ending}
        return %y : !t }}",
        constant(&noise(1, terms, 8))
    );
    network(&text).units[0].is_coordinates
}

#[test]
fn positions_and_angles_are_told_from_layers() {
    let (tanh, sine) = ("%y = stablehlo.tanh %0 : !t", "%y = stablehlo.sine %0 : !t");
    let both = "%1 = stablehlo.sine %0 : !t\n%2 = stablehlo.cosine %0 : !t\n%y = stablehlo.add %1, %2 : !t";
    for (input, terms, ending, expected) in [
        ("f32", 1, tanh, true),
        ("f32", 3, tanh, false),
        ("f32", 3, sine, true),
        ("f32", 64, sine, false),
        ("f32", 64, both, true),
        ("i32", 2, tanh, true),
        ("ui8", 3, tanh, false),
        ("i32", 64, tanh, false),
        ("i32", 64, "%y = stablehlo.floor %0 : !t", true),
    ] {
        assert_eq!(is_coordinates(input, terms, ending), expected, "{terms} of {input}, then {ending}");
    }
}

#[test]
fn a_result_is_restricted_if_a_logarithm_relies_on_its_sign() {
    let summed = "%1 = stablehlo.add %0, %x : !t\n%y = stablehlo.rsqrt %1 : !t";
    for (ending, has_one_sign, expected) in [
        ("%y = stablehlo.log %0 : !t", false, true),
        ("%y = stablehlo.divide %x, %0 : !t", false, true),
        ("%y = stablehlo.divide %0, %x : !t", true, false),
        ("%1 = stablehlo.multiply %0, %0 : !t\n%y = stablehlo.sqrt %1 : !t", true, false),
        (summed, true, true),
        (summed, false, false),
    ] {
        let body = format!("%w = {}\n%0 = stablehlo.dot %x, %w : (!t, !w) -> !t\n{ending}", constant(&noise(1, 8, 8)));
        let network = network(&row_model(&body));
        let domains = Domains::find(&Constants::new(&Index::new(&network.model.function)));
        assert_eq!(domains.restricts(network.units[0].result, || has_one_sign), expected, "{ending}");
    }
}

#[test]
fn written_names_are_kept_unless_they_repeat_or_are_not_ours() {
    let dot = |result: &str, operand: &str, name: &str| {
        format!("{result} = stablehlo.dot {operand}, %w {{quantize.unit = \"{name}\"}} : (!t, !w) -> !t\n")
    };
    let dots = [dot("%0", "%x", "dot_7@2"), dot("%1", "%0", "dot_7@2"), dot("%y", "%1", "<b>")].concat();
    let network = network(&row_model(&format!("%w = {}\n{dots}", constant(&noise(1, 8, 8)))));
    assert_eq!(network.units.iter().map(|unit| &unit.name).collect::<Vec<_>>(), ["dot_7@2", "dot_0", "dot_1"]);
    assert_eq!(network.units[0].operation_name(), "dot_7");
}
