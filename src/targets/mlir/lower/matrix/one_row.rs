//! One float row times bytes, in the one form for which XLA widens the bytes as it reads them.

use crate::ir::{Builder, DotDimensions, Operation, Scalar, Tensor, Type, Value};
use crate::model::units::marks::Step;
use crate::targets::mlir::lower::contraction::drop_float_attributes;
use crate::targets::mlir::lower::expansion::barrier;
use crate::targets::mlir::lower::stored::emit_retyped;

/// XLA fuses nothing into a dot whose row takes 16 kB or more, so a longer one is cut into parts.
const MOST_TERMS: usize = 4095;

/// The `[1, channels]` sums of `row` with `[channels, terms]` codes.
pub fn emit_sums(builder: &mut Builder, mut op: Operation, row: Value, codes: &Tensor) -> Value {
    let (channels, terms) = (codes.shape()[0], codes.shape()[1]);
    let row = emit_unfusable(builder, row);
    let stored = builder.constant(codes.clone());
    let stored = barrier(builder, stored);
    let dot = DotDimensions { contracting: [vec![1], vec![0]], ..DotDimensions::default() }.to_attribute();
    let ty = Type::tensor(&[1, channels], Scalar::F32);
    op.name = "stablehlo.dot_general".into();
    op.set("dot_dimension_numbers", dot.clone());
    drop_float_attributes(&mut op);

    let length = terms.div_ceil(terms.div_ceil(MOST_TERMS));
    let operands = emit_part(builder, row, stored, 0..length);
    let mut sums = emit_retyped(builder, op, &operands, ty.clone());
    for start in (length..terms).step_by(length) {
        let operands = emit_part(builder, row, stored, start..terms.min(start + length));
        let more =
            builder.op_with("stablehlo.dot_general", &operands, ty.clone(), [("dot_dimension_numbers", dot.clone())]);
        Step::Layout.mark(builder);
        sums = builder.binary("stablehlo.add", sums, more);
    }
    sums
}

/// XLA would fuse what computes the row into the dot too, and compute it again for each channel. No barrier
/// stops that, but a division does. This one is by 1.
fn emit_unfusable(builder: &mut Builder, row: Value) -> Value {
    let magnitudes = builder.unary("stablehlo.abs", row);
    let magnitudes = barrier(builder, magnitudes);
    let [zeros, ones, twos] = [0.0, 1.0, 2.0].map(|number| builder.splat_like(number, row));
    let never = builder.compare("LT", magnitudes, zeros);
    let divisors = builder.select(never, twos, ones);
    let same = builder.binary("stablehlo.divide", row, divisors);
    Step::Layout.mark(builder);
    same
}

fn emit_part(builder: &mut Builder, row: Value, stored: Value, terms: std::ops::Range<usize>) -> [Value; 2] {
    let part = builder.slice(row, &[0, terms.start], &[1, terms.end], &[1, 1]);
    if part != row {
        Step::Layout.mark(builder);
    }
    let channels = builder.dims(stored)[0].unwrap_or(0);
    let codes = builder.slice(stored, &[0, terms.start], &[channels, terms.end], &[1, 1]);
    let weights = builder.convert(codes, Scalar::F32);
    [part, builder.transpose(weights, &[1, 0])]
}
