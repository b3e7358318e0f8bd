//! The calibration methods: each picks a range from what was measured.

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::{Format, Range, analytic, entropy, squared_error};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Method {
    /// Picks for each tensor
    #[default]
    Auto,
    /// The least and greatest value seen
    MinMax,
    /// The mean of each sample's least and greatest value
    AverageMinMax,
    /// Drops the rarest 0.001% at either end
    Percentile,
    /// The least squared error
    Mse,
    /// The least squared error among windows around the fullest bin
    MseMaxFrequency,
    /// The least squared error among windows around the middle bin
    MseSymmetric,
    /// The least Kullback-Leibler divergence
    Entropy,
    /// The least squared error for a fitted distribution
    Analytic,
}

/// The lower and the upper percentile, from 0 to 100.
pub type Percentiles = [f64; 2];

/// A histogram without empty bins at either end.
#[derive(Clone, Debug, Default)]
pub struct Bins {
    pub lower: f64,
    pub width: f64,
    pub counts: Vec<f64>,
}

impl Bins {
    pub fn centre(&self, bin: usize) -> f64 {
        self.lower + (bin as f64 + 0.5) * self.width
    }

    /// From the centre of one bin to the centre of another.
    pub fn range(&self, first: usize, last: usize) -> Range {
        Range { min: self.centre(first), max: self.centre(last) }
    }

    /// The range between two percentiles, given `zeros` more values that are exactly zero.
    fn percentiles(&self, [lower, upper]: Percentiles, zeros: f64) -> Range {
        let mut points: Vec<_> =
            self.counts.iter().enumerate().map(|(bin, &count)| (self.centre(bin), count)).collect();
        if zeros > 0.0 {
            points.insert(points.partition_point(|&(centre, _)| centre < 0.0), (0.0, zeros));
        }
        let total: f64 = points.iter().map(|(_, count)| count).sum();
        let first_where = |reached: &dyn Fn(f64) -> bool| {
            let mut below = 0.0;
            let found = points.iter().find(|(_, count)| {
                below += count;
                reached(below / total)
            });
            found.or(points.last()).map_or(0.0, |&(centre, _)| centre)
        };
        Range { min: first_where(&|share| share > lower / 100.0), max: first_where(&|share| share >= upper / 100.0) }
    }
}

/// How far past the values that were seen the range of a small float reaches.
pub const FLOAT_HEADROOM: f64 = 2.0;

/// The grid that a candidate range would get.
#[derive(Clone, Copy, Debug)]
pub enum Grid {
    /// The one that we will really use.
    Of(Format),
    /// TensorFlow's stand-in: 256 levels that need not include zero.
    TensorFlow,
}

/// What is known about one tensor's values.
#[derive(Clone, Debug)]
pub struct Distribution {
    pub extremes: Range,
    pub mean_extremes: Range,
    /// Of the values other than zero, which every grid holds exactly.
    pub bins: Bins,
    pub zeros: f64,
}

impl Method {
    /// The others are only about the ranges of activations.
    pub(crate) fn fits_weights_too(self) -> bool {
        matches!(self, Self::Auto | Self::MinMax)
    }

    pub(crate) const PERCENTILES: Percentiles = [0.001, 99.999];

    /// The range to quantize `distribution` over. For integers it never exceeds what was seen.
    pub(crate) fn range(self, distribution: &Distribution, format: Format, percentiles: Percentiles) -> Range {
        let Distribution { extremes, bins, .. } = distribution;
        let chosen = match self {
            Self::AverageMinMax => return distribution.mean_extremes.rounded(),
            // A float is as precise for small values as for large ones, so room for outliers costs nothing.
            Self::Auto if format.small_float().is_some() => return extremes.scaled(FLOAT_HEADROOM).rounded(),
            // Sixteen bits resolve more than the histogram does, so clipping cannot pay.
            Self::Auto if format.bits() > 8 => return *extremes,
            _ if self == Self::MinMax || bins.counts.is_empty() => return *extremes,
            _ => self.range_of_bins(bins, distribution.zeros, Grid::Of(format), percentiles),
        };
        // A choice of the outermost bin means that nothing is clipped there.
        let all = bins.range(0, bins.counts.len() - 1);
        let min = if chosen.min <= all.min { extremes.min } else { chosen.min.clamp(extremes.min, extremes.max) };
        let max = if chosen.max >= all.max { extremes.max } else { chosen.max.clamp(extremes.min, extremes.max) };
        Range { min: min.min(max), max }.rounded()
    }

    /// The range that a histogram method picks, between two bin centres. `bins` is not empty.
    pub(crate) fn range_of_bins(self, bins: &Bins, zeros: f64, grid: Grid, percentiles: Percentiles) -> Range {
        let last = bins.counts.len() - 1;
        match self {
            Self::MinMax | Self::AverageMinMax => bins.range(0, last),
            Self::Percentile => bins.percentiles(percentiles, zeros),
            Self::Auto | Self::Mse => squared_error::best_range(bins, grid),
            Self::MseMaxFrequency => {
                let fullest = (0..=last).rev().max_by(|&a, &b| bins.counts[a].total_cmp(&bins.counts[b]));
                squared_error::best_window(bins, grid, fullest.unwrap_or(0))
            }
            Self::MseSymmetric => squared_error::best_window(bins, grid, bins.counts.len() / 2),
            Self::Entropy => entropy::best_range(bins, grid),
            Self::Analytic => analytic::best_range(bins, grid),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn histogram_methods_give_tensorflows_ranges() {
        let vectors: Value = serde_json::from_str(include_str!("../../tests/vectors/calibration.json")).unwrap();
        let mut checked = 0;
        for case in ["histograms", "collections"].iter().flat_map(|section| vectors[section].as_array().unwrap()) {
            let number = |value: &Value| value.as_f64().unwrap();
            let histogram = &case["histogram"];
            let counts = histogram["hist_freq"].as_array().unwrap().iter().map(number).collect();
            let bins =
                Bins { lower: number(&histogram["lower_bound"]), width: number(&histogram["bin_width"]), counts };
            for result in case["results"].as_array().unwrap() {
                let method = match result["method"].as_str().unwrap().strip_prefix("CALIBRATION_METHOD_HISTOGRAM_") {
                    Some("PERCENTILE") => Method::Percentile,
                    Some("MSE_BRUTEFORCE") => Method::Mse,
                    Some("MSE_MAX_FREQUENCY") => Method::MseMaxFrequency,
                    Some("MSE_SYMMETRIC") => Method::MseSymmetric,
                    _ => continue,
                };
                let percentile = |key: &str| result[key].as_f64().map_or(0.0, |value| f64::from(value as f32));
                let percentiles = [percentile("min_percentile"), percentile("max_percentile")];
                let range = method.range_of_bins(&bins, 0.0, Grid::TensorFlow, percentiles);
                let expected = Range { min: number(&result["min"]), max: number(&result["max"]) };
                assert_eq!(range, expected, "{} {method:?}", case["name"]);
                checked += 1;
            }
        }
        assert!(checked > 70, "only {checked} results were read");
    }

    /// A Laplace distribution of unit scale, and one stray value at 200.
    fn laplace_with_outlier() -> Distribution {
        let mut bins = Bins { lower: -16.0, width: 0.125, counts: vec![0.0; 1728] };
        for bin in 0..256 {
            bins.counts[bin] = (1e7 * (-bins.centre(bin).abs()).exp()).round();
        }
        bins.counts[1727] = 1.0;
        let extremes = Range::new(-16.0, 199.9);
        Distribution { extremes, mean_extremes: extremes, bins, zeros: 0.0 }
    }

    #[test]
    fn clipping_methods_drop_a_lone_outlier_and_keep_the_bulk() {
        let format = Format::activation(8, false);
        for method in [Method::Percentile, Method::Mse, Method::Entropy, Method::Analytic] {
            let range = method.range(&laplace_with_outlier(), format, Method::PERCENTILES);
            assert!(range.min < -7.0 && (7.0..40.0).contains(&range.max), "{method:?} gave {range:?}");
        }
        assert_eq!(
            Method::MinMax.range(&laplace_with_outlier(), format, Method::PERCENTILES),
            Range::new(-16.0, 199.9)
        );
    }

    #[test]
    fn analytic_clipping_of_a_laplace_at_four_bits_is_near_five_scales() {
        let format = Format::activation(4, true);
        let range = Method::Analytic.range(&laplace_with_outlier(), format, Method::PERCENTILES).symmetric();
        assert!((4.0..5.5).contains(&range.max), "{range:?}");
    }
}
