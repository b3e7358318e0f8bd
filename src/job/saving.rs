//! Saves a result later, in the form that it has or in another, with the bytes that a direct job would give.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::context::Context;
use super::files::files_read;
use super::{Delivery, Finished, ModelSource, Module, Report, convert, quantize, within_limits};
use crate::error::{Result, error};
use crate::flag::{self, Flag};
use crate::ir;
use crate::options::{Options, OutputForm, Verify, given_in};
use crate::targets::{self, Constraints, Registration};

/// The job that has quantized a module.
pub(super) struct Origin {
    pub model: ModelSource,
    pub options: Options,
    pub registration: &'static Registration,
    pub constraints: Constraints,
    /// In the qcast form, from which other targets start.
    pub neutral: Option<ir::Module>,
    pub report: Option<Report>,
    pub inputs: InputVersions,
}

/// The files that a job has read, as they were then.
pub(super) struct InputVersions {
    working_folder: PathBuf,
    versions: Vec<Version>,
}

/// A file, when it was last changed, and its size.
type Version = (PathBuf, Option<(SystemTime, u64)>);

fn version_of(path: &Path) -> Version {
    let metadata = fs::metadata(path).ok();
    (path.to_owned(), metadata.and_then(|metadata| Some((metadata.modified().ok()?, metadata.len()))))
}

impl InputVersions {
    pub fn now(context: &Context) -> Self {
        let versions = context.kept_files().iter().map(|path| version_of(path)).collect();
        Self { working_folder: std::env::current_dir().unwrap_or_default(), versions }
    }
}

impl Module {
    /// Writes the module to `options.output`, in the form that `options.form` asks for.
    ///
    /// If that target needs other ranges, as LiteRT does, the model is quantized again from the same inputs. The
    /// report is about what was written.
    pub fn save(&self, options: &Options) -> Result<Finished<Delivery>> {
        let Some(origin) = &self.origin else { return convert(self.clone(), options) };
        let target = within_limits(options, || {
            check_is_about_saving(options)?;
            targets::lookup(&options.form, options.output.as_deref())?
                .open(&options.form)
                .map(|target| target.constraints())
        });
        let mut options = options.clone();
        options.machine = options.machine.or(origin.options.machine);
        let module = if origin.has_form(&options) {
            options.form =
                OutputForm { external_weights: options.form.external_weights.take(), ..OutputForm::default() };
            // The job has run this very file already, if it was to be run.
            options.verify = options.verify.or(Some(Verify::Never));
            self.clone()
        } else if let Some(neutral) = origin.neutral.as_ref().filter(|_| !options.tune)
            && target?.solves_like(origin.constraints)
        {
            options.verify = options.verify.or(origin.options.verify.filter(|_| options.form.emit.is_none()));
            options.model.entry = options.model.entry.or(origin.options.model.entry.clone());
            Self { content: neutral.clone().into(), ..self.clone() }
        } else {
            return origin.quantize_again(options);
        };
        let mut saved = convert(module, &options)?;
        saved.result.report = origin.report.clone();
        if let Some(report) = &mut saved.result.report {
            report.figures.verified = saved.result.verified.clone().or(report.figures.verified.take());
            report.messages.shortfalls.extend_from_slice(&saved.messages.shortfalls);
        }
        Ok(saved)
    }
}

fn check_is_about_saving(options: &Options) -> Result<()> {
    let mut allowed = [given_in(&options.form), given_in(&options.machine)].concat();
    allowed.extend([flag::OUTPUT, flag::VERIFY, flag::TUNE, flag::ENTRY].map(|flag| flag.keyword.to_owned()));
    match given_in(options).iter().find(|keyword| !allowed.contains(keyword)) {
        Some(other) => {
            Err(error!("{} does not apply to saving", Flag::new(other)).help("quantize again with it").of_usage())
        }
        None => Ok(()),
    }
}

impl Origin {
    /// Whether the job has done all that `options` ask for, but for where the weights go.
    pub fn has_form(&self, options: &Options) -> bool {
        let asked = OutputForm { external_weights: None, ..options.form.clone() };
        let (given, done) = (given_in(&asked), serde_json::json!(self.options.form));
        let repeats_job = given.iter().all(|keyword| serde_json::json!(asked)[keyword] == done[keyword]);
        let suits_path =
            options.output.as_ref().is_none_or(|path| path.extension().is_none() || self.registration.writes(path));
        repeats_job && suits_path && (self.options.tune || !options.tune)
    }

    /// From the very files that the first job has read.
    fn quantize_again(&self, changes: Options) -> Result<Finished<Delivery>> {
        let Options { output, form, tune, verify, machine, mut caller, .. } = changes;
        let verify = verify.or(self.options.verify.filter(|_| form.emit.is_none()));
        caller.kept_files.extend_from_slice(&self.options.caller.kept_files);
        let mut options =
            Options { output, form, tune, verify, machine, caller, write_spec: None, ..self.options.clone() };
        options.evaluation.measure_units = options.evaluation.measures_units();
        options.evaluation.report.clear();

        let (mut model, folder) = (self.model.clone(), &self.inputs.working_folder);
        if std::env::current_dir().is_ok_and(|current| current != *folder) {
            let files = if let ModelSource::Files(files) = &mut model { &mut files[..] } else { &mut [] };
            options.input_files().chain(files).for_each(|file| file.resolve_from(folder));
        }
        let now: Vec<_> = files_read(&[&model], &options)
            .iter()
            .flat_map(std::path::absolute)
            .map(|path| version_of(&path))
            .collect();
        let then = &self.inputs.versions;
        let [now_set, then_set] =
            [&now, then].map(|versions| versions.iter().collect::<std::collections::HashSet<_>>());
        if let Some((changed, _)) = now_set.symmetric_difference(&then_set).min() {
            let changed = changed.display();
            return Err(error!("this form is made from the model and the samples again, but {changed} has changed")
                .help("call `quantize` again"));
        }
        let mut saved = quantize(model, &options)?;
        saved
            .messages
            .notes
            .insert(0, "quantizing again, since the file needs other ranges than the result has".into());
        Ok(saved)
    }
}
