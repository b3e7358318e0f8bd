//! Runs a model, float or quantized, with our own engine.

use std::time::Instant;

use super::context::{Context, run_job};
use super::files::OutputKind;
use super::samples::Loader;
use super::steps::run_steps;
use super::{Finished, ModelSource, onnx_input};
use crate::data::{self, Dataset, SampleOptions};
use crate::error::{Result, bail, error};
use crate::execute::Program;
use crate::flag::{self, BENCH, INPUTS, STATE};
use crate::ir::{Module, Tensor};
use crate::limits::check_size;
use crate::model::Model;
use crate::options::{Options, Sample};
use crate::{engine, import};

/// What [`run`] gives.
pub struct Results {
    /// The results of each sample. With a carried state, those of its steps are stacked.
    pub samples: Vec<Sample>,
    /// Of the runs that `options.bench` asks for.
    pub median_ms: Option<f64>,
}

/// Runs `model` on `options.inputs`. `options.output` is an .npz file for the results.
pub fn run(model: impl Into<ModelSource>, options: &Options) -> Result<Finished<Results>> {
    run_keeping(model.into(), options, true)
}

/// Unless it `keeps_all`, only the first sample's results are kept.
pub fn run_keeping(model: ModelSource, options: &Options, keeps_all: bool) -> Result<Finished<Results>> {
    run_job(&[&model], options, |context| {
        let file = options.output.as_ref().map(|path| context.outputs.claim(path, OutputKind::Results)).transpose()?;
        context.messages.uses(&[flag::OUTPUT, flag::INPUTS, flag::BENCH]);
        let (results, median_ms) = model.with_module(|module| match &options.inputs {
            _ if options.carried.state.is_empty() => run_model(module, keeps_all, context),
            Some(steps) if options.bench.is_none() => Ok((run_steps(module, steps, context)?, None)),
            _ => bail!("{STATE} runs the steps in {INPUTS}, and cannot be timed with {BENCH}"),
        })?;
        if let Some(mut file) = file {
            let arrays = stack(&results)?;
            file.write(|writer| data::write_npz(&arrays, writer))?;
            file.finish()?;
        }
        Ok(Results { samples: results.into_iter().map(Sample).collect(), median_ms })
    })
}

fn run_model(module: Module, keeps_all: bool, context: &mut Context) -> Result<(Vec<Vec<Tensor>>, Option<f64>)> {
    let (options, progress, messages) = (context.options, context.progress, &mut context.messages);
    onnx_input::warn_of_lost_tail(&module, messages);
    let model = import::import_to_run(options.model.with_weights(module, messages)?, options.model.entry.as_deref())?;
    let program = Program::for_calls(&model, &[])?;
    let reading = SampleOptions::new(&options.reading);
    let samples = match &options.inputs {
        Some(set) => {
            Loader::new(&model, &reading, messages).open(&set.file)?.spread(reading.limit().unwrap_or(usize::MAX))
        }
        None => {
            let inputs = zeros_for(&model, options.bench.is_some())?;
            Dataset::from_samples(vec![data::Sample { name: "zeros".into(), inputs }])
        }
    };
    drop(model);

    let count = if options.bench.is_some() && !keeps_all { 1 } else { samples.len() };
    let mut results = Vec::new();
    progress.begin("Running", count);
    let run = |number| program.call(&samples.load(number)?.inputs, |_, _| {});
    engine::map_samples(count, run, |number, outputs| {
        if number == 0 || keeps_all {
            results.push(outputs);
        }
        progress.advance();
        Ok(())
    })?;
    let time = |runs| median_milliseconds(&program, &samples.load(0)?.inputs, usize::from(runs));
    Ok((results, options.bench.map(time).transpose()?))
}

/// Nothing for a function without arguments, and zeros for a benchmark.
fn zeros_for(model: &Model, is_benchmark: bool) -> Result<Vec<Tensor>> {
    let function = &model.function;
    let mut zeros = Vec::new();
    for &argument in function.arguments() {
        let ty = &function.values[argument];
        let Some((scalar, shape)) = ty.scalar().zip(ty.shape()).filter(|_| is_benchmark) else {
            return Err(error!("@{} takes arguments", function.name).help(format!("pass samples with {INPUTS} PATH")));
        };
        check_size(&shape, scalar.bytes())?;
        zeros.push(Tensor::zeros(scalar, &shape));
    }
    Ok(zeros)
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

fn median_milliseconds(program: &Program, inputs: &[Tensor], runs: usize) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        let _results = program.call(inputs, |_, _| {})?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[(runs - 1) / 2].midpoint(times[runs / 2]))
}
