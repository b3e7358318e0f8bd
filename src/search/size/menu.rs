//! The formats that each weight can have, and their sizes.

use crate::error::Result;
use crate::model::units::{IntegerScope, Unit, UnitId};
use crate::options::spec::{Flags, Granularity, Preset, Settings, WEIGHT_BITS, WeightSetting};
use crate::pipeline::Job;
use crate::search::SearchRequest;
use crate::search::groups::{TiedHead, groups, stored_bytes};
use crate::solve::Sharing;
use crate::targets::Target;
use crate::targets::mlir::lower::can_turn_groups_into_bytes;

/// Smaller groups lose to a wider code at equal bytes: see `benches/levels.py`.
const GROUP_SIZES: [usize; 3] = [32, 64, 128];

/// Wider codes in groups seldom fit the bytes of an integer kernel.
const MOST_BITS_INTO_BYTES: u8 = 5;

pub struct Menu {
    /// Holds all that is not chosen here: the activations, and the units that are pinned or float.
    start: Settings,
    pub weights: Vec<MenuWeight>,
    /// Of the weights that have no choice.
    pub fixed_bytes: f64,
    /// Of all weights.
    pub elements: f64,
}

/// Units that must have one format, since they share a weight or an operation.
pub struct MenuWeight {
    pub units: Vec<UnitId>,
    pub formats: Vec<MenuFormat>,
}

#[derive(Clone, Copy)]
pub struct MenuFormat {
    pub setting: WeightSetting,
    pub bytes: f64,
    /// In the runtime, in any unit.
    pub time: f64,
}

impl Menu {
    pub fn new(job: &Job, request: SearchRequest, units: &[Unit]) -> Result<Self> {
        let mut start = request.spec.resolve(request.flags, units)?;
        let bonds = job.target.fixed_graph().map_or(&[][..], |graph| &graph.bonds);
        if let Some(graph) = job.target.fixed_graph() {
            job.target.narrow(&mut start, units);
            // What a rule has set holds for all that the runtime keeps with it.
            for bound in bonds.iter().map(|bond| graph.units_of(bond)) {
                let is_ruled = bound.iter().any(|&unit| start.ruled[unit]);
                bound.into_iter().for_each(|unit| start.ruled[unit] = is_ruled);
            }
        }
        let alternatives = alternatives(request, &start, units, job.target)?;
        let is_fixed: Vec<_> =
            start.units.iter().zip(&start.ruled).map(|(setting, &ruled)| ruled || setting.is_float()).collect();
        let mut weights = Vec::new();
        for group in
            groups(units, &is_fixed, TiedHead::WithTable, bonds).into_iter().filter(|group| !is_fixed[group[0]])
        {
            let matrices = distinct_weights(units, &group);
            let Some(first) = matrices.first() else { continue };
            let flops: f64 = group.iter().map(|&unit| units[unit].flops()).sum();
            let mut formats: Vec<MenuFormat> = Vec::new();
            for setting in alternatives.iter().filter_map(|settings| settings.units[first.id].weights) {
                let is_new = formats.iter().all(|known| known.setting != setting);
                if is_new && (has_own_granularity(request) || suits(job, first, &start, setting)) {
                    let bytes = matrices.iter().map(|unit| stored_bytes(unit, Some(setting))).sum();
                    let time = flops * job.target.time_per_weight(setting.format);
                    formats.push(MenuFormat { setting, bytes, time });
                }
            }
            weights.push(MenuWeight { units: group, formats });
        }

        let fixed: Vec<_> = units.iter().map(|unit| unit.id).filter(|&unit| is_fixed[unit]).collect();
        let fixed_bytes = distinct_weights(units, &fixed)
            .into_iter()
            .map(|unit| stored_bytes(unit, start.units[unit.id].weights))
            .sum();
        let all = distinct_weights(units, &units.iter().map(|unit| unit.id).collect::<Vec<_>>());
        let elements = all.into_iter().filter_map(Unit::weight).map(|(_, view)| view.len() as f64).sum();
        Ok(Self { start, weights, fixed_bytes, elements })
    }

    /// `mix` holds the number of a format for each weight, here and below.
    pub fn settings(&self, mix: &[usize]) -> Settings {
        let mut settings = self.start.clone();
        for (weight, &format) in self.weights.iter().zip(mix) {
            for &unit in &weight.units {
                settings.units[unit].weights = Some(weight.formats[format].setting);
            }
        }
        settings
    }

    /// The codes, scales and zero points of all weights.
    pub fn bytes(&self, mix: &[usize]) -> f64 {
        self.fixed_bytes
            + self.weights.iter().zip(mix).map(|(weight, &format)| weight.formats[format].bytes).sum::<f64>()
    }

    pub fn time(&self, mix: &[usize]) -> f64 {
        self.weights.iter().zip(mix).map(|(weight, &format)| weight.formats[format].time).sum()
    }

    /// Each weight in the narrowest width that has at least `bits`, with its finest groups.
    pub fn uniform(&self, bits: u8) -> Vec<usize> {
        let best_of = |weight: &MenuWeight| {
            let distance = |format: &MenuFormat| format.setting.format.bits().wrapping_sub(bits);
            let numbered = weight.formats.iter().enumerate();
            numbered
                .min_by(|(_, a), (_, b)| distance(a).cmp(&distance(b)).then(b.bytes.total_cmp(&a.bytes)))
                .map_or(0, |(number, _)| number)
        };
        self.weights.iter().map(best_of).collect()
    }

    /// The units that have more than 4 bits.
    pub fn raised_units(&self, mix: &[usize]) -> usize {
        let raised =
            self.weights.iter().zip(mix).filter(|&(weight, &format)| weight.formats[format].setting.format.bits() > 4);
        raised.map(|(weight, _)| weight.units.len()).sum()
    }
}

fn has_own_granularity(request: SearchRequest) -> bool {
    request.flags.granularity.is_some() || request.flags.group_size.is_some() || request.spec.has_granularity()
}

/// The model's settings for each width and size of groups that the user and the output leave open.
fn alternatives(
    request: SearchRequest,
    start: &Settings,
    units: &[Unit],
    target: &dyn Target,
) -> Result<Vec<Settings>> {
    let mut sharings = vec![(request.flags.granularity, request.flags.group_size)];
    if !has_own_granularity(request) && !target.constraints().stores_blocks {
        sharings = vec![(Some(Granularity::Channel), None)];
        sharings.extend(GROUP_SIZES.map(|size| (Some(Granularity::Group), Some(size))));
    }
    let mut all = Vec::new();
    let of_width = |bits: u8| Preset::from_bits(Some(bits), start.default.preset().bits().1);
    let presets = target.presets_for_a_size().unwrap_or(WEIGHT_BITS.map(of_width).into());
    for preset in presets.into_iter().filter(|&preset| target.check_preset(preset).is_ok()) {
        for &(granularity, group_size) in &sharings {
            let flags =
                Flags { preset: Some(preset), granularity, group_size, narrows_tables: true, ..request.flags.clone() };
            let mut settings = request.spec.resolve(&flags, units)?;
            target.narrow(&mut settings, units);
            all.push(settings);
        }
    }
    Ok(all)
}

/// The fast kernels take no groups of bytes, and no short last group. Static scales are there for integer kernels, so
/// they get no groups that would cost them those.
fn suits(job: &Job, unit: &Unit, start: &Settings, setting: WeightSetting) -> bool {
    let (Sharing::Group(size), Some((_, view))) = (setting.format.sharing, unit.weight()) else { return true };
    if setting.format.block_type().is_some() {
        return true;
    }
    let initial = start.units[unit.id];
    let is_static = initial.activations.is_some() && !initial.is_dynamic();
    let keeps_kernel = setting.format.bits() <= MOST_BITS_INTO_BYTES
        && job.scope == IntegerScope::Units
        && !job.target.constraints().lacks_kernels_for_groups
        && can_turn_groups_into_bytes(unit);
    setting.format.bits() < 8 && view.rows().is_multiple_of(size) && (!is_static || keeps_kernel)
}

/// The first use of each weight that the `group` reads.
pub fn distinct_weights<'a>(units: &'a [Unit], group: &[UnitId]) -> Vec<&'a Unit> {
    let mut firsts: Vec<&Unit> = Vec::new();
    for unit in group.iter().map(|&unit| &units[unit]).filter(|unit| unit.weight().is_some()) {
        if firsts.iter().all(|known| known.weight_id != unit.weight_id) {
            firsts.push(unit);
        }
    }
    firsts
}
