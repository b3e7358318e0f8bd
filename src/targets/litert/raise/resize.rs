//! Images that grow, by repeating pixels or by interpolating between them.

use super::Raiser;
use crate::error::Result;
use crate::ir::other_axes;
use crate::model::patterns::{Interpolation, Pattern};
use crate::targets::litert::operator::{Builtin, Options};
use crate::targets::litert::view::{View, order_of, place_of, shape_in};

impl Raiser<'_> {
    pub(super) fn nearest(&mut self, pattern: &Pattern, axes: [usize; 2]) -> Result<()> {
        let (input, shape) = (self.view(pattern.input)?, self.shape(pattern.output)?);
        let stored = self.graph.order_with(&input, 0..shape.len());
        let mut others = other_axes(shape.len(), &axes);
        others.sort_by_key(|&axis| place_of(&stored, axis));
        let order = order_of([others[0], axes[0], axes[1], others[1]]);
        let operands = [self.graph.spread(&input, &order), self.graph.integer_list(&axes.map(|axis| shape[axis]))];
        let resized = self.graph.moved(Builtin::ResizeNearestNeighbor, &operands, &shape_in(&order, &shape));
        self.define(pattern.output, View::new(resized, &shape, &order));
        Ok(())
    }

    pub(super) fn bilinear(&mut self, pattern: &Pattern, interpolation: &Interpolation) -> Result<()> {
        let Interpolation { axis, size, aligns_corners, permutation } = interpolation;
        let input = self.view(pattern.input)?;
        let order = self.graph.whole_order(&input);
        let (tensor, place) = (self.graph.spread(&input, &order), place_of(&order, *axis));
        let stored_shape = self.graph.shape(tensor);
        let is_image = stored_shape.len() == 4 && matches!(place, 1 | 2);
        let (outer, inner) = (stored_shape[..place].iter().product(), stored_shape[place + 1..].iter().product());
        let mut image =
            if is_image { tensor } else { self.graph.reshape(tensor, &[outer, stored_shape[place], 1, inner]) };
        let (mut image_shape, image_axis) = (self.graph.shape(image), if is_image { place } else { 1 });
        image_shape[image_axis] = *size;

        // Exporters interpolate along one axis at a time, and the operator along both.
        let operator = Builtin::ResizeBilinear.with(Options::Bilinear { aligns_corners: *aligns_corners });
        if let Some(earlier) = self.graph.producer(image).filter(|node| node.operator == operator)
            && self.graph.shape(earlier.inputs[0])[image_axis] == stored_shape[place]
        {
            image = earlier.inputs[0];
        }
        let sizes = self.graph.integer_list(&image_shape[1..3]);
        let resized = self.graph.moved(operator, &[image, sizes], &image_shape);

        let mut shape = input.shape.clone();
        shape[*axis] = *size;
        let resized = self.graph.reshape(resized, &shape_in(&order, &shape));
        self.define(pattern.output, View::new(resized, &shape, &order).transposed(permutation));
        Ok(())
    }
}
