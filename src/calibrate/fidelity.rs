//! Signal and noise: how close one tensor is to another.

use std::ops::AddAssign;

use crate::ir::Tensor;
use crate::model::units::MILDEST_SENTINEL;
use crate::solve::CEILING;

/// Sums of squares, of the exact values and of the errors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fidelity {
    pub signal: f64,
    pub noise: f64,
}

impl Fidelity {
    pub fn of(exact: &Tensor, approximate: &Tensor) -> Self {
        const LANES: usize = 8;
        const BLOCK: usize = 1024;
        if exact.len() != approximate.len() {
            return Self { signal: 0.0, noise: f64::INFINITY };
        }
        let mut total = Self::default();
        for (exact, approximate) in exact.to_f32().chunks(BLOCK).zip(approximate.to_f32().chunks(BLOCK)) {
            let (mut signal, mut noise) = ([0.0f64; LANES], [0.0f64; LANES]);
            for (exact, approximate) in exact.chunks(LANES).zip(approximate.chunks(LANES)) {
                for (((signal, noise), &exact), &approximate) in
                    signal.iter_mut().zip(&mut noise).zip(exact).zip(approximate)
                {
                    *signal += f64::from(exact).powi(2);
                    *noise += f64::from(exact - approximate).powi(2);
                }
            }
            let block = Self { signal: signal.iter().sum(), noise: noise.iter().sum() };
            if block.signal < MILDEST_SENTINEL.powi(2) && block.noise.is_finite() {
                total += block;
                continue;
            }
            // The block may hold a sentinel, an infinity or a NaN, which need a look of their own.
            for (&exact, &approximate) in exact.iter().zip(approximate) {
                total += Self::of_pair(exact.into(), approximate.into());
            }
        }
        total
    }

    /// Infinities, NaNs and mask sentinels count for nothing where both models have them.
    pub fn of_pair(exact: f64, approximate: f64) -> Self {
        match (is_ordinary(exact), is_ordinary(approximate)) {
            _ if exact == approximate && exact <= -MILDEST_SENTINEL => Self::default(),
            (true, true) => Self { signal: exact * exact, noise: (exact - approximate).powi(2) },
            (false, false) if exact.is_nan() == approximate.is_nan() && (exact > 0.0) == (approximate > 0.0) => {
                Self::default()
            }
            _ => Self { signal: 0.0, noise: f64::INFINITY },
        }
    }

    /// Noise over signal.
    pub fn relative_noise(self) -> f64 {
        if self.noise == 0.0 { 0.0 } else { self.noise / self.signal }
    }

    pub fn decibels(self) -> f64 {
        sqnr_of(self.relative_noise())
    }
}

fn is_ordinary(number: f64) -> bool {
    number.abs() < f64::from(CEILING)
}

pub fn sqnr_of(relative_noise: f64) -> f64 {
    -10.0 * relative_noise.log10()
}

impl AddAssign for Fidelity {
    fn add_assign(&mut self, other: Self) {
        self.signal += other.signal;
        self.noise += other.noise;
    }
}
