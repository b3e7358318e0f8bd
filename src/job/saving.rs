//! Saves a result later, in the form that it has or in another, with the bytes that a direct job would give.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::context::{Context, run_job};
use super::convert::lower;
use super::delivery::{Destination, Made};
use super::files::{container_of, files_read};
use super::{Delivery, Finished, ModelSource, Module, Report, convert, quantize, within_limits};
use crate::error::{Result, error};
use crate::flag::{self, Flag};
use crate::ir;
use crate::model::weight_bytes;
use crate::options::{Options, OutputForm, Verify, given_in};
use crate::report;
use crate::rewrite::recipe::Encoding;
use crate::targets::{self, Constraints, Content, Registration, Written};

/// The job that has quantized a module.
pub(super) struct Origin {
    pub model: ModelSource,
    pub options: Options,
    pub registration: &'static Registration,
    pub constraints: Constraints,
    /// In the qcast form, from which other targets start.
    pub neutral: Option<ir::Module>,
    /// By the names of the quantized units.
    pub encodings: HashMap<String, Encoding>,
    pub report: Option<Report>,
    pub inputs: InputVersions,
}

/// The files that a job has read, as they were then.
pub(super) struct InputVersions {
    working_folder: PathBuf,
    versions: Vec<Version>,
}

/// A file, when it was last changed, and its size.
pub(super) type Version = (PathBuf, Option<(SystemTime, u64)>);

fn version_of(path: &Path) -> Version {
    let metadata = fs::metadata(path).ok();
    (path.to_owned(), metadata.and_then(|metadata| Some((metadata.modified().ok()?, metadata.len()))))
}

impl InputVersions {
    pub fn now(context: &Context) -> Self {
        let versions = context.kept_files().iter().map(|path| version_of(path)).collect();
        Self { working_folder: std::env::current_dir().unwrap_or_default(), versions }
    }

    /// The one that the job ran in, if the process is now in another.
    fn folder_that_was_left(&self) -> Option<&Path> {
        std::env::current_dir().is_ok_and(|current| current != self.working_folder).then_some(&self.working_folder)
    }
}

impl Module {
    /// Writes the module to `options.output`. What `options.form` says is added to the form that the module has, or
    /// replaces that if it names another one.
    ///
    /// If that form needs other ranges, as LiteRT's does, the model is quantized again from the same inputs. Else the
    /// report keeps its figures of accuracy, and gets the size and the ports of what was written.
    pub fn save(&self, options: &Options) -> Result<Finished<Delivery>> {
        let Some(origin) = &self.origin else { return convert(self.clone(), options) };
        within_limits(options, || check_is_about_saving(options))?;
        let mut options = Options { form: origin.form_for(options), ..options.clone() };
        // Those of the job are of use only if it has to be done again.
        let given = given_in(&options.machine);
        let inherited = given_in(&origin.options.machine).into_iter().filter(|keyword| !given.contains(keyword));
        options.caller.implied.extend(inherited);
        options.machine = options.machine.or(origin.options.machine);
        options.verify = options.verify.or(origin.options.verify.filter(|_| options.form.emit.is_none()));

        let is_tuned_enough = origin.options.tune || !options.tune;
        let has_form = is_tuned_enough && origin.has_form(&options);
        let was_run = origin.report.as_ref().is_some_and(|report| report.figures.verified.is_some());
        if has_form && !origin.fits(&self.content, &options)? {
            return origin.quantize_again(options);
        }
        let ports = origin.report.iter().flat_map(|report| report.figures.ports.clone()).collect();
        if has_form && (was_run || options.verify != Some(Verify::Always)) {
            let written = Written { ports, ..self.content.clone().into() };
            return self.deliver(origin, &Options { verify: Some(Verify::Never), tune: false, ..options }, |_, _| {
                Ok(written.into())
            });
        }
        let constraints = within_limits(&options, || {
            Ok(targets::lookup(&options.form, options.output.as_deref())?.open(&options.form)?.constraints())
        })?;
        match &origin.neutral {
            Some(neutral) if !options.tune && constraints.solves_like(origin.constraints) => {
                options.model.entry = options.model.entry.or(origin.options.model.entry.clone());
                self.deliver(origin, &options, |destination, context| lower(neutral.clone(), destination, context))
            }
            _ => origin.quantize_again(options),
        }
    }

    /// Writes what `make` gives, with the report of the job.
    fn deliver(
        &self,
        origin: &Origin,
        options: &Options,
        make: impl FnOnce(&Destination, &mut Context) -> Result<Made> + Send,
    ) -> Result<Finished<Delivery>> {
        run_job(&[&self.clone().into()], options, |context| {
            let destination = Destination::claim(context)?;
            let mut made = make(&destination, context)?;
            let figures = origin.report.as_ref().map(|report| report.figures.clone());
            made.report = figures.map(|figures| report::Report { notes: Vec::new(), ..figures });
            if let Some((report, module)) = made.report.as_mut().zip(made.written.content.module()) {
                report.weight_bytes = weight_bytes(module);
            }
            // The job has warned of those that had no effect.
            context
                .messages
                .uses(&given_in(&origin.options.form).iter().map(|name| Flag::new(name)).collect::<Vec<_>>());
            let mut delivery = destination.deliver(made, context)?;
            if let Some((report, earlier)) = delivery.report.as_mut().zip(origin.report.as_ref()) {
                report.continue_from(earlier, origin.has_form(options));
            }
            Ok(delivery)
        })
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
    /// Whether `options` name no other target, by name or by the extension of their output.
    pub fn keeps_target(&self, options: &Options) -> bool {
        let (asked, done) = (&options.form, &self.options.form);
        let suits_path =
            options.output.as_ref().is_none_or(|path| path.extension().is_none() || self.registration.writes(path));
        suits_path
            && (asked.gguf_template.is_none() || done.gguf_template.is_some())
            && asked.emit.is_none_or(|form| self.registration.name.is_empty() && form == done.emit.unwrap_or_default())
            && asked.target.as_ref().is_none_or(|name| name == self.registration.name)
    }

    fn form_for(&self, options: &Options) -> OutputForm {
        if self.keeps_target(options) { options.form.clone().or(self.form()) } else { options.form.clone() }
    }

    /// That of the job, with its target spelled out, and without the place of its weights.
    fn form(&self) -> OutputForm {
        let target = Some(self.registration.name.to_owned()).filter(|name| !name.is_empty());
        let mut form = OutputForm { target, external_weights: None, ..self.options.form.clone() };
        if let Some(folder) = self.inputs.folder_that_was_left() {
            form.gguf_template.iter_mut().chain(&mut form.checkpoint).for_each(|path| *path = folder.join(&path));
        }
        form
    }

    fn has_form(&self, options: &Options) -> bool {
        self.keeps_target(options) && OutputForm { external_weights: None, ..options.form.clone() } == self.form()
    }

    /// Whether `content` keeps to the job's `max_size` in the file that `options` name, too.
    fn fits(&self, content: &Content, options: &Options) -> Result<bool> {
        let container = container_of(options);
        match self.options.max_size.filter(|_| container != container_of(&self.options)) {
            Some(limit) => Ok(within_limits(options, || content.size(container))? <= limit),
            None => Ok(true),
        }
    }

    /// From the very files that the first job has read.
    fn quantize_again(&self, changes: Options) -> Result<Finished<Delivery>> {
        let Options { output, form, tune, verify, mut machine, mut caller, .. } = changes;
        // Only this needs the job's devices or its cluster, which may be gone by now.
        if (machine.device, machine.cluster) == (None, None) {
            (machine.device, machine.cluster) = (self.options.machine.device, self.options.machine.cluster);
        }
        caller.kept_files.extend_from_slice(&self.options.caller.kept_files);
        caller.implied.extend_from_slice(&self.options.caller.implied);
        let mut options = Options {
            output,
            form: self.form(),
            tune,
            verify,
            machine,
            caller,
            write_spec: None,
            ..self.options.clone()
        };
        options.evaluation.measure_units = options.evaluation.measures_units();
        options.evaluation.report.clear();

        let (model, [now, then]) = self.inputs_now(&mut options);
        if let Some((changed, _)) = now.symmetric_difference(&then).min() {
            let changed = changed.display();
            return Err(error!("this form is made from the model and the samples again, but {changed} has changed")
                .help("call `quantize` again"));
        }
        let mut saved = quantize(model, &Options { form, ..options })?;
        saved.messages.notes.insert(0, "quantizing again, since the result was made for another kind of file".into());
        Ok(saved)
    }

    /// The model, with it and the files of `options` found from where the job ran. Also the versions of those files,
    /// and of all that the job has read.
    pub fn inputs_now(&self, options: &mut Options) -> (ModelSource, [HashSet<Version>; 2]) {
        let mut model = self.model.clone();
        if let Some(folder) = self.inputs.folder_that_was_left() {
            let files = if let ModelSource::Files(files) = &mut model { &mut files[..] } else { &mut [] };
            options.input_files().chain(files).for_each(|file| file.resolve_from(folder));
        }
        let now =
            files_read(&[&model], options).iter().flat_map(std::path::absolute).map(|path| version_of(&path)).collect();
        (model, [now, self.inputs.versions.iter().cloned().collect()])
    }
}
