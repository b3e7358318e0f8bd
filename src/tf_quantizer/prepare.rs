//! `--tf-compatible`: adds stats ops or casts to a module as it was written, as TensorFlow's passes do.

use std::collections::{HashMap, HashSet};

use super::constants::{bias_type, constant_type, weight_type};
use super::edits::{Edits, Insertion};
use super::same_scale::{classes, is_same_scale};
use super::sites::{Place, Site, constant_at, sites_in};
use super::survey::Findings;
use crate::encode::{Cast, recorded_cast};
use crate::error::{Result, error};
use crate::import;
use crate::ir::{self, CastDialect, Index, Module, Operation, QuantizedType, Value};
use crate::solve::{Format, Range};
use crate::spec::Setting;

pub struct Preparation<'a> {
    /// For the units that `findings` lacks, and for stats ops beside no unit.
    pub usual: Setting,
    pub findings: &'a Findings,
    /// Whether a spec has chosen the settings. If not, the module's own marks count.
    pub has_spec: bool,
    /// The prefix of the operations to add.
    pub dialect: CastDialect,
    /// Whether to stop once the stats ops are in place.
    pub stats_only: bool,
}

/// How many units were quantized, and how many there are.
pub fn prepare(module: &mut Module, preparation: &Preparation) -> Result<[usize; 2]> {
    module.functions.iter().try_for_each(ir::verify)?;
    let had_stats = module.functions.iter().flat_map(|function| function.operations()).any(|op| op.quant() == "stats");
    let mut counts = [0, 0];
    edit(module, |plain| preparation.stats(plain, had_stats, &mut counts))?;
    if !preparation.stats_only {
        edit(module, |plain| preparation.casts(plain, had_stats))?;
    }
    Ok(counts)
}

/// Plans edits on a copy without executor islands, whose values are the module's own, and makes them.
fn edit(module: &mut Module, plan: impl FnOnce(&Module) -> Result<Vec<Edits>>) -> Result<()> {
    let mut plain = module.clone();
    plain.functions.iter_mut().try_for_each(import::dissolve)?;
    module.functions.iter_mut().zip(plan(&plain)?).for_each(|(function, edits)| edits.apply(function));
    Ok(())
}

impl Preparation<'_> {
    fn setting_of(&self, site: &Site) -> Setting {
        let mut setting = self.findings.get(&site.core_place).map_or(self.usual, |finding| finding.setting);
        if !self.has_spec && site.method().is_some_and(|method| method.weight_only_ptq.is_some()) {
            setting.activations = None;
        }
        if site.is_opted_out() && !(self.has_spec && site.op.name == "tf.XlaCallModule") {
            Setting::default()
        } else {
            setting
        }
    }

    /// Adds the stats ops that units lack, and takes the trait from lifted calls that stay float.
    fn stats(&self, module: &Module, had_stats: bool, counts: &mut [usize; 2]) -> Result<Vec<Edits>> {
        let mut edits = vec![Edits::default(); module.functions.len()];
        let mut lacks_ranges = false;
        for (position, function) in module.functions.iter().enumerate() {
            let index = Index::new(function);
            let is_ranged = |value| {
                index.definition(value).is_some_and(|op| {
                    op.quant() == "stats" || op.is_dequantize() || op.name.starts_with("tf.FakeQuant")
                })
            };
            for site in sites_in(module, position) {
                let (setting, finding) = (self.setting_of(&site), self.findings.get(&site.core_place));
                if site.operands.len() == 1 && finding.is_none() && site.lifted.is_none() {
                    continue;
                }
                *counts = [counts[0] + usize::from(!setting.is_float()), counts[1] + 1];
                if setting.is_float() && site.lifted.is_some() && !site.is_opted_out() {
                    edits[position].opted_out.insert(site.op.results[0]);
                }
                lacks_ranges |= setting.activations.is_some() && site.operands.len() == 2;
                let Some(finding) = finding.filter(|_| setting.activations.is_some()) else { continue };
                let inputs = site
                    .operands
                    .iter()
                    .zip(&finding.inputs)
                    .map(|(&operand, ranges)| ((position, site.op.operands[operand]), ranges));
                let output = finding.output.as_ref().map(|(end, ranges): &(Place, _)| {
                    (if site.lifted.is_some() { (position, site.op.results[0]) } else { *end }, ranges)
                });
                for ((owner, value), ranges) in inputs.chain(output).filter(|(_, ranges)| !ranges.is_empty()) {
                    if owner != position
                        || !(is_ranged(value) || index.only_user(value).is_some_and(|user| user.quant() == "stats"))
                    {
                        edits[owner].definitions.insert(value, Insertion::Stats(Range::union(ranges), self.dialect));
                    }
                }
            }
        }
        if lacks_ranges
            && !had_stats
            && edits.iter().all(|edits| edits.definitions.is_empty())
            && self.findings.values().all(|finding| finding.output.is_none())
        {
            return Err(error!("quantizing activations needs samples, and the model holds no stats ops")
                .help("pass --calib PATH or --stats FILE, or choose a weight-only preset: --preset w8"));
        }
        Ok(edits)
    }

    fn casts(&self, module: &Module, had_stats: bool) -> Result<Vec<Edits>> {
        let sites: Vec<_> = (0..module.functions.len()).map(|position| sites_in(module, position)).collect();
        let is_static = |site: &&Site| self.setting_of(site).activations.is_some();
        let untouched: HashSet<_> =
            sites.iter().flatten().filter(|site| !is_static(site)).filter_map(|site| Some(site.lifted?.0)).collect();
        let plan = |(position, function): (usize, _)| {
            let mut planner = Planner {
                preparation: self,
                index: &Index::new(function),
                sites: &sites[position],
                types: HashMap::new(),
                edits: Edits::default(),
            };
            planner.activations()?;
            planner.units(had_stats);
            planner.other_constants(had_stats && !untouched.contains(&position) && self.usual.activations.is_some());
            Ok(planner.edits)
        };
        module.functions.iter().enumerate().map(plan).collect()
    }
}

/// Plans the casts of one function.
struct Planner<'a> {
    preparation: &'a Preparation<'a>,
    index: &'a Index<'a>,
    sites: &'a [Site<'a>],
    /// Of the activations.
    types: HashMap<Value, QuantizedType>,
    edits: Edits,
}

impl Planner<'_> {
    fn pair(&self, ty: QuantizedType) -> Insertion {
        Insertion::Casts { ty, dialect: self.preparation.dialect, is_volatile: true }
    }

    /// The grid that the units beside `values` ask for; `None` if they all keep them float.
    fn format_at(&self, values: &[Value]) -> Option<Format> {
        let touches =
            |site: &&Site| site.op.operands.iter().chain(&site.op.results).any(|value| values.contains(value));
        let mut settings: Vec<_> =
            self.sites.iter().filter(touches).map(|site| self.preparation.setting_of(site)).collect();
        if settings.is_empty() {
            settings.push(self.preparation.usual);
        }
        settings.iter().filter_map(|setting| Some(setting.activations?.format(0))).max_by_key(|format| format.bits())
    }

    fn activations(&mut self) -> Result<()> {
        let index = self.index;
        let is_stats = |op: &Operation| op.quant() == "stats";
        self.edits.drops_stats = true;
        for class in classes(index, |value| constant_at(index, value).is_some()) {
            let Some(format) = self.format_at(&class.members) else { continue };
            let recorded = class
                .deciding
                .iter()
                .filter_map(|&stats| Some(recorded_cast(index.definition(stats)?, index.ty(stats), format)));
            let cast = match &recorded.collect::<Result<Vec<_>>>()?[..] {
                // An axis has no meaning across the operations that join a class.
                [only] if class.members.len() <= 2 => only.clone(),
                all => Cast::per_tensor(
                    format,
                    Range::union(&all.iter().flat_map(|cast| cast.ranges.clone()).collect::<Vec<_>>()),
                ),
            };
            for value in class.members {
                self.types.insert(value, cast.ty());
                // The casts go where the stats op is; or on a value that has none, and no cast either.
                let has_own = !index.users(value).is_empty()
                    && index.users(value).iter().all(|user| is_stats(user) || user.is_quantize());
                if !has_own && !index.definition(value).is_some_and(Operation::is_dequantize) {
                    self.edits.definitions.insert(value, self.pair(cast.ty()));
                }
            }
        }
        Ok(())
    }

    fn units(&mut self, had_stats: bool) {
        for site in self.sites {
            let (setting, result) = (self.preparation.setting_of(site), site.op.results[0]);
            let (Some(weights), finding) = (setting.weights, self.preparation.findings.get(&site.core_place)) else {
                continue;
            };
            let is_bare =
                had_stats && setting.activations.is_some() && site.lifted.is_none() && !site.op.stablehlo().is_empty();
            for (side, &operand) in site.operands.iter().enumerate().filter(|_| !(is_bare && is_same_scale(site.op))) {
                let value = site.op.operands[operand];
                let found = || {
                    finding.map_or(Vec::new(), |finding| {
                        finding.weights[side].iter().map(|data| as_written(data, self.index, value)).collect()
                    })
                };
                let tensors = constant_at(self.index, value).map_or_else(found, |data| vec![data]);
                let ty = if is_bare {
                    constant_type(&tensors, weights.format.bits())
                } else {
                    weight_type(site, side, &tensors, weights.format)
                };
                let Some(mut ty) = ty.filter(|_| self.index.ty(value).is_float()) else { continue };
                if let (Some(bias), Some(input), Some(_)) =
                    (site.bias(), self.types.get(&site.op.operands[site.operands[0]]), setting.activations)
                    && let Some(bias_ty) = constant_at(self.index, site.op.operands[bias])
                        .and_then(|data| bias_type(&data, input, &mut ty))
                {
                    self.edits.uses.insert((result, bias), self.pair(bias_ty));
                }
                self.edits.uses.insert(
                    (result, operand),
                    Insertion::Casts {
                        ty,
                        dialect: self.preparation.dialect,
                        is_volatile: setting.activations.is_some(),
                    },
                );
            }
        }
    }

    /// A same-scale operation's constants take its type. With `own_types`, those of other StableHLO operations get their own.
    fn other_constants(&mut self, own_types: bool) {
        let is_site =
            |op: &Operation| self.sites.iter().any(|site| site.op.results == op.results) && !is_same_scale(op);
        for op in self.index.function.operations().into_iter().filter(|op| !op.results.is_empty() && !is_site(op)) {
            for (operand, &value) in op.operands.iter().enumerate() {
                let ty = constant_at(self.index, value).and_then(|data| match is_same_scale(op) {
                    true => self.types.get(&op.results[0]).cloned(),
                    false => constant_type(&[data], 8)
                        .filter(|_| own_types && !op.stablehlo().is_empty() && !op.is_quantize()),
                });
                if let Some(pair) = ty.map(|ty| self.pair(ty)) {
                    self.edits.uses.entry((op.results[0], operand)).or_insert(pair);
                }
            }
        }
    }
}

/// A weight in the shape that the module gives it, which the import may have changed. Without one it is flat.
fn as_written(data: &ir::Tensor, index: &Index, value: Value) -> ir::Tensor {
    let hides_shape =
        |op: &Operation| matches!(&*op.name, "tf.Cast" | "tf.Identity") && index.ty(op.results[0]).shape().is_none();
    let shape = index
        .ty(index.source(value, hides_shape))
        .shape()
        .filter(|shape| shape.iter().product::<usize>() == data.len());
    data.clone().reshaped(&shape.unwrap_or(vec![data.len(), 1]))
}
