//! A histogram of fixed size. Its bins are a power of two wide and anchored at zero, so a finer
//! one folds into a coarser one without loss, and the order of the samples cannot matter.

use crate::solve::Bins;

/// Bins on either side of zero.
pub const HALF: usize = 2048;
pub const BINS: usize = 2 * HALF;

/// No bin is narrower than two to this power, which keeps its inverse finite.
pub const LEAST_EXPONENT: i32 = -100;

/// The greatest magnitude falls into the upper half of the bins on its side.
pub const EXPONENT_BELOW_PEAK: i32 = HALF.ilog2() as i32 - 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    /// Bins are `2^exponent` wide.
    pub exponent: i32,
    /// `BINS` entries; the one at `HALF` starts at zero.
    pub counts: Vec<u64>,
    /// Exact zeros, which no bin counts.
    pub zeros: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { exponent: LEAST_EXPONENT, counts: vec![0; BINS], zeros: 0 }
    }
}

impl Histogram {
    /// Counts the values from `least` to `greatest`, both finite, and passes over the others.
    pub fn count(&mut self, values: &[f32], least: f32, greatest: f32) {
        const CHUNK: usize = 1024;
        /// Adding this leaves the nearest integer in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        /// Zeros and skipped values rotate over spare counters: runs of them would stall on one.
        const SPARE: usize = 8;

        let peak = greatest.abs().max(least.abs());
        self.widen((peak.to_bits() >> 23) as i32 - 127 - EXPONENT_BELOW_PEAK);
        let inverse_width = libm::ldexpf(1.0, -self.exponent);
        self.counts.resize(BINS + SPARE, 0);
        let mut bins = [0u32; CHUNK];
        for chunk in values.chunks(CHUNK) {
            let mut zeros = 0u32;
            for ((bin, &value), lane) in bins.iter_mut().zip(chunk).zip(0u32..) {
                let steps = value * inverse_width;
                let nearest = steps + ROUNDER;
                // A tiny negative value underflows to zero steps, and still belongs below zero.
                let rounded_up = (nearest - ROUNDER > steps) | ((steps == 0.0) & (value < 0.0));
                let own = nearest.to_bits().wrapping_sub(ROUNDER.to_bits() - HALF as u32 + u32::from(rounded_up));
                let is_counted = (value != 0.0) & (value >= least) & (value <= greatest);
                *bin = if is_counted { own } else { BINS as u32 + lane % SPARE as u32 };
                zeros += u32::from(value == 0.0);
            }
            bins[..chunk.len()].iter().for_each(|&bin| self.counts[bin as usize] += 1);
            self.zeros += u64::from(zeros);
        }
        self.counts.truncate(BINS);
    }

    pub fn merge(&mut self, other: &Self) {
        self.widen(other.exponent);
        let shift = (self.exponent - other.exponent).min(31);
        for (bin, &count) in (-(HALF as i32)..).zip(&other.counts) {
            let target = &mut self.counts[((bin >> shift) + HALF as i32) as usize];
            *target = target.saturating_add(count);
        }
        self.zeros = self.zeros.saturating_add(other.zeros);
    }

    fn widen(&mut self, exponent: i32) {
        if exponent > self.exponent {
            let finer = std::mem::replace(self, Self { exponent, ..Self::default() });
            self.merge(&finer);
        }
    }

    /// The number of the first bin that is not empty, and the counts up to the last such bin.
    pub fn occupied(&self) -> (i32, &[u64]) {
        let first = self.counts.iter().position(|&count| count > 0).unwrap_or(HALF);
        let end = self.counts.iter().rposition(|&count| count > 0).map_or(HALF, |last| last + 1);
        (first as i32 - HALF as i32, &self.counts[first..end])
    }

    pub fn bins(&self) -> Bins {
        let ((first, counts), width) = (self.occupied(), libm::ldexp(1.0, self.exponent));
        Bins { lower: f64::from(first) * width, width, counts: counts.iter().map(|&count| count as f64).collect() }
    }
}
