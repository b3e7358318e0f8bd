//! Restates what StableHLO gained after 1.17 in older operations. The stages then need no rules for
//! it, and what we write loads in runtimes that lag behind the exporter.

use std::collections::{BTreeSet, HashMap};
use std::f64::consts::LOG2_E;

use super::{compressed, cumulative};
use crate::emitter::{ADD, Emitter, Facts, MULTIPLY, operands};
use crate::error::Result;
use crate::import::translate::require_ranks;
use crate::ir::{Builder, Element, Function, Module, Operation, Scalar, Value};
use crate::syntax;

/// What becomes of `fma`, `exp2` and `log2`, whose older forms differ in the last bits.
#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    /// They stay, for a module that only our own engine will run.
    Exact,
    Portable,
}

/// Gives what stands for each result of the operation.
type Rule = fn(&mut Emitter, &Operation) -> Result<Vec<Value>>;

pub fn downgrade(module: &mut Module, arithmetic: Arithmetic) -> Result<()> {
    // The data layout describes the exporter's machine, and older parsers refuse it.
    module.attributes.remove("dlti");
    for function in &mut module.functions {
        function.attributes.remove("dlti");
        function.body_mut().walk_mut(&mut respell);
        if function.operations().iter().any(|op| rule_for(op, arithmetic).is_some()) {
            apply_rules(function, arithmetic)?;
        }
    }
    Ok(())
}

/// A note for each kind of operation in `module` that is new and has no older form.
pub fn notes_on_new_operations(module: &Module) -> Vec<String> {
    let mut names = BTreeSet::new();
    for op in module.functions.iter().flat_map(Function::operations) {
        let is_new_collective = own_name(op) == "collective_reduce" || op.attribute("has_dynamic_root").is_some();
        if is_new_collective || syntax::is_from_unknown_release(&op.name) {
            names.insert(&op.name);
        }
    }
    let note = |name| format!("`{name}` has no form in StableHLO 1.17, so only newer runtimes will load this module");
    names.into_iter().map(note).collect()
}

/// The name without its dialect, if that is StableHLO or MHLO.
fn own_name(op: &Operation) -> &str {
    op.name.strip_prefix("mhlo.").unwrap_or(op.stablehlo())
}

/// The changes that keep an operation's operands and results.
fn respell(op: &mut Operation) {
    // Older releases always keep ties in order, which also serves a caller that does not care.
    if matches!(&*op.name, "chlo.top_k" | "mhlo.topk") {
        op.remove("is_stable");
    }

    // Older XLA crashes on a composite that has regions. Its decomposition says the same without them.
    if op.stablehlo() == "composite"
        && !op.regions.is_empty()
        && let Some(callee) = op.remove("decomposition")
    {
        rename(op, "func.call");
        op.set("callee", callee);
    }

    // JAX calls its own kernels for these, and has one for each kind of device.
    let target = op.attribute("call_target_name").and_then(|target| target.as_str());
    match target.and_then(|target| target.split_once('_')) {
        Some(("cpu" | "cu" | "hip", "lgamma_ffi")) => rename(op, "chlo.lgamma"),
        Some(("cpu" | "cu" | "hip", "digamma_ffi")) => rename(op, "chlo.digamma"),
        _ => {}
    }
}

/// Makes `op` another operation, with no attributes or regions.
fn rename(op: &mut Operation, name: &'static str) {
    op.name = name.into();
    op.regions.clear();
    op.properties = Default::default();
    op.attributes = Default::default();
}

fn rule_for(op: &Operation, arithmetic: Arithmetic) -> Option<Rule> {
    match own_name(op) {
        "fma" if arithmetic == Arithmetic::Portable => Some(fma),
        "exp2" if arithmetic == Arithmetic::Portable => Some(exp2),
        "log2" if arithmetic == Arithmetic::Portable => Some(log2),
        "dot_general" if compressed::has_compressed_operand(op) => Some(compressed::plain_dot),
        _ if cumulative::is_running_total(op) => Some(cumulative::windowed),
        _ => None,
    }
}

fn apply_rules(function: &mut Function, arithmetic: Arithmetic) -> Result<()> {
    let mut replacements = HashMap::new();
    function.rewrite(|builder, op| {
        match rule_for(&op, arithmetic) {
            Some(rule) => replacements.extend(op.results.iter().copied().zip(apply(rule, &op, builder)?)),
            None => builder.push(op),
        }
        Ok(())
    })?;
    function.replace_uses(&replacements);
    Ok(())
}

/// Appends what takes the place of `op`, and returns its results.
fn apply(rule: Rule, op: &Operation, builder: &mut Builder) -> Result<Vec<Value>> {
    let mut emitter = Emitter { builder: Builder::new(builder.values), facts: &mut Facts::default() };
    emitter.stand_in_for(op);
    require_ranks(&emitter, op)?;
    let mut results = rule(&mut emitter, op)?;
    if results.len() != op.results.len() {
        return Err(op.error(format!("has {} results in place of {}", op.results.len(), results.len())));
    }
    for (new, &old) in results.iter_mut().zip(&op.results) {
        *new = in_type_of(&mut emitter, old, *new);
    }
    for new in emitter.builder.finish() {
        builder.push(new);
    }
    Ok(results)
}

fn in_type_of(e: &mut Emitter, like: Value, value: Value) -> Value {
    let ty = e.ty(like);
    if ty.quantized().is_some() { e.op("stablehlo.uniform_quantize", &[value], ty) } else { e.retyped(value, &ty) }
}

/// The numbers that an operand stands for.
fn real_operand(e: &mut Emitter, op: &Operation, value: Value) -> Result<Value> {
    let ty = e.ty(value);
    match ty.element() {
        Some(Element::Scalar(Scalar::Float(_) | Scalar::Complex(_))) => Ok(value),
        Some(Element::Quantized(quantized)) => {
            Ok(e.op("stablehlo.uniform_dequantize", &[value], ty.with_element(Scalar::Float(quantized.expressed))))
        }
        _ => Err(op.error(format!("takes {ty}, but is defined on floats only"))),
    }
}

/// The only operand, in at least 32 bits: an exponent that is rounded to fewer is far off.
fn wide_operand(e: &mut Emitter, op: &Operation) -> Result<Value> {
    let [x] = operands(op)?;
    let x = real_operand(e, op, x)?;
    Ok(if e.scalar_of(x).bits() < 32 { e.convert(x, Scalar::F32) } else { x })
}

/// As two operations, a scale and a bias can be folded into the layer before them.
fn fma(e: &mut Emitter, op: &Operation) -> Result<Vec<Value>> {
    let [a, b, c] = operands(op)?.map(|operand| real_operand(e, op, operand));
    let product = e.binary(MULTIPLY, a?, b?);
    Ok(vec![e.binary(ADD, product, c?)])
}

/// A power is exact for whole exponents, where `exp(x * ln 2)` is not.
fn exp2(e: &mut Emitter, op: &Operation) -> Result<Vec<Value>> {
    let x = wide_operand(e, op)?;
    let two = e.filled_like(2.0, x);
    Ok(vec![e.binary("stablehlo.power", two, x)])
}

/// A result that is within its own rounding error of a whole number becomes that, so a `floor` after it is right.
fn log2(e: &mut Emitter, op: &Operation) -> Result<Vec<Value>> {
    let x = wide_operand(e, op)?;
    let natural = e.unary("stablehlo.log", x);
    let estimate = e.with_number(MULTIPLY, natural, LOG2_E);
    if !e.scalar_of(x).is_float() {
        return Ok(vec![estimate]);
    }
    let epsilon = if e.scalar_of(x) == Scalar::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    let whole = e.unary("stablehlo.round_nearest_even", estimate);
    let difference = e.binary("stablehlo.subtract", estimate, whole);
    let [distance, size] = [difference, whole].map(|value| e.unary("stablehlo.abs", value));
    let tolerance = e.with_number(MULTIPLY, size, 1.5 * epsilon);
    let is_whole = e.compare("LE", distance, tolerance);
    Ok(vec![e.select(is_whole, whole, estimate)])
}
