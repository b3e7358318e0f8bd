//! A few calls, with what the float model and our engine make of each.

use std::collections::HashMap;

use quantize_onnx::Envelope;
use serde::Serialize;

use super::Runtime;
use crate::data::{Dataset, Run, Sample, made_up_tensor};
use crate::error::Result;
use crate::execute::{Program, Runner, Watcher};
use crate::ir::{Function, Module, Tensor, Type};
use crate::limits::check_cancelled;
use crate::model::units::marks::Step;
use crate::model::{Input, Model, inputs_of, state};
use crate::report::PortReport;
use crate::targets::Written;
use crate::targets::raise::result_names;

/// As many as the summary's own figures rest on.
const SAMPLES: usize = 4;

/// Each has hundreds of rows.
const TEXTS: usize = 2;

/// Of each entry point in a run. The second meets the state that the first has left.
const CALLS_PER_ENTRY: usize = 2;

/// Of an open axis, in a made-up input.
const MADE_UP_SIZE: usize = 3;

pub struct Trial {
    /// What the figures are measured against.
    reference: Model,
    /// As the file computes.
    quantized: Model,
    /// `None` if inputs have to be made up.
    samples: Option<Dataset>,
    /// By entry point, what the file takes. Empty unless its sizes have been fixed.
    fixed_inputs: Vec<Vec<Input>>,
    interface: Interface,
}

/// How a file's inputs and outputs differ from the model's.
#[derive(Default, Serialize)]
pub struct Interface {
    ports: Vec<PortReport>,
    nhwc_input: bool,
    /// The names of the model's results, if an ONNX file goes on from them and so does not give them.
    inner_results: Vec<String>,
}

pub struct Call {
    pub entry: String,
    /// With the state.
    pub inputs: Vec<Tensor>,
    pub results: Vec<Expected>,
}

pub struct Expected {
    pub exact: Tensor,
    pub engine: Tensor,
    pub is_state: bool,
}

impl Call {
    fn scores_a_text(&self) -> bool {
        let ([tokens], [logits]) = (&self.inputs[..], &self.results[..]) else { return false };
        let has_tokens = tokens.scalar().is_integer() && matches!(tokens.shape(), [1, _]);
        has_tokens && logits.exact.shape().len() == 3 && logits.exact.shape().starts_with(tokens.shape())
    }
}

impl Trial {
    pub fn new(float: Model, quantized: Model, samples: Option<&Dataset>) -> Self {
        let has_tail = Envelope::of(&quantized.function).is_some_and(|envelope| !envelope.tail().is_empty());
        let inner_results = if has_tail { result_names(&quantized.function) } else { Vec::new() };
        Self {
            reference: float,
            quantized,
            samples: samples.cloned(),
            fixed_inputs: Vec::new(),
            interface: Interface { inner_results, ..Interface::default() },
        }
    }

    /// For a module that `convert` has lowered from `neutral`. Two implementations round an activation near a tie
    /// differently, and then all that follows. So what they may differ by is the noise of the activations, which
    /// shows against the same weights without casts.
    pub fn of_conversion(mut neutral: Model, lowered: Model) -> Self {
        neutral.function.remove_activation_casts();
        Self::new(neutral, lowered, None)
    }

    /// The same for the file that was written of the quantized model.
    pub fn for_file(mut self, written: &Written) -> Result<Self> {
        (self.interface.ports, self.interface.nhwc_input) = (written.ports.clone(), written.has_nhwc_input);
        let has_other_sizes = |module: &&Module| {
            self.quantized.entry_functions().iter().any(|open| {
                module.function(&open.name).is_some_and(|fixed| !fixed.argument_types().eq(open.argument_types()))
            })
        };
        match written.content.module().filter(has_other_sizes) {
            Some(module) => self.for_fixed_sizes(module),
            None => Ok(self),
        }
    }

    /// Samples of other sizes than those of `module` cannot serve.
    fn for_fixed_sizes(mut self, module: &Module) -> Result<Self> {
        // Our engine still runs the open model, so that a fault in fixing its sizes shows too.
        let names = self.quantized.entries().into_iter().map(|entry| module.entry(Some(entry.name())));
        self.fixed_inputs = names.map(|position| Ok(inputs_of(&module.functions[position?]))).collect::<Result<_>>()?;
        let inputs = &self.fixed_inputs[0];
        if let Some(samples) = self.samples.take().filter(|samples| samples.calling().is_none()) {
            let mut fitting = Vec::new();
            for number in 0..samples.len() {
                let sample = samples.load(number)?;
                if inputs.iter().zip(&sample.inputs).all(|(input, tensor)| input.accepts(tensor.shape())) {
                    fitting.push(number);
                }
            }
            self.samples = (!fitting.is_empty()).then(|| samples.subset(fitting));
        }
        Ok(self)
    }

    pub(super) fn reference(&self) -> &Model {
        &self.reference
    }

    pub(super) fn quantized(&self) -> &Model {
        &self.quantized
    }

    pub(super) fn bytes_as_floats(&self) -> usize {
        let constants = self.reference.function.operations().into_iter().filter_map(|op| op.constant());
        let distinct: HashMap<_, _> = constants.map(|all| (all.data().address(), all.data().len())).collect();
        distinct.values().sum::<usize>() * size_of::<f32>()
    }

    pub(super) fn interface(&self) -> &Interface {
        &self.interface
    }

    /// Whether the reference rounds activations as the quantized model does, and so shows none of their noise.
    pub(super) fn has_rounded_reference(&self) -> bool {
        self.reference.function.operations().iter().any(|op| op.is_quantize() || Step::of(op) == Some(Step::Cast))
    }

    /// None if the inputs are made up.
    pub(super) fn sample_count(&self, runtime: &Runtime) -> usize {
        self.samples.as_ref().map_or(0, |samples| few_of(samples, runtime).len())
    }

    /// Or why there are none.
    pub(super) fn calls(&self, runtime: &Runtime) -> Result<Result<Vec<Call>, String>> {
        let entries = self.quantized.entry_functions();
        let mut types = entries.iter().flat_map(|entry| entry.argument_types().chain(&entry.result_types));
        if let Some(ty) = types.find(|ty| ty.scalar().is_none() || ty.rank().is_none()) {
            return Ok(Err(format!("a {ty} cannot be passed to a runtime")));
        }
        let mut calls = match &self.samples {
            Some(samples) => self.calls_on(&few_of(samples, runtime), &entries, runtime)?,
            None => {
                let calls = self.calls_on(&self.made_up_samples(&entries), &entries, runtime);
                check_cancelled()?;
                match calls {
                    Ok(calls) => calls,
                    Err(error) => {
                        return Ok(Err(format!("there are no samples, and made-up inputs fail: {}", error.message())));
                    }
                }
            }
        };
        calls.retain(|call| !runtime.takes_whole_texts || call.scores_a_text());
        Ok(if calls.is_empty() { Err("the model has no function that scores a whole text".into()) } else { Ok(calls) })
    }

    fn made_up_samples(&self, entries: &[Function]) -> Dataset {
        let set_for = |(number, entry): (usize, &Function)| {
            let taken = self.fixed_inputs.get(number).cloned().unwrap_or_else(|| inputs_of(entry));
            let inputs = taken.iter().map(|input| made_up(&input.ty)).collect();
            (number, Dataset::from_samples(vec![Sample { name: "made-up inputs".into(), inputs }]))
        };
        Dataset::side_by_side(entries, entries.iter().enumerate().map(set_for).collect())
    }

    fn calls_on(&self, samples: &Dataset, entries: &[Function], runtime: &Runtime) -> Result<Vec<Call>> {
        let mut runs = Vec::new();
        for number in 0..samples.len() {
            runs.push(self.shortened(samples.load_run(number)?, entries, runtime));
        }
        let reference = Program::new(&self.reference, samples, &[])?;
        let quantized = Program::new(&self.quantized, samples, &[])?;
        let results_of =
            |program: &Program| Runner::new(program, runs.iter().map(|run| (run, Results::default()))).finish(&|| {});
        let (exact, engine) = (results_of(&reference)?, results_of(&quantized)?);

        let mut calls = Vec::new();
        for ((run, exact), engine) in runs.iter().zip(exact).zip(engine) {
            calls.extend(calls_of_run(&quantized, run, &exact, &engine));
        }
        Ok(calls)
    }

    /// The first calls of each entry point, which make a valid run again unless they skip positions. Even then all
    /// three implementations get the same inputs.
    fn shortened(&self, mut run: Run, entries: &[Function], runtime: &Runtime) -> Run {
        let mut counts = vec![0; entries.len()];
        run.calls.retain(|call| {
            counts[call.entry] += 1;
            counts[call.entry] <= CALLS_PER_ENTRY
        });
        if runtime.takes_one_row && self.samples.as_ref().is_none_or(|samples| samples.wiring().is_none()) {
            for call in &mut run.calls {
                for (input, ty) in call.inputs.iter_mut().zip(entries[call.entry].argument_types()) {
                    if ty.dims().is_some_and(|dims| dims.first() == Some(&None)) {
                        *input = input.part(0..1);
                    }
                }
            }
        }
        run
    }
}

/// One run of calls says as much as several samples do.
fn few_of(samples: &Dataset, runtime: &Runtime) -> Dataset {
    if let Some(texts) = samples.scored_whole().filter(|_| runtime.takes_whole_texts) {
        return texts.spread(TEXTS);
    }
    samples.spread(if samples.wiring().is_some() { 1 } else { SAMPLES })
}

fn made_up(ty: &Type) -> Tensor {
    let shape: Vec<_> = ty.dims().unwrap_or_default().iter().map(|dim| dim.unwrap_or(MADE_UP_SIZE)).collect();
    made_up_tensor(ty, &shape)
}

/// By call and position.
#[derive(Default)]
struct Results(HashMap<(usize, usize), Tensor>);

impl Watcher for Results {
    fn result(&mut self, call: usize, position: usize, tensor: &Tensor) {
        self.0.insert((call, position), tensor.clone());
    }
}

/// Each call gets the state that our engine has handed to it, so that one wrong call does not spoil the next.
fn calls_of_run(program: &Program, run: &Run, exact: &Results, engine: &Results) -> Vec<Call> {
    let (mut calls, mut carried) = (Vec::new(), HashMap::<usize, Tensor>::new());
    for (number, call) in run.calls.iter().enumerate() {
        let (entry, ports) = (&program.entries[call.entry], &program.wiring.ports[call.entry]);
        if call.starts_afresh {
            carried.clear();
        }
        let (mut inputs, mut given) = (Vec::new(), call.inputs.iter());
        for (slot, ty) in ports.arguments.iter().zip(entry.argument_types()) {
            let known = slot.map_or_else(|| given.next(), |slot| carried.get(&slot));
            inputs.push(known.cloned().unwrap_or_else(|| state::initial(ty, program.batch())));
        }
        let mut results = Vec::new();
        for (position, slot) in ports.results.iter().enumerate() {
            let [exact, engine] = [exact, engine].map(|results| results.0[&(number, position)].clone());
            carried.extend(slot.map(|slot| (slot, engine.clone())));
            results.push(Expected { exact, engine, is_state: slot.is_some() });
        }
        calls.push(Call { entry: entry.name.clone(), inputs, results });
    }
    calls
}
