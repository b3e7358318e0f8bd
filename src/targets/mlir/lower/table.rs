//! The kinds of unit that a target's table of spellings tells apart. `benches/spellings.py` measures the alternatives.

use super::matrix::MatrixProduct;
use crate::model::units::Geometry;
use crate::options::spec::Spelling::{self, Integer, Split};
use crate::rewrite::recipe::SavedUnit;

/// Each tap is several operations, so a larger window takes too long to compile.
const MOST_TAPS: usize = 49;

/// What decides how fast a spelling is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// An activation times a large weight matrix.
    Matrix {
        rows: usize,
        /// The activation is quantized to a byte or less.
        has_codes: bool,
        /// The weight has fewer than 8 bits, in groups that are short enough to be spelled place by place.
        has_planes: bool,
    },
    /// The same, with groups that differ too much in size to be turned into bytes.
    UnevenMatrix {
        rows: usize,
        has_planes: bool,
    },
    Convolution,
    Depthwise,
    /// Any other convolution with groups of features.
    Grouped,
    Other,
}

impl Kind {
    pub fn of(saved: &SavedUnit, matrix: Option<&MatrixProduct>) -> Self {
        if let Some(matrix) = matrix {
            return matrix.kind();
        }
        match &saved.unit.geometry {
            Geometry::Convolution(convolution) if convolution.feature_groups == 1 => Self::Convolution,
            Geometry::Convolution(_) if depthwise_taps(saved).is_some_and(|taps| taps <= MOST_TAPS) => Self::Depthwise,
            Geometry::Convolution(_) => Self::Grouped,
            Geometry::Dot(_) | Geometry::Gather(_) => Self::Other,
        }
    }
}

/// The size of the window, if the unit is a depthwise convolution of known sizes, on bytes.
fn depthwise_taps(saved: &SavedUnit) -> Option<usize> {
    let Geometry::Convolution(convolution) = &saved.unit.geometry else { return None };
    let (axes, groups) = (&convolution.dimensions, convolution.feature_groups);
    let (input, kernel) = (saved.unit.operands[0].ty.shape()?, saved.unit.operands[1].ty.shape()?);
    let result = saved.unit.result_type.shape().filter(|shape| !shape.contains(&0))?;
    let taps: usize = axes.kernel_spatial.iter().map(|&axis| kernel[axis]).product();
    let is_depthwise = input[axes.input_feature] == groups && result[axes.output_feature] == groups;
    let is_on_bytes = saved.operands[0].activation.as_ref()?.ty.storage.scalar.bits() <= 8
        && saved.operands[1].quantized?.storage.scalar.bits() <= 8;
    if is_depthwise && is_on_bytes && !convolution.reversed.contains(&true) { Some(taps) } else { None }
}

/// The spellings that work for a kind of unit, the usually fastest first.
pub type SpellingTable = fn(Kind) -> Vec<Spelling>;

/// The spelling that multiplies bytes.
pub fn on_bytes(has_codes: bool) -> Spelling {
    if has_codes { Integer } else { Split }
}
