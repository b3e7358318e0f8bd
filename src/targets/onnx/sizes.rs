//! The sizes of open axes, as arithmetic on those of the inputs.
//!
//! A `Shape` of a layer's result would keep ONNX Runtime from fusing that layer with its cast, and equal sizes let a
//! reshape have a constant shape.

use super::graph::{TensorId, int, node};
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{
    Attribute, Convolution, DotDimensions, GatherDimensions, Operation, Scalar, Value, WindowAxis, other_axes,
    padded_size, pick,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Fixed(i64),
    /// A list of one `int64`.
    Open(TensorId),
}

impl From<usize> for Size {
    fn from(size: usize) -> Self {
        Self::Fixed(size as i64)
    }
}

impl Writer<'_> {
    pub(super) fn sizes(&mut self, value: Value) -> Result<Vec<Size>> {
        (0..self.dims(value)?.len()).map(|axis| self.size(value, axis)).collect()
    }

    pub(super) fn size(&mut self, value: Value, axis: usize) -> Result<Size> {
        if let Some(size) = self.dims(value)?[axis].map(Size::from).or(self.open_sizes.get(&(value, axis)).copied()) {
            return Ok(size);
        }
        let view = self.view(value)?;
        let place = view.place(axis);
        let shape = node("Shape", [int("start", place), int("end", place + 1)]);
        Ok(Size::Open(self.graph.typed(shape, &[view.tensor], Scalar::I64)))
    }

    /// Notes the open sizes of the first result of `op`, where they follow from its operands.
    pub(super) fn infer_sizes(&mut self, op: &Operation) -> Result<()> {
        let result = op.results[0];
        if self.index.ty(result).shape().is_some() {
            return Ok(());
        }
        for (axis, size) in self.sizes_given_by(op)?.into_iter().enumerate() {
            self.open_sizes.insert((result, axis), size);
        }
        Ok(())
    }

    fn sizes_given_by(&mut self, op: &Operation) -> Result<Vec<Size>> {
        let (operands, rank) = (&op.operands, self.dims(op.results[0])?.len());
        let axes = |name| op.required(name, Attribute::as_axes);
        Ok(match op.stablehlo() {
            "dynamic_reshape" | "dynamic_broadcast_in_dim" => self.elements(operands[1])?,
            "dynamic_iota" => self.elements(operands[0])?,
            "transpose" => pick(&self.sizes(operands[0])?, &axes("permutation")?),
            "reduce" => {
                pick(&self.sizes(operands[0])?, &other_axes(self.dims(operands[0])?.len(), &axes("dimensions")?))
            }
            "dot" | "dot_general" => {
                let dot = DotDimensions::of(op, &self.index.function.values)?;
                let [left, right] = [self.sizes(operands[0])?, self.sizes(operands[1])?];
                [
                    pick(&left, &dot.batching[0]),
                    pick(&left, &dot.free(0, left.len())),
                    pick(&right, &dot.free(1, right.len())),
                ]
                .concat()
            }
            "concatenate" => {
                let (axis, mut sizes) =
                    (op.required("dimension", Attribute::as_integer)? as usize, self.sizes(operands[0])?);
                for &part in &operands[1..] {
                    let size = self.size(part, axis)?;
                    sizes[axis] = self.compute("Add", sizes[axis], size);
                }
                sizes
            }
            "real_dynamic_slice" => {
                let [starts, limits, strides] =
                    [self.elements(operands[1])?, self.elements(operands[2])?, self.elements(operands[3])?];
                let size = |axis: usize| {
                    let (length, spare) = (
                        self.compute("Sub", limits[axis], starts[axis]),
                        self.compute("Sub", strides[axis], Size::Fixed(1)),
                    );
                    let rounded_up = self.compute("Add", length, spare);
                    self.compute("Div", rounded_up, strides[axis])
                };
                (0..rank).map(size).collect()
            }
            "gather" | "dynamic_gather" => {
                let (gather, indices) = (GatherDimensions::of(op)?, self.sizes(operands[1])?);
                let (window, mut sizes) =
                    (self.slice_sizes(op)?, pick(&indices, &other_axes(indices.len(), &[gather.index_vector_dim])));
                for (&place, axis) in gather.offset_dims.iter().zip(gather.window_axes(window.len())) {
                    sizes.insert(place, window[axis]);
                }
                sizes
            }
            "reduce_window" => {
                let sizes = self.sizes(operands[0])?;
                WindowAxis::of(op)?.iter().zip(sizes).map(|(window, size)| self.places(window, size)).collect()
            }
            "convolution" => {
                let (convolution, input, kernel) =
                    (Convolution::of(op)?, self.sizes(operands[0])?, self.shape(operands[1])?);
                let dimensions = &convolution.dimensions;
                let mut sizes = vec![input[dimensions.input_batch]; rank];
                for (number, &axis) in dimensions.output_spatial.iter().enumerate() {
                    let window = convolution.window(number, kernel[dimensions.kernel_spatial[number]]);
                    sizes[axis] = self.places(&window, input[dimensions.input_spatial[number]]);
                }
                sizes
            }
            // The axes that a transform changes are fixed.
            "fft" | "real" | "imag" => self.sizes(operands[0])?,
            "select" | "clamp" => self.sizes(operands[1])?,
            "reverse"
            | "sort"
            | "dynamic_update_slice"
            | "scatter"
            | "optimization_barrier"
            | "batch_norm_inference" => self.sizes(operands[0])?,
            _ if op.is_quantize() || op.is_dequantize() || super::elementwise::is_elementwise(op) => {
                self.sizes(operands[0])?
            }
            _ => Vec::new(),
        })
    }

    /// Of a gather.
    pub(super) fn slice_sizes(&mut self, op: &Operation) -> Result<Vec<Size>> {
        match op.operands.get(2) {
            Some(&sizes) => self.elements(sizes),
            None => Ok(op.required("slice_sizes", Attribute::as_axes)?.into_iter().map(Size::from).collect()),
        }
    }

    /// [`WindowAxis::places`] for an open size.
    fn places(&mut self, window: &WindowAxis, size: Size) -> Size {
        let (gap, stride) = (window.input_dilation as i64, window.stride as i64);
        let reach = padded_size(window.size, [0, 0], window.dilation - 1) as i64;
        let spread = self.compute("Mul", size, Size::Fixed(gap));
        let spare = Size::Fixed(1 - gap + window.padding[0] + window.padding[1] - reach + stride);
        let room = self.compute("Add", spread, spare);
        self.compute("Div", room, Size::Fixed(stride))
    }

    /// The numbers in a small tensor of integers, such as a shape.
    pub(super) fn elements(&mut self, value: Value) -> Result<Vec<Size>> {
        if self.constants.is_constant(value) {
            return Ok(self.constants.get(value)?.integers().map(Size::Fixed).collect());
        }
        let (index, count) = (self.index, self.shape(value)?.iter().product::<usize>());
        let is_list = |value: &Value| {
            index.ty(*value).rank() <= Some(1) && index.ty(*value).scalar().is_some_and(Scalar::is_integer)
        };
        if let Some(op) = index
            .definition(value)
            .filter(|op| op.operands.iter().all(is_list) || op.stablehlo() == "get_dimension_size")
        {
            let operator = super::elementwise::arithmetic_operator(op);
            match op.stablehlo() {
                "get_dimension_size" => {
                    return Ok(vec![
                        self.size(op.operands[0], op.required("dimension", Attribute::as_integer)? as usize)?,
                    ]);
                }
                "reshape" | "convert" | "broadcast_in_dim" => {
                    return Ok(self.elements(op.operands[0])?.into_iter().cycle().take(count).collect());
                }
                "concatenate" => {
                    return Ok(op
                        .operands
                        .iter()
                        .map(|&part| self.elements(part))
                        .collect::<Result<Vec<_>>>()?
                        .concat());
                }
                _ if let Some(operator) = operator => {
                    let [left, right] = [self.elements(op.operands[0])?, self.elements(op.operands[1])?];
                    return Ok(left.into_iter().zip(right).map(|(a, b)| self.compute(operator, a, b)).collect());
                }
                _ => {}
            }
        }
        let (tensor, flat) = (self.plain(value)?, self.graph.integers(&[-1]));
        let wide = self.graph.cast(tensor, Scalar::I64);
        let list = self.graph.op("Reshape", &[wide, flat]);
        let element = |place: usize| {
            let place = self.graph.axes(&[place]);
            Size::Open(self.graph.op("Gather", &[list, place]))
        };
        Ok((0..count).map(element).collect())
    }

    /// `operator` is one of ONNX's on two integers.
    pub(super) fn compute(&mut self, operator: &str, a: Size, b: Size) -> Size {
        use Size::Fixed;
        match (operator, a, b) {
            ("Add", Fixed(a), Fixed(b)) => Fixed(a.saturating_add(b)),
            ("Sub", Fixed(a), Fixed(b)) => Fixed(a.saturating_sub(b)),
            ("Mul", Fixed(a), Fixed(b)) => Fixed(a.saturating_mul(b)),
            ("Div", Fixed(a), Fixed(b)) => Fixed(a.checked_div(b).unwrap_or(-1)),
            ("Max", Fixed(a), Fixed(b)) => Fixed(a.max(b)),
            ("Min", Fixed(a), Fixed(b)) => Fixed(a.min(b)),
            ("Add" | "Sub", same, Fixed(0)) | ("Add", Fixed(0), same) => same,
            ("Mul" | "Div", same, Fixed(1)) | ("Mul", Fixed(1), same) => same,
            ("Max" | "Min", ..) if a == b => a,
            ("Sub", ..) if a == b => Fixed(0),
            _ => {
                let operands = [a, b].map(|size| self.size_list(&[size]));
                Size::Open(self.graph.op(operator, &operands))
            }
        }
    }

    pub(super) fn product(&mut self, sizes: &[Size]) -> Size {
        sizes.iter().fold(Size::Fixed(1), |product, &size| self.compute("Mul", product, size))
    }

    pub(super) fn size_list(&mut self, sizes: &[Size]) -> TensorId {
        match (fixed(sizes), sizes) {
            (Some(numbers), _) => self.graph.integers(&numbers),
            (None, &[Size::Open(only)]) => only,
            _ => {
                let parts: Vec<_> = sizes.iter().map(|&size| self.size_list(&[size])).collect();
                self.graph.op_with("Concat", &parts, [int("axis", 0)])
            }
        }
    }

    /// `tensor`, which has the sizes `from`, in the sizes `to`.
    pub(super) fn reshape(&mut self, tensor: TensorId, from: &[Size], to: &[Size]) -> TensorId {
        if from == to {
            return tensor;
        }
        if let Some((data, shape)) = self.graph.data(tensor).zip(fixed(to)) {
            let shape: Vec<_> = shape.into_iter().map(|size| size as usize).collect();
            return self.graph.constant(data.clone().reshaped(&shape));
        }
        // In a shape, 0 copies a size and -1 takes what is left. The two do not mix, since a size may be 0.
        let open: Vec<_> = (0..to.len()).filter(|&axis| matches!(to[axis], Size::Open(_))).collect();
        let stand_in = match open.len() {
            _ if to.contains(&Size::Fixed(0)) => None,
            _ if open.iter().all(|&axis| from.get(axis) == Some(&to[axis])) => Some(0),
            1 => Some(-1),
            _ => None,
        };
        let mut shape = to.to_vec();
        open.into_iter().for_each(|axis| shape[axis] = stand_in.map_or(to[axis], Size::Fixed));
        let shape = self.size_list(&shape);
        self.graph.op_with("Reshape", &[tensor, shape], Vec::from_iter(stand_in.is_none().then(|| int("allowzero", 1))))
    }
}

pub(super) fn fixed(sizes: &[Size]) -> Option<Vec<i64>> {
    sizes.iter().map(|size| if let Size::Fixed(size) = size { Some(*size) } else { None }).collect()
}
