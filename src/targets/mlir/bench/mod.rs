//! Times modules with the compilers that the user has installed.

mod iree;
mod program;
mod tune;
mod xla;

use std::process::Command;

pub use program::Program;
pub use tune::tune;

use crate::error::{Error, Result, error};
use crate::progress::Progress;
use crate::targets::mlir::lower::Target;
use crate::targets::mlir::storage::Access;
use crate::targets::python::Python;

/// Milliseconds per call, or why the compiler or its runtime has refused the program.
pub type Timing = Result<f64, String>;

/// One that is known to be installed.
pub enum Compiler {
    Xla { python: Python },
    Iree,
}

impl Compiler {
    pub fn find(target: Target) -> Result<Self> {
        match target {
            Target::Xla => Ok(Self::Xla { python: xla::find_python()? }),
            Target::Iree => iree::check_tools().map(|()| Self::Iree),
            Target::Litert => Err(error!("only XLA and IREE can be timed").help("use --target xla or --target iree")),
        }
    }

    fn access(&self) -> Access {
        match self {
            Self::Xla { .. } => Access::Arguments,
            Self::Iree => Access::IreeParameters,
        }
    }

    /// Compiles the programs, and runs them in turns on the job's number of threads. Each gets its best round.
    pub fn time(&self, programs: &[Program], progress: &dyn Progress) -> Result<Vec<Timing>> {
        let threads = rayon::current_num_threads();
        match self {
            Self::Xla { python } => xla::time(python, programs, threads, progress),
            Self::Iree => iree::time(programs, threads, progress),
        }
    }
}

/// What `command` prints, or the start of its complaint.
fn output_of(command: &mut Command) -> Result<Result<Vec<u8>, String>> {
    /// Diagnostics go on to quote whole weights.
    const LONGEST_COMPLAINT: usize = 400;
    let output = command.output().map_err(|cause| Error::io("run", command.get_program().as_ref(), &cause))?;
    if output.status.success() {
        return Ok(Ok(output.stdout));
    }
    let complaint: String = String::from_utf8_lossy(&output.stderr).trim().chars().take(LONGEST_COMPLAINT).collect();
    Ok(Err(if complaint.is_empty() { output.status.to_string() } else { complaint }))
}

fn succeeds(command: &mut Command) -> bool {
    matches!(output_of(command), Ok(Ok(_)))
}
