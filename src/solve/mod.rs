//! Statistics to range, and range to scale and zero point. Pure functions.

mod analytic;
mod entropy;
mod method;
mod parameters;
mod squared_error;
mod weights;

pub use method::{Bins, Distribution, Grid, Method, Percentiles};
pub use parameters::{ActivationScheme, Parameters, Range};
pub use weights::{QuantizedMatrix, Rounder, Sharing, WeightGrid, WeightScheme, nearest_level};
