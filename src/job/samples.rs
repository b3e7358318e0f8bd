//! Opens a job's samples and labels, and checks them against the float model before the work starts.

use std::io::Read;
use std::path::Path;

use super::Messages;
use super::entry_samples::EntryLoader;
use crate::calibrate::Statistics;
use crate::data::{self, ColumnNames, Dataset, Labels, Purpose, Sample, SampleKind, SampleOptions};
use crate::error::{Result, error};
use crate::execute::Program;
use crate::flag::{self, EVAL, Flag, LABELS, STATS};
use crate::ir::Tensor;
use crate::model::{Input, Model, inputs_of};
use crate::options::{InputFile, Options, Samples};
use crate::report::Fidelity;

#[derive(Clone, Copy)]
pub(super) enum LabelSource<'a> {
    /// Whatever the samples hold under a usual name. If that does not fit, it is dropped with a note.
    Guessed,
    /// A file, a folder, a column or a key. If that does not fit, the job fails.
    Named(&'a InputFile),
    None,
}

pub(super) struct JobSamples {
    pub calibration: Option<Dataset>,
    pub evaluation: Option<Dataset>,
    /// The calibration text as it would be generated, if there is no other to judge by.
    generation: Option<Dataset>,
}

impl JobSamples {
    /// The labels go to the evaluation samples, or else to the calibration samples. `has_default` says whether the
    /// module had an entry point that needs no name, and `column_order` is that of the tables behind some statistics.
    pub fn load(
        model: &Model,
        has_default: bool,
        calibration: &[Samples],
        column_order: Option<ColumnNames>,
        options: &Options,
        messages: &mut Messages,
    ) -> Result<Self> {
        let evaluation = &options.evaluation;
        let mut loader = EntryLoader::new(model, has_default, options)?;
        (loader.options.no_labels, loader.options.column_order) = (evaluation.no_labels, column_order);
        let labels = match &evaluation.labels {
            None if evaluation.no_labels => LabelSource::None,
            None => LabelSource::Guessed,
            Some(_) if calibration.is_empty() && evaluation.eval.is_empty() => {
                return Err(error!("{LABELS} needs samples").help(format!("pass the labelled samples with {EVAL}")));
            }
            Some(place) => {
                loader.options.label_column = place.on_disk().filter(|path| !path.exists()).map(|_| place.to_string());
                LabelSource::Named(place)
            }
        };
        for (flag, sets) in [(flag::CALIB, calibration), (flag::EVAL, &evaluation.eval)] {
            check_names(flag, sets)?;
        }
        let own_labels = if evaluation.eval.is_empty() { labels } else { LabelSource::None };
        let mut load = |loader: &EntryLoader, sets: &[Samples], labels, purpose| {
            (!sets.is_empty()).then(|| loader.load(sets, labels, purpose, messages)).transpose()
        };
        let calibration_set = load(&loader, calibration, own_labels, Purpose::Calibration)?;
        if let Some(order) = calibration_set.as_ref().and_then(Dataset::column_names) {
            loader.options.column_order = Some(order);
        }
        let mut evaluation_set = load(&loader, &evaluation.eval, labels, Purpose::Evaluation)?;

        // Calibration hurries through a text, where a user's model goes token by token.
        let is_driven = |set: &Dataset| set.wiring().is_some() && set.kind() == SampleKind::Text;
        let stands_in = evaluation_set.is_none() && calibration_set.as_ref().is_some_and(is_driven);
        if stands_in {
            evaluation_set =
                Some(loader.load(calibration, own_labels, Purpose::Evaluation, &mut Messages::default())?);
        }
        let (evaluation, generation) = if stands_in { (None, evaluation_set) } else { (evaluation_set, None) };
        Ok(Self { calibration: calibration_set, evaluation, generation })
    }

    /// Those that the result is judged on.
    pub fn judged(&self) -> Option<&Dataset> {
        self.evaluation.as_ref().or(self.generation.as_ref()).or(self.calibration.as_ref())
    }

    /// Whether the result is judged on samples that it was fitted to, whatever their files are called.
    pub fn judges_on_calibration(&self) -> Result<bool> {
        let (Some(calibration), Some(evaluation)) = (&self.calibration, &self.evaluation) else {
            return Ok(self.calibration.is_some());
        };
        // The same tokens are divided among the calls in another way.
        if calibration.calling().is_some() && calibration.load(0)?.name == evaluation.load(0)?.name {
            return Ok(true);
        }
        let are_equal = |first: usize, second: usize| -> Result<bool> {
            Ok(calibration.load(first)?.inputs == evaluation.load(second)?.inputs)
        };
        Ok(are_equal(0, 0)? || are_equal(calibration.len() - 1, evaluation.len() - 1)?)
    }
}

fn check_names(flag: Flag, sets: &[Samples]) -> Result<()> {
    for (number, set) in sets.iter().enumerate() {
        if sets[..number].iter().any(|earlier| earlier.entry == set.entry) {
            let whose = set.entry.as_ref().map_or("without a name".into(), |name| format!("for @{name}"));
            return Err(error!("{flag} is given twice {whose}").help(format!(
                "put the samples in one folder, or give each entry point its own with {flag} NAME=PATH"
            )));
        }
    }
    Ok(())
}

pub(super) struct Loader<'a> {
    model: &'a Model,
    inputs: Vec<Input>,
    options: SampleOptions,
    messages: &'a mut Messages,
    /// Made only if some check has to run the model.
    program: Option<Program>,
}

impl<'a> Loader<'a> {
    pub fn new(model: &'a Model, options: &SampleOptions, messages: &'a mut Messages) -> Self {
        Self { model, inputs: inputs_of(&model.function), options: options.clone(), messages, program: None }
    }

    pub fn load(&mut self, source: &InputFile, labels: LabelSource) -> Result<Dataset> {
        let samples = self.open(source)?;
        let samples = self.with_rows_apart(samples)?;
        // A sample that does not fit should fail now, not after calibration.
        let first = samples.load(0)?;
        let samples = match labels {
            LabelSource::None => samples,
            LabelSource::Guessed => self.with_guessed_labels(samples, &first, source)?,
            LabelSource::Named(place) => {
                let scores = self.shape_of_scores(&first)?;
                let labelled = samples.read_labels(place).and_then(|labels| self.fit(&samples, labels, &scores));
                labelled.map_err(|error| error.in_file(place))?
            }
        };
        Ok(samples.spread(self.options.limit().unwrap_or(usize::MAX)))
    }

    /// The samples as their files group them.
    pub fn open(&mut self, file: &InputFile) -> Result<Dataset> {
        if file.on_disk().is_some_and(holds_statistics) {
            return Err(error!("this file holds statistics, not samples")
                .in_file(file)
                .help(format!("pass it with {STATS}")));
        }
        let samples = Dataset::open(file, &self.inputs, &self.options, &mut self.messages.notes)?;
        self.messages.uses(samples.kind().options());
        Ok(samples)
    }

    fn run(&mut self, sample: &Sample) -> Result<Vec<Tensor>> {
        let program = match self.program.take() {
            Some(program) => program,
            None => Program::for_calls(self.model, &[])?,
        };
        let results = self.program.insert(program).call(&sample.inputs, |_, _| {});
        results.map_err(|error| error.note(format!("while running sample {}", sample.name)))
    }

    /// A dynamic first axis is usually a batch, whose rows are samples. It may also be a sequence or a
    /// set, which must stay whole. Running a few rows both ways tells which.
    fn with_rows_apart(&mut self, samples: Dataset) -> Result<Dataset> {
        const TRIED_ROWS: usize = 4;
        let Some((together, apart)) = samples.rows_together_and_apart(TRIED_ROWS)? else { return Ok(samples) };
        // A model that cannot run on so few rows needs its batches as they are.
        let whole = self.run(&together);
        let parts: Result<Vec<_>> = apart.iter().map(|row| self.run(row)).collect();
        if let (Ok(whole), Ok(parts)) = (whole, parts)
            && are_rows_of(&whole, &parts)
        {
            return Ok(samples.row_by_row());
        }
        let note = "the model does not treat the rows of a batch one by one, so each batch counts as one sample";
        self.messages.notes.push(note.to_owned());
        Ok(samples)
    }

    /// The shape of the first output on `sample`.
    fn shape_of_scores(&mut self, sample: &Sample) -> Result<Vec<usize>> {
        if let Some(shape) = self.model.function.result_types.first().and_then(|ty| ty.shape()) {
            return Ok(shape);
        }
        Ok(self.run(sample)?.first().map_or(Vec::new(), |scores| scores.shape().to_vec()))
    }

    fn fit(&mut self, samples: &Dataset, labels: Labels, scores: &[usize]) -> Result<Dataset> {
        samples.with_labels(labels, scores, &mut self.messages.notes)
    }

    /// Labels that nobody asked for are a bonus, so a fault in them stops nothing.
    fn with_guessed_labels(&mut self, samples: Dataset, first: &Sample, source: &InputFile) -> Result<Dataset> {
        let labelled = match samples.find_labels() {
            Ok(None) => return Ok(samples),
            Ok(Some(labels)) => {
                let scores = self.shape_of_scores(first)?;
                self.fit(&samples, labels, &scores)
            }
            Err(error) => Err(error),
        };
        labelled.or_else(|error| {
            self.messages.notes.push(format!("the labels in {source} are not used: {}", error.message()));
            Ok(samples.with_dropped_labels(error))
        })
    }

    /// Warns of outliers, and refuses a sample whose NaN reaches an output. One that the model discards is harmless.
    pub fn screen(&mut self, samples: &Dataset) -> Result<()> {
        let screening = data::screen(samples, &self.inputs)?;
        self.messages.warnings.extend(screening.warnings);
        for number in screening.with_nan {
            let sample = samples.load(number)?;
            if self.run(&sample)?.iter().any(data::holds_nan) {
                return Err(error!("a NaN reaches the float model's output")
                    .in_file(&sample.name)
                    .note(sample.cause_of_nan(&self.inputs))
                    .help("remove or repair this sample"));
            }
        }
        Ok(())
    }
}

fn holds_statistics(path: &Path) -> bool {
    let mut start = Vec::new();
    // A file that cannot be read gets its error from the reader of samples.
    path.is_file()
        && std::fs::File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).is_ok()
        && Statistics::is_encoded(&start)
}

/// Whether each result of `whole` is the same result of all `parts`, one after the other.
fn are_rows_of(whole: &[Tensor], parts: &[Vec<Tensor>]) -> bool {
    /// Sums may be taken in another order.
    const SAME_DB: f64 = 60.0;
    for (position, result) in whole.iter().enumerate() {
        let mut fidelity = Fidelity::default();
        for (row, part) in parts.iter().map(|results| &results[position]).enumerate() {
            if part.len() * parts.len() != result.len() {
                return false;
            }
            fidelity += Fidelity::of(&result.strided(&[part.len()], &[1], row * part.len()), part);
        }
        if fidelity.decibels() < SAME_DB {
            return false;
        }
    }
    true
}
