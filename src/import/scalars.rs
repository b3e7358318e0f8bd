//! The shape, tensor, arith and math dialects, in which exporters work out dynamic sizes.
//!
//! A bare number becomes a tensor of rank 0, and `index` becomes `i64`.

use super::translate::Translation;
use crate::emitter::{
    ADD, AND, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, OR, REMAINDER, SUBTRACT, Size, axis_in, operands,
};
use crate::error::Result;
use crate::ir::{Attribute, Elements, Operation, Scalar, Tensor, Value};

pub fn translate(e: &mut Emitter, op: &Operation) -> Translation {
    let name = op.name.split_once('.').unwrap_or_default();
    let &[result] = &op.results[..] else {
        // Exporters assert that shapes agree, which the operations themselves check too.
        return Ok((name == ("cf", "assert")).then(Vec::new));
    };
    if op.operands.iter().any(|&operand| e.values[operand].rank().is_none()) {
        return Ok(None);
    }
    let scalar = e.values[result].scalar().filter(|&scalar| scalar != Scalar::Index).unwrap_or(Scalar::I64);
    let result = match name {
        ("arith", "constant") | ("shape", "const_shape" | "const_size") => {
            constant(op, scalar).map(|data| e.known_constant(data))
        }
        ("arith" | "math", name) | ("shape", name @ ("add" | "mul" | "div" | "max" | "min")) => {
            arithmetic(e, name, op, scalar)?
        }
        (_, name) => sizes(e, name, op, scalar)?,
    };
    Ok(result.map(|result| vec![result]))
}

fn constant(op: &Operation, scalar: Scalar) -> Option<Elements> {
    let bits = match op.attribute("value").or(op.attribute("shape"))? {
        Attribute::Elements(data) if data.data().scalar() != Scalar::Index => return Some(data.clone()),
        Attribute::Elements(data) if data.is_splat() => {
            return Some(Elements::splat(data.shape(), data.data().clone().reinterpreted(Scalar::I64)));
        }
        Attribute::Elements(data) => return Some(data.to_tensor().reinterpreted(Scalar::I64).into()),
        Attribute::Float(bits, _) => *bits,
        other => other.as_integer()?.cast_unsigned(),
    };
    (!matches!(scalar, Scalar::Complex(_))).then(|| Tensor::from_bits(scalar, &[], [bits].into_iter()).into())
}

fn arithmetic(e: &mut Emitter, name: &str, op: &Operation, scalar: Scalar) -> Result<Option<Value>> {
    const INTEGER_ORDERS: [&str; 6] = ["EQ", "NE", "LT", "LE", "GT", "GE"];
    const FLOAT_ORDERS: [&str; 7] = ["", "EQ", "GT", "GE", "LT", "LE", "NE"];
    let twin = match name {
        "addi" | "addf" | "add" => ADD,
        "subi" | "subf" => SUBTRACT,
        "muli" | "mulf" | "mul" => MULTIPLY,
        // The unsigned ones only ever see sizes.
        "divsi" | "divui" | "divf" | "div" => DIVIDE,
        "remsi" | "remui" | "remf" => REMAINDER,
        "maxsi" | "maxui" | "maximumf" | "max" => MAXIMUM,
        "minsi" | "minui" | "minimumf" | "min" => MINIMUM,
        "andi" => AND,
        "ori" => OR,
        "xori" => "stablehlo.xor",
        "powf" => "stablehlo.power",
        "negf" => "stablehlo.negate",
        "absf" | "absi" => "stablehlo.abs",
        "ceil" => "stablehlo.ceil",
        "floor" => "stablehlo.floor",
        "sqrt" => "stablehlo.sqrt",
        "rsqrt" => "stablehlo.rsqrt",
        "exp" => "stablehlo.exponential",
        "log" => "stablehlo.log",
        "tanh" => "stablehlo.tanh",
        "erf" => "chlo.erf",
        "floordivsi" => return operands(op).map(|[lhs, rhs]| Some(e.floor_divide(lhs, rhs))),
        "ceildivsi" | "ceildivui" => {
            let [lhs, rhs] = operands(op)?;
            let negated = e.unary("stablehlo.negate", lhs);
            let quotient = e.floor_divide(negated, rhs);
            return Ok(Some(e.unary("stablehlo.negate", quotient)));
        }
        "select" => return Ok(Some(operands(op).map(|[flag, on_true, on_false]| e.select(flag, on_true, on_false))?)),
        "cmpi" | "cmpf" => {
            let ([lhs, rhs], orders) =
                (operands(op)?, if name == "cmpi" { &INTEGER_ORDERS[..] } else { &FLOAT_ORDERS });
            let order = usize::try_from(op.required("predicate", Attribute::as_integer)?)
                .ok()
                .and_then(|number| orders.get(number));
            return Ok(order.filter(|order| !order.is_empty()).map(|order| e.compare(order, lhs, rhs)));
        }
        "extui" if e.scalar_of(operands::<1>(op)?[0]) != Scalar::Bool => return Ok(None),
        "index_cast" | "index_castui" | "extsi" | "extui" | "trunci" | "extf" | "truncf" | "sitofp" | "fptosi" => {
            return Ok(Some(e.cast(operands::<1>(op)?[0], scalar)));
        }
        _ => return Ok(None),
    };
    let ty = e.ty(*op.operands.first().ok_or_else(|| op.error("has no operands"))?);
    Ok(Some(e.op(twin, &op.operands, ty)))
}

fn sizes(e: &mut Emitter, name: &str, op: &Operation, scalar: Scalar) -> Result<Option<Value>> {
    let Some(&first) = op.operands.first() else { return Ok(None) };
    let lists = |e: &Emitter| op.operands.iter().map(|&operand| e.contents(op, operand)).collect::<Result<Vec<_>>>();
    let pick = |e: &Emitter, sizes: Vec<Size>| -> Result<Size> {
        let position = op.operands.get(1).map_or(Ok(0), |&position| e.integer(op, position))?;
        Ok(sizes[axis_in(op, position, sizes.len())?])
    };
    let size = match name {
        "cast" | "any" | "to_extent_tensor" | "from_extent_tensor" | "index_to_size" | "size_to_index" => {
            return Ok(Some(first));
        }
        "shape_of" => return Ok(Some(e.vector(&e.sizes(first), scalar))),
        "concat" => return Ok(Some(e.vector(&lists(e)?.concat(), scalar))),
        "broadcast" => {
            let common = lists(e)?.into_iter().fold(Vec::new(), |common, sizes| broadcast_sizes(e, common, sizes));
            return Ok(Some(e.vector(&common, scalar)));
        }
        "from_elements" | "from_extents" => {
            let parts: Vec<_> = op.operands.iter().map(|&part| e.unsqueeze(part, 0)).collect();
            let joined = e.join(op, &parts, 0)?;
            let shape = e.values[op.results[0]].shape().unwrap_or(vec![parts.len()]);
            return Ok(Some(e.reshape_to(joined, &shape.into_iter().map(Size::of).collect::<Vec<_>>())));
        }
        "extract" if e.rank(first) == 0 => return Ok(Some(first)),
        "extract" if e.rank(first) == 1 => return e.take(op, first, operands::<2>(op)?[1], 0, 0).map(Some),
        "reshape" => return Ok(Some(e.reshape_to(first, &e.contents(op, operands::<2>(op)?[1])?))),
        "collapse_shape" => {
            let first_sizes = e.sizes(first);
            let group =
                |group: &Attribute| group.as_axes()?.into_iter().map(|axis| first_sizes.get(axis).copied()).collect();
            let groups: Vec<Vec<_>> = op.required("reassociation", |groups| match groups {
                Attribute::Array(groups) => groups.iter().map(group).collect(),
                _ => None,
            })?;
            let sizes: Vec<_> = groups.iter().map(|group| e.product(group)).collect();
            return Ok(Some(e.reshape_to(first, &sizes)));
        }
        "dim" => pick(e, e.sizes(first))?,
        "get_extent" => pick(e, e.contents(op, first)?)?,
        "num_elements" => e.product(&e.contents(op, first)?),
        "rank" if op.name == "tensor.rank" => Size::of(e.rank(first)),
        "rank" => Size::of(e.contents(op, first)?.len()),
        _ => return Ok(None),
    };
    Ok(Some(e.size_value(size, scalar)))
}

fn broadcast_sizes(e: &mut Emitter, first: Vec<Size>, second: Vec<Size>) -> Vec<Size> {
    let (mut long, short) = if first.len() >= second.len() { (first, second) } else { (second, first) };
    for (size, &other) in long.iter_mut().rev().zip(short.iter().rev()) {
        *size = match (*size, other) {
            (size, Size::ONE) | (Size::ONE, size) | (size @ Size::Fixed(_), _) | (_, size @ Size::Fixed(_)) => size,
            (size, other) if size == other => size,
            (size, other) => e.choose("EQ", [size, Size::ONE], other, size),
        };
    }
    long
}
