//! A model's entry points in stages, and how their state is wired.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::backend::{Executable, backend, fits_budget};
use super::machines::Machines;
use super::products;
use super::runner::{Edit, Runner, Watcher};
use super::stages::{Cutting, Stage, bytes_of};
use crate::data::{Call, CallLabels, Dataset, Run};
use crate::engine::{Precision, leaves, mark_cast_rows};
use crate::error::Result;
use crate::ir::{Function, Module, Tensor, Type, Value};
use crate::model::Model;
use crate::model::state::{Ports, Wiring};

pub struct Program {
    callees: Module,
    pub entries: Vec<Function>,
    pub wiring: Wiring,
    /// The rows of a batch.
    batch: usize,
    precision: Precision,
    /// By entry point. One that is not called has none.
    pub(super) stages: Vec<Vec<Stage>>,
    /// The depth of each entry point's first stage. A decoder lies below its encoder.
    pub(super) first_depths: Vec<usize>,
    /// By entry point: the stages that come before its large results, such as logits, take shape. All, if it has none.
    pub(super) heads: Vec<usize>,
    /// The stage that shows each observed value.
    pub(super) observers: HashMap<Value, StageId>,
    /// Every stage, if no entry point is cut. Otherwise none: each is compiled when its turn comes.
    compiled: HashMap<StageId, Compiled>,
}

/// Stages run in this order where they can.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct StageId {
    pub depth: usize,
    pub entry: usize,
}

#[derive(Clone)]
pub(super) struct Compiled {
    pub executable: Arc<dyn Executable>,
    /// It takes the inputs of many calls, on a new first axis.
    pub is_stacked: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Results,
    Observations,
    Stops,
}

impl Program {
    /// Gives the results of runs like those of `samples`, and shows the `observed` values on the way.
    pub fn new(model: &Model, samples: &Dataset, observed: &[Value]) -> Result<Self> {
        Self::for_purpose(model, Some(samples), observed, Purpose::Results)
    }

    /// The same for [`Self::call`].
    pub fn for_calls(model: &Model, observed: &[Value]) -> Result<Self> {
        Self::for_purpose(model, None, observed, Purpose::Results)
    }

    /// Computes only what the `observed` values need.
    pub fn observing(model: &Model, samples: &Dataset, observed: &[Value]) -> Result<Self> {
        Self::for_purpose(model, Some(samples), observed, Purpose::Observations)
    }

    /// The same, but runs can wait wherever one of the values has been computed: see [`Runner::advance_to`].
    pub fn stopping_at(model: &Model, samples: &Dataset, observed: &[Value]) -> Result<Self> {
        Self::for_purpose(model, Some(samples), observed, Purpose::Stops)
    }

    fn for_purpose(model: &Model, samples: Option<&Dataset>, observed: &[Value], purpose: Purpose) -> Result<Self> {
        let (mut entries, calling) = (model.entry_functions(), samples.and_then(Dataset::calling));
        entries.iter_mut().for_each(mark_cast_rows);
        let mut wiring = calling.map_or_else(|| Wiring::none(&entries), |calling| calling.wiring.clone());
        let cutting = Cutting {
            observed: &observed.iter().copied().collect(),
            gives_all_results: purpose == Purpose::Results,
            ends_at_observed: purpose == Purpose::Stops,
            // The steps of a run share one product for each weight. Stops leave few weights to a stage anyway.
            isolates_weights: calling.is_some() || purpose != Purpose::Stops && !fits_budget(model),
        };
        let mut stages = Vec::new();
        for (number, (entry, ports)) in entries.iter().zip(&mut wiring.ports).enumerate() {
            let is_called = samples.map_or(&[0][..], Dataset::entries).contains(&number);
            stages.push(if is_called { cutting.cut(entry, ports)? } else { Vec::new() });
            // Tuples come and go as their tensors.
            ports.arguments.resize(entry.argument_types().flat_map(leaves).count(), None);
            ports.results.resize(entry.result_types.iter().flat_map(leaves).count(), None);
        }
        let is_decoder = |number: usize| wiring.ports[number].fixed_slots().next().is_some();
        let encoders = (0..entries.len()).filter(|&number| !is_decoder(number));
        let below_encoders = encoders.map(|number| stages[number].len()).max().unwrap_or(0);
        let first_depths =
            (0..entries.len()).map(|number| if is_decoder(number) { below_encoders } else { 0 }).collect();

        let heads = stages.iter().zip(&wiring.ports).map(|(stages, ports)| head_of(stages, ports)).collect();
        let mut program = Self {
            heads,
            callees: model.rest.clone(),
            batch: calling.map_or(1, |calling| calling.batch),
            precision: Precision::Full,
            observers: HashMap::new(),
            compiled: HashMap::new(),
            entries,
            wiring,
            stages,
            first_depths,
        };
        let is_whole = purpose != Purpose::Stops && program.stages.iter().all(|stages| stages.len() <= 1);
        for (entry, stages) in program.stages.iter().enumerate() {
            for (number, stage) in stages.iter().enumerate() {
                let id = program.id(entry, number);
                let observed = stage.observed_arguments.iter().chain(&stage.observed_outputs);
                program.observers.extend(observed.chain(&stage.observed_inside).map(|&value| (value, id)));
                if is_whole {
                    program.compiled.insert(id, program.compile(id, None)?);
                }
            }
        }
        Ok(program)
    }

    /// For the stages that have yet to be compiled, which are all those of [`Self::stopping_at`].
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    pub fn batch(&self) -> usize {
        self.batch
    }

    /// The types of the tensors that a call of `entry` gives.
    pub fn result_types(&self, entry: usize) -> impl Iterator<Item = &Type> {
        self.entries[entry].result_types.iter().flat_map(leaves)
    }

    /// At which every call has ended.
    pub(super) fn depth(&self) -> usize {
        self.stages.iter().zip(&self.first_depths).map(|(stages, first)| first + stages.len()).max().unwrap_or(0)
    }

    /// That of the stage which shows `value`. `None` unless it is observed, in an entry point that is called.
    pub fn depth_of(&self, value: Value) -> Option<usize> {
        self.observers.get(&value).map(|id| id.depth)
    }

    /// Whether a stage ends with the observed `value`, so that nothing has read it yet. None does inside a loop.
    pub fn stops_at(&self, value: Value) -> bool {
        self.observers.get(&value).is_some_and(|&id| !self.stage(id).observed_inside.contains(&value))
    }

    /// True if it stays compiled, so that runs gain nothing by passing it together.
    pub(super) fn is_whole(&self) -> bool {
        !self.compiled.is_empty()
    }

    pub(super) fn id(&self, entry: usize, number: usize) -> StageId {
        StageId { depth: self.first_depths[entry] + number, entry }
    }

    pub(super) fn stage(&self, id: StageId) -> &Stage {
        &self.stages[id.entry][id.depth - self.first_depths[id.entry]]
    }

    pub(super) fn compile(&self, id: StageId, edit: Option<&Edit>) -> Result<Compiled> {
        if let Some(compiled) = self.compiled.get(&id).filter(|_| edit.is_none()) {
            return Ok(compiled.clone());
        }
        let stage = self.stage(id);
        let edited = edit.map(|edit| edit(stage.function.clone())).transpose()?;
        let function = edited.as_ref().unwrap_or(&stage.function);
        let stacked = if stage.is_product && gains_by_stacking(function) { products::stacked(function) } else { None };
        let executable = backend().compile(
            &self.callees,
            stacked.as_ref().unwrap_or(function),
            &stage.observed_inside,
            self.precision,
        )?;
        Ok(Compiled { executable, is_stacked: stacked.is_some() })
    }

    /// Of the results of `run` that come after the heads.
    pub(super) fn late_bytes(&self, run: &Run) -> usize {
        let late = run.calls.iter().flat_map(|call| &self.stages[call.entry][self.heads[call.entry]..]);
        late.flat_map(|stage| stage.results.iter().map(|port| bytes_of(&stage.function.values[port.value]))).sum()
    }

    /// About the most that `run` holds between two stages, up to the heads.
    pub(super) fn bytes_of(&self, run: &Run) -> usize {
        let peak = |entry: usize| {
            self.stages[entry][..self.heads[entry]].iter().map(|stage| stage.live_bytes).max().unwrap_or(0)
        };
        let fixed: HashSet<_> = self.wiring.ports.iter().flat_map(|ports| ports.fixed_slots()).collect();
        let fixed_bytes = fixed.iter().map(|&slot| bytes_of(&self.wiring.slots[slot]));
        run.calls.iter().map(|call| peak(call.entry)).chain(fixed_bytes).sum()
    }

    /// The results of one call of the first entry point.
    pub fn call(&self, inputs: &[Tensor], observer: impl FnMut(Value, &Tensor) + Send) -> Result<Vec<Tensor>> {
        let call = Call { entry: 0, inputs: inputs.to_vec(), starts_afresh: true, labels: CallLabels::None };
        let run = Run { name: String::new(), calls: vec![call] };
        let watcher = OneCall { observer, results: vec![None; self.wiring.ports[0].results.len()] };
        let watchers = Runner::new(self, [(&run, watcher)]).finish(&|| {})?;
        Ok(watchers.into_iter().flat_map(|watcher| watcher.results).flatten().collect())
    }
}

/// Calls are stacked in the machine's memory, which only those of a few rows leave their device for.
fn gains_by_stacking(product: &Function) -> bool {
    const FEW_ROWS: usize = 8;
    let rows = |ty: &Type| ty.shape().map(|shape| shape.iter().rev().skip(1).product::<usize>());
    Machines::current().accelerator.is_none() || product.argument_types().all(|ty| rows(ty) <= Some(FEW_ROWS))
}

/// The last product, if it or a later stage gives a large result that is no state.
fn head_of(stages: &[Stage], ports: &Ports) -> usize {
    const LARGE_BYTES: usize = 4 << 20;
    let Some(head) = stages.iter().rposition(|stage| stage.is_product) else { return stages.len() };
    let gives_large = |stage: &Stage| {
        let mut results = stage.results.iter().filter(|port| ports.results[port.position].is_none());
        results.any(|port| bytes_of(&stage.function.values[port.value]) >= LARGE_BYTES)
    };
    if stages[head..].iter().any(gives_large) { head } else { stages.len() }
}

struct OneCall<F> {
    observer: F,
    results: Vec<Option<Tensor>>,
}

impl<F: FnMut(Value, &Tensor) + Send> Watcher for OneCall<F> {
    fn observe(&mut self, value: Value, tensor: &Tensor) {
        (self.observer)(value, tensor);
    }

    fn result(&mut self, _: usize, position: usize, tensor: &Tensor) {
        self.results[position] = Some(tensor.clone());
    }
}
