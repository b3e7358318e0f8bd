//! The float model that `--full-integer` starts from: the same function, in a form that suits integer kernels.

use std::collections::HashSet;

use super::Job;
use crate::error::Result;
use crate::ir::{Index, Scalar, Value};
use crate::model::units::{self, IntegerScope, Unit};
use crate::options::spec::{Effort, Setting, Settings};
use crate::refine::Refinement;
use crate::solve::{Method, Sharing};
use crate::transform::{Network, equalize, fold};

pub(super) struct Equalized {
    pub network: Network,
    /// Those whose channels have got factors.
    pub values: HashSet<Value>,
}

impl Job<'_> {
    /// `None` where ranges that were measured on `float` itself have to hold.
    pub(super) fn equalized(
        &self,
        float: &Network,
        settings: &Settings,
        notes: &mut Vec<String>,
    ) -> Result<Option<Equalized>> {
        let smooths = settings.effort > Some(Effort::Quick) && self.refinements.has(Refinement::Smoothing);
        let Some(samples) = self.calibration.samples.filter(|_| smooths) else { return Ok(None) };
        let has_ranges = self.calibration.statistics.is_some()
            || float.model.function.operations().iter().any(|op| !op.quant().is_empty());
        if has_ranges {
            notes.push("channels are not equalized, since the given ranges would no longer hold".into());
            return Ok(None);
        }

        let index = Index::new(&float.model.function);
        let is_free = |unit: &&Unit| {
            let is_unshared = unit.weight_id.is_some_and(|id| float.weights[id].uses.len() == 1);
            // A dot that smooths its own input needs no factors.
            let has_casts_around = self.scope == IntegerScope::Everything || !settings.units[unit.id].is_dynamic();
            is_unshared && has_casts_around && is_folded(&index, unit) && takes_factors(&settings.units[unit.id])
        };
        let free: Vec<_> = float.units.iter().filter(is_free).collect();
        let mut network = float.clone();
        let values = equalize::equalize(&mut network.model, &free, samples, self.progress)?;
        fold::multiply_by_reciprocal_roots(&mut network.model.function)?;
        network.units = units::find_again(&network.model.function, &network.units)?;
        Ok(Some(Equalized { network, values }))
    }
}

/// True if the unit's right operand is an `f32` constant with the summed axes first.
fn is_folded(index: &Index, unit: &Unit) -> bool {
    let Some((1, view)) = unit.weight().filter(|_| !unit.is_nested) else { return false };
    let weight = &unit.operands[1];
    let is_batched = matches!(&unit.geometry, units::Geometry::Dot(dot) if !dot.batching[0].is_empty());
    // A mapped weight stays in its file, behind a transpose or a conversion.
    let is_stored = view.value == weight.value && view.stored(index).is_some();
    is_stored && !is_batched && view.matrix_order().is_sorted() && weight.ty.scalar() == Some(Scalar::F32)
}

/// Only a scale for each channel can hold a factor at no cost, and only a range that is ours to choose can follow it.
fn takes_factors(setting: &Setting) -> bool {
    setting.weights.is_some_and(|weights| weights.format.sharing != Sharing::Tensor)
        && setting.activations.is_some_and(|inputs| inputs.method == Method::Auto && inputs.range.is_none())
}
