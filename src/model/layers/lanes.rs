//! Compares the layers of a loop in lockstep. *Lanes* are the values that play one part, one in each layer.

use std::collections::HashMap;

use crate::ir::{Attribute, Granularity, Index, Operation, Value};
use crate::model::Constants;
use crate::model::units::marks::{self, Step};

pub type Lanes = Vec<Value>;

/// What the definitions of some lanes have in common, so that one operation can stand for them.
pub enum Pattern<'a> {
    /// One value for all layers, which stays outside the loop.
    Invariant(Value),
    Constants(Vec<&'a Operation>),
    /// The operations that dequantize a constant.
    Weights(Vec<&'a Operation>),
    /// Pairs of a quantize and a dequantize op, whose parameters differ.
    Casts(Vec<[&'a Operation; 2]>),
    /// Some layers add or multiply by a constant. The others, `None`, can do so with 0 or 1.
    Padded {
        steps: Vec<Option<&'a Operation>>,
        inputs: Lanes,
    },
    /// The same operation, with the values that its regions take from outside.
    Alike {
        operations: Vec<&'a Operation>,
        captured: Vec<Lanes>,
    },
}

impl<'a> Pattern<'a> {
    /// `None` if the layers differ in more than their constants.
    pub fn of(constants: &Constants<'a>, lanes: &Lanes) -> Option<Self> {
        let index = constants.index;
        if lanes.iter().all(|&value| value == lanes[0]) {
            return Some(Self::Invariant(lanes[0]));
        }
        let Some(operations) = definitions(index, lanes) else { return Self::padded(constants, lanes) };
        let all = |test: fn(&Operation) -> bool| operations.iter().all(|op| test(op));
        if all(Operation::is_dequantize) {
            let sources = definitions(index, &operand_lanes(&operations, 0))?;
            if sources.iter().all(|op| op.constant().is_some()) {
                return Some(Self::Weights(operations));
            }
            if !are_alike(index, &sources) {
                return are_casts(index, &sources)
                    .then(|| Self::Casts(sources.into_iter().zip(operations).map(Into::into).collect()));
            }
        }
        let has_one_type = lanes.iter().all(|&value| index.ty(value) == index.ty(lanes[0]));
        if operations.iter().all(|op| op.constant().is_some()) && has_one_type {
            return Some(Self::Constants(operations));
        }
        let step = |op: &Operation| (is_constant_step(constants, op), Step::of(op));
        let same_result = |(op, value): (&&Operation, &Value)| {
            let place = |op: &Operation, value| op.results.iter().position(|result| result == value);
            place(op, value) == place(operations[0], &lanes[0])
        };
        if are_alike(index, &operations)
            && operations.iter().all(|op| step(op) == step(operations[0]))
            && operations.iter().zip(lanes).all(same_result)
        {
            return Some(Self::Alike { captured: captured(index, &operations)?, operations });
        }
        Self::padded(constants, lanes)
    }

    fn padded(constants: &Constants<'a>, lanes: &Lanes) -> Option<Self> {
        let step_of = |value| constants.index.definition(value).filter(|op| is_constant_step(constants, op));
        let candidates: Vec<_> = lanes.iter().map(|&value| step_of(value)).collect();
        // What we have put in front of a unit comes last, so it is peeled off first.
        let model = candidates.iter().flatten().min_by_key(|op| (Step::of(op).is_none(), op.stablehlo() != "add"))?;
        let is_like_model = |op: &&Operation| op.name == model.name && Step::of(op) == Step::of(model);
        let steps: Vec<_> = candidates.iter().map(|step| step.filter(is_like_model)).collect();
        let inputs = steps.iter().zip(lanes).map(|(step, &value)| step.map_or(value, |op| op.operands[0])).collect();
        Some(Self::Padded { steps, inputs })
    }

    /// The lanes that must be rolled first.
    pub fn inputs(&self, constants: &Constants) -> Vec<Lanes> {
        match self {
            Self::Invariant(_) | Self::Constants(_) | Self::Weights(_) => Vec::new(),
            Self::Casts(pairs) => vec![pairs.iter().map(|[quantize, _]| quantize.operands[0]).collect()],
            Self::Padded { inputs, .. } => vec![inputs.clone()],
            Self::Alike { operations, captured } => {
                let operands = (0..operations[0].operands.len()).map(|side| operand_lanes(operations, side));
                operands.filter(|lanes| !are_unlike_constants(constants, lanes)).chain(captured.clone()).collect()
            }
        }
    }
}

pub fn operand_lanes(operations: &[&Operation], side: usize) -> Lanes {
    operations.iter().map(|op| op.operands[side]).collect()
}

/// `None` if one of the values is an argument, or is handed over from another layer.
fn definitions<'a>(index: &Index<'a>, lanes: &[Value]) -> Option<Vec<&'a Operation>> {
    lanes.iter().map(|&value| index.definition(value).filter(|op| !marks::is_trip_boundary(op))).collect()
}

fn is_fixed(constants: &Constants, value: Value) -> bool {
    constants.is_plain(constants.index.source(value, Operation::is_broadcast))
}

fn is_constant_step(constants: &Constants, op: &Operation) -> bool {
    matches!(op.stablehlo(), "add" | "subtract" | "multiply" | "divide") && is_fixed(constants, op.operands[1])
}

fn are_casts(index: &Index, operations: &[&Operation]) -> bool {
    let storage = |op: &Operation| {
        let ty = index.ty(op.results[0]).quantized().filter(|ty| ty.granularity == Granularity::Tensor)?;
        (op.is_quantize() && index.ty(op.operands[0]).is_float()).then_some(ty.storage)
    };
    storage(operations[0]).is_some() && operations.iter().all(|op| storage(op) == storage(operations[0]))
}

/// True if the operations differ in nothing but their operands, their regions and our marks.
fn are_alike(index: &Index, operations: &[&Operation]) -> bool {
    fn unmarked(op: &Operation) -> Vec<(&str, &Attribute)> {
        let all = op.properties.iter().chain(op.attributes.iter());
        all.filter(|(name, _)| !name.starts_with(marks::PREFIX)).collect()
    }
    let types = |op: &Operation| op.results.iter().map(|&value| index.ty(value)).collect::<Vec<_>>();
    let first = operations[0];
    operations.iter().all(|op| {
        (&op.name, op.operands.len(), op.regions.len()) == (&first.name, first.operands.len(), first.regions.len())
            && types(op) == types(first)
            && unmarked(op) == unmarked(first)
    })
}

/// True for constants that are computed or spread in different ways, and so have to be evaluated.
pub fn are_unlike_constants(constants: &Constants, lanes: &Lanes) -> bool {
    lanes.iter().all(|&value| is_fixed(constants, value)) && !are_computed_alike(constants.index, lanes, 0)
}

fn are_computed_alike(index: &Index, lanes: &Lanes, depth: usize) -> bool {
    const DEEPEST: usize = 8;
    if lanes.iter().all(|&value| value == lanes[0]) {
        return true;
    }
    let Some(operations) = definitions(index, lanes).filter(|_| depth < DEEPEST) else { return false };
    if operations.iter().all(|op| op.constant().is_some()) {
        return lanes.iter().all(|&value| index.ty(value) == index.ty(lanes[0]));
    }
    // The other operand of a dynamic broadcast is a shape, and no constant.
    let sides = if operations[0].is_broadcast() { 1 } else { operations[0].operands.len() };
    are_alike(index, &operations)
        && (0..sides).all(|side| are_computed_alike(index, &operand_lanes(&operations, side), depth + 1))
}

/// What the regions of `operations` read from outside. `None` unless the regions are the same otherwise.
fn captured(index: &Index, operations: &[&Operation]) -> Option<Vec<Lanes>> {
    let mut known: HashMap<Value, Lanes> = HashMap::new();
    let mut captured = Vec::new();
    let mut pending = vec![operations.to_vec()];
    while let Some(owners) = pending.pop() {
        for number in 0..owners[0].blocks().count() {
            let blocks: Vec<_> = owners.iter().map(|op| op.blocks().nth(number)).collect::<Option<_>>()?;
            let sizes = |position: usize| (blocks[position].arguments.len(), blocks[position].operations.len());
            if (1..blocks.len()).any(|position| sizes(position) != sizes(0)) {
                return None;
            }
            for (slot, &argument) in blocks[0].arguments.iter().enumerate() {
                known.insert(argument, blocks.iter().map(|block| block.arguments[slot]).collect());
            }
            for position in 0..blocks[0].operations.len() {
                let inner: Vec<_> = blocks.iter().map(|block| &block.operations[position]).collect();
                if !are_alike(index, &inner) || inner.iter().any(|op| op.attributes != inner[0].attributes) {
                    return None;
                }
                for lanes in (0..inner[0].operands.len()).map(|side| operand_lanes(&inner, side)) {
                    if !known.contains_key(&lanes[0]) {
                        captured.push(lanes.clone());
                    }
                    if *known.entry(lanes[0]).or_insert_with(|| lanes.clone()) != lanes {
                        return None;
                    }
                }
                for (slot, &result) in inner[0].results.iter().enumerate() {
                    known.insert(result, inner.iter().map(|op| op.results[slot]).collect());
                }
                pending.push(inner);
            }
        }
    }
    Some(captured)
}
