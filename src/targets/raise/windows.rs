//! Fits a window's padding to an operator's, which is `SAME` or none.

use super::graph::{Graph, TensorId};
use super::movement::AxisPadding;
use super::operator::{Padding, Window};
use crate::ir::{WindowAxis, padded_size};

/// The axis that an image of one dimension gets, so that it has two.
pub const STILL: WindowAxis = WindowAxis { size: 1, stride: 1, padding: [0, 0], input_dilation: 1, dilation: 1 };

pub(super) fn window_of(axes: &[WindowAxis], padding: Padding) -> Window {
    Window {
        padding,
        sizes: axes.iter().map(|axis| axis.size).collect(),
        strides: axes.iter().map(|axis| axis.stride).collect(),
        dilations: axes.iter().map(|axis| axis.dilation).collect(),
    }
}

impl Graph {
    /// `image`, whose channels come last, with the padding that the operator cannot apply; and the operator's window.
    pub(super) fn under_window(&mut self, image: TensorId, axes: &[WindowAxis], filler: f64) -> (TensorId, Window) {
        let shape = self.shape(image);
        let sized = || axes.iter().zip(&shape[1..]);
        for padding in [Padding::Valid, Padding::Same] {
            if sized().all(|(axis, &size)| pads_as(padding, axis, size)) {
                return (image, window_of(axes, padding));
            }
        }
        let mut padding = vec![AxisPadding::default(); shape.len()];
        for (axis_padding, axis) in padding[1..].iter_mut().zip(axes) {
            *axis_padding = AxisPadding { ends: axis.padding, interior: axis.input_dilation - 1 };
        }
        (self.pad(image, &padding, filler), window_of(axes, Padding::Valid))
    }
}

/// Whether `padding` gives the windows of `axis` on an input of `size`.
fn pads_as(padding: Padding, axis: &WindowAxis, size: usize) -> bool {
    let (places, reach) = (axis.places(size), padded_size(axis.size, [0, 0], axis.dilation - 1) as usize);
    let (own_places, low) = match padding {
        Padding::Valid => (WindowAxis { padding: [0, 0], ..*axis }.places(size), 0),
        Padding::Same => {
            let places = size.div_ceil(axis.stride);
            (places, ((places - 1) * axis.stride + reach).saturating_sub(size) / 2)
        }
    };
    axis.input_dilation == 1 && places == own_places && axis.padding[0] == low as i64
}

/// True if each window holds all the elements up to its own.
pub fn is_running(axis: &WindowAxis, size: usize) -> bool {
    *axis == WindowAxis { size, padding: [size as i64 - 1, 0], ..STILL }
}
