//! ONNX Runtime as a target: what its kernels allow, and the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{File, Options, settings, simulation};
use crate::error::{Result, error};
use crate::flag::{self, SYMMETRIC_QDQ, VNNI};
use crate::model::Model;
use crate::model::units::{IntegerScope, Unit};
use crate::options::OutputForm;
use crate::options::spec::{Preset, Settings};
use crate::report::render;
use crate::rewrite::QuantizedModel;
use crate::targets::mlir::{self, lower};
use crate::targets::verify::{Launch, Runtime};
use crate::targets::{Constraints, Content, DynamicScales, Lowered, Registration, Target, Written};
use crate::wording;

pub static REGISTRATION: Registration = Registration {
    name: "onnxruntime",
    help: "A .onnx file for ONNX Runtime; -o FILE.onnx implies it",
    extensions: &["onnx"],
    options: &[flag::EXTERNAL_WEIGHTS, flag::SYMMETRIC_QDQ, flag::VNNI],
    new,
};

static RUNTIME: Runtime = Runtime {
    id: "onnxruntime",
    title: "ONNX Runtime",
    launch: Launch::Python { packages: &["onnxruntime"], distributions: "onnxruntime" },
    compiler_flags: &[],
    takes_one_row: false,
    takes_whole_texts: false,
    holds_floats: false,
    seconds_to_start: 0.3,
    seconds_per_kernel: 0.0,
    seconds_per_megabyte: 0.02,
};

/// Its fused kernels overflow on a symmetric file's weights, and round the inputs of weights alone.
static UNFUSED: Runtime = Runtime {
    title: "ONNX Runtime without its fused kernels",
    compiler_flags: &["session.disable_quant_qdq"],
    ..RUNTIME
};

struct OnnxRuntime(Options);

fn new(form: &OutputForm) -> Result<Box<dyn Target>> {
    if form.symmetric_qdq && form.vnni {
        return Err(error!("{SYMMETRIC_QDQ} cannot be used with {VNNI}")
            .help("its weights have all 8 bits anyway")
            .of_usage());
    }
    Ok(Box::new(OnnxRuntime(Options { is_symmetric: form.symmetric_qdq, has_vnni: form.vnni })))
}

impl Target for OnnxRuntime {
    fn constraints(&self) -> Constraints {
        // TensorRT wants casts on the operands only, and places the others itself.
        let (integer_scope, dynamic_scales) = match self.0.is_symmetric {
            true => (IntegerScope::Units, DynamicScales::Never),
            false => (IntegerScope::Convolutions, DynamicScales::WithAttention),
        };
        Constraints {
            integer_scope,
            dynamic_scales,
            hides_wide_ports: true,
            narrows_settings: true,
            keeps_onnx_tail: true,
            lacks_kernels_for_groups: true,
            ..Constraints::default()
        }
    }

    fn check_preset(&self, preset: Preset) -> Result<()> {
        settings::check_preset(preset, self.0)
    }

    fn check_settings(&self, settings: &Settings) -> Result<()> {
        settings::check_scales(settings, self.0)
    }

    fn check_model(&self, model: &Model) -> Result<()> {
        // Only a float model shows what ONNX lacks any sooner than writing does.
        if lower::has_casts(&model.function) { Ok(()) } else { super::export(model, self.0).map(drop) }
    }

    fn narrow(&self, settings: &mut Settings, units: &[Unit]) -> Vec<String> {
        settings::narrow(settings, units, self.0)
    }

    fn lower(&self, model: &QuantizedModel) -> Result<Lowered> {
        Ok(Lowered { model: simulation::as_it_runs(&model.graph, self.0)?, notes: Vec::new() })
    }

    fn write(&self, model: &QuantizedModel, _: Lowered) -> Result<Written> {
        // A module that is converted may be in the qdq form, or another tool's.
        let Lowered { model, notes } = mlir::as_saved(model.graph.clone())?;
        let file = super::export(&model, self.0)?;
        Ok(Written { summary: self.summary_of(&file), notes, ..Content::Onnx(Arc::new(file.model)).into() })
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        Some(if self.0.is_symmetric { &UNFUSED } else { &RUNTIME })
    }
}

impl OnnxRuntime {
    fn summary_of(&self, file: &File) -> Vec<String> {
        if self.0.is_symmetric {
            let hazard = "ONNX Runtime's CPU kernels can get it wrong, so leave out";
            return vec![format!(
                "Symmetric signed QDQ, for TensorRT and its like. {hazard} {SYMMETRIC_QDQ} for those."
            )];
        }
        let mut counts = BTreeMap::new();
        file.kernels.values().flatten().for_each(|kernel| *counts.entry(kernel.to_string()).or_insert(0) += 1);
        let mut lines =
            vec![format!("Integer kernels in ONNX Runtime: {}", render::counted(&Vec::from_iter(counts), "none"))];
        let in_float: Vec<_> =
            file.kernels.iter().filter(|(_, kernel)| kernel.is_none()).map(|(name, _)| name).collect();
        if !in_float.is_empty() {
            lines.push(format!("Quantized, but computed in float for want of a kernel: {}", wording::list(in_float)));
        }
        if self.0.has_vnni {
            lines.push(format!(
                "On x86 without VNNI its sums can overflow; leave out {VNNI} for a file that is right everywhere"
            ));
        }
        lines
    }
}
