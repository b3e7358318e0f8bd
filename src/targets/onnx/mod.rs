//! Writes a module in the qcast form as an ONNX file: see `docs/onnx.md`.
//!
//! `writer` takes each operation to operators, `functions` raises the patterns that `model::patterns` knows, and `dot`
//! and `convolution` spell the units so that ONNX Runtime gives them integer kernels. `ports` adds the inputs and
//! outputs, and what an ONNX input has brought along.

mod control;
mod convolution;
mod dot;
mod elementwise;
mod epilogue;
mod functions;
mod graph;
mod indexing;
mod labels;
mod layers;
mod movement;
mod phases;
mod ports;
mod reductions;
mod settings;
mod simulation;
mod sizes;
mod storage;
mod target;
mod view;
mod weights;
mod writer;

use std::collections::BTreeMap;

pub use labels::labels_in;
use quantize_onnx::Envelope;
use quantize_onnx::proto::ModelProto;
pub use storage::{is_too_large, with_external_data, write_whole};
pub use target::REGISTRATION;

use crate::error::{Result, error};
use crate::flag::ENTRY;
use crate::ir::{Function, Index, inline_calls};
use crate::model::patterns::Patterns;
use crate::model::{self, Constants, Model};
use crate::targets::raise::masked_rows;
use crate::transform::fold;
use crate::wording;
use layers::Layers;
use writer::Writer;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    /// Signed codes without zero points, in ONNX's own operators.
    pub is_symmetric: bool,
    /// The file need not give the same results on x86 processors without VNNI.
    pub has_vnni: bool,
}

struct File {
    model: ModelProto,
    /// For each quantized unit by its name, the kernel that ONNX Runtime will give it. `None` computes in float.
    kernels: BTreeMap<String, Option<&'static str>>,
}

fn export(model: &Model, options: Options) -> Result<File> {
    let mut function = only_function(model)?;
    masked_rows::guard_on_masks(&mut function)?;
    let (index, envelope) = (Index::new(&function), Envelope::of(&function));
    let constants = Constants::new(&index);
    let (patterns, layers) = (Patterns::find(&constants), Layers::find(&function, options)?);
    let mut writer = Writer::new(&constants, &patterns, &layers, options);
    writer.add_inputs(envelope.as_ref())?;
    writer.write_block(function.body())?;
    writer.add_results(envelope.as_ref())?;
    let mut envelope = envelope.unwrap_or_default();
    labels::record(&layers, &mut envelope);
    Ok(File { model: ports::finish(writer.graph, envelope)?, kernels: writer.kernels })
}

/// With each layer on its own.
fn only_function(model: &Model) -> Result<Function> {
    if model.is_joined() {
        let names = wording::list(model.entries().iter().map(|entry| format!("@{}", entry.name())));
        return Err(error!("an ONNX file holds one function, and the model has {names}")
            .help(format!("choose one with {ENTRY}")));
    }
    let mut function = inline_calls(&model.rest, &model.function, &|_| true)?;
    model::layers::unroll_rolled(&mut function)?;
    fold::remove_identities(&mut function)?;
    fold::fold_constant_casts(&mut function)?;
    Ok(function)
}
