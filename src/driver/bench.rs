//! Times a float model and its quantized twin with the user's compiler.

use serde::Serialize;

use super::{Messages, ModelOptions};
use crate::bench::{Compiler, Program};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::import::{self, Model};
use crate::ir::Module;
use crate::lower::{self, Output, Target};
use crate::progress::Progress;
use crate::report;
use crate::units::marks;
use crate::wording::list;

/// With more in its constants, a module takes minutes to compile, or cannot be compiled at all.
const MOST_EMBEDDED_BYTES: u64 = 1 << 30;

/// Of one entry point.
#[derive(Clone, Serialize)]
pub struct Speeds {
    pub entry: String,
    pub float_ms: f64,
    pub quantized_ms: f64,
    pub speed_up: f64,
    /// As bytecode, with the weights that the entry point reads.
    pub float_bytes: u64,
    pub quantized_bytes: u64,
}

/// The float model gets the target's layout and work-arounds too, so that it is at its best.
pub fn bench(
    [float, quantized]: [Module; 2],
    options: &ModelOptions,
    target: Target,
    progress: &dyn Progress,
) -> Result<(Vec<Speeds>, Messages)> {
    let (compiler, mut messages) = (Compiler::find(target)?, Messages::default());
    let has_weights_file = quantized.stored_bytes.is_some();
    let float = options.model(float, &mut messages)?;
    let quantized = ModelOptions { weights: None, ..options.clone() }.model(quantized, &mut messages)?;
    let pairs = entry_pairs(&float, &quantized)?;
    let float = lowered(float, target, &mut Vec::new())?;
    let quantized = lowered(quantized, target, &mut messages.notes)?;
    let has_weights_file = has_weights_file || report::weight_bytes(&float) > MOST_EMBEDDED_BYTES;

    let mut all = Vec::new();
    for [entry, twin] in pairs {
        let programs = [
            Program::new(float.clone(), &entry, &compiler, has_weights_file)?,
            Program::new(quantized.clone(), &twin, &compiler, has_weights_file)?,
        ];
        let timings = compiler.time(&programs, progress)?;
        let milliseconds = |side: usize, kind: &str| {
            timings[side].clone().map_err(|why| error!("{} cannot run the {kind} @{entry}: {why}", target.name()))
        };
        let (float_ms, quantized_ms) = (milliseconds(0, "float")?, milliseconds(1, "quantized")?);
        let [float_bytes, quantized_bytes] = programs.map(|program| program.bytes);
        all.push(Speeds {
            entry,
            float_ms,
            quantized_ms,
            speed_up: float_ms / quantized_ms,
            float_bytes,
            quantized_bytes,
        });
    }
    Ok((all, messages))
}

/// The name of each float entry point, and that of its twin.
fn entry_pairs(float: &Model, quantized: &Model) -> Result<Vec<[String; 2]>> {
    let [floats, twins] = [float, quantized].map(Model::entry_functions);
    let mut pairs = Vec::new();
    for function in &floats {
        let name = &function.name;
        let only = twins.first().filter(|_| floats.len() == 1 && twins.len() == 1);
        let Some(twin) = twins.iter().find(|twin| twin.name == *name).or(only) else {
            let names = list(twins.iter().map(|twin| format!("@{}", twin.name)));
            return Err(error!("the quantized module has no @{name}, only {names}").help("choose one with --entry"));
        };
        let (own, other) = (function.arguments().len(), twin.arguments().len());
        if own != other {
            return Err(error!("@{name} takes {own} arguments in the float module, and {other} in the quantized one")
                .help("name the float model first, and give it the --weights that it was quantized with"));
        }
        pairs.push([name.clone(), twin.name.clone()]);
    }
    Ok(pairs)
}

/// A module that has been lowered to plain integers already is timed as it is.
fn lowered(mut model: Model, target: Target, notes: &mut Vec<String>) -> Result<Module> {
    let operations = model.function.operations();
    let has_casts = operations.iter().any(|op| op.is_quantize() || op.is_dequantize());
    let was_lowered = !has_casts && operations.iter().any(|op| op.attribute(marks::OPERANDS).is_some());
    let output = Output { target: Some(target), ..Output::default() };
    if !was_lowered {
        notes.extend(lower::lower(&mut model, output)?);
    }
    let mut module = model.into_module();
    import::settle_shardings(&mut module, false)?;
    Ok(module)
}
