//! `--tf-compatible`: adds stats ops or casts to a module as it was written, as TensorFlow's passes do.

use std::collections::HashSet;

use super::casts::Planner;
use super::edits::{Edits, Insertion};
use super::sites::{Site, sites_in};
use super::survey::{SurveyedUnit, SurveyedUnits};
use crate::error::{Result, error};
use crate::flag::{CALIB, PRESET_W8, STATS};
use crate::import;
use crate::ir::{self, CastDialect, Index, Module, Operation, Value};
use crate::options::spec::Setting;
use crate::solve::Range;

pub struct Preparation<'a> {
    /// For the units that `surveyed_units` lacks, and for stats ops beside no unit.
    pub usual: Setting,
    pub surveyed_units: &'a SurveyedUnits,
    /// Whether a spec has chosen the settings. If not, the module's own marks count.
    pub has_spec: bool,
    /// The prefix of the operations to add.
    pub dialect: CastDialect,
    /// Whether to stop once the stats ops are in place.
    pub stats_only: bool,
}

#[derive(Clone, Copy, Default)]
pub struct UnitCounts {
    pub quantized: usize,
    pub all: usize,
}

pub fn prepare(module: &mut Module, preparation: &Preparation) -> Result<UnitCounts> {
    for function in &module.functions {
        ir::verify(function)?;
    }
    let had_stats = module.functions.iter().flat_map(|function| function.operations()).any(|op| op.quant() == "stats");
    let mut counts = UnitCounts::default();
    edit(module, |plain| preparation.stats(plain, had_stats, &mut counts))?;
    if !preparation.stats_only {
        edit(module, |plain| preparation.casts(plain, had_stats))?;
    }
    Ok(counts)
}

/// Plans edits on a copy without executor islands, whose values are the module's own, and makes them.
fn edit(module: &mut Module, plan: impl FnOnce(&Module) -> Result<Vec<Edits>>) -> Result<()> {
    let mut plain = module.clone();
    for function in &mut plain.functions {
        import::dissolve(function)?;
    }
    for (function, edits) in module.functions.iter_mut().zip(plan(&plain)?) {
        edits.apply(function);
    }
    Ok(())
}

impl Preparation<'_> {
    pub(super) fn setting_of(&self, site: &Site) -> Setting {
        // A spec chooses anew for the calls that an earlier run of the StableHLO quantizer has marked.
        let spec_decides = self.has_spec && site.op.name == "tf.XlaCallModule";
        if site.is_opted_out() && !spec_decides {
            return Setting::default();
        }
        let mut setting = self.surveyed_units.get(&site.core_place).map_or(self.usual, |finding| finding.setting);
        if !self.has_spec && site.method().is_some_and(|method| method.weight_only_ptq.is_some()) {
            setting.activations = None;
        }
        setting
    }

    /// Adds the stats ops that units lack, and takes the trait from lifted calls that stay float.
    fn stats(&self, module: &Module, had_stats: bool, counts: &mut UnitCounts) -> Result<Vec<Edits>> {
        let mut edits = vec![Edits::default(); module.functions.len()];
        let mut needs_ranges = false;
        for (position, function) in module.functions.iter().enumerate() {
            let index = Index::new(function);
            for site in sites_in(module, position) {
                let (setting, finding) = (self.setting_of(&site), self.surveyed_units.get(&site.core_place));
                let is_plain_gather = site.operands.len() == 1 && finding.is_none() && site.lifted.is_none();
                if is_plain_gather {
                    continue;
                }
                counts.quantized += usize::from(!setting.is_float());
                counts.all += 1;
                if setting.is_float() && site.lifted.is_some() && !site.is_opted_out() {
                    edits[position].opted_out.insert(site.op.results[0]);
                }
                if setting.activations.is_none() {
                    continue;
                }
                needs_ranges |= site.operands.len() == 2;
                if let Some(finding) = finding {
                    self.add_stats(&site, finding, position, &index, &mut edits);
                }
            }
        }
        let has_ranges = had_stats
            || edits.iter().any(|edits| !edits.definitions.is_empty())
            || self.surveyed_units.values().any(|finding| finding.output.is_some());
        if needs_ranges && !has_ranges {
            return Err(error!("quantizing activations needs samples, and the model holds no stats ops")
                .help(format!("pass {CALIB} PATH or {STATS} FILE, or choose a weight-only preset: {PRESET_W8}")));
        }
        Ok(edits)
    }

    /// Plans a stats op on each input and on the output of `site`, which lies in the function at `position`.
    fn add_stats(&self, site: &Site, finding: &SurveyedUnit, position: usize, index: &Index, edits: &mut [Edits]) {
        let mut measured = Vec::new();
        for (&operand, ranges) in site.operands.iter().zip(&finding.inputs) {
            measured.push(((position, site.op.operands[operand]), ranges));
        }
        if let Some((end, ranges)) = &finding.output {
            measured.push((if site.lifted.is_some() { (position, site.op.results[0]) } else { *end }, ranges));
        }
        for ((owner, value), ranges) in measured {
            let is_ranged = owner == position && has_range(index, value);
            if !ranges.is_empty() && !is_ranged {
                edits[owner].definitions.insert(value, Insertion::Stats(Range::union(ranges), self.dialect));
            }
        }
    }

    fn casts(&self, module: &Module, had_stats: bool) -> Result<Vec<Edits>> {
        let sites: Vec<_> = (0..module.functions.len()).map(|position| sites_in(module, position)).collect();
        let with_float_activations = sites.iter().flatten().filter(|site| self.setting_of(site).activations.is_none());
        let untouched: HashSet<_> = with_float_activations.filter_map(|site| Some(site.lifted?.0)).collect();

        let mut edits = Vec::new();
        for (position, function) in module.functions.iter().enumerate() {
            let index = Index::new(function);
            let mut planner = Planner::new(self, &index, &sites[position]);
            planner.activations()?;
            planner.units(had_stats);
            planner.other_constants(had_stats && !untouched.contains(&position) && self.usual.activations.is_some());
            edits.push(planner.finish());
        }
        Ok(edits)
    }
}

/// Whether the module gives `value` a range already.
fn has_range(index: &Index, value: Value) -> bool {
    let gives_range =
        |op: &Operation| op.quant() == "stats" || op.is_dequantize() || op.name.starts_with("tf.FakeQuant");
    index.definition(value).is_some_and(gives_range)
        || index.only_user(value).is_some_and(|user| user.quant() == "stats")
}
