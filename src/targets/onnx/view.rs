//! A value as a tensor that may lie in another order of axes, lack its repeats, or hold codes.
//!
//! A transpose or a broadcast only changes the view. Elements move when an operator needs another order, so an NHWC
//! network turns to NCHW once, at its first convolution.

use super::graph::{TensorId, ints, node};
use super::sizes::Size;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Scalar, Value, inverse_permutation, pick};
use crate::targets::raise::grid::Grid;

/// A larger constant is left to the runtime to transpose, so that checking a float model copies no weights.
const MOST_TRANSPOSED_AHEAD: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct View {
    pub tensor: TensorId,
    /// For each axis of the tensor, the value's.
    pub order: Vec<usize>,
    /// For each axis of the value, whether the tensor may have size 1 there.
    pub repeats: Vec<bool>,
    /// `None` unless the tensor holds codes.
    pub grid: Option<Grid>,
}

impl View {
    pub fn new(tensor: TensorId, order: impl IntoIterator<Item = usize>) -> Self {
        let order: Vec<_> = order.into_iter().collect();
        Self { tensor, repeats: vec![false; order.len()], order, grid: None }
    }

    /// The same view of a tensor that holds no codes.
    pub fn of(&self, tensor: TensorId) -> Self {
        Self { tensor, grid: None, ..self.clone() }
    }

    pub fn rank(&self) -> usize {
        self.order.len()
    }

    /// Where the tensor holds the value's `axis`.
    pub fn place(&self, axis: usize) -> usize {
        self.order.iter().take_while(|&&held| held != axis).count()
    }

    pub fn transposed(&self, permutation: &[usize]) -> Self {
        let order = pick(&inverse_permutation(permutation), &self.order);
        Self { order, repeats: pick(&self.repeats, permutation), ..*self }
    }

    pub fn has_bytes(&self) -> bool {
        self.grid.is_some_and(|grid| grid.scalar == Scalar::I8)
    }
}

impl Writer<'_> {
    /// The scale and the zero point. ONNX Runtime's fast kernels on x86 take unsigned codes.
    pub(super) fn parameters(&mut self, grid: Grid) -> [TensorId; 2] {
        let (scalar, offset) = self.stored_as(grid);
        [self.graph.number(Scalar::F32, grid.scale.into()), self.graph.number(scalar, grid.zero_point as f64 + offset)]
    }

    /// The type of the codes in the file, and what is added to ours.
    pub(super) fn stored_as(&self, grid: Grid) -> (Scalar, f64) {
        let bits = grid.scalar.bits();
        if self.options.is_symmetric {
            (grid.scalar, 0.0)
        } else {
            (Scalar::unsigned(bits as u8), f64::from(1 << (bits - 1)))
        }
    }

    /// The view's tensor as floats, if it holds codes.
    pub(super) fn real(&mut self, view: &View) -> TensorId {
        let Some(grid) = view.grid else { return view.tensor };
        let [scale, zero_point] = self.parameters(grid);
        self.graph.typed(node("DequantizeLinear", []), &[view.tensor, scale, zero_point], Scalar::F32)
    }

    /// The same for a layer with float weights. ONNX Runtime would round those to bytes by itself, with one scale, if it
    /// found the layer between casts.
    pub(super) fn real_for_floats(&mut self, view: &View) -> TensorId {
        let real = self.real(view);
        if view.grid.is_some() && !self.options.is_symmetric { self.graph.barrier(real) } else { real }
    }

    pub(super) fn on_grid(&mut self, view: &View, grid: Option<Grid>) -> View {
        if view.grid == grid {
            return view.clone();
        }
        let real = self.real(view);
        let Some(grid) = grid else { return view.of(real) };
        let ([scale, zero_point], (scalar, _)) = (self.parameters(grid), self.stored_as(grid));
        let codes = self.graph.typed(node("QuantizeLinear", []), &[real, scale, zero_point], scalar);
        View { grid: Some(grid), ..view.of(codes) }
    }

    /// Applies operators that only move elements. With the same scale on both sides, runtimes move the codes.
    pub(super) fn moved(&mut self, view: &View, operators: impl FnOnce(&mut Self, TensorId) -> TensorId) -> View {
        let real = self.real(view);
        let moved = operators(self, real);
        if moved == real { view.clone() } else { self.on_grid(&view.of(moved), view.grid) }
    }

    /// With a tensor that holds the value's axes in `order`.
    pub(super) fn arranged(&mut self, view: &View, order: &[usize]) -> View {
        let permutation: Vec<_> = order.iter().map(|&axis| view.place(axis)).collect();
        let transposed = self.moved(view, |writer, tensor| writer.transpose(tensor, &permutation));
        View { order: order.to_vec(), ..transposed }
    }

    pub(super) fn transpose(&mut self, tensor: TensorId, permutation: &[usize]) -> TensorId {
        match self.graph.data(tensor) {
            _ if permutation.is_sorted() => tensor,
            Some(data) if data.len() <= MOST_TRANSPOSED_AHEAD => self.graph.constant(data.transposed(permutation)),
            _ => self.graph.op_with("Transpose", &[tensor], [ints("perm", permutation.iter().copied())]),
        }
    }

    /// With every axis at its full size.
    pub(super) fn whole(&mut self, value: Value) -> Result<View> {
        let view = self.view(value)?;
        if !view.repeats.contains(&true) {
            return Ok(view);
        }
        let sizes = self.sizes(value)?;
        let size_of = |&axis: &usize| if view.repeats[axis] { sizes[axis] } else { Size::Fixed(1) };
        let shape = self.size_list(&view.order.iter().map(size_of).collect::<Vec<_>>());
        let expanded = self.moved(&view, |writer, tensor| writer.graph.op("Expand", &[tensor, shape]));
        Ok(View { repeats: vec![false; view.rank()], ..expanded })
    }

    /// The same in `order`.
    pub(super) fn whole_in(&mut self, value: Value, order: &[usize]) -> Result<View> {
        let view = self.whole(value)?;
        Ok(self.arranged(&view, order))
    }

    /// A tensor with the value's own shape and numbers.
    pub(super) fn plain(&mut self, value: Value) -> Result<TensorId> {
        let view = self.whole_in(value, &Vec::from_iter(0..self.dims(value)?.len()))?;
        Ok(self.real(&view))
    }

    /// The view's tensor, which has the sizes `from`, in the sizes `to`.
    pub(super) fn reshaped(&mut self, view: &View, from: &[Size], to: &[Size]) -> View {
        let moved = self.moved(view, |writer, tensor| writer.reshape(tensor, from, to));
        View { grid: moved.grid, ..View::new(moved.tensor, 0..to.len()) }
    }

    pub(super) fn unsqueeze(&mut self, tensor: TensorId, places: &[usize]) -> TensorId {
        if places.is_empty() {
            return tensor;
        }
        if let Some(data) = self.graph.data(tensor) {
            let mut shape = data.shape().to_vec();
            places.iter().for_each(|&place| shape.insert(place, 1));
            return self.graph.constant(data.clone().reshaped(&shape));
        }
        let places = self.graph.axes(places);
        self.graph.op("Unsqueeze", &[tensor, places])
    }

    /// The view of a value that lacks the `axes`, along which the tensor has size 1.
    pub(super) fn squeezed(&mut self, view: &View, axes: &[usize]) -> View {
        if axes.is_empty() {
            return view.clone();
        }
        let places = self.graph.axes(&axes.iter().map(|&axis| view.place(axis)).collect::<Vec<_>>());
        let moved = self.moved(view, |writer, tensor| writer.graph.op("Squeeze", &[tensor, places]));
        let renumbered = |&axis: &usize| axis - axes.iter().filter(|&&gone| gone < axis).count();
        let order = view.order.iter().filter(|axis| !axes.contains(axis)).map(renumbered).collect();
        let repeats = (0..view.rank()).filter(|axis| !axes.contains(axis)).map(|axis| view.repeats[axis]).collect();
        View { order, repeats, ..moved }
    }

    /// The view of a value of `rank`, whose axis `places[i]` is the old one's axis `i`. It repeats along the others.
    pub(super) fn spread(&mut self, view: &View, places: &[usize], rank: usize) -> View {
        let (mut order, mut repeats) = (pick(places, &view.order), vec![true; rank]);
        for (axis, &place) in places.iter().enumerate() {
            repeats[place] = view.repeats[axis];
        }
        for axis in (0..rank).filter(|axis| !places.contains(axis)) {
            order.insert(order.iter().rposition(|&held| held < axis).map_or(0, |before| before + 1), axis);
        }
        let added: Vec<_> = (0..rank).filter(|&place| !places.contains(&order[place])).collect();
        View { order, repeats, ..self.moved(view, |writer, tensor| writer.unsqueeze(tensor, &added)) }
    }
}
