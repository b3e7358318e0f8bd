//! Times modules with the compilers that the user has installed.

mod program;
mod tune;

use std::process::Command;

pub use program::{Program, write};
pub use tune::tune;

use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::targets::mlir::lower::Lowering;
use crate::targets::mlir::storage::Access;

/// Milliseconds per call, or why the compiler or its runtime has refused the program.
pub type Timing = Result<f64, String>;

/// One that is known to be installed.
pub trait Compiler: Sync {
    fn lowering(&self) -> Lowering;

    fn access(&self) -> Access;

    /// Compiles the programs, and runs them in turns on the job's number of threads. Each gets its best round.
    fn time(&self, programs: &[Program], progress: &dyn Progress) -> Result<Vec<Timing>>;
}

/// What `command` prints, or the start of its complaint.
pub fn output_of(command: &mut Command) -> Result<Result<Vec<u8>, String>> {
    /// Diagnostics go on to quote whole weights.
    const LONGEST_COMPLAINT: usize = 400;
    let output = command.output().map_err(|cause| Error::io("run", command.get_program().as_ref(), &cause))?;
    if output.status.success() {
        return Ok(Ok(output.stdout));
    }
    let complaint: String = String::from_utf8_lossy(&output.stderr).trim().chars().take(LONGEST_COMPLAINT).collect();
    Ok(Err(if complaint.is_empty() { output.status.to_string() } else { complaint }))
}
