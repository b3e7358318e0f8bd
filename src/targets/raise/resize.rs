//! Images that grow, by repeating pixels or by interpolating between them.

use super::Raiser;
use super::graph::{Graph, TensorId};
use super::operator::{Opcode, Options};
use super::view::{View, order_of, place_of, shape_in};
use crate::error::Result;
use crate::ir::other_axes;
use crate::model::patterns::{Interpolation, Pattern};

impl Raiser<'_> {
    /// Of an image with four axes, two of which are `grown_axes`.
    pub(super) fn nearest(&mut self, pattern: &Pattern, grown_axes: [usize; 2]) -> Result<()> {
        let (input, result_shape) = (self.view(pattern.input)?, self.shape(pattern.output)?);
        let [height_axis, width_axis] = grown_axes;
        // Either other axis can serve as the batch, so they stay in the order in which they lie.
        let stored_order = self.graph.order_with(&input, 0..result_shape.len());
        let mut still_axes = other_axes(result_shape.len(), &grown_axes);
        still_axes.sort_by_key(|&axis| place_of(&stored_order, axis));
        let nhwc = order_of([still_axes[0], height_axis, width_axis, still_axes[1]]);

        let image = self.graph.spread(&input, &nhwc);
        let new_sizes = self.graph.integer_list(&[result_shape[height_axis], result_shape[width_axis]]);
        let resized_shape = shape_in(&nhwc, &result_shape);
        let resized = self.graph.moved(Opcode::ResizeNearestNeighbor, &[image, new_sizes], &resized_shape);
        self.define(pattern.output, View::new(resized, &result_shape, &nhwc));
        Ok(())
    }

    pub(super) fn bilinear(&mut self, pattern: &Pattern, interpolation: &Interpolation) -> Result<()> {
        let Interpolation { axis, size, aligns_corners, permutation } = interpolation;
        let input = self.view(pattern.input)?;
        let stored_order = self.graph.whole_order(&input);
        let stored = self.graph.spread(&input, &stored_order);
        let (image, image_axis) = self.graph.as_image_along(stored, place_of(&stored_order, *axis));
        let resized = self.graph.interpolate(image, image_axis, *size, *aligns_corners);

        let mut result_shape = input.shape.clone();
        result_shape[*axis] = *size;
        let result = self.graph.reshape(resized, &shape_in(&stored_order, &result_shape));
        self.define(pattern.output, View::new(result, &result_shape, &stored_order).transposed(permutation));
        Ok(())
    }
}

impl Graph {
    /// `tensor` as an NHWC image whose height or width is its `axis`, and which of the image's axes that is.
    fn as_image_along(&mut self, tensor: TensorId, axis: usize) -> (TensorId, usize) {
        let shape = self.shape(tensor);
        if shape.len() == 4 && matches!(axis, 1 | 2) {
            return (tensor, axis);
        }
        let (batch, channels) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        (self.reshape(tensor, &[batch, shape[axis], 1, channels]), 1)
    }

    fn interpolate(&mut self, mut image: TensorId, axis: usize, new_size: usize, aligns_corners: bool) -> TensorId {
        let operator = Opcode::ResizeBilinear.with(Options::Bilinear { aligns_corners });
        let mut shape = self.shape(image);
        // Exporters interpolate along one axis at a time. One operator does both, from the image before the first.
        if let Some(earlier) = self.producer(image).filter(|node| node.operator == operator)
            && self.shape(earlier.inputs[0])[axis] == shape[axis]
        {
            image = earlier.inputs[0];
        }
        shape[axis] = new_size;
        let new_sizes = self.integer_list(&shape[1..3]);
        self.moved(operator, &[image, new_sizes], &shape)
    }
}
