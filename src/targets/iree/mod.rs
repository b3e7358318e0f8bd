//! IREE on CPUs: plain integer operations, spelled for its data tiling and around its faults.

mod faults;
mod open_sizes;
mod row_loop;
mod spellings;
mod timing;

use std::path::Path;

use super::mlir::bench::Compiler;
use super::mlir::lower::{Expansion, Lowering, Workarounds};
use super::mlir::storage::Access;
use super::mlir::{self, Shardings, quoted};
use super::verify::{Launch, Runtime};
use super::{Content, Lowered, Registration, Target, Written};
use crate::error::{Result, error};
use crate::flag::{self, KEEP_WEIGHTS_PACKED, PRESET_W4, TARGET, TARGET_XLA};
use crate::ir::Attribute;
use crate::model::Model;
use crate::model::units::marks;
use crate::options::OutputForm;
use crate::options::spec::Preset;
use crate::rewrite::QuantizedModel;

pub static REGISTRATION: Registration = Registration {
    name: "iree",
    help: "IREE",
    extensions: mlir::EXTENSIONS,
    options: &[flag::EXTERNAL_WEIGHTS, flag::KEEP_WEIGHTS_PACKED, flag::OPEN_SIZES],
    new,
};

static RUNTIME: Runtime = Runtime {
    id: "iree",
    title: "IREE",
    launch: Launch::Python {
        packages: &["iree.compiler", "iree.runtime"],
        distributions: "iree-base-compiler iree-base-runtime",
    },
    compiler_flags: FLAGS,
    takes_one_row: false,
    takes_whole_texts: false,
    holds_floats: false,
    seconds_to_start: 1.0,
    seconds_per_kernel: 0.2,
    seconds_per_megabyte: 0.05,
};

/// What `iree-compile` needs for the spellings to be fast.
const FLAGS: &[&str] = &[
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
];

struct Iree {
    keeps_weights_packed: bool,
    open_sizes: Vec<usize>,
}

fn new(form: &OutputForm) -> Result<Box<dyn Target>> {
    let open_sizes = form.open_sizes.iter().map(|size| size.get()).collect();
    Ok(Box::new(Iree { keeps_weights_packed: form.keep_weights_packed, open_sizes }))
}

impl Iree {
    /// IREE 3.14 fails on many i4 constants. With data tiling it overruns its stack, or never finishes, if it fuses
    /// much into a reduction or gives a dot several results.
    fn lowering(&self) -> Lowering {
        let workarounds = Workarounds {
            channels_last: true,
            expansion: if self.keeps_weights_packed { Expansion::InEachCall } else { Expansion::AtLoad },
            barrier_on_weights: true,
            limited_fusion: true,
            whole_bytes: true,
            before_rolling: Some(faults::guard_dots),
            after_rolling: Some(faults::free_carried_values),
            ..Workarounds::default()
        };
        let table = if self.keeps_weights_packed { spellings::packed_spellings } else { spellings::spellings };
        Lowering::for_compiler(REGISTRATION.name, workarounds, table)
    }
}

impl Target for Iree {
    fn check_preset(&self, preset: Preset) -> Result<()> {
        if matches!(preset, Preset::Mxfp4 | Preset::Nvfp4) {
            return Err(error!("IREE cannot compile the 4-bit floats of {preset}")
                .help(format!("use {PRESET_W4}, or {TARGET_XLA}")));
        }
        Ok(())
    }

    fn check_model(&self, model: &Model) -> Result<()> {
        let recorded = model.function.attributes.get(marks::TARGET).and_then(Attribute::as_str);
        if let Some(other) = recorded.filter(|&name| name != REGISTRATION.name) {
            let other = TARGET.with(other);
            return Err(error!("the module is written for {other}, in spellings that IREE may compile wrongly")
                .help("convert the module in its default form, or start from the float model"));
        }
        open_sizes::check(model, &self.open_sizes)
    }

    fn needs_sample_shapes(&self, model: &Model) -> bool {
        open_sizes::must_be_fixed_in(model, &[])
    }

    /// Samples may have any sizes, so the figures are those of the module with open ones.
    fn lower(&self, model: &QuantizedModel) -> Result<Lowered> {
        mlir::lowered(model, self.lowering())
    }

    fn write(&self, model: &QuantizedModel, lowered: Lowered) -> Result<Written> {
        let (module, notes) = if open_sizes::must_be_fixed_in(&model.graph, &self.open_sizes) {
            open_sizes::lower_for_fixed_sizes(model.graph.clone(), self.lowering(), &self.open_sizes)?
        } else {
            (lowered.model.into_module(), lowered.notes)
        };
        let mut written = mlir::written(module, notes, Shardings::Dormant, Access::IreeParameters)?;
        if self.keeps_weights_packed && !has_narrow_weights(&model.graph) {
            written
                .warnings
                .push(format!("{KEEP_WEIGHTS_PACKED} has no effect, since no weights have fewer than 8 bits"));
        }
        Ok(written)
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        Some(&RUNTIME)
    }

    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        Ok(Box::new(timing::IreeCompiler::find(self.lowering())?))
    }

    fn compile_command(&self, _: &Content, path: &Path) -> Option<String> {
        let (module, binary) = (quoted(path), quoted(&path.with_extension("vmfb")));
        Some(format!("Compile: iree-compile {module} -o {binary} {}", FLAGS.join(" ")))
    }
}

fn has_narrow_weights(model: &Model) -> bool {
    let widths = model.function.operations().into_iter().filter_map(|op| op.attribute(marks::BITS)?.as_axes());
    widths.into_iter().any(|bits| bits.first().is_some_and(|&weight_bits| weight_bits < 8))
}
