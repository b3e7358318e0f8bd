use super::*;
use crate::engine::Plan;
use crate::progress::Silent;
use crate::tests::fixtures::{constant, network, noise, row_model, samples};

/// Two dots around `activation`, which takes `%0` to `%1`. One hidden channel is a hundred times the others.
/// Returns whether it got factors, and how far the results moved.
fn equalized(activation: &str, result: &str) -> (bool, f32) {
    let (mut first, mut second) = (noise(1, 8, 8), noise(2, 8, 8));
    first.column_mut(0).mapv_inplace(|weight| 100.0 * weight);
    second.row_mut(0).mapv_inplace(|weight| weight / 100.0);
    let body = format!(
        "%first = {}
         %second = {}
         %bias = stablehlo.constant dense<[[0.5, -1.0, 0.0, 2.0, 1.0, -0.5, 0.25, 0.0]]> : !t
         %zero = stablehlo.constant dense<0.0> : !t
         %sums = stablehlo.dot %x, %first : (!t, !w) -> !t
         %0 = stablehlo.add %sums, %bias : !t
         {activation}
         %2 = stablehlo.dot %1, %second : (!t, !w) -> !t
         %y = {result} : !t",
        constant(&first),
        constant(&second)
    );
    let (float, samples) = (network(&row_model(&body)).fully_folded().unwrap(), samples(&noise(3, 300, 8)));
    let mut model = float.model.clone();
    let values = equalize(&mut model, &float.units.iter().collect::<Vec<_>>(), &samples, &Silent).unwrap();

    let inputs = samples.load(7).unwrap().inputs;
    let [before, after] =
        [&float.model, &model].map(|model| Plan::new(&model.rest, &model.function, &[]).unwrap().run(&inputs).unwrap());
    let moves = before[0].data::<f32>().iter().zip(after[0].data::<f32>()).map(|(a, b)| (a - b).abs());
    (!values.is_empty(), moves.fold(0.0, f32::max))
}

const RELU: &str = "%1 = stablehlo.maximum %0, %zero : !t";

#[test]
fn factors_pass_a_relu_and_a_gate_without_changing_the_results() {
    for activation in [RELU, "%gate = stablehlo.logistic %0 : !t\n %1 = stablehlo.multiply %0, %gate : !t"] {
        let (has_factors, largest_move) = equalized(activation, "stablehlo.negate %2");
        assert!(has_factors && largest_move < 1e-4, "{activation}: {largest_move}");
    }
}

#[test]
fn a_reader_that_cannot_undo_factors_keeps_them_away() {
    assert_eq!(equalized("%1 = stablehlo.sine %0 : !t", "stablehlo.negate %2"), (false, 0.0));
    assert_eq!(equalized(RELU, "stablehlo.atan2 %2, %1"), (false, 0.0));
}
