//! In a `--full-integer` module, makes the operations between units compute on quantized values.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{self, Attribute, Builder, Element, Function, Index, Operation, QuantizedType, Tensor, Type, Value};
use crate::model::units::marks;

/// What takes the place of a quantize op, and of the float operations that lead to it.
enum Fusion {
    /// With the mark of the dequantize op that it skips.
    Requantize(Value, Option<Attribute>),
    /// The operation, with codes for operands. `None` stands for a filler that is the real `0` or `-inf`.
    Operation(Operation, Vec<Option<Value>>),
}

pub fn fuse(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let casts = function.operations().into_iter().filter(|op| op.is_quantize());
    let mut fusions = HashMap::new();
    for cast in casts {
        if let Some(fusion) = find(&index, cast).filter(|fusion| !adds_only_floats(&index, fusion, &fusions)) {
            fusions.insert(cast.results[0], fusion);
        }
    }
    let mut replacements = HashMap::new();
    function.rewrite(|builder, mut op| {
        match op.results.first().and_then(|result| fusions.remove(result)) {
            Some(Fusion::Requantize(codes, _)) if builder.values[codes] == builder.values[op.results[0]] => {
                replacements.insert(op.results[0], codes);
            }
            Some(Fusion::Requantize(codes, mark)) => {
                op.operands[0] = codes;
                if let Some(mark) = mark {
                    op.set(marks::RESULT, mark);
                }
                builder.push(op);
            }
            Some(Fusion::Operation(inner, operands)) => emit(builder, inner, &operands, op.results[0]),
            None => builder.push(op),
        }
        Ok(())
    })?;
    function.replace_uses(&replacements);
    ir::finish_pass("fuse-between", function)
}

/// Such an addition saves no float, and compilers round each of its operands once more.
fn adds_only_floats(index: &Index, fusion: &Fusion, earlier: &HashMap<Value, Fusion>) -> bool {
    let Fusion::Operation(op, operands) = fusion else { return false };
    let was_float =
        |codes: &Value| index.definition(*codes).is_some_and(Operation::is_quantize) && !earlier.contains_key(codes);
    op.stablehlo() == "add" && operands.iter().flatten().all(was_float)
}

fn find(index: &Index, cast: &Operation) -> Option<Fusion> {
    let ty = index.ty(cast.results[0]).quantized()?;
    let mut value = cast.operands[0];
    while let Some(clamped) = index.definition(value).and_then(|op| implied_clamp(index, op, ty)) {
        value = clamped;
    }
    let op = index.definition(value)?;
    if op.is_dequantize() {
        return Some(Fusion::Requantize(op.operands[0], op.attribute(marks::RESULT).cloned()));
    }
    let codes = |operand: &Value| index.definition(*operand).filter(|op| op.is_dequantize()).map(|op| op.operands[0]);
    let same_scale = |operand: &Value| codes(operand).filter(|&codes| index.ty(codes).quantized() == Some(ty));
    let has_width = |codes: &Value| index.ty(*codes).quantized().is_some_and(|other| other.storage == ty.storage);
    let same_width = |operand: &Value| codes(operand).filter(has_width);
    let is_max_pool = op.blocks().all(|body| body.operations.len() == 2 && body.operations[0].stablehlo() == "maximum");
    let operands = match (op.stablehlo(), &op.operands[..]) {
        ("add", operands) => operands.iter().map(|operand| same_width(operand).map(Some)).collect::<Option<_>>()?,
        ("concatenate" | "reshape" | "transpose" | "slice", operands) => {
            operands.iter().map(|operand| same_scale(operand).map(Some)).collect::<Option<_>>()?
        }
        ("pad", [input, filler]) if index.splat(*filler) == Some(0.0) => vec![Some(same_scale(input)?), None],
        ("reduce_window", [input, filler]) if is_max_pool && index.splat(*filler)? < -1e30 => {
            vec![Some(same_scale(input)?), None]
        }
        _ => return None,
    };
    Some(Fusion::Operation(op.clone(), operands))
}

/// The operand of a clamp that quantizing to `ty` performs anyway, as it does a ReLU.
fn implied_clamp(index: &Index, op: &Operation, ty: &QuantizedType) -> Option<Value> {
    let code =
        |bound: Value| index.splat(bound).map(|number| (number / ty.scales[0]).round() + ty.zero_points[0] as f64);
    let is_floor = |bound| code(bound).is_some_and(|code| code <= ty.storage.min as f64);
    let is_ceiling = |bound| code(bound).is_some_and(|code| code >= ty.storage.max as f64);
    match (op.stablehlo(), &op.operands[..]) {
        _ if ty.scales.len() > 1 => None,
        ("maximum", &[value, bound] | &[bound, value]) if is_floor(bound) => Some(value),
        ("minimum", &[value, bound] | &[bound, value]) if is_ceiling(bound) => Some(value),
        ("clamp", &[floor, value, ceiling]) if is_floor(floor) && is_ceiling(ceiling) => Some(value),
        _ => None,
    }
}

fn emit(builder: &mut Builder, mut op: Operation, operands: &[Option<Value>], result: Value) {
    let Some(ty) = builder.values[result].quantized().cloned() else { return };
    let element = Element::Quantized(ty.clone());
    let filler = if op.stablehlo() == "pad" { ty.zero_points[0] } else { ty.storage.min };
    let filler = Attribute::from(Tensor::from_numbers(ty.storage.scalar, &[], [filler as f64]));
    let mut constant =
        || builder.op_with("stablehlo.constant", &[], Type::tensor(&[], element.clone()), [("value", filler.clone())]);
    op.operands = operands.iter().map(|operand| operand.unwrap_or_else(&mut constant)).collect();
    for region in &mut op.regions {
        *region = builder.combiner("stablehlo.maximum", element.clone());
    }
    builder.push(Operation { results: vec![result], ..op });
}
