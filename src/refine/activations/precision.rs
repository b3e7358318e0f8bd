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
use crate::ir::{FloatKind, Scalar, Tensor, Value};
use crate::model::Model;
use crate::refine::tuning;

/// `program` with the lowest precision that leaves its observed values as good for fitting.
pub fn lowest_fit(program: Program, model: &Model, samples: &Dataset) -> Result<Program> {
    if is_made_for_bf16(model) {
        return Ok(program.with_precision(Precision::Reduced));
    }
    // The trial would cost more than it can save.
    if samples.len() < tuning::LEAST_SAMPLES {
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

/// A model whose weights are `bf16` has been trained and is served with such products.
fn is_made_for_bf16(model: &Model) -> bool {
    let constants = model.function.operations().into_iter().filter_map(|op| op.constant());
    let largest = constants.max_by_key(|constant| constant.data().len());
    largest.is_some_and(|constant| constant.data().scalar() == Scalar::Float(FloatKind::BF16))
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
        const ELEMENTS: usize = 2048;
        // Even steps would fall on the same few channels.
        let place = |number: usize| xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()) as usize % tensor.len();
        let places = (0..ELEMENTS.min(4 * tensor.len())).map(place);
        self.0.entry(value).or_insert_with(|| places.map(|place| tensor.number_at(place)).collect());
    }
}
