//! One group's scale and zero point by weighted least squares, among those that the format can store.

use ndarray::{Array2, ArrayView2, aview1};

use super::weights::{channel_units, column_errors, extremes_of, shrunk_grids};
use super::{FittedGrid, Format, Parameters, QuantizedMatrix, ScaleKind, Sharing, WeightGrid};
use crate::engine::vectorized;

/// The scales that are tried, each with the two zero points around the middle of the values.
const SCALES: usize = 8;

/// A grid whose groups are fitted one at a time, in any order.
pub trait GroupFit {
    type Grid: FittedGrid<Matrix = QuantizedMatrix>;

    /// Fits each column of `values`, in which an error in row `k` counts `importance[k]` times.
    fn fit(&mut self, group: usize, values: ArrayView2<f32>, importance: &[f32]);

    fn grid(&self) -> &Self::Grid;
}

pub struct GroupFitter {
    grid: WeightGrid,
    /// For each channel, what its scales are multiples of.
    units: Vec<f64>,
}

impl GroupFitter {
    /// For the groups of `weights`.
    pub fn new(weights: ArrayView2<f32>, format: Format) -> Self {
        let units = match format.scale {
            ScaleKind::Fraction { bits } => channel_units(weights, format, bits),
            _ => vec![1.0; weights.ncols()],
        };
        let rows_per_group = if let Sharing::Group(size) = format.sharing { size } else { weights.nrows() };
        let parameters = Array2::from_elem((weights.nrows() / rows_per_group, weights.ncols()), Parameters::UNIT);
        Self { grid: WeightGrid { format, rows_per_group, parameters }, units }
    }
}

impl GroupFit for GroupFitter {
    type Grid = WeightGrid;

    fn fit(&mut self, group: usize, values: ArrayView2<f32>, importance: &[f32]) {
        let (values, format) = (values.as_standard_layout(), self.grid.format);
        let rows = values.as_slice().unwrap_or_default().chunks_exact(values.ncols());
        let (storage, [least, greatest]) = (format.storage(), extremes_of(rows.clone()));
        let (mut best, mut least_errors) = (vec![Parameters::UNIT; least.len()], vec![f32::INFINITY; least.len()]);
        let middle = (storage.min as f64).midpoint(storage.max as f64);
        let [narrowest, widest] = shares_of_range(format.bits());
        vectorized(
            #[inline(always)]
            || {
                for step in 0..SCALES {
                    let share = widest + (narrowest - widest) * step as f64 / (SCALES - 1) as f64;
                    let mut grids = shrunk_grids(&least, &greatest, &self.units, share, format);
                    for side in if format.element.symmetric { &[None][..] } else { &[Some(0), Some(1)] } {
                        for ((grid, least), greatest) in grids.iter_mut().zip(&least).zip(&greatest) {
                            let below = (middle - f64::from(least.midpoint(*greatest)) / grid.scale).floor() as i64;
                            grid.zero_point =
                                side.map_or(0, |side| below.saturating_add(side).clamp(storage.min, storage.max));
                        }
                        let errors = column_errors(rows.clone(), &grids, storage, Some(importance));
                        for (column, error) in errors.into_iter().enumerate() {
                            if error < least_errors[column] {
                                (best[column], least_errors[column]) = (grids[column], error);
                            }
                        }
                    }
                }
            },
        );
        self.grid.parameters.row_mut(group).assign(&aview1(&best));
    }

    fn grid(&self) -> &WeightGrid {
        &self.grid
    }
}

/// The least and the most of a group's range that a grid may cover. A wider one can fall nearer to what matters.
fn shares_of_range(bits: u8) -> [f64; 2] {
    match bits {
        ..=2 => [0.45, 0.9],
        3 => [0.6, 1.0],
        4 => [0.76, 1.07],
        _ => [0.86, 1.14],
    }
}
