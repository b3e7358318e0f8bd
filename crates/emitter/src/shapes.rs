//! Operations that move data, in their static form where sizes allow and else in the dynamic one.

use super::{ADD, Emitter, MULTIPLY, SUBTRACT, Size, fixed};
use quantize_base::error::Result;
use quantize_ir::{Attribute, Dim, Operation, Scalar, Type, Value, result_dims};

fn dims_of(sizes: &[Size]) -> Vec<Dim> {
    sizes.iter().map(|size| size.dim()).collect()
}

impl Emitter<'_> {
    /// Emits `op` with one result, whose shape follows from the operation's rule.
    pub fn inferred(&mut self, mut op: Operation, element_of: Value, origin: &Operation) -> Result<Value> {
        (op.position, op.location) = (origin.position, origin.location.clone());
        let operands: Vec<_> = op.operands.iter().map(|&operand| self.dims(operand)).collect();
        let dims = result_dims(&op, &operands, None)
            .map_err(|error| error.note(format!("it stands for `{}`", origin.name)))?;
        let ty = self.values[element_of].with_dims(dims.unwrap_or_default());
        let result = self.values.add(ty);
        if let Some(sizes) = self.result_sizes(&op) {
            self.with_sizes(result, &sizes);
        }
        op.results = vec![result];
        self.push(op);
        Ok(result)
    }

    pub fn reshape_to(&mut self, value: Value, sizes: &[Size]) -> Value {
        let result = match fixed(sizes) {
            _ if sizes == self.sizes(value) => value,
            Some(shape) => self.reshape(value, &shape),
            None => {
                let (shape, ty) = (self.vector(sizes, Scalar::I32), self.values[value].with_dims(dims_of(sizes)));
                let result = self.op("stablehlo.dynamic_reshape", &[value, shape], ty);
                self.with_sizes(result, sizes)
            }
        };
        self.carry_contents(value, result);
        result
    }

    /// Reshapes `value` so that it lacks `axes`, which have size one.
    pub fn squeeze(&mut self, value: Value, axes: &[usize]) -> Value {
        let kept = self.sizes(value).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape_to(value, &kept.map(|(_, size)| size).collect::<Vec<_>>())
    }

    pub fn unsqueeze(&mut self, value: Value, axis: usize) -> Value {
        let mut sizes = self.sizes(value);
        sizes.insert(axis, Size::ONE);
        self.reshape_to(value, &sizes)
    }

    /// Broadcasts `value`, whose axis `i` becomes axis `axes[i]`. A dynamic axis keeps its size.
    pub fn spread(&mut self, value: Value, axes: &[usize], sizes: &[Size]) -> Value {
        let (current, dims) = (self.dims(value), dims_of(sizes));
        let expands = |&axis: &usize| current[axis] == Some(1) && dims[axes[axis]] != Some(1);
        let (expanding, kept): (Vec<_>, Vec<_>) = (0..current.len()).partition(expands);
        if current.len() == dims.len() && axes.is_sorted() && expanding.is_empty() {
            return value;
        }
        let result = self.spread_any(value, axes, sizes);
        if let Some(op) =
            self.last_mut().filter(|op| op.stablehlo() == "dynamic_broadcast_in_dim" && !current.is_empty())
        {
            op.set("known_expanding_dimensions", Attribute::axes(&expanding));
            op.set("known_nonexpanding_dimensions", Attribute::axes(&kept));
        }
        result
    }

    /// As [`Self::spread`], but a dynamic axis may turn out to have size one, and then grows.
    pub fn spread_any(&mut self, value: Value, axes: &[usize], sizes: &[Size]) -> Value {
        if let Some(shape) = fixed(sizes).filter(|_| self.values[value].shape().is_some()) {
            return self.broadcast(value, axes, &shape);
        }
        let (shape, ty) = (self.vector(sizes, Scalar::I32), self.values[value].with_dims(dims_of(sizes)));
        let attributes = [("broadcast_dimensions", Attribute::axes(axes))];
        let result = self.op_with("stablehlo.dynamic_broadcast_in_dim", &[value, shape], ty, attributes);
        self.with_sizes(result, sizes)
    }

    /// Broadcasts `value`, lining its axes up with the last of `sizes`, which has at least its rank.
    pub fn spread_last(&mut self, value: Value, sizes: &[Size]) -> Value {
        let axes: Vec<_> = (sizes.len() - self.rank(value)..sizes.len()).collect();
        self.spread(value, &axes, sizes)
    }

    /// Broadcasts a vector over the shape of `like`, along `axis`.
    pub fn spread_along(&mut self, vector: Value, axis: usize, like: Value) -> Value {
        let sizes = self.sizes(like);
        self.spread(vector, &[axis], &sizes)
    }

    /// Broadcasts as NumPy does, taking two dynamic axes to be equal.
    pub fn aligned<const N: usize>(&mut self, values: [Value; N]) -> [Value; N] {
        let mut sizes = vec![Size::ONE; values.iter().map(|&value| self.rank(value)).max().unwrap_or(0)];
        for value in values {
            for (common, extent) in sizes.iter_mut().rev().zip(self.sizes(value).into_iter().rev()) {
                if *common == Size::ONE || common.fixed().is_none() && extent.fixed().is_some_and(|size| size != 1) {
                    *common = extent;
                }
            }
        }
        values.map(|value| self.spread_last(value, &sizes))
    }

    /// The elements from `start` up to `limit` along one axis, every `stride`.
    pub fn slice_axis(
        &mut self,
        op: &Operation,
        value: Value,
        axis: usize,
        [start, limit]: [Size; 2],
        stride: i64,
    ) -> Result<Value> {
        let mut limits = self.sizes(value);
        if (start, limit, stride) == (Size::ZERO, limits[axis], 1) {
            return Ok(value);
        }
        let (mut starts, mut strides) = (vec![Size::ZERO; limits.len()], vec![Size::ONE; limits.len()]);
        (starts[axis], limits[axis], strides[axis]) = (start, limit, Size::Fixed(stride));
        let lists = [starts, limits, strides];
        if let [Some(starts), Some(limits), Some(strides)] = lists.each_ref().map(|list| fixed(list)) {
            let slice =
                Operation::new("stablehlo.slice", &[value], &[]).with("start_indices", Attribute::axes(&starts));
            let slice =
                slice.with("limit_indices", Attribute::axes(&limits)).with("strides", Attribute::axes(&strides));
            let result = self.inferred(slice, value, op)?;
            if let Some(contents) = self.known_contents(value).filter(|_| starts.len() == 1) {
                self.note_contents(
                    result,
                    contents[starts[0]..limits[0]].iter().copied().step_by(strides[0]).collect(),
                );
            }
            return Ok(result);
        }
        let mut dims = self.dims(value);
        dims[axis] =
            start.dim().zip(limit.dim()).map(|(start, limit)| limit.saturating_sub(start).div_ceil(stride as usize));
        let [starts, limits, strides] = lists.map(|list| self.vector(&list, Scalar::I32));
        let ty = self.values[value].with_dims(dims);
        let result = self.op("stablehlo.real_dynamic_slice", &[value, starts, limits, strides], ty);
        let (mut sizes, span) = (self.sizes(value), self.calculate(SUBTRACT, limit, start));
        sizes[axis] = self.divide_up(span, Size::Fixed(stride));
        Ok(self.with_sizes(result, &sizes))
    }

    /// `length` elements from `start` on along one axis.
    pub fn stretch(&mut self, op: &Operation, value: Value, axis: usize, start: Size, length: Size) -> Result<Value> {
        if let (None, Some(mut shape), Some(length)) = (start.fixed(), self.values[value].shape(), length.dim()) {
            shape[axis] = length;
            let starts = (0..shape.len())
                .map(|other| self.size_value(if other == axis { start } else { Size::ZERO }, Scalar::I32));
            let slice =
                Operation::new("stablehlo.dynamic_slice", &[value].into_iter().chain(starts).collect::<Vec<_>>(), &[]);
            return self.inferred(slice.with("slice_sizes", Attribute::axes(&shape)), value, op);
        }
        let limit = self.calculate(ADD, start, length);
        let result = self.slice_axis(op, value, axis, [start, limit], 1)?;
        if result != value {
            let mut dims = self.dims(result);
            dims[axis] = length.dim();
            self.values[result] = self.values[result].with_dims(dims);
        }
        Ok(result)
    }

    /// `padding` holds, for each axis, what goes before, after and between the elements.
    pub fn pad(&mut self, value: Value, fill: Value, padding: &[[Size; 3]]) -> Value {
        if padding.iter().all(|axis| *axis == [Size::ZERO; 3]) {
            return value;
        }
        let current = self.sizes(value);
        let padded = |(size, [low, high, interior]): (Size, [Size; 3])| {
            let gaps = self.calculate(SUBTRACT, size, Size::ONE);
            let inside = self.calculate(MULTIPLY, gaps, interior);
            [low, high, inside].into_iter().fold(size, |sum, part| self.calculate(ADD, sum, part))
        };
        let sizes = current.into_iter().zip(padding.iter().copied()).map(padded).collect::<Vec<_>>();
        let ty = self.values[value].with_dims(dims_of(&sizes));
        let lists = [0, 1, 2].map(|part| padding.iter().map(|axis| axis[part]).collect::<Vec<_>>());
        if lists.iter().flatten().all(|size| size.fixed().is_some()) {
            let lists = lists.map(|list| Attribute::i64_array(list.into_iter().filter_map(Size::fixed)));
            let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
            let result = self.op_with("stablehlo.pad", &[value, fill], ty, names.into_iter().zip(lists));
            return self.with_sizes(result, &sizes);
        }
        let [low, high, interior] = lists.map(|list| self.vector(&list, Scalar::I32));
        let result = self.op("stablehlo.dynamic_pad", &[value, fill, low, high, interior], ty);
        self.with_sizes(result, &sizes)
    }

    pub fn join(&mut self, op: &Operation, parts: &[Value], axis: usize) -> Result<Value> {
        let &first = parts.first().ok_or_else(|| op.error("has nothing to join"))?;
        if parts.len() == 1 {
            return Ok(first);
        }
        let join = Operation::new("stablehlo.concatenate", parts, &[]).with("dimension", Attribute::i64(axis as i64));
        let result = self.inferred(join, first, op)?;
        if let (0, Ok(contents)) = (axis, parts.iter().map(|&part| self.contents(op, part)).collect::<Result<Vec<_>>>())
        {
            self.note_contents(result, contents.concat());
        }
        Ok(result)
    }

    pub fn reverse(&mut self, value: Value, axes: &[usize]) -> Value {
        let ty = self.ty(value);
        let result = self.op_with("stablehlo.reverse", &[value], ty, [("dimensions", Attribute::axes(axes))]);
        self.shaped_like(result, &[value])
    }

    /// 0, 1, 2, ... in a tensor of rank 1.
    pub fn iota(&mut self, length: Size, scalar: Scalar) -> Value {
        let (ty, attributes) = (Type::ranked(vec![length.dim()], scalar), [("iota_dimension", Attribute::i64(0))]);
        if length.dim().is_some() {
            return self.op_with("stablehlo.iota", &[], ty, attributes);
        }
        let shape = self.vector(&[length], Scalar::I32);
        let result = self.op_with("stablehlo.dynamic_iota", &[shape], ty, attributes);
        self.with_sizes(result, &[length])
    }

    /// Each element's position along `axis`, in a tensor of these `sizes`.
    pub fn positions(&mut self, sizes: &[Size], axis: usize, scalar: Scalar) -> Value {
        let line = self.iota(sizes[axis], scalar);
        self.spread(line, &[axis], sizes)
    }
}
