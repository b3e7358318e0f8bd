//! One run on its way through the stages: where each call stands, and the state between the calls.

use std::collections::HashMap;

use super::backend::Executable;
use super::device::{Activation, all_to_host};
use super::liveness::{State, read};
use super::program::{Program, StageId};
use super::runner::Watcher;
use super::stages::{Port, Stage};
use crate::data::Run;
use crate::error::{Error, Result};
use crate::ir::{Tensor, Value};
use crate::model::state;

/// A result of one of a run's calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ResultId {
    pub call: usize,
    pub position: usize,
}

pub(super) struct RunState<W> {
    name: String,
    calls: Vec<CallState>,
    /// How many arguments have yet to read each result that is carried.
    readers: HashMap<ResultId, usize>,
    carried: HashMap<ResultId, Activation>,
    /// Where its stages run, if the job has devices.
    device: usize,
    pub watcher: W,
}

struct CallState {
    entry: usize,
    arguments: Vec<Argument>,
    values: HashMap<Value, Activation>,
    /// How many stages it has passed, and how many it is to pass for now.
    passed: usize,
    target: usize,
}

pub(super) enum Argument {
    Given(Tensor),
    /// A state of zeros.
    Initial,
    Carried(ResultId),
}

/// Where each argument of each call of `run` comes from.
pub(super) fn arguments_of(program: &Program, run: &Run) -> Vec<Vec<Argument>> {
    let (mut writers, mut all) = (vec![None; program.wiring.slots.len()], Vec::new());
    for (number, call) in run.calls.iter().enumerate() {
        if call.starts_afresh {
            writers.fill(None);
        }
        let (ports, mut given) = (&program.wiring.ports[call.entry], call.inputs.iter().cloned());
        let argument_for = |slot: &Option<usize>| match *slot {
            Some(slot) => writers[slot].map_or(Argument::Initial, Argument::Carried),
            None => given.next().map_or(Argument::Initial, Argument::Given),
        };
        all.push(ports.arguments.iter().map(argument_for).collect());
        for (position, slot) in ports.results.iter().enumerate() {
            if let Some(slot) = *slot {
                writers[slot] = Some(ResultId { call: number, position });
            }
        }
    }
    all
}

impl<W: Watcher> RunState<W> {
    pub fn new(program: &Program, run: &Run, device: usize, watcher: W) -> Self {
        let (mut calls, mut readers) = (Vec::new(), HashMap::new());
        for (call, arguments) in run.calls.iter().zip(arguments_of(program, run)) {
            let call = CallState { entry: call.entry, arguments, values: HashMap::new(), passed: 0, target: 0 };
            for result in program.stages[call.entry].iter().flat_map(|stage| call.awaited(stage)) {
                *readers.entry(result).or_default() += 1;
            }
            calls.push(call);
        }
        Self { name: run.name.clone(), calls, readers, carried: HashMap::new(), device, watcher }
    }

    /// Each call is to pass as many stages as its entry point has in `targets`, and any more that give a later
    /// call its state.
    pub fn aim_at(&mut self, program: &Program, targets: &[usize]) {
        for number in (0..self.calls.len()).rev() {
            let (earlier, [call, ..]) = self.calls.split_at_mut(number) else { continue };
            let stages = &program.stages[call.entry];
            call.target = call.target.max(targets[call.entry]).min(stages.len());
            for result in stages[call.passed..call.target].iter().flat_map(|stage| call.awaited(stage)) {
                let writer = &mut earlier[result.call];
                let gives = |stage: &Stage| stage.results.iter().any(|port| port.position == result.position);
                if let Some(ahead) = program.stages[writer.entry][writer.passed..].iter().position(gives) {
                    writer.target = writer.target.max(writer.passed + ahead + 1);
                }
            }
        }
    }

    /// The stage that call `number` can run now.
    fn ready_stage(&self, program: &Program, number: usize) -> Option<StageId> {
        let call = &self.calls[number];
        let stage = program.stages[call.entry][..call.target].get(call.passed)?;
        let has_state = call.awaited(stage).all(|result| self.carried.contains_key(&result));
        has_state.then(|| program.id(call.entry, call.passed))
    }

    pub fn next_stage(&self, program: &Program) -> Option<StageId> {
        (0..self.calls.len()).filter_map(|number| self.ready_stage(program, number)).min()
    }

    /// For each call of `entry`.
    pub fn stages_passed(&self, entry: usize) -> impl Iterator<Item = usize> {
        self.calls.iter().filter(move |call| call.entry == entry).map(|call| call.passed)
    }

    pub fn calls_ready_for(&self, program: &Program, id: StageId) -> Vec<usize> {
        (0..self.calls.len()).filter(|&number| self.ready_stage(program, number) == Some(id)).collect()
    }

    pub fn run_stage(&mut self, program: &Program, id: StageId, executable: &dyn Executable) -> Result<()> {
        for number in 0..self.calls.len() {
            // This is asked call by call, since each may be what the next one was waiting for.
            if self.ready_stage(program, number) != Some(id) {
                continue;
            }
            let inputs = self.take_inputs(program, id, number)?;
            let observer = &mut |value, tensor: &Tensor| self.watcher.observe(value, tensor);
            let outputs = executable.run_on(self.device, &inputs, W::NEEDS_ORDER, observer);
            drop(inputs);
            let outputs = outputs.map_err(|error| self.located(error))?;

            let (stage, mut shown) = (program.stage(id), State::new());
            for (value, output) in stage.boundary.outputs.iter().zip(&outputs) {
                if stage.observed_outputs.contains(value) || stage.results.iter().any(|port| port.value == *value) {
                    shown.insert(*value, output.to_host()?);
                }
            }
            self.pass(program, id, number, outputs, &shown);
        }
        Ok(())
    }

    fn located(&self, error: Error) -> Error {
        if self.name.is_empty() { error } else { error.note(format!("while running sample {}", self.name)) }
    }

    /// The inputs of a call's next stage, in the machine's memory.
    pub fn enter(&mut self, program: &Program, id: StageId, number: usize) -> Result<Vec<Tensor>> {
        all_to_host(&self.take_inputs(program, id, number)?)
    }

    fn take_inputs(&mut self, program: &Program, id: StageId, number: usize) -> Result<Vec<Activation>> {
        let stage = program.stage(id);
        for &Port { position, value } in &stage.arguments {
            let argument = match std::mem::replace(&mut self.calls[number].arguments[position], Argument::Initial) {
                Argument::Given(tensor) => Activation::Host(tensor),
                Argument::Initial => Activation::Host(state::initial(&stage.function.values[value], program.batch())),
                Argument::Carried(result) => self.take_carried(result),
            };
            self.calls[number].values.insert(value, argument);
        }
        let values = &self.calls[number].values;
        for value in &stage.observed_arguments {
            self.watcher.observe(*value, &values[value].to_host()?);
        }
        read(values, &stage.boundary.inputs)
    }

    fn take_carried(&mut self, result: ResultId) -> Activation {
        let (activation, readers) = (self.carried[&result].clone(), self.readers.entry(result).or_insert(1));
        *readers -= 1;
        if *readers == 0 {
            self.carried.remove(&result);
        }
        activation
    }

    /// Takes the outputs of the stage that a call has entered.
    pub fn leave(&mut self, program: &Program, id: StageId, number: usize, outputs: Vec<Tensor>) {
        let shown = program.stage(id).boundary.outputs.iter().copied().zip(outputs.iter().cloned()).collect();
        self.pass(program, id, number, outputs.into_iter().map(Activation::Host).collect(), &shown);
    }

    /// `shown` has those of the `outputs` that the watcher sees.
    fn pass(&mut self, program: &Program, id: StageId, number: usize, outputs: Vec<Activation>, shown: &State) {
        let (stage, call) = (program.stage(id), &mut self.calls[number]);
        call.values.extend(stage.boundary.outputs.iter().copied().zip(outputs));
        for value in &stage.observed_outputs {
            self.watcher.observe(*value, &shown[value]);
        }
        for &Port { position, value } in &stage.results {
            let result = ResultId { call: number, position };
            self.watcher.result(number, position, &shown[&value]);
            if self.readers.contains_key(&result) {
                self.carried.insert(result, call.values[&value].clone());
            }
        }
        stage.boundary.forget_dead(&mut call.values);
        call.passed += 1;
        if call.passed == program.stages[call.entry].len() {
            call.values = HashMap::new();
        }
    }

    /// Of the carried state, and of the live values that `count`.
    pub fn elements(&self, counts: impl Fn(Value) -> bool) -> usize {
        let live = self.calls.iter().flat_map(|call| &call.values).filter(|(value, _)| counts(**value));
        live.map(|(_, activation)| activation).chain(self.carried.values()).map(Activation::elements).sum()
    }

    /// All that the run and its watcher hold in the machine's memory. Some may share it.
    pub fn held(&mut self) -> Vec<&mut Tensor> {
        let mut tensors = self.watcher.held();
        let live = self.calls.iter_mut().flat_map(|call| call.values.values_mut());
        tensors.extend(live.chain(self.carried.values_mut()).filter_map(Activation::as_host_mut));
        tensors
    }

    /// Moves what the run holds on its device to the machine's memory, if that is more than `share` bytes.
    pub fn fit_device(&mut self, share: usize) -> Result<()> {
        let live = self.calls.iter_mut().flat_map(|call| call.values.values_mut());
        let activations: Vec<_> = live.chain(self.carried.values_mut()).collect();
        if activations.iter().map(|activation| activation.device_bytes()).sum::<usize>() > share {
            for activation in activations {
                *activation = Activation::Host(activation.to_host()?);
            }
        }
        Ok(())
    }
}

impl CallState {
    /// The results of earlier calls that `stage` has yet to take.
    fn awaited<'s>(&'s self, stage: &'s Stage) -> impl Iterator<Item = ResultId> + 's {
        stage.arguments.iter().filter_map(|port| match self.arguments[port.position] {
            Argument::Carried(result) => Some(result),
            Argument::Given(_) | Argument::Initial => None,
        })
    }
}
