use super::*;
use crate::tests::fixtures::network;

/// The patterns of a function of `%x`, which is a `T`, in program order.
fn kinds(ty: &str, body: &str) -> Vec<Kind> {
    let text = format!("func.func @main(%x: T) -> T {{ {body} return %y : T }}").replace('T', ty);
    let function = network(&text).model.function;
    let index = Index::new(&function);
    let patterns = Patterns::find(&Constants::new(&index));
    let results = function.operations().into_iter().flat_map(|op| &op.results);
    results.filter_map(|&result| Some(patterns.ending_in(result)?.kind.clone())).collect()
}

fn hard_swish_with(top: f32) -> Vec<Kind> {
    let body = format!(
        "%zero = stablehlo.constant dense<0.0> : T
         %three = stablehlo.constant dense<3.0> : T
         %six = stablehlo.constant dense<6.0> : T
         %top = stablehlo.constant dense<{top:?}> : T
         %0 = stablehlo.add %x, %three : T
         %1 = stablehlo.clamp %zero, %0, %top : T
         %2 = stablehlo.multiply %x, %1 : T
         %y = stablehlo.divide %2, %six : T"
    );
    kinds("tensor<4xf32>", &body)
}

#[test]
fn an_activation_is_known_by_its_values() {
    assert_eq!(hard_swish_with(6.0), [Kind::Activation(Activation::HardSwish)]);
    assert_eq!(hard_swish_with(6.1), []);
}

#[test]
fn the_longest_function_wins_unless_its_steps_have_other_readers() {
    let silu = "%0 = stablehlo.logistic %x : T\n %1 = stablehlo.multiply %x, %0 : T\n";
    let alone = kinds("tensor<4xf32>", &format!("{silu} %y = stablehlo.sine %1 : T"));
    assert_eq!(alone, [Kind::Activation(Activation::Silu)]);
    let shared = kinds("tensor<4xf32>", &format!("{silu} %y = stablehlo.atan2 %1, %0 : T"));
    assert_eq!(shared, [Kind::Activation(Activation::Sigmoid)]);
}

#[test]
fn a_bound_far_out_is_no_part_of_the_function() {
    let body = "%top = stablehlo.constant dense<100.0> : T
        %0 = stablehlo.logistic %x : T
        %1 = stablehlo.multiply %x, %0 : T
        %2 = stablehlo.minimum %1, %top : T
        %y = stablehlo.tanh %2 : T";
    assert_eq!(kinds("tensor<4xf32>", body), [Activation::Silu, Activation::Tanh].map(Kind::Activation));
}

#[test]
fn a_softmax_must_spread_its_sums_along_the_axis_that_it_sums() {
    let spread_along = |axis: usize| {
        let body = format!(
            "%zero = stablehlo.constant dense<0.0> : tensor<f32>
             %0 = stablehlo.exponential %x : T
             %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (T, tensor<f32>) -> tensor<3xf32>
             %2 = stablehlo.broadcast_in_dim %1, dims = [{axis}] : (tensor<3xf32>) -> T
             %y = stablehlo.divide %0, %2 : T"
        );
        kinds("tensor<3x3xf32>", &body)
    };
    assert_eq!(spread_along(0), [Kind::Softmax { axis: 1 }]);
    assert_eq!(spread_along(1), []);
}
