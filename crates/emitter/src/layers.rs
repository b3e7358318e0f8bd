//! Convolutions, pools and running totals.

use quantize_base::error::Result;
use quantize_ir::{Convolution, ConvolutionDimensions, Operation, Value};

use super::{ADD, DIVIDE, Emitter, MAXIMUM, REMAINDER, SUBTRACT, Size, WindowReduction};

/// Far above any real window, and small enough that no arithmetic on it overflows.
pub const LARGEST_STEP: usize = 1 << 24;

/// A window's extent, step and dilation on each axis of a tensor.
pub struct Window {
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
}

impl Window {
    pub fn plain(rank: usize) -> Self {
        Self { sizes: vec![1; rank], strides: vec![1; rank], dilations: vec![1; rank] }
    }

    pub fn reach(&self, axis: usize) -> i64 {
        ((self.sizes[axis] - 1) * self.dilations[axis] + 1) as i64
    }

    /// The padding that leaves one window for each stride.
    pub fn same_padding(&self, e: &mut Emitter, axis: usize, size: Size) -> [Size; 3] {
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

    /// Folds each window of `x` with the operation `name`, whose identity is `initial`.
    pub fn reduce(
        &self,
        e: &mut Emitter,
        op: &Operation,
        fold: (&'static str, f64),
        x: Value,
        padding: &[[Size; 3]],
    ) -> Result<Value> {
        let sizes: Vec<_> = self.sizes.iter().copied().map(Size::of).collect();
        fold_windows(e, op, fold, x, &sizes, self, padding)
    }

    /// The mean of each window.
    pub fn average(&self, e: &mut Emitter, op: &Operation, x: Value, padding: &[[Size; 3]]) -> Result<Value> {
        let sums = self.reduce(e, op, (ADD, 0.0), x, padding)?;
        if padding.iter().all(|axis| *axis == [Size::ZERO; 3]) {
            return Ok(e.with_number(DIVIDE, sums, self.sizes.iter().map(|&size| size as f64).product()));
        }
        // Padding does not count towards an average.
        let is_pooled =
            |axis: usize| self.sizes[axis] > 1 || self.strides[axis] > 1 || padding[axis] != [Size::ZERO; 3];
        let sizes: Vec<_> =
            (0..).zip(e.sizes(x)).map(|(axis, size)| if is_pooled(axis) { size } else { Size::ONE }).collect();
        let one = e.number_like(1.0, x);
        let ones = e.spread(one, &[], &sizes);
        let counts = self.reduce(e, op, (ADD, 0.0), ones, padding)?;
        Ok(e.combine(DIVIDE, sums, counts))
    }
}

fn fold_windows(
    e: &mut Emitter,
    op: &Operation,
    (name, initial): (&'static str, f64),
    x: Value,
    sizes: &[Size],
    Window { strides, dilations, .. }: &Window,
    padding: &[[Size; 3]],
) -> Result<Value> {
    let (initial, element) = (e.number_like(initial, x), e.scalar_of(x).into());
    let body = e.combiner(name, element);
    e.reduce_windows(op, x, WindowReduction { sizes, strides, dilations, padding, initial, body })
}

pub fn convolve(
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

/// Folds each element with all before it along `axis`.
pub fn running_total(
    e: &mut Emitter,
    op: &Operation,
    fold: (&'static str, f64),
    x: Value,
    axis: usize,
    [is_reverse, is_exclusive]: [bool; 2],
) -> Result<Value> {
    let (mut sizes, mut padding) = (vec![Size::ONE; e.rank(x)], vec![[Size::ZERO; 3]; e.rank(x)]);
    sizes[axis] = e.sizes(x)[axis];
    let (behind, skipped) = (usize::from(is_reverse), i64::from(is_exclusive));
    padding[axis][behind] = e.calculate(ADD, sizes[axis], Size::Fixed(skipped - 1));
    padding[axis][1 - behind] = Size::Fixed(-skipped);
    fold_windows(e, op, fold, x, &sizes, &Window::plain(sizes.len()), &padding)
}
