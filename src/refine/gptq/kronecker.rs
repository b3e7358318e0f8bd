//! The covariance that a convolution's patches would have if all channels were alike in space.
//!
//! The late layers of a network see hardly more patches than a patch has values, so most of their measured
//! correlations are chance, and rounding that trusts them does harm on other images. This model, a Kronecker
//! product, has few numbers, each averaged over all channels or over all places of the window.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut1, azip, s};

use crate::refine::linear::mirror;

pub struct Kronecker {
    between_taps: Array2<f32>,
    between_channels: Array2<f32>,
    /// Of each value of a patch.
    deviations: Array1<f32>,
}

impl Kronecker {
    /// A patch holds all channels of its first tap, then those of the next. `None` if it has one tap or one channel.
    /// Only the upper triangle of `covariance` is read.
    pub fn fitted_to(covariance: ArrayView2<f32>, variances: &[f32], taps: usize) -> Option<Self> {
        let channels = variances.len() / taps;
        if taps == 1 || channels == 1 {
            return None;
        }
        let deviations: Array1<_> = variances.iter().map(|variance| variance.sqrt()).collect();
        let correlation = |a: usize, b: usize| {
            let both = deviations[a] * deviations[b];
            if both > 0.0 { (covariance[[a.min(b), a.max(b)]] / both).clamp(-1.0, 1.0) } else { 0.0 }
        };
        let mut between_channels = Array2::zeros((channels, channels));
        for first in (0..variances.len()).step_by(channels) {
            for a in 0..channels {
                (a..channels).for_each(|b| between_channels[[a, b]] += correlation(first + a, first + b));
            }
        }
        between_channels /= taps as f32;
        mirror(between_channels.view_mut());
        let mut between_taps = Array2::from_shape_fn((taps, taps), |(a, b)| {
            (0..channels).map(|channel| correlation(a * channels + channel, b * channels + channel)).sum::<f32>()
        });
        // The channels that never vary have added nothing.
        between_taps /= between_taps.diag().fold(1.0, |most: f32, &sum| most.max(sum));
        Some(Self { between_taps, between_channels, deviations })
    }

    /// Moves the `values` of a covariance's `row`, from the diagonal on, a `share` of the way towards the model's.
    pub fn blend_into(&self, row: usize, mut values: ArrayViewMut1<f32>, share: f32) {
        let channels = self.between_channels.nrows();
        for tap in row / channels..self.between_taps.nrows() {
            let (first, end) = (row.max(tap * channels), (tap + 1) * channels);
            let (of_taps, own) = (self.between_taps[[row / channels, tap]], self.deviations[row]);
            azip!((
                value in values.slice_mut(s![first - row..end - row]),
                of_channels in self.between_channels.slice(s![row % channels, first % channels..]),
                deviation in self.deviations.slice(s![first..end]),
            ) *value = (1.0 - share) * *value + share * (of_taps * of_channels * own * deviation));
        }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;
    use ndarray::linalg::kron;

    use super::*;

    #[test]
    fn a_kronecker_product_is_found_again_whatever_the_sizes_of_its_values() {
        let correlations =
            kron(&array![[1.0, 0.5], [0.5, 1.0]], &array![[1.0, -0.3, 0.0], [-0.3, 1.0, 0.2], [0.0, 0.2, 1.0]]);
        let deviations = [1.0, 2.0, 0.1, 3.0, 5.0, 0.5f32];
        let covariance = Array2::from_shape_fn((6, 6), |(a, b)| correlations[[a, b]] * deviations[a] * deviations[b]);
        let fitted =
            Kronecker::fitted_to(covariance.triu(0).view(), &deviations.map(|deviation| deviation * deviation), 2)
                .unwrap();
        for row in 0..6 {
            let mut found = Array1::ones(6 - row);
            fitted.blend_into(row, found.view_mut(), 0.25);
            let expected = &covariance.slice(s![row, row..]) * 0.25 + 0.75;
            assert!((found - expected).iter().all(|error| error.abs() < 1e-5), "{row}");
        }
    }
}
