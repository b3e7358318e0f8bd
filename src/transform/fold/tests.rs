use crate::budget::Budget;
use crate::engine::Plan;
use crate::tests::fixtures::{constant, network, noise, row_model, samples, text};
use crate::transform::Network;

/// Two uses of one transposed weight, each with its factors after it.
fn shared(factor_seeds: [u64; 2]) -> Network {
    let [first, second] = factor_seeds.map(|seed| constant(&noise(seed, 1, 8)));
    network(&row_model(&format!(
        "%w = {}\n%first = {first}\n%second = {second}
        %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1] : (!t, !w) -> !t
        %1 = stablehlo.multiply %0, %first : !t
        %2 = stablehlo.dot_general %1, %w, contracting_dims = [1] x [1] : (!t, !w) -> !t
        %y = stablehlo.multiply %2, %second : !t",
        constant(&noise(1, 8, 8))
    )))
}

fn result(network: &Network) -> Vec<f64> {
    let plan = Plan::new(&network.model.rest, &network.model.function, &[]).unwrap();
    plan.run(&samples(&noise(9, 1, 8)).load(0).unwrap().inputs).unwrap()[0].numbers().collect()
}

#[test]
fn a_shared_weight_takes_factors_only_if_all_its_uses_have_the_same() {
    for (seeds, multiplications) in [([2, 2], 0), ([2, 3], 2)] {
        let (before, after) = (shared(seeds), shared(seeds).fully_folded().unwrap());
        assert_eq!(text(&after.model).matches("stablehlo.multiply").count(), multiplications);
        assert_eq!(network(&text(&after.model)).weights.len(), 1);
        assert!(result(&before).iter().zip(result(&after)).all(|(a, b)| (a - b).abs() < 1e-3));
    }
}

#[test]
fn the_size_of_a_block_changes_no_result() {
    let by_single_weights = Network { budget: Budget::of_bytes(64), ..shared([2, 2]) };
    assert_eq!(
        text(&by_single_weights.fully_folded().unwrap().model),
        text(&shared([2, 2]).fully_folded().unwrap().model)
    );
}
