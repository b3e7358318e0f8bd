//! Typed views of windowed operations and of scatters.

use super::{Attribute, Convolution, GatherDimensions, Operation};
use quantize_base::error::Result;

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowAxis {
    pub size: usize,
    pub stride: usize,
    pub padding: [i64; 2],
    pub input_dilation: usize,
    pub dilation: usize,
}

impl WindowAxis {
    /// The axes of a `reduce_window` or a `select_and_scatter`.
    pub fn of(op: &Operation) -> Result<Vec<Self>> {
        let positive = |list: &Attribute| list.as_axes().filter(|list| !list.contains(&0));
        let sizes = op.required("window_dimensions", positive)?;
        let rank = sizes.len();
        let list = |name| {
            let list = op.optional(name, |list| positive(list).filter(|list| list.len() == rank));
            list.map(|list| list.unwrap_or(vec![1; rank]))
        };
        let (strides, bases, dilations) = (list("window_strides")?, list("base_dilations")?, list("window_dilations")?);
        let padding = op.optional("padding", |list| list.as_integers().filter(|list| list.len() == 2 * rank))?;
        let axis = |axis: usize| Self {
            size: sizes[axis],
            stride: strides[axis],
            padding: padding.as_ref().map_or([0, 0], |ends| [ends[2 * axis], ends[2 * axis + 1]]),
            input_dilation: bases[axis],
            dilation: dilations[axis],
        };
        Ok((0..rank).map(axis).collect())
    }

    /// The number of places that the window takes on an axis of size `input`, saturating.
    pub fn places(&self, input: usize) -> usize {
        let padded = padded_size(input, self.padding, self.input_dilation - 1);
        let reach = padded_size(self.size, [0, 0], self.dilation - 1);
        let places = if padded <= 0 || reach > padded { 0 } else { (padded - reach) / self.stride as i128 + 1 };
        places.try_into().unwrap_or(usize::MAX)
    }
}

/// The size of an axis with padding at its `ends`, and `interior` elements between neighbours.
pub fn padded_size(size: usize, ends: [i64; 2], interior: usize) -> i128 {
    let gaps = (size.saturating_sub(1) as i128).saturating_mul(interior as i128);
    gaps.saturating_add(size as i128 + i128::from(ends[0]) + i128::from(ends[1]))
}

impl Convolution {
    /// Spatial axis number `axis`, under a kernel of `size`.
    pub fn window(&self, axis: usize, size: usize) -> WindowAxis {
        WindowAxis {
            size,
            stride: self.strides[axis],
            padding: self.padding[axis],
            input_dilation: self.input_dilation[axis],
            dilation: self.kernel_dilation[axis],
        }
    }
}

const SCATTER_FIELDS: [&str; 5] = [
    "update_window_dims",
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
    "scatter_dims_to_operand_dims",
];

impl GatherDimensions {
    /// The gather that reads the elements which the scatter `op` writes.
    pub fn of_scatter(op: &Operation) -> Result<Self> {
        op.required("scatter_dimension_numbers", |attribute| Self::from_record(attribute, SCATTER_FIELDS))
    }

    /// The value of `scatter_dimension_numbers`.
    pub fn to_scatter_attribute(&self) -> crate::Attribute {
        self.to_record("stablehlo.scatter", SCATTER_FIELDS)
    }

    /// The axes of the operand that a slice keeps.
    pub fn window_axes(&self, rank: usize) -> Vec<usize> {
        let dropped = [&self.collapsed_slice_dims[..], &self.operand_batching_dims].concat();
        (0..rank).filter(|axis| !dropped.contains(axis)).collect()
    }
}
