//! A value as a tensor in some other order of axes.
//!
//! A transpose, a broadcast or a reshape of unit axes only changes the view. Elements move when an operator
//! needs another order, so an NCHW network turns to NHWC once, at its first convolution.

use super::graph::{Graph, TensorId};
use super::operator::Opcode;
use crate::ir::{other_axes, pick};

#[derive(Clone, Debug)]
pub struct View {
    pub tensor: TensorId,
    /// Of the value.
    pub shape: Vec<usize>,
    /// For each axis of the value, the tensor's. Along one that has none, the value repeats.
    axes: Vec<Option<usize>>,
}

/// For each axis of a tensor, the value's axis that it holds. One that holds none has size 1.
pub type Order = Vec<Option<usize>>;

pub fn order_of(axes: impl IntoIterator<Item = usize>) -> Order {
    axes.into_iter().map(Some).collect()
}

impl View {
    pub fn new(tensor: TensorId, shape: &[usize], order: &[Option<usize>]) -> Self {
        let axes = (0..shape.len()).map(|axis| order.iter().position(|&held| held == Some(axis))).collect();
        Self { tensor, shape: shape.to_vec(), axes }
    }

    /// Of a tensor that has the value's own shape.
    pub fn plain(tensor: TensorId, shape: &[usize]) -> Self {
        Self::new(tensor, shape, &order_of(0..shape.len()))
    }

    /// The same view of another tensor of equal shape.
    pub fn of(&self, tensor: TensorId) -> Self {
        Self { tensor, ..self.clone() }
    }

    pub fn varies_along(&self, axis: usize) -> bool {
        self.axes[axis].is_some() && self.shape[axis] > 1
    }

    pub fn transposed(&self, permutation: &[usize]) -> Self {
        Self { tensor: self.tensor, shape: pick(&self.shape, permutation), axes: pick(&self.axes, permutation) }
    }

    /// Axis `i` becomes axis `places[i]` of `shape`.
    pub fn broadcast(&self, places: &[usize], shape: &[usize]) -> Self {
        let mut axes = vec![None; shape.len()];
        for (axis, &place) in places.iter().enumerate() {
            axes[place] = self.axes[axis].filter(|_| self.shape[axis] == shape[place]);
        }
        Self { tensor: self.tensor, shape: shape.to_vec(), axes }
    }

    /// `None` unless `shape` differs by axes of size 1 alone.
    fn with_other_unit_axes(&self, shape: &[usize]) -> Option<Self> {
        let long_axes = |shape: &[usize]| (0..shape.len()).filter(|&axis| shape[axis] != 1).collect::<Vec<_>>();
        let (old, new) = (long_axes(&self.shape), long_axes(shape));
        if pick(&self.shape, &old) != pick(shape, &new) {
            return None;
        }
        let mut axes = vec![None; shape.len()];
        for (old, new) in old.into_iter().zip(new) {
            axes[new] = self.axes[old];
        }
        Some(Self { tensor: self.tensor, shape: shape.to_vec(), axes })
    }
}

impl Graph {
    /// How the view's tensor holds it.
    pub fn order(&self, view: &View) -> Order {
        let rank = self.tensors[view.tensor].shape.len();
        (0..rank).map(|place| view.axes.iter().position(|&axis| axis == Some(place))).collect()
    }

    /// The view's own order, with those of the `wanted` axes that it lacks.
    pub fn order_with(&self, view: &View, wanted: impl IntoIterator<Item = usize>) -> Order {
        let mut order = self.order(view);
        let missing: Vec<_> = wanted.into_iter().filter(|&axis| view.axes[axis].is_none()).collect();
        if !missing.is_empty() {
            order.retain(Option::is_some);
        }
        for axis in missing {
            let place = order.iter().position(|&held| held > Some(axis)).unwrap_or(order.len());
            order.insert(place, Some(axis));
        }
        order
    }

    /// The same with every axis that is longer than 1.
    pub fn whole_order(&self, view: &View) -> Order {
        self.order_with(view, (0..view.shape.len()).filter(|&axis| view.shape[axis] != 1))
    }

    /// The view's elements in `order`, which must hold each axis that they vary along. The others get size 1.
    pub fn arrange(&mut self, view: &View, order: &[Option<usize>]) -> TensorId {
        let own_shape = self.shape(view.tensor);
        let sources: Vec<_> = order.iter().map(|&axis| view.axes[axis?]).collect();
        let shape: Vec<_> = sources.iter().map(|source| source.map_or(1, |axis| own_shape[axis])).collect();
        let long_sources: Vec<_> = sources.iter().flatten().copied().filter(|&axis| own_shape[axis] != 1).collect();
        if long_sources.is_sorted() {
            return self.reshape(view.tensor, &shape);
        }
        // Unit axes fill the places that are left, which often saves the reshape.
        let mut unit_axes = other_axes(own_shape.len(), &long_sources).into_iter();
        let source_of =
            |source: &Option<usize>| source.filter(|&axis| own_shape[axis] != 1).or_else(|| unit_axes.next());
        let mut permutation: Vec<_> = sources.iter().filter_map(source_of).collect();
        permutation.extend(unit_axes);
        let transposed = self.transpose(view.tensor, &permutation);
        self.reshape(transposed, &shape)
    }

    /// As [`Self::arrange`], with every axis at its full size.
    pub fn spread(&mut self, view: &View, order: &[Option<usize>]) -> TensorId {
        let tensor = self.arrange(view, order);
        let shape = shape_in(order, &view.shape);
        if self.shape(tensor) == shape {
            return tensor;
        }
        let sizes = self.integer_list(&shape);
        self.moved(Opcode::BroadcastTo, &[tensor, sizes], &shape)
    }

    /// A tensor with the value's own shape.
    pub fn plain(&mut self, view: &View) -> TensorId {
        self.spread(view, &order_of(0..view.shape.len()))
    }

    pub fn reshaped_view(&mut self, view: &View, shape: &[usize]) -> View {
        if let Some(view) = view.with_other_unit_axes(shape) {
            return view;
        }
        let plain = self.plain(view);
        View::plain(self.reshape(plain, shape), shape)
    }
}

/// The shape of a tensor that holds all of a value of `shape` in `order`.
pub fn shape_in(order: &[Option<usize>], shape: &[usize]) -> Vec<usize> {
    order.iter().map(|axis| axis.map_or(1, |axis| shape[axis])).collect()
}

/// Where `order` holds the value's `axis`. It must hold it.
pub fn place_of(order: &[Option<usize>], axis: usize) -> usize {
    order.iter().take_while(|&&held| held != Some(axis)).count()
}
