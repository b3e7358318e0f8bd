//! Walks a function, and replaces each operation of another dialect by StableHLO.
//!
//! Types are worked out anew on the way, since TensorFlow's may lack sizes or even ranks.

use super::{hlo, scalars, tensorflow};
use crate::emitter::{Emitter, Facts, LONGEST_LIST};
use crate::engine::Plan;
use crate::error::{Error, Result, error};
use crate::import::tensorflow::unit_operands;
use crate::ir::{Block, Builder, Function, Module, Operation, Tensor, Type, Value, Values};

/// What an operation's results became; `None` if it stays as it is.
pub type Translation = Result<Option<Vec<Value>>>;

pub fn translate(function: &mut Function) -> Result<()> {
    let mut facts = Facts::default();
    let mut emitter = Emitter { builder: Builder::new(&mut function.values), facts: &mut facts };
    let blocks = function.region.blocks.iter().map(|block| translated(&mut emitter, block)).collect::<Result<_>>();
    function.region.blocks = blocks.map_err(|error| explain(&facts, error))?;
    Ok(())
}

/// An unknown operation hides the types after it, so it may be the true cause of an error.
fn explain(facts: &Facts, error: Error) -> Error {
    let names: Vec<_> = facts.unknown.iter().map(String::as_str).collect();
    if names.is_empty() {
        error
    } else {
        error.note(format!("the module also holds operations that are not supported: {}", names.join(", ")))
    }
}

pub fn translated(e: &mut Emitter, block: &Block) -> Result<Block> {
    let mut inner = Emitter { builder: Builder::new(e.builder.values), facts: e.facts };
    for op in &block.operations {
        translate_operation(&mut inner, op.clone())?;
    }
    Ok(Block {
        operations: inner.builder.finish(),
        arguments: block.arguments.clone(),
        argument_locations: block.argument_locations.clone(),
    })
}

fn translate_operation(e: &mut Emitter, mut op: Operation) -> Result<()> {
    for operand in &mut op.operands {
        *operand = *e.facts.renamed.get(operand).unwrap_or(operand);
    }
    e.stand_in_for(&op);
    let first_new = e.values.len();
    let translated = match folded(e, &op) {
        Some(tensors) => Some(tensors.into_iter().map(|tensor| e.known_constant(tensor)).collect()),
        None => apply_rule(e, &op)?,
    };
    let Some(results) = translated else {
        if op.name.starts_with("tf") {
            e.facts.unknown.insert(op.name.to_string());
        }
        return keep(e, op);
    };
    pass_on_marks(e, &op, results.first().copied(), first_new);
    if results.len() < op.results.len() {
        return Err(op.error(format!("has {} results in place of {}", op.results.len(), results.len())));
    }
    for (&old, new) in op.results.iter().zip(results) {
        if new.index() >= first_new && (op.regions.is_empty() || !op.stablehlo().is_empty()) {
            e.values[new] = refined(&e.values[new], &e.values[old]);
        }
        let settled = e.settled(new);
        e.facts.renamed.insert(old, settled);
    }
    Ok(())
}

fn apply_rule(e: &mut Emitter, op: &Operation) -> Translation {
    match op.name.split_once('.') {
        Some(("tf", name)) => tensorflow::translate(e, name, op),
        Some(("arith" | "cf" | "math" | "shape" | "tensor", _)) => scalars::translate(e, op),
        _ => hlo::translate(e, op),
    }
}

/// Copies our own attributes from `op` to its contraction and its result among the new operations.
fn pass_on_marks(e: &mut Emitter, op: &Operation, result: Option<Value>, first_new: usize) {
    let is_new = |new: &&mut Operation| new.results.iter().all(|result| result.index() >= first_new);
    for new in e.emitted_mut().iter_mut().rev().take_while(is_new) {
        if new.results.first().copied() == result || unit_operands(new).is_some() {
            for (name, value) in op.attributes.iter().filter(|(name, _)| name.starts_with("quantize.")) {
                new.set(name, value.clone());
            }
        }
    }
}

fn keep(e: &mut Emitter, mut op: Operation) -> Result<()> {
    for block in op.blocks_mut() {
        *block = translated(e, block)?;
    }
    if !op.quant().is_empty()
        && let (&[operand], &[result]) = (&op.operands[..], &op.results[..])
    {
        e.values[result] = refined(&e.values[result], &e.values[operand]);
    }
    if let (Some(data), &[result]) = (op.constant(), &op.results[..])
        && e.values[result].scalar().is_some()
    {
        e.facts.constants.insert(result, data.clone());
    }
    e.follow_sizes(&op);
    e.push(op);
    Ok(())
}

/// Runs an operation that computes axes, sizes or flags from short constants. One that fails here
/// is translated like any other, and so meets the same error again with its place.
fn folded(e: &Emitter, op: &Operation) -> Option<Vec<Tensor>> {
    let is_setting =
        |ty: &Type| ty.scalar().is_some_and(|scalar| !scalar.is_float() || ty.rank().is_none_or(|rank| rank == 0));
    let is_foreign = ["tf.", "arith."].iter().any(|dialect| op.name.starts_with(dialect)) && op.name != "tf.Identity";
    if !is_foreign
        || op.operands.is_empty()
        || !op.regions.is_empty()
        || !op.results.iter().all(|&result| is_setting(&e.values[result]))
    {
        return None;
    }
    let short = |operand| e.facts.constants.get(operand).filter(|data| data.len() <= LONGEST_LIST);
    let inputs: Vec<_> = op.operands.iter().map(short).collect::<Option<_>>()?;

    let (mut values, mut facts) = (Values::default(), Facts::default());
    let mut scratch = Emitter { builder: Builder::new(&mut values), facts: &mut facts };
    let operands = inputs.into_iter().map(|data| scratch.known_constant(data.clone())).collect();
    let results = op.results.iter().map(|&result| scratch.values.add(e.ty(result))).collect();
    let results = apply_rule(&mut scratch, &Operation { operands, results, ..op.clone() }).ok()??;
    let is_short = |ty: &Type| is_setting(ty) && ty.element_count().is_some_and(|count| count <= LONGEST_LIST);
    if !results.iter().all(|&result| is_short(&scratch.values[result])) {
        return None;
    }
    scratch.emit(Operation::new("func.return", &results, &[]));
    let body = Block::new(Vec::new(), scratch.builder.finish());
    Plan::new(&Module::default(), &Function::new("folded", body, values), &[]).and_then(|plan| plan.run(&[])).ok()
}

/// Fails unless every operand of `op` is a tensor of known rank.
pub fn require_ranks(e: &Emitter, op: &Operation) -> Result<()> {
    let Some(&unranked) = op.operands.iter().find(|&&operand| e.values[operand].rank().is_none()) else {
        return Ok(());
    };
    let error = error!("`{}` takes {}, whose rank is not known", op.name, e.values[unranked]);
    Err(op.locate(error.help("export the model with a shape for every input; single sizes may stay open")))
}

/// `ty` with the sizes that only `other` knows.
fn refined(ty: &Type, other: &Type) -> Type {
    match (ty.dims(), other.dims()) {
        (Some(known), Some(more)) if known.len() == more.len() && known.contains(&None) => {
            ty.with_dims(known.iter().zip(more).map(|(known, more)| known.or(*more)).collect())
        }
        (None, Some(more)) if matches!(ty, Type::Tensor(_)) => ty.with_dims(more.to_vec()),
        _ => ty.clone(),
    }
}
