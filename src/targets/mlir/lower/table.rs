//! Which spelling each kind of unit gets on each target. `benches/spellings.py` measures the alternatives.

use super::Target;
use super::matrix::MatrixProduct;
use crate::model::units::Geometry;
use crate::options::spec::Spelling::{self, Float, Integer, Patches, Planes, Split, Taps};
use crate::rewrite::recipe::SavedUnit;

/// Up to here, XLA spends more on expanding a weight to floats than on multiplying by it.
const FEW_ROWS: usize = 32;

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

/// The spellings that work, the usually fastest first.
pub fn spellings(target: Option<Target>, kind: Kind, keeps_weights_packed: bool) -> Vec<Spelling> {
    match target {
        Some(Target::Xla) => on_xla(kind),
        Some(Target::Iree) => on_iree(kind, keeps_weights_packed),
        Some(Target::Litert) | None => vec![Integer],
    }
}

fn on_bytes(has_codes: bool) -> Spelling {
    if has_codes { Integer } else { Split }
}

/// jaxlib 0.10.2 has no fast integer kernel for one row, nor for groups of features. It does fuse the
/// widening of a weight into a float dot with one row.
fn on_xla(kind: Kind) -> Vec<Spelling> {
    match kind {
        Kind::Matrix { rows: 1, has_codes, has_planes: true } => vec![Planes, on_bytes(has_codes), Float],
        Kind::Matrix { rows: 1, has_codes, .. } => vec![Float, on_bytes(has_codes)],
        Kind::Matrix { has_codes: true, .. } | Kind::Other => vec![Integer, Float],
        Kind::Matrix { rows: ..=FEW_ROWS, .. } => vec![Split, Float],
        Kind::Matrix { .. } => vec![Float, Split],
        Kind::UnevenMatrix { rows: 1, has_planes: true } => vec![Planes, Float],
        Kind::Convolution => vec![Integer, Patches, Float],
        Kind::Depthwise => vec![Taps, Float],
        Kind::UnevenMatrix { .. } | Kind::Grouped => vec![Float],
    }
}

/// IREE 3.14 has its fast kernels only for dots, and computes wrong numbers for an integer depthwise convolution.
fn on_iree(kind: Kind, keeps_weights_packed: bool) -> Vec<Spelling> {
    match kind {
        Kind::Matrix { rows: 1, has_codes, has_planes: true } if keeps_weights_packed => {
            vec![Planes, on_bytes(has_codes)]
        }
        Kind::Matrix { has_codes, .. } => vec![on_bytes(has_codes), Float],
        Kind::UnevenMatrix { rows: 1, has_planes: true } => vec![Planes, Float],
        Kind::Convolution => vec![Patches, Integer, Float],
        Kind::Depthwise => vec![Taps, Float],
        Kind::UnevenMatrix { .. } | Kind::Grouped => vec![Float],
        Kind::Other => vec![Integer, Float],
    }
}
