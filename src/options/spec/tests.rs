use super::*;
use crate::model::units::Unit;
use crate::solve::{Method, Sharing};
use crate::transform::Network;

/// `gather_0`, then `dot_0` of 4x8 in the layer `up`, then `dot_1` of 8x2 in the layer `head`.
fn units() -> Vec<Unit> {
    let model = r#"func.func @main(%ids: tensor<1x1xi32>) -> tensor<1x2xf32> {
      %table = stablehlo.constant dense<1.0> : tensor<6x4xf32>
      %up = stablehlo.constant dense<2.0> : tensor<4x8xf32>
      %head = stablehlo.constant dense<3.0> : tensor<8x2xf32>
      %x = "stablehlo.gather"(%table, %ids) {slice_sizes = array<i64: 1, 4>, dimension_numbers = #stablehlo.gather<
        offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
        : (tensor<6x4xf32>, tensor<1x1xi32>) -> tensor<1x4xf32>
      %h = stablehlo.dot %x, %up : (tensor<1x4xf32>, tensor<4x8xf32>) -> tensor<1x8xf32> loc("up")
      %y = stablehlo.dot %h, %head : (tensor<1x8xf32>, tensor<8x2xf32>) -> tensor<1x2xf32> loc("head")
      return %y : tensor<1x2xf32>
    }"#;
    Network::new(crate::syntax::parse(model.as_bytes()).unwrap(), None).unwrap().units
}

fn resolve(spec: &str, flags: &Flags) -> Settings {
    Spec::parse(spec, "spec.toml").unwrap().resolve(flags, &units()).unwrap()
}

fn described(spec: &str, flags: &Flags) -> Vec<String> {
    resolve(spec, flags).units.iter().map(Setting::describe).collect()
}

#[test]
fn flags_override_the_top_level_and_later_rules_override_all() {
    let spec = "preset = 'w8'\n[[unit]]\nop = 'dot'\npreset = 'w8a16'\n[[unit]]\nlayer = 'head'\npreset = 'float'";
    assert_eq!(described(spec, &Flags::default()), ["w8", "w8a16", "float"]);
    let flags = Flags { preset: Some(Preset::W8a4), method: Some(Method::Entropy), ..Flags::default() };
    assert_eq!(described(spec, &flags), ["w8a4, entropy", "w8a16, entropy", "float"]);
}

#[test]
fn all_selectors_of_a_rule_must_match() {
    for (selectors, expected) in [
        ("name = 'dot_.'", [false, true, true]),
        ("op = 'gather'", [true, false, false]),
        ("weight_shape = [8, 2]", [false, false, true]),
        ("op = 'dot'\nindex = 0", [false, true, false]),
        ("index = -3", [true, false, false]),
        ("name = 'dot.*'\nlayer = 'u.'", [false, true, false]),
    ] {
        let settings = resolve(&format!("[[unit]]\n{selectors}\npreset = 'w8'"), &Flags::default());
        assert_eq!(settings.ruled, expected, "{selectors}");
    }
}

#[test]
fn a_selector_that_leaves_nothing_is_pointed_at() {
    for (selectors, line, advice) in [
        ("op = 'dot'\nname = 'gather_0'", 3, "other selectors"),
        ("op = 'dot'\nindex = 2", 3, "match 2"),
        ("layer = 'ea'", 2, "`.*ea.*` matches head"),
        ("weight_shape = [8, 3]", 2, "[8, 2]"),
    ] {
        let spec = Spec::parse(&format!("[[unit]]\n{selectors}\npreset = 'w8'"), "spec.toml").unwrap();
        let error = spec.resolve(&Flags::default(), &units()).unwrap_err();
        assert!(error.line() == Some(line) && error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn a_table_keeps_8_bits_unless_a_rule_says_otherwise() {
    let grouped = "w4, groups of 32";
    assert_eq!(described("preset = 'w4'", &Flags::default()), ["w8", grouped, grouped]);
    assert_eq!(described("preset = 'w4'\n[[unit]]\nop = 'gather'\npreset = 'w4'", &Flags::default()), [grouped; 3]);
}

#[test]
fn one_key_implies_another() {
    let default = |spec: &str| resolve(spec, &Flags::default()).default;
    assert_eq!(default("weights = { group_size = 4 }").weights.unwrap().format.sharing, Sharing::Group(4));
    assert_eq!(default("activations = { percentiles = [1, 99] }").activations.unwrap().method, Method::Percentile);
    assert_eq!(default("preset = 'float'\nactivations = { bits = 16 }").preset(), Preset::W8a16);
    let flags = Flags { method: Some(Method::Mse), ..Flags::default() };
    assert_eq!(resolve("activations = { range = [0, 1] }", &flags).default.activations.unwrap().range, None);
}

#[test]
fn a_record_and_a_template_resolve_to_the_settings_that_they_were_written_from() {
    let specs = [
        "",
        "effort = 'high'\nactivations = { range = [-0.1, 0.3], symmetric = true }\n\
         [[unit]]\nlayer = 'up'\nactivations = { method = 'auto' }",
        "preset = 'w4'\nweights = { group_size = 3 }\n[[unit]]\nindex = -1\npreset = 'w8a16'\n\
         activations = { percentiles = [1, 99] }",
        "preset = 'float'\n[[unit]]\nname = 'dot_0'\npreset = 'w4a4'",
    ];
    let min_max = Flags { method: Some(Method::MinMax), granularity: Some(Granularity::Tensor), ..Flags::default() };
    for (spec, flags) in specs.iter().flat_map(|spec| [(spec, Flags::default()), (spec, min_max.clone())]) {
        let settings = resolve(spec, &flags);
        for text in [record(&units(), &settings, true), template(&units(), &settings, true).unwrap()] {
            let again = resolve(&text, &Flags::default());
            assert_eq!((again.default, again.effort), (settings.default, settings.effort), "{text}");
            assert_eq!(again.units, settings.units, "{text}");
            assert!(Spec::parse(&text, "").unwrap().is_full_integer());
        }
    }
}
