//! How much one output of the model has changed.

use super::fidelity::Fidelity;
use super::format::{OutputReport, WorstChannel};
use crate::ir::{Tensor, Type};

/// Sums over samples. The last axis holds the classes.
#[derive(Clone, Debug, Default)]
pub struct OutputSums {
    pub fidelity: Fidelity,
    product: f64,
    approximate_signal: f64,
    max_error: f64,
    non_finite: u64,
    rows: u64,
    /// Summed over the rows.
    kl: f64,
    agreeing_rows: u64,
    /// By axis, then by index. Empty for an axis that holds no channels.
    channels: Vec<Vec<Fidelity>>,
}

impl OutputSums {
    /// The two tensors have one shape. `ty` tells which axes are static.
    pub fn of(exact: &Tensor, approximate: &Tensor, ty: &Type) -> Self {
        let shape = exact.shape();
        // A first axis is a batch, and a dynamic one a batch or a sequence.
        let has_channels = |axis: usize| {
            (axis > 0 || shape.len() == 1) && shape[axis] > 1 && ty.dims().is_some_and(|dims| dims[axis].is_some())
        };
        let channels =
            (0..shape.len()).map(|axis| vec![Fidelity::default(); if has_channels(axis) { shape[axis] } else { 0 }]);
        let mut sums = Self { channels: channels.collect(), ..Self::default() };
        if exact.is_empty() {
            return sums;
        }
        let width = shape.last().copied().unwrap_or(1);
        let (exact, approximate) = (exact.to_f32(), approximate.to_f32());
        for (row, (exact, approximate)) in exact.chunks(width).zip(approximate.chunks(width)).enumerate() {
            let fidelity = sums.add_row(exact, approximate);
            // The row's index on each of the other axes, from the innermost.
            let mut rest = row;
            for axis in (0..shape.len().saturating_sub(1)).rev() {
                if let Some(channel) = sums.channels[axis].get_mut(rest % shape[axis]) {
                    *channel += fidelity;
                }
                rest /= shape[axis];
            }
        }
        sums
    }

    fn add_row(&mut self, exact: &[f32], approximate: &[f32]) -> Fidelity {
        self.rows += 1;
        self.kl += divergence(exact, approximate);
        self.agreeing_rows += u64::from(argmax(exact) == argmax(approximate));

        let mut row = Fidelity::default();
        for (column, (&exact, &approximate)) in exact.iter().zip(approximate).enumerate() {
            let (exact, approximate) = (f64::from(exact), f64::from(approximate));
            let pair = Fidelity::of_pair(exact, approximate);
            row += pair;
            if let Some(channel) = self.channels.last_mut().and_then(|last| last.get_mut(column)) {
                *channel += pair;
            }
            self.non_finite += u64::from(pair.noise.is_infinite());
            if pair.noise.is_finite() && pair.signal + pair.noise > 0.0 {
                self.product += exact * approximate;
                self.approximate_signal += approximate * approximate;
                self.max_error = self.max_error.max((exact - approximate).abs());
            }
        }
        self.fidelity += row;
        row
    }

    pub fn merge(&mut self, other: Self) {
        self.fidelity += other.fidelity;
        self.product += other.product;
        self.approximate_signal += other.approximate_signal;
        self.max_error = self.max_error.max(other.max_error);
        self.non_finite += other.non_finite;
        self.rows += other.rows;
        self.kl += other.kl;
        self.agreeing_rows += other.agreeing_rows;
        if self.channels.is_empty() {
            self.channels = other.channels;
            return;
        }
        for (mine, theirs) in self.channels.iter_mut().flatten().zip(other.channels.into_iter().flatten()) {
            *mine += theirs;
        }
    }

    pub fn agreement(&self) -> f64 {
        if self.rows == 0 { 1.0 } else { self.agreeing_rows as f64 / self.rows as f64 }
    }

    fn cosine(&self) -> f64 {
        let lengths = (self.fidelity.signal * self.approximate_signal).sqrt();
        if lengths > 0.0 { (self.product / lengths).min(1.0) } else { f64::from(self.fidelity.noise == 0.0) }
    }

    /// Among the channels that are not zero throughout.
    fn worst_channel(&self) -> Option<WorstChannel> {
        let mut candidates = Vec::new();
        for (axis, channels) in self.channels.iter().enumerate() {
            for (index, channel) in channels.iter().enumerate().filter(|(_, channel)| channel.signal > 0.0) {
                candidates.push(WorstChannel { axis, index, sqnr_db: channel.decibels() });
            }
        }
        candidates.into_iter().min_by(|a, b| a.sqnr_db.total_cmp(&b.sqnr_db))
    }

    pub fn finish(&self, name: String, ty: &Type) -> OutputReport {
        OutputReport {
            name,
            ty: ty.to_string(),
            is_float: ty.is_float(),
            sqnr_db: self.fidelity.decibels(),
            cosine: self.cosine(),
            max_error: self.max_error,
            kl: self.kl / self.rows.max(1) as f64,
            agreement: self.agreement(),
            worst_channel: self.worst_channel(),
            non_finite: self.non_finite,
        }
    }
}

/// The first position of the greatest value.
pub fn argmax(row: &[f32]) -> usize {
    (1..row.len()).fold(0, |best, position| if row[position] > row[best] { position } else { best })
}

/// The logarithm of a softmax's denominator.
pub fn log_sum_exp(row: &[f32]) -> f64 {
    let peak = row[argmax(row)];
    f64::from(peak) + row.iter().map(|logit| f64::from((logit - peak).exp())).sum::<f64>().ln()
}

/// KL(exact, approximate), of the softmax of each.
pub fn divergence(exact: &[f32], approximate: &[f32]) -> f64 {
    let (exact_sum, approximate_sum) = (log_sum_exp(exact), log_sum_exp(approximate));
    let mut sum = 0.0;
    for (&exact, &approximate) in exact.iter().zip(approximate) {
        let log_probability = f64::from(exact) - exact_sum;
        let probability = f64::from((log_probability as f32).exp());
        if probability > 0.0 {
            sum += probability * (log_probability - (f64::from(approximate) - approximate_sum));
        }
    }
    // Rounding can leave it just below zero.
    sum.max(0.0)
}
