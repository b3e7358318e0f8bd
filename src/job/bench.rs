//! Times a float model and its quantized twin with the user's compiler.

use serde::Serialize;

use super::context::run_job;
use super::{Finished, Messages, ModelSource};
use crate::error::{Result, error};
use crate::flag::{self, ENTRY, TARGET, WEIGHTS};
use crate::ir::{Attribute, Dim, Function, Module};
use crate::model::units::marks;
use crate::model::{Model, weight_bytes};
use crate::options::{ModelOptions, Options};
use crate::progress::Progress;
use crate::targets::mlir::bench::{Compiler, Program};
use crate::targets::mlir::lower::{self, Lowering};
use crate::wording::{list, printable};
use crate::{import, targets};

/// With more in its constants, a module takes minutes to compile, or cannot be compiled at all.
const MOST_EMBEDDED_BYTES: u64 = 1 << 30;

/// Of one entry point.
#[derive(Clone, Serialize)]
#[allow(missing_docs)]
pub struct Speeds {
    pub entry: String,
    pub float_ms: f64,
    pub quantized_ms: f64,
    pub speed_up: f64,
    /// As bytecode, with the weights that the entry point reads.
    pub float_bytes: u64,
    pub quantized_bytes: u64,
}

/// Times each entry point of `float` and of `quantized` with the compiler of `options.form.target`, which has to be
/// installed. The float model gets the target's layout and work-arounds too, so that it is at its best.
pub fn bench(
    float: impl Into<ModelSource>,
    quantized: impl Into<ModelSource>,
    options: &Options,
) -> Result<Finished<Vec<Speeds>>> {
    let (float, quantized) = (float.into(), quantized.into());
    run_job(&[], options, |context| {
        let compiler = targets::lookup(&options.form, None)?.open(&options.form)?.compiler()?;
        context.messages.uses(&[flag::TARGET]);
        time([float.read()?, quantized.read()?], &options.model, &*compiler, &mut context.messages, context.progress)
    })
}

fn time(
    [float, quantized]: [Module; 2],
    options: &ModelOptions,
    compiler: &dyn Compiler,
    messages: &mut Messages,
    progress: &dyn Progress,
) -> Result<Vec<Speeds>> {
    let lowering = compiler.lowering();
    let has_weights_file = quantized.stored_bytes.is_some();
    let float = options.model(float, messages)?;
    let quantized = ModelOptions { weights: None, ..options.clone() }.model(quantized, messages)?;
    if float.function.operations().iter().any(|op| op.attribute(marks::BITS).is_some()) {
        messages.warnings.push("the first module is quantized too; the float one comes first".into());
    }
    let pairs = entry_pairs(&float, &quantized)?;
    let float = lowered(float, lowering, &mut Vec::new())?;
    let quantized = lowered(quantized, lowering, &mut messages.notes)?;
    let has_weights_file = has_weights_file || weight_bytes(&float) > MOST_EMBEDDED_BYTES;

    let mut all = Vec::new();
    for [entry, twin] in pairs {
        let programs = [
            Program::new(float.clone(), &entry, compiler, has_weights_file)?,
            Program::new(quantized.clone(), &twin, compiler, has_weights_file)?,
        ];
        let timings = compiler.time(&programs, progress)?;
        let milliseconds = |side: usize, kind: &str| {
            timings[side]
                .clone()
                .map_err(|why| error!("{} cannot run the {kind} @{entry}: {why}", lowering.target.unwrap_or_default()))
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
    Ok(all)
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
            return Err(
                error!("the quantized module has no @{name}, only {names}").help(format!("choose one with {ENTRY}"))
            );
        };
        if input_sizes(function) != input_sizes(twin) {
            return Err(error!("@{name} takes other inputs in the float module than in the quantized one")
                .help(format!("name the model that was quantized, and give it the same {WEIGHTS}")));
        }
        pairs.push([name.clone(), twin.name.clone()]);
    }
    Ok(pairs)
}

/// An int8 cache has other elements than the float one, but the same sizes.
fn input_sizes(function: &Function) -> Vec<Option<&[Dim]>> {
    function.arguments().iter().map(|&argument| function.values[argument].dims()).collect()
}

/// A module that was written for the target is timed as it is.
fn lowered(mut model: Model, lowering: Lowering, notes: &mut Vec<String>) -> Result<Module> {
    let target = lowering.target.unwrap_or_default();
    match model.function.attributes.get(marks::TARGET).and_then(Attribute::as_str) {
        Some(recorded) if recorded == target => {}
        Some(other) => {
            return Err(error!("the module was written for {}, not for {target}", printable(other))
                .help(format!("time it with that {TARGET}, or pass the module in its default form")));
        }
        None => notes.extend(lower::lower(&mut model, lowering)?),
    }
    let mut module = model.into_module();
    import::settle_shardings(&mut module, false)?;
    Ok(module)
}
