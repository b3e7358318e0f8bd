//! The main job under `--tf-compatible`, which only adds to the module as it was written.

use super::Messages;
use super::compare::compare_models;
use super::context::Context;
use super::default_scales::has_ranges;
use super::delivery::{Destination, Made};
use super::load::{AnyStatistics, SpecFile, StatisticsFile};
use super::samples::JobSamples;
use crate::error::{Result, bail, error};
use crate::flag::{self, CALIB, TF_COMPATIBLE};
use crate::import;
use crate::ir::{CastDialect, Module};
use crate::model::weight_bytes;
use crate::options::spec::{Effort, Flags, Granularity, Numbers, Rotate, Setting, Settings, Spec};
use crate::options::{InputFile, Options};
use crate::pipeline::unfitness;
use crate::progress::Progress;
use crate::report::Report;
use crate::rewrite::QuantizedModel;
use crate::targets::Product;
use crate::targets::mlir::lower::{self, Lowering};
use crate::targets::mlir::storage::Access;
use crate::targets::mlir::{self, Shardings};
use crate::targets::tensorflow::{Preparation, Ranges, Survey, SurveyedUnits, prepare};
use crate::targets::verify::Trial;
use crate::transform::Network;
use crate::wording::count;

/// What a look at the module has shown.
struct Groundwork {
    usual: Setting,
    surveyed_units: SurveyedUnits,
    /// `None` if the module cannot be imported.
    float: Option<(Network, JobSamples)>,
}

pub(super) fn quantize(module: Module, destination: &Destination, context: &mut Context) -> Result<Made> {
    let (options, progress, messages) = (context.options, context.progress, &mut context.messages);
    let (target, entry) = (&*destination.target, options.model.entry.as_deref());
    let product = target.constraints().product;
    if product == Product::Instrumented {
        bail!("{TF_COMPATIBLE} has no instrumented form; calibrate with {CALIB}");
    }
    let mut module = options.model.with_weights(module, messages)?;
    let has_spec = options.precision.spec.is_some();
    let needs_survey =
        has_spec || !options.calib.is_empty() || options.stats.is_some() || entry.is_some() || is_measured(options);
    let groundwork = match Survey::new(&module, entry) {
        Ok(survey) => with_survey(survey, options, product, messages, progress)?,
        Err(error) if needs_survey => return Err(error),
        // Where the stats ops are there, a module that cannot be imported is prepared all the same.
        Err(error) => {
            messages.notes.push(format!("only the module's own stats ops and constants are used: {}", error.message()));
            let settings = Spec::default().resolve(&Flags::of(options), &[])?;
            check(&settings, options, product, messages)?;
            Groundwork { usual: settings.default, surveyed_units: SurveyedUnits::new(), float: None }
        }
    };

    let written_dialect = module.functions.iter().find_map(CastDialect::used_by);
    let preparation = Preparation {
        usual: groundwork.usual,
        surveyed_units: &groundwork.surveyed_units,
        has_spec,
        dialect: options.form.cast_dialect.or(written_dialect).unwrap_or(CastDialect::Quantfork),
        stats_only: product == Product::Ranges,
    };
    let units = prepare(&mut module, &preparation)?;
    let summary = vec![format!("Prepared {} of {} as TensorFlow does", units.quantized, count(units.all, "unit"))];

    let mut report = match &groundwork.float {
        Some((float, samples)) if is_measured(options) => {
            Some(measure(float, &module, samples, options, product, progress)?)
        }
        _ => None,
    };
    let mut trial = None;
    let written = if product == Product::Lowered {
        target.check_preset(groundwork.usual.preset())?;
        let model = QuantizedModel::read(import::import(module, entry)?)?;
        target.check_model(&model.graph)?;
        let lowered = target.lower(&model)?;
        if let Some((float, samples)) = groundwork.float.as_ref().filter(|_| destination.verifier.wants_trial()) {
            trial = Some(Trial::new(float.model.clone(), lowered.model.clone(), samples.judged()));
        }
        target.write(&model, lowered)?
    } else {
        mlir::written(module, Vec::new(), Shardings::InEffect, Access::Arguments)?
    };
    if let (Some(report), Some((float, _))) = (&mut report, &groundwork.float) {
        report.weight_bytes = written.content.module().map_or(0, weight_bytes);
        messages.shortfalls.extend(unfitness(float, report));
    }
    Ok(Made { report, trial, summary, ..written.into() })
}

/// Whether the user has asked for figures.
fn is_measured(options: &Options) -> bool {
    let evaluation = &options.evaluation;
    !evaluation.eval.is_empty() || evaluation.measures_units() || evaluation.measure_all || evaluation.labels.is_some()
}

fn with_survey(
    survey: Survey,
    options: &Options,
    product: Product,
    messages: &mut Messages,
    progress: &dyn Progress,
) -> Result<Groundwork> {
    let network = &survey.network;
    let restated = SpecFile::restate(SpecFile::of(options)?.as_ref(), network, messages)?;
    let settings = restated.spec.resolve(&Flags::of(options), &network.units)?;
    check(&settings, options, product, messages)?;
    if restated.spec.is_full_integer() {
        messages.warnings.push(format!("the spec's full-integer mode has no effect under {TF_COMPATIBLE}"));
    }

    let from_spec = restated.samples.filter(|_| !has_ranges(network, options)).map(|path| InputFile::from(path).into());
    let calibration = if options.calib.is_empty() { from_spec.as_slice() } else { &options.calib };
    let samples = JobSamples::load(&network.model, true, calibration, None, options, messages)?;
    let statistics = options.stats.as_ref().map(StatisticsFile::read).transpose()?;
    let (ranges, source) = match (statistics.as_ref().map(|file| &file.content), &samples.calibration) {
        (Some(AnyStatistics::Own(_)), _) => {
            let error = error!("{TF_COMPATIBLE} takes only TensorFlow's statistics files");
            return Err(error.help(format!("pass the samples with {CALIB}")));
        }
        (Some(AnyStatistics::TensorFlow(statistics)), _) => (Ranges::Statistics(statistics), Some(flag::STATS)),
        (None, Some(samples)) => (Ranges::Samples(samples, progress), Some(flag::CALIB)),
        (None, None) => (Ranges::Written, None),
    };
    if let Some(source) = source.filter(|_| settings.has_static()) {
        messages.uses(&[source, flag::METHOD]);
    }
    if samples.judged().is_some() {
        messages.uses(&[flag::EVAL, flag::LABELS, flag::NO_LABELS]);
    }
    if is_measured(options) && options.evaluation.eval.is_empty() {
        messages.uses(&[flag::CALIB]);
    }
    let surveyed_units = survey.surveyed_units(&settings, ranges)?;
    Ok(Groundwork { usual: settings.default, surveyed_units, float: Some((survey.network, samples)) })
}

/// Refuses the settings that TensorFlow's quantizer lacks. It takes ranges, and rounds to the nearest code.
fn check(settings: &Settings, options: &Options, product: Product, messages: &mut Messages) -> Result<()> {
    if settings.has_dynamic() {
        return Err(error!("TensorFlow's quantizer has no dynamic scales").help(format!("leave out {TF_COMPATIBLE}")));
    }
    let is_tensorflows = |setting: &Setting| {
        setting.numbers() == Numbers::Int && matches!(setting.preset().bits().0, None | Some(4 | 8))
    };
    if settings.rotate != Rotate::Off || !settings.all().all(is_tensorflows) {
        return Err(error!("TensorFlow's quantizer has only integer weights of 4 or 8 bits, and no rotations")
            .help(format!("leave out {TF_COMPATIBLE}")));
    }
    if settings.effort <= Some(Effort::Quick) {
        messages.uses(&[flag::EFFORT]);
    } else if options.effort.is_none() {
        messages.warnings.push(format!("the spec's effort has no effect under {TF_COMPATIBLE}"));
    }
    let has_such_scales =
        product != Product::Ranges && options.precision.weight_granularity != Some(Granularity::Group);
    for &option in &settings.flags_in_effect {
        if matches!(option, flag::PRESET | flag::ACTIVATIONS) || (option == flag::WEIGHT_GRANULARITY && has_such_scales)
        {
            messages.uses(&[option]);
        }
    }
    messages.uses(&[flag::TF_COMPATIBLE, flag::ROTATE]);
    Ok(())
}

fn measure(
    float: &Network,
    prepared: &Module,
    samples: &JobSamples,
    options: &Options,
    product: Product,
    progress: &dyn Progress,
) -> Result<Report> {
    let mut model = import::import(prepared.clone(), options.model.entry.as_deref())?;
    if product != Product::Ranges {
        lower::lower(&mut model, Lowering::default())?;
    }
    let report = compare_models(float, model, samples.judged(), options.evaluation.measures_units(), progress)?;
    Ok(Report { evaluated_on_calibration_samples: samples.judges_on_calibration()?, ..report })
}
