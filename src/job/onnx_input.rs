//! What a job has to say about a model that comes from ONNX.

use std::collections::BTreeSet;

use quantize_onnx::{Envelope, untyped_rounding};

use super::Messages;
use crate::error::{Result, error};
use crate::ir::Module;
use crate::wording::{count, list};

/// For a job whose result lacks the nodes that could not be imported.
pub fn warn_of_lost_tail(module: &Module, messages: &mut Messages) {
    for function in &module.functions {
        let Some(envelope) = Envelope::of(function).filter(|envelope| !envelope.tail().is_empty()) else { continue };
        let results = (0..function.result_types.len()).filter_map(|position| function.result_name(position));
        let operators: BTreeSet<_> = envelope.tail().iter().map(|node| node.op_type.as_str()).collect();
        messages.warnings.push(format!(
            "the model now ends at {}: only an .onnx output keeps the {} after that ({})",
            list(results.map(|name| format!("`{name}`"))),
            count(envelope.tail().len(), "node"),
            list(operators),
        ));
    }
}

/// The stages know quantized units by their types, and would round any others a second time.
pub fn refuse_to_round_twice(module: &Module) -> Result<()> {
    let Some(operator) = module.functions.iter().find_map(untyped_rounding) else { return Ok(()) };
    Err(error!("the model is quantized already, with {}", list([operator]))
        .help("start from the float model; `compare` and `run` take this one as it is"))
}
