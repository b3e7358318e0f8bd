//! The user's Python, in which XLA, IREE and LiteRT are installed.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

/// The interpreter that has loaded this library, if one has.
static HOST: OnceLock<PathBuf> = OnceLock::new();

/// Looks for each package without importing it, which would take seconds.
const FIND_PACKAGES: &str =
    "import sys, importlib.util; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))";

#[derive(Clone, Debug)]
pub struct Python(PathBuf);

/// Makes `interpreter` the first that is searched for a runtime, ahead of those on the `PATH`.
pub fn set_python(interpreter: PathBuf) {
    HOST.get_or_init(|| interpreter);
}

impl Python {
    /// The first interpreter that has all `packages`.
    pub fn with_packages(packages: &[&str]) -> Option<Self> {
        let interpreters = HOST.get().cloned().into_iter().chain(["python3", "python"].map(PathBuf::from));
        interpreters.map(Self).find(|python| {
            let mut search = python.script(FIND_PACKAGES);
            search.args(packages).output().is_ok_and(|output| output.status.success())
        })
    }

    pub fn script(&self, source: &str) -> Command {
        let mut command = Command::new(&self.0);
        // With `-c`, Python would import a `jax.py` that lies in the current folder.
        command.env("PYTHONSAFEPATH", "1").arg("-c").arg(source).stdin(Stdio::null());
        command
    }
}
