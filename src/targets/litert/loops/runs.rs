//! Finds the runs of operators that repeat, and how each trip reads the one before it.

use std::collections::HashMap;

use super::FEWEST_TRIPS;
use crate::targets::raise::graph::{Graph, Node, Quantization, TensorId};
use crate::targets::raise::operator::Opcode;

/// `trips` times the same `period` operators.
pub struct Run {
    pub start: usize,
    pub period: usize,
    pub trips: usize,
    /// For each operator of a trip, where each of its inputs comes from.
    pub sources: Vec<Vec<Source>>,
}

impl Run {
    pub fn end(&self) -> usize {
        self.start + self.period * self.trips
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The same numbers in every trip.
    Constant,
    /// The place of a slice, which moves by so much from trip to trip.
    Moving(Vec<i64>),
    /// One tensor from ahead of the run.
    Outside(TensorId),
    /// The output of the operator at this offset in the same trip.
    Local(usize),
    /// The same in the trip before.
    Carried(usize),
}

pub fn first(graph: &Graph, nodes: &[Node]) -> Option<Run> {
    let positions = nodes.iter().enumerate().map(|(position, node)| (node.output, position)).collect();
    let finder = Finder { graph, nodes, kinds: kinds_of(graph, nodes), positions };
    let (mut periods, mut next_of_kind) = (vec![None; nodes.len()], HashMap::new());
    for (position, kind) in finder.kinds.iter().enumerate().rev() {
        periods[position] = next_of_kind.insert(kind, position).map(|next| next - position);
    }
    (0..nodes.len()).find_map(|start| finder.run_at(start, periods[start]?))
}

/// The input that says where a slice is read or written.
fn place_of_slice(node: &Node) -> Option<usize> {
    match node.operator.opcode {
        Opcode::Slice => Some(1),
        Opcode::DynamicUpdateSlice => Some(2),
        _ => None,
    }
}

/// A hash for each operator, which is the same for those that do the same to tensors of the same types.
fn kinds_of(graph: &Graph, nodes: &[Node]) -> Vec<u128> {
    let hash = xxhash_rust::xxh3::xxh3_128;
    let contents = |tensor: TensorId| graph.data(tensor).map(|data| hash(data.data()));
    let type_of = |tensor: TensorId| {
        let info = &graph.tensors[tensor];
        let scales = match &info.quantization {
            Quantization::Channels { axis, scales } => format!("{axis} {}", hash(bytemuck::cast_slice(scales))),
            Quantization::Blocks { size, scales } => format!("{size} {:?}", contents(*scales)),
            other => format!("{other:?}"),
        };
        format!("{:?} {} {scales}", info.shape, info.scalar)
    };
    let kind_of = |node: &Node| {
        let mut text = format!("{:?} {}", node.operator, type_of(node.output));
        for (position, &input) in node.inputs.iter().enumerate() {
            let contents = contents(input).map(|hash| if place_of_slice(node) == Some(position) { 0 } else { hash });
            text += &format!(", {} {contents:?}", type_of(input));
        }
        hash(text.as_bytes())
    };
    nodes.iter().map(kind_of).collect()
}

struct Finder<'a> {
    graph: &'a Graph,
    nodes: &'a [Node],
    kinds: Vec<u128>,
    /// Of the operator that gives each tensor.
    positions: HashMap<TensorId, usize>,
}

impl Finder<'_> {
    fn run_at(&self, start: usize, period: usize) -> Option<Run> {
        let kinds_in = |trip: usize| self.kinds.get(start + trip * period..start + (trip + 1) * period);
        if (1..FEWEST_TRIPS).any(|trip| kinds_in(trip) != kinds_in(0)) {
            return None;
        }
        let sources = self.sources_in(start, period, 1)?;
        let repeats = |&trip: &usize| {
            kinds_in(trip) == kinds_in(0) && self.sources_in(start, period, trip).as_ref() == Some(&sources)
        };
        let trips = 2 + (2..).take_while(repeats).count();
        let run = Run { start, period, trips, sources };
        let is_recurrent = run.sources.iter().flatten().any(|source| matches!(source, Source::Carried(_)));
        // The results of the trips are stacked along an axis.
        let has_axes =
            self.nodes[start..start + period].iter().all(|node| !self.graph.tensors[node.output].shape.is_empty());
        (trips >= FEWEST_TRIPS && is_recurrent && has_axes && self.starts_alike(&run)).then_some(run)
    }

    /// `None` if the trip, which is not the first, reads further back than the one before it.
    fn sources_in(&self, start: usize, period: usize, trip: usize) -> Option<Vec<Vec<Source>>> {
        let first = start + trip * period;
        let source_of = |position: usize, side: usize| {
            let (node, earlier) = (&self.nodes[position], &self.nodes[position - period]);
            let input = node.inputs[side];
            if let Some(data) = self.graph.data(input) {
                if place_of_slice(node) != Some(side) {
                    return Some(Source::Constant);
                }
                let before = self.graph.data(earlier.inputs[side])?;
                let step: Vec<_> = data.integers().zip(before.integers()).map(|(now, before)| now - before).collect();
                return Some(if step.iter().all(|&size| size == 0) { Source::Constant } else { Source::Moving(step) });
            }
            match self.positions.get(&input) {
                Some(&made) if made >= first => Some(Source::Local(made - first)),
                Some(&made) if made + period >= first => Some(Source::Carried(made + period - first)),
                Some(&made) if made >= start => None,
                _ => Some(Source::Outside(input)),
            }
        };
        let sources_of =
            |position: usize| (0..self.nodes[position].inputs.len()).map(|side| source_of(position, side)).collect();
        (first..first + period).map(sources_of).collect()
    }

    /// True if the first trip reads as the others do, with one tensor from outside for each that is carried.
    fn starts_alike(&self, run: &Run) -> bool {
        let mut initial = HashMap::new();
        self.nodes[run.start..].iter().zip(&run.sources).all(|(node, sources)| {
            node.inputs.iter().zip(sources).all(|(input, source)| {
                let offset = self.positions.get(input).and_then(|made| made.checked_sub(run.start));
                match source {
                    Source::Constant | Source::Moving(_) => true,
                    Source::Outside(tensor) => input == tensor,
                    Source::Local(wanted) => offset == Some(*wanted),
                    Source::Carried(from) => offset.is_none() && *initial.entry(*from).or_insert(input) == input,
                }
            })
        })
    }
}
