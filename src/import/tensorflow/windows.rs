//! Convolutions and pools.

use super::{flag, float, integer, is_channels_first, one, require_rank};
use crate::error::Result;
use crate::import::emitter::{
    ADD, DIVIDE, Emitter, MAXIMUM, MULTIPLY, REMAINDER, SUBTRACT, Size, WindowReduction, axis_in, operands,
};
use crate::import::translate::Translation;
use crate::ir::{Attribute, Convolution, ConvolutionDimensions, Operation, Value};

/// A window's extent, step and dilation on each axis of a tensor.
pub struct Window {
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
}

/// Far above any real window, and small enough that no arithmetic on it overflows.
const LARGEST_STEP: usize = 1 << 24;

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

impl Window {
    fn plain(rank: usize) -> Self {
        Self { sizes: vec![1; rank], strides: vec![1; rank], dilations: vec![1; rank] }
    }

    pub fn reach(&self, axis: usize) -> i64 {
        ((self.sizes[axis] - 1) * self.dilations[axis] + 1) as i64
    }

    /// The padding that leaves one window for each stride.
    fn same_padding(&self, e: &mut Emitter, axis: usize, size: Size) -> [Size; 3] {
        let (reach, stride) = (self.reach(axis), self.strides[axis] as i64);
        let mut total = Size::Fixed(reach - 1);
        if stride > 1 {
            // The last window starts at the last multiple of the stride inside the axis.
            let last = e.calculate(SUBTRACT, size, Size::ONE);
            let beyond = e.calculate(REMAINDER, last, Size::Fixed(stride));
            total = e.calculate(SUBTRACT, total, beyond);
            total = e.calculate(MAXIMUM, total, Size::ZERO);
        }
        let before = e.calculate(DIVIDE, total, Size::Fixed(2));
        [before, e.calculate(SUBTRACT, total, before), Size::ZERO]
    }

    /// What `op` puts before and after each axis of a tensor of these `sizes`, as [`Emitter::pad`] takes it.
    pub fn padding(&self, e: &mut Emitter, op: &Operation, sizes: &[Size]) -> Result<Vec<[Size; 3]>> {
        match op.required("padding", Attribute::as_str)? {
            "VALID" => Ok(vec![[Size::ZERO; 3]; sizes.len()]),
            "SAME" => Ok(sizes.iter().enumerate().map(|(axis, &size)| self.same_padding(e, axis, size)).collect()),
            _ => {
                let ends = op.required("explicit_paddings", |list| {
                    list.as_integers().filter(|list| list.len() == 2 * sizes.len())
                })?;
                Ok(ends.chunks(2).map(|ends| [Size::Fixed(ends[0]), Size::Fixed(ends[1]), Size::ZERO]).collect())
            }
        }
    }

    /// Folds each window of `x` with the operation `name`, whose identity is `initial`.
    fn reduce(
        &self,
        e: &mut Emitter,
        op: &Operation,
        fold: (&'static str, f64),
        x: Value,
        padding: &[[Size; 3]],
    ) -> Result<Value> {
        let sizes: Vec<_> = self.sizes.iter().copied().map(Size::of).collect();
        fold_windows(e, op, fold, x, (&sizes, &self.strides), padding)
    }
}

fn fold_windows(
    e: &mut Emitter,
    op: &Operation,
    (name, initial): (&'static str, f64),
    x: Value,
    (sizes, strides): (&[Size], &[usize]),
    padding: &[[Size; 3]],
) -> Result<Value> {
    let (initial, element) = (e.number_like(initial, x), e.scalar_of(x).into());
    let body = e.combiner(name, element);
    e.reduce_windows(op, x, WindowReduction { sizes, strides, padding, initial, body })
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
    let padding = window.padding(e, op, &e.sizes(x))?;
    convolve(e, op, [x, kernel], dimensions, &window, &padding)
}

fn convolve(
    e: &mut Emitter,
    op: &Operation,
    [x, kernel]: [Value; 2],
    dimensions: ConvolutionDimensions,
    window: &Window,
    padding: &[[Size; 3]],
) -> Result<Value> {
    let zero = e.number_like(0.0, x);
    let (x, padding) = e.static_padding(x, zero, padding);
    let features = e.dims(x)[dimensions.input_feature].zip(e.dims(kernel)[dimensions.kernel_input]);
    let spatial = || dimensions.input_spatial.iter().copied();
    let convolution = Convolution {
        strides: spatial().map(|axis| window.strides[axis]).collect(),
        padding: spatial().map(|axis| [padding[axis][0], padding[axis][1]]).collect(),
        input_dilation: spatial().map(|axis| padding[axis][2] as usize + 1).collect(),
        kernel_dilation: spatial().map(|axis| window.dilations[axis]).collect(),
        feature_groups: features.map_or(1, |(all, each)| (all / each).max(1)),
        ..Convolution::plain(dimensions.clone())
    };
    let mut emitted = Operation::new("stablehlo.convolution", &[x, kernel], &[]);
    convolution.write_to(&mut emitted);
    e.inferred(emitted, x, op)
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
    let forward = window.padding(e, op, &wanted)?;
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
    let padding = window.padding(e, op, &e.sizes(x))?;
    if name.starts_with("Max") {
        return window.reduce(e, op, (MAXIMUM, super::reductions::extremes(e.scalar_of(x))[0]), x, &padding);
    }
    let sums = window.reduce(e, op, (ADD, 0.0), x, &padding)?;
    if padding.iter().all(|axis| *axis == [Size::ZERO; 3]) {
        return Ok(e.with_number(DIVIDE, sums, window.sizes.iter().map(|&size| size as f64).product()));
    }
    // Padding does not count towards an average.
    let is_pooled = |axis: usize| window.sizes[axis] > 1 || window.strides[axis] > 1;
    let sizes: Vec<_> =
        (0..).zip(e.sizes(x)).map(|(axis, size)| if is_pooled(axis) { size } else { Size::ONE }).collect();
    let one = e.number_like(1.0, x);
    let ones = e.spread(one, &[], &sizes);
    let counts = window.reduce(e, op, (ADD, 0.0), ones, &padding)?;
    Ok(e.combine(DIVIDE, sums, counts))
}

fn running(e: &mut Emitter, op: &Operation, fold: (&'static str, f64)) -> Result<Value> {
    let [x, axis] = operands(op)?;
    let axis = axis_in(op, e.integer(op, axis)?, e.rank(x))?;
    let (mut sizes, mut padding) = (vec![Size::ONE; e.rank(x)], vec![[Size::ZERO; 3]; e.rank(x)]);
    sizes[axis] = e.sizes(x)[axis];
    let (behind, skipped) = (usize::from(flag(op, "reverse")), i64::from(flag(op, "exclusive")));
    padding[axis][behind] = e.calculate(ADD, sizes[axis], Size::Fixed(skipped - 1));
    padding[axis][1 - behind] = Size::Fixed(-skipped);
    fold_windows(e, op, fold, x, (&sizes, &vec![1; sizes.len()]), &padding)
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
