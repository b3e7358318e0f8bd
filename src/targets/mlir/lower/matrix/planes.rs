//! One float row times packed codes, which are never expanded in memory.
//!
//! A plane holds the codes at one place of every group. The sum over the planes is elementwise, so a
//! compiler makes one loop of it that reads each byte once.

use super::packed::{PackedCodes, all_channels};
use crate::ir::{Attributes, Builder, DotDimensions, Scalar, Tensor, Type, Value};
use crate::model::units::marks::Step;
use crate::targets::mlir::lower::expansion::barrier;

/// Each row of a group is several operations, so longer groups take too long to compile.
pub const LONGEST_GROUP: usize = 128;

/// The `[1, channels]` sums of `row`, in steps of each channel's scale. `marks` are the unit's.
pub fn emit_sums(builder: &mut Builder, row: Value, narrow: &PackedCodes, marks: Attributes) -> Value {
    let [groups, rows, channels] = narrow.sizes();
    let row = barrier(builder, row);
    if let Some(marked) = builder.last_mut() {
        marked.attributes = marks;
    }
    let inputs = builder.reshape(row, &[groups, rows]);
    let packed = builder.constant(narrow.packed.clone());
    let packed = barrier(builder, packed);

    let mut sums = None;
    narrow.planes.emit_rows(builder, packed, |builder, column, codes| {
        let factors = builder.slice(inputs, &[0, column], &[groups, column + 1], &[1, 1]);
        let factors = builder.broadcast(factors, &[0, 1], &[groups, channels]);
        let codes = builder.convert(codes, Scalar::F32);
        let products = builder.binary("stablehlo.multiply", codes, factors);
        sums = Some(sums.map_or(products, |sums| builder.binary("stablehlo.add", sums, products)));
    });
    let mut sums = sums.expect("a group has rows");

    if let Some(zero_points) = narrow.emit_zero_points(builder, &mut all_channels) {
        let totals = builder.reduce("stablehlo.add", inputs, 0.0, &[1]);
        let totals = barrier(builder, totals);
        let totals = builder.broadcast(totals, &[0], &[groups, channels]);
        let zero_points = barrier(builder, zero_points);
        let zero_points = builder.convert(zero_points, Scalar::F32);
        let excess = builder.binary("stablehlo.multiply", zero_points, totals);
        sums = builder.binary("stablehlo.subtract", sums, excess);
    }
    if let Some(ratios) = &narrow.ratios {
        let ratios = ratios.emit(builder, &mut all_channels);
        sums = builder.binary("stablehlo.multiply", sums, ratios);
    }
    emit_sum_of_groups(builder, sums, groups, channels)
}

/// As a dot, since XLA would fuse the planes into a reduction and lose their vectors.
fn emit_sum_of_groups(builder: &mut Builder, sums: Value, groups: usize, channels: usize) -> Value {
    let ones = builder.constant(Tensor::new(&[1, groups], vec![1f32; groups]));
    let operands = [barrier(builder, ones), barrier(builder, sums)];
    let dot = DotDimensions { contracting: [vec![1], vec![0]], ..DotDimensions::default() };
    let attributes = [("dot_dimension_numbers", dot.to_attribute())];
    let total =
        builder.op_with("stablehlo.dot_general", &operands, Type::tensor(&[1, channels], Scalar::F32), attributes);
    Step::Layout.mark(builder);
    total
}
