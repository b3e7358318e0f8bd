//! How many samples each task is fitted on. That bounds the time, and does not depend on the memory budget.

use super::recorder::Recorder;
use super::stops::Stops;
use crate::data::{Dataset, SampleKind};
use crate::error::Result;
use crate::execute::Runner;
use crate::ir::Tensor;
use crate::refine::tuning;

/// A convolutional network's first layers get many rows from each sample, and its last ones need the most samples.
/// So some samples go through from the start, and the others join where the activations have become small.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub early: usize,
    pub total: usize,
    /// The task at which the others join, if they ever do.
    pub late_task: Option<usize>,
    /// The most that one sample holds at any task.
    pub peak_bytes: usize,
}

/// The input of a weight, in one sample.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct InputSize {
    elements: usize,
    /// The weight's rows.
    width: usize,
}

impl Schedule {
    /// Takes the first of `samples` through the network, since only a run tells the size of a dynamic axis.
    pub fn measure(stops: &Stops, samples: &Dataset) -> Result<Self> {
        let recorder = Recorder::new(stops, 0, samples.len().min(tuning::MOST_SAMPLES), 0);
        let mut runner = Runner::new(&stops.program, [(&samples.load_run(0)?, recorder)]);
        let (mut bytes, mut largest) = (Vec::new(), InputSize::default());
        for (task, values) in stops.by_task.iter().enumerate() {
            runner.watchers_mut().for_each(|recorder| recorder.move_on_to(task));
            runner.advance_to(values, None)?;
            let mut held = runner.unobserved_elements();
            for (value, recording) in runner.watchers().flat_map(Recorder::recordings) {
                // A loop's trips are thinned out to fit, so only one counts.
                let counted = if stops.program.stops_at(value) { usize::MAX } else { 1 };
                let elements = recording.tensors().take(counted).map(Tensor::len).sum();
                held += elements;
                let width = stops.retentions[&value].width;
                if width > 0 && stops.program.stops_at(value) {
                    largest = largest.max(InputSize { elements, width });
                }
            }
            bytes.push(held * size_of::<f32>());
        }
        let schedule = Self::new(&bytes, largest, samples.len());
        if samples.wiring().is_some() && samples.kind() == SampleKind::Text {
            // The reader has bounded these already, by what the widest layer needs.
            return Ok(Self { early: samples.len(), total: samples.len(), ..schedule });
        }
        Ok(schedule)
    }

    /// `bytes` is what one of the `available` samples holds at each task.
    fn new(bytes: &[usize], largest: InputSize, available: usize) -> Self {
        let mut peaks_from = vec![1; bytes.len() + 1];
        for task in (0..bytes.len()).rev() {
            peaks_from[task] = peaks_from[task + 1].max(bytes[task]);
        }
        let peak_bytes = peaks_from[0];
        let free_of_cost = tuning::NEGLIGIBLE_ACTIVATION_BYTES / peak_bytes;
        let total = free_of_cost.clamp(tuning::MOST_SAMPLES, tuning::MOST_SAMPLES_IF_TINY).min(available);

        let for_activations = tuning::ENOUGH_ACTIVATION_BYTES / peak_bytes;
        let for_hessian = (tuning::ROWS_PER_HESSIAN_COLUMN * largest.width.pow(2)).div_ceil(largest.elements.max(1));
        let early = for_activations.max(for_hessian).max(tuning::LEAST_SAMPLES).min(total);
        let is_cheap = |&task: &usize| peaks_from[task].saturating_mul(total) <= tuning::ENOUGH_ACTIVATION_BYTES;
        Self { early, total, late_task: (0..bytes.len()).find(is_cheap), peak_bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(bytes: &[usize], elements: usize, width: usize, available: usize) -> (usize, usize, Option<usize>) {
        let schedule = Schedule::new(bytes, InputSize { elements, width }, available);
        (schedule.early, schedule.total, schedule.late_task)
    }

    #[test]
    fn further_samples_join_where_the_activations_have_become_small() {
        let bytes = [100, 350, 50, 10].map(|share| share * tuning::ENOUGH_ACTIVATION_BYTES / 7000);
        assert_eq!(counts(&bytes, 1 << 20, 576, 500), (20, 128, Some(2)));
        assert_eq!(counts(&[1 << 30], 1 << 28, 576, 500), (16, 128, None));
    }

    #[test]
    fn a_wide_language_model_is_fitted_on_every_sample() {
        let (tokens, width) = (256, 8192);
        assert_eq!(counts(&[14 << 20; 3], tokens * width, width, 64), (64, 64, None));
    }

    #[test]
    fn a_tiny_model_takes_every_sample() {
        assert_eq!(counts(&[8192], 64, 64, 500), (500, 500, Some(0)));
    }
}
