//! Fits a distribution and clips where its expected squared error is least.
//!
//! The fit ignores how the rarest values happen to fall, which steadies ranges from few samples.

use statrs::distribution::{ContinuousCDF, Gamma, Laplace, Normal};

use super::{Bins, Grid, Range, squared_error};

type Cumulative = Box<dyn Fn(f64) -> f64>;

pub fn best_range(bins: &Bins, grid: Grid) -> Range {
    let mass = |cumulative: &Cumulative| -> Vec<f64> {
        let edges: Vec<_> =
            (0..=bins.counts.len()).map(|edge| cumulative(bins.lower + edge as f64 * bins.width)).collect();
        edges.windows(2).map(|pair| (pair[1] - pair[0]).max(0.0)).collect()
    };
    let log_likelihood = |mass: &Vec<f64>| -> f64 {
        bins.counts.iter().zip(mass).map(|(count, share)| count * share.max(1e-300).ln()).sum()
    };
    let fitted = candidates(bins).iter().map(mass).max_by(|a, b| log_likelihood(a).total_cmp(&log_likelihood(b)));
    let counts = fitted.unwrap_or_else(|| bins.counts.clone());
    squared_error::best_range(&Bins { counts, ..*bins }, grid)
}

/// A normal and a Laplace distribution, and a gamma for what a ReLU or a softmax gives.
fn candidates(bins: &Bins) -> Vec<Cumulative> {
    let total: f64 = bins.counts.iter().sum();
    let expectation = |of: &dyn Fn(f64) -> f64| {
        bins.counts.iter().enumerate().map(|(bin, count)| count * of(bins.centre(bin))).sum::<f64>() / total
    };
    let mean = expectation(&|value| value);
    let variance = expectation(&|value| (value - mean).powi(2));
    let mut candidates: Vec<Cumulative> = Vec::new();
    if let Ok(normal) = Normal::new(mean, variance.sqrt()) {
        candidates.push(Box::new(move |value| normal.cdf(value)));
    }
    if let Ok(laplace) = Laplace::new(mean, expectation(&|value| (value - mean).abs())) {
        candidates.push(Box::new(move |value| laplace.cdf(value)));
    }
    if let (true, Ok(gamma)) =
        (bins.lower >= 0.0 && variance > 0.0, Gamma::new(mean * mean / variance, mean / variance))
    {
        candidates.push(Box::new(move |value| gamma.cdf(value)));
    }
    candidates
}
