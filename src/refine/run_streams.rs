//! The inputs of each task, gathered from runs of calls as those go through the float network.

use std::collections::HashMap;

use super::streams::Trips;
use super::tasks::{Task, Work};
use super::tuning;
use crate::data::Dataset;
use crate::error::Result;
use crate::execute::runner::{Program, Runner, Watcher};
use crate::ir::{Index, Tensor, Value};
use crate::model::units::Unit;

pub struct RunStreams<'a> {
    runner: Runner<'a, Recorder>,
    sources: &'a HashMap<Value, Value>,
    /// The depth at which each observed value is last needed.
    last_needed: HashMap<Value, usize>,
}

/// What one run has shown of each value that a task has yet to read.
struct Recorder {
    number: usize,
    most_bytes: HashMap<Value, usize>,
    seen: HashMap<Value, Trips>,
}

impl Watcher for Recorder {
    fn observe(&mut self, value: Value, tensor: &Tensor) {
        if let Some(&most_bytes) = self.most_bytes.get(&value) {
            self.seen.entry(value).or_default().add(tensor, 1 + self.number, most_bytes);
        }
    }
}

/// For each input of `units`, the value to learn from. A prefill gives its head only the last token's row,
/// but the rows that it leaves out are as good.
pub fn sources(index: &Index, units: &[Unit]) -> HashMap<Value, Value> {
    let mut sources = HashMap::new();
    for unit in units {
        for (side, input) in unit.activations() {
            let rank = index.ty(input).rank().unwrap_or(0);
            let sums_last_axis = unit.weight().is_some() && unit.geometry.reduced_axes(side, rank) == [rank.max(1) - 1];
            sources.insert(input, if sums_last_axis { before_picking_rows(index, input) } else { input });
        }
    }
    sources
}

fn before_picking_rows(index: &Index, input: Value) -> Value {
    let width = |value: Value| index.ty(value).dims().and_then(|dims| dims.last().copied().flatten());
    let (mut value, mut source) = (input, input);
    while let Some(op) = index.definition(value).filter(|op| !op.operands.is_empty()) {
        let picks_rows =
            matches!(op.stablehlo(), "slice" | "dynamic_slice") && index.only_reader(op.operands[0]).is_some();
        if !(picks_rows || op.stablehlo() == "reshape")
            || width(input).is_none()
            || width(op.operands[0]) != width(input)
        {
            break;
        }
        value = op.operands[0];
        if picks_rows {
            source = value;
        }
    }
    source
}

impl<'a> RunStreams<'a> {
    /// Takes as many of `samples` as fit in memory.
    pub fn new(
        program: &'a Program<'a>,
        sources: &'a HashMap<Value, Value>,
        tasks: &[Task],
        samples: &Dataset,
    ) -> Result<Self> {
        /// So many are taken even if they need a few times their share of memory.
        const LEAST_RUNS: usize = 16;
        const MOST_RUNS: usize = 128;
        // The last stage is a language model's head, whose results are large, but wait for no task.
        let depth = tasks.last().map_or(0, |task| task.position - 1);
        let (budget, bytes) = (tuning::ENOUGH_ACTIVATION_BYTES, program.bytes_of(&samples.load_run(0)?, depth).max(1));
        let least = (2 * budget / bytes).clamp(2, LEAST_RUNS);
        let chosen = samples.spread((budget / bytes).clamp(least, MOST_RUNS));

        let (mut last_needed, mut most_bytes) = (HashMap::new(), HashMap::new());
        for task in tasks {
            // Attention's operands are many times larger than a layer's input, and a few of them suffice.
            let share = if matches!(task.work, Work::Weights(_)) { 2 * budget } else { budget / 4 };
            for source in task.inputs().iter().map(|input| sources[input]) {
                last_needed.insert(source, task.position);
                most_bytes.entry(source).or_insert(share / chosen.len());
            }
        }
        let runs = (0..chosen.len()).map(|number| chosen.load_run(number)).collect::<Result<Vec<_>>>()?;
        let recorder = |number| Recorder { number, most_bytes: most_bytes.clone(), seen: HashMap::new() };
        let runner = Runner::new(program, runs.iter().enumerate().map(|(number, run)| (run, recorder(number))));
        Ok(Self { runner, sources, last_needed })
    }

    pub fn len(&self) -> usize {
        self.runner.watchers().count()
    }

    pub fn advance(&mut self, depth: usize) -> Result<()> {
        for recorder in self.runner.watchers_mut() {
            recorder.seen.retain(|value, _| self.last_needed[value] >= depth);
        }
        self.runner.advance(depth)
    }

    /// By run, the sources of these `inputs` in its calls, each with the position of its input.
    pub fn tensors(&self, inputs: &[Value]) -> Vec<Vec<(usize, Tensor)>> {
        let in_run = |recorder: &Recorder| {
            let mut tensors = Vec::new();
            for (order, input) in inputs.iter().enumerate() {
                let trips = recorder.seen.get(&self.sources[input]).into_iter().flat_map(|trips| &trips.kept);
                tensors.extend(trips.map(|(_, tensor)| (order, tensor.clone())));
            }
            tensors
        };
        self.runner.watchers().map(in_run).collect()
    }

    /// Two values as one unit meets them: in the same calls.
    pub fn pairs(&self, values: [Value; 2]) -> [Vec<Tensor>; 2] {
        let mut pairs = [Vec::new(), Vec::new()];
        for recorder in self.runner.watchers() {
            let [Some(left), Some(right)] = values.map(|value| recorder.seen.get(&value)) else { continue };
            for (trip, tensor) in &left.kept {
                if let Some((_, other)) = right.kept.iter().find(|(own, _)| own == trip) {
                    pairs[0].push(tensor.clone());
                    pairs[1].push(other.clone());
                }
            }
        }
        pairs
    }
}
