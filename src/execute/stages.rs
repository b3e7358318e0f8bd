//! Cuts an entry point into stages.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::liveness::{Boundary, Liveness, defined_inside, used_by};
use crate::engine::leaves;
use crate::error::Result;
use crate::ir::{Function, GatherDimensions, Index, Operation, Type, Value};
use crate::model::Constants;
use crate::model::state::Ports;

/// A smaller weight is not worth the calls that a stage of its own takes.
const LEAST_WEIGHT_ELEMENTS: usize = 1 << 16;

pub struct Stage {
    pub function: Function,
    pub boundary: Boundary,
    /// The entry point's arguments that no earlier stage takes.
    pub arguments: Vec<Port>,
    /// The entry point's results that it gives.
    pub results: Vec<Port>,
    /// The observed values among its arguments and its outputs. They are shown as they are, without a copy.
    pub observed_arguments: Vec<Value>,
    pub observed_outputs: Vec<Value>,
    /// The other observed values, which the backend shows.
    pub observed_inside: Vec<Value>,
    /// It is one product with a weight, so it may take many calls at once.
    pub is_product: bool,
    /// What a call holds afterwards, with a dynamic axis counted as 1.
    pub live_bytes: usize,
}

/// An argument or a result of an entry point.
#[derive(Clone, Copy)]
pub struct Port {
    pub position: usize,
    pub value: Value,
}

/// What the stages have to give, and where they end.
#[derive(Clone, Copy)]
pub struct Cutting<'a> {
    pub observed: &'a HashSet<Value>,
    /// Otherwise the only results are those that carry the state.
    pub gives_all_results: bool,
    /// A stage ends wherever an observed value has been computed.
    pub ends_at_observed: bool,
    /// Each large weight has a stage to itself.
    pub isolates_weights: bool,
}

impl Cutting<'_> {
    /// There is at least one stage.
    pub fn cut(self, function: &Function, ports: &Ports) -> Result<Vec<Stage>> {
        if !self.ends_at_observed && !self.isolates_weights {
            return Ok(vec![self.whole(function, ports)]);
        }
        let index = Index::new(function);
        let Some(mut liveness) = Liveness::new(&Constants::new(&index)) else {
            return Ok(vec![self.whole(function, ports)]);
        };
        let mut observed = self.observed_by_position(function, ports, &liveness);
        let mut results = self.results_by_position(function, ports, &liveness);
        let last_needed = observed.keys().chain(results.keys()).copied().max().unwrap_or(0);
        let end = if self.gives_all_results { liveness.end() } else { last_needed };
        for (&position, ports) in &results {
            for port in ports.iter().filter(|port| function.arguments().contains(&port.value)) {
                liveness.keep(port.value, position);
            }
        }

        let mut untaken: HashMap<_, _> = function.arguments().iter().copied().zip(0..).collect();
        let (mut stages, mut live_bytes) = (Vec::new(), 0);
        for range in self.ranges(&index, &liveness, observed.keys().copied(), end) {
            let (observed, results) = (take_until(&mut observed, range.end), take_until(&mut results, range.end));
            let returned: Vec<_> = results.iter().map(|port| port.value).collect();
            let (segment, boundary) = liveness.segment(range.clone(), &returned, &observed)?;

            let (observed_arguments, computed): (Vec<_>, Vec<_>) =
                observed.into_iter().partition(|value| untaken.contains_key(value));
            let (observed_outputs, observed_inside): (Vec<_>, Vec<_>) =
                computed.into_iter().partition(|value| boundary.outputs.contains(value));
            let take = |&value: &Value| Some(Port { position: untaken.remove(&value)?, value });
            let arguments: Vec<_> = boundary.inputs.iter().chain(&observed_arguments).filter_map(take).collect();

            let bytes = |value: &Value| bytes_of(index.ty(*value));
            let added = arguments.iter().map(|port| &port.value).chain(&boundary.outputs);
            let is_held = |value: &&Value| boundary.inputs.contains(value) || boundary.outputs.contains(value);
            let freed = boundary.dead.iter().filter(is_held);
            live_bytes = (live_bytes + added.map(bytes).sum::<usize>()).saturating_sub(freed.map(bytes).sum());

            let work = function.body().operations[range].iter().filter(|op| is_work(op, &liveness));
            let is_product = matches!(work.collect::<Vec<_>>()[..], [op] if has_large_weight(op, &index, &liveness));
            stages.push(Stage {
                function: segment,
                is_product: is_product && self.isolates_weights && arguments.is_empty() && observed_inside.is_empty(),
                boundary,
                arguments,
                results,
                observed_arguments,
                observed_outputs,
                observed_inside,
                live_bytes,
            });
        }
        Ok(stages)
    }

    fn gives(self, ports: &Ports, result: usize) -> bool {
        self.gives_all_results || ports.results.get(result).is_some_and(Option::is_some)
    }

    /// The function as one stage. A tuple has a port for each of its tensors, and a token has none.
    fn whole(self, function: &Function, ports: &Ports) -> Stage {
        let mut stage = function.clone();
        let mut ports_of = |types: Vec<&Type>| -> Vec<Port> {
            let tensors = types.into_iter().flat_map(leaves).enumerate();
            tensors.map(|(position, ty)| Port { position, value: stage.values.add(ty.clone()) }).collect()
        };
        let arguments = ports_of(function.argument_types().collect());
        let mut results = ports_of(function.result_types.iter().collect());
        results.retain(|port| self.gives(ports, port.position));
        stage.retain_results(|position| self.gives(ports, position));

        let values = |ports: &[Port]| -> Vec<_> { ports.iter().map(|port| port.value).collect() };
        Stage {
            live_bytes: function.argument_types().map(bytes_of).sum(),
            function: stage,
            boundary: Boundary { inputs: values(&arguments), outputs: values(&results), dead: Vec::new() },
            arguments,
            results,
            observed_arguments: Vec::new(),
            observed_outputs: Vec::new(),
            observed_inside: self.observed_in(function),
            is_product: false,
        }
    }

    fn observed_in(self, function: &Function) -> Vec<Value> {
        let mut values = function.arguments().to_vec();
        for op in &function.body().operations {
            values.extend(&op.results);
            values.extend(defined_inside(op));
        }
        values.retain(|value| self.observed.contains(value));
        values
    }

    /// By the position at which each can be shown.
    fn observed_by_position(self, function: &Function, ports: &Ports, liveness: &Liveness) -> ByPosition<Value> {
        // A call must not wait for its state before it needs it.
        let state = function.arguments().iter().zip(&ports.arguments).filter(|(_, slot)| slot.is_some());
        let state: HashSet<_> = state.map(|(&argument, _)| argument).collect();
        let first_use = |value: Value| function.body().operations.iter().position(|op| used_by(op).contains(&value));
        let mut observed = ByPosition::new();
        for value in self.observed_in(function) {
            let position = match liveness.definition(value) {
                Some(definition) => definition + 1,
                None if state.contains(&value) => first_use(value).unwrap_or(0),
                None => 0,
            };
            observed.entry(position).or_default().push(value);
        }
        observed
    }

    /// By the position at which each is given. One that is a constant or an argument comes last.
    fn results_by_position(self, function: &Function, ports: &Ports, liveness: &Liveness) -> ByPosition<Port> {
        let mut results = ByPosition::new();
        for (position, &value) in function.body().returned().iter().enumerate() {
            if self.gives(ports, position) {
                let birth = liveness.birth(value).filter(|&birth| birth > 0);
                results.entry(birth.unwrap_or(liveness.end())).or_default().push(Port { position, value });
            }
        }
        results
    }

    /// The positions of each stage, up to `end`.
    fn ranges(
        self,
        index: &Index,
        liveness: &Liveness,
        observed: impl Iterator<Item = usize>,
        end: usize,
    ) -> Vec<Range<usize>> {
        let operations = &index.function.body().operations;
        let stops: BTreeSet<_> = observed.filter(|_| self.ends_at_observed).chain([end]).collect();
        let mut cuts = stops.clone();
        for (position, op) in operations[..end].iter().enumerate() {
            if self.isolates_weights && is_work(op, liveness) && has_large_weight(op, index, liveness) {
                // The matrices that a gather picks of a stack of experts must not wait for their dot in every run.
                let picks_matrices = GatherDimensions::of(op).is_ok_and(|gather| gather.offset_dims.len() > 1);
                cuts.extend([position].into_iter().chain((!picks_matrices).then_some(position + 1)));
            }
        }
        let (mut ranges, mut start) = (Vec::new(), 0);
        for cut in cuts {
            if stops.contains(&cut) || operations[start..cut].iter().any(|op| is_work(op, liveness)) {
                ranges.push(start..cut);
                start = cut;
            }
        }
        ranges
    }
}

type ByPosition<T> = BTreeMap<usize, Vec<T>>;

/// Removes the items at `position` and before it.
fn take_until<T>(items: &mut ByPosition<T>, position: usize) -> Vec<T> {
    let later = items.split_off(&(position + 1));
    std::mem::replace(items, later).into_values().flatten().collect()
}

/// False for an operation that only computes a constant.
fn is_work(op: &Operation, liveness: &Liveness) -> bool {
    !op.is_pure() || op.results.iter().any(|&result| liveness.birth(result).is_some())
}

fn has_large_weight(op: &Operation, index: &Index, liveness: &Liveness) -> bool {
    let is_large_weight = |&value: &Value| {
        liveness.birth(value).is_none() && index.ty(value).element_count() >= Some(LEAST_WEIGHT_ELEMENTS)
    };
    matches!(op.stablehlo(), "dot" | "dot_general" | "convolution" | "gather")
        && op.operands.iter().any(is_large_weight)
}

/// As `f32`, with a dynamic axis counted as 1.
pub fn bytes_of(ty: &Type) -> usize {
    ty.dims().unwrap_or_default().iter().flatten().fold(size_of::<f32>(), |bytes, &size| bytes.saturating_mul(size))
}
