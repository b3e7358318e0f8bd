//! Convolutions and pools.

use super::{flag, float, integer, is_channels_first, one, require_rank};
use crate::emitter::layers::{LARGEST_STEP, Window, convolve, running_total};
use crate::emitter::reductions::extremes;
use crate::emitter::{ADD, DIVIDE, Emitter, MAXIMUM, MULTIPLY, SUBTRACT, Size, axis_in, operands};
use crate::error::Result;
use crate::import::translate::Translation;
use crate::ir::{Attribute, ConvolutionDimensions, Operation, Value};

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    one(match name {
        "Conv2D" | "Conv3D" => operands(op).and_then(|[x, kernel]| convolution(e, op, x, kernel))?,
        "DepthwiseConv2dNative" => {
            let [x, kernel] = operands(op)?;
            let [height, width, channels, multiplier] = kernel_shape(e, op, kernel)?[..] else {
                return Err(op.error("needs a filter of rank 4"));
            };
            let kernel = e.reshape(kernel, &[height, width, 1, channels * multiplier]);
            convolution(e, op, x, kernel)?
        }
        "Conv2DBackpropInput" | "Conv3DBackpropInputV2" => transposed_convolution(e, op)?,
        "MaxPool" | "MaxPool3D" | "MaxPoolV2" | "AvgPool" | "AvgPool3D" => pool(e, name, op)?,
        "Cumsum" | "Cumprod" => running(e, op, if name == "Cumsum" { (ADD, 0.0) } else { (MULTIPLY, 1.0) })?,
        "LRN" => local_response_norm(e, op)?,
        _ => return Ok(None),
    })
}

/// An attribute with a positive number for each of `rank` axes; all ones if it is absent.
pub fn steps(op: &Operation, name: &str, rank: usize) -> Result<Vec<usize>> {
    let is_valid = |list: &Vec<usize>| list.len() == rank && list.iter().all(|step| (1..LARGEST_STEP).contains(step));
    Ok(op.optional(name, |list| list.as_axes().filter(is_valid))?.unwrap_or(vec![1; rank]))
}

fn kernel_shape(e: &Emitter, op: &Operation, kernel: Value) -> Result<Vec<usize>> {
    let is_valid = |shape: &Vec<usize>| shape.len() > 2 && shape.iter().all(|size| (1..LARGEST_STEP).contains(size));
    e.values[kernel]
        .shape()
        .filter(is_valid)
        .ok_or_else(|| op.error(format!("cannot take {} as its filter", e.values[kernel])))
}

/// What `op` puts before and after each axis of a tensor of these `sizes`, as [`Emitter::pad`] takes it.
pub fn padding_of(window: &Window, e: &mut Emitter, op: &Operation, sizes: &[Size]) -> Result<Vec<[Size; 3]>> {
    match op.required("padding", Attribute::as_str)? {
        "VALID" => Ok(vec![[Size::ZERO; 3]; sizes.len()]),
        "SAME" => Ok(sizes.iter().enumerate().map(|(axis, &size)| window.same_padding(e, axis, size)).collect()),
        _ => {
            let ends = op.required("explicit_paddings", |list| {
                list.as_integers().filter(|list| list.len() == 2 * sizes.len())
            })?;
            Ok(ends.chunks(2).map(|ends| [Size::Fixed(ends[0]), Size::Fixed(ends[1]), Size::ZERO]).collect())
        }
    }
}

/// The layout and window of a convolution whose filter is stored as TensorFlow's are: HWIO.
fn geometry(e: &Emitter, op: &Operation, x: Value, kernel: Value) -> Result<(ConvolutionDimensions, Window)> {
    let shape = kernel_shape(e, op, kernel)?;
    let rank = require_rank(e, op, x, shape.len()..=shape.len())?;
    let mut dimensions = ConvolutionDimensions::channels_last(rank - 2);
    if is_channels_first(op) {
        (dimensions.input_feature, dimensions.input_spatial) = (1, (2..rank).collect());
        (dimensions.output_feature, dimensions.output_spatial) = (1, (2..rank).collect());
    }
    let mut window =
        Window { sizes: vec![1; rank], strides: steps(op, "strides", rank)?, dilations: steps(op, "dilations", rank)? };
    for (&axis, size) in dimensions.input_spatial.iter().zip(shape) {
        window.sizes[axis] = size;
    }
    Ok((dimensions, window))
}

fn convolution(e: &mut Emitter, op: &Operation, x: Value, kernel: Value) -> Result<Value> {
    let (dimensions, window) = geometry(e, op, x, kernel)?;
    let padding = padding_of(&window, e, op, &e.sizes(x))?;
    convolve(e, op, [x, kernel], dimensions, &window, &padding)
}

/// The gradient of a convolution: its flipped filter, moved over the input spread out by the strides.
fn transposed_convolution(e: &mut Emitter, op: &Operation) -> Result<Value> {
    let [shape, kernel, x] = operands(op)?;
    let (mut dimensions, window) = geometry(e, op, x, kernel)?;
    let (input_sizes, mut wanted) = (e.sizes(x), e.contents(op, shape)?);
    if wanted.len() != input_sizes.len() {
        let spatial = e.list(op, shape, input_sizes.len() - 2)?;
        wanted.clone_from(&input_sizes);
        for (&axis, size) in dimensions.input_spatial.iter().zip(spatial) {
            wanted[axis] = size;
        }
    }
    let forward = padding_of(&window, e, op, &wanted)?;
    let mut padding = vec![[Size::ZERO; 3]; input_sizes.len()];
    for &axis in &dimensions.input_spatial {
        let stride = Size::of(window.strides[axis]);
        let before = e.calculate(SUBTRACT, Size::Fixed(window.reach(axis) - 1), forward[axis][0]);
        let spread = e.calculate(MULTIPLY, input_sizes[axis], stride);
        let terms = [wanted[axis], forward[axis][0], stride, Size::Fixed(-1)];
        let total = terms.into_iter().fold(Size::ZERO, |sum, term| e.calculate(ADD, sum, term));
        padding[axis] = [before, e.calculate(SUBTRACT, total, spread), Size::of(window.strides[axis] - 1)];
    }
    let kernel = e.reverse(kernel, &dimensions.kernel_spatial);
    std::mem::swap(&mut dimensions.kernel_input, &mut dimensions.kernel_output);
    convolve(e, op, [x, kernel], dimensions, &Window { strides: vec![1; input_sizes.len()], ..window }, &padding)
}

fn pool(e: &mut Emitter, name: &str, op: &Operation) -> Result<Value> {
    let mut op = op.clone();
    if let [_, sizes, strides] = op.operands[..] {
        op.set("ksize", Attribute::i64_array(e.integers(&op, sizes)?));
        op.set("strides", Attribute::i64_array(e.integers(&op, strides)?));
        op.operands.truncate(1);
    }
    let ([x], op) = (operands(&op)?, &op);
    let rank = e.rank(x);
    let window =
        Window { sizes: steps(op, "ksize", rank)?, strides: steps(op, "strides", rank)?, ..Window::plain(rank) };
    let padding = padding_of(&window, e, op, &e.sizes(x))?;
    if name.starts_with("Max") {
        return window.reduce(e, op, (MAXIMUM, extremes(e.scalar_of(x))[0]), x, &padding);
    }
    window.average(e, op, x, &padding)
}

fn running(e: &mut Emitter, op: &Operation, fold: (&'static str, f64)) -> Result<Value> {
    let [x, axis] = operands(op)?;
    let axis = axis_in(op, e.integer(op, axis)?, e.rank(x))?;
    running_total(e, op, fold, x, axis, [flag(op, "reverse"), flag(op, "exclusive")])
}

fn local_response_norm(e: &mut Emitter, op: &Operation) -> Result<Value> {
    let [x] = operands(op)?;
    let radius = integer(op, "depth_radius", 5)?.clamp(0, LARGEST_STEP as i64);
    let (mut window, mut padding) = (Window::plain(require_rank(e, op, x, 4..=4)?), [[Size::ZERO; 3]; 4]);
    (window.sizes[3], padding[3]) = (2 * radius as usize + 1, [Size::Fixed(radius), Size::Fixed(radius), Size::ZERO]);
    let squares = e.binary(MULTIPLY, x, x);
    let sums = window.reduce(e, op, (ADD, 0.0), squares, &padding)?;
    let steps = [
        (MULTIPLY, float(op, "alpha", 1.0)?),
        (ADD, float(op, "bias", 1.0)?),
        ("stablehlo.power", float(op, "beta", 0.5)?),
    ];
    let divisor = steps.into_iter().fold(sums, |value, (step, number)| e.with_number(step, value, number));
    Ok(e.binary(DIVIDE, x, divisor))
}
