//! The fastest spelling of each kind of unit on IREE.

use crate::options::spec::Spelling::{self, Float, Integer, Patches, Planes, Taps};
use crate::targets::mlir::lower::{Kind, on_bytes};

/// IREE 3.14 has its fast kernels only for dots, and computes wrong numbers for an integer depthwise convolution.
pub fn spellings(kind: Kind) -> Vec<Spelling> {
    match kind {
        Kind::Matrix { has_codes, .. } => vec![on_bytes(has_codes), Float],
        Kind::UnevenMatrix { rows: 1, has_planes: true } => vec![Planes, Float],
        Kind::Convolution => vec![Patches, Integer, Float],
        Kind::Depthwise => vec![Taps, Float],
        Kind::UnevenMatrix { .. } | Kind::Grouped => vec![Float],
        Kind::Other => vec![Integer, Float],
    }
}

/// The same for weights that are not expanded at load.
pub fn packed_spellings(kind: Kind) -> Vec<Spelling> {
    match kind {
        Kind::Matrix { rows: 1, has_codes, has_planes: true } => vec![Planes, on_bytes(has_codes)],
        _ => spellings(kind),
    }
}
