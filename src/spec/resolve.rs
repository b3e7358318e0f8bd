//! Applies defaults, then the spec's top level, then flags, then rules in order.

use super::format::{ActivationChoices, OpKind, Pattern, Rule, WeightChoices, WeightMethod};
use super::{ActivationSetting, Effort, Flags, Granularity, Preset, Setting, Spec, WeightSetting};
use crate::error::{Error, Result, error, nearest};
use crate::solve::{Format, Method, Range, Sharing};
use crate::units::Unit;

const GROUP_SIZE: usize = 32;

#[derive(Clone, Debug)]
pub struct Settings {
    /// For what belongs to no unit, such as a stats op that the input holds.
    pub default: Setting,
    /// In the order of the units.
    pub units: Vec<Setting>,
    /// The units that some rule has matched.
    pub ruled: Vec<bool>,
    pub effort: Option<Effort>,
}

/// What has been said about a unit so far. Bits are always known; `None` there means float.
#[derive(Clone, Copy, Default)]
struct Choices {
    weights: WeightChoices,
    activations: ActivationChoices,
}

impl Spec {
    pub fn resolve(&self, flags: &Flags, units: &[Unit]) -> Result<Settings> {
        let document = &self.document;
        let mut shared = Choices::default();
        shared.apply(Some(document.preset.unwrap_or_default()), document.weights, document.activations);
        let weights = WeightChoices { granularity: flags.granularity, ..WeightChoices::default() };
        let activations = ActivationChoices { method: flags.method, ..ActivationChoices::default() };
        shared.apply(flags.preset, Some(weights), Some(activations));
        shared.weights.group_size = flags.group_size.or(shared.weights.group_size);

        let mut choices: Vec<_> = units.iter().map(|unit| shared.for_unit(unit)).collect();
        let mut ruled = vec![false; units.len()];
        for (number, rule) in document.unit.iter().enumerate() {
            if rule.preset.is_none() && rule.weights.is_none() && rule.activations.is_none() {
                let error = error!("this rule sets nothing").help("add `preset`, `weights` or `activations`");
                return Err(self.at_rule(error, number, "unit"));
            }
            for position in rule.select(units).map_err(|(key, error)| self.at_rule(error, number, key))? {
                choices[position].apply(rule.preset, rule.weights, rule.activations);
                ruled[position] = true;
            }
        }
        let units = choices.iter().map(Choices::finish).collect();
        Ok(Settings { default: shared.finish(), units, ruled, effort: flags.effort.or(document.effort) })
    }
}

impl Choices {
    fn apply(
        &mut self,
        preset: Option<Preset>,
        weights: Option<WeightChoices>,
        activations: Option<ActivationChoices>,
    ) {
        if let Some(preset) = preset {
            (self.weights.bits, self.activations.bits) = preset.bits();
        }
        if let Some(new) = weights {
            let old = self.weights;
            self.weights = WeightChoices {
                bits: new.bits.or(old.bits),
                granularity: new.granularity.or(new.group_size.map(|_| Granularity::Group)).or(old.granularity),
                group_size: new.group_size.or(old.group_size),
                symmetric: new.symmetric.or(old.symmetric),
                method: new.method.or(old.method),
            };
        }
        if let Some(new) = activations {
            let old = self.activations;
            self.activations = ActivationChoices {
                bits: new.bits.or(old.bits),
                symmetric: new.symmetric.or(old.symmetric),
                method: new.method.or(new.percentiles.map(|_| Method::Percentile)).or(old.method),
                percentiles: new.percentiles.or(old.percentiles),
                range: new.range.or(old.range.filter(|_| new.method.is_none())),
            };
            // No kernel multiplies quantized activations by float weights.
            self.weights.bits = self.weights.bits.or(new.bits.map(|_| 8));
        }
    }

    /// Embedding tables, and a head tied to one, lose too much at 4 bits unless a rule asks for it.
    fn for_unit(mut self, unit: &Unit) -> Self {
        if (unit.is_gather() || unit.is_tied) && self.weights.bits == Some(4) {
            self.weights.bits = Some(8);
            self.weights.granularity = self.weights.granularity.filter(|&chosen| chosen != Granularity::Group);
        }
        self
    }

    fn finish(&self) -> Setting {
        let Self { weights, activations } = self;
        let weights = weights.bits.map(|bits| {
            let prefers_groups = bits == 4 && (activations.bits.is_none() || weights.group_size.is_some());
            let sharing = match weights.granularity {
                Some(Granularity::Tensor) => Sharing::Tensor,
                Some(Granularity::Channel) => Sharing::Channel,
                None if !prefers_groups => Sharing::Channel,
                Some(Granularity::Group) | None => Sharing::Group(weights.group_size.unwrap_or(GROUP_SIZE)),
            };
            let symmetric = weights.symmetric.unwrap_or(!matches!(sharing, Sharing::Group(_)));
            let implied =
                if activations.method == Some(Method::MinMax) { WeightMethod::MinMax } else { WeightMethod::Auto };
            WeightSetting {
                format: Format::weight(bits, symmetric, sharing),
                method: weights.method.unwrap_or(implied),
            }
        });
        let activations = activations.bits.map(|bits| ActivationSetting {
            bits,
            symmetric: activations.symmetric,
            method: activations.method.unwrap_or_default(),
            percentiles: activations.percentiles.unwrap_or(Method::PERCENTILES),
            range: activations.range.map(|[min, max]| Range { min, max }.rounded()),
        });
        Setting { weights, activations }
    }
}

impl Rule {
    /// The positions of the units that match, or the first selector that leaves none, and why.
    fn select(&self, units: &[Unit]) -> Result<Vec<usize>, (&'static str, Error)> {
        let mut chosen: Vec<_> = units.iter().enumerate().collect();
        let mut narrow = |key, accepts: &dyn Fn(&Unit) -> bool, explain: &dyn Fn(&[&Unit]) -> Error| {
            let before: Vec<_> = chosen.iter().map(|(_, unit)| *unit).collect();
            chosen.retain(|(_, unit)| accepts(unit));
            match (chosen.is_empty(), before.len() < units.len()) {
                (false, _) => Ok(()),
                (true, false) => Err((key, explain(&before))),
                (true, true) => {
                    Err((key, explain(&before).note("among the units that the rule's other selectors match")))
                }
            }
        };
        if let Some(op) = self.op {
            let kind = match op {
                OpKind::Dot => "dot",
                OpKind::Conv => "conv",
                OpKind::Gather => "gather",
            };
            let explain = |units: &[&Unit]| {
                no_match(&format!("op `{kind}`"), kind, units.iter().map(|unit| unit.geometry.kind()))
            };
            narrow("op", &|unit| unit.geometry.kind() == kind, &explain)?;
        }
        if let Some(pattern) = &self.name {
            let explain = |units: &[&Unit]| {
                no_pattern_match("name", pattern, units.iter().map(|unit| unit.name.as_str()).collect())
            };
            narrow("name", &|unit| pattern.matches(&unit.name), &explain)?;
        }
        if let Some(pattern) = &self.layer {
            let accepts = |unit: &Unit| {
                unit.layer.iter().any(|layer| pattern.matches(&layer.name) || pattern.matches(&layer.written))
            };
            let explain = |units: &[&Unit]| {
                let names: Vec<_> = units.iter().filter_map(|unit| Some(unit.layer.as_ref()?.name.as_str())).collect();
                match names.is_empty() {
                    true => error!("no unit matches layer `{}`: the model carries no layer names", pattern.text)
                        .help("recover them with --names model.safetensors, or select by `name`"),
                    false => no_pattern_match("layer", pattern, names),
                }
            };
            narrow("layer", &accepts, &explain)?;
        }
        if let Some(shape) = &self.weight_shape {
            let explain = |units: &[&Unit]| {
                let shapes: Vec<_> =
                    units.iter().filter_map(|unit| Some(format!("{:?}", unit.weight_shape.as_ref()?))).collect();
                no_match(&format!("weight_shape {shape:?}"), &format!("{shape:?}"), shapes.iter().map(String::as_str))
            };
            narrow("weight_shape", &|unit| unit.weight_shape.as_ref() == Some(shape), &explain)?;
        }
        let positions: Vec<_> = chosen.iter().map(|(position, _)| *position).collect();
        let Some(index) = self.index else { return Ok(positions) };
        let count = positions.len() as i64;
        match usize::try_from(if index < 0 { index + count } else { index }).ok().and_then(|index| positions.get(index))
        {
            Some(&position) => Ok(vec![position]),
            None => {
                let error = error!("no unit matches index {index}: the rule's other selectors match {count}");
                Err(("index", error.help("the first is 0 and the last is -1")))
            }
        }
    }
}

fn no_match<'a>(selector: &str, typed: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let error = error!("no unit matches {selector}");
    match nearest(typed, known).join(", ") {
        closest if closest.is_empty() => error.help("`quantize inspect` lists the units"),
        closest => error.help(format!("the nearest are {closest}; `quantize inspect` lists them all")),
    }
}

fn no_pattern_match(key: &str, pattern: &Pattern, names: Vec<&str>) -> Error {
    let text = &pattern.text;
    let anywhere = Pattern::try_from(format!(".*(?:{text}).*")).ok();
    match names.iter().find(|name| anywhere.as_ref().is_some_and(|anywhere| anywhere.matches(name))) {
        Some(name) => error!("no unit matches {key} `{text}`")
            .help(format!("a pattern must cover the whole {key}: `.*{text}.*` matches {name}")),
        None => no_match(&format!("{key} `{text}`"), &text.replace(".*", "").replace('\\', ""), names.into_iter()),
    }
}
