//! The thresholds of refinement, by method. Each decides results, so none may follow the memory budget.
//!
//! Those marked "tuned" were chosen on the models of `benches/zoo`. The others are guesses that have held.

use super::problem::Source;

// How many samples are used

/// Fewer samples would give little but chance.
pub const LEAST_SAMPLES: usize = 16;

/// Time must not grow with the samples, so only a tiny model takes more than the first of these.
pub const MOST_SAMPLES: usize = 128;
pub const MOST_SAMPLES_IF_TINY: usize = 8192;

/// The activations, as `f32`, of all samples of a model that counts as tiny.
pub const NEGLIGIBLE_ACTIVATION_BYTES: usize = 8 << 20;

/// The activations, as `f32`, of the samples that wait in front of a unit. More would add time and little else.
pub const ENOUGH_ACTIVATION_BYTES: usize = 224 << 20;

/// A wide input gets more samples and calls than that: as many as give this many rows for each column of its Hessian.
pub const ROWS_PER_HESSIAN_COLUMN: usize = 4;

/// What is kept of a weight's input over all calls, unless its Hessian needs more.
pub const MOST_CALL_INPUT_BYTES: usize = 448 << 20;

/// The same for an operand of attention. Each decode step has a whole cache, and a few of them suffice.
pub const MOST_ATTENTION_INPUT_BYTES: usize = 56 << 20;

/// The same for a value inside a loop, over all trips.
pub const MOST_LOOP_VALUE_BYTES: usize = 64 << 20;

/// The noise that products in `bf16` may leave in a unit's input, over the squared difference between two samples:
/// 23 dB below its variance, which is the Hessian's least damping.
pub const MOST_REDUCED_NOISE: f64 = 2.5e-3;

// How many rows are used

/// With fewer rows to learn from, no step can be told from chance.
pub const LEAST_ROWS: usize = 14;

/// One run of rows in this many is held out, to validate each step on.
pub const HELD_OUT_PERIOD: usize = 8;

/// The most rows that a weight of so many rows learns from.
pub fn training_rows(width: usize, is_grouped: bool, follows_quantized: bool, source: Source) -> usize {
    if source == Source::Text {
        return (8 * width).max(24_576);
    }
    let rows = if is_grouped { (8 * width).clamp(2048, 8192) } else { (6 * width).clamp(4096, 8192) };
    // Fitting the weights to the float output asks more of the same rows.
    if follows_quantized { 3 * rows } else { rows }
}

/// The most rows that are held out, for weights of so many elements in all.
pub fn held_out_rows(elements: usize, is_grouped: bool) -> usize {
    /// What validating one candidate may take.
    const MULTIPLICATIONS: usize = 1 << 30;
    if is_grouped { 512 } else { (MULTIPLICATIONS / elements).clamp(256, MOST_HELD_OUT_ROWS) }
}

pub const MOST_HELD_OUT_ROWS: usize = 1024;

/// The columns of a weight that are fitted at once. Fitting takes several copies of them.
pub const WEIGHT_BLOCK_BYTES: usize = 64 << 20;

/// The uses of a shared weight get one range and one smoothing, unless that widens the range of some use by more.
pub const MOST_SHARED_WIDENING: f64 = 1.3;

// SmoothQuant and AWQ

/// The exponents of a channel's size and of its weights' size. Stronger ones gain little more, and leave no room for a
/// channel to surprise.
pub const SMOOTHING_STRENGTHS: [(f32, f32); 9] =
    [(0.0, 0.0), (0.0, 0.5), (0.2, 0.0), (0.25, 0.25), (0.25, 0.6), (0.4, 0.0), (0.4, 0.4), (0.6, 0.0), (0.6, 0.4)];

/// For a language model's weights in groups, with float activations: the exponents of a channel's deviation and of its
/// weights' norm. A search among several fits the kind of text at hand, and loses on others. Tuned on such others.
pub const TEXT_STRENGTHS: (f32, f32) = (0.2, 0.8);

/// The share of the noise that smoothing may leave. A smaller gain is not worth a multiplication.
pub const MOST_NOISE_LEFT: f64 = 0.93;

pub use crate::transform::equalize::WEIGHT_NOISE_LEFT;

/// The columns of a weight whose rounding noise stands for that of all.
pub const SAMPLED_COLUMNS: usize = 128;

/// A strength is judged at the best of these ranges, in multiples of the extremes that were seen.
pub const TRIED_HEADROOMS: [f64; 4] = [1.0, 1.2, 1.5, 2.0];

/// A quiet channel counts as at least this share of the size that its weights lead one to expect.
pub const LEAST_SHARE_OF_EXPECTED_SIZE: f32 = 0.5;

/// A channel that varies by less than this share of that size has not shown where it can go, and is not shifted.
pub const LEAST_VARIATION_TO_SHIFT: f32 = 0.1;

/// The noise over signal, 25 dB, that smoothing may leave in an embedding table that shares the weight.
pub const MOST_TABLE_NOISE: f64 = 3e-3;

/// A narrow table has more than that to begin with, and may have its noise multiplied by this.
pub const MOST_TABLE_NOISE_GROWTH: f64 = 8.0;

/// For a product of two activations: the exponents of the left and the right operand's sizes.
pub const ATTENTION_STRENGTHS: [(f32, f32); 5] = [(0.25, 0.25), (0.5, 0.5), (0.75, 0.25), (0.25, 0.75), (0.5, 0.0)];

/// The most products of attention that are held out.
pub const MOST_HELD_OUT_PRODUCTS: usize = 6;

/// Attention's values are smoothed if a channel is this many times as large as a typical one.
pub const LEAST_VALUE_OUTLIER: f32 = 1.5;

// Clipping

/// How many values a channel's extreme stands for: its neighbours are clipped with it, and the worst samples are rarer
/// than any that we see. Tuned.
pub const EXTREME_WEIGHT: f32 = 32.0;

/// The most by which leaving out one sample is taken to have shrunk a channel.
pub const MOST_SURPRISE: f32 = 16.0;

/// The share of a sparse channel's values that is taken to be as large as the large channels' peaks. Tuned.
pub const BURST_CHANCE: f32 = 2e-6;

/// A channel whose peak is within this many standard deviations has no heavy tail.
pub const GAUSSIAN_PEAK: f32 = 3.0;

/// The widest range, in multiples of the extremes that were seen.
pub const MOST_HEADROOM: f64 = 3.0;

/// The histogram that a range is chosen from. More values would take time, and change no range.
pub const HISTOGRAM_BINS: usize = 2048;
pub const HISTOGRAM_VALUES: usize = 4 << 20;

// GPTQ

/// The widest input whose Hessian is gathered from `rows` rows. A Hessian takes the square of the width.
pub fn widest_hessian(rows: usize) -> usize {
    (4 * rows).clamp(5120, 16_384)
}

/// The rows of so many `columns` that are added to a Hessian at once. Each update reads and writes all of it.
pub fn rows_per_update(columns: usize) -> usize {
    const BYTES: usize = 8 << 20;
    (BYTES / size_of::<f32>() / columns).max(1024)
}

/// The share by which the Hessian's diagonal is raised. Few rows per column give correlations that are mostly chance.
///
/// Text needs far more, since its tokens repeat and other kinds of text use other directions. That has no ceiling, so
/// that an expert which saw few tokens tends to nearest rounding. Tuned on kinds of text that were not fitted to.
pub fn damping(width: usize, rows: f32, source: Source) -> f32 {
    let scarcity = width as f32 / rows;
    if source == Source::Text { 0.03 + 1.5 * scarcity } else { (0.005 + 0.1 * scarcity).min(1.0) }
}

/// Multiples of that are tried until the Hessian is positive definite.
pub const DAMPING_RAISES: [f32; 3] = [1.0, 10.0, 100.0];

/// What is added to each variance before it is damped, so that a dead channel gets some damping too.
pub fn damping_floor(median_variance: f32, largest_variance: f32, source: Source) -> f32 {
    if source == Source::Text && median_variance > 0.0 {
        // A first token's massive activations make the largest variance no measure of anything.
        return median_variance;
    }
    (0.1 * median_variance).max(1e-6 * largest_variance).max(1e-20)
}

/// The first token's row counts this many times as much as all others together. It takes about 1 for compensation in
/// other channels to pay. Tuned.
pub const SINK_WEIGHT: f32 = 4.0;

/// The first rows of at least so many samples count as one row if their mean has this share of their power.
pub const LEAST_FIRST_ROWS: usize = 4;
pub const LEAST_SINK_SHARE: f32 = 0.6;

/// A feature of the model's input counts as having at least this share of the median variance. One that hardly varied in
/// the samples may vary elsewhere, so its weights are no free place for errors.
pub const LEAST_FEATURE_VARIANCE: f32 = 1.0 / 16.0;

/// How far a convolution's Hessian is shrunk towards a Kronecker product: the more, the fewer rows it has per column.
pub fn kronecker_share(width: usize, rows: f32) -> f32 {
    (2.0 * width as f32 / rows).min(0.8)
}

/// Of coordinate descent over all weights.
pub const POLISH_SWEEPS: usize = 2;

// Variance correction

/// With fewer held-out outputs, the gain would be mostly chance.
pub const LEAST_VALUES_FOR_VARIANCE: usize = 1024;

/// A gain outside these has another cause than rounding.
pub const VARIANCE_GAINS: std::ops::Range<f64> = 0.9..1.1;

// The advice to use dynamic scales

/// A smaller gain is not worth the time that the scales cost.
pub const LEAST_DYNAMIC_GAIN_DB: f64 = 6.0;

/// Noise over signal, 30 dB. Inputs that keep more need no help.
pub const NEGLIGIBLE_INPUT_NOISE: f64 = 1e-3;
