//! Windowed reductions whose padding or extent may be known only at run time.

use super::{ADD, AND, Emitter, SUBTRACT, Size, fixed};
use quantize_base::error::Result;
use quantize_ir::{Attribute, Operation, Region, Scalar, Tensor, Value};

/// A `reduce_window`, with a number for each axis.
pub struct WindowReduction<'a> {
    pub sizes: &'a [Size],
    pub strides: &'a [usize],
    /// Empty if there are none.
    pub dilations: &'a [usize],
    /// As [`Emitter::pad`] takes it.
    pub padding: &'a [[Size; 3]],
    pub initial: Value,
    pub body: Region,
}

impl Emitter<'_> {
    /// Leaves the padding to the next operation if it is static, and else applies it now.
    pub fn static_padding(&mut self, value: Value, fill: Value, padding: &[[Size; 3]]) -> (Value, Vec<[i64; 3]>) {
        let known = |axis: &[Size; 3]| Some([axis[0].fixed()?, axis[1].fixed()?, axis[2].fixed()?]);
        match padding.iter().map(known).collect() {
            Some(padding) => (value, padding),
            None => (self.pad(value, fill, padding), vec![[0; 3]; padding.len()]),
        }
    }

    pub fn reduce_windows(&mut self, op: &Operation, value: Value, windows: WindowReduction) -> Result<Value> {
        let Some(sizes) = fixed(windows.sizes) else { return self.reduce_long_windows(op, value, windows) };
        let (value, padding) = self.static_padding(value, windows.initial, windows.padding);
        let ends = padding.iter().flat_map(|axis| [axis[0], axis[1]]).collect();
        let mut reduce = Operation::new("stablehlo.reduce_window", &[value, windows.initial], &[])
            .with("window_dimensions", Attribute::axes(&sizes))
            .with("window_strides", Attribute::axes(windows.strides))
            .with("padding", Tensor::new::<i64>(&[padding.len(), 2], ends).into());
        if windows.dilations.iter().any(|&dilation| dilation > 1) {
            reduce.set("window_dilations", Attribute::axes(windows.dilations));
        }
        reduce.regions.push(windows.body);
        self.inferred(reduce, value, op)
    }

    /// A running sum over a dynamic axis. StableHLO has no window of dynamic extent, so each
    /// position reduces a masked copy of the whole axis.
    fn reduce_long_windows(&mut self, op: &Operation, value: Value, windows: WindowReduction) -> Result<Value> {
        let is_moving = |&axis: &usize| {
            windows.sizes[axis] != Size::ONE
                || windows.padding[axis].iter().any(|end| end.fixed().is_some_and(|end| end != 0))
        };
        let moving: Vec<_> = (0..windows.sizes.len()).filter(is_moving).collect();
        if moving.len() != 1 || windows.strides.iter().any(|&stride| stride != 1) {
            return Err(
                op.error("has a window of dynamic size on several axes or with strides, which is not supported")
            );
        }
        let axis = moving[0];

        let (mut sizes, [before, after, _]) = (self.sizes(value), windows.padding[axis]);
        let (rank, length) = (sizes.len(), sizes[axis]);
        let padded = [before, after, Size::ONE].into_iter().fold(length, |sum, term| self.calculate(ADD, sum, term));
        sizes[axis] = self.calculate(SUBTRACT, padded, windows.sizes[axis]);
        sizes.push(length);
        let copies = self.spread(
            value,
            &(0..rank).map(|place| if place == axis { rank } else { place }).collect::<Vec<_>>(),
            &sizes,
        );
        let [targets, sources] = [axis, rank].map(|axis| self.positions(&sizes, axis, Scalar::I32));
        let [before, extent] = [before, windows.sizes[axis]].map(|size| self.size_value(size, Scalar::I32));
        let offsets = self.binary(SUBTRACT, sources, targets);
        let offsets = self.combine(ADD, offsets, before);
        let [offsets, extent, initial] = self.aligned([offsets, extent, windows.initial]);
        let (has_begun, has_not_ended) = (self.compare_with("GE", offsets, 0.0), self.compare("LT", offsets, extent));
        let is_inside = self.binary(AND, has_begun, has_not_ended);
        let masked = self.select(is_inside, copies, initial);
        let mut reduce = Operation::new("stablehlo.reduce", &[masked, windows.initial], &[])
            .with("dimensions", Attribute::axes(&[rank]));
        reduce.regions.push(windows.body);
        self.inferred(reduce, value, op)
    }
}
