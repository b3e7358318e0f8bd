//! Branches, loops, and the tensor lists that recurrent layers keep in loops.
//!
//! A list is its items stacked on a first axis. Until its first item shows their shape, a
//! reserved list is a vector of zeros.

use super::{one, require_rank};
use crate::emitter::{Emitter, Size};
use crate::error::Result;
use crate::import::translate::{Translation, translated};
use crate::ir::{Block, Builder, Element, Operation, Region, Scalar, Type, Value};

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    one(match (name, &op.operands[..]) {
        ("IfRegion" | "CaseRegion", &[choice]) => return branch(e, op, choice, name == "IfRegion").map(Some),
        ("WhileRegion", _) => return repeat(e, op).map(Some),
        ("TensorListFromTensor" | "TensorListStack", &[list, _]) => list,
        ("TensorListReserve", &[_, length]) => {
            let scalar = item_scalar(&e.values[op.results[0]]);
            let zero = e.scalar(scalar, 0.0);
            e.spread(zero, &[], &e.list(op, length, 1)?)
        }
        ("TensorListLength", &[list]) => {
            require_rank(e, op, list, 1..).map(|_| e.size_value(e.sizes(list)[0], Scalar::I32))?
        }
        ("TensorListGetItem", &[list, index, _]) => {
            require_rank(e, op, list, 1..)?;
            let item = e.stretch(op, list, 0, e.list(op, index, 1)?[0], Size::ONE)?;
            e.squeeze(item, &[0])
        }
        ("TensorListSetItem", &[list, index, item]) => {
            let rank = require_rank(e, op, list, 1..=e.rank(item) + 1)?;
            let (list, item) = (e.cast(list, e.scalar_of(item)), e.unsqueeze(item, 0));
            let sizes = [&e.sizes(list)[..1], &e.sizes(item)[1..]].concat();
            let list = e.spread_any(list, &(0..rank).collect::<Vec<_>>(), &sizes);
            let mut operands = vec![list, item, index];
            operands.resize(2 + sizes.len(), e.number_like(0.0, index));
            let ty = e.ty(list);
            e.op("stablehlo.dynamic_update_slice", &operands, ty)
        }
        _ => return Ok(None),
    })
}

/// The element type in `!tf_type.variant<tensor<?x4xf32>>`.
fn item_scalar(list: &Type) -> Scalar {
    let is_of = |scalar: &Scalar| matches!(list.element(), Some(Element::Opaque(text)) if text.ends_with(&format!("{scalar}>>")));
    // A list of any other type takes on the type of the first item that is set.
    [Scalar::I32, Scalar::I64, Scalar::Bool].into_iter().find(is_of).unwrap_or(Scalar::F32)
}

fn only_blocks(op: &Operation) -> Result<Vec<&Block>> {
    let is_whole = |region: &Region| matches!(&region.blocks[..], [block] if !block.operations.is_empty());
    let blocks = Some(op.blocks().collect()).filter(|_| !op.regions.is_empty() && op.regions.iter().all(is_whole));
    blocks.ok_or_else(|| op.error("needs one block in each region"))
}

/// The type of a value that may have either type.
fn either(a: &Type, b: &Type) -> Type {
    let common = |(a, b): (&[_], &[_])| a.iter().zip(b).map(|(a, b)| if a == b { *a } else { None }).collect();
    a.dims().zip(b.dims()).map_or_else(|| a.clone(), |dims| a.with_dims(common(dims)))
}

/// Ends `block` by returning `values`, as `types`.
fn returning(e: &mut Emitter, mut block: Block, values: &[Value], types: &[Type]) -> Region {
    block.operations.pop();
    let mut inner = Emitter { builder: Builder::new(e.builder.values), facts: e.facts };
    let values: Vec<_> = values.iter().zip(types).map(|(&value, ty)| inner.retyped(value, ty)).collect();
    inner.emit(Operation::new("stablehlo.return", &values, &[]));
    block.operations.extend(inner.builder.finish());
    block.into()
}

fn branch(e: &mut Emitter, op: &Operation, choice: Value, is_binary: bool) -> Result<Vec<Value>> {
    let blocks = only_blocks(op)?.into_iter().map(|block| translated(e, block)).collect::<Result<Vec<_>>>()?;
    let mut types: Vec<_> = blocks[0].returned().iter().map(|&value| e.ty(value)).collect();
    for block in &blocks {
        for (ty, &value) in types.iter_mut().zip(block.returned()) {
            *ty = either(ty, &e.values[value]);
        }
    }
    let choice = e.reshape(choice, &[]);
    let choice = e.convert(choice, if is_binary { Scalar::Bool } else { Scalar::I32 });
    let regions = blocks.into_iter().map(|block| returning(e, block.clone(), block.returned(), &types)).collect();
    let results: Vec<_> = types.into_iter().map(|ty| e.values.add(ty)).collect();
    e.emit(Operation::new(if is_binary { "stablehlo.if" } else { "stablehlo.case" }, &[choice], &results)).regions =
        regions;
    Ok(results)
}

fn repeat(e: &mut Emitter, op: &Operation) -> Result<Vec<Value>> {
    /// Each round makes an axis dynamic or gives a list its shape, and real loops need two.
    const MOST_ROUNDS: usize = 8;
    let count = op.operands.len();
    let (condition, body) = match only_blocks(op)?[..] {
        [condition, body]
            if [condition.arguments.len(), body.arguments.len(), body.returned().len()] == [count; 3]
                && !condition.returned().is_empty() =>
        {
            (condition, body)
        }
        _ => return Err(op.error("needs a condition and a body that take its operands")),
    };
    let varying: Vec<_> = (0..count).filter(|&slot| !passes_through(body, slot)).collect();
    let mut initial: Vec<_> = varying.iter().map(|&slot| op.operands[slot]).collect();
    let mut types: Vec<_> = initial.iter().map(|&value| e.ty(value)).collect();
    let state_with = |values: &[Value]| {
        let mut state = op.operands.clone();
        for (&slot, &value) in varying.iter().zip(values) {
            state[slot] = value;
        }
        state
    };
    let enter = |e: &mut Emitter, block: &Block, types: &[Type]| {
        let arguments: Vec<_> = types.iter().map(|ty| e.values.add(ty.clone())).collect();
        e.facts.renamed.extend(block.arguments.iter().copied().zip(state_with(&arguments)));
        translated(e, block).map(|block| Block::new(arguments, block.operations))
    };
    for _ in 0..MOST_ROUNDS {
        let step = enter(e, body, &types)?;
        let next: Vec<_> = varying.iter().map(|&slot| step.returned()[slot]).collect();
        let before = types.clone();
        for ((ty, first), &value) in types.iter_mut().zip(&mut initial).zip(&next) {
            if e.rank(*first) == 1 && (e.rank(value) > 1 || e.scalar_of(value) != e.scalar_of(*first)) {
                *first = shaped_list(e, *first, value);
                *ty = e.ty(*first);
            }
            *ty = either(ty, &e.values[value]);
        }
        if types != before {
            continue;
        }
        let test = enter(e, condition, &types)?;
        let regions = vec![
            returning(e, test.clone(), &test.returned()[..1], &[Type::tensor(&[], Scalar::Bool)]),
            returning(e, step, &next, &types),
        ];
        let operands: Vec<_> = initial.iter().zip(&types).map(|(&value, ty)| e.retyped(value, ty)).collect();
        let results: Vec<_> = types.into_iter().map(|ty| e.values.add(ty)).collect();
        e.emit(Operation::new("stablehlo.while", &operands, &results)).regions = regions;
        return Ok(state_with(&results));
    }
    Err(op.error("has a state whose types keep changing"))
}

/// Whether the body returns this part of the state as it got it, as it does a weight.
fn passes_through(body: &Block, slot: usize) -> bool {
    let source = |value, op: &Operation| match (&*op.name, &op.operands[..]) {
        ("tf.Identity", &[operand]) if op.results == [value] => operand,
        _ => value,
    };
    body.operations.iter().rev().fold(body.returned()[slot], source) == body.arguments[slot]
}

/// A `reserved` list with items like those of `filled`. Dynamic axes start at one, and grow with the first item.
fn shaped_list(e: &mut Emitter, reserved: Value, filled: Value) -> Value {
    let item = e.dims(filled).into_iter().skip(1).map(|dim| Size::of(dim.unwrap_or(1)));
    let sizes: Vec<_> = e.sizes(reserved).into_iter().chain(item).collect();
    let zero = e.number_like(0.0, filled);
    e.spread(zero, &[], &sizes)
}
