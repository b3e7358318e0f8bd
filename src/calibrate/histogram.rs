//! A histogram of fixed size. Its bins are a power of two wide and anchored at zero, so a finer
//! one folds into a coarser one without loss, and the order of the samples cannot matter.

use serde::{Deserialize, Serialize};

use crate::engine::{tally, vectorized};
use crate::solve::Bins;

/// Bins on either side of zero.
pub const HALF: usize = 2048;
pub const BINS: usize = 2 * HALF;

/// The tables of short counters that one pass fills.
const TABLES: usize = 2;

/// No bin is narrower than two to this power, which keeps its inverse finite.
pub const LEAST_EXPONENT: i32 = -100;

/// The greatest magnitude falls into the upper half of the bins on its side.
pub const EXPONENT_BELOW_PEAK: i32 = HALF.ilog2() as i32 - 1;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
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
        let peak = greatest.abs().max(least.abs());
        self.widen((peak.to_bits() >> 23) as i32 - 127 - EXPONENT_BELOW_PEAK);
        for part in values.chunks(TABLES * usize::from(u16::MAX)) {
            vectorized(
                #[inline(always)]
                || self.count_part(part, least, greatest),
            );
        }
    }

    /// Neighbours go to different tables, since updates of one counter wait for each other.
    #[inline(always)]
    fn count_part(&mut self, values: &[f32], least: f32, greatest: f32) {
        const CHUNK: usize = 512;
        /// Adding this leaves the nearest integer in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        /// Zeros and skipped values rotate over this many spare counters.
        const SPARE: u32 = 16;
        const TABLE: usize = BINS + SPARE as usize;

        let inverse_width = libm::ldexpf(1.0, -self.exponent);
        let (mut tables, mut counters, mut zeros) = ([0u16; TABLES * TABLE], [0u32; CHUNK], 0u32);
        for chunk in values.chunks(CHUNK) {
            for ((counter, &value), lane) in counters.iter_mut().zip(chunk).zip(0u32..) {
                let steps = value * inverse_width;
                let nearest = steps + ROUNDER;
                // A tiny negative value underflows to zero steps, and still belongs below zero.
                let rounded_up = (nearest - ROUNDER > steps) | ((steps == 0.0) & (value < 0.0));
                let place = nearest.to_bits().wrapping_sub(ROUNDER.to_bits() - HALF as u32 + u32::from(rounded_up));
                let is_counted = (value != 0.0) & (value >= least) & (value <= greatest);
                let bin = if is_counted { place % BINS as u32 } else { BINS as u32 + lane % SPARE };
                *counter = lane % TABLES as u32 * TABLE as u32 + bin;
                zeros += u32::from(value == 0.0);
            }
            tally(&mut tables, &counters[..chunk.len()]);
        }
        for (bin, count) in self.counts[..BINS].iter_mut().enumerate() {
            *count += u64::from((0..TABLES).map(|table| u32::from(tables[table * TABLE + bin])).sum::<u32>());
        }
        self.zeros += u64::from(zeros);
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
