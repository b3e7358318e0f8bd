//! Where the samples wait for each task, and what is kept of them there.

use std::collections::HashMap;

use super::precision;
use crate::data::Dataset;
use crate::error::Result;
use crate::execute::Program;
use crate::ir::{Index, Value};
use crate::model::Model;
use crate::refine::tasks::{Site, Task};
use crate::refine::tuning;

pub struct Stops {
    pub program: Program,
    /// The values that each task reads.
    pub by_task: Vec<Vec<Value>>,
    pub retentions: HashMap<Value, Retention>,
    /// For the inputs that are picked from more rows, the value that has them all.
    sources: HashMap<Value, Value>,
}

#[derive(Clone, Copy, Default)]
pub struct Retention {
    /// The last task that reads the value.
    pub last_task: usize,
    /// Of all samples together. It thins out calls and trips of a loop, and never leaves out a sample.
    pub most_bytes: usize,
    /// The rows of the widest weight that it is multiplied by.
    pub width: usize,
}

impl Stops {
    /// Also puts the `tasks` in the order in which their inputs come to exist.
    pub fn new(
        model: &Model,
        index: &Index,
        tasks: &mut [Task],
        samples: &Dataset,
        follows_quantized: bool,
    ) -> Result<Self> {
        let mut sources = HashMap::new();
        if samples.calling().is_some() {
            // A prefill gives its head only the last token's row, but the rows that it leaves out are as good.
            let sites = tasks.iter().flat_map(Task::sampled_sites).filter(|site| site.sums_last_axis);
            sources.extend(sites.map(|site| (site.input, before_picking_rows(index, site.input))));
        }
        let values_of = |task: &Task| match task {
            Task::Weights(_) => task.sampled_sites().map(|site| source_of(&sources, site)).collect(),
            Task::Experts(task) => task.inputs.concat(),
            Task::Attention { inputs, .. } => inputs.to_vec(),
        };
        let program = Program::stopping_at(model, samples, &tasks.iter().flat_map(values_of).collect::<Vec<_>>())?;
        let program = precision::lowest_fit(program, model, samples, follows_quantized)?;
        tasks.sort_by_cached_key(|task| values_of(task).into_iter().map(|value| program.depth_of(value)).max());
        let by_task: Vec<_> = tasks.iter().map(values_of).collect();
        Ok(Self { retentions: retentions(&program, tasks, &by_task), program, by_task, sources })
    }

    /// The value whose rows `site` learns from.
    pub fn source_of(&self, site: &Site) -> Value {
        source_of(&self.sources, site)
    }

    /// The values that task number `task` or a later one reads.
    pub fn needed_from(&self, task: usize) -> impl Iterator<Item = Value> {
        self.by_task[task..].iter().flatten().copied()
    }
}

fn source_of(sources: &HashMap<Value, Value>, site: &Site) -> Value {
    sources.get(&site.input).copied().filter(|_| site.sums_last_axis).unwrap_or(site.input)
}

fn retentions(program: &Program, tasks: &[Task], by_task: &[Vec<Value>]) -> HashMap<Value, Retention> {
    let mut retentions: HashMap<Value, Retention> = HashMap::new();
    for (number, (task, values)) in tasks.iter().zip(by_task).enumerate() {
        let (width, most_bytes) = match task {
            Task::Weights(task) => {
                let enough_rows = tuning::ROWS_PER_HESSIAN_COLUMN * task.width;
                (task.width, tuning::MOST_CALL_INPUT_BYTES.max(enough_rows * task.width * size_of::<f32>()))
            }
            Task::Experts(_) => (0, tuning::MOST_CALL_INPUT_BYTES),
            Task::Attention { .. } => (0, tuning::MOST_ATTENTION_INPUT_BYTES),
        };
        for &value in values {
            let earlier = retentions.get(&value).copied().unwrap_or_default();
            let (width, most_bytes) = (width.max(earlier.width), most_bytes.max(earlier.most_bytes));
            retentions.insert(value, Retention { last_task: number, most_bytes, width });
        }
    }
    // All values of a loop are gathered at once.
    let in_loops: Vec<_> = retentions.iter_mut().filter(|(value, _)| !program.stops_at(**value)).collect();
    let share = (tuning::ENOUGH_ACTIVATION_BYTES / in_loops.len().max(1)).min(tuning::MOST_LOOP_VALUE_BYTES);
    for (_, retention) in in_loops {
        retention.most_bytes = share;
    }
    retentions
}

fn before_picking_rows(index: &Index, input: Value) -> Value {
    let width = |value: Value| index.ty(value).dims().and_then(|dims| dims.last().copied().flatten());
    let (mut value, mut source) = (input, input);
    while let Some(op) = index.definition(value).filter(|op| !op.operands.is_empty()) {
        let picks_rows =
            matches!(op.stablehlo(), "slice" | "dynamic_slice") && index.only_reader(op.operands[0]).is_some();
        let keeps_width = width(input).is_some() && width(op.operands[0]) == width(input);
        if !(picks_rows || op.stablehlo() == "reshape") || !keeps_width {
            break;
        }
        value = op.operands[0];
        if picks_rows {
            source = value;
        }
    }
    source
}
