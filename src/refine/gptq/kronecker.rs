//! The covariance that a convolution's patches would have if all channels were alike in space.
//!
//! The late layers of a network see hardly more patches than a patch has values, so most of their measured
//! correlations are chance, and rounding that trusts them does harm on other images. This model, a Kronecker
//! product, has few numbers, each averaged over all channels or over all places of the window.

use ndarray::Array2;

pub struct Kronecker {
    between_taps: Array2<f32>,
    between_channels: Array2<f32>,
    /// For each value of a patch: its tap, its channel and its standard deviation.
    values: Vec<(usize, usize, f32)>,
}

impl Kronecker {
    /// A patch holds all channels of its first tap, then those of the next. `None` if it has one tap or one channel.
    pub fn fitted_to(covariance: impl Fn(usize, usize) -> f32, variances: &[f32], taps: usize) -> Option<Self> {
        let channels = variances.len() / taps;
        if taps == 1 || channels == 1 {
            return None;
        }
        let deviations: Vec<_> = variances.iter().map(|variance| variance.sqrt()).collect();
        let correlation = |a: usize, b: usize| {
            let both = deviations[a] * deviations[b];
            if both > 0.0 { (covariance(a, b) / both).clamp(-1.0, 1.0) } else { 0.0 }
        };
        let between_channels = Array2::from_shape_fn((channels, channels), |(a, b)| {
            (0..taps).map(|tap| correlation(tap * channels + a, tap * channels + b)).sum::<f32>() / taps as f32
        });
        let mut between_taps = Array2::from_shape_fn((taps, taps), |(a, b)| {
            (0..channels).map(|channel| correlation(a * channels + channel, b * channels + channel)).sum::<f32>()
        });
        // The channels that never vary have added nothing.
        between_taps /= between_taps.diag().fold(1.0, |most: f32, &sum| most.max(sum));
        let value = |(number, deviation): (usize, f32)| (number / channels, number % channels, deviation);
        Some(Self { between_taps, between_channels, values: deviations.into_iter().enumerate().map(value).collect() })
    }

    pub fn covariance(&self, a: usize, b: usize) -> f32 {
        let ((tap_a, channel_a, deviation_a), (tap_b, channel_b, deviation_b)) = (self.values[a], self.values[b]);
        self.between_taps[[tap_a, tap_b]] * self.between_channels[[channel_a, channel_b]] * deviation_a * deviation_b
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
        let covariance = |a: usize, b: usize| correlations[[a, b]] * deviations[a] * deviations[b];
        let fitted = Kronecker::fitted_to(covariance, &deviations.map(|deviation| deviation * deviation), 2).unwrap();
        for ((a, b), _) in correlations.indexed_iter() {
            assert!((fitted.covariance(a, b) - covariance(a, b)).abs() < 1e-5, "{a}, {b}");
        }
    }
}
