//! How much one output of the model has changed.

use super::channels::{self, ChannelSums};
use super::classes::{Classes, are_fractions};
use super::format::OutputReport;
use crate::calibrate::{Fidelity, kept_positions};
use crate::ir::{Scalar, Tensor, Type};

/// Sums over samples.
#[derive(Clone, Debug, Default)]
pub struct OutputSums {
    pub fidelity: Fidelity,
    product: f64,
    approximate_signal: f64,
    max_error: f64,
    non_finite: u64,
    /// Of scores of classes; of an integer output, its elements.
    rows: u64,
    /// Summed over the rows.
    kl: f64,
    agreeing_rows: u64,
    /// Some value lies outside 0 to 1.
    is_unbounded: bool,
    /// Some sample holds scores that each stand for themselves, as those of a sigmoid do.
    has_separate_scores: bool,
    /// By axis, then by index. Empty for an axis that holds no channels.
    channels: Vec<Vec<ChannelSums>>,
}

impl OutputSums {
    /// The two tensors have one shape. `ty` tells which axes are static, and `counts` which positions are no padding.
    pub fn of(exact: &Tensor, approximate: &Tensor, ty: &Type, counts: Option<&[bool]>) -> Self {
        let shape = exact.shape();
        // A first axis is a batch, and a dynamic one a batch or a sequence.
        let has_channels = |axis: usize| {
            (axis > 0 || shape.len() == 1) && shape[axis] > 1 && ty.dims().is_some_and(|dims| dims[axis].is_some())
        };
        // An output of one number a row is its own channel.
        let is_column = |axis: usize| axis + 1 == shape.len() && shape[1.min(axis)..].iter().all(|&size| size == 1);
        let size = |axis: usize| if has_channels(axis) || is_column(axis) { shape[axis] } else { 0 };
        let channels = (0..shape.len()).map(|axis| vec![ChannelSums::default(); size(axis)]);
        let mut sums = Self { channels: channels.collect(), ..Self::default() };
        if exact.is_empty() {
            return sums;
        }
        sums.add_values(exact, approximate, counts);
        match counts {
            Some(counts) => sums.add_classes(&kept_positions(exact, counts), &kept_positions(approximate, counts)),
            None => sums.add_classes(exact, approximate),
        }
        sums
    }

    fn add_values(&mut self, exact: &Tensor, approximate: &Tensor, counts: Option<&[bool]>) {
        let shape = exact.shape();
        let width = shape.last().copied().unwrap_or(1);
        let is_counted = |element: usize| counts.is_none_or(|counts| counts[element / (exact.len() / counts.len())]);
        let (exact_values, approximate_values) = (exact.to_f32(), approximate.to_f32());
        for (row, (exact, approximate)) in exact_values.chunks(width).zip(approximate_values.chunks(width)).enumerate()
        {
            let mut of_row = ChannelSums::default();
            for column in (0..width).filter(|column| is_counted(row * width + column)) {
                let of_value = self.add_value(exact[column].into(), approximate[column].into());
                of_row += of_value;
                if let Some(channel) = self.channels.last_mut().and_then(|last| last.get_mut(column)) {
                    *channel += of_value;
                }
            }
            // The row's index on each of the other axes, from the innermost.
            let mut rest = row;
            for axis in (0..shape.len().saturating_sub(1)).rev() {
                if let Some(channel) = self.channels[axis].get_mut(rest % shape[axis]) {
                    *channel += of_row;
                }
                rest /= shape[axis];
            }
        }
    }

    fn add_value(&mut self, exact: f64, approximate: f64) -> ChannelSums {
        let pair = Fidelity::of_pair(exact, approximate);
        self.fidelity += pair;
        self.non_finite += u64::from(pair.noise.is_infinite());
        self.is_unbounded |= !(0.0..=1.0).contains(&exact);
        if pair.noise.is_finite() && pair.signal + pair.noise > 0.0 {
            self.product += exact * approximate;
            self.approximate_signal += approximate * approximate;
            self.max_error = self.max_error.max((exact - approximate).abs());
        }
        ChannelSums::of_value(exact, pair)
    }

    fn add_classes(&mut self, exact: &Tensor, approximate: &Tensor) {
        if exact.scalar().is_integer() || exact.scalar() == Scalar::Bool {
            self.rows = exact.len() as u64;
            self.agreeing_rows = exact.numbers().zip(approximate.numbers()).filter(|(a, b)| a == b).count() as u64;
        }
        let Some(classes) = Classes::of(exact) else { return };
        self.has_separate_scores = !classes.are_probabilities() && are_fractions(&exact.to_f32());
        let [exact, approximate] = [exact, approximate].map(|scores| classes.logits(scores));
        let width = exact.shape().last().copied().unwrap_or(1);
        for (exact, approximate) in exact.to_f32().chunks(width).zip(approximate.to_f32().chunks(width)) {
            self.rows += 1;
            self.kl += divergence(exact, approximate);
            self.agreeing_rows += u64::from(argmax(exact) == argmax(approximate));
        }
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
        self.is_unbounded |= other.is_unbounded;
        self.has_separate_scores |= other.has_separate_scores;
        if self.channels.is_empty() {
            self.channels = other.channels;
            return;
        }
        for (mine, theirs) in self.channels.iter_mut().zip(other.channels) {
            for (channel, sums) in mine.iter_mut().zip(theirs) {
                *channel += sums;
            }
        }
    }

    pub fn agreement(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.agreeing_rows as f64 / self.rows as f64)
    }

    fn cosine(&self) -> f64 {
        let lengths = (self.fidelity.signal * self.approximate_signal).sqrt();
        if lengths > 0.0 { (self.product / lengths).min(1.0) } else { f64::from(self.fidelity.noise == 0.0) }
    }

    pub fn finish(&self, name: String, ty: &Type) -> OutputReport {
        let sqnr_db = self.fidelity.decibels();
        let channels = channels::judge(&self.channels, sqnr_db, !self.is_unbounded);
        let is_distribution = ty.is_float() && self.rows > 0 && (self.is_unbounded || !self.has_separate_scores);
        OutputReport {
            name,
            ty: ty.to_string(),
            is_float: ty.is_float(),
            sqnr_db,
            cosine: self.cosine(),
            max_error: self.max_error,
            kl: is_distribution.then(|| self.kl / self.rows as f64),
            agreement: self.agreement(),
            worst_channel: channels.worst.filter(|worst| self.channels[worst.axis].len() > 1),
            lost_channel: channels.lost.filter(|_| ty.is_float()),
            is_in_doubt: channels.is_in_doubt && ty.is_float(),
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
