//! Finds the rows that a mask discards, so that they set no range and steer no rounding.
//!
//! No pattern of operations is matched. An input of zeros and one other value may be a mask, and it
//! is one if the results stay the same when the rows that it marks are spoiled in front of every dot.

use super::tasks::{Site, Task, Work};
use crate::data::Dataset;
use crate::error::Result;
use crate::execute::stages::{self, Liveness, State};
use crate::ir::{Tensor, Value};
use crate::model::Model;

const TRIAL_SAMPLES: usize = 4;

/// Results count as the same below this noise over signal.
const MOST_NOISE: f64 = 1e-10;

/// An argument that marks the padding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Padding {
    argument: usize,
    /// As in an attention mask of ones and zeros. An additive mask has its zeros on the other rows.
    zero_is_padding: bool,
}

/// For each row, whether it counts.
pub struct RowMask(Vec<bool>);

impl RowMask {
    /// True if `tensor` is a row for each entry, with its channels along `axes`.
    pub fn fits(&self, tensor: &Tensor, axes: &[usize]) -> bool {
        let Some(first_axis) = tensor.shape().len().checked_sub(axes.len()) else { return false };
        let are_last = axes.iter().copied().eq(first_axis..tensor.shape().len());
        are_last && !tensor.is_empty() && tensor.shape()[..first_axis].iter().product::<usize>() == self.0.len()
    }

    /// The rows of `tensor` that count, as a matrix.
    pub fn kept_rows(&self, tensor: &Tensor) -> Tensor {
        let width = tensor.len() / self.0.len();
        let mut values = Vec::new();
        for (row, _) in tensor.data::<f32>().chunks(width).zip(&self.0).filter(|(_, counts)| **counts) {
            values.extend_from_slice(row);
        }
        Tensor::new(&[values.len() / width, width], values)
    }

    fn spoiled(&self, tensor: &Tensor) -> Tensor {
        let mut values = tensor.to_f32().into_owned();
        let rows = values.chunks_mut(tensor.len() / self.0.len()).zip(&self.0);
        for (row, _) in rows.filter(|(_, counts)| !**counts) {
            for (column, value) in row.iter_mut().enumerate() {
                // A norm would undo a change that is the same in all columns.
                *value = (column % 3) as f32 - 0.5 * *value;
            }
        }
        Tensor::from_f32(tensor.scalar(), tensor.shape(), values)
    }
}

/// One sample on its way through the network, with the rows of one candidate spoiled.
struct Trial {
    sample: usize,
    candidate: Padding,
    mask: RowMask,
    state: State,
    has_spoiled_rows: bool,
}

impl Padding {
    pub fn row_mask(self, inputs: &[Tensor]) -> RowMask {
        RowMask(inputs[self.argument].numbers().map(|number| (number == 0.0) != self.zero_is_padding).collect())
    }

    pub fn find(model: &Model, liveness: &Liveness, tasks: &[Task], samples: &Dataset) -> Result<Option<Self>> {
        let samples = samples.spread(TRIAL_SAMPLES);
        let inputs = (0..samples.len()).map(|number| Ok(samples.load(number)?.inputs)).collect::<Result<Vec<_>>>()?;
        let candidates = candidates(&inputs);
        if candidates.is_empty() {
            return Ok(None);
        }
        let start = |sample: usize| stages::start(model.function.arguments(), &inputs[sample]);
        let mut exact: Vec<_> = (0..inputs.len()).map(start).collect();
        let mut trials = Vec::new();
        for (sample, own) in inputs.iter().enumerate() {
            for &candidate in &candidates {
                let mask = candidate.row_mask(own);
                trials.push(Trial { sample, candidate, mask, state: start(sample), has_spoiled_rows: false });
            }
        }

        let mut position = 0;
        for (stop, sites) in stops(tasks).chain([(liveness.end(), &[][..])]) {
            let stage = liveness.segment(position..stop)?.plan(&model.rest, &[])?;
            position = stop;
            for state in exact.iter_mut().chain(trials.iter_mut().map(|trial| &mut trial.state)) {
                stage.advance(state)?;
            }
            for trial in &mut trials {
                trial.spoil(sites);
            }
        }

        let results = model.function.body().returned();
        let is_padding = |candidate: &Self| {
            let mut own = trials.iter().filter(|trial| trial.candidate == *candidate);
            own.clone().any(|trial| trial.has_spoiled_rows)
                && own.all(|trial| results_agree(results, &exact[trial.sample], &trial.state))
        };
        Ok(candidates.into_iter().find(is_padding))
    }
}

impl Trial {
    fn spoil(&mut self, sites: &[Site]) {
        for site in sites {
            if let Some(tensor) = self.state.get_mut(&site.input).filter(|tensor| self.mask.fits(tensor, &site.axes)) {
                *tensor = self.mask.spoiled(tensor);
                self.has_spoiled_rows |= self.mask.0.contains(&false);
            }
        }
    }
}

/// Where the inputs of each dot can be spoiled. Those of a shared weight have been used by then.
fn stops(tasks: &[Task]) -> impl Iterator<Item = (usize, &[Site])> {
    tasks.iter().filter_map(|task| match &task.work {
        Work::Weights(weights) if weights.has_maskable_rows() => Some((task.position, &weights.sites[..])),
        _ => None,
    })
}

/// A model whose only input is its mask has nothing to discard.
fn candidates(samples: &[Vec<Tensor>]) -> Vec<Padding> {
    let arguments = samples.first().map_or(0, Vec::len);
    let mut candidates = Vec::new();
    for argument in (0..arguments).filter(|_| arguments > 1) {
        let numbers = || samples.iter().flat_map(|inputs| inputs[argument].numbers());
        let Some(other) = numbers().find(|&number| number != 0.0) else { continue };
        if numbers().all(|number| number == 0.0 || number == other) && numbers().any(|number| number == 0.0) {
            candidates.extend([true, false].map(|zero_is_padding| Padding { argument, zero_is_padding }));
        }
    }
    candidates
}

fn results_agree(results: &[Value], exact: &State, trial: &State) -> bool {
    results.iter().filter_map(|result| exact.get(result).zip(trial.get(result))).all(|(exact, trial)| {
        let signal: f64 = exact.numbers().filter(|number| number.is_finite()).map(|number| number * number).sum();
        let changed = exact.numbers().zip(trial.numbers()).filter(|(a, b)| a != b);
        let noise: f64 = changed.map(|(a, b)| (a - b).powi(2)).sum();
        exact.shape() == trial.shape() && noise <= MOST_NOISE * signal
    })
}
