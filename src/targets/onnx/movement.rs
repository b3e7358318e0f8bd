//! Operations that only move elements, or count them.

use super::graph::{TensorId, int};
use super::sizes::{Size, fixed};
use super::view::View;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Attribute, Operation, Scalar, Value, pick};

impl Writer<'_> {
    pub(super) fn movement(&mut self, op: &Operation) -> Result<View> {
        let (operands, result) = (&op.operands, op.results[0]);
        let axes = |name| op.required(name, Attribute::as_axes);
        let list =
            |name| Ok(op.required(name, Attribute::as_integers)?.into_iter().map(Size::Fixed).collect::<Vec<_>>());
        if let Some(mean) = self.mean_with_its_axes(op)? {
            return Ok(mean);
        }
        match op.stablehlo() {
            "transpose" => Ok(self.view(operands[0])?.transposed(&axes("permutation")?)),
            "reshape" | "dynamic_reshape" => self.reshape_value(operands[0], result),
            "broadcast_in_dim" | "dynamic_broadcast_in_dim" => self.broadcast(op, &axes("broadcast_dimensions")?),
            "broadcast" => {
                let added = axes("broadcast_sizes")?.len();
                self.broadcast(op, &Vec::from_iter(added..self.dims(result)?.len()))
            }
            "iota" | "dynamic_iota" => self.iota(op),
            "get_dimension_size" => {
                let size = self.elements(result)?;
                let size = self.size_list(&size);
                let size = self.graph.cast(size, Scalar::I32);
                Ok(self.squeezed(&View::new(size, 0..1), &[0]))
            }
            "concatenate" => self.concatenate(op),
            "slice" => {
                self.slice_value(operands[0], [list("start_indices")?, list("limit_indices")?, list("strides")?])
            }
            "real_dynamic_slice" => {
                let lists = [self.elements(operands[1])?, self.elements(operands[2])?, self.elements(operands[3])?];
                self.slice_value(operands[0], lists)
            }
            "dynamic_slice" => {
                let (starts, sizes) = (self.clamped_starts(op, result)?, self.sizes(result)?);
                let limits =
                    starts.iter().zip(&sizes).map(|(&start, &size)| self.compute("Add", start, size)).collect();
                self.slice_value(operands[0], [starts, limits, vec![Size::Fixed(1); sizes.len()]])
            }
            "dynamic_update_slice" => self.update_slice(op),
            "reverse" => {
                let view = self.view(operands[0])?;
                let places: Vec<_> = axes("dimensions")?.into_iter().map(|axis| view.place(axis)).collect();
                Ok(self.moved(&view, |writer, tensor| writer.reverse(tensor, &places)))
            }
            "pad" => {
                self.pad_value(op, [list("edge_padding_low")?, list("edge_padding_high")?, list("interior_padding")?])
            }
            "dynamic_pad" => {
                let lists = [self.elements(operands[2])?, self.elements(operands[3])?, self.elements(operands[4])?];
                self.pad_value(op, lists)
            }
            _ => Err(self.no_operator(op, "")),
        }
    }

    fn reshape_value(&mut self, input: Value, result: Value) -> Result<View> {
        let (view, from, to) = (self.view(input)?, self.sizes(input)?, self.sizes(result)?);
        let long_axes = |sizes: &[Size]| Vec::from_iter((0..sizes.len()).filter(|&axis| sizes[axis] != Size::Fixed(1)));
        let (old, new) = (long_axes(&from), long_axes(&to));
        // Axes of size 1 come and go without a change of order.
        if pick(&from, &old) == pick(&to, &new) && (!view.order.is_sorted() || view.repeats.contains(&true)) {
            let squeezed = self.squeezed(&view, &Vec::from_iter((0..from.len()).filter(|axis| !old.contains(axis))));
            let mut spread = self.spread(&squeezed, &new, to.len());
            (0..to.len()).for_each(|axis| spread.repeats[axis] &= new.contains(&axis));
            return Ok(spread);
        }
        let in_order = self.whole_in(input, &Vec::from_iter(0..from.len()))?;
        Ok(self.reshaped(&in_order, &from, &to))
    }

    fn broadcast(&mut self, op: &Operation, places: &[usize]) -> Result<View> {
        let (view, from, to) = (self.view(op.operands[0])?, self.sizes(op.operands[0])?, self.sizes(op.results[0])?);
        let kept = op.optional("known_nonexpanding_dimensions", Attribute::as_axes)?.unwrap_or_default();
        let mut spread = self.spread(&view, places, to.len());
        for (axis, &place) in places.iter().enumerate() {
            let may_grow = matches!(from[axis], Size::Fixed(1) | Size::Open(_)) && !kept.contains(&axis);
            spread.repeats[place] |= may_grow && from[axis] != to[place];
        }
        (0..to.len()).for_each(|axis| spread.repeats[axis] &= to[axis] != Size::Fixed(1));
        Ok(spread)
    }

    fn iota(&mut self, op: &Operation) -> Result<View> {
        let (result, axis) = (op.results[0], op.required("iota_dimension", Attribute::as_integer)? as usize);
        let size = self.size(result, axis)?;
        let counts = self.count_to(size);
        let counts = self.graph.cast(counts, self.scalar(result)?);
        Ok(self.spread(&View::new(counts, 0..1), &[axis], self.dims(result)?.len()))
    }

    /// From 0, as `int64`.
    pub(super) fn count_to(&mut self, size: Size) -> TensorId {
        let limit = self.size_list(&[size]);
        let limit = self.reshape(limit, &[Size::Fixed(1)], &[]);
        let [start, step] = [0.0, 1.0].map(|number| self.graph.number(Scalar::I64, number));
        self.graph.op("Range", &[start, limit, step])
    }

    fn concatenate(&mut self, op: &Operation) -> Result<View> {
        let axis = op.required("dimension", Attribute::as_integer)? as usize;
        let views = op.operands.iter().map(|&part| self.whole(part)).collect::<Result<Vec<_>>>()?;
        let lead = views.iter().find(|view| self.graph.data(view.tensor).is_none()).unwrap_or(&views[0]);
        let mut parts = Vec::new();
        for view in &views {
            let arranged = self.arranged(view, &lead.order);
            parts.push(self.real(&arranged));
        }
        Ok(lead.of(self.graph.op_with("Concat", &parts, [int("axis", lead.place(axis))])))
    }

    fn slice_value(&mut self, input: Value, [starts, limits, strides]: [Vec<Size>; 3]) -> Result<View> {
        let (view, sizes) = (self.whole(input)?, self.sizes(input)?);
        let is_cut = |&axis: &usize| {
            [starts[axis], limits[axis], strides[axis]] != [Size::Fixed(0), sizes[axis], Size::Fixed(1)]
        };
        let cut: Vec<_> = (0..sizes.len()).filter(is_cut).collect();
        let places: Vec<_> = cut.iter().map(|&axis| view.place(axis)).collect();
        let lists = [starts, limits, strides].map(|list| pick(&list, &cut));
        Ok(self.moved(&view, |writer, tensor| writer.slice(tensor, &places, lists)))
    }

    pub(super) fn slice(&mut self, tensor: TensorId, places: &[usize], lists: [Vec<Size>; 3]) -> TensorId {
        if places.is_empty() {
            return tensor;
        }
        let ([starts, limits, strides], places) = (lists.map(|list| self.size_list(&list)), self.graph.axes(places));
        self.graph.op("Slice", &[tensor, starts, limits, places, strides])
    }

    /// The elements from `start` up to `limit` along one axis.
    pub(super) fn part(&mut self, tensor: TensorId, place: usize, start: Size, limit: Size) -> TensorId {
        self.slice(tensor, &[place], [start, limit, Size::Fixed(1)].map(|size| vec![size]))
    }

    pub(super) fn reverse(&mut self, tensor: TensorId, places: &[usize]) -> TensorId {
        self.slice(tensor, places, [-1, i64::MIN, -1].map(|number| vec![Size::Fixed(number); places.len()]))
    }

    /// The last operands of `op`. StableHLO moves a `part` that would stick out, where ONNX would cut it.
    fn clamped_starts(&mut self, op: &Operation, part: Value) -> Result<Vec<Size>> {
        let (whole, part) = (self.sizes(op.operands[0])?, self.sizes(part)?);
        let mut starts = Vec::new();
        for (axis, &start) in op.operands[op.operands.len() - whole.len()..].iter().enumerate() {
            let (start, last) = (self.elements(start)?[0], self.compute("Sub", whole[axis], part[axis]));
            let raised = self.compute("Max", start, Size::Fixed(0));
            starts.push(if last == Size::Fixed(0) { last } else { self.compute("Min", raised, last) });
        }
        Ok(starts)
    }

    /// Cuts down to the old part one axis at a time, and joins the new one with what was cut off.
    fn update_slice(&mut self, op: &Operation) -> Result<View> {
        let (starts, whole, sizes) =
            (self.clamped_starts(op, op.operands[1])?, self.sizes(op.operands[0])?, self.sizes(op.operands[1])?);
        let (mut old, mut new, mut ends) = (self.plain(op.operands[0])?, self.plain(op.operands[1])?, Vec::new());
        for axis in (0..whole.len()).filter(|&axis| whole[axis] != sizes[axis]) {
            let limit = self.compute("Add", starts[axis], sizes[axis]);
            ends.push((
                axis,
                self.part(old, axis, Size::Fixed(0), starts[axis]),
                self.part(old, axis, limit, whole[axis]),
            ));
            old = self.part(old, axis, starts[axis], limit);
        }
        for (axis, before, after) in ends.into_iter().rev() {
            new = self.graph.op_with("Concat", &[before, new, after], [int("axis", axis)]);
        }
        Ok(View::new(new, 0..whole.len()))
    }

    fn pad_value(&mut self, op: &Operation, lists: [Vec<Size>; 3]) -> Result<View> {
        let (view, sizes, filler) =
            (self.whole(op.operands[0])?, self.sizes(op.operands[0])?, self.plain(op.operands[1])?);
        let [low, high, interior] = lists.map(|list| pick(&list, &view.order));
        let interior = fixed(&interior).ok_or_else(|| self.no_operator(op, "with computed gaps"))?;
        let real = self.real(&view);
        let spread = self.pad_interior(real, pick(&sizes, &view.order), &interior, filler);
        Ok(view.of(self.pad(spread, &low, &high, filler)))
    }

    /// A negative end cuts.
    pub(super) fn pad(&mut self, tensor: TensorId, low: &[Size], high: &[Size], filler: TensorId) -> TensorId {
        let ends = [low, high].concat();
        if ends.iter().all(|&end| end == Size::Fixed(0)) {
            return tensor;
        }
        let ends = self.size_list(&ends);
        self.graph.op("Pad", &[tensor, ends, filler])
    }

    /// Puts `gaps` fillers between the neighbours along each axis.
    pub(super) fn pad_interior(
        &mut self,
        mut tensor: TensorId,
        mut sizes: Vec<Size>,
        gaps: &[i64],
        filler: TensorId,
    ) -> TensorId {
        for (axis, &gap) in gaps.iter().enumerate().filter(|(_, gap)| **gap > 0) {
            let (low, apart) = (vec![Size::Fixed(0); sizes.len() + 1], self.unsqueeze(tensor, &[axis + 1]));
            let mut high = low.clone();
            high[axis + 1] = Size::Fixed(gap);
            let padded = self.pad(apart, &low, &high, filler);
            sizes[axis] = self.compute("Mul", sizes[axis], Size::Fixed(gap + 1));
            let joined = self.reshape(padded, &[], &sizes);
            sizes[axis] = self.compute("Sub", sizes[axis], Size::Fixed(gap));
            tensor = self.part(joined, axis, Size::Fixed(0), sizes[axis]);
        }
        tensor
    }
}
