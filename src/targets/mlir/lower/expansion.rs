//! Makes a compiler expand a stored weight at the right time. To move that time, we add a zero that it
//! cannot foresee.

use crate::ir::{Builder, DotDimensions, Elements, Scalar, Tensor, Type, Value};

/// When small codes become the wider numbers that a kernel takes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Expansion {
    /// Whenever the compiler likes, but in every call.
    #[default]
    InEachCall,
    /// Right before the use. Left alone, XLA expands all weights at the start of a call, and so holds them all.
    WithInput,
    AtLoad,
}

impl Expansion {
    /// `stored` is an integer constant that will grow to `expanded_bytes`, and `input` what it is multiplied by.
    pub fn apply(self, builder: &mut Builder, stored: Value, expanded_bytes: usize, input: Value) -> Value {
        match self {
            Self::InEachCall => barrier(builder, stored),
            Self::WithInput => {
                let (stored, first) = (barrier(builder, stored), first_element(builder, input));
                let first = builder.convert(first, Scalar::F32);
                let magnitude = builder.unary("stablehlo.abs", first);
                let magnitude = barrier(builder, magnitude);
                plus_one_if_negative(builder, stored, magnitude)
            }
            Self::AtLoad => {
                let ballast = emit_ballast(builder, expanded_bytes);
                plus_one_if_negative(builder, stored, ballast)
            }
        }
    }
}

pub fn barrier(builder: &mut Builder, value: Value) -> Value {
    builder.unary("stablehlo.optimization_barrier", value)
}

/// IREE computes a constant expression at load only if the result is no larger than the constants that it
/// is made from. This positive number is made from a constant of `bytes`, which takes no room in a file.
fn emit_ballast(builder: &mut Builder, bytes: usize) -> Value {
    let side = (bytes / size_of::<f32>()).isqrt().next_power_of_two() + 1;
    let mut ones = |shape: &[usize]| builder.constant(Elements::splat(shape, Tensor::new(&[], vec![1f32])));
    let operands = [ones(&[1, side]), ones(&[side, side])];
    let dot = DotDimensions { contracting: [vec![1], vec![0]], ..DotDimensions::default() };
    let attributes = [("dot_dimension_numbers", dot.to_attribute())];
    let sums = builder.op_with("stablehlo.dot_general", &operands, Type::tensor(&[1, side], Scalar::F32), attributes);
    first_element(builder, sums)
}

fn first_element(builder: &mut Builder, value: Value) -> Value {
    let rank = builder.dims(value).len();
    let first = builder.slice(value, &vec![0; rank], &vec![1; rank], &vec![1; rank]);
    builder.reshape(first, &[])
}

fn plus_one_if_negative(builder: &mut Builder, stored: Value, number: Value) -> Value {
    let zero = builder.scalar(Scalar::F32, 0.0);
    let is_negative = builder.compare("LT", number, zero);
    let addend = builder.convert(is_negative, builder.values[stored].scalar().unwrap_or(Scalar::I8));
    let addend = builder.broadcast_like(addend, &[], stored);
    builder.binary("stablehlo.add", stored, addend)
}
