//! Makes the WHILE of a run, and gives later operators the results of its trips.

use std::collections::{BTreeMap, HashMap};

use super::runs::{Run, Source};
use crate::ir::{Scalar, Tensor};
use crate::targets::raise::graph::{Graph, Loop, Node, Port, Quantization, TensorId, TensorInfo};
use crate::targets::raise::operator::{Opcode, Options};

/// One tensor of a loop's state.
struct Slot {
    /// Ahead of the loop, in the outer graph.
    initial: TensorId,
    /// At the start of a trip and at its end, in the body.
    old: TensorId,
    new: TensorId,
}

/// The results that one operator gives in all trips, joined along an axis.
#[derive(Clone, Copy)]
struct Stack {
    axis: usize,
    /// The last trip comes first, as in the backward half of a bidirectional layer.
    is_reversed: bool,
}

/// `steps` are the operators of `run`, and `later` all that follow it.
pub fn emit_loop(graph: &mut Graph, run: &Run, steps: &[Node], later: &mut [Node]) {
    let name = format!("{}_loop{}", graph.name, graph.loops.len());
    let mut builder = Builder { graph, body: Graph::default(), slots: Vec::new() };
    let zero = builder.graph.number(Scalar::I32, 0.0);
    builder.counter(zero, &[1]);
    let results = builder.trip(run, steps);

    let places: HashMap<_, _> = steps.iter().enumerate().map(|(place, node)| (node.output, place)).collect();
    let mut stacks = BTreeMap::new();
    for (offset, stack) in wanted_stacks(builder.graph, run, &places, later) {
        stacks.insert(offset, (stack, builder.stack(results[offset], stack, run.trips)));
    }

    let Builder { mut body, slots, .. } = builder;
    let outputs: Vec<_> = slots.iter().map(|slot| graph.add(like(&graph.tensors[slot.initial]))).collect();
    let inputs: Vec<_> = slots.iter().map(|slot| slot.initial).collect();
    let operator = Opcode::While.with(Options::Loop(graph.loops.len()));
    graph.push(Node { more_outputs: outputs[1..].to_vec(), ..Node::new(operator, &inputs, outputs[0]) });
    let condition = condition_of(&body, &slots, run.trips, format!("{name}_condition"));
    body.name = format!("{name}_body");
    body.inputs = ports(slots.iter().map(|slot| slot.old), "old");
    body.outputs = ports(slots.iter().map(|slot| slot.new), "new");
    graph.loops.push(Loop { condition, body });

    let stacks = stacks.into_iter().map(|(offset, (stack, slot))| (offset, (stack, outputs[slot]))).collect();
    Results { run, places, stacks }.hand_over(graph, later);
}

fn like(info: &TensorInfo) -> TensorInfo {
    info.shaped(&info.shape)
}

fn ports(tensors: impl Iterator<Item = TensorId>, prefix: &str) -> Vec<Port> {
    tensors.enumerate().map(|(slot, tensor)| Port { name: format!("{prefix}{slot}"), tensor }).collect()
}

/// The first slot counts the trips. It has no axes, since Vela fails on a condition that has any.
fn condition_of(body: &Graph, slots: &[Slot], trips: usize, name: String) -> Graph {
    let mut condition = Graph::default();
    condition.name = name;
    let state: Vec<_> = slots.iter().map(|slot| condition.add(like(&body.tensors[slot.old]))).collect();
    let limit = condition.number(Scalar::I32, trips as f64);
    let goes_on = condition.emit(Opcode::Less, &[state[0], limit], TensorInfo::plain(&[], Scalar::Bool));
    condition.inputs = ports(state.into_iter(), "old");
    condition.outputs = vec![Port { name: "goes_on".into(), tensor: goes_on }];
    condition
}

/// By the offset of each operator whose results are read after the run. A stack of one holds the last result.
fn wanted_stacks(
    graph: &Graph,
    run: &Run,
    places: &HashMap<TensorId, usize>,
    later: &[Node],
) -> BTreeMap<usize, Option<Stack>> {
    let mut wanted: BTreeMap<usize, Option<Stack>> = BTreeMap::new();
    let returned = graph.outputs.iter().map(|port| &port.tensor);
    for &place in later.iter().flat_map(|node| &node.inputs).chain(returned).filter_map(|tensor| places.get(tensor)) {
        let stack = wanted.entry(place % run.period).or_default();
        if place / run.period + 1 < run.trips {
            *stack = Some(Stack { axis: 0, is_reversed: false });
        }
    }
    for node in later {
        let (Opcode::Concatenation, &Options::Axis(axis)) = (node.operator.opcode, &node.operator.options) else {
            continue;
        };
        for pair in node.inputs.windows(2) {
            if let (Some(&first), Some(&second)) = (places.get(&pair[0]), places.get(&pair[1]))
                && first.abs_diff(second) == run.period
            {
                wanted.insert(first % run.period, Some(Stack { axis, is_reversed: second < first }));
            }
        }
    }
    wanted
}

struct Builder<'a> {
    graph: &'a mut Graph,
    body: Graph,
    slots: Vec<Slot>,
}

impl Builder<'_> {
    /// A slot that the body passes on as it is, until it is given a new value.
    fn slot(&mut self, initial: TensorId) -> usize {
        let old = self.body.add(like(&self.graph.tensors[initial]));
        self.slots.push(Slot { initial, old, new: old });
        self.slots.len() - 1
    }

    /// Integers that start at `initial` and grow by `step` in each trip.
    fn counter(&mut self, initial: TensorId, step: &[i64]) -> TensorId {
        let slot = self.slot(initial);
        let old = self.slots[slot].old;
        let step =
            self.body.constant(Tensor::new(&self.body.shape(old), step.iter().map(|&size| size as i32).collect()));
        self.slots[slot].new = self.body.moved(Opcode::Add, &[old, step], &self.body.shape(old));
        old
    }

    fn constant(&mut self, tensor: TensorId) -> TensorId {
        let mut info = self.graph.tensors[tensor].clone();
        if let Quantization::Blocks { scales, .. } = &mut info.quantization {
            *scales = self.constant(*scales);
        }
        self.body.add(info)
    }

    /// Puts the operators of the first trip into the body, and returns their results.
    fn trip(&mut self, run: &Run, steps: &[Node]) -> Vec<TensorId> {
        let (mut results, mut outside, mut carried) = (Vec::new(), HashMap::new(), BTreeMap::new());
        for (node, sources) in steps.iter().zip(&run.sources) {
            let mut inputs = Vec::new();
            for (&input, source) in node.inputs.iter().zip(sources) {
                inputs.push(match source {
                    Source::Constant => self.constant(input),
                    Source::Moving(step) => self.counter(input, step),
                    Source::Local(offset) => results[*offset],
                    Source::Outside(_) => {
                        let slot = *outside.entry(input).or_insert_with(|| self.slot(input));
                        self.slots[slot].old
                    }
                    Source::Carried(offset) => {
                        let slot = *carried.entry(*offset).or_insert_with(|| self.slot(input));
                        self.slots[slot].old
                    }
                });
            }
            let output = self.body.add(like(&self.graph.tensors[node.output]));
            self.body.push(Node::new(node.operator.clone(), &inputs, output));
            results.push(output);
        }
        for (offset, slot) in carried {
            self.slots[slot].new = results[offset];
        }
        results
    }

    /// The slot that ends up with the `result` of every trip, or without a `stack` with that of the last.
    /// Each trip drops a part at one end and joins its own at the other, which the oldest runtimes can do.
    fn stack(&mut self, result: TensorId, stack: Option<Stack>, trips: usize) -> usize {
        if let Some(slot) = self.slots.iter().position(|slot| slot.new == result).filter(|_| stack.is_none()) {
            return slot;
        }
        let part = like(&self.body.tensors[result]);
        let mut shape = part.shape.clone();
        if let Some(Stack { axis, .. }) = stack {
            shape[axis] *= trips;
        }
        let zero = Tensor::zeros(part.scalar, &vec![1; shape.len()]);
        let (zero, sizes) = (self.graph.quantized_constant(zero, part.quantization), self.graph.integer_list(&shape));
        let empty = self.graph.moved(Opcode::BroadcastTo, &[zero, sizes], &shape);
        let slot = self.slot(empty);
        let Some(Stack { axis, is_reversed }) = stack else {
            self.slots[slot].new = result;
            return slot;
        };

        let (mut starts, mut kept_shape) = (vec![0; shape.len()], shape.clone());
        starts[axis] = if is_reversed { 0 } else { part.shape[axis] };
        kept_shape[axis] -= part.shape[axis];
        let kept = self.body.slice(self.slots[slot].old, &starts, &kept_shape, &vec![1; shape.len()]);
        let parts = if is_reversed { [result, kept] } else { [kept, result] };
        self.slots[slot].new = self.body.moved(Opcode::Concatenation.with(Options::Axis(axis)), &parts, &shape);
        slot
    }
}

/// Where the results of a run's operators are, once its loop has ended.
struct Results<'a> {
    run: &'a Run,
    /// Of each result within the run.
    places: HashMap<TensorId, usize>,
    /// By the offset of the operator.
    stacks: HashMap<usize, (Option<Stack>, TensorId)>,
}

impl Results<'_> {
    fn hand_over(&self, graph: &mut Graph, later: &mut [Node]) {
        for node in later {
            let joined_axis = match (node.operator.opcode, &node.operator.options) {
                (Opcode::Concatenation, &Options::Axis(axis)) => Some(axis),
                _ => None,
            };
            let neighbours = node
                .inputs
                .chunk_by(|&first, &second| joined_axis.is_some_and(|axis| self.are_neighbours(first, second, axis)));
            node.inputs = neighbours.map(|parts| self.read(graph, parts)).collect();
        }
        for position in 0..graph.outputs.len() {
            let returned = graph.outputs[position].tensor;
            if self.places.contains_key(&returned) {
                let found = self.read(graph, &[returned]);
                graph.outputs[position].tensor = graph.copy(found);
            }
        }
    }

    /// The stack that holds `tensor`, and which of its parts that is.
    fn part(&self, tensor: TensorId) -> Option<(Option<Stack>, TensorId, usize)> {
        let place = self.places.get(&tensor)?;
        let ((stack, whole), trip) = (self.stacks[&(place % self.run.period)], place / self.run.period);
        let is_reversed = stack.is_some_and(|stack| stack.is_reversed);
        Some((stack, whole, if is_reversed { self.run.trips - 1 - trip } else { trip }))
    }

    fn are_neighbours(&self, first: TensorId, second: TensorId, axis: usize) -> bool {
        let (Some((Some(stack), whole, part)), Some((_, other, next))) = (self.part(first), self.part(second)) else {
            return false;
        };
        stack.axis == axis && whole == other && next == part + 1
    }

    /// One tensor for `parts`, which are neighbours in a stack if there are several.
    fn read(&self, graph: &mut Graph, parts: &[TensorId]) -> TensorId {
        let Some((stack, whole, first)) = self.part(parts[0]) else { return parts[0] };
        let Some(Stack { axis, .. }) = stack else { return whole };
        let mut shape = graph.shape(parts[0]);
        let mut starts = vec![0; shape.len()];
        starts[axis] = first * shape[axis];
        shape[axis] *= parts.len();
        graph.slice(whole, &starts, &shape, &vec![1; shape.len()])
    }
}
