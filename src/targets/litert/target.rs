//! LiteRT as a target: what its kernels allow, and the file.

use std::sync::Arc;

use super::{File, Options, settings, simulation};
use crate::error::{Result, error};
use crate::flag::{self, FULL_INTEGER};
use crate::ir::{Index, Module};
use crate::model::units::marks::Step;
use crate::model::units::{IntegerScope, Unit};
use crate::model::{Constants, Model};
use crate::options::spec::{Preset, Settings};
use crate::options::{IoType, OutputForm};
use crate::report::render;
use crate::rewrite::QuantizedModel;
use crate::rewrite::recipe::SavedRecipe;
use crate::targets::mlir::{self, lower};
use crate::targets::raise;
use crate::targets::verify::{Launch, Runtime};
use crate::targets::{Constraints, Content, DynamicScales, Lowered, Registration, Target, Written};

pub static REGISTRATION: Registration = Registration {
    name: "litert",
    help: "A .tflite file for LiteRT; -o FILE.tflite implies it",
    extensions: &["tflite"],
    options: &[flag::IO_TYPE, flag::NHWC_INPUT, flag::REQUIRE_INTEGER, flag::OPEN_SIZES],
    new,
};

static RUNTIME: Runtime = Runtime {
    id: "litert",
    title: "LiteRT",
    launch: Launch::Python { packages: &["ai_edge_litert"], distributions: "ai-edge-litert" },
    compiler_flags: &[],
    takes_one_row: true,
    takes_whole_texts: false,
    holds_floats: false,
    seconds_to_start: 0.3,
    seconds_per_kernel: 0.0,
    seconds_per_megabyte: 0.02,
};

struct Litert {
    options: Options,
    open_sizes: Vec<usize>,
}

fn new(form: &OutputForm) -> Result<Box<dyn Target>> {
    let io_type = form.io_type.unwrap_or_default();
    let options = Options { io_type, nhwc_input: form.nhwc_input, requires_integer: form.require_integer };
    Ok(Box::new(Litert { options, open_sizes: form.open_sizes.iter().map(|size| size.get()).collect() }))
}

impl Target for Litert {
    fn constraints(&self) -> Constraints {
        Constraints {
            integer_scope: IntegerScope::Everything,
            dynamic_scales: if self.options.needs_static_scales() {
                DynamicScales::Never
            } else {
                DynamicScales::WithAttention
            },
            hides_wide_ports: self.options.io_type == IoType::Float,
            narrows_settings: true,
            lacks_kernels_for_groups: true,
            ..Constraints::default()
        }
    }

    fn check_preset(&self, preset: Preset) -> Result<()> {
        settings::check_preset(preset)
    }

    fn check_settings(&self, settings: &Settings) -> Result<()> {
        settings::check_scales(settings, self.options)
    }

    fn check_model(&self, model: &Model) -> Result<()> {
        // Only a float model shows what LiteRT lacks any sooner than writing does.
        if lower::has_casts(&model.function) { Ok(()) } else { super::check(model) }
    }

    fn with_fixed_sizes(&self, module: Module, entry: Option<&str>) -> Result<Module> {
        super::shapes::fix_open_sizes(module, entry, &self.open_sizes)
    }

    fn narrow(&self, settings: &mut Settings, units: &[Unit]) -> Vec<String> {
        raise::allow_zero_points(settings, units);
        settings::fit_weights_to_kernels(settings, units)
    }

    fn lower(&self, model: &QuantizedModel) -> Result<Lowered> {
        check_ranges_between_units(&model.graph)?;
        Ok(Lowered { model: simulation::as_it_runs(&model.graph, self.options)?, notes: Vec::new() })
    }

    fn write(&self, model: &QuantizedModel, _: Lowered) -> Result<Written> {
        // A module that is converted may be in the qdq form, or another tool's.
        let Lowered { model, notes } = mlir::as_saved(model.graph.clone())?;
        let file = super::export(&model, self.options)?;
        Ok(Written {
            unverifiable: None,
            summary: summary_of(&file),
            content: Content::Bytes(Arc::new(file.bytes)),
            ports: file.ports,
            has_nhwc_input: self.options.nhwc_input,
            notes: [notes, file.notes].concat(),
            warnings: file.warnings,
        })
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        Some(&RUNTIME)
    }
}

/// Integer kernels hand their codes on, so with static scales every tensor needs a range.
fn check_ranges_between_units(model: &Model) -> Result<()> {
    let function = &model.function;
    let has_dynamic_scales = function.operations().iter().any(|op| Step::of(op) == Some(Step::Rescale));
    if has_dynamic_scales || !lower::has_casts(function) {
        return Ok(());
    }
    if !SavedRecipe::read(&Constants::new(&Index::new(function)))?.is_full_integer {
        return Err(error!("LiteRT needs ranges between the units too, and this module has none")
            .help(format!("quantize the float model again, straight to a .tflite file or with {FULL_INTEGER}")));
    }
    Ok(())
}

/// What computes in float, and what the file takes and gives.
fn summary_of(file: &File) -> Vec<String> {
    let mut lines = vec![format!("Float operators: {}", render::counted(&file.float_operators, "none"))];
    if !file.run_time_scaled.is_empty() {
        lines.push(format!("Integer weights and run-time scales: {}", render::counted(&file.run_time_scaled, "none")));
    }
    lines.extend(render::port_lines(&file.ports));
    lines.extend_from_slice(&file.runtimes);
    lines
}
