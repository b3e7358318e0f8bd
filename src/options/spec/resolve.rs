//! Applies defaults, then the spec's top level, then flags, then rules in order.

use super::format::{ActivationChoices, Rule, WHOLE_SCALE_BITS, WeightChoices, WeightMethod};
use super::{
    ActivationSetting, Effort, Flags, Granularity, Numbers, Preset, Rotate, Scales, Setting, Spec, Spelling,
    WeightSetting,
};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::flag::{self, Flag};
use crate::ir::BlockType;
use crate::model::units::{Geometry, Unit};
use crate::solve::{Format, Method, Range, ScaleKind, Sharing};

const GROUP_SIZE: usize = 32;

/// A group's scale has as many bits as its codes, and at least these. `benches/levels.py` compares the widths.
const LEAST_SCALE_BITS: u8 = 5;

#[derive(Clone, Debug)]
pub struct Settings {
    /// For what belongs to no unit, such as a stats op that the input holds.
    pub default: Setting,
    /// In the order of the units.
    pub units: Vec<Setting>,
    /// The units that some rule has matched.
    pub ruled: Vec<bool>,
    /// The flags that have left their mark on some unit, where rules may have overridden them.
    pub flags_in_effect: Vec<Flag<'static>>,
    pub effort: Option<Effort>,
    pub rotate: Rotate,
}

impl Settings {
    pub fn has_dynamic(&self) -> bool {
        self.all().any(Setting::is_dynamic)
    }

    /// Whether some activation needs a range.
    pub fn has_static(&self) -> bool {
        self.all().any(|setting| setting.activations.is_some() && !setting.is_dynamic())
    }

    /// Those of the units, and the default.
    pub fn all(&self) -> impl Iterator<Item = &Setting> {
        self.units.iter().chain([&self.default])
    }
}

/// What has been said about a unit so far. Bits are always known; `None` there means float.
#[derive(Clone, Copy, Default)]
struct Choices {
    /// The last that was applied.
    preset: Option<Preset>,
    /// Of that preset, until a width or a format is named. It leaves no other choice but the method.
    block_type: Option<BlockType>,
    weights: WeightChoices,
    activations: ActivationChoices,
    spelling: Option<Spelling>,
}

impl Spec {
    pub fn resolve(&self, flags: &Flags, units: &[Unit]) -> Result<Settings> {
        let document = &self.document;
        let mut shared = Choices::default();
        shared.apply(Some(document.preset.unwrap_or_default()), document.weights, document.activations);
        let weights = WeightChoices { granularity: flags.granularity, ..WeightChoices::default() };
        let activations =
            ActivationChoices { method: flags.method, scales: flags.scales, ..ActivationChoices::default() };
        shared.apply(flags.preset, Some(weights), Some(activations));
        shared.weights.group_size = flags.group_size.or(shared.weights.group_size);
        if shared.activations.scales == Some(Scales::Dynamic) {
            shared.quantize_activations();
        }

        shared.check(document.weights, document.activations)?;

        let mut choices: Vec<_> = units.iter().map(|unit| shared.for_unit(unit, flags)).collect();
        shared.activations.scales.get_or_insert(flags.usual_scales.others);
        let mut ruled = vec![false; units.len()];
        for (number, rule) in document.unit.iter().enumerate() {
            if rule.preset.is_none() && rule.weights.is_none() && rule.activations.is_none() && rule.spelling.is_none()
            {
                let error =
                    error!("this rule sets nothing").help("add `preset`, `weights`, `activations` or `spelling`");
                return Err(self.at_rule(error, number, "unit"));
            }
            let selected = rule.select(units).map_err(|miss| self.at_rule(miss.error, number, miss.key))?;
            // Only a rule that singles it out can mean arithmetic on positions or angles.
            let is_one_operation =
                selected.iter().all(|&chosen| units[chosen].operation_name() == units[selected[0]].operation_name());
            for position in selected.into_iter().filter(|&chosen| is_one_operation || !units[chosen].is_coordinates) {
                choices[position].apply_rule(rule);
                let checked = choices[position].check(rule.weights, rule.activations);
                checked.map_err(|error| self.at_rule(error, number, "unit"))?;
                ruled[position] |= rule.preset.is_some() || rule.weights.is_some() || rule.activations.is_some();
            }
        }
        // Experts are the weight of the dot that multiplies by them, so they follow its rules.
        for experts in units.iter().filter_map(|unit| unit.experts) {
            if ruled[experts.dot] && !ruled[experts.gather] {
                (choices[experts.gather], ruled[experts.gather]) = (choices[experts.dot], true);
            }
        }
        // A weight is stored once for each setting, so a rule for one entry point's unit holds for the others'.
        let ruled_units: Vec<_> = units.iter().filter(|unit| ruled[unit.id] && unit.weight_id.is_some()).collect();
        for unit in units {
            let is_twin = |other: &&&Unit| {
                (other.weight_id, other.is_gather()) == (unit.weight_id, unit.is_gather())
                    && other.scope() != unit.scope()
            };
            if let Some(twin) = ruled_units.iter().find(is_twin).filter(|_| !ruled[unit.id]) {
                choices[unit.id] = Choices { spelling: choices[unit.id].spelling, ..choices[twin.id] };
                ruled[unit.id] = true;
            }
        }
        let serves_the_rest = units.is_empty() || document.full_integer || flags.full_integer;
        let mut flags_in_effect = Vec::new();
        for choices in choices.iter().chain(serves_the_rest.then_some(&shared)) {
            let new: Vec<_> = choices.traces_of(flags).filter(|flag| !flags_in_effect.contains(flag)).collect();
            flags_in_effect.extend(new);
        }
        let units = choices.iter().map(Choices::finish).collect();
        let (effort, rotate) = (flags.effort.or(document.effort), flags.rotate.or(document.rotate).unwrap_or_default());
        Ok(Settings { default: shared.finish(), units, ruled, flags_in_effect, effort, rotate })
    }
}

impl Choices {
    fn apply_rule(&mut self, rule: &Rule) {
        let numbers = rule.weights.and_then(|stated| stated.format).or(rule.preset.map(Preset::numbers));
        if numbers.and_then(Numbers::blocks).is_some() {
            // The groups that the other units have give way to those of the format.
            (self.weights.granularity, self.weights.group_size) = (None, None);
        }
        self.apply(rule.preset, rule.weights, rule.activations);
        if rule.activations.is_some_and(|new| new.scales == Some(Scales::Dynamic)) {
            self.quantize_activations();
        }
        self.spelling = rule.spelling.or(self.spelling);
    }

    /// Asking for dynamic scales gives a weight-only preset 8-bit activations.
    fn quantize_activations(&mut self) {
        if self.weights.bits.is_some() {
            self.activations.bits.get_or_insert(8);
        }
    }

    fn apply(
        &mut self,
        preset: Option<Preset>,
        weights: Option<WeightChoices>,
        activations: Option<ActivationChoices>,
    ) {
        if let Some(preset) = preset {
            (self.preset, (self.weights.bits, self.activations.bits)) = (Some(preset), preset.bits());
            (self.weights.format, self.block_type) = (Some(preset.numbers()), preset.block_type());
        }
        if let Some(weights) = weights {
            self.apply_to_weights(weights);
        }
        if let Some(activations) = activations {
            self.apply_to_activations(activations);
        }
    }

    fn apply_to_weights(&mut self, new: WeightChoices) {
        let old = self.weights;
        self.block_type = self.block_type.filter(|_| new.bits.is_none() && new.format.is_none());
        let implied_granularity = new.group_size.map(|_| Granularity::Group);
        // Another width than the floats have means integers.
        let kept_format = old.format.filter(|format| new.bits.is_none() || new.bits == format.bits());
        self.weights = WeightChoices {
            bits: new.bits.or(new.format.and_then(Numbers::bits)).or(old.bits),
            format: new.format.or(kept_format),
            scale_bits: new.scale_bits.or(old.scale_bits),
            granularity: new.granularity.or(implied_granularity).or(old.granularity),
            group_size: new.group_size.or(old.group_size),
            symmetric: new.symmetric.or(old.symmetric),
            method: new.method.or(old.method),
        };
    }

    fn apply_to_activations(&mut self, new: ActivationChoices) {
        let old = self.activations;
        let implied_method = new.percentiles.map(|_| Method::Percentile);
        let implied_scales = new.needs_range().then_some(Scales::Static);
        // A method asks for a measured range, so it replaces a fixed one.
        let kept_range = if new.method.is_some() { None } else { old.range };
        self.activations = ActivationChoices {
            bits: new.bits.or(new.format.and_then(Numbers::bits)).or(old.bits),
            format: new.format.or(old.format),
            scales: new.scales.or(implied_scales).or(old.scales),
            symmetric: new.symmetric.or(old.symmetric),
            method: new.method.or(implied_method).or(old.method),
            percentiles: new.percentiles.or(old.percentiles),
            range: new.range.or(kept_range),
        };
        // No kernel multiplies quantized activations by float weights.
        if new.bits.is_some() && self.weights.bits.is_none() {
            self.weights.bits = Some(8);
        }
    }

    /// Refuses what no format has. `weights` and `activations` are what has just been applied.
    fn check(&self, weights: Option<WeightChoices>, activations: Option<ActivationChoices>) -> Result<()> {
        if let Some(kind) = self.block_type {
            let WeightChoices { granularity, group_size, scale_bits, symmetric, .. } = self.weights;
            if granularity.is_some() || group_size.is_some() || scale_bits.is_some() || symmetric.is_some() {
                return Err(error!("{} has its own groups and scales", kind.name())
                    .help("leave out the group size, the granularity, `scale_bits` and `symmetric`"));
            }
        }
        let numbers = self.weights.format.unwrap_or_default();
        let (name, asked) = (numbers.name(), activations.and_then(|stated| stated.format));
        if asked.is_some_and(|asked| (asked == Numbers::Int) != (numbers == Numbers::Int)) {
            return Err(error!("no kernel multiplies integers by small floats")
                .help("give weights and activations both an integer format, or both a float one, as `fp8` does"));
        }
        let Some(bits) = numbers.bits() else { return Ok(()) };
        if self.weights.bits != Some(bits) || self.activations.bits.is_some_and(|stated| stated != 8) {
            return Err(error!("{name} weights have {bits} bits, and their activations 8 or are left float")
                .help("leave out `bits`"));
        }
        let said = weights.unwrap_or_default();
        if said.symmetric == Some(false) || activations.is_some_and(|stated| stated.symmetric == Some(false)) {
            return Err(error!("{name} has no zero point").help("leave out `symmetric`"));
        }
        if said.scale_bits.is_some() {
            return Err(error!("the scales of {name} cannot be fractions").help("leave out `scale_bits`"));
        }
        match numbers.blocks() {
            Some((size, _))
                if self.weights.group_size.is_some_and(|stated| stated != size)
                    || self.weights.granularity.is_some_and(|stated| stated != Granularity::Group) =>
            {
                Err(error!("{name} always has groups of {size}").help("leave out the group size and the granularity"))
            }
            _ => Ok(()),
        }
    }

    /// Embedding tables, a head tied to one, and routers keep more bits than the preset has unless a rule says otherwise.
    /// Positions and angles lose too much at any width, and rounding a whole cache in each call gains nothing.
    fn for_unit(mut self, unit: &Unit, flags: &Flags) -> Self {
        let usual = flags.usual_scales;
        let is_convolution = matches!(unit.geometry, Geometry::Convolution(_));
        self.activations.scales.get_or_insert(if is_convolution { usual.convolutions } else { usual.others });
        if unit.is_coordinates || unit.reads_state {
            (self.weights.bits, self.activations.bits) = Preset::Float.bits();
        }
        if (unit.is_embedding() || unit.is_tied) && !flags.narrows_tables {
            self.widen_for_table();
        }
        if unit.is_router && self.activations.bits.is_none() {
            self.weights.bits = None;
        } else if unit.is_router {
            if self.weights.bits.is_some_and(|bits| bits < 8) {
                self.widen_weights_to_bytes();
            }
            self.activations.bits = self.activations.bits.map(|bits| bits.max(8));
        }
        self
    }

    fn widen_for_table(&mut self) {
        match self.weights.bits {
            Some(..6) if self.block_type.is_some() => {
                (self.weights.bits, self.block_type) = (Some(6), Some(BlockType::Q6K))
            }
            Some(4) => self.widen_weights_to_bytes(),
            Some(..6) => self.weights.bits = Some(6),
            _ => {}
        }
    }

    fn widen_weights_to_bytes(&mut self) {
        let weights = &mut self.weights;
        weights.bits = Some(8);
        weights.format = weights.format.map(|numbers| if numbers == Numbers::Int { numbers } else { Numbers::E4m3 });
        weights.granularity = weights.granularity.filter(|&chosen| chosen != Granularity::Group);
    }

    /// Those of `flags` whose values still stand, and shape the setting.
    fn traces_of(&self, flags: &Flags) -> impl Iterator<Item = Flag<'static>> + use<> {
        let Setting { weights, activations, .. } = self.finish();
        let is_grouped = weights.is_some_and(|weights| matches!(weights.format.sharing, Sharing::Group(_)));
        let chooses_range = activations.is_some_and(|inputs| inputs.scales == Scales::Static && inputs.range.is_none());
        let follows_method = chooses_range || (weights.is_some() && flags.method.is_some_and(Method::fits_weights_too));
        let traces = [
            (flag::PRESET, self.preset == flags.preset),
            (flag::WEIGHT_GRANULARITY, weights.is_some() && self.weights.granularity == flags.granularity),
            (flag::GROUP_SIZE, is_grouped && self.weights.group_size == flags.group_size),
            (flag::METHOD, follows_method && self.activations.method == flags.method),
            (flag::ACTIVATIONS, activations.is_some() && self.activations.scales == flags.scales),
        ];
        traces.into_iter().filter(|(_, stands)| *stands).map(|(flag, _)| flag)
    }

    fn finish(&self) -> Setting {
        Setting {
            weights: self.weights.bits.map(|bits| self.weight_setting(bits)),
            activations: self.activations.bits.map(|bits| self.activation_setting(bits)),
            spelling: self.spelling,
        }
    }

    fn weight_setting(&self, bits: u8) -> WeightSetting {
        let Self { weights, activations, .. } = self;
        let is_static = activations.bits.is_some() && activations.scales != Some(Scales::Dynamic);
        let prefers_groups = bits < 8 && (!is_static || weights.group_size.is_some());
        let sharing = match weights.granularity {
            Some(Granularity::Tensor) => Sharing::Tensor,
            Some(Granularity::Channel) => Sharing::Channel,
            None if !prefers_groups => Sharing::Channel,
            Some(Granularity::Group) | None => Sharing::Group(weights.group_size.unwrap_or(GROUP_SIZE)),
        };
        let symmetric = weights.symmetric.unwrap_or(!matches!(sharing, Sharing::Group(_)));
        let implied =
            if activations.method == Some(Method::MinMax) { WeightMethod::MinMax } else { WeightMethod::Auto };
        let (method, numbers) = (weights.method.unwrap_or(implied), weights.format.unwrap_or_default());
        if let Some(kind) = self.block_type {
            return WeightSetting { format: Format::in_blocks(kind), method };
        }
        let mut format = Format::weight(bits, symmetric, sharing);
        if let Some(kind) = numbers.float() {
            format = format.in_floats(kind);
        }
        if let Some((size, kind)) = numbers.blocks() {
            (format.sharing, format.scale) = (Sharing::Group(size), ScaleKind::Float(kind));
        }
        let has_fractions = numbers == Numbers::Int && matches!(sharing, Sharing::Group(_));
        // The scales that the extremes give are no fractions.
        let usual_scale_bits =
            if method == WeightMethod::MinMax { WHOLE_SCALE_BITS } else { bits.max(LEAST_SCALE_BITS) };
        let scale_bits = weights.scale_bits.unwrap_or(usual_scale_bits);
        if has_fractions && scale_bits != WHOLE_SCALE_BITS {
            format.scale = ScaleKind::Fraction { bits: scale_bits };
        }
        WeightSetting { format, method }
    }

    fn activation_setting(&self, bits: u8) -> ActivationSetting {
        let scales = self.activations.scales.unwrap_or_default();
        let about_ranges = if scales == Scales::Static { self.activations } else { ActivationChoices::default() };
        let ActivationChoices { symmetric, method, percentiles, range, .. } = about_ranges;
        let float = self.activations.format.and_then(Numbers::float).or(Numbers::E4m3.float());
        ActivationSetting {
            bits,
            float: float.filter(|_| self.weights.format.and_then(Numbers::float).is_some()),
            scales,
            symmetric,
            method: method.unwrap_or_default(),
            percentiles: percentiles.unwrap_or(Method::PERCENTILES),
            range: range.map(|[min, max]| Range { min, max }.rounded()),
        }
    }
}
