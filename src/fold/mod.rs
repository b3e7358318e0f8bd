//! Folds what exporters leave around a weight into it, leaving float outputs unchanged.
//!
//! Afterwards a unit is its operation on one constant, with the output channels last, and at most
//! one added bias. The values that other operations read keep their identity.

mod absorb;
mod casts;
mod identities;

use std::collections::HashMap;

pub use absorb::absorb_smoothing;
pub use casts::fold_constant_casts;
pub use identities::remove_identities;

use crate::error::Result;
use crate::ir::{Builder, Function, Index, Operation, Tensor, Value};
use crate::units::{self, Constants, Geometry, Tail, Unit, Weight};

/// New weights are made this many bytes at a time, and the old ones freed in between.
const BATCH_BYTES: usize = 64 << 20;

/// Folds the units that `selected` accepts by position.
pub fn fold(function: &mut Function, selected: impl Fn(usize) -> bool) -> Result<()> {
    let mut next = 0;
    loop {
        // A batch renames values that the later units read.
        let units = units::find(function)?;
        let mut edits = Vec::new();
        {
            let index = Index::new(function);
            let constants = Constants::new(&index);
            let mut bytes = 0;
            while next < units.len() && bytes < BATCH_BYTES {
                if selected(next) {
                    let edit = Edit::plan(&constants, &units[next])?;
                    bytes += edit.weight.as_ref().map_or(0, |weight| weight.data.data::<u8>().len());
                    edits.push(edit);
                }
                next += 1;
            }
        }
        apply(function, &edits)?;
        if next == units.len() {
            return Ok(());
        }
    }
}

struct Edit<'a> {
    unit: &'a Unit,
    weight: Option<FoldedWeight>,
    /// With its scale moved into the weight.
    tail: Option<Tail>,
}

struct FoldedWeight {
    side: usize,
    data: Tensor,
    /// The summed axes have moved to the front.
    is_reordered: bool,
}

impl<'a> Edit<'a> {
    fn plan(constants: &Constants, unit: &'a Unit) -> Result<Self> {
        let tail = Some(Tail::of(constants, unit)).filter(|tail| tail.linear != unit.result);
        let unscaled = tail.clone().filter(|tail| !tail.has_scale());
        let Some((side, weight)) = unit.weight().filter(|(_, weight)| weight.path.is_empty() && weight.len() > 0)
        else {
            return Ok(Self { unit, weight: None, tail: unscaled });
        };
        let is_dot_general = constants.index.definition(unit.result).is_some_and(|op| op.stablehlo() == "dot_general");
        let can_reorder = match &unit.geometry {
            Geometry::Dot(dot) => dot.batching[0].is_empty() && (is_dot_general || side == 1),
            Geometry::Convolution(_) => side == 1,
            Geometry::Gather(_) => false,
        };
        let is_reordered = can_reorder && !weight.matrix_order().is_sorted();
        // A tied weight is left a view of its table, so that it is held and stored once.
        let is_stored = constants.index.definition(weight.value).is_some_and(Operation::is_constant);
        let scale = tail.as_ref().filter(|tail| tail.has_scale() && can_reorder).map(|tail| &tail.scale);
        if unit.is_tied || (is_stored && !is_reordered && scale.is_none()) {
            return Ok(Self { unit, weight: None, tail: unscaled });
        }
        let mut data = constants.get(weight.value)?;
        if is_reordered {
            data = data.transposed(&weight.matrix_order());
        }
        Ok(match scale.and_then(|scale| scale_channels(&data, scale)) {
            Some(data) => Self { unit, weight: Some(FoldedWeight { side, data, is_reordered }), tail },
            None => Self { unit, weight: Some(FoldedWeight { side, data, is_reordered }), tail: unscaled },
        })
    }
}

/// Multiplies the trailing channels of `data`, unless that overflows its type.
fn scale_channels(data: &Tensor, scale: &[f64]) -> Option<Tensor> {
    let mut values = data.to_f32().into_owned();
    for row in values.chunks_mut(scale.len()) {
        row.iter_mut().zip(scale).for_each(|(value, scale)| *value = (f64::from(*value) * scale) as f32);
    }
    let scaled = Tensor::from_f32(data.scalar(), data.shape(), values);
    let is_finite = scaled.to_f32().iter().all(|value| value.is_finite());
    is_finite.then_some(scaled)
}

fn apply(function: &mut Function, edits: &[Edit]) -> Result<()> {
    let by_result: HashMap<Value, &Edit> = edits.iter().map(|edit| (edit.unit.result, edit)).collect();
    // The last operation of each old tail goes, and the others die with it.
    let replaced: HashMap<Value, Value> =
        edits.iter().filter_map(|edit| Some((edit.tail.as_ref()?.linear, edit.unit.result))).collect();
    let mut renamed = HashMap::new();
    function.rewrite(|builder, mut op| {
        let Some(&result) = op.results.first() else {
            builder.push(op);
            return Ok(());
        };
        let Some(edit) = by_result.get(&result) else {
            if !replaced.contains_key(&result) {
                builder.push(op);
            }
            return Ok(());
        };
        if let (Some(folded), Some((_, weight))) = (&edit.weight, edit.unit.weight()) {
            op.operands[folded.side] = builder.constant(folded.data.clone());
            if folded.is_reordered {
                put_summed_axes_first(&mut op, &edit.unit.geometry, folded.side, weight);
            }
        }
        match &edit.tail {
            Some(tail) if !tail.has_bias() && builder.values[tail.linear] == builder.values[result] => {
                op.results[0] = tail.linear;
                renamed.insert(result, tail.linear);
                builder.push(op);
            }
            Some(tail) => {
                builder.push(op);
                emit_tail(builder, result, tail);
            }
            None => builder.push(op),
        }
        Ok(())
    })?;
    function.replace_uses(&renamed);
    function.remove_dead_code();
    Ok(())
}

fn put_summed_axes_first(op: &mut Operation, geometry: &Geometry, side: usize, weight: &Weight) {
    match geometry.clone() {
        Geometry::Dot(mut dot) => {
            dot.contracting[side] = (0..weight.reduced.len()).collect();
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

fn emit_tail(builder: &mut Builder, result: Value, tail: &Tail) {
    let mut value = result;
    if tail.has_bias() {
        value = builder.per_channel("stablehlo.add", value, &tail.axes, tail.bias.iter().copied());
    }
    if let Some(shape) = builder.values[tail.linear].shape() {
        value = builder.reshape(value, &shape);
    }
    builder.define(tail.linear, value);
}
