//! The thresholds of refinement. Each decides results, so none may follow the memory budget.

/// The activations, as `f32`, of the samples that wait in front of a unit. More would add time and little else.
pub const ENOUGH_ACTIVATION_BYTES: usize = 224 << 20;

/// The activations of a tiny model, whose samples cost no time.
pub const NEGLIGIBLE_ACTIVATION_BYTES: usize = 8 << 20;

/// What is kept of one value inside a loop.
pub const MOST_LOOP_VALUE_BYTES: usize = 64 << 20;

/// The rows that are added to a Hessian at once.
pub const HESSIAN_UPDATE_BYTES: usize = 8 << 20;

/// The columns of a weight that are fitted at once. Fitting takes several copies of them.
pub const WEIGHT_BLOCK_BYTES: usize = 64 << 20;

/// The widest input whose Hessian is gathered from `rows` rows. A Hessian takes the square of the width.
pub fn widest_hessian(rows: usize) -> usize {
    (4 * rows).clamp(5120, 16_384)
}

/// Fewer samples would give little but chance.
pub const LEAST_SAMPLES: usize = 16;

/// Time must not grow with the samples, so only a tiny model takes more than the first of these.
pub const MOST_SAMPLES: usize = 128;
pub const MOST_SAMPLES_IF_TINY: usize = 8192;

/// A wide input gets as many samples and calls as give this many rows for each column of its Hessian.
pub const ROWS_PER_HESSIAN_COLUMN: usize = 4;

/// What is kept of a weight's input over all calls, unless its Hessian needs more.
pub const MOST_CALL_INPUT_BYTES: usize = 448 << 20;

/// The same for an operand of attention. Each decode step has a whole cache, and a few of them suffice.
pub const MOST_ATTENTION_INPUT_BYTES: usize = 56 << 20;
