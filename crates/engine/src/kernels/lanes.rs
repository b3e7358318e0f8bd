//! The instructions of an elementwise chain. Each makes one pass over a tile of 32-bit lanes,
//! which hold `f32`, or the bits of `i32` for integers and booleans.

use half::slice::HalfFloatSliceExt;

use super::math;
use super::simd::Vector;
use quantize_ir::{FloatKind, Scalar};

/// Tiles are a whole number of blocks. An operand of one block repeats.
pub const BLOCK: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    #[inline(always)]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Lane {
    Copy,
    Add,
    Subtract,
    Multiply,
    Divide,
    Maximum,
    Minimum,
    /// `a * b + c`, rounded twice as the two operations are.
    MultiplyAdd,
    /// The same, rounded once.
    FusedMultiplyAdd,
    /// Starts from `a`, and for each term multiplies by `b` and adds it.
    Polynomial(Vec<f32>),
    Clamp,
    Negate,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    RoundEven,
    Exp,
    Exp2,
    Log,
    Log2,
    Tanh,
    Logistic,
    Erf,
    Erfc,
    Power,
    /// Any other function, one lane at a time.
    Call(fn(f64, f64) -> f64),
    Compare(Comparison),
    Select,
    /// Rounds to `bf16` or `f16`.
    Narrow(FloatKind),
    /// Of a value, a zero point and a scale.
    Quantize(i32, i32),
    Dequantize,
    /// Rounds towards zero, and saturates at these bounds.
    ToInteger(i32, i32),
    ToFloat,
    AddIntegers,
    SubtractIntegers,
    MultiplyIntegers,
    MaximumIntegers,
    MinimumIntegers,
    CompareIntegers(Comparison),
    And,
    Or,
    Xor,
    Not,
    /// Keeps the low bits that a narrow integer type has.
    Wrap(Scalar),
}

#[inline(always)]
fn int(lane: f32) -> i32 {
    lane.to_bits() as i32
}

#[inline(always)]
fn lane(integer: impl Into<i32>) -> f32 {
    f32::from_bits(integer.into() as u32)
}

/// IEEE 754's maximum: a NaN wins, and +0 is above -0.
#[inline(always)]
fn maximum(a: f32, b: f32) -> f32 {
    let (one, another) = (if a > b { a } else { b }, if b > a { b } else { a });
    if one == another { lane(int(one) & int(another)) } else { f32::NAN }
}

#[inline(always)]
fn minimum(a: f32, b: f32) -> f32 {
    let (one, another) = (if a < b { a } else { b }, if b < a { b } else { a });
    if one == another { lane(int(one) | int(another)) } else { f32::NAN }
}

/// `x as i32` within bounds, in a form that has vector instructions.
#[inline(always)]
fn saturated(x: f32, least: i32, greatest: i32) -> i32 {
    const BELOW_OVERFLOW: f32 = 2_147_483_520.0;
    let (low, high) = (least as f32, (greatest as f32).min(BELOW_OVERFLOW));
    let number = if x.is_nan() { 0.0 } else { x };
    let above = if number > low { number } else { low };
    // SAFETY: the value is between two numbers that `i32` holds.
    let integer = unsafe { (if above < high { above } else { high }).to_int_unchecked() };
    if x > high { greatest } else { integer }
}

#[inline(always)]
fn to_bf16(x: f32) -> f32 {
    let rounded = x.to_bits().wrapping_add(0x7FFF + (x.to_bits() >> 16 & 1)) & 0xFFFF_0000;
    if x.is_nan() { f32::NAN } else { f32::from_bits(rounded) }
}

/// Fills `target` from the operands that `instruction` has.
#[inline(always)]
pub fn apply<V: Vector>(instruction: &Lane, [a, b, c]: [&[f32]; 3], target: &mut [f32]) {
    // These are macros because a closure would not be compiled for the instructions of `V`.
    macro_rules! each {
        (|$x:ident| $lane:expr) => {{
            for (result, &$x) in target.iter_mut().zip(a) {
                *result = $lane;
            }
            if a.len() < target.len() {
                let repeated = target[0];
                target.fill(repeated);
            }
        }};
        (|$($x:ident in $operand:ident),*| $lane:expr) => {{
            $(assert!($operand.len() == BLOCK || $operand.len() == target.len());)*
            $(let mut $operand = ($operand.as_ptr(), if $operand.len() == BLOCK { 0 } else { BLOCK });)*
            for block in target.as_chunks_mut::<BLOCK>().0 {
                $(let place = $operand.0;
                $operand.0 = place.wrapping_add($operand.1);
                // SAFETY: the operand is as long as the target, or is one block and stays in place.
                let $operand = unsafe { *place.cast::<[f32; BLOCK]>() };)*
                for position in 0..BLOCK {
                    $(let $x = $operand[position];)*
                    block[position] = $lane;
                }
            }
        }};
    }
    macro_rules! compare {
        ($comparison:expr, $read:path, $($case:ident)*) => {
            match $comparison {
                $(Comparison::$case => each!(|x in a, y in b| lane(Comparison::$case.holds($read(x), $read(y)))),)*
            }
        };
        ($comparison:expr, $read:path) => {
            compare!($comparison, $read, Equal NotEqual Less LessOrEqual Greater GreaterOrEqual)
        };
    }
    match *instruction {
        Lane::Copy => each!(|x| x),
        Lane::Add => each!(|x in a, y in b| x + y),
        Lane::Subtract => each!(|x in a, y in b| x - y),
        Lane::Multiply => each!(|x in a, y in b| x * y),
        Lane::Divide => each!(|x in a, y in b| x / y),
        Lane::Maximum => each!(|x in a, y in b| maximum(x, y)),
        Lane::Minimum => each!(|x in a, y in b| minimum(x, y)),
        Lane::MultiplyAdd => each!(|x in a, y in b, z in c| x * y + z),
        Lane::FusedMultiplyAdd => each!(|x in a, y in b, z in c| x.mul_add(y, z)),
        Lane::Polynomial(ref terms) => polynomial::<V>(terms, a, b, target),
        Lane::Clamp => each!(|low in a, x in b, high in c| minimum(maximum(x, low), high)),
        Lane::Negate => each!(|x| -x),
        Lane::Abs => each!(|x| x.abs()),
        Lane::Sqrt => each!(|x| x.sqrt()),
        Lane::Floor => each!(|x| x.floor()),
        Lane::Ceil => each!(|x| x.ceil()),
        Lane::RoundEven => each!(|x| x.round_ties_even()),
        Lane::Exp => each!(|x| math::exp::<V>(x)),
        Lane::Log => each!(|x| math::log::<V>(x)),
        Lane::Exp2 => each!(|x| math::exp2::<V>(x)),
        Lane::Log2 => each!(|x| math::log2::<V>(x)),
        Lane::Tanh => each!(|x| math::tanh::<V>(x)),
        Lane::Logistic => each!(|x| math::logistic::<V>(x)),
        Lane::Erf => each!(|x| math::erf::<V>(x)),
        Lane::Erfc => each!(|x| math::erfc::<V>(x)),
        Lane::Power if b.iter().all(|&y| y == 2.0) => each!(|x| x * x),
        Lane::Power if b.iter().all(|&y| y == 3.0) => each!(|x| math::cube(x)),
        Lane::Power => each!(|x in a, y in b| math::power(x, y)),
        Lane::Call(function) => each!(|x in a, y in b| function(x.into(), y.into()) as f32),
        Lane::Compare(comparison) => compare!(comparison, f32::from),
        Lane::Select => each!(|flag in a, x in b, y in c| if int(flag) != 0 { x } else { y }),
        Lane::Narrow(FloatKind::BF16) => each!(|x| to_bf16(x)),
        Lane::Narrow(_) => {
            let mut halves = [half::f16::ZERO; BLOCK];
            for (block, source) in target.chunks_mut(BLOCK).zip(a.chunks(BLOCK).cycle()) {
                halves.convert_from_f32_slice(source);
                halves.convert_to_f32_slice(block);
            }
        }
        Lane::Quantize(least, greatest) => {
            each!(|x in a, zero in b, scale in c| lane(saturated((x / scale + zero).round_ties_even(), least, greatest)));
        }
        Lane::Dequantize => each!(|x in a, zero in b, scale in c| (int(x) as f32 - zero) * scale),
        Lane::ToInteger(least, greatest) => each!(|x| lane(saturated(x, least, greatest))),
        Lane::ToFloat => each!(|x| int(x) as f32),
        Lane::AddIntegers => each!(|x in a, y in b| lane(int(x).wrapping_add(int(y)))),
        Lane::SubtractIntegers => each!(|x in a, y in b| lane(int(x).wrapping_sub(int(y)))),
        Lane::MultiplyIntegers => each!(|x in a, y in b| lane(int(x).wrapping_mul(int(y)))),
        Lane::MaximumIntegers => each!(|x in a, y in b| lane(int(x).max(int(y)))),
        Lane::MinimumIntegers => each!(|x in a, y in b| lane(int(x).min(int(y)))),
        Lane::CompareIntegers(comparison) => compare!(comparison, int),
        Lane::And => each!(|x in a, y in b| lane(int(x) & int(y))),
        Lane::Or => each!(|x in a, y in b| lane(int(x) | int(y))),
        Lane::Xor => each!(|x in a, y in b| lane(int(x) ^ int(y))),
        Lane::Not => each!(|x| lane(!int(x))),
        Lane::Wrap(scalar) => {
            let unused = 32 - scalar.bits();
            let kept = if scalar.is_unsigned() { (u32::MAX >> unused) as i32 } else { -1 };
            each!(|x| lane(int(x) << unused >> unused & kept));
        }
    }
}

#[inline(always)]
fn polynomial<V: Vector>(terms: &[f32], heads: &[f32], variables: &[f32], target: &mut [f32]) {
    /// Enough independent sums to hide the time that each step takes.
    const VECTORS: usize = 4;
    let last = target.len() - V::LANES;
    let [head_mask, variable_mask] =
        [heads, variables].map(|operand| if operand.len() == BLOCK { BLOCK - 1 } else { usize::MAX });
    for first in (0..target.len()).step_by(VECTORS * V::LANES) {
        let (mut sums, mut factors) = ([V::splat(0.0); VECTORS], [V::splat(0.0); VECTORS]);
        for vector in 0..VECTORS {
            let start = last.min(first + vector * V::LANES);
            (sums[vector], factors[vector]) =
                (V::read(&heads[start & head_mask..]), V::read(&variables[start & variable_mask..]));
        }
        for &term in terms {
            for vector in 0..VECTORS {
                sums[vector] = sums[vector].multiply(factors[vector]).add(V::splat(term));
            }
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            sum.write(&mut target[last.min(first + vector * V::LANES)..]);
        }
    }
}

/// Whether lanes hold every value of `scalar`.
pub fn holds(scalar: Scalar) -> bool {
    match scalar {
        Scalar::Float(kind) => matches!(kind, FloatKind::F32 | FloatKind::BF16 | FloatKind::F16),
        Scalar::Complex(_) => false,
        _ => scalar.bits() <= if scalar.is_unsigned() { 16 } else { 32 },
    }
}

/// Fills `lanes` with the elements of `source` that are `step` apart.
#[inline(always)]
pub fn load(scalar: Scalar, source: &[u8], step: usize, lanes: &mut [f32]) {
    macro_rules! each {
        (|$x:ident: $stored:ty| $lane:expr) => {{
            let source: &[$stored] = bytemuck::cast_slice(source);
            if step == 0 {
                let $x = source[0];
                lanes.fill($lane);
            } else if step == 1 {
                for (result, &$x) in lanes.iter_mut().zip(source) {
                    *result = $lane;
                }
            } else {
                for (result, &$x) in lanes.iter_mut().zip(source.iter().step_by(step)) {
                    *result = $lane;
                }
            }
        }};
    }
    match (scalar, scalar.bytes(), scalar.is_unsigned()) {
        (_, 4, _) => each!(|x: f32| x),
        (Scalar::Float(FloatKind::BF16), ..) => each!(|x: u16| f32::from_bits(u32::from(x) << 16)),
        (Scalar::Float(_), ..) if step == 1 => {
            bytemuck::cast_slice::<_, half::f16>(source)[..lanes.len()].convert_to_f32_slice(lanes)
        }
        (Scalar::Float(_), ..) => each!(|x: half::f16| x.to_f32()),
        (_, 2, true) => each!(|x: u16| lane(x)),
        (_, 2, false) => each!(|x: i16| lane(x)),
        (_, _, true) => each!(|x: u8| lane(x)),
        (_, _, false) => each!(|x: i8| lane(x)),
    }
}

/// Fills `target` from `lanes`, which hold values of `scalar`.
#[inline(always)]
pub fn store(scalar: Scalar, lanes: &[f32], target: &mut [u8]) {
    macro_rules! each {
        (|$x:ident| $element:expr) => {
            for (result, &$x) in bytemuck::cast_slice_mut(target).iter_mut().zip(lanes) {
                *result = $element;
            }
        };
    }
    match (scalar, scalar.bytes()) {
        (_, 4) => each!(|x| x),
        (Scalar::Float(FloatKind::BF16), _) => each!(|x| (x.to_bits() >> 16) as u16),
        (Scalar::Float(_), _) => {
            let count = target.len() / 2;
            bytemuck::cast_slice_mut::<_, half::f16>(target).convert_from_f32_slice(&lanes[..count]);
        }
        (_, 2) => each!(|x| x.to_bits() as u16),
        _ => each!(|x| x.to_bits() as u8),
    }
}
