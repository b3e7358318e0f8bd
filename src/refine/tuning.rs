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
