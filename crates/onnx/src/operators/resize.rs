//! `Resize`, one axis at a time. Positions are computed in the module, so open sizes need no other path.

use quantize_base::error::Result;
use quantize_emitter::{ADD, DIVIDE, Emitter, Expression, MULTIPLY, Size, of};
use quantize_ir::{DotDimensions, Operation, Scalar, Value, other_axes};

use super::Rule::One;
use super::elementwise::{ABS, CEIL, FLOOR, widened};
use super::movement::move_axis;
use super::{Node, Rules};

pub const RULES: Rules = &[("Resize", One(resize))];

/// The widest filter, in pixels of the input.
const MOST_TAPS: f64 = 256.0;

/// The most pixels for which an interpolation is a product with a matrix.
const LARGEST_MATRIX: usize = 4096;

/// How one axis changes.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    from: Size,
    to: Size,
    /// `None` if it is `to / from`, and one of those is open.
    scale: Option<f64>,
    /// The part of the axis that `tf_crop_and_resize` reads.
    region: [f64; 2],
}

fn coordinate_mode<'a>(node: &Node<'a>) -> &'a str {
    node.text("coordinate_transformation_mode", "half_pixel")
}

fn resize(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (input, is_nearest) = (node.input(0)?, node.text("mode", "nearest") == "nearest");
    let crops = coordinate_mode(node) == "tf_crop_and_resize";
    let scalar = e.scalar_of(input);
    let mut x = match is_nearest {
        true => input,
        false if scalar.is_float() => widened(e, input),
        false => e.convert(input, Scalar::F32),
    };
    for stretch in stretches(e, node, input)? {
        let is_still = stretch.from == stretch.to && stretch.scale.is_none_or(|scale| scale == 1.0);
        if is_still && stretch.region == [0.0, 1.0] {
            continue;
        }
        if stretch.from == Size::ONE && !crops {
            let mut sizes = e.sizes(x);
            sizes[stretch.axis] = stretch.to;
            x = e.spread_last(x, &sizes);
            continue;
        }
        let places = places(e, node, stretch)?;
        x = if is_nearest { nearest(e, node, x, stretch, places)? } else { interpolated(e, node, x, stretch, places)? };
        if crops {
            let last = e.size_value(stretch.from, Scalar::F32);
            let is_outside = e.compute(of(places).is("LT", 0.0) | of(places).is("GT", of(last) - 1.0));
            let is_outside = e.spread_along(is_outside, stretch.axis, x);
            x = e.compute(of(is_outside).select(node.float("extrapolation_value", 0.0), x));
        }
    }
    Ok(e.convert(x, scalar))
}

fn stretches(e: &mut Emitter, node: &Node, x: Value) -> Result<Vec<Stretch>> {
    let input_sizes = e.sizes(x);
    let axes = node
        .ints("axes")
        .map_or(Ok((0..input_sizes.len()).collect()), |listed| node.axes(listed, input_sizes.len()))?;
    let floats = |e: &Emitter, position: usize, count: usize| match node.constant(e, position)? {
        Some(data) if data.len() == count => Ok(data.numbers().collect::<Vec<_>>()),
        _ => Err(node.error(format!("needs {count} numbers as its input {position}"))),
    };
    let mut stretches: Vec<_> = axes
        .iter()
        .map(|&axis| Stretch { axis, from: input_sizes[axis], to: input_sizes[axis], scale: None, region: [0.0, 1.0] })
        .collect();
    if coordinate_mode(node) == "tf_crop_and_resize" {
        let bounds = floats(e, 1, 2 * axes.len())?;
        for (position, stretch) in stretches.iter_mut().enumerate() {
            stretch.region = [bounds[position], bounds[position + axes.len()]];
        }
    }

    let Some(sizes) = node.optional(3).filter(|&sizes| e.values[sizes].element_count() != Some(0)) else {
        for (stretch, scale) in stretches.iter_mut().zip(floats(e, 2, axes.len())?) {
            (stretch.to, stretch.scale) = (scaled_size(e, node, stretch.from, scale)?, Some(scale));
        }
        return Ok(stretches);
    };
    for (stretch, size) in stretches.iter_mut().zip(e.list(&node.op, sizes, axes.len())?) {
        let ratio = e.calculate(DIVIDE, size, stretch.from).fixed().map(|ratio| ratio as f64);
        let fixed_ratio = size.fixed().zip(stretch.from.fixed()).map(|(to, from)| to as f64 / from as f64);
        (stretch.to, stretch.scale) = (size, fixed_ratio.or(ratio));
    }
    let pick: fn(f64, f64) -> f64 = match node.text("keep_aspect_ratio_policy", "stretch") {
        "stretch" => return Ok(stretches),
        "not_larger" => f64::min,
        "not_smaller" => f64::max,
        _ => return Err(node.unknown("keep_aspect_ratio_policy")),
    };
    let known: Option<Vec<_>> =
        stretches.iter().map(|stretch| stretch.scale.filter(|_| stretch.from.fixed().is_some())).collect();
    let scale = known.and_then(|scales| scales.into_iter().reduce(pick));
    let scale = scale.ok_or_else(|| node.unsupported("keeps the aspect ratio of sizes that are no constants"))?;
    for stretch in &mut stretches {
        let size = stretch.from.fixed().unwrap_or(0) as f64 * scale;
        (stretch.to, stretch.scale) = (Size::Fixed(size.round() as i64), Some(scale));
    }
    Ok(stretches)
}

fn scaled_size(e: &mut Emitter, node: &Node, size: Size, scale: f64) -> Result<Size> {
    Ok(match size {
        _ if !(scale > 0.0 && scale < 1e9) => return Err(node.error(format!("has the scale {scale}"))),
        Size::Fixed(size) => Size::Fixed((size as f32 * scale as f32) as i64),
        _ if scale.fract() == 0.0 => e.calculate(MULTIPLY, size, Size::Fixed(scale as i64)),
        _ => {
            let size = e.size_value(size, Scalar::F32);
            let scaled = e.with_number(MULTIPLY, size, scale);
            Size::Element(e.convert(scaled, Scalar::I32), 0)
        }
    })
}

/// Where each new pixel lies among the old ones.
fn places(e: &mut Emitter, node: &Node, stretch: Stretch) -> Result<Value> {
    let pixel = of(e.iota(stretch.to, Scalar::F32));
    let [from, to] = [stretch.from, stretch.to].map(|size| e.size_value(size, Scalar::F32));
    let scale = stretch.scale.map_or(of(to) / from, of);
    let centred = (pixel.clone() + 0.5) / scale.clone() - 0.5;
    let (last, steps) = (of(from) - 1.0, (of(to) - 1.0).max(1.0));
    let places = match coordinate_mode(node) {
        "half_pixel" => centred,
        "pytorch_half_pixel" => of(to).is("GT", 1.0).select(centred, 0.0),
        "half_pixel_symmetric" => centred + (of(from) - of(to) / scale) * 0.5,
        "tf_half_pixel_for_nn" => (pixel + 0.5) / scale,
        "asymmetric" => pixel / scale,
        "align_corners" => pixel * last / steps,
        "tf_crop_and_resize" => {
            let [start, end] = stretch.region;
            let spread = pixel * (end - start) * last.clone() / steps + last.clone() * start;
            of(to).is("GT", 1.0).select(spread, last * ((start + end) / 2.0))
        }
        _ => return Err(node.unknown("coordinate_transformation_mode")),
    };
    Ok(e.compute(places))
}

/// The pixels of `x` at whole `places`. Those beyond an edge are the one on it.
fn pixels_at(e: &mut Emitter, node: &Node, x: Value, stretch: Stretch, places: Expression) -> Result<Value> {
    let size = e.size_value(stretch.from, Scalar::F32);
    let inside = e.compute(places.min(of(size) - 1.0).max(0.0));
    let indices = e.convert(inside, Scalar::I32);
    e.take(&node.op, x, indices, stretch.axis, 0)
}

fn nearest(e: &mut Emitter, node: &Node, x: Value, stretch: Stretch, places: Value) -> Result<Value> {
    let rounding = node.text("nearest_mode", "round_prefer_floor");
    let repeats = match coordinate_mode(node) {
        "asymmetric" | "tf_half_pixel_for_nn" => rounding == "floor",
        "half_pixel" | "pytorch_half_pixel" | "half_pixel_symmetric" => rounding.starts_with("round_prefer"),
        _ => false,
    };
    if let Some(scale) = stretch.scale.filter(|scale| repeats && scale.fract() == 0.0) {
        let (mut sizes, axis) = (e.sizes(x), stretch.axis);
        sizes.insert(axis + 1, Size::Fixed(scale as i64));
        let copies = e.spread(x, &other_axes(sizes.len(), &[axis + 1]), &sizes);
        sizes.splice(axis..axis + 2, [stretch.to]);
        return Ok(e.reshape_to(copies, &sizes));
    }
    let whole = match rounding {
        "floor" => of(places).then(FLOOR),
        "ceil" => of(places).then(CEIL),
        "round_prefer_floor" => (of(places) - 0.5).then(CEIL),
        "round_prefer_ceil" => (of(places) + 0.5).then(FLOOR),
        _ => return Err(node.unknown("nearest_mode")),
    };
    pixels_at(e, node, x, stretch, whole)
}

pub fn triangle(distance: Expression) -> Expression {
    (of(1.0) - distance).max(0.0)
}

/// Keys' cubic, whose slope at a distance of one is `slope`.
pub fn cubic(distance: Value, slope: f64) -> Expression {
    let near = (of(distance) * (slope + 2.0) - (slope + 3.0)) * distance * distance + 1.0;
    let far = (((of(distance) - 5.0) * distance + 8.0) * distance - 4.0) * slope;
    of(distance).is("LE", 1.0).select(near, of(distance).is("LT", 2.0).select(far, 0.0))
}

/// A weighted sum of the neighbours of each place.
fn interpolated(e: &mut Emitter, node: &Node, x: Value, stretch: Stretch, places: Value) -> Result<Value> {
    let is_linear = match node.text("mode", "") {
        "linear" => true,
        "cubic" => false,
        _ => return Err(node.unknown("mode")),
    };
    let is_standard = matches!(coordinate_mode(node), "half_pixel" | "pytorch_half_pixel" | "align_corners");
    if let (Some(from), Some(to)) = (stretch.from.dim(), stretch.to.dim())
        && (is_linear && is_standard && 1 < from && from < to && to <= LARGEST_MATRIX)
        && stretch.scale.is_some_and(|scale| (scale * from as f64 - to as f64).abs() < 1e-3)
    {
        return enlarged(e, node, x, stretch, places);
    }
    // Against aliasing, the filter widens by as much as the image shrinks.
    let narrowing = if node.flag("antialias") { stretch.scale.map(|scale| scale.min(1.0)) } else { Some(1.0) };
    let narrowing = narrowing.filter(|&factor| factor * MOST_TAPS >= 4.0);
    let narrowing =
        narrowing.ok_or_else(|| node.unsupported("antialiases by a scale that is no constant, or below 1/64"))?;
    let radius = (if is_linear { 1.0 } else { 2.0 } / narrowing).ceil() as i64;

    let (first, size) = (e.unary(FLOOR, places), e.size_value(stretch.from, Scalar::F32));
    let mut taps = Vec::new();
    for offset in 1 - radius..=radius {
        let place = e.with_number(ADD, first, offset as f64);
        let distance = e.compute((of(place) - places).then(ABS) * narrowing);
        let mut weight =
            if is_linear { triangle(of(distance)) } else { cubic(distance, node.float("cubic_coeff_a", -0.75)) };
        if node.flag("exclude_outside") {
            weight = (of(place).is("GE", 0.0) & of(place).is("LT", size)).select(weight, 0.0);
        }
        taps.push((pixels_at(e, node, x, stretch, of(place))?, e.compute(weight)));
    }
    let total = taps[1..].iter().fold(taps[0].1, |total, tap| e.binary(ADD, total, tap.1));
    let mut terms = Vec::new();
    for (pixels, weight) in taps {
        let share = e.binary(DIVIDE, weight, total);
        let share = e.convert(share, e.scalar_of(x));
        let share = e.spread_along(share, stretch.axis, pixels);
        terms.push(e.binary(MULTIPLY, pixels, share));
    }
    Ok(terms[1..].iter().fold(terms[0], |sum, &term| e.binary(ADD, sum, term)))
}

/// A product with the matrix of a linear interpolation, in which the later stages know a resize.
fn enlarged(e: &mut Emitter, node: &Node, x: Value, stretch: Stretch, places: Value) -> Result<Value> {
    let (matrix, size) = ([stretch.from, stretch.to], e.size_value(stretch.from, Scalar::F32));
    let sources = e.positions(&matrix, 0, Scalar::F32);
    let weights = e.compute(triangle((of(places).max(0.0).min(of(size) - 1.0) - sources).then(ABS)));
    let weights = e.convert(weights, e.scalar_of(x));
    let dimensions = DotDimensions { contracting: [vec![stretch.axis], vec![0]], ..DotDimensions::default() };
    let dot = Operation::new("stablehlo.dot_general", &[x, weights], &[])
        .with("dot_dimension_numbers", dimensions.to_attribute());
    let result = e.inferred(dot, x, &node.op)?;
    Ok(move_axis(e, result, e.rank(x) - 1, stretch.axis))
}
