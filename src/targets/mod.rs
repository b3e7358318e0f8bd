//! The runtimes and file formats that a quantized model is written for.
//!
//! A target says what its runtime can hold before anything is solved, and then writes its file. To add one, implement
//! [`Target`] in a folder of its own, and list its registration in `registry.rs`.

mod content;
mod fixed;
pub mod gguf;
mod iree;
mod litert;
pub mod mlir;
mod neutral;
mod nibbles;
mod onnx;
pub mod python;
mod raise;
mod registry;
pub mod tensorflow;
pub mod verify;
pub mod vllm;
#[cfg(test)]
mod weight_list_tests;
mod xla;

use std::path::Path;

pub use content::{Container, Content, NamedFile};
pub use fixed::{FixedGraph, needs_float_model};
pub use onnx::labels_in;
pub use registry::{Registration, TARGETS, lookup, native_to, recorded_in};

use crate::error::{Result, error};
use crate::flag::{TARGET_IREE, TARGET_XLA};
use crate::ir::Module;
use crate::model::Model;
use crate::model::units::{IntegerScope, Unit};
use crate::options::spec::{Preset, Settings};
use crate::report::PortReport;
use crate::rewrite::QuantizedModel;
use crate::solve::Format;
use crate::transform::Network;
use mlir::bench::Compiler;
use verify::Runtime;

pub trait Target: Sync {
    fn constraints(&self) -> Constraints {
        Constraints::default()
    }

    /// Refuses a template that is missing or damaged, before a model has been exported.
    fn check_template(&self) -> Result<()> {
        Ok(())
    }

    /// Shows a target with a fixed graph the model whose tensors it is to replace. Returns warnings.
    fn attach(&self, _float: &Network) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What it has made of that model.
    fn fixed_graph(&self) -> Option<&FixedGraph> {
        None
    }

    /// Refuses a preset that the runtime has no kernels for. Searches and repairs pass over those.
    fn check_preset(&self, _: Preset) -> Result<()> {
        Ok(())
    }

    /// Refuses settings that no change of ours should paper over.
    fn check_settings(&self, _: &Settings) -> Result<()> {
        Ok(())
    }

    /// Refuses, ahead of the work, a model that could not be written.
    fn check_model(&self, _: &Model) -> Result<()> {
        Ok(())
    }

    /// Fixes the open sizes that the user has given, if the samples must have those sizes too.
    fn with_fixed_sizes(&self, module: Module, _entry: Option<&str>) -> Result<Module> {
        Ok(module)
    }

    /// Whether it fixes the open sizes of this model, and takes them from the samples.
    fn needs_sample_shapes(&self, _: &Model) -> bool {
        false
    }

    /// Keeps `settings` to the formats that the kernels take. Returns what the user should know.
    fn narrow(&self, _: &mut Settings, _: &[Unit]) -> Vec<String> {
        Vec::new()
    }

    /// What a search for a size chooses among, unless that is the widths of integers.
    fn presets_for_a_size(&self) -> Option<Vec<Preset>> {
        None
    }

    /// What its kernel for `format` takes, in any unit. A search for a size weighs that against accuracy.
    fn time_per_weight(&self, _: Format) -> f64 {
        0.0
    }

    /// The graph that computes what the file will. The report measures this one.
    fn lower(&self, model: &QuantizedModel) -> Result<Lowered> {
        Ok(Lowered { model: model.graph.clone(), notes: Vec::new() })
    }

    /// `lowered` is what [`Self::lower`] has made of `model`.
    fn write(&self, model: &QuantizedModel, lowered: Lowered) -> Result<Written>;

    /// The one in which the written file can be verified.
    fn runtime(&self) -> Option<&'static Runtime> {
        None
    }

    /// For timing modules, if it is installed.
    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        Err(error!("only XLA and IREE can be timed").help(format!("use {TARGET_XLA} or {TARGET_IREE}")))
    }

    /// What the user runs on `content`, once that lies at `path`.
    fn compile_command(&self, _: &Content, _: &Path) -> Option<String> {
        None
    }
}

/// What the stages have to know of a target. The default is a runtime that takes any mix of floats and integers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Constraints {
    pub product: Product,
    /// What static scales mean. With `Everything`, a recurrent layer's steps are alike too, so that they form a loop.
    pub integer_scope: IntegerScope,
    pub dynamic_scales: DynamicScales,
    /// Inputs and outputs are floats in the file, so the codes behind them may have more than 8 bits.
    pub hides_wide_ports: bool,
    /// [`Target::narrow`] may change settings.
    pub narrows_settings: bool,
    /// Weights in groups meet no integer kernel, here or in what the output can be converted to.
    pub lacks_kernels_for_groups: bool,
    /// Narrow weights are stored in 8 bits, so no search can meet a size.
    pub widens_weights: bool,
    /// `convert` can take the output on to other targets.
    pub is_convertible: bool,
    /// The file holds the nodes of an ONNX input that could not be imported.
    pub keeps_onnx_tail: bool,
    /// The runtime builds the graph itself, so no operation can be added to it or folded away.
    pub has_fixed_graph: bool,
    /// It takes GGUF's block types.
    pub stores_blocks: bool,
    /// Where no option names one, if that is not the default of all targets.
    pub usual_preset: Option<Preset>,
}

/// How far a job goes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Product {
    /// The float model, which returns its own statistics.
    Instrumented,
    /// The float model with its ranges.
    Ranges,
    /// The quantized model in the qcast form.
    Casts,
    /// Something that is made of that form.
    #[default]
    Lowered,
}

/// Which models get dynamic scales where no option says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DynamicScales {
    #[default]
    WithCache,
    WithAttention,
    Always,
    /// The file has no place for floats.
    Never,
}

impl Constraints {
    /// Whether a model that was solved for `other` is also the one that would be solved for these.
    pub fn solves_like(self, other: Self) -> bool {
        let essence = |constraints: Self| {
            let product = if constraints.product == Product::Casts { Product::Lowered } else { constraints.product };
            Self {
                product,
                lacks_kernels_for_groups: false,
                widens_weights: false,
                is_convertible: false,
                ..constraints
            }
        };
        essence(self) == essence(other) && !self.narrows_settings
    }
}

#[derive(Clone)]
pub struct Lowered {
    pub model: Model,
    pub notes: Vec<String>,
}

/// A file in memory, and what is known about it.
pub struct Written {
    pub content: Content,
    /// Where its inputs and outputs differ from the model's.
    pub ports: Vec<PortReport>,
    /// Images come as NHWC, though the model takes NCHW.
    pub has_nhwc_input: bool,
    /// Lines for the closing summary.
    pub summary: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// Why the runtime that verifies other such files cannot judge this one.
    pub unverifiable: Option<String>,
}

impl From<Content> for Written {
    fn from(content: Content) -> Self {
        let (summary, notes, warnings, unverifiable) = Default::default();
        Self { content, ports: Vec::new(), has_nhwc_input: false, summary, notes, warnings, unverifiable }
    }
}
