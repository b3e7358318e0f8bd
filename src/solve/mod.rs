//! Statistics to range, and range to scale and zero point. Pure functions.

mod analytic;
mod entropy;
mod format;
mod method;
mod range;
mod squared_error;
mod weights;

pub use format::{Format, LEAST_ROW_PEAK, Parameters, RowLevels, Sharing};
pub use method::{Bins, Distribution, Grid, Method, Percentiles};
pub use range::Range;
pub use weights::{QuantizedMatrix, WeightGrid};
