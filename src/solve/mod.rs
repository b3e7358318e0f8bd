//! Statistics to range, and range to scale and zero point. Pure functions.

mod analytic;
mod blocks;
mod entropy;
mod format;
mod fractions;
mod group_fit;
mod levels;
mod method;
mod range;
mod small_float;
mod squared_error;
mod weight_format;
mod weights;

pub use blocks::BlockGrid;
pub use format::{Format, LEAST_ROW_PEAK, Parameters, REDUCED_RANGE, ScaleKind, Sharing};
pub use fractions::Fractions;
pub use group_fit::{GroupFit, GroupFitter};
pub use levels::RowLevels;
pub use method::{Bins, Distribution, FLOAT_HEADROOM, Grid, Method, Percentiles};
pub use range::{CEILING, Range};
pub use small_float::SmallFloat;
pub use weight_format::FittedGrid;
pub use weights::{QuantizedMatrix, WeightGrid};
