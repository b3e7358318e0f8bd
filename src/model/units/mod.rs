//! Finds and names what can be quantized, and traces each weight to its constant.

mod affine;
mod between;
mod channel_map;
mod checkpoint;
mod coordinates;
mod decoding;
mod domain;
mod experts;
mod ids;
mod layer;
pub mod marks;
mod masks;
mod matrix;
mod names;
mod origin;
mod peers;
mod record;
mod recurrence;
mod router;
mod scalable;
mod tail;
#[cfg(test)]
mod tests;
mod view;
mod weights;

use std::collections::{HashMap, HashSet};

pub use affine::{Affine, Bounds};
pub use between::{Between, IntegerScope, Joining, ScaleClass};
pub use channel_map::ChannelMap;
pub use checkpoint::{name_from_checkpoint, trace_bound_weights};
pub use decoding::decoding_values;
pub use domain::Domains;
pub use experts::Experts;
pub(crate) use ids::id;
pub use ids::{UnitId, WeightId};
pub use layer::Layer;
pub use masks::{MILDEST_SENTINEL, Masks};
pub use matrix::WeightMatrix;
pub use names::{SCOPE_SEPARATOR, TRIP_SEPARATOR, tag, tag_after, without_trip};
pub use origin::Origin;
pub use peers::Peers;
pub use record::{MatrixFormat, Transform, WeightRecord};
pub use recurrence::{Part, Recurrence};
pub use scalable::{ScalableInput, VectorUse, scalable_inputs};
pub use tail::{Tail, trailing_axes};
pub use view::WeightView;
pub use weights::{Weight, identify_weights};

use crate::error::{Result, error};
use crate::ir::{Convolution, DotDimensions, Function, GatherDimensions, Index, Operation, Type, Value};
use crate::limits::check_size;
use crate::model::Constants;
use names::Names;

/// One dot, convolution, or gather from a constant table.
#[derive(Clone, Debug)]
pub struct Unit {
    pub id: UnitId,
    pub name: String,
    pub layer: Option<Layer>,
    pub geometry: Geometry,
    /// Left and right; a gather has only its table.
    pub operands: Vec<Operand>,
    /// The shape in which the operation reads its weight in the user's file.
    pub weight_shape: Option<Vec<usize>>,
    /// Of the operation itself, before any bias.
    pub result: Value,
    pub result_type: Type,
    /// Inside a loop or a branch.
    pub is_nested: bool,
    /// It is arithmetic on positions or angles, and no layer.
    pub is_coordinates: bool,
    /// Its scores choose among experts.
    pub is_router: bool,
    /// On a gather that picks weight matrices, and on the dot that multiplies by them.
    pub experts: Option<Experts>,
    /// For their gather, the axes of its table that their dot sums over.
    pub summed_in_experts: Option<Vec<usize>>,
    /// Known once [`identify_weights`] has run, as the next is.
    pub weight_id: Option<WeightId>,
    /// Its weight is also an embedding table, or was before a rotation parted the two.
    pub is_tied: bool,
    /// It has no weight, and multiplies by the state that one call hands to the next.
    pub reads_state: bool,
}

#[derive(Clone, Debug)]
pub enum Geometry {
    Dot(DotDimensions),
    Convolution(Convolution),
    Gather(GatherDimensions),
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub value: Value,
    pub ty: Type,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub enum Role {
    Activation,
    Weight(WeightView),
    /// Already quantized or dequantized, so it keeps its parameters.
    Quantized,
    /// Integer or complex.
    NotFloat,
}

impl Geometry {
    /// The first part of a unit's name, and what a spec's `op` selects.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Dot(_) => "dot",
            Self::Convolution(_) => "conv",
            Self::Gather(_) => "gather",
        }
    }

    /// True for a convolution each of whose outputs reads only some of the input's channels, as a depthwise one does.
    pub fn has_feature_groups(&self) -> bool {
        matches!(self, Self::Convolution(convolution) if convolution.feature_groups > 1)
    }

    /// The axes that operand `side` is summed over; for a table, those within a row.
    pub fn reduced_axes(&self, side: usize, rank: usize) -> Vec<usize> {
        match self {
            Self::Dot(dot) => dot.contracting[side].clone(),
            Self::Convolution(convolution) if side == 1 => {
                convolution.dimensions.to_channels_last()[1][..rank - 1].to_vec()
            }
            Self::Convolution(_) => (0..rank).collect(),
            Self::Gather(gather) => {
                let within_row: Vec<_> = (0..rank).filter(|axis| !gather.start_index_map.contains(axis)).collect();
                if within_row.is_empty() { (0..rank).collect() } else { within_row }
            }
        }
    }
}

impl Unit {
    /// Of a lowered module that has no dot or convolution for it. `marked` is the operation with its marks.
    pub fn spelled_out(id: UnitId, name: &str, index: &Index, marked: &Operation) -> Self {
        let (value, result) = (marked.operands[0], marked.results[0]);
        Self {
            id,
            name: name.to_owned(),
            layer: None,
            geometry: Geometry::Dot(DotDimensions::default()),
            operands: vec![Operand { value, ty: index.ty(value).clone(), role: Role::Quantized }],
            weight_shape: None,
            result,
            result_type: index.ty(result).clone(),
            is_nested: false,
            is_coordinates: false,
            is_router: false,
            experts: None,
            summed_in_experts: None,
            weight_id: None,
            is_tied: false,
            reads_state: false,
        }
    }

    pub fn is_gather(&self) -> bool {
        matches!(self.geometry, Geometry::Gather(_))
    }

    /// True for a lookup of embeddings, as opposed to one of experts' matrices.
    pub fn is_embedding(&self) -> bool {
        self.is_gather() && self.experts.is_none()
    }

    /// True if `--full-integer` quantizes its result, provided that its setting has activations.
    pub fn has_integer_result(&self) -> bool {
        self.result_type.is_float() && !self.is_coordinates && (self.is_embedding() || !self.is_gather())
    }

    /// The name without the layer's number, if the unit is one layer of a loop.
    pub fn operation_name(&self) -> &str {
        without_trip(&self.name)
    }

    /// What its name says of its entry point.
    pub fn scope(&self) -> &str {
        self.name.split_once(SCOPE_SEPARATOR).map_or("", |(scope, _)| scope)
    }

    pub fn is_layer_of_loop(&self) -> bool {
        self.name.contains(TRIP_SEPARATOR)
    }

    /// True if the operation already takes a quantized type.
    pub fn is_fused(&self) -> bool {
        self.operands.iter().any(|operand| operand.ty.quantized().is_some())
    }

    /// The weight and its operand's position.
    pub fn weight(&self) -> Option<(usize, &WeightView)> {
        self.operands.iter().enumerate().rev().find_map(|(side, operand)| match &operand.role {
            Role::Weight(weight) => Some((side, weight)),
            _ => None,
        })
    }

    /// The float operands that change from sample to sample, with their positions.
    pub fn activations(&self) -> impl Iterator<Item = (usize, Value)> {
        let activations =
            self.operands.iter().enumerate().filter(|(_, operand)| matches!(operand.role, Role::Activation));
        activations.map(|(side, operand)| (side, operand.value))
    }

    /// The axes of activation `side` that one dynamic scale spans: the summed ones, or a convolution's whole sample.
    pub fn axes_of_a_row(&self, side: usize) -> Vec<usize> {
        let rank = self.operands[side].ty.rank().unwrap_or(0);
        let mut axes = self.geometry.reduced_axes(side, rank);
        if let (Geometry::Convolution(convolution), 0) = (&self.geometry, side) {
            axes.retain(|&axis| axis != convolution.dimensions.input_batch);
        }
        axes.sort_unstable();
        axes
    }

    /// The axes of the result along which operand `side` has its output channels.
    pub fn result_channels(&self, side: usize) -> Vec<usize> {
        match &self.geometry {
            Geometry::Dot(dot) => {
                let free = |side: usize| dot.free(side, self.operands[side].ty.rank().unwrap_or(0)).len();
                let first = dot.batching[0].len() + if side == 1 { free(0) } else { 0 };
                (first..first + free(side)).collect()
            }
            Geometry::Convolution(convolution) if side == 1 => vec![convolution.dimensions.output_feature],
            Geometry::Convolution(_) | Geometry::Gather(_) => Vec::new(),
        }
    }

    /// Multiplications and additions in one execution; a dynamic axis counts as one.
    pub fn flops(&self) -> f64 {
        let size = |ty: &Type, axis: usize| ty.dims().and_then(|dims| dims[axis]).unwrap_or(1) as f64;
        let Some(right) = self.operands.get(1) else { return 0.0 };
        let summed = self.geometry.reduced_axes(1, right.ty.rank().unwrap_or(0));
        let terms: f64 = summed.iter().map(|&axis| size(&right.ty, axis)).product();
        let outputs: f64 =
            (0..self.result_type.rank().unwrap_or(0)).map(|axis| size(&self.result_type, axis)).product();
        2.0 * terms * outputs
    }
}

/// The units of a function, in program order.
pub fn find(function: &Function) -> Result<Vec<Unit>> {
    find_in(&Constants::new(&Index::new(function)))
}

/// As [`find`], for a function that has been analysed already.
pub fn find_in(constants: &Constants) -> Result<Vec<Unit>> {
    let (index, function) = (constants.index, constants.index.function);
    let top_level: HashSet<_> = function.body().operations.iter().filter_map(|op| op.results.first()).collect();
    let mut units: Vec<Unit> = Vec::new();
    let mut names = Names::default();
    for op in function.operations() {
        let Some(geometry) = geometry_of(op, constants)? else { continue };
        for &value in op.operands.iter().chain(&op.results) {
            let sizes: Vec<_> = index.ty(value).dims().unwrap_or_default().iter().flatten().copied().collect();
            check_size(&sizes, 0).map_err(|error| op.locate(error))?;
        }
        WeightRecord::of(op)?;
        let mut unit = Unit {
            id: UnitId::next_in(&units),
            name: names.next(op, geometry.kind()),
            layer: Layer::from_location(&op.location),
            operands: operands(constants, &geometry, op),
            weight_shape: None,
            geometry,
            result: op.results[0],
            result_type: index.ty(op.results[0]).clone(),
            is_nested: !top_level.contains(&op.results[0]),
            is_coordinates: false,
            is_router: false,
            experts: None,
            summed_in_experts: None,
            weight_id: None,
            is_tied: false,
            reads_state: false,
        };
        unit.weight_shape =
            unit.weight().map(|(side, view)| unit.operands[side].ty.shape().unwrap_or_else(|| view.shape.clone()));
        unit.is_coordinates = coordinates::is_coordinates(constants, &unit);
        units.push(unit);
    }
    experts::link(index, &mut units);
    router::mark_routers(index, &mut units);
    layer::name_weightless_units(&mut units);
    Ok(units)
}

/// `earlier` as it stands in `function` after a pass: with new values, and with what was learnt before.
pub fn find_again(function: &Function, earlier: &[Unit]) -> Result<Vec<Unit>> {
    let mut found: HashMap<_, _> = find(function)?.into_iter().map(|unit| (unit.name.clone(), unit)).collect();
    let mut units = Vec::new();
    for old in earlier {
        let new = found.remove(&old.name).ok_or_else(|| error!("a pass has lost the unit {}", old.name))?;
        let Unit { geometry, operands, result, result_type, .. } = new;
        units.push(Unit { geometry, operands, result, result_type, ..old.clone() });
    }
    Ok(units)
}

fn geometry_of(op: &Operation, constants: &Constants) -> Result<Option<Geometry>> {
    let values = &constants.index.function.values;
    let is_ranked = || op.operands.iter().chain(&op.results).all(|&value| values[value].rank().is_some());
    Ok(match op.stablehlo() {
        "dot_general" | "gather" if marks::Step::of(op).is_some() => None,
        "dot" | "dot_general" | "convolution" if !is_ranked() || constants.is_plain(op.results[0]) => None,
        "dot" | "dot_general" => Some(Geometry::Dot(DotDimensions::of(op, values)?)),
        "convolution" => Some(Geometry::Convolution(Convolution::of(op)?)),
        "gather" if is_ranked() && (op.attribute(marks::NAME).is_some() || constants.is_table(op.operands[0])) => {
            Some(Geometry::Gather(GatherDimensions::of(op)?))
        }
        _ => None,
    })
}

/// At most one of them is a weight: the right one, if both could be.
fn operands(constants: &Constants, geometry: &Geometry, op: &Operation) -> Vec<Operand> {
    let count = if matches!(geometry, Geometry::Gather(_)) { 1 } else { 2 };
    let mut operands: Vec<_> = (0..count).map(|side| operand(constants, geometry, side, op.operands[side])).collect();
    if let [Operand { role: left @ Role::Weight(_), .. }, Operand { role: Role::Weight(_), .. }] = &mut operands[..] {
        *left = Role::Activation;
    }
    operands
}

fn operand(constants: &Constants, geometry: &Geometry, side: usize, value: Value) -> Operand {
    let index = constants.index;
    let ty = index.ty(value).clone();
    let source = index.source(value, |op| op.is_data_movement() || op.stablehlo() == "convert");
    let role = if ty.quantized().is_some() || index.definition(source).is_some_and(Operation::is_dequantize) {
        Role::Quantized
    } else if !ty.is_float() {
        Role::NotFloat
    } else {
        let reduced = geometry.reduced_axes(side, ty.rank().unwrap_or(0));
        WeightView::trace(constants, value, reduced).map_or(Role::Activation, Role::Weight)
    };
    Operand { value, ty, role }
}

/// The values that depend on a unit, or on the state of a loop.
pub fn hidden_values(index: &Index, units: &[Unit]) -> HashSet<Value> {
    hidden_values_but_for(index, units, |_| false)
}

/// The same, as if the units that are `left_out` computed on constants.
pub fn hidden_values_but_for(index: &Index, units: &[Unit], left_out: impl Fn(&Unit) -> bool) -> HashSet<Value> {
    let [mut hidden, plain] = [false, true].map(|is_left_out| {
        units.iter().filter(|unit| left_out(unit) == is_left_out).map(|unit| unit.result).collect::<HashSet<_>>()
    });
    for op in
        index.function.operations().into_iter().filter(|op| !op.results.iter().any(|result| plain.contains(result)))
    {
        let is_control_flow = matches!(op.stablehlo(), "while" | "if" | "case");
        if is_control_flow || op.operands.iter().any(|operand| hidden.contains(operand)) {
            hidden.extend(op.results.iter().chain(op.blocks().flat_map(|block| &block.arguments)));
        }
    }
    hidden
}
