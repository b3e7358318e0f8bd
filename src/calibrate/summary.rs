//! All that is kept about one tensor, whatever the number of samples.

use serde::{Deserialize, Serialize};

use super::exact_sum::ExactSum;
use super::histogram::Histogram;
use crate::engine::vectorized;
use crate::solve::{CEILING, Distribution, Range};

/// The least and the greatest of some values.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Extremes {
    pub min: f32,
    pub max: f32,
}

impl Extremes {
    pub const EMPTY: Self = Self { min: f32::INFINITY, max: f32::NEG_INFINITY };

    /// Of the values above `floor` and below the ceiling. `None` if there is a NaN.
    pub fn of(values: &[f32], floor: f32) -> Option<Self> {
        vectorized(
            #[inline(always)]
            || Self::scan(values, floor),
        )
    }

    #[inline(always)]
    fn scan(values: &[f32], floor: f32) -> Option<Self> {
        // These integers are in the order of the floats, with NaNs outermost, and vectorise well.
        let ordered = |bits: i32| bits ^ ((bits >> 31) as u32 >> 1) as i32;
        let [mut least, mut greatest] = [Self::EMPTY.min, Self::EMPTY.max].map(|end| ordered(end.to_bits() as i32));
        for value in values {
            let key = ordered(value.to_bits() as i32);
            (least, greatest) = (least.min(key), greatest.max(key));
        }
        let [min, max] = [least, greatest].map(|key| f32::from_bits(ordered(key) as u32));
        if min.is_nan() || max.is_nan() {
            return None;
        }
        let mut all = Self { min, max };
        if all.min <= floor || all.max >= CEILING {
            let counted = values.iter().filter(|&&value| value > floor && value < CEILING);
            all = counted.fold(Self::EMPTY, |all, &value| all.union(Self { min: value, max: value }));
        }
        // Adding zero turns -0 into 0, which would otherwise depend on the order of the values.
        Some(Self { min: all.min + 0.0, max: all.max + 0.0 })
    }

    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn is_empty(self) -> bool {
        self.min > self.max
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Summary {
    pub(super) samples: u64,
    pub(super) extremes: Extremes,
    pub(super) min_sum: ExactSum,
    pub(super) max_sum: ExactSum,
    pub(super) histogram: Histogram,
}

impl Default for Summary {
    fn default() -> Self {
        let (min_sum, max_sum, histogram) = Default::default();
        Self { samples: 0, extremes: Extremes::EMPTY, min_sum, max_sum, histogram }
    }
}

impl Summary {
    /// Adds the values within `extremes` to the histogram. A loop does so many times per sample.
    pub(super) fn count(&mut self, values: &[f32], extremes: Extremes) {
        if !extremes.is_empty() {
            self.histogram.count(values, extremes.min, extremes.max);
        }
    }

    pub(super) fn finish_sample(&mut self, extremes: Extremes) {
        if !extremes.is_empty() {
            self.samples += 1;
            self.extremes = self.extremes.union(extremes);
            self.min_sum.add(extremes.min);
            self.max_sum.add(extremes.max);
        }
    }

    /// Adds a tensor as a sample of its own. One that holds a NaN is passed over.
    pub fn add(&mut self, values: &[f32]) {
        if let Some(extremes) = Extremes::of(values, -CEILING) {
            self.count(values, extremes);
            self.finish_sample(extremes);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.extremes = self.extremes.union(other.extremes);
        self.min_sum.merge(&other.min_sum);
        self.max_sum.merge(&other.max_sum);
        self.histogram.merge(&other.histogram);
    }

    /// `None` if no sample reached the tensor.
    pub fn distribution(&self) -> Option<Distribution> {
        let mean = |sum: &ExactSum| sum.total() / self.samples as f64;
        (self.samples > 0).then(|| Distribution {
            extremes: Range::new(self.extremes.min, self.extremes.max),
            mean_extremes: Range { min: mean(&self.min_sum), max: mean(&self.max_sum) },
            bins: self.histogram.bins(),
            zeros: self.histogram.zeros as f64,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::solve::{Format, Method};

    fn summary_of<'a>(samples: impl IntoIterator<Item = &'a Vec<f32>>) -> Summary {
        let mut summary = Summary::default();
        for sample in samples {
            summary.add(sample);
        }
        summary
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn order_and_sharding_change_nothing(samples in prop::collection::vec(prop::collection::vec(any::<f32>(), 0..40), 2..6)) {
            let whole = summary_of(&samples);
            prop_assert_eq!(&whole, &summary_of(samples.iter().rev()));
            let mut merged = summary_of(&samples[1..]);
            merged.merge(&summary_of(&samples[..1]));
            prop_assert_eq!(&whole, &merged);
        }
    }

    #[test]
    fn values_land_in_their_bins_and_sentinels_in_none() {
        let summary = summary_of(&[vec![1500.5, -0.25, -1e-44, 0.0, -0.0, 3.0, f32::MIN, f32::INFINITY]]);
        assert_eq!(summary.extremes, Extremes { min: -0.25, max: 1500.5 });
        let (first, counts) = summary.histogram.occupied();
        assert_eq!((summary.histogram.exponent, summary.histogram.zeros, first), (0, 2, -1));
        assert_eq!((counts[0], counts[4], counts[1501], counts.iter().sum()), (2, 1, 1, 4u64));
    }

    #[test]
    fn counters_keep_their_precision_past_two_to_the_24() {
        let mut summary = summary_of(&[(0..2048).map(|step| 2.0 + step as f32 / 32.0).collect()]);
        let bulk = summary_of(&[vec![1.01; 1 << 15]]);
        for _ in 0..1 << 10 {
            summary.merge(&bulk);
        }
        let format = Format::activation(8, false);
        let range = Method::Percentile.range(&summary.distribution().unwrap(), format, [0.0, 99.99]);
        assert!((1.0..1.0625).contains(&range.max), "{range:?}");
    }
}
