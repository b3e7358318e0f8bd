//! Emits StableHLO for operations of richer dialects, with sizes that may be known only at run time.

mod algebra;
mod contraction;
mod expression;
mod indexing;
pub mod layers;
pub mod movement;
pub mod reductions;
mod shapes;
mod sizes;
mod tracking;
mod windows;

use std::collections::{BTreeSet, HashMap};
use std::ops::{Deref, DerefMut};

pub use expression::{Expression, of};
pub use sizes::{Size, fixed};
pub use windows::WindowReduction;

use quantize_base::error::Result;
use quantize_ir::{Builder, Elements, Operation, Scalar, Tensor, Type, Value};

pub const ADD: &str = "stablehlo.add";
pub const SUBTRACT: &str = "stablehlo.subtract";
pub const MULTIPLY: &str = "stablehlo.multiply";
pub const DIVIDE: &str = "stablehlo.divide";
pub const REMAINDER: &str = "stablehlo.remainder";
pub const MAXIMUM: &str = "stablehlo.maximum";
pub const MINIMUM: &str = "stablehlo.minimum";
pub const AND: &str = "stablehlo.and";
pub const OR: &str = "stablehlo.or";

/// Tensors up to this length may hold shapes, axes or paddings.
pub const LONGEST_LIST: usize = 64;

/// What is known about the values emitted so far.
#[derive(Default)]
pub struct Facts {
    /// What stands for each value of the source.
    pub renamed: HashMap<Value, Value>,
    pub constants: HashMap<Value, Elements>,
    /// The names of the TensorFlow operations that had to stay as they are.
    pub unknown: BTreeSet<String>,
    /// The elements of short integer tensors that are made of sizes.
    contents: HashMap<Value, Vec<Size>>,
    /// Where sizes are tracked: their formulas, and the sizes of each value that has open ones.
    algebra: Option<algebra::Algebra>,
    sizes: HashMap<Value, Vec<Size>>,
}

pub struct Emitter<'a> {
    pub builder: Builder<'a>,
    pub facts: &'a mut Facts,
}

impl<'a> Deref for Emitter<'a> {
    type Target = Builder<'a>;

    fn deref(&self) -> &Builder<'a> {
        &self.builder
    }
}

impl DerefMut for Emitter<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}

pub fn operands<const N: usize>(op: &Operation) -> Result<[Value; N]> {
    op.operands[..].try_into().map_err(|_| op.error(format!("has {} operands in place of {N}", op.operands.len())))
}

/// An axis of a tensor of this `rank`; a negative one counts from the end.
pub fn axis_in(op: &Operation, axis: i64, rank: usize) -> Result<usize> {
    let counted = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
    counted
        .ok()
        .filter(|&axis| axis < rank)
        .ok_or_else(|| op.error(format!("names axis {axis}, but the rank is {rank}")))
}

impl Emitter<'_> {
    pub fn rank(&self, value: Value) -> usize {
        self.values[value].rank().unwrap_or(0)
    }

    pub fn scalar_of(&self, value: Value) -> Scalar {
        self.values[value].scalar().unwrap_or(Scalar::F32)
    }

    /// A constant that later operations can read.
    pub fn known_constant(&mut self, data: impl Into<Elements>) -> Value {
        let data = data.into();
        let value = self.constant(data.clone());
        self.facts.constants.insert(value, data);
        value
    }

    /// The data of a constant that is short or stored in full.
    pub fn data_of(&self, value: Value) -> Option<Tensor> {
        let elements = self.facts.constants.get(&value)?;
        (!elements.is_splat() || elements.len() <= 1 << 16).then(|| elements.to_tensor())
    }

    /// `number` as a tensor of rank 0, of the type of the elements of `like`.
    pub fn number_like(&mut self, number: f64, like: Value) -> Value {
        let scalar = self.scalar_of(like);
        self.scalar(scalar, number)
    }

    /// `number` in the shape and type of `like`.
    pub fn filled_like(&mut self, number: f64, like: Value) -> Value {
        let (number, sizes) = (self.number_like(number, like), self.sizes(like));
        self.spread(number, &[], &sizes)
    }

    /// `value` combined with one number.
    pub fn with_number(&mut self, name: &'static str, value: Value, number: f64) -> Value {
        let number = self.filled_like(number, value);
        self.binary(name, value, number)
    }

    pub fn compare_with(&mut self, direction: &str, value: Value, number: f64) -> Value {
        let number = self.filled_like(number, value);
        self.compare(direction, value, number)
    }

    /// A binary operation that broadcasts as NumPy does.
    pub fn combine(&mut self, name: &'static str, lhs: Value, rhs: Value) -> Value {
        let [lhs, rhs] = self.aligned([lhs, rhs]);
        self.binary(name, lhs, rhs)
    }

    /// The remainder that has the sign of the divisor, as in Python.
    pub fn floor_remainder(&mut self, lhs: Value, rhs: Value) -> Value {
        let remainder = self.binary(REMAINDER, lhs, rhs);
        let [is_negative, is_divisor_negative] = [remainder, rhs].map(|value| self.compare_with("LT", value, 0.0));
        let signs_differ = self.binary("stablehlo.xor", is_negative, is_divisor_negative);
        let is_inexact = self.compare_with("NE", remainder, 0.0);
        let (wraps, wrapped) = (self.binary(AND, signs_differ, is_inexact), self.binary(ADD, remainder, rhs));
        self.select(wraps, wrapped, remainder)
    }

    pub fn floor_divide(&mut self, lhs: Value, rhs: Value) -> Value {
        if self.values[lhs].is_float() {
            let quotient = self.binary(DIVIDE, lhs, rhs);
            return self.unary("stablehlo.floor", quotient);
        }
        let remainder = self.floor_remainder(lhs, rhs);
        let multiple = self.binary(SUBTRACT, lhs, remainder);
        self.binary(DIVIDE, multiple, rhs)
    }

    /// Converts as [`Builder::convert`] does, and keeps track of sizes.
    pub fn cast(&mut self, value: Value, scalar: Scalar) -> Value {
        let result = self.convert(value, scalar);
        if scalar.is_integer() && scalar.bits() >= 32 {
            self.carry_contents(value, result);
        }
        result
    }

    /// The same data under a type with other dynamic axes.
    pub fn retyped(&mut self, value: Value, ty: &Type) -> Value {
        if self.values[value] == *ty { value } else { self.op("stablehlo.convert", &[value], ty.clone()) }
    }

    /// A constant in place of a list of sizes that all turn out to be known.
    pub fn settled(&mut self, value: Value) -> Value {
        let known: Option<Vec<_>> =
            self.known_contents(value).and_then(|sizes| sizes.into_iter().map(Size::fixed).collect());
        match known.zip(self.values[value].shape()) {
            Some((known, shape)) if !self.facts.constants.contains_key(&value) => self.known_constant(
                Tensor::from_bits(self.scalar_of(value), &shape, known.into_iter().map(i64::cast_unsigned)),
            ),
            _ => value,
        }
    }
}
