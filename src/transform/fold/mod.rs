//! Moves constants around without changing what a function computes.

mod absorb;
mod constants;
mod identities;
mod roots;
mod shapes;
#[cfg(test)]
mod tests;
mod weights;

pub use absorb::{absorb_smoothing, smoothing_of};
pub use constants::{fold_constant_casts, fold_constant_products};
pub use identities::remove_identities;
pub use roots::multiply_by_reciprocal_roots;
pub use shapes::fix_shapes;
pub use weights::fold_weights;
