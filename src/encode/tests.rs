use super::*;
use crate::options::spec::{Flags, Spec};
use crate::progress::Silent;
use crate::tests::fixtures::{constant, network, noise, row_model};

/// Three uses of `weight`, behind stats ops of 1, 2 and 3.
fn recipe(weight: &ndarray::Array2<f32>, spec: &str) -> Recipe {
    let mut body = format!("%w = {}\n", constant(weight));
    for (number, [input, output]) in [["%x", "%0"], ["%0", "%1"], ["%1", "%y"]].into_iter().enumerate() {
        let end = number + 1;
        body += &format!(
            "%s{end} = \"quantfork.stats\"({input}) {{layerStats = dense<[0.0, {end}.0]> : tensor<2xf32>}} : (!t) -> !t
            {output} = stablehlo.dot %s{end}, %w : (!t, !w) -> !t\n"
        );
    }
    let network = network(&row_model(&body));
    let settings = Spec::parse(spec, "spec.toml").unwrap().resolve(&Flags::default(), &network.units).unwrap();
    let (function, units, weights) = (&network.model.function, &network.units, &network.weights);
    let subject = Subject {
        function,
        units,
        weights,
        settings: &settings,
        scope: Default::default(),
        equalized: None,
        recurrence: &Default::default(),
        has_byte_ports: false,
    };
    choose(subject, &Measurements::default(), &Silent).unwrap()
}

#[test]
fn a_shared_weight_is_encoded_once_for_each_setting() {
    let recipe = recipe(&noise(1, 8, 8), "[[unit]]\nname = 'dot_1'\npreset = 'w4a8'");
    let encoded: Vec<_> =
        recipe.weights.iter().map(|weight| (weight.setting.format.bits(), weight.uses.len())).collect();
    assert_eq!(encoded, [(8, 2), (4, 1)]);
}

#[test]
fn a_range_from_the_spec_wins_over_a_stats_op() {
    let recipe = recipe(&noise(1, 8, 8), "[[unit]]\nname = 'dot_1'\nactivations = { range = [0.0, 9.0] }");
    let end = |decision: &Decision| decision.encoding().unwrap().casts[0].as_ref().unwrap().range().max;
    assert_eq!(recipe.decisions.iter().map(end).collect::<Vec<_>>(), [1.0, 9.0, 3.0]);
}

#[test]
fn a_weight_that_is_not_finite_leaves_all_its_uses_float() {
    let mut weight = noise(1, 8, 8);
    weight[[2, 3]] = f32::INFINITY;
    let recipe = recipe(&weight, "");
    assert!(recipe.weights.is_empty());
    assert!(recipe.decisions.iter().all(|decision| matches!(decision, Decision::Float(Reason::NonFiniteWeight))));
}
