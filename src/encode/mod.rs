//! Decides what each unit becomes, from its setting and the statistics: `--effort quick`.
//!
//! A [`Recipe`] is plain data. `refine` improves one, and `rewrite` carries it out.

mod between;
mod stats_op;

use std::sync::Arc;

use ndarray::ArrayView2;

pub use between::BetweenCasts;
pub use stats_op::{recorded_cast, stats_behind};

use crate::calibrate::Measurements;
use crate::error::Result;
use crate::ir::{Function, Index, QuantizedType, Value};
use crate::progress::Progress;
use crate::solve::{Format, QuantizedMatrix, Range, Sharing, WeightGrid};
use crate::spec::{ActivationSetting, Setting, Settings, WeightSetting};
use crate::units::{Between, ChannelMap, Constants, Role, Tail, Unit};

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// In the order of the units.
    pub decisions: Vec<Decision>,
    /// For the stats ops of the input that no unit reads. `None` drops them.
    pub stray_stats: Option<Format>,
    /// Only under `--full-integer`.
    pub between: Option<BetweenCasts>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Decision {
    Quantized(Box<Encoding>),
    /// The input has it quantized already.
    Kept,
    Float(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Setting,
    NoWeight,
    NotFloat,
    Empty,
    NonFiniteWeight,
    Unreached,
    Unmeasured,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Setting => "its setting is float",
            Self::NoWeight => "it has no weight, and its preset is weight-only",
            Self::NotFloat => "its operands are not real floats",
            Self::Empty => "its weight is empty",
            Self::NonFiniteWeight => "its weight holds an infinity or a NaN",
            Self::Unreached => "no calibration sample reaches it",
            Self::Unmeasured => "there are no statistics for its input",
        }
    }

    /// True if the user could not have expected it.
    pub fn is_surprise(self) -> bool {
        matches!(self, Self::NonFiniteWeight | Self::Unreached | Self::Unmeasured)
    }
}

#[derive(Clone, Debug)]
pub struct Encoding {
    pub setting: Setting,
    pub operands: Vec<Stored>,
    /// Applied to each activation before it is quantized. The other operand makes up for it.
    pub smoothing: [Option<ChannelMap>; 2],
    /// Applied to the result, before the bias.
    pub correction: Option<ChannelMap>,
}

#[derive(Clone, Debug)]
pub enum Stored {
    AsItIs,
    Activation(Cast),
    Weight(Arc<QuantizedMatrix>),
}

/// How an activation is quantized.
#[derive(Clone, Debug, PartialEq)]
pub struct Cast {
    pub format: Format,
    /// One, or one per index of `axis`.
    pub ranges: Vec<Range>,
    pub axis: Option<usize>,
}

impl Cast {
    pub fn per_tensor(format: Format, range: Range) -> Self {
        Self { format, ranges: vec![range], axis: None }
    }

    pub fn ty(&self) -> QuantizedType {
        self.format.quantized_type(self.ranges.iter().map(|&range| self.format.parameters(range)), self.axis)
    }
}

impl Recipe {
    /// Frees the weights, once a module holds them. What was decided remains.
    pub fn release_codes(&mut self) {
        for decision in &mut self.decisions {
            if let Decision::Quantized(encoding) = decision {
                encoding.operands.clear();
            }
        }
    }

    pub fn encoding(&self, unit: usize) -> Option<&Encoding> {
        if let Decision::Quantized(encoding) = self.decisions.get(unit)? { Some(encoding) } else { None }
    }
}

impl Encoding {
    pub fn matrix(&self) -> Option<&Arc<QuantizedMatrix>> {
        self.operands
            .iter()
            .rev()
            .find_map(|stored| if let Stored::Weight(matrix) = stored { Some(matrix) } else { None })
    }

    pub fn cast(&self, side: usize) -> Option<&Cast> {
        if let Some(Stored::Activation(cast)) = self.operands.get(side) { Some(cast) } else { None }
    }
}

/// The values whose statistics [`choose`] will ask for.
pub fn wanted_values(function: &Function, units: &[Unit], settings: &Settings, full_integer: bool) -> Vec<Value> {
    let index = Index::new(function);
    let measured = units
        .iter()
        .zip(&settings.units)
        .filter(|(unit, setting)| !unit.is_fused() && setting.activations.is_some_and(|inputs| inputs.range.is_none()));
    let constants = Constants::new(&index);
    let mut values = Vec::new();
    for (unit, _) in measured {
        let inputs: Vec<_> =
            unit.activations().map(|(_, value)| value).filter(|&value| stats_behind(&index, value).is_none()).collect();
        // Its input may come from outside a branch, so only its output tells whether it ran.
        values.extend((unit.is_nested && !inputs.is_empty()).then(|| Tail::of(&constants, unit).output));
        values.extend(inputs);
    }
    if full_integer {
        values.extend(integer_tensors(&constants, units, settings).classes.concat());
    }
    values.retain(|&value| stats_behind(&index, value).is_none());
    values
}

fn integer_tensors(constants: &Constants, units: &[Unit], settings: &Settings) -> Between {
    let is_integer = |(unit, setting): &(&Unit, &Setting)| {
        setting.activations.is_some() && !unit.is_gather() && unit.result_type.is_float()
    };
    Between::find(
        constants,
        &units.iter().zip(&settings.units).filter(is_integer).map(|(unit, _)| unit).collect::<Vec<_>>(),
    )
}

pub fn choose(
    function: &Function,
    units: &[Unit],
    settings: &Settings,
    measurements: &Measurements,
    full_integer: bool,
    progress: &dyn Progress,
) -> Result<Recipe> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let between = full_integer.then(|| BetweenCasts::choose(&constants, units, settings, measurements));
    let chooser = Chooser { constants: &constants, measurements, between: between.as_ref() };
    let (mut decisions, mut notes) = (Vec::new(), Vec::new());
    progress.begin("Solving", units.len());
    for (unit, setting) in units.iter().zip(&settings.units) {
        decisions.push(chooser.decide(unit, setting)?);
        progress.advance();
    }
    let has_short_group = |(unit, setting): &(&Unit, &Setting)| match (
        unit.weight(),
        setting.weights.map(|weights| weights.format.sharing),
    ) {
        (Some((_, weight)), Some(Sharing::Group(size))) => weight.rows() % size != 0,
        _ => false,
    };
    let short: Vec<_> =
        units.iter().zip(&settings.units).filter(has_short_group).map(|(unit, _)| unit.name.as_str()).collect();
    if !short.is_empty() {
        notes.push(format!(
            "the group size does not divide the weights of {}, so the last group is shorter",
            crate::wording::list(&short)
        ));
    }
    Ok(Recipe { decisions, stray_stats: settings.default.activations.map(|setting| setting.format(0)), between, notes })
}

struct Chooser<'a> {
    constants: &'a Constants<'a>,
    measurements: &'a Measurements,
    between: Option<&'a BetweenCasts>,
}

impl Chooser<'_> {
    fn decide(&self, unit: &Unit, setting: &Setting) -> Result<Decision> {
        let has = |is: fn(&Role) -> bool| unit.operands.iter().any(|operand| is(&operand.role));
        let is_open = has(|role| matches!(role, Role::Weight(_)))
            || (has(|role| matches!(role, Role::Activation)) && setting.activations.is_some());
        if unit.is_fused() || (has(|role| matches!(role, Role::Quantized)) && (!is_open || setting.is_float())) {
            return Ok(Decision::Kept);
        }
        let weights = match setting.weights {
            None => return Ok(Decision::Float(Reason::Setting)),
            _ if has(|role| matches!(role, Role::NotFloat)) => return Ok(Decision::Float(Reason::NotFloat)),
            _ if !is_open => return Ok(Decision::Float(Reason::NoWeight)),
            Some(weights) => weights,
        };
        let is_measured = setting.activations.is_some_and(|inputs| inputs.range.is_none());
        let output =
            (unit.is_nested && is_measured).then(|| self.measurements.of(Tail::of(self.constants, unit).output));
        if output.flatten().is_some_and(|summary| summary.distribution().is_none()) {
            return Ok(Decision::Float(Reason::Unreached));
        }
        let mut operands = vec![Stored::AsItIs; unit.operands.len()];
        let mut input_scale = None;
        for (side, value) in unit.activations() {
            match setting.activations.map(|inputs| self.cast(value, side, &inputs)).transpose()? {
                Some(Ok(cast)) => (input_scale, operands[side]) = (Some(cast.ty().scales[0]), Stored::Activation(cast)),
                Some(Err(reason)) => return Ok(Decision::Float(reason)),
                None => {}
            }
        }
        for (side, operand) in unit.operands.iter().enumerate() {
            let Role::Weight(weight) = &operand.role else { continue };
            if weight.len() == 0 {
                return Ok(Decision::Float(Reason::Empty));
            }
            let matrix = weight.load(self.constants)?;
            if !matrix.view().fold(true, |all, value| all & value.is_finite()) {
                return Ok(Decision::Float(Reason::NonFiniteWeight));
            }
            let grid = weight_grid(matrix.view(), &weights, None, &Tail::of(self.constants, unit).bias, input_scale);
            operands[side] = Stored::Weight(Arc::new(grid.round_to_nearest(matrix.view())));
        }
        let encoding = Encoding { setting: *setting, operands, smoothing: [None, None], correction: None };
        Ok(Decision::Quantized(Box::new(encoding)))
    }

    /// A spec's range wins over a stats op, and that over what was measured.
    fn cast(&self, value: Value, side: usize, setting: &ActivationSetting) -> Result<Result<Cast, Reason>> {
        let (index, format) = (self.constants.index, setting.format(side));
        if let Some(range) = setting.range {
            return Ok(Ok(Cast::per_tensor(format, range)));
        }
        if let Some(stats) = stats_behind(index, value) {
            let cast = recorded_cast(stats, index.ty(stats.results[0]), format)?;
            let is_moved = stats.results[0] != value;
            return Ok(Ok(if is_moved { Cast::per_tensor(format, Range::union(&cast.ranges)) } else { cast }));
        }
        let shared = self.between.and_then(|between| between.cast_of(value)).map(|cast| cast.ranges[0]);
        Ok(shared
            .map_or_else(|| measured_range(self.measurements, value, setting, format), Ok)
            .map(|range| Cast::per_tensor(format, range)))
    }
}

fn measured_range(
    measurements: &Measurements,
    value: Value,
    setting: &ActivationSetting,
    format: Format,
) -> Result<Range, Reason> {
    let distribution = measurements.of(value).ok_or(Reason::Unmeasured)?.distribution().ok_or(Reason::Unreached)?;
    Ok(setting.method.range(&distribution, format, setting.percentiles))
}

/// The scales that `setting` gives `weights`, wide enough for `bias` to be stored as integers.
pub fn weight_grid(
    weights: ArrayView2<f32>,
    setting: &WeightSetting,
    importance: Option<&[f32]>,
    bias: &[f64],
    input_scale: Option<f64>,
) -> WeightGrid {
    let mut grid = match setting.may_clip() {
        true => WeightGrid::clipped(weights, setting.format, importance),
        false => WeightGrid::spanning(weights, setting.format),
    };
    if let Some(input_scale) = input_scale {
        grid.make_room_for_bias(bias, input_scale);
    }
    grid
}
