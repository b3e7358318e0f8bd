//! Folds what exporters leave around a weight into it.
//!
//! Afterwards a unit is its operation on one constant, with the output channels last, and at most
//! one added bias. A weight in a mapped file is not copied for that, and keeps its conversion and a transpose.
//! The values that other operations read keep their identity.

use std::collections::{HashMap, HashSet};

use crate::budget::Budget;
use crate::error::Result;
use crate::ir::{self, Builder, Function, Index, Operation, Tensor, Value};
use crate::model::Constants;
use crate::model::units::{self, Geometry, Tail, Transform, Unit, WeightId, WeightView};

/// Folds those of `units` that are `selected`. New weights are made a block at a time, and the old
/// ones freed in between.
pub fn fold_weights(
    function: &mut Function,
    units: &[Unit],
    selected: impl Fn(&Unit) -> bool,
    budget: Budget,
) -> Result<()> {
    let mut pending: Vec<_> = units.iter().filter(|unit| selected(unit)).cloned().collect();
    pending = units::find_again(function, &pending)?;
    let mut planner = Planner::new(function, &pending);
    while !pending.is_empty() {
        let index = Index::new(function);
        let constants = Constants::new(&index);
        let (mut edits, mut bytes) = (Vec::new(), 0);
        for unit in &pending {
            let edit = planner.plan(&constants, unit)?;
            bytes += edit.weight.as_ref().map_or(0, |weight| weight.data.as_ref().map_or(0, Tensor::bytes));
            edits.push(edit);
            if bytes >= budget.weight_block_bytes() {
                break;
            }
        }
        apply(function, &edits)?;
        // A block renames values that the later units read.
        pending = units::find_again(function, &pending[edits.len()..])?;
    }
    Ok(())
}

struct Edit<'a> {
    unit: &'a Unit,
    weight: Option<FoldedWeight>,
    /// With its scale moved into the weight.
    tail: Option<Tail>,
}

#[derive(Clone)]
struct FoldedWeight {
    /// `None` for a weight that stays in its file, and is read through a transpose.
    data: Option<Tensor>,
    /// The summed axes have moved to the front.
    is_reordered: bool,
    has_scale: bool,
}

/// Keeps a weight that several units read one and the same matrix.
struct Planner {
    /// For each such weight, whether all its uses scale its channels alike.
    is_scaled_alike: HashMap<WeightId, bool>,
    /// What such a weight has become for the uses that read it with these sizes and summed axes.
    folded: HashMap<(WeightId, Vec<usize>, Vec<usize>, bool), FoldedWeight>,
}

impl Planner {
    fn new(function: &Function, units: &[Unit]) -> Self {
        let index = Index::new(function);
        let constants = Constants::new(&index);
        let mut uses: HashMap<WeightId, Vec<&Unit>> = HashMap::new();
        for unit in units {
            if let Some(id) = unit.weight_id {
                uses.entry(id).or_default().push(unit);
            }
        }
        let mut is_scaled_alike = HashMap::new();
        for (id, uses) in uses.into_iter().filter(|(_, uses)| uses.len() > 1) {
            let scale = Tail::of(&constants, uses[0]).scale;
            let is_alike = |unit: &&Unit| can_reorder(&index, unit) && Tail::of(&constants, unit).scale == scale;
            is_scaled_alike.insert(id, uses.iter().all(is_alike));
        }
        Self { is_scaled_alike, folded: HashMap::new() }
    }

    fn plan<'a>(&mut self, constants: &Constants, unit: &'a Unit) -> Result<Edit<'a>> {
        let tail = Some(Tail::of(constants, unit)).filter(|tail| tail.linear != unit.result);
        let weight = self.fold_weight(constants, unit, tail.as_ref())?;
        let has_taken_scale = weight.as_ref().is_some_and(|weight| weight.has_scale);
        Ok(Edit { unit, weight, tail: tail.filter(|tail| has_taken_scale || !tail.has_scale()) })
    }

    /// `None` if the weight stays as it is.
    fn fold_weight(&mut self, constants: &Constants, unit: &Unit, tail: Option<&Tail>) -> Result<Option<FoldedWeight>> {
        // A tied weight is left a view of its table, so that it is held and stored once.
        let Some((_, view)) = unit.weight().filter(|(_, view)| view.path.is_empty() && view.len() > 0 && !unit.is_tied)
        else {
            return Ok(None);
        };
        let can_reorder = can_reorder(constants.index, unit);
        let is_reordered = can_reorder && !view.matrix_order().is_sorted();
        let shared = unit.weight_id.and_then(|id| Some((id, *self.is_scaled_alike.get(&id)?)));
        let may_scale = can_reorder && shared.is_none_or(|(_, is_alike)| is_alike);
        let scale = tail.filter(|tail| tail.has_scale() && may_scale).map(|tail| &tail.scale);
        let is_stored = constants.index.definition(view.value).is_some_and(Operation::is_constant);
        if is_stored && !is_reordered && scale.is_none() {
            return Ok(None);
        }

        let is_mapped = view.stored(constants.index).is_some_and(|(data, _)| data.pager().is_some());
        if is_mapped && scale.is_none() {
            return Ok(is_reordered.then_some(FoldedWeight { data: None, is_reordered, has_scale: false }));
        }

        let key = shared.map(|(id, _)| (id, view.shape.clone(), view.reduced.clone(), is_reordered));
        if let Some(folded) = key.as_ref().and_then(|key| self.folded.get(key))
            && folded.data.as_ref().map(Tensor::scalar) == constants.index.ty(view.value).scalar()
        {
            return Ok(Some(folded.clone()));
        }
        let mut data = constants.get(view.value)?;
        if is_reordered {
            data = data.transposed(&view.matrix_order());
        }
        let scaled = scale.and_then(|scale| scale_channels(&data, scale));
        let has_scale = scaled.is_some();
        let data = scaled.unwrap_or(data).parked(constants.origin(view.value).and_then(Tensor::pager));
        let folded = FoldedWeight { data: Some(data), is_reordered, has_scale };
        self.folded.extend(key.map(|key| (key, folded.clone())));
        Ok(Some(folded))
    }
}

/// True if the unit's operation can be told to read its weight with the summed axes first.
fn can_reorder(index: &Index, unit: &Unit) -> bool {
    let Some((side, _)) = unit.weight().filter(|(_, view)| view.path.is_empty()) else { return false };
    let is_dot_general = index.definition(unit.result).is_some_and(|op| op.stablehlo() == "dot_general");
    match &unit.geometry {
        Geometry::Dot(dot) => dot.batching[0].is_empty() && (is_dot_general || side == 1),
        Geometry::Convolution(_) => side == 1,
        Geometry::Gather(_) => false,
    }
}

/// Multiplies the trailing channels of `data`, unless that overflows its type.
fn scale_channels(data: &Tensor, scale: &[f64]) -> Option<Tensor> {
    let mut values = data.to_f32().into_owned();
    for row in values.chunks_mut(scale.len()) {
        for (value, scale) in row.iter_mut().zip(scale) {
            *value = (f64::from(*value) * scale) as f32;
        }
    }
    let scaled = Tensor::from_f32(data.scalar(), data.shape(), values);
    let is_finite = scaled.to_f32().iter().all(|value| value.is_finite());
    is_finite.then_some(scaled)
}

fn apply(function: &mut Function, edits: &[Edit]) -> Result<()> {
    let by_result: HashMap<Value, &Edit> = edits.iter().map(|edit| (edit.unit.result, edit)).collect();
    // The last operation of each old tail goes, and the others die with it.
    let old_ends: HashSet<Value> = edits.iter().filter_map(|edit| Some(edit.tail.as_ref()?.linear)).collect();
    let mut renamed = HashMap::new();
    function.rewrite(|builder, op| {
        match op.results.first() {
            Some(result) if let Some(edit) = by_result.get(result) => emit_unit(builder, op, edit, &mut renamed),
            Some(result) if old_ends.contains(result) => {}
            _ => builder.push(op),
        }
        Ok(())
    })?;
    function.replace_uses(&renamed);
    ir::finish_pass("fold", function)
}

fn emit_unit(builder: &mut Builder, mut op: Operation, edit: &Edit, renamed: &mut HashMap<Value, Value>) {
    if let (Some(folded), Some((side, view))) = (&edit.weight, edit.unit.weight()) {
        op.operands[side] = match &folded.data {
            Some(data) => builder.constant(data.clone()),
            None => builder.transpose(op.operands[side], &view.matrix_order()),
        };
        if folded.has_scale {
            Transform::FoldedScale.record_on(&mut op);
        }
        if folded.is_reordered {
            put_summed_axes_first(&mut op, &edit.unit.geometry, side, view);
        }
    }
    let Some(tail) = &edit.tail else { return builder.push(op) };
    let mut value = op.results[0];
    if !tail.has_bias() && builder.values[tail.linear] == builder.values[value] {
        op.results[0] = tail.linear;
        renamed.insert(value, tail.linear);
        return builder.push(op);
    }
    builder.push(op);
    if tail.has_bias() {
        value = builder.per_channel("stablehlo.add", value, &tail.axes, tail.bias.iter().copied());
    }
    if let Some(shape) = builder.values[tail.linear].shape() {
        value = builder.reshape(value, &shape);
    }
    builder.define(tail.linear, value);
}

fn put_summed_axes_first(op: &mut Operation, geometry: &Geometry, side: usize, view: &WeightView) {
    match geometry.clone() {
        Geometry::Dot(mut dot) => {
            dot.contracting[side] = (0..view.reduced.len()).collect();
            op.set("dot_dimension_numbers", dot.to_attribute());
        }
        Geometry::Convolution(convolution) => {
            let mut dimensions = convolution.dimensions;
            let spatial = dimensions.kernel_spatial.len();
            dimensions.kernel_spatial = (0..spatial).collect();
            (dimensions.kernel_input, dimensions.kernel_output) = (spatial, spatial + 1);
            op.set("dimension_numbers", dimensions.to_attribute());
        }
        Geometry::Gather(_) => {}
    }
}
