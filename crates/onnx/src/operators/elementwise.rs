//! Arithmetic, logic and casts.

use quantize_base::error::Result;
use quantize_emitter::reductions::extremes;
use quantize_emitter::{ADD, AND, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, OR, REMAINDER, SUBTRACT, of};
use quantize_ir::{FloatKind, Scalar, Tensor, Value};

use super::Rule::{Many, One};
use super::{Node, Rules};

pub const TANH: &str = "stablehlo.tanh";
pub const ABS: &str = "stablehlo.abs";
pub const EXP: &str = "stablehlo.exponential";
pub const LOG: &str = "stablehlo.log";
pub const SQRT: &str = "stablehlo.sqrt";
pub const FLOOR: &str = "stablehlo.floor";
pub const CEIL: &str = "stablehlo.ceil";
pub const ROUND: &str = "stablehlo.round_nearest_even";
pub const POWER: &str = "stablehlo.power";
pub const EXP_MINUS_ONE: &str = "stablehlo.exponential_minus_one";
pub const LOG_PLUS_ONE: &str = "stablehlo.log_plus_one";

macro_rules! unary {
    ($name:expr) => {
        One(|e, node| Ok(e.unary($name, node.input(0)?)))
    };
}

/// For any number of inputs, taken from the left.
macro_rules! binary {
    ($name:expr) => {
        One(|e, node| combined(e, node, $name))
    };
}

macro_rules! comparison {
    ($direction:expr) => {
        One(|e, node| Ok(e.compute(of(node.input(0)?).is($direction, node.input(1)?))))
    };
}

pub const RULES: Rules = &[
    ("Abs", unary!(ABS)),
    ("Neg", unary!("stablehlo.negate")),
    ("Sign", unary!("stablehlo.sign")),
    ("Floor", unary!(FLOOR)),
    ("Ceil", unary!(CEIL)),
    ("Round", unary!(ROUND)),
    ("Sqrt", unary!(SQRT)),
    ("Exp", unary!(EXP)),
    ("Expm1", unary!(EXP_MINUS_ONE)),
    ("Log", unary!(LOG)),
    ("Log1p", unary!(LOG_PLUS_ONE)),
    ("Erf", unary!("chlo.erf")),
    ("Sin", unary!("stablehlo.sine")),
    ("Cos", unary!("stablehlo.cosine")),
    ("Tan", unary!("stablehlo.tan")),
    ("Asin", unary!("chlo.asin")),
    ("Acos", unary!("chlo.acos")),
    ("Atan", unary!("chlo.atan")),
    ("Sinh", unary!("chlo.sinh")),
    ("Cosh", unary!("chlo.cosh")),
    ("Asinh", unary!("chlo.asinh")),
    ("Acosh", unary!("chlo.acosh")),
    ("Atanh", unary!("chlo.atanh")),
    ("Not BitwiseNot", unary!("stablehlo.not")),
    ("Add Sum", binary!(ADD)),
    ("Sub", binary!(SUBTRACT)),
    ("Mul", binary!(MULTIPLY)),
    ("Div", binary!(DIVIDE)),
    ("Max", binary!(MAXIMUM)),
    ("Min", binary!(MINIMUM)),
    ("And BitwiseAnd", binary!(AND)),
    ("Or BitwiseOr", binary!(OR)),
    ("Xor BitwiseXor", binary!("stablehlo.xor")),
    ("Equal", comparison!("EQ")),
    ("Less", comparison!("LT")),
    ("LessOrEqual", comparison!("LE")),
    ("Greater", comparison!("GT")),
    ("GreaterOrEqual", comparison!("GE")),
    ("Mean", One(|e, node| combined(e, node, ADD).map(|sum| e.compute(of(sum) / node.inputs.len() as f64)))),
    ("Reciprocal", One(|e, node| Ok(e.compute(of(1.0) / node.input(0)?)))),
    ("IsNaN", One(|e, node| node.input(0).map(|x| e.compare("NE", x, x)))),
    ("IsInf", One(is_infinite)),
    ("Where", One(|e, node| node.first().map(|[flags, a, b]| e.compute(of(flags).select(a, b))))),
    ("Pow", One(power)),
    ("Mod", One(modulo)),
    ("BitShift", One(shift)),
    ("Clip", One(clip)),
    ("Cast CastLike", One(cast)),
    ("Dropout", Many(dropout)),
];

fn combined(e: &mut Emitter, node: &Node, name: &'static str) -> Result<Value> {
    let inputs = node.all()?;
    Ok(inputs[1..].iter().fold(inputs[0], |result, &input| e.combine(name, result, input)))
}

fn is_infinite(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = e.convert(node.input(0)?, Scalar::F64);
    // Nothing equals NaN, so that stands for a sign which is not looked for.
    let [below, above] = [("detect_negative", f64::NEG_INFINITY), ("detect_positive", f64::INFINITY)]
        .map(|(name, infinity)| of(x).is("EQ", if node.int(name, 1) != 0 { infinity } else { f64::NAN }));
    Ok(e.compute(below | above))
}

fn power(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [x, exponent] = node.first()?;
    let number = e.data_of(exponent).filter(|data| data.len() == 1 && e.rank(exponent) <= e.rank(x));
    match number.map(|data| data.number_at(0)) {
        Some(2.0) => return Ok(e.compute(of(x) * x)),
        Some(3.0) => return Ok(e.compute(of(x) * x * x)),
        _ => {}
    }
    let scalar = e.scalar_of(x);
    let common = if scalar.is_integer() && e.values[exponent].is_float() { Scalar::F64 } else { scalar };
    let [x, exponent] = [x, exponent].map(|value| e.convert(value, common));
    let result = e.combine(POWER, x, exponent);
    Ok(e.convert(result, scalar))
}

fn modulo(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [x, divisor] = e.aligned(node.first()?);
    let truncates = node.flag("fmod") || e.scalar_of(x).is_unsigned();
    Ok(if truncates { e.binary(REMAINDER, x, divisor) } else { e.floor_remainder(x, divisor) })
}

fn shift(e: &mut Emitter, node: &Node) -> Result<Value> {
    let name = match node.text("direction", "") {
        "LEFT" => "stablehlo.shift_left",
        "RIGHT" if e.scalar_of(node.input(0)?).is_unsigned() => "stablehlo.shift_right_logical",
        "RIGHT" => "stablehlo.shift_right_arithmetic",
        _ => return Err(node.unknown("direction")),
    };
    combined(e, node, name)
}

fn clip(e: &mut Emitter, node: &Node) -> Result<Value> {
    let mut x = node.input(0)?;
    for (position, name) in [(1, MAXIMUM), (2, MINIMUM)] {
        if let Some(bound) = node.single(e, position)? {
            let bound = e.convert(bound, e.scalar_of(x));
            x = e.combine(name, x, bound);
        }
    }
    Ok(x)
}

/// `x` in `f32`, if it is a narrower float.
pub fn widened(e: &mut Emitter, x: Value) -> Value {
    if e.scalar_of(x).is_half() { e.convert(x, Scalar::F32) } else { x }
}

pub fn plus(e: &mut Emitter, x: Value, term: Option<Value>) -> Value {
    term.map_or(x, |term| e.combine(ADD, x, term))
}

pub fn times(e: &mut Emitter, x: Value, factor: f64) -> Value {
    if factor == 1.0 { x } else { e.with_number(MULTIPLY, x, factor) }
}

fn cast(e: &mut Emitter, node: &Node) -> Result<Value> {
    let scalar = node.optional(1).map(|like| e.scalar_of(like)).or(node.scalar("to")?);
    converted(e, node, node.input(0)?, scalar.ok_or_else(|| node.error("names no type"))?)
}

/// A float of 8 bits or fewer takes its largest value in place of an overflow, unless the node says otherwise.
pub fn converted(e: &mut Emitter, node: &Node, mut x: Value, scalar: Scalar) -> Result<Value> {
    match scalar {
        Scalar::Float(FloatKind::F8E8M0FNU) => return Err(node.unsupported("rounds to FLOAT8E8M0")),
        Scalar::Float(kind) if kind.bits() <= 8 && node.int("saturate", 1) != 0 => {
            x = e.convert(x, Scalar::F32);
            x = e.compute(of(x).max(-kind.largest()).min(kind.largest()));
        }
        // ONNX leaves it open what a number out of range becomes. Its reference gives zero.
        Scalar::Int(_, ..8) if e.values[x].is_float() => {
            let [lowest, highest] = extremes(scalar);
            x = e.compute((of(x).is("GE", lowest) & of(x).is("LE", highest)).select(x, 0.0));
        }
        _ => {}
    }
    Ok(e.cast(x, scalar))
}

fn dropout(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let is_zero = |data: Tensor| data.numbers().all(|number| number == 0.0);
    if !node.constant(e, 2)?.is_none_or(is_zero) && !node.constant(e, 1)?.is_some_and(is_zero) {
        return Err(node.unsupported("is in training mode").help("export the model in evaluation mode"));
    }
    let (x, kept) = (node.input(0)?, e.scalar(Scalar::Bool, 1.0));
    let sizes = e.sizes(x);
    Ok(vec![x, e.spread(kept, &[], &sizes)])
}
