//! XLA, as in JAX: plain integer operations that need no further pass.

mod spellings;
mod timing;

use std::path::Path;

use super::mlir::bench::Compiler;
use super::mlir::lower::{Expansion, Lowering, Workarounds};
use super::mlir::storage::Access;
use super::mlir::{self, Shardings};
use super::verify::{Launch, Runtime};
use super::{Content, Lowered, Registration, Target, Written};
use crate::error::Result;
use crate::flag;
use crate::rewrite::QuantizedModel;

pub static REGISTRATION: Registration = Registration {
    name: "xla",
    help: "XLA, as in JAX, with no further pass",
    extensions: mlir::EXTENSIONS,
    options: &[flag::EXTERNAL_WEIGHTS],
    new: |_| Ok(Box::new(Xla)),
};

const PACKAGES: &[&str] = &["jax"];

pub static RUNTIME: Runtime = Runtime {
    id: "xla",
    title: "XLA",
    launch: Launch::Python { packages: PACKAGES, distributions: "jax" },
    compiler_flags: &[],
    takes_one_row: false,
    takes_whole_texts: false,
    holds_floats: false,
    seconds_to_start: 1.0,
    seconds_per_kernel: 0.02,
    seconds_per_megabyte: 0.02,
};

struct Xla;

/// jaxlib 0.10.2 runs integer convolutions 20 times slower in NCHW, and keeps its integer kernels from dots with one
/// row. It has no step at load.
fn lowering() -> Lowering {
    let workarounds = Workarounds {
        channels_last: true,
        barrier_on_weights: true,
        expansion: Expansion::WithInput,
        two_integer_rows: true,
        ..Workarounds::default()
    };
    Lowering::for_compiler(REGISTRATION.name, workarounds, spellings::spellings)
}

impl Target for Xla {
    fn lower(&self, model: &QuantizedModel) -> Result<Lowered> {
        mlir::lowered(model, lowering())
    }

    fn write(&self, _: &QuantizedModel, Lowered { model, notes }: Lowered) -> Result<Written> {
        mlir::written(model.into_module(), notes, Shardings::InEffect, Access::Arguments)
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        Some(&RUNTIME)
    }

    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        Ok(Box::new(timing::XlaCompiler::find()?))
    }

    fn compile_command(&self, content: &Content, path: &Path) -> Option<String> {
        // XLA itself takes only a `main` of known sizes.
        let main = content.module()?.function("main");
        if !main.is_some_and(|main| main.argument_types().all(|ty| ty.shape().is_some())) {
            return Some(format!("Compile, in Python: quantize.load({path:?}).compile(\"xla\")"));
        }
        Some(format!(
            "Compile, in Python and with no flags: jax.extend.backend.get_backend().compile_and_load(open({path:?}, \"rb\").read(), jax.devices()[:1])"
        ))
    }
}
