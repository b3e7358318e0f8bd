//! What all passes over a function have in common.

#[cfg(test)]
mod cases;
#[cfg(test)]
pub mod fixtures;
#[cfg(test)]
mod invariants;
#[cfg(test)]
mod mapped;
#[cfg(test)]
mod resuming;

use crate::error::Result;
use crate::ir::{self, Function};

/// Ends the pass called `name`. Tests and debug builds verify what it has left.
pub fn finish(name: &str, function: &mut Function) -> Result<()> {
    function.remove_dead_code();
    if cfg!(debug_assertions) {
        ir::verify(function).map_err(|error| error.note(format!("after the pass `{name}`")))?;
    }
    Ok(())
}
