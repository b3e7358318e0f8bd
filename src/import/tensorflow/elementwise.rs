//! Arithmetic, comparisons and activations.

use super::{float, one};
use crate::emitter::{ADD, AND, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, OR, REMAINDER, SUBTRACT, operands};
use crate::error::Result;
use crate::import::translate::Translation;
use crate::ir::{Operation, Scalar, Value};

#[rustfmt::skip]
const UNARY: &[(&str, &str)] = &[
    ("Abs", "stablehlo.abs"), ("Ceil", "stablehlo.ceil"), ("Cos", "stablehlo.cosine"), ("Exp", "stablehlo.exponential"),
    ("Expm1", "stablehlo.exponential_minus_one"), ("Floor", "stablehlo.floor"), ("Invert", "stablehlo.not"),
    ("Log", "stablehlo.log"), ("Log1p", "stablehlo.log_plus_one"), ("LogicalNot", "stablehlo.not"),
    ("Neg", "stablehlo.negate"), ("Rint", "stablehlo.round_nearest_even"), ("Round", "stablehlo.round_nearest_even"),
    ("Rsqrt", "stablehlo.rsqrt"), ("Sigmoid", "stablehlo.logistic"), ("Sign", "stablehlo.sign"),
    ("Sin", "stablehlo.sine"), ("Sqrt", "stablehlo.sqrt"), ("Tan", "stablehlo.tan"), ("Tanh", "stablehlo.tanh"),
    ("Acos", "chlo.acos"), ("Acosh", "chlo.acosh"), ("Asin", "chlo.asin"), ("Asinh", "chlo.asinh"), ("Atan", "chlo.atan"),
    ("Atanh", "chlo.atanh"), ("Cosh", "chlo.cosh"), ("Digamma", "chlo.digamma"), ("Erf", "chlo.erf"),
    ("Erfc", "chlo.erfc"), ("Erfinv", "chlo.erf_inv"), ("Lgamma", "chlo.lgamma"), ("Sinh", "chlo.sinh"),
];

#[rustfmt::skip]
const BINARY: &[(&str, &str)] = &[
    ("Add", ADD), ("AddV2", ADD), ("Sub", SUBTRACT), ("Mul", MULTIPLY), ("Div", DIVIDE), ("RealDiv", DIVIDE),
    ("Mod", REMAINDER), ("TruncateMod", REMAINDER), ("Maximum", MAXIMUM), ("Minimum", MINIMUM), ("LogicalAnd", AND),
    ("LogicalOr", OR), ("BitwiseAnd", AND), ("BitwiseOr", OR), ("BitwiseXor", "stablehlo.xor"),
    ("LeftShift", "stablehlo.shift_left"), ("Pow", "stablehlo.power"), ("Atan2", "stablehlo.atan2"),
];

const COMPARISONS: &[(&str, &str)] = &[
    ("Equal", "EQ"),
    ("NotEqual", "NE"),
    ("Less", "LT"),
    ("LessEqual", "LE"),
    ("Greater", "GT"),
    ("GreaterEqual", "GE"),
];

fn twin_in(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(known, _)| *known == name).map(|(_, twin)| *twin)
}

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    let result = match (name, &op.operands[..]) {
        ("AddN", &[first, ref rest @ ..]) => Some(rest.iter().fold(first, |sum, &term| e.combine(ADD, sum, term))),
        ("Select", &[flags, on_true, on_false]) if e.rank(flags) == 1 && e.rank(on_true) > 1 => {
            let flags = e.spread_along(flags, 0, on_true);
            Some(e.select(flags, on_true, on_false))
        }
        ("Select" | "SelectV2", _) => {
            let [flags, on_true, on_false] = e.aligned(operands(op)?);
            Some(e.select(flags, on_true, on_false))
        }
        ("ClipByValue", &[x, low, high]) => {
            let raised = e.combine(MAXIMUM, x, low);
            Some(e.combine(MINIMUM, raised, high))
        }
        (_, &[x]) => unary(e, name, op, x)?,
        (_, &[lhs, rhs]) => binary(e, name, [lhs, rhs]),
        _ => None,
    };
    result.map_or(Ok(None), one)
}

fn unary(e: &mut Emitter, name: &str, op: &Operation, x: Value) -> Result<Option<Value>> {
    const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
    const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
    Ok(Some(match name {
        "Round" if !e.values[x].is_float() => x,
        _ if let Some(twin) = twin_in(UNARY, name) => e.unary(twin, x),
        "Cast" | "ToBool" => {
            let ty = e.ty(op.results[0]);
            let Some(scalar) = ty.scalar().or(super::quantized::storage_of(&ty)) else { return Ok(None) };
            let x = super::quantized::stored(e, x);
            e.cast(x, scalar)
        }
        "Square" => e.binary(MULTIPLY, x, x),
        "Reciprocal" | "Inv" => {
            let one = e.filled_like(1.0, x);
            e.binary(DIVIDE, one, x)
        }
        "ZerosLike" => e.filled_like(0.0, x),
        "OnesLike" => e.filled_like(1.0, x),
        "IsNan" => e.compare("NE", x, x),
        "IsFinite" => {
            let ty = e.values[x].with_element(Scalar::Bool);
            e.op("stablehlo.is_finite", &[x], ty)
        }
        "IsInf" => {
            let magnitude = e.unary("stablehlo.abs", x);
            e.compare_with("EQ", magnitude, f64::INFINITY)
        }
        "Relu" => e.with_number(MAXIMUM, x, 0.0),
        "Relu6" => {
            let ([low, high], ty) = ([0.0, 6.0].map(|bound| e.number_like(bound, x)), e.ty(x));
            e.op("stablehlo.clamp", &[low, x, high], ty)
        }
        "LeakyRelu" => {
            let leaked = e.with_number(MULTIPLY, x, float(op, "alpha", 0.2)?);
            where_positive(e, x, leaked)
        }
        "Elu" => exponential_unit(e, x, 1.0),
        "Selu" => {
            let unscaled = exponential_unit(e, x, SELU_ALPHA);
            e.with_number(MULTIPLY, unscaled, SELU_SCALE)
        }
        // As max(x, 0) + log(1 + exp(-|x|)), which cannot overflow.
        "Softplus" => {
            let steps = ["stablehlo.abs", "stablehlo.negate", "stablehlo.exponential", "stablehlo.log_plus_one"];
            let bend = steps.into_iter().fold(x, |value, step| e.unary(step, value));
            let ramp = e.with_number(MAXIMUM, x, 0.0);
            e.binary(ADD, ramp, bend)
        }
        "Softsign" => {
            let magnitude = e.unary("stablehlo.abs", x);
            let divisor = e.with_number(ADD, magnitude, 1.0);
            e.binary(DIVIDE, x, divisor)
        }
        _ => return Ok(None),
    }))
}

fn where_positive(e: &mut Emitter, x: Value, otherwise: Value) -> Value {
    let is_positive = e.compare_with("GT", x, 0.0);
    e.select(is_positive, x, otherwise)
}

fn exponential_unit(e: &mut Emitter, x: Value, alpha: f64) -> Value {
    let curve = e.unary("stablehlo.exponential_minus_one", x);
    let scaled = e.with_number(MULTIPLY, curve, alpha);
    where_positive(e, x, scaled)
}

fn binary(e: &mut Emitter, name: &str, pair: [Value; 2]) -> Option<Value> {
    let apply: &dyn Fn(&mut Emitter, Value, Value) -> Value = match name {
        _ if let Some(twin) = twin_in(BINARY, name) => &move |e, x, y| e.binary(twin, x, y),
        _ if let Some(direction) = twin_in(COMPARISONS, name) => &move |e, x, y| e.compare(direction, x, y),
        "FloorDiv" => &|e, x, y| e.floor_divide(x, y),
        "FloorMod" => &|e, x, y| e.floor_remainder(x, y),
        "SquaredDifference" => &|e, x, y| {
            let difference = e.binary(SUBTRACT, x, y);
            e.binary(MULTIPLY, difference, difference)
        },
        "DivNoNan" => &|e, x, y| zero_where_zero(e, y, DIVIDE, [x, y]),
        "MulNoNan" => &|e, x, y| zero_where_zero(e, y, MULTIPLY, [x, y]),
        "Xdivy" => &|e, x, y| zero_where_zero(e, x, DIVIDE, [x, y]),
        "Xlogy" => &|e, x, y| {
            let logarithm = e.unary("stablehlo.log", y);
            zero_where_zero(e, x, MULTIPLY, [x, logarithm])
        },
        _ => return None,
    };
    let [x, y] = e.aligned(pair);
    Some(apply(e, x, y))
}

fn zero_where_zero(e: &mut Emitter, guard: Value, name: &'static str, [x, y]: [Value; 2]) -> Value {
    let (is_zero, result) = (e.compare_with("EQ", guard, 0.0), e.binary(name, x, y));
    e.select(is_zero, guard, result)
}
