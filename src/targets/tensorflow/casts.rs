//! Plans the casts of one function under `--tf-compatible`: where TensorFlow puts them, with its types.

use std::collections::HashMap;

use super::Preparation;
use super::constants::{bias_type, constant_type, weight_type};
use super::edits::{Edits, Insertion};
use super::same_scale::{Class, classes, is_same_scale};
use super::sites::{Site, constant_at};
use crate::error::Result;
use crate::ir::{Index, Operation, QuantizedType, Tensor, Value};
use crate::rewrite::recipe::Cast;
use crate::rewrite::recorded_cast;
use crate::solve::{Format, Range};

pub struct Planner<'a> {
    preparation: &'a Preparation<'a>,
    index: &'a Index<'a>,
    sites: &'a [Site<'a>],
    /// Of the activations.
    types: HashMap<Value, QuantizedType>,
    edits: Edits,
}

impl<'a> Planner<'a> {
    pub fn new(preparation: &'a Preparation, index: &'a Index, sites: &'a [Site]) -> Self {
        Self {
            preparation,
            index,
            sites,
            types: HashMap::new(),
            edits: Edits { drops_stats: true, ..Edits::default() },
        }
    }

    pub fn finish(self) -> Edits {
        self.edits
    }

    fn volatile_casts(&self, ty: QuantizedType) -> Insertion {
        Insertion::Casts { ty, dialect: self.preparation.dialect, is_volatile: true }
    }

    pub fn activations(&mut self) -> Result<()> {
        for class in classes(self.index, |value| constant_at(self.index, value).is_some()) {
            let Some(format) = self.format_at(&class.members) else { continue };
            let ty = self.cast_for(&class, format)?.ty();
            for value in class.members {
                self.types.insert(value, ty.clone());
                if self.needs_casts(value) {
                    self.edits.definitions.insert(value, self.volatile_casts(ty.clone()));
                }
            }
        }
        Ok(())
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

    fn cast_for(&self, class: &Class, format: Format) -> Result<Cast> {
        let mut casts = Vec::new();
        for &stats in &class.deciding {
            if let Some(op) = self.index.definition(stats) {
                casts.push(recorded_cast(op, self.index.ty(stats), format)?);
            }
        }
        // An axis has no meaning across the operations that join a class.
        if casts.len() == 1 && class.members.len() <= 2 {
            return Ok(casts.remove(0));
        }
        let ranges: Vec<_> = casts.into_iter().flat_map(|cast| cast.ranges).collect();
        Ok(Cast::per_tensor(format, Range::union(&ranges)))
    }

    /// The casts go where the stats op is; or on a value that has none, and no cast either.
    fn needs_casts(&self, value: Value) -> bool {
        let users = self.index.users(value);
        let is_cast_later = !users.is_empty() && users.iter().all(|user| user.quant() == "stats" || user.is_quantize());
        !is_cast_later && !self.index.definition(value).is_some_and(Operation::is_dequantize)
    }

    /// The weights and biases.
    pub fn units(&mut self, had_stats: bool) {
        for site in self.sites {
            let setting = self.preparation.setting_of(site);
            let (Some(weights), is_static) = (setting.weights, setting.activations.is_some()) else { continue };
            // To TensorFlow, a StableHLO operation that nobody has lifted is an operation like any other.
            let is_bare = had_stats && is_static && site.lifted.is_none() && !site.op.stablehlo().is_empty();
            if is_bare && is_same_scale(site.op) {
                continue;
            }
            for (side, &operand) in site.operands.iter().enumerate() {
                let tensors = self.weights_at(site, side);
                let ty = if is_bare {
                    constant_type(&tensors, weights.format.bits())
                } else {
                    weight_type(site, side, &tensors, weights.format)
                };
                let Some(mut ty) = ty else { continue };
                if is_static {
                    self.bias(site, &mut ty);
                }
                let casts = Insertion::Casts { ty, dialect: self.preparation.dialect, is_volatile: is_static };
                self.edits.uses.insert((site.op.results[0], operand), casts);
            }
        }
    }

    /// The float constants that reach one side of a unit, over all calls of its function.
    fn weights_at(&self, site: &Site, side: usize) -> Vec<Tensor> {
        let value = site.op.operands[site.operands[side]];
        if !self.index.ty(value).is_float() {
            return Vec::new();
        }
        if let Some(data) = constant_at(self.index, value) {
            return vec![data];
        }
        let Some(finding) = self.preparation.surveyed_units.get(&site.core_place) else { return Vec::new() };
        finding.weights[side].iter().map(|data| as_written(data, self.index, value)).collect()
    }

    /// A bias that is too large for its scale widens that of `weight`.
    fn bias(&mut self, site: &Site, weight: &mut QuantizedType) {
        if let Some(operand) = site.bias()
            && let Some(input) = self.types.get(&site.op.operands[site.operands[0]])
            && let Some(data) = constant_at(self.index, site.op.operands[operand])
            && let Some(ty) = bias_type(&data, input, weight)
        {
            self.edits.uses.insert((site.op.results[0], operand), self.volatile_casts(ty));
        }
    }

    /// A same-scale operation's constants take its type. With `own_types`, those of other StableHLO
    /// operations get their own.
    pub fn other_constants(&mut self, own_types: bool) {
        for op in self.index.function.operations() {
            let Some(&result) = op.results.first() else { continue };
            let is_site = self.sites.iter().any(|site| site.op.results == op.results);
            let gives_own_types = own_types && !is_site && !op.stablehlo().is_empty() && !op.is_quantize();
            for (operand, &value) in op.operands.iter().enumerate() {
                let Some(data) = constant_at(self.index, value) else { continue };
                let ty = if is_same_scale(op) {
                    self.types.get(&result).cloned()
                } else if gives_own_types {
                    constant_type(&[data], 8)
                } else {
                    None
                };
                if let Some(casts) = ty.map(|ty| self.volatile_casts(ty)) {
                    self.edits.uses.entry((result, operand)).or_insert(casts);
                }
            }
        }
    }
}

/// A weight in the shape that the module gives it, which the import may have changed. Without one it is flat.
fn as_written(data: &Tensor, index: &Index, value: Value) -> Tensor {
    let hides_shape =
        |op: &Operation| matches!(&*op.name, "tf.Cast" | "tf.Identity") && index.ty(op.results[0]).shape().is_none();
    let written = index.ty(index.source(value, hides_shape)).shape();
    let shape = written.filter(|shape| shape.iter().product::<usize>() == data.len());
    data.clone().reshaped(&shape.unwrap_or(vec![data.len(), 1]))
}
