//! Times programs with the XLA in the user's JAX.

use serde_json::json;

use super::program::write;
use super::{Program, Timing, output_of};
use crate::error::{Result, error};
use crate::progress::Progress;
use crate::targets::python::Python;

const SCRIPT: &str = include_str!("time_xla.py");

pub fn find_python() -> Result<Python> {
    Python::with_packages(&["jax"]).ok_or_else(|| {
        error!("no Python on the PATH has jax, which holds XLA")
            .help("install it with `pip install jax`, or activate the environment that has it")
    })
}

pub fn time(python: &Python, programs: &[Program], threads: usize, progress: &dyn Progress) -> Result<Vec<Timing>> {
    let Some(first) = programs.first() else { return Ok(Vec::new()) };
    progress.begin("Compiling and timing", 1);
    let described: Vec<_> = programs.iter().map(|own| json!({"module": own.module(), "inputs": own.inputs})).collect();
    let (job, path) = (json!({"threads": threads, "programs": described}), first.file("job.json"));
    write(&path, |writer| Ok(serde_json::to_writer(writer, &job)?))?;
    let printed = output_of(python.script(SCRIPT).arg(path))?.map_err(|why| error!("XLA has failed: {why}"))?;
    progress.advance();
    serde_json::from_slice(&printed).map_err(|cause| error!("cannot read XLA's timings: {cause}"))
}
