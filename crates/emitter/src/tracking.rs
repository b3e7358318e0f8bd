//! Follows the inputs' open sizes through each operation, for a source that does not state its types.
//!
//! These methods take the place of the builder's. Without [`Facts::tracking_sizes`] they add nothing to them.

use quantize_ir::{Attribute, Convolution, DotDimensions, Operation, Scalar, Value, WindowAxis, other_axes, pick};

use super::{ADD, DIVIDE, Emitter, Facts, MULTIPLY, Size};

impl Facts {
    pub fn tracking_sizes() -> Self {
        Self { algebra: Some(Default::default()), ..Self::default() }
    }
}

impl Emitter<'_> {
    /// Records what the open axes of `value`, which is new, are. Those that turn out fixed go into its type.
    pub fn with_sizes(&mut self, value: Value, sizes: &[Size]) -> Value {
        let dims = self.dims(value);
        if self.facts.algebra.is_some() && dims.contains(&None) && dims.len() == sizes.len() {
            let dims = dims.into_iter().zip(sizes).map(|(dim, size)| dim.or(size.dim())).collect();
            self.values[value] = self.values[value].with_dims(dims);
            self.facts.sizes.insert(value, sizes.to_vec());
        }
        value
    }

    /// Gives `result` the sizes that `operands` share, each in its simplest form.
    pub fn shaped_like(&mut self, result: Value, operands: &[Value]) -> Value {
        let simplest = |a: Vec<Size>, b: Vec<Size>| a.into_iter().zip(b).map(|(a, b)| a.min(b)).collect();
        let sizes = operands.iter().map(|&operand| self.sizes(operand)).reduce(simplest).unwrap_or_default();
        if operands.contains(&result) { result } else { self.with_sizes(result, &sizes) }
    }

    pub fn unary(&mut self, name: &'static str, operand: Value) -> Value {
        let result = self.builder.unary(name, operand);
        self.shaped_like(result, &[operand])
    }

    pub fn binary(&mut self, name: &'static str, lhs: Value, rhs: Value) -> Value {
        let result = self.builder.binary(name, lhs, rhs);
        self.shaped_like(result, &[lhs, rhs])
    }

    pub fn compare(&mut self, direction: &str, lhs: Value, rhs: Value) -> Value {
        let result = self.builder.compare(direction, lhs, rhs);
        self.shaped_like(result, &[lhs, rhs])
    }

    pub fn select(&mut self, condition: Value, on_true: Value, on_false: Value) -> Value {
        let result = self.builder.select(condition, on_true, on_false);
        self.shaped_like(result, &[on_true, on_false])
    }

    pub fn convert(&mut self, operand: Value, scalar: Scalar) -> Value {
        let result = self.builder.convert(operand, scalar);
        self.shaped_like(result, &[operand])
    }

    pub fn transpose(&mut self, operand: Value, permutation: &[usize]) -> Value {
        let result = self.builder.transpose(operand, permutation);
        if result == operand { result } else { self.with_sizes(result, &pick(&self.sizes(operand), permutation)) }
    }

    pub fn reduce(&mut self, name: &'static str, operand: Value, initial: f64, axes: &[usize]) -> Value {
        let (result, sizes) = (self.builder.reduce(name, operand, initial, axes), self.sizes(operand));
        self.with_sizes(result, &pick(&sizes, &other_axes(sizes.len(), axes)))
    }

    /// The sizes of the result of `op`, which has passed its shape rule.
    pub(super) fn result_sizes(&mut self, op: &Operation) -> Option<Vec<Size>> {
        self.facts.algebra.as_ref()?;
        let operands: Vec<_> = op.operands.iter().map(|&operand| self.sizes(operand)).collect();
        let mut sizes = operands.first()?.clone();
        match op.stablehlo() {
            "dot_general" => {
                let dot = DotDimensions::of(op, self.values).ok()?;
                let free = |side: usize| pick(&operands[side], &dot.free(side, operands[side].len()));
                sizes = [pick(&sizes, &dot.batching[0]), free(0), free(1)].concat();
            }
            "concatenate" => {
                let axis = op.attribute("dimension").and_then(Attribute::as_integer)? as usize;
                sizes[axis] = self.sum(&operands.iter().map(|part| part[axis]).collect::<Vec<_>>());
            }
            "reduce" => sizes = pick(&sizes, &other_axes(sizes.len(), &op.attributes.axes("dimensions")?)),
            "reduce_window" => {
                for (size, window) in sizes.iter_mut().zip(WindowAxis::of(op).ok()?) {
                    *size = self.places(window, *size);
                }
            }
            "convolution" => {
                let convolution = Convolution::of(op).ok()?;
                let (axes, kernel) = (&convolution.dimensions, &operands[1]);
                (sizes[axes.output_batch], sizes[axes.output_feature]) =
                    (operands[0][axes.input_batch], kernel[axes.kernel_output]);
                for (number, &axis) in axes.output_spatial.iter().enumerate() {
                    let window = convolution.window(number, kernel[axes.kernel_spatial[number]].dim()?);
                    sizes[axis] = self.places(window, operands[0][axes.input_spatial[number]]);
                }
            }
            _ => return None,
        }
        Some(sizes)
    }

    /// As [`WindowAxis::places`], for an axis that holds at least one window.
    fn places(&mut self, window: WindowAxis, size: Size) -> Size {
        let spread = self.calculate(MULTIPLY, size, Size::of(window.input_dilation));
        let lost = window.size.saturating_sub(1) * window.dilation + window.input_dilation;
        let [before, after] = window.padding.map(Size::Fixed);
        let span = self.sum(&[spread, before, after, Size::Fixed(window.stride as i64 - lost as i64)]);
        self.calculate(DIVIDE, span, Size::of(window.stride))
    }

    pub fn sum(&mut self, sizes: &[Size]) -> Size {
        sizes.iter().fold(Size::ZERO, |sum, &size| self.calculate(ADD, sum, size))
    }

    /// `size / divisor`, rounded up.
    pub fn divide_up(&mut self, size: Size, divisor: Size) -> Size {
        let raised = self.sum(&[size, divisor, Size::Fixed(-1)]);
        self.calculate(DIVIDE, raised, divisor)
    }

    /// True only if it is known to hold for all inputs.
    pub fn is_at_most(&self, lhs: Size, rhs: Size) -> bool {
        self.facts.algebra.as_ref().is_some_and(|algebra| algebra.is_at_most(lhs, rhs))
    }
}
