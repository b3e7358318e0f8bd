//! `quantize run`.

use std::time::Instant;

use super::args::Run;
use super::console::Console;
use super::output::{OutputFile, OutputKind, Outputs};
use super::{Status, modules};
use crate::data::{self, Dataset};
use crate::engine::{self, Plan};
use crate::error::{Result, bail, error};
use crate::import;
use crate::ir::{Module, Tensor};
use crate::job::{self, Messages, ModelOptions};
use crate::limits::check_size;
use crate::model::Model;
use crate::progress::Progress;

pub fn run(args: &Run, outputs: &mut Outputs, console: &Console) -> Result<Status> {
    let mut file = args.output.as_deref().map(|path| outputs.claim(path, OutputKind::Results)).transpose()?;
    let options = args.source.options_without_names(console);
    if args.inputs.is_none() {
        for warning in args.samples.options().unused_by(&[]) {
            console.warn(&warning);
        }
    }

    // A file that needs no samples and gives no results is a test, and those come in parts.
    let is_split = args.parts.split_input_file || (args.inputs.is_none() && file.is_none());
    let status = modules::each_module(&args.model, is_split, console, |part, module| {
        if part > 0 && file.is_some() {
            bail!("-o holds the results of one model, and the file has several parts");
        }
        if !args.carried.state.is_empty() {
            return run_steps(args, &options, module, file.as_mut(), console).map(|()| Status::Done);
        }
        let module = options.with_weights(module)?;
        match test_functions(&module, args) {
            None => run_model(args, import::import_to_run(module, options.entry.as_deref())?, file.as_mut(), console)?,
            Some(tests) => {
                for test in tests {
                    run_model(args, import::import_to_run(module.clone(), Some(test))?, None, console)?;
                }
            }
        }
        Ok(Status::Done)
    })?;
    if let Some(file) = file
        && status == Status::Done
    {
        file.finish()?;
    }
    Ok(status)
}

/// In a test file without an entry function, every function that takes no arguments. Otherwise `None`.
fn test_functions<'a>(module: &'a Module, args: &Run) -> Option<Vec<&'a str>> {
    let is_plain = args.source.entry.is_none() && args.inputs.is_none() && args.output.is_none();
    if !is_plain || module.entry(None).is_ok() {
        return None;
    }
    let tests = module.functions.iter().filter(|function| function.is_public() && function.arguments().is_empty());
    let tests: Vec<_> = tests.map(|function| function.name.as_str()).collect();
    let is_blank_part = args.parts.split_input_file && module.functions.is_empty();
    (!tests.is_empty() || is_blank_part).then_some(tests)
}

/// What a model is run on.
enum Inputs {
    Samples(Dataset),
    /// Nothing for a function without arguments, and zeros for a benchmark.
    StandIn(Vec<Tensor>),
}

impl Inputs {
    fn new(args: &Run, model: &Model, console: &Console) -> Result<Self> {
        let Some(path) = &args.inputs else { return zeros_for(model, args.bench.is_some()).map(Self::StandIn) };
        let mut messages = Messages::default();
        let samples = job::open_samples(path, model, &args.samples.options(), &mut messages)?;
        console.tell(&messages);
        Ok(Self::Samples(samples))
    }

    fn count(&self) -> usize {
        match self {
            Self::Samples(samples) => samples.len(),
            Self::StandIn(_) => 1,
        }
    }

    fn load(&self, number: usize) -> Result<Vec<Tensor>> {
        match self {
            Self::Samples(samples) => Ok(samples.load(number)?.inputs),
            Self::StandIn(tensors) => Ok(tensors.clone()),
        }
    }
}

fn zeros_for(model: &Model, is_benchmark: bool) -> Result<Vec<Tensor>> {
    let function = &model.function;
    let mut zeros = Vec::new();
    for &argument in function.arguments() {
        let ty = &function.values[argument];
        let Some((scalar, shape)) = ty.scalar().zip(ty.shape()).filter(|_| is_benchmark) else {
            return Err(error!("@{} takes arguments", function.name).help("pass samples with --inputs PATH"));
        };
        check_size(&shape, scalar.bytes())?;
        zeros.push(Tensor::zeros(scalar, &shape));
    }
    Ok(zeros)
}

fn run_model(args: &Run, model: Model, file: Option<&mut OutputFile>, console: &Console) -> Result<()> {
    let plan = Plan::new(&model.rest, &model.function, &[])?;
    let inputs = Inputs::new(args, &model, console)?;
    drop(model);

    let keeps_all = file.is_some();
    let count = if args.bench.is_some() && !keeps_all { 1 } else { inputs.count() };
    let mut results = Vec::new();
    console.begin("Running", count);
    let run = |number| plan.run(&inputs.load(number)?);
    engine::map_samples(count, run, |number, outputs| {
        if number == 0 || keeps_all {
            results.push(outputs);
        }
        console.advance();
        Ok(())
    })?;

    deliver(&results, file, console)?;
    if let Some(runs) = args.bench {
        console.print(&format!("median_ms {:.3}\n", median_milliseconds(&plan, &inputs.load(0)?, runs.get())?))?;
    }
    Ok(())
}

fn run_steps(
    args: &Run,
    options: &ModelOptions,
    module: Module,
    file: Option<&mut OutputFile>,
    console: &Console,
) -> Result<()> {
    let Some(path) = args.inputs.as_ref().filter(|_| args.bench.is_none()) else {
        bail!("--state runs the steps in --inputs, and cannot be timed with --bench");
    };
    let options = ModelOptions { state: args.carried.state.clone(), ..options.clone() };
    let (results, messages) = job::run_steps(module, &options, path, &args.samples.options(), console)?;
    console.tell(&messages);
    deliver(&results, file, console)
}

/// Saves the results of all samples, or shows those of the first.
fn deliver(results: &[Vec<Tensor>], file: Option<&mut OutputFile>, console: &Console) -> Result<()> {
    if let Some(file) = file {
        let arrays = stack(results)?;
        return file.write(|writer| data::write_npz(&arrays, writer));
    }
    let lines = results[0].iter().enumerate().map(|(position, tensor)| describe(position, tensor));
    console.summary(&lines.collect::<String>(), false)
}

/// Each result under its name. Those of several samples get a new first axis.
fn stack(results: &[Vec<Tensor>]) -> Result<Vec<(String, Tensor)>> {
    let mut arrays = Vec::new();
    for (position, first) in results[0].iter().enumerate() {
        let name = format!("out{position}");
        if results.iter().any(|outputs| outputs[position].shape() != first.shape()) {
            return Err(error!("{name} has different shapes for different samples").help("run them one at a time"));
        }
        let all: Vec<_> = results.iter().map(|outputs| outputs[position].clone()).collect();
        arrays.push((name, if results.len() > 1 { Tensor::stacked(&all) } else { first.clone() }));
    }
    Ok(arrays)
}

fn describe(position: usize, tensor: &Tensor) -> String {
    const SHOWN: usize = 8;
    let mut shown: Vec<_> = if tensor.scalar().is_integer() {
        tensor.integers().take(SHOWN).map(|integer| integer.to_string()).collect()
    } else {
        tensor.numbers().take(SHOWN).map(|number| (number as f32).to_string()).collect()
    };
    if tensor.len() > SHOWN {
        shown.push("...".to_owned());
    }
    format!("out{position}: {} [{}]\n", tensor.ty(), shown.join(", "))
}

fn median_milliseconds(plan: &Plan, inputs: &[Tensor], runs: usize) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        let _results = plan.run(inputs)?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[(runs - 1) / 2].midpoint(times[runs / 2]))
}
