//! Runs a model on samples, a layer at a time.
//!
//! A sample is a run of calls, and a plain model's run has one call. A [`Program`] is a model cut into stages, and a
//! [`Runner`] takes many runs through one stage before any enters the next. Only the weights of the stage at hand are
//! expanded, so memory follows the largest layer. Where the stages are cut, and how many runs pass them together,
//! follows the memory budget and changes no result.

mod backend;
mod backward;
mod cpu;
mod device;
mod heap;
pub mod host;
mod liveness;
mod machines;
mod pass;
mod products;
mod program;
mod run_state;
mod runner;
mod snapshots;
mod spill;
mod stages;
pub mod workers;

pub use backend::{Routine, backend};
pub use backward::backward;
pub use device::Accelerator;
pub use heap::release_freed_memory;
pub use liveness::{Boundary, Liveness, State, read};
pub use machines::Machines;
pub use pass::Pass;
pub use program::Program;
pub use runner::{Runner, Watcher};
pub use snapshots::single_calls;
pub use stages::bytes_of;
