//! The first and second moments of the rows that one group of a unit's weights multiplies.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::linear::{add_gram, cholesky, mirrored, product};
use crate::engine::matmul;

/// Sums over the rows as the quantized unit gets them (`fed`) and as the float one does (`exact`).
/// Second moments are taken about the mean, since a bias corrects whatever is constant.
pub struct Moments {
    count: usize,
    /// Close to the mean, and subtracted beforehand so that the sums keep their precision.
    origin: Option<Array1<f32>>,
    fed_sum: Array1<f32>,
    exact_sum: Array1<f32>,
    squares: Squares,
    /// For each weight that is aimed at the float output: `fedᵀ (exact - fed) weight`.
    pulls: Vec<Array2<f32>>,
}

enum Squares {
    All(Array2<f32>),
    Diagonal(Array1<f32>),
}

/// The moments, ready for rounding. Its rows are in the order of rising variance, so that the most
/// important weights are rounded first, while the others can still make up for them.
pub struct Factored {
    /// The original position of each row.
    pub order: Vec<usize>,
    /// `UᵀU` is the damped covariance, if that was gathered.
    pub upper: Option<Array2<f32>>,
    /// In the original order, as the rest is.
    pub variances: Vec<f32>,
    pub fed_mean: Array1<f32>,
    pub exact_mean: Array1<f32>,
    pulls: Vec<Array2<f32>>,
}

impl Factored {
    /// Of these `columns` of one weight. A grouped weight is never split, and gets the group's own.
    pub fn pull(&self, weight: usize, columns: Range<usize>) -> Option<ArrayView2<'_, f32>> {
        self.pulls.get(weight).map(|pull| pull.slice(s![.., columns.start..columns.end.min(pull.ncols())]))
    }
}

impl Moments {
    pub fn new(width: usize, has_covariance: bool, aimed: &[ArrayView2<f32>]) -> Self {
        let pulls = aimed.iter().map(|weight| Array2::zeros(weight.dim())).collect();
        Self {
            count: 0,
            origin: None,
            fed_sum: Array1::zeros(width),
            exact_sum: Array1::zeros(width),
            squares: match has_covariance {
                true => Squares::All(Array2::zeros((width, width))),
                false => Squares::Diagonal(Array1::zeros(width)),
            },
            pulls,
        }
    }

    pub fn add(&mut self, fed: ArrayView2<f32>, exact: ArrayView2<f32>, aimed: &[ArrayView2<f32>]) {
        let origin = &*self.origin.get_or_insert_with(|| fed.sum_axis(Axis(0)) / fed.nrows() as f32);
        let centred = &fed - origin;
        self.count += fed.nrows();
        self.fed_sum += &centred.sum_axis(Axis(0));
        self.exact_sum += &(exact.sum_axis(Axis(0)) - origin * fed.nrows() as f32);
        match &mut self.squares {
            Squares::All(gram) => add_gram(gram.view_mut(), centred.view(), 1.0),
            Squares::Diagonal(squares) => *squares += &centred.pow2().sum_axis(Axis(0)),
        }
        if !aimed.is_empty() {
            let lost = &exact - &fed;
            for (pull, weight) in self.pulls.iter_mut().zip(aimed) {
                matmul(centred.t(), product(lost.view(), weight.view()).view(), pull.view_mut(), true);
            }
        }
    }

    /// `None` if no amount of damping makes the covariance positive definite.
    pub fn factor(self, aimed: &[ArrayView2<f32>]) -> Option<Factored> {
        let (count, width) = (self.count as f32, self.fed_sum.len());
        let (offset, origin) = (&self.fed_sum / count, self.origin?);
        let (diagonal, gram) = match self.squares {
            Squares::All(gram) => (gram.diag().to_owned(), Some(mirrored(gram))),
            Squares::Diagonal(squares) => (squares, None),
        };
        let variances: Vec<_> = (0..width).map(|row| (diagonal[row] / count - offset[row].powi(2)).max(0.0)).collect();
        let mut order: Vec<_> = (0..width).collect();
        order.sort_by(|&a, &b| variances[a].total_cmp(&variances[b]));
        let upper = match gram {
            Some(gram) => {
                Some(damped_factor(|a, b| gram[[a, b]] / count - offset[a] * offset[b], &variances, &order, count)?)
            }
            None => None,
        };

        let lost_mean = (&self.exact_sum - &self.fed_sum).insert_axis(Axis(0)) / count;
        let about_mean = |(pull, weight): (Array2<f32>, &ArrayView2<f32>)| {
            pull / count - product(offset.view().insert_axis(Axis(1)), product(lost_mean.view(), weight.view()).view())
        };
        let pulls = self.pulls.into_iter().zip(aimed).map(about_mean).collect();
        Some(Factored {
            order,
            upper,
            variances,
            fed_mean: &origin + &offset,
            exact_mean: origin + self.exact_sum / count,
            pulls,
        })
    }
}

/// The Cholesky factor of a covariance of `count` rows, with its channels in `order`.
fn damped_factor(
    covariance: impl Fn(usize, usize) -> f32 + Sync,
    variances: &[f32],
    order: &[usize],
    count: f32,
) -> Option<Array2<f32>> {
    let width = order.len();
    // Few rows per weight give correlations that are mostly chance, so they are shrunk more.
    let damping = (0.005 + 0.1 * width as f32 / count).min(1.0);
    let floor = (0.1 * variances[order[width / 2]]).max(1e-6 * variances[order[width - 1]]).max(1e-20);
    [1.0, 10.0, 100.0].into_iter().find_map(|raise| {
        let mut damped = vec![0.0; width * width];
        damped.par_chunks_mut(width).zip(order).enumerate().with_min_len(64).for_each(
            |(position, (row, &original))| {
                (position + 1..width).for_each(|column| row[column] = covariance(original, order[column]));
                row[position] = variances[original] + raise * damping * (variances[original] + floor);
            },
        );
        cholesky(Array2::from_shape_vec((width, width), damped).ok()?)
    })
}
