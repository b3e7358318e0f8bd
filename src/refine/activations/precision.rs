//! Whether the samples may pass through the network at reduced precision.
//!
//! Rounding to `bf16` adds far less noise than quantizing does, unless what matters in a value is small beside its
//! offset. So the noise is measured, against the difference between two samples.

use std::collections::HashMap;

use ndarray::Array1;

use crate::data::{Dataset, Run};
use crate::engine::Precision;
use crate::error::Result;
use crate::execute::{Program, Runner, Watcher};
use crate::ir::{Elements, FloatKind, Scalar, Tensor, Value};
use crate::model::Model;
use crate::refine::tuning;

/// `program` with the lowest precision that leaves its observed values as good for fitting.
pub fn lowest_fit(program: Program, model: &Model, samples: &Dataset, follows_quantized: bool) -> Result<Program> {
    if has_bf16_weights(model) {
        return Ok(program.with_precision(Precision::Reduced));
    }
    // Units that are fitted to the float output would learn the rounding of its weights. With few samples, the trial
    // would cost more than it can save.
    if follows_quantized || samples.len() < tuning::LEAST_SAMPLES {
        return Ok(program);
    }
    let [first, other] = [samples.load_run(0)?, samples.load_run(samples.len() / 2)?];
    let exact = Sketches::of(&program, &first)?;
    let program = program.with_precision(Precision::Reduced);
    let rounded = Sketches::of(&program, &first)?;
    if rounded.0 == exact.0 || rounded.are_near(&exact, &Sketches::of(&program, &other)?) {
        return Ok(program);
    }
    Ok(program.with_precision(Precision::Full))
}

/// Such a model has been trained and is served with products in `bf16`. How its weights are held here follows the
/// memory budget, so their values tell.
fn has_bf16_weights(model: &Model) -> bool {
    /// Tables of positions and the like are often `f32`.
    const LEAST_SHARE: f64 = 0.95;
    let constants = model.function.operations().into_iter().filter_map(|op| op.constant());
    let (mut all, mut narrow) = (0.0, 0.0);
    for data in constants.map(Elements::data).filter(|data| data.scalar().is_float()) {
        // Reading a sketch would page much of a mapped weight in.
        let is_bf16 = data.scalar() == Scalar::Float(FloatKind::BF16)
            || sketch(data).iter().all(|&number| f64::from(half::bf16::from_f64(number)) == number);
        all += data.len() as f64;
        narrow += if is_bf16 { data.len() as f64 } else { 0.0 };
    }
    narrow > LEAST_SHARE * all
}

fn sketch(tensor: &Tensor) -> Array1<f64> {
    const ELEMENTS: usize = 2048;
    // Even steps would fall on the same few channels.
    let place = |number: usize| xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()) as usize % tensor.len();
    (0..ELEMENTS.min(4 * tensor.len())).map(|number| tensor.number_at(place(number))).collect()
}

/// Some elements of each observed value, from the first time that it is computed.
#[derive(Default)]
struct Sketches(HashMap<Value, Array1<f64>>);

impl Sketches {
    fn of(program: &Program, run: &Run) -> Result<Self> {
        Ok(Runner::new(program, [(run, Self::default())]).finish(&|| {})?.remove(0))
    }

    /// `other` is of another sample.
    fn are_near(&self, exact: &Self, other: &Self) -> bool {
        let distance = |a: &Array1<f64>, b: &Array1<f64>| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
        exact.0.iter().all(|(value, exact)| match (self.0.get(value), other.0.get(value)) {
            (Some(own), Some(other)) => distance(own, exact) <= tuning::MOST_REDUCED_NOISE * distance(own, other),
            _ => false,
        })
    }
}

impl Watcher for Sketches {
    fn observe(&mut self, value: Value, tensor: &Tensor) {
        self.0.entry(value).or_insert_with(|| sketch(tensor));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Sample;
    use crate::tests::fixtures::{constant, network, noise};

    const WIDTH: usize = 128;

    /// How far a product's result is from the exact one at the chosen precision, for inputs about `offset`.
    fn error_about(offset: f32, follows_quantized: bool) -> f64 {
        let (row, matrix) = (format!("tensor<1x{WIDTH}xf32>"), format!("tensor<{WIDTH}x{WIDTH}xf32>"));
        let text = format!(
            "func.func @main(%x: {row}) -> {row} {{
              %w = {}
              %y = stablehlo.dot %x, %w : ({row}, {matrix}) -> {row}
              return %y : {row}
            }}",
            constant(&noise(1, WIDTH, WIDTH))
        );
        let network = network(&text);
        let input = |seed| Tensor::new(&[1, WIDTH], (noise(seed, 1, WIDTH) + offset).into_iter().collect());
        let samples = Dataset::from_samples(
            (2..18).map(|seed| Sample { name: String::new(), inputs: vec![input(seed)] }).collect(),
        );
        let result = network.units[0].result;
        let program = || Program::stopping_at(&network.model, &samples, &[result]).unwrap();
        let chosen = lowest_fit(program(), &network.model, &samples, follows_quantized).unwrap();
        let [exact, found] =
            [program(), chosen].map(|program| Sketches::of(&program, &samples.load_run(0).unwrap()).unwrap());
        (&found.0[&result] - &exact.0[&result]).pow2().sum()
    }

    #[test]
    fn inputs_that_vary_little_beside_their_offset_stay_exact() {
        assert_eq!(error_about(1000.0, false), 0.0);
    }

    #[test]
    fn the_targets_of_a_refit_stay_exact() {
        assert_eq!(error_about(0.0, true), 0.0);
    }

    #[test]
    fn other_inputs_are_rounded_where_the_processor_gains_by_it() {
        assert_eq!(error_about(0.0, false) > 0.0, Precision::Reduced.rounds_products_with([WIDTH; 2]));
    }
}
