//! The figures of one sample, and their sums over all samples.

use super::Runs;
use super::accuracy::Scores;
use super::format::{ChangedSample, Report};
use super::outputs::OutputSums;
use crate::calibrate::{Padding, Positions};
use crate::data::{Dataset, holds_nan};
use crate::error::{Error, Result, error};
use crate::ir::{Tensor, Type};

/// How many of the samples that changed most a report names.
const CHANGED_SAMPLES: usize = 5;

pub struct SampleFigures {
    pub name: String,
    pub outputs: Vec<OutputSums>,
    /// An error if the sample's labels do not fit its scores.
    pub scores: Result<Scores>,
    pub float_gives_nan: bool,
}

impl SampleFigures {
    pub fn measure(
        samples: &Dataset,
        number: usize,
        types: &[Type],
        padding: Option<&Padding>,
        run: &Runs,
    ) -> Result<Self> {
        let sample = samples.load(number)?;
        let in_sample = |error: Error| error.note(format!("in sample {}", sample.name));
        let [exact, approximate] = run(&sample.inputs).map_err(in_sample)?;

        let (positions, mut outputs) = (Positions::of(padding, &sample.inputs), Vec::new());
        for ((exact, approximate), ty) in exact.iter().zip(&approximate).zip(types) {
            if exact.shape() != approximate.shape() {
                let error = error!("the float model gives {}, and the quantized one {}", exact.ty(), approximate.ty());
                return Err(in_sample(error));
            }
            outputs.push(OutputSums::of(exact, approximate, ty, positions.of_result(outputs.len(), exact)));
        }
        let scores = scores_of(samples, number, &positions, [&exact, &approximate]).map_err(in_sample);
        Ok(Self { name: sample.name, outputs, scores, float_gives_nan: exact.iter().any(holds_nan) })
    }
}

pub fn scores_of(
    samples: &Dataset,
    number: usize,
    positions: &Positions,
    [exact, approximate]: [&[Tensor]; 2],
) -> Result<Scores> {
    let (Some(exact), Some(approximate)) = (exact.first(), approximate.first()) else { return Ok(Scores::default()) };
    let Some(mut labels) = samples.labels(number, exact.shape())? else { return Ok(Scores::default()) };
    if let Some(counts) = positions.of_result(0, exact).filter(|counts| counts.len() == labels.len()) {
        labels = labels.iter().zip(counts).map(|(&label, &counts)| if counts { label } else { -1 }).collect();
    }
    Scores::of([exact, approximate], &labels)
}

pub struct Totals {
    outputs: Vec<OutputSums>,
    /// `None` once labels that nobody asked for have turned out not to fit.
    scores: Option<Scores>,
    report: Report,
}

impl Totals {
    pub fn new(outputs: usize) -> Self {
        Self {
            outputs: vec![OutputSums::default(); outputs],
            scores: Some(Scores::default()),
            report: Report::default(),
        }
    }

    pub fn add(&mut self, sample: SampleFigures, samples: &Dataset) -> Result<()> {
        self.report.samples += 1;
        self.note_if_changed(&sample);
        for (total, output) in self.outputs.iter_mut().zip(sample.outputs) {
            total.merge(output);
        }
        match (&mut self.scores, sample.scores) {
            (None, _) => {}
            (Some(total), Ok(scores)) => total.merge(scores),
            // With dynamic shapes, only running a sample shows how many labels it needs.
            (Some(_), Err(error)) if samples.has_guessed_labels() => {
                self.report.notes.push(format!("the labels are not used: in {}, {}", sample.name, error.message()));
                self.scores = None;
            }
            (Some(_), Err(error)) => return Err(error),
        }
        if sample.float_gives_nan {
            self.report.nan_sample.get_or_insert(sample.name);
        }
        Ok(())
    }

    fn note_if_changed(&mut self, sample: &SampleFigures) {
        let noise = |output: &OutputSums| output.fidelity.relative_noise();
        let worst = sample.outputs.iter().max_by(|a, b| noise(a).total_cmp(&noise(b)));
        let Some(worst) = worst.filter(|worst| worst.fidelity.noise > 0.0) else { return };
        let changed = &mut self.report.changed_samples;
        let (sqnr_db, agreement) = (worst.fidelity.decibels(), worst.agreement());
        changed.push(ChangedSample { number: self.report.samples - 1, name: sample.name.clone(), sqnr_db, agreement });
        changed.sort_by(|a, b| a.sqnr_db.total_cmp(&b.sqnr_db));
        changed.truncate(CHANGED_SAMPLES);
    }

    pub fn finish(self, types: &[Type]) -> Report {
        let mut report = self.report;
        for (number, (total, ty)) in self.outputs.iter().zip(types).enumerate() {
            report.outputs.push(total.finish(format!("out{number}"), ty));
        }
        report.language = self.scores.as_ref().and_then(Scores::language);
        report.accuracy = self.scores.map_or(Vec::new(), |scores| scores.finish());
        report
    }
}
