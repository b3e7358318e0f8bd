//! `GridSample`: an image read at places that the model computes, as deformable attention and optical flow do.

use quantize_base::error::Result;
use quantize_emitter::{ADD, Emitter, Expression, REMAINDER, Size, of};
use quantize_ir::{Scalar, Value};

use super::Rule::One;
use super::elementwise::{ABS, FLOOR, ROUND, widened};
use super::indexing::dimensions;
use super::movement::{move_axis, split_into};
use super::resize::{cubic, triangle};
use super::{Node, Rules};

pub const RULES: Rules = &[("GridSample", One(grid_sample))];

/// A neighbour along one axis.
#[derive(Clone, Copy)]
struct Tap {
    index: Value,
    weight: Value,
}

fn grid_sample(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (input, rank) = node.ranked(e, 0, 3..=5).map(|input| (input, e.rank(input)))?;
    let (grid, last) = (node.ranked(e, 1, rank..=rank)?, rank - 1);
    let (x, sizes) = (widened(e, input), e.sizes(input));
    let (pixels, grid) = (move_axis(e, x, 1, last), e.convert(grid, e.scalar_of(x)));

    // The grid lists the last axis first.
    let coordinates = split_into(e, node, grid, last, &vec![Size::ONE; rank - 2])?;
    let mut corners = vec![Vec::new()];
    for (&coordinate, &size) in coordinates.iter().rev().zip(&sizes[2..]) {
        let taps = taps(e, node, coordinate, size)?;
        corners =
            corners.iter().flat_map(|corner| taps.iter().map(move |&tap| [&corner[..], &[tap]].concat())).collect();
    }
    let mut terms = Vec::new();
    for corner in corners {
        let places = e.join(&node.op, &corner.iter().map(|tap: &Tap| tap.index).collect::<Vec<_>>(), last)?;
        let dimensions = dimensions(e, pixels, places, 1);
        let found = e.gather(pixels, places, &dimensions);
        let weight = corner[1..].iter().fold(of(corner[0].weight), |weight, tap| weight * tap.weight);
        terms.push(e.compute(of(found) * weight));
    }
    let sum = terms[1..].iter().fold(terms[0], |sum, &term| e.binary(ADD, sum, term));
    let result = move_axis(e, sum, last, 1);
    Ok(e.convert(result, e.scalar_of(input)))
}

/// `coordinate` goes from -1 to 1 over an axis of this `size`.
fn taps(e: &mut Emitter, node: &Node, coordinate: Value, size: Size) -> Result<Vec<Tap>> {
    let (size, padding) = (e.size_value(size, e.scalar_of(coordinate)), node.text("padding_mode", "zeros"));
    if !matches!(padding, "zeros" | "border" | "reflection") {
        return Err(node.unknown("padding_mode"));
    }
    let margin = if node.flag("align_corners") { 0.0 } else { 0.5 };
    let span = e.compute(of(size) - (1.0 - 2.0 * margin));
    let inside = |e: &mut Emitter, mut place: Expression| {
        if padding == "reflection" {
            let period = e.compute((of(span) * 2.0).max(1.0));
            let phase = e.compute((place + margin).then(ABS).with(REMAINDER, period));
            place = of(phase).min(of(period) - phase) - margin;
        }
        e.compute(place.min(of(size) - 1.0).max(0.0))
    };
    let mut place = e.compute((of(coordinate) + 1.0) * 0.5 * span - margin);
    let mode = node.text("mode", "linear");
    if padding != "zeros" && mode != "cubic" {
        place = inside(e, of(place));
    }
    let (rounding, offsets) = match mode {
        "nearest" => (ROUND, 0..=0),
        "linear" => (FLOOR, 0..=1),
        "cubic" => (FLOOR, -1..=2),
        _ => return Err(node.unknown("mode")),
    };
    let (first, mut taps) = (e.unary(rounding, place), Vec::new());
    for offset in offsets {
        let pixel = e.with_number(ADD, first, offset.into());
        let (distance, index) = (e.compute((of(pixel) - place).then(ABS)), inside(e, of(pixel)));
        let mut weight = match mode {
            "nearest" => of(e.filled_like(1.0, place)),
            "linear" => triangle(of(distance)),
            _ => cubic(distance, -0.75),
        };
        if padding == "zeros" {
            weight = of(pixel).is("EQ", index).select(weight, 0.0);
        }
        taps.push(Tap { index: e.convert(index, Scalar::I32), weight: e.compute(weight) });
    }
    Ok(taps)
}
