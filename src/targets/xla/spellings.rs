//! The fastest spelling of each kind of unit on XLA.

use crate::options::spec::Spelling::{self, Float, Integer, Patches, Planes, Split, Taps};
use crate::targets::mlir::lower::{Kind, on_bytes};

/// Up to here, XLA spends more on expanding a weight to floats than on multiplying by it.
const FEW_ROWS: usize = 32;

/// jaxlib 0.10.2 has no fast integer kernel for one row, nor for groups of features. It does fuse the
/// widening of a weight into a float dot with one row.
pub fn spellings(kind: Kind) -> Vec<Spelling> {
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
