//! Resolves the options against the model, its samples and the target. All that can be refused is refused here, ahead
//! of the long work.

use super::context::Context;
use super::default_scales;
use super::load::{SpecFile, StatisticsFile, require_weights};
use super::samples::JobSamples;
use crate::calibrate::Statistics;
use crate::error::{Result, error};
use crate::flag::{
    self, CALIB, EXTRA_CALIB, FULL_INTEGER, GGUF_TEMPLATE, MAX_DROP, ROTATE, ROTATE_FOLDED, ROTATE_RUN_TIME, STATS,
    TARGET_SQNR,
};
use crate::ir::Module;
use crate::model::units::{Geometry, IntegerScope, Unit};
use crate::options::spec::{Flags, Numbers, Rotate, Settings, Spec};
use crate::options::{InputFile, Options};
use crate::report;
use crate::search::{Goal, Size};
use crate::solve::Sharing;
use crate::targets::mlir::sample_shapes;
use crate::targets::{DynamicScales, Product, Target};
use crate::transform::{Loops, Network};

/// What the main job is going to do.
pub(super) struct Plan {
    /// With the rotations that fold into its weights.
    pub network: Network,
    pub samples: JobSamples,
    pub statistics: Option<Statistics>,
    /// With the defaults that follow from the model. A search resolves the spec with other flags too.
    pub flags: Flags,
    pub spec: Spec,
    pub settings: Settings,
    pub scope: IntegerScope,
    pub goal: Option<Goal>,
}

pub(super) fn goals(options: &Options) -> Vec<Goal> {
    let size = options.max_bits.map(Size::Bits).or(options.max_size.map(Size::Bytes));
    [options.target_sqnr.map(Goal::Sqnr), options.max_drop.map(Goal::Drop), size.map(Goal::Size)]
        .into_iter()
        .flatten()
        .collect()
}

/// All that the job is given, read and checked.
pub(super) struct Given {
    pub network: Network,
    pub samples: JobSamples,
    statistics: Option<Statistics>,
    spec: Spec,
    /// What the options and the spec say by themselves.
    pub stated: Settings,
    asks_full_integer: bool,
    goal: Option<Goal>,
}

pub(super) fn read(module: Module, target: &dyn Target, context: &mut Context) -> Result<Given> {
    let (options, messages) = (context.options, &mut context.messages);
    let goal = match goals(options)[..] {
        [] => None,
        [goal] => Some(goal),
        _ => return Err(error!("{TARGET_SQNR} cannot be used with {MAX_DROP}").of_usage()),
    };
    let spec_file = SpecFile::of(options)?;
    let statistics_file = options.stats.as_ref().map(StatisticsFile::read).transpose()?;

    let has_layers = statistics_file.as_ref().is_none_or(StatisticsFile::has_layers);
    let has_default = module.entry(options.model.entry.as_deref()).is_ok();
    let loops = if has_layers { Loops::AsLayers } else { Loops::Whole };
    let mut network = options.model.whole_network(module, loops, messages)?;
    let restated = SpecFile::restate(spec_file.as_ref(), &network, messages)?;
    let spec = restated.spec;

    // What the options say by themselves is checked before a sample is read.
    let stated = spec.resolve(&default_scales::stated_flags(options, &spec, target), &network.units)?;
    let asks_full_integer = options.full_integer || spec.is_full_integer();
    check(&stated, asks_full_integer, target)?;
    if target.constraints().has_fixed_graph {
        check_fixed_graph(&stated, asks_full_integer, options)?;
    }
    if stated.default.activations.is_none() {
        require_weights(&network)?;
    }
    messages.warnings.extend(target.attach(&network)?);
    let waits_for_samples = target.needs_sample_shapes(&network.model);
    if !waits_for_samples {
        target.check_model(&network.model)?;
    }
    let statistics = match statistics_file {
        Some(file) => file.for_network(&mut network, &stated, messages)?,
        None => None,
    };

    let from_spec = restated.samples.filter(|_| options.stats.is_none()).map(|path| InputFile::from(path).into());
    let calibration = if options.calib.is_empty() { from_spec.as_slice() } else { &options.calib };
    if calibration.is_empty() && options.extra_calib.is_some() {
        let error = error!("{EXTRA_CALIB} adds to the samples of {CALIB}, and there are none");
        return Err(error.help(format!("pass the file as {CALIB}")).of_usage());
    }
    let column_order = statistics.as_ref().and_then(|statistics| statistics.column_order.clone());
    let samples = JobSamples::load(&network.model, has_default, calibration, column_order, options, messages)?;
    if let Some(samples) = samples.judged() {
        sample_shapes::record(&mut network.model, samples, target)?;
    }
    if waits_for_samples {
        target.check_model(&network.model)?;
    }
    Ok(Given { network, samples, statistics, spec, stated, asks_full_integer, goal })
}

pub(super) fn resolve(module: Module, target: &dyn Target, context: &mut Context) -> Result<Plan> {
    let Given { mut network, samples, statistics, spec, stated, asks_full_integer, goal } =
        read(module, target, context)?;
    let Context { options, progress, messages, .. } = context;
    let (options, progress, constraints) = (*options, *progress, target.constraints());
    if stated.rotate != Rotate::Off {
        let needs_ranges = asks_full_integer
            || constraints.integer_scope == IntegerScope::Everything
            || constraints.product == Product::Ranges;
        check_rotation(&network, &stated, options, needs_ranges)?;
        let unrotated = network.model.clone();
        network = network.rotated(stated.rotate, &mut messages.notes)?;
        if let Some(samples) = samples.judged() {
            report::check_rotation(&unrotated, &network.model, samples, progress)?;
        }
    }

    let flags = default_scales::flags_for(&mut network, &samples, options, &spec, target, messages)?;
    let settings = spec.resolve(&flags, &network.units)?;
    if constraints.dynamic_scales != DynamicScales::Always {
        default_scales::explain(&network, &flags, &spec, &settings, messages)?;
    }
    if settings.default.is_dynamic() {
        require_weights(&network)?;
    }
    if let Some(goal) = goal {
        let judged = goal.check_samples(samples.judged())?;
        goal.check_baseline(&report::baseline(&network.model, &goal.baseline_samples(judged), progress)?)?;
    }

    messages.uses(&[flag::ROTATE, flag::TARGET_SQNR, flag::MAX_DROP, flag::MAX_BITS, flag::MAX_SIZE]);
    let is_grouped = |sharing: Sharing| matches!(sharing, Sharing::Group(_));
    let has_groups =
        settings.all().filter_map(|setting| setting.weights).any(|weights| is_grouped(weights.format.sharing));
    // A size chooses its own widths.
    if matches!(goal, Some(Goal::Size(_))) && !constraints.stores_blocks {
        messages.uses(&[flag::GROUP_SIZE]);
    } else if spec.has_scale_bits() && !has_groups {
        messages.warnings.push("the spec's `scale_bits` has no effect, since no weights are in groups".into());
    }
    let is_static_convolution = |unit: &Unit| {
        let setting = settings.units[unit.id];
        matches!(unit.geometry, Geometry::Convolution(_)) && setting.activations.is_some() && !setting.is_dynamic()
    };
    let scope = match constraints.integer_scope {
        _ if asks_full_integer => IntegerScope::Everything,
        IntegerScope::Everything if settings.has_dynamic() => IntegerScope::Units,
        IntegerScope::Convolutions if !network.units.iter().any(is_static_convolution) => IntegerScope::Units,
        scope => scope,
    };
    Ok(Plan { network, samples, statistics, flags, spec, settings, scope, goal })
}

fn check(settings: &Settings, asks_full_integer: bool, target: &dyn Target) -> Result<()> {
    // Only what the user has named: tables and routers get more bits, which the target can narrow.
    let is_in_use = settings.ruled.contains(&false);
    let ruled =
        settings.units.iter().zip(&settings.ruled).filter(|(_, is_ruled)| **is_ruled).map(|(setting, _)| setting);
    for setting in is_in_use.then_some(&settings.default).into_iter().chain(ruled) {
        if setting.block_type().is_some() && !target.constraints().stores_blocks {
            return Err(error!("{} is a type of GGUF files", setting.preset()).help(format!(
                "add {} and {GGUF_TEMPLATE}, or use a preset such as w4",
                flag::OUTPUT.with("model.gguf")
            )));
        }
        target.check_preset(setting.preset())?;
    }
    target.check_settings(settings)?;
    if asks_full_integer && settings.units.iter().any(|setting| setting.numbers() != Numbers::Int) {
        return Err(
            error!("{FULL_INTEGER} has no place for small floats").help("leave it out, or use a preset of integers")
        );
    }
    if settings.has_dynamic() && (asks_full_integer || target.constraints().product == Product::Ranges) {
        let mode = if asks_full_integer { flag::FULL_INTEGER } else { flag::EMIT_STATS };
        return Err(error!("{mode} needs ranges, and dynamic scales have none").help("use static scales for all units"));
    }
    Ok(())
}

fn check_fixed_graph(settings: &Settings, asks_full_integer: bool, options: &Options) -> Result<()> {
    let changes = [
        (ROTATE, settings.rotate != Rotate::Off),
        (FULL_INTEGER, asks_full_integer),
        (flag::QUANTIZE_STATE, options.quantize_state),
    ];
    match changes.into_iter().find(|&(_, is_asked)| is_asked) {
        Some((option, _)) => {
            Err(error!("{option} changes the model's graph, which this runtime builds by itself").help("leave it out"))
        }
        None => Ok(()),
    }
}

/// Ranges that were measured on the model as it is do not hold for its rotated channels.
fn check_rotation(network: &Network, settings: &Settings, options: &Options, needs_ranges: bool) -> Result<()> {
    let has_fixed_range =
        settings.units.iter().filter_map(|setting| setting.activations).any(|inputs| inputs.range.is_some());
    let has_casts = network.model.function.operations().iter().any(|op| !op.quant().is_empty() || op.is_dequantize());
    if options.stats.is_some() || has_fixed_range || has_casts {
        return Err(error!(
            "a rotation changes the ranges that {STATS}, a spec's `range` or the module's own casts give"
        )
        .help(format!("start from the float model and pass {CALIB} PATH, or leave out {ROTATE}")));
    }
    if settings.rotate == Rotate::RunTime && needs_ranges {
        return Err(error!(
            "{ROTATE_RUN_TIME} adds float products, which an output of integers or ranges has no place for"
        )
        .help(format!("use {ROTATE_FOLDED}")));
    }
    Ok(())
}
