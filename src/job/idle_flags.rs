//! Finds the flags that a job was given and that can have no effect on it.

use strum::VariantArray;

use super::{Detail, LabelSource, Request};
use crate::error::{Result, error};
use crate::ir::{Function, Index};
use crate::model::units::Unit;
use crate::options::spec::{Effort, Flags, Granularity, Numbers, Preset, Rotate, Setting, Settings, Spec};
use crate::refine::Refinement;
use crate::search::{Goal, Size};
use crate::solve::{Method, Sharing};
use crate::targets::mlir::lower::Form;

/// Collects one warning for each flag, with the first reason that applies.
struct Warnings<'a> {
    request: &'a Request,
    found: Vec<(&'static str, String)>,
}

impl<'a> Warnings<'a> {
    fn new(request: &'a Request) -> Self {
        Self { request, found: Vec::new() }
    }

    /// Warns of those of `flags` that were given.
    fn add(&mut self, flags: &[Flag], reason: &str) {
        for flag in flags.iter().filter_map(|flag| flag.name_if_given(self.request)) {
            if self.found.iter().all(|(known, _)| *known != flag) {
                self.found.push((flag, format!("{flag} has no effect, since {reason}")));
            }
        }
    }

    fn finish(self) -> Vec<String> {
        self.found.into_iter().map(|(_, warning)| warning).collect()
    }
}

#[derive(Clone, Copy, VariantArray)]
enum Flag {
    Calib,
    Stats,
    Spec,
    Preset,
    Granularity,
    GroupSize,
    Method,
    Effort,
    Without,
    FullInteger,
    CastDialect,
    Eval,
    Labels,
    Goal,
    Names,
    State,
    QuantizeState,
    Activations,
    KeepPacked,
    Rotate,
}

impl Flag {
    fn name_if_given(self, request: &Request) -> Option<&'static str> {
        let (name, is_given) = match self {
            Self::Calib => ("--calib", request.calibration.is_some()),
            Self::Stats => ("--stats", request.statistics.is_some()),
            Self::Spec => ("--spec", request.spec.is_some()),
            Self::Preset => ("--preset", request.flags.preset.is_some()),
            Self::Granularity => ("--weight-granularity", request.flags.granularity.is_some()),
            Self::GroupSize => ("--group-size", request.flags.group_size.is_some()),
            Self::Method => ("--method", request.flags.method.is_some()),
            Self::Effort => ("--effort", request.flags.effort.is_some()),
            Self::Without => ("--without", !request.without.is_empty()),
            Self::FullInteger => ("--full-integer", request.full_integer),
            Self::CastDialect => ("--cast-dialect", request.output.dialect.is_some()),
            Self::Eval => ("--eval", request.evaluation.samples.is_some()),
            Self::Names => ("--names", request.model.names.is_some()),
            Self::State => ("--state", !request.model.state.is_empty()),
            Self::QuantizeState => ("--quantize-state", request.quantize_state),
            Self::Activations => ("--activations", request.flags.scales.is_some()),
            Self::KeepPacked => ("--keep-weights-packed", request.output.keeps_weights_packed),
            Self::Rotate => ("--rotate", request.flags.rotate.is_some()),
            Self::Labels => match request.evaluation.labels {
                LabelSource::Guessed => return None,
                LabelSource::Named(_) => ("--labels", true),
                LabelSource::None => ("--no-labels", true),
            },
            Self::Goal => match request.goal? {
                Goal::Sqnr(_) => ("--target-sqnr", true),
                Goal::Drop(_) => ("--max-drop", true),
                Goal::Size(Size::Bits(_)) => ("--max-bits", true),
                Goal::Size(Size::Bytes(_)) => ("--max-size", true),
            },
        };
        is_given.then_some(name)
    }
}

pub fn when_instrumenting(request: &Request) -> Vec<String> {
    let mut warnings = Warnings::new(request);
    warnings.add(Flag::VARIANTS, "the instrumented module is the same for all settings and samples");
    [warnings.finish(), request.sample_options.unused_by(&[])].concat()
}

/// For a command that only shows settings: the warnings about flags that change none of them.
pub fn idle_settings(flags: &Flags, spec: &Spec, units: &[Unit], settings: &Settings) -> Vec<String> {
    let request = Request { flags: flags.clone(), ..Request::default() };
    let mut warnings = Warnings::new(&request);
    Context { request: &request, spec, units, settings }.check_settings(true, &mut warnings);
    warnings.finish()
}

/// A request, and the settings that it resolves to.
pub struct Context<'a> {
    pub request: &'a Request,
    pub spec: &'a Spec,
    pub units: &'a [Unit],
    pub settings: &'a Settings,
}

impl Context<'_> {
    pub fn when_quantizing(&self, function: &Function, has_calibration: bool) -> Vec<String> {
        let Self { request, settings, .. } = *self;
        let mut warnings = Warnings::new(request);
        let form = request.output.form();
        if form == Form::Stats {
            let reason = "--emit stats writes nothing but ranges";
            warnings.add(&[Flag::Granularity, Flag::GroupSize, Flag::Without], reason);
            if settings.effort > Some(Effort::Quick) {
                warnings.add(&[Flag::Effort], reason);
            }
            if request.evaluation.detail == Detail::Summary {
                warnings.add(&[Flag::Eval, Flag::Labels], reason);
                if request.statistics.is_some() {
                    warnings.add(&[Flag::Calib], "the ranges come from --stats");
                }
            }
        }
        if form != Form::Qcast || request.output.tflite.is_some() {
            warnings.add(&[Flag::CastDialect], "only the qcast form has such casts");
        }

        if !request.output.can_expand_at_load() {
            warnings.add(&[Flag::KeepPacked], "only --target iree expands weights at load");
        }

        let is_narrow = |setting: &Setting| setting.weights.is_some_and(|weights| weights.format.bits() < 8);
        if request.goal.is_none() && !self.all_settings().any(is_narrow) {
            warnings.add(&[Flag::KeepPacked], "no weights have fewer than 8 bits");
        }

        let effort = settings.effort.unwrap_or(if has_calibration { Effort::Standard } else { Effort::Quick });
        if effort == Effort::Quick {
            warnings.add(&[Flag::Without], "the effort is quick, which has none of those steps");
        } else if effort < Effort::High && request.without == [Refinement::Polish] {
            warnings.add(&[Flag::Without], "only --effort high polishes");
        } else if !self.quantizes_activations() && request.without == [Refinement::Ranges] {
            warnings.add(&[Flag::Without], "no activations are quantized");
        } else if self.is_full_integer() && request.without == [Refinement::Ranges] {
            warnings.add(&[Flag::Without], "--full-integer moves no range");
        }
        if !self.quantizes_activations() {
            warnings.add(&[Flag::FullInteger], "no activations are quantized");
        } else if self.method_is_about_activations() && request.statistics.is_none() && self.has_all_ranges(function) {
            warnings.add(&[Flag::Method], "the ranges come from the module's stats ops");
        }
        self.check_settings(has_calibration, &mut warnings);
        warnings.finish()
    }

    pub fn when_tf_compatible(&self, has_calibration: bool) -> Result<Vec<String>> {
        let Self { request, settings, .. } = *self;
        let mut warnings = Warnings::new(request);
        if settings.has_dynamic() {
            return Err(error!("TensorFlow's quantizer has no dynamic scales").help("leave out --tf-compatible"));
        }
        let is_tensorflows =
            |own: &Setting| own.numbers() == Numbers::Int && matches!(own.preset().bits().0, None | Some(4 | 8));
        if settings.rotate != Rotate::Off || !self.all_settings().all(is_tensorflows) {
            return Err(error!("TensorFlow's quantizer has only integer weights of 4 or 8 bits, and no rotations")
                .help("leave out --tf-compatible"));
        }
        let reason = "--tf-compatible takes ranges and rounds to the nearest code, as TensorFlow does";
        warnings.add(&[Flag::Without], reason);
        if settings.effort > Some(Effort::Quick) {
            warnings.add(&[Flag::Effort], reason);
        }
        warnings.add(&[Flag::Names], "--tf-compatible keeps the module's own names");
        let reason = "TensorFlow's types have no groups";
        warnings.add(&[Flag::GroupSize], reason);
        if request.flags.granularity == Some(Granularity::Group) {
            warnings.add(&[Flag::Granularity], reason);
        }
        match request.output.form() {
            Form::Stats => warnings.add(&[Flag::Granularity], "--emit stats writes nothing but ranges"),
            Form::Qcast => {}
            _ => warnings.add(&[Flag::CastDialect], "only the qcast form has such casts"),
        }
        if !super::tf_compatible::is_measured(request) || request.evaluation.samples.is_some() {
            if request.statistics.is_some() {
                warnings.add(&[Flag::Calib], "the ranges come from --stats");
            } else if !self.quantizes_activations() {
                warnings.add(&[Flag::Calib], "no activations are quantized");
            }
        }
        if !self.quantizes_activations() || !has_calibration && request.statistics.is_none() {
            warnings.add(&[Flag::Method], "no ranges are chosen");
        }
        self.check_settings(has_calibration, &mut warnings);

        let mut warnings = warnings.finish();
        if request.flags.effort.is_none() && settings.effort > Some(Effort::Quick) {
            warnings.push("the spec's effort has no effect under --tf-compatible".to_owned());
        }
        if self.spec.is_full_integer() {
            warnings.push("the spec's full-integer mode has no effect under --tf-compatible".to_owned());
        }
        Ok(warnings)
    }

    fn check_settings(&self, has_calibration: bool, warnings: &mut Warnings) {
        let Self { request, .. } = *self;
        let flags = &request.flags;
        if !self.quantizes_activations() {
            warnings.add(&[Flag::Stats, Flag::Activations], "no activations are quantized");
            if self.method_is_about_activations() {
                warnings.add(&[Flag::Method], "no activations are quantized");
            }
        } else if self.all_settings().all(|setting| setting.activations.is_none() || setting.is_dynamic()) {
            warnings.add(&[Flag::Stats], "dynamic scales need no ranges");
            if self.method_is_about_activations() {
                warnings.add(&[Flag::Method], "dynamic scales need no ranges");
            }
        } else if !has_calibration && request.statistics.is_none() && self.method_is_about_activations() {
            warnings.add(&[Flag::Method], "the ranges come from the module's stats ops");
        }
        if !has_calibration && request.evaluation.samples.is_none() {
            warnings.add(&[Flag::Labels], "there are no samples");
        }

        let is_grouped = |setting: &Setting| {
            setting.weights.is_some_and(|weights| matches!(weights.format.sharing, Sharing::Group(_)))
        };
        // A size chooses its own widths.
        if !matches!(request.goal, Some(Goal::Size(_))) && !self.all_settings().any(is_grouped) {
            warnings.add(&[Flag::GroupSize], "no weights are in groups; add --weight-granularity group");
            if self.spec.has_scale_bits() {
                let warning = "the spec's `scale_bits` has no effect, since no weights are in groups";
                warnings.found.push(("scale_bits", warning.into()));
            }
        }

        if !self.settings.ruled.contains(&true) {
            return;
        }
        let presets = Preset::VARIANTS.iter().map(|&preset| Flags { preset: Some(preset), ..flags.clone() });
        let kinds = Granularity::VARIANTS.iter().map(|&kind| Flags { granularity: Some(kind), ..flags.clone() });
        let methods = Method::VARIANTS.iter().map(|&method| Flags { method: Some(method), ..flags.clone() });
        let sizes = [1, 2].map(|size| Flags { group_size: Some(size), ..flags.clone() });
        let alternatives: [(Flag, Vec<Flags>); 4] = [
            (Flag::Preset, presets.collect()),
            (Flag::Granularity, kinds.collect()),
            (Flag::Method, methods.collect()),
            (Flag::GroupSize, sizes.into()),
        ];
        for (flag, others) in alternatives {
            if flag.name_if_given(request).is_some() && !self.changes_with_any(&others) {
                warnings.add(&[flag], "the spec's rules override it for every unit");
            }
        }
    }

    /// Whether any of these flags would give some unit, or what lies between the units, another setting.
    fn changes_with_any(&self, alternatives: &[Flags]) -> bool {
        let uses_default = self.is_full_integer();
        // Not every format goes with the other flags.
        let mut others = alternatives.iter().filter_map(|flags| self.spec.resolve(flags, self.units).ok());
        others.any(|other| other.units != self.settings.units || uses_default && other.default != self.settings.default)
    }

    fn is_full_integer(&self) -> bool {
        let output = self.request.output;
        let is_implied = output.needs_full_integer() || (output.tflite.is_some() && !self.settings.has_dynamic());
        self.request.full_integer || self.spec.is_full_integer() || is_implied
    }

    /// `auto` and `min-max` also choose the scales of weights.
    fn method_is_about_activations(&self) -> bool {
        !matches!(self.request.flags.method, Some(Method::Auto | Method::MinMax))
    }

    /// Whether every value that gets a range comes from a stats op.
    fn has_all_ranges(&self, function: &Function) -> bool {
        let index = Index::new(function);
        let mut inputs = self.units.iter().flat_map(|unit| unit.activations());
        !self.is_full_integer()
            && inputs.all(|(_, value)| index.definition(value).is_some_and(|op| op.quant() == "stats"))
    }

    fn all_settings(&self) -> impl Iterator<Item = &Setting> {
        self.settings.units.iter().chain([&self.settings.default])
    }

    fn quantizes_activations(&self) -> bool {
        self.all_settings().any(|setting| setting.activations.is_some())
    }
}
