//! Tests that span several stages, and the models that tests share.

mod cases;
pub mod fixtures;
mod invariants;
mod mapped;
mod resuming;
