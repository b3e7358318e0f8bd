//! What an error in one unit's output costs the model's results.
//!
//! Running the rest of the model again tells that exactly, for half a pass for each unit. A window of text has rows
//! enough for an estimate that takes a few passes in all. With `g` the gradient of a random projection of the results,
//! an error `e` costs `(g·e)²` on average.

use super::harm::{ExactResults, Harm};
use super::hybrid::{Backward, Hybrid, Stage};
use crate::budget::Budget;
use crate::error::Result;
use crate::execute::{self, State};
use crate::ir::{Scalar, Tensor, Value};

/// Gives the harm that a step would do with this output.
pub type Follow<'a> = &'a dyn Fn(Tensor) -> Result<Harm>;

impl Hybrid {
    /// Shows `visit` the number of each step and the state after it, in any order. Returns the float results.
    pub fn follow(
        &self,
        inputs: &[Tensor],
        mut visit: impl FnMut(usize, &State, Follow) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        if self.has_gradients() {
            return self.follow_backwards(inputs, visit);
        }
        let positions = self.positions(inputs);
        let exact = ExactResults::new(positions.counted(&self.run(inputs, |_| None)?));
        self.walk(inputs, |number, state| {
            visit(number, state, &|output| {
                Ok(exact.harm(&positions.counted(&self.results_with(number, state, output)?)))
            })
        })
    }

    /// How many samples memory lets [`Self::follow`] take side by side.
    pub fn samples_at_once(&self) -> usize {
        if self.has_gradients() {
            Budget::current().samples_with_gradients(self.largest_weight_bytes)
        } else {
            usize::MAX
        }
    }

    pub fn has_gradients(&self) -> bool {
        self.steps.iter().map(|step| &step.stage).chain([&self.last]).all(|stage| stage.backward.is_some())
    }

    fn follow_backwards(
        &self,
        inputs: &[Tensor],
        mut visit: impl FnMut(usize, &State, Follow) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        // All states would not fit in memory, so those of a segment are computed again when its turn comes.
        let length = self.steps.len().isqrt().max(1);
        let (mut state, mut starts) = (self.start(inputs), Vec::new());
        for segment in self.steps.chunks(length) {
            starts.push(state.clone());
            segment.iter().try_for_each(|step| step.stage.advance(&mut state))?;
        }
        let before_last = state.clone();
        self.last.advance(&mut state)?;
        let results = execute::read(&state, &self.results)?;
        let exact = ExactResults::new(results.clone());
        let seeds = exact.projections(xxhash_rust::xxh3::xxh3_64(inputs[0].data()));
        let mut gradients: Vec<_> = seeds.into_iter().map(|seed| State::from([(self.results[0], seed)])).collect();
        let whole = exact.into_harmless();
        self.last.retreat(&before_last, &mut gradients)?;

        for (number, (segment, start)) in self.steps.chunks(length).zip(starts).enumerate().rev() {
            let mut states = vec![start];
            for step in segment {
                let mut state = states[states.len() - 1].clone();
                step.stage.advance(&mut state)?;
                states.push(state);
            }
            for (place, step) in segment.iter().enumerate().rev() {
                let (value, state) = (step.original.output, &states[place + 1]);
                let squares = |output: &Tensor, of_all: &State| {
                    of_all.get(&value).map_or(0.0, |gradient| projected_squares(gradient, &state[&value], output))
                };
                let follow =
                    |output: Tensor| Ok(whole.with_projected(gradients.iter().map(|of_all| squares(&output, of_all))));
                visit(number * length + place, state, &follow)?;
                step.stage.retreat(&states[place], &mut gradients)?;
            }
        }
        Ok(results)
    }
}

impl Stage {
    /// Turns each set of `gradients` from those of the state after the stage into those of the state before it.
    fn retreat(&self, before: &State, gradients: &mut [State]) -> Result<()> {
        let Some(Backward { routine, outputs }) = &self.backward else { return Ok(()) };
        let (inputs, mut calls) = (execute::read(before, &self.boundary.inputs)?, Vec::new());
        let wanted: Vec<Value> =
            self.boundary.inputs.iter().copied().filter(|value| before[value].scalar() == Scalar::F32).collect();
        if wanted.is_empty() || outputs.is_empty() {
            return Ok(());
        }
        for of_all in gradients.iter_mut() {
            let given = outputs
                .iter()
                .map(|(value, shape)| of_all.remove(value).unwrap_or_else(|| Tensor::zeros(Scalar::F32, shape)));
            calls.push(inputs.iter().cloned().chain(given).collect());
        }
        for (of_all, parts) in gradients.iter_mut().zip(routine.run_each(&calls)?) {
            for (&value, part) in wanted.iter().zip(parts) {
                let sum = |earlier: Tensor| {
                    Tensor::new(
                        part.shape(),
                        earlier.data::<f32>().iter().zip(part.data::<f32>()).map(|(a, b)| a + b).collect::<Vec<f32>>(),
                    )
                };
                let sum = of_all.remove(&value).map_or_else(|| part.clone(), sum);
                of_all.insert(value, sum);
            }
        }
        Ok(())
    }
}

/// The square of the sum of `g * e`, without the products of terms that share neither a row nor a column. Those are
/// zero on average: a cast's errors are unrelated from row to row, and a weight's from column to column.
fn projected_squares(gradient: &Tensor, exact: &Tensor, approximate: &Tensor) -> f64 {
    let width = exact.shape().last().copied().unwrap_or(1).max(1);
    let [gradient, exact, approximate] =
        [gradient, exact, approximate].map(|tensor| tensor.data::<f32>().chunks(width));
    let (mut columns, mut total) = (vec![0.0f64; width], 0.0);
    for ((gradient, exact), approximate) in gradient.zip(exact).zip(approximate) {
        let mut row = 0.0;
        for (((column, g), exact), approximate) in columns.iter_mut().zip(gradient).zip(exact).zip(approximate) {
            let term = f64::from(g * (approximate - exact));
            (row, *column) = (row + term, *column + term);
            // Its row and its column both count it.
            total -= term * term;
        }
        total += row * row;
    }
    (total + columns.iter().map(|column| column * column).sum::<f64>()).max(0.0)
}
