//! One run on its way through the stages: where each call stands, and the state between them.

use std::collections::HashMap;

use super::stages::Stage;
use super::{Program, Turn, Watcher};
use crate::data::Run;
use crate::engine::Plan;
use crate::error::Result;
use crate::execute::stages::{self, State};
use crate::ir::Tensor;
use crate::model::state;

/// A call, and the position of one of its results.
type Origin = (usize, usize);

pub(super) struct Trip<W> {
    name: String,
    calls: Vec<CallState>,
    /// How many arguments have yet to read each result that is carried.
    readers: HashMap<Origin, usize>,
    handed: HashMap<Origin, Tensor>,
    pub watcher: W,
}

struct CallState {
    entry: usize,
    arguments: Vec<Argument>,
    values: State,
    /// The number of its next stage, and of the first that it need not run yet.
    next: usize,
    wanted: usize,
}

enum Argument {
    Given(Tensor),
    Initial,
    Carried(Origin),
}

impl<W: Watcher> Trip<W> {
    pub fn new(program: &Program, run: &Run, watcher: W) -> Self {
        let mut writers: Vec<Option<Origin>> = vec![None; program.wiring.slots.len()];
        let (mut calls, mut readers) = (Vec::new(), HashMap::new());
        for (number, call) in run.calls.iter().enumerate() {
            if call.starts_afresh {
                writers.fill(None);
            }
            let (ports, mut given) = (&program.wiring.ports[call.entry], call.inputs.iter().cloned());
            let argument_for = |slot: &Option<usize>| match *slot {
                Some(slot) => writers[slot].map_or(Argument::Initial, Argument::Carried),
                None => given.next().map_or(Argument::Initial, Argument::Given),
            };
            let arguments: Vec<_> = ports.arguments.iter().map(argument_for).collect();
            for &(position, _) in program.stages[call.entry].iter().flat_map(|stage| &stage.new_arguments) {
                if let Argument::Carried(origin) = arguments[position] {
                    *readers.entry(origin).or_default() += 1;
                }
            }
            for (position, slot) in ports.results.iter().enumerate() {
                if let Some(slot) = *slot {
                    writers[slot] = Some((number, position));
                }
            }
            calls.push(CallState { entry: call.entry, arguments, values: State::new(), next: 0, wanted: 0 });
        }
        Self { name: run.name.clone(), calls, readers, handed: HashMap::new(), watcher }
    }

    /// Wants every stage above `depth`, and from earlier calls the stages that give the state for those.
    pub fn aim_at(&mut self, program: &Program, depth: usize) {
        for number in (0..self.calls.len()).rev() {
            let (earlier, [call, ..]) = self.calls.split_at_mut(number) else { continue };
            let stages = &program.stages[call.entry];
            call.wanted = call.wanted.max(depth.saturating_sub(program.first_depths[call.entry])).min(stages.len());
            for (writer, result) in stages[call.next..call.wanted].iter().flat_map(|stage| call.origins(stage)) {
                let writer = &mut earlier[writer];
                let gives = |stage: &Stage| stage.results.iter().any(|&(position, _)| position == result);
                if let Some(ahead) = program.stages[writer.entry][writer.next..].iter().position(gives) {
                    writer.wanted = writer.wanted.max(writer.next + ahead + 1);
                }
            }
        }
    }

    /// The stage that call `number` can run now.
    fn turn_of(&self, program: &Program, number: usize) -> Option<Turn> {
        let call = &self.calls[number];
        let stage = program.stages[call.entry][..call.wanted].get(call.next)?;
        let has_state = call.origins(stage).all(|origin| self.handed.contains_key(&origin));
        has_state.then_some((program.first_depths[call.entry] + call.next, call.entry))
    }

    pub fn next_turn(&self, program: &Program) -> Option<Turn> {
        (0..self.calls.len()).filter_map(|number| self.turn_of(program, number)).min()
    }

    pub fn has_yet_to_pass(&self, program: &Program, (depth, entry): Turn) -> bool {
        self.calls.iter().any(|call| call.entry == entry && program.first_depths[entry] + call.next <= depth)
    }

    pub fn calls_at(&self, program: &Program, turn: Turn) -> Vec<usize> {
        (0..self.calls.len()).filter(|&number| self.turn_of(program, number) == Some(turn)).collect()
    }

    /// Each call may be what the next one was waiting for.
    pub fn run_stage(&mut self, program: &Program, turn: Turn, plan: &Plan) -> Result<()> {
        for number in 0..self.calls.len() {
            if self.turn_of(program, number) != Some(turn) {
                continue;
            }
            let inputs = self.enter(program, turn, number)?;
            let outputs = plan.run_observed(&inputs, &mut |value, tensor| self.watcher.observe(value, tensor));
            drop(inputs);
            self.leave(
                program,
                turn,
                number,
                outputs.map_err(|error| error.note(format!("while running sample {}", self.name)))?,
            );
        }
        Ok(())
    }

    /// The inputs of a call's next stage.
    pub fn enter(&mut self, program: &Program, turn: Turn, number: usize) -> Result<Vec<Tensor>> {
        let stage = program.stage(turn);
        for &(position, value) in &stage.new_arguments {
            let tensor = match self.calls[number].arguments[position] {
                Argument::Given(ref tensor) => tensor.clone(),
                Argument::Initial => state::initial(&stage.function.values[value], program.batch),
                Argument::Carried(origin) => self.take(origin),
            };
            self.calls[number].values.insert(value, tensor);
        }
        stages::read(&self.calls[number].values, &stage.inputs)
    }

    fn take(&mut self, origin: Origin) -> Tensor {
        let (tensor, readers) = (self.handed[&origin].clone(), self.readers.entry(origin).or_insert(1));
        *readers -= 1;
        if *readers == 0 {
            self.handed.remove(&origin);
        }
        tensor
    }

    pub fn leave(&mut self, program: &Program, turn: Turn, number: usize, outputs: Vec<Tensor>) {
        let (stage, call) = (program.stage(turn), &mut self.calls[number]);
        call.values.extend(stage.outputs.iter().copied().zip(outputs));
        for &(position, value) in &stage.results {
            let tensor = &call.values[&value];
            self.watcher.result(number, position, tensor);
            if self.readers.contains_key(&(number, position)) {
                self.handed.insert((number, position), tensor.clone());
            }
        }
        for value in &stage.dead {
            call.values.remove(value);
        }
        call.next += 1;
    }
}

impl CallState {
    /// The results of earlier calls that `stage` is the first to read.
    fn origins<'s>(&'s self, stage: &'s Stage) -> impl Iterator<Item = Origin> + 's {
        stage.new_arguments.iter().filter_map(|&(position, _)| match self.arguments[position] {
            Argument::Carried(origin) => Some(origin),
            Argument::Given(_) | Argument::Initial => None,
        })
    }
}
