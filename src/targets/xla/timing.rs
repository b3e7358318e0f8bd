//! Times programs with the XLA in the user's JAX.

use serde_json::json;

use crate::error::{Result, error};
use crate::progress::Progress;
use crate::targets::mlir::bench::{Compiler, Program, Timing, output_of, write};
use crate::targets::mlir::lower::Lowering;
use crate::targets::mlir::storage::Access;
use crate::targets::python::Python;

const SCRIPT: &str = include_str!("timing.py");

pub struct XlaCompiler(Python);

impl XlaCompiler {
    pub fn find() -> Result<Self> {
        Python::with_packages(super::PACKAGES).map(Self).ok_or_else(|| {
            error!("no Python on the PATH has jax, which holds XLA")
                .help("install it with `pip install jax`, or activate the environment that has it")
        })
    }
}

impl Compiler for XlaCompiler {
    fn lowering(&self) -> Lowering {
        super::lowering()
    }

    fn access(&self) -> Access {
        Access::Arguments
    }

    fn time(&self, programs: &[Program], progress: &dyn Progress) -> Result<Vec<Timing>> {
        let Some(first) = programs.first() else { return Ok(Vec::new()) };
        progress.begin("Compiling and timing", 1);
        let describe = |program: &Program| json!({"module": program.module(), "inputs": program.inputs});
        let described: Vec<_> = programs.iter().map(describe).collect();
        let (job, path) =
            (json!({"threads": rayon::current_num_threads(), "programs": described}), first.file("job.json"));
        write(&path, |writer| Ok(serde_json::to_writer(writer, &job)?))?;
        let printed = output_of(self.0.script(SCRIPT).arg(path))?.map_err(|why| error!("XLA has failed: {why}"))?;
        progress.advance();
        serde_json::from_slice(&printed).map_err(|cause| error!("cannot read XLA's timings: {cause}"))
    }
}
