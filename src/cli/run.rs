//! `quantize run`.

use std::time::Instant;

use super::args::Run;
use super::console::Console;
use super::output::{OutputFile, Outputs};
use super::{Status, load};
use crate::dataset;
use crate::engine::{self, Plan};
use crate::error::{Result, bail, error};
use crate::import::{self, Model};
use crate::ir::{Module, Tensor};
use crate::limits::check_size;
use crate::progress::Progress;

pub fn run(args: &Run, console: &Console) -> Result<Status> {
    let inputs = args.source.files().chain([&args.model]).chain(&args.inputs).chain(&args.samples.tokenizer);
    let mut outputs = Outputs::new(inputs);
    let mut file = args.output.as_deref().map(|path| outputs.claim(path)).transpose()?;
    // A file that needs no samples and gives no results is a test, and those come in parts.
    let is_split = args.parts.split_input_file || (args.inputs.is_none() && file.is_none());
    let status = load::each_module(&args.model, is_split, console, |part, module| {
        if part > 0 && file.is_some() {
            bail!("-o holds the results of one model, and the file has several parts");
        }
        let module = load::with_weights(module, &args.source)?;
        match entries(&module, args)[..] {
            [ref only] => run_model(args, import::import(module, only.as_deref())?, file.as_mut(), console)?,
            ref several => several.iter().try_for_each(|entry| {
                run_model(args, import::import(module.clone(), entry.as_deref())?, None, console)
            })?,
        }
        Ok(Status::Done)
    })?;
    file.filter(|_| status == Status::Done).map(OutputFile::finish).transpose()?;
    Ok(status)
}

/// The entry function; or, in a test file without one, every function that takes no arguments.
fn entries(module: &Module, args: &Run) -> Vec<Option<String>> {
    let tests = module.functions.iter().filter(|function| function.is_public() && function.arguments().is_empty());
    let tests: Vec<_> = tests.map(|function| Some(function.name.clone())).collect();
    let is_plain = args.source.entry.is_none() && args.inputs.is_none() && args.output.is_none();
    let is_blank_part = args.parts.split_input_file && module.functions.is_empty();
    if is_plain && module.entry(None).is_err() && (!tests.is_empty() || is_blank_part) {
        tests
    } else {
        vec![args.source.entry.clone()]
    }
}

fn run_model(args: &Run, model: Model, file: Option<&mut OutputFile>, console: &Console) -> Result<()> {
    let plan = Plan::new(&model.rest, &model.function, &[])?;
    let samples = args.inputs.as_deref().map(|path| load::samples(path, &model, &args.samples, console)).transpose()?;
    let stand_in = if samples.is_none() { inputs_without_samples(&model, args.bench.is_some())? } else { Vec::new() };
    drop(model);
    let inputs =
        |number: usize| samples.as_ref().map_or(Ok(stand_in.clone()), |samples| Ok(samples.load(number)?.inputs));

    let count = samples.as_ref().filter(|_| file.is_some() || args.bench.is_none()).map_or(1, |samples| samples.len());
    let (mut results, keeps_all) = (Vec::new(), file.is_some());
    console.begin("Running", count);
    engine::map_samples(
        count,
        |number| plan.run(&inputs(number)?),
        |number, outputs| {
            results.extend((number == 0 || keeps_all).then_some(outputs));
            console.advance();
            Ok(())
        },
    )?;
    match file {
        Some(file) => stack(&results).and_then(|arrays| file.write(|writer| dataset::write_npz(&arrays, writer)))?,
        None => console.summary(&results[0].iter().enumerate().map(describe).collect::<String>(), false)?,
    }
    if let Some(runs) = args.bench {
        console.print(&format!("median_ms {:.3}\n", median_milliseconds(&plan, &inputs(0)?, runs.get())?))?;
    }
    Ok(())
}

/// Nothing for a function without arguments, and zeros for a benchmark.
fn inputs_without_samples(model: &Model, is_benchmark: bool) -> Result<Vec<Tensor>> {
    let function = &model.function;
    let zeros = function.arguments().iter().map(|&argument| {
        let ty = &function.values[argument];
        let (scalar, shape) = ty
            .scalar()
            .zip(ty.shape())
            .filter(|_| is_benchmark)
            .ok_or_else(|| error!("@{} takes arguments", function.name).help("pass samples with --inputs PATH"))?;
        check_size(&shape, scalar.bytes())?;
        Ok(Tensor::zeros(scalar, &shape))
    });
    zeros.collect()
}

/// Each result under its name. Those of several samples get a new first axis.
fn stack(results: &[Vec<Tensor>]) -> Result<Vec<(String, Tensor)>> {
    let stacked = results[0].iter().enumerate().map(|(position, first)| {
        if results.iter().any(|outputs| outputs[position].shape() != first.shape()) {
            return Err(
                error!("out{position} has different shapes for different samples").help("run them one at a time")
            );
        }
        let shape =
            if results.len() == 1 { first.shape().to_vec() } else { [&[results.len()], first.shape()].concat() };
        let mut all = Tensor::zeros(first.scalar(), &shape);
        let slots = all.data_mut::<u8>().chunks_mut(first.data::<u8>().len().max(1));
        slots.zip(results).for_each(|(slot, outputs)| slot.copy_from_slice(outputs[position].data()));
        Ok((format!("out{position}"), all))
    });
    stacked.collect()
}

fn describe((position, tensor): (usize, &Tensor)) -> String {
    const SHOWN: usize = 8;
    let spell = |index: usize| {
        if tensor.scalar().is_integer() {
            tensor.integer_at(index).to_string()
        } else {
            (tensor.number_at(index) as f32).to_string()
        }
    };
    let shown: Vec<_> =
        (0..tensor.len().min(SHOWN)).map(spell).chain((tensor.len() > SHOWN).then(|| "...".into())).collect();
    format!("out{position}: {} [{}]\n", tensor.ty(), shown.join(", "))
}

fn median_milliseconds(plan: &Plan, inputs: &[Tensor], runs: usize) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        plan.run(inputs).map(|_| start.elapsed().as_secs_f64() * 1e3)
    };
    let mut times = (0..runs).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[(runs - 1) / 2].midpoint(times[runs / 2]))
}
