//! Finds the tensors whose channels have to share their factors.

use std::collections::HashMap;

use crate::ir::{Attribute, Operation, Value, WindowAxis};
use crate::model::Constants;
use crate::model::patterns::{Activation, Combiner, Kind, Pattern, Patterns, combiner_of};
use crate::model::units::{Geometry, Tail, Unit};

/// A value with the axis of its channels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub value: Value,
    pub axis: usize,
}

/// Tensors that are linked by operations through which a factor on a channel passes unchanged.
#[derive(Default)]
pub struct Group<'a> {
    pub values: Vec<Value>,
    pub producers: Vec<&'a Unit>,
    /// Each with its input.
    pub consumers: Vec<(&'a Unit, Member)>,
    /// The results of additions of a constant, which needs the factors too.
    pub biases: Vec<Member>,
    /// Activation functions of the form `x * gate(x)`, each with the axis of its channels.
    pub gated: Vec<(Pattern, usize)>,
    /// Something reads a member that can neither pass a factor on nor undo it.
    is_frozen: bool,
}

pub fn find<'a>(constants: &Constants, units: &[&'a Unit]) -> Vec<Group<'a>> {
    let mut finder = Finder { constants, groups: Vec::new(), members: HashMap::new() };
    let (patterns, units) = (Patterns::find(constants), units.iter().map(|unit| (unit.result, *unit)));
    let units: HashMap<_, _> = units.collect();
    for op in &constants.index.function.body().operations {
        let result = op.results.first();
        let activation = result
            .and_then(|&result| patterns.ending_in(result))
            .filter(|pattern| matches!(pattern.kind, Kind::Activation(_)));
        if let Some(unit) = result.and_then(|result| units.get(result)) {
            finder.visit_unit(unit);
        } else if let Some(pattern) = activation {
            finder.visit_activation(pattern);
        } else if !result.is_some_and(|&result| patterns.is_inside_activation(result)) {
            finder.visit(op);
        }
    }
    for (&value, &(group, _)) in &finder.members {
        finder.groups[group].values.push(value);
    }
    finder.groups.retain(|group| !group.is_frozen && !group.consumers.is_empty());
    finder.groups
}

struct Finder<'a, 'c> {
    constants: &'c Constants<'c>,
    groups: Vec<Group<'a>>,
    /// The group of each value, and the axis of its channels.
    members: HashMap<Value, (usize, usize)>,
}

impl<'a> Finder<'a, '_> {
    fn freeze(&mut self, value: Value) {
        if let Some(&(group, _)) = self.members.get(&value) {
            self.groups[group].is_frozen = true;
        }
    }

    fn visit_unit(&mut self, unit: &'a Unit) {
        let input = unit.operands[0].value;
        let summed = match &unit.geometry {
            Geometry::Convolution(convolution) => vec![convolution.dimensions.input_feature],
            Geometry::Dot(dot) => dot.contracting[0].clone(),
            Geometry::Gather(_) => Vec::new(),
        };
        match self.members.get(&input) {
            Some(&(group, axis)) if summed == [axis] => {
                self.groups[group].consumers.push((unit, Member { value: input, axis }))
            }
            _ => self.freeze(input),
        }
        if let [axis] = unit.result_channels(1)[..] {
            self.members.insert(unit.result, (self.groups.len(), axis));
            self.groups.push(Group { producers: vec![unit], ..Group::default() });
        }
    }

    fn visit_activation(&mut self, pattern: &Pattern) {
        let Some(&(group, axis)) = self.members.get(&pattern.input) else { return };
        match pattern.kind {
            Kind::Activation(Activation::LeakyRelu { .. }) => {}
            Kind::Activation(Activation::HardSwish | Activation::Silu) => {
                self.groups[group].gated.push((pattern.clone(), axis))
            }
            _ => return self.freeze(pattern.input),
        }
        self.members.insert(pattern.output, (group, axis));
    }

    fn visit(&mut self, op: &Operation) {
        let carriers = self.carriers(op);
        let mut read = Vec::new();
        op.each_use(&mut |value| read.push(value));
        let reads_only_shape = op.stablehlo() == "get_dimension_size";
        for value in read.into_iter().filter(|value| !reads_only_shape && !carriers.contains(value)) {
            self.freeze(value);
        }
        let Some(&(group, axis)) = carriers.first().map(|first| &self.members[first]) else { return };
        let Some(result_axis) = self.axis_after(op, carriers[0], axis) else { return self.freeze(carriers[0]) };
        for carrier in &carriers[1..] {
            self.merge(group, self.members[carrier].0);
        }
        if op.stablehlo() == "add" && carriers.len() == 1 {
            self.groups[group].biases.push(Member { value: op.results[0], axis });
        }
        self.members.insert(op.results[0], (group, result_axis));
    }

    /// The operands whose factors would reach the result of `op`. They are members, with one axis of channels.
    fn carriers(&self, op: &Operation) -> Vec<Value> {
        let (constants, index) = (self.constants, self.constants.index);
        let axis_of = |value: Value| self.members.get(&value).map(|&(_, axis)| axis);
        let is_zero = |value: Value| constants.uniform(value) == Some(0.0);
        let is_spread = |value: Value| index.definition(value).is_some_and(Operation::is_broadcast);
        let is_bias =
            |sum: Value, bias: Value| axis_of(sum).is_some_and(|axis| constants.per_channel(bias, &[axis]).is_some());
        let carriers = match (op.stablehlo(), &op.operands[..]) {
            ("add" | "subtract" | "maximum", &[a, b]) if axis_of(a).is_some() && axis_of(a) == axis_of(b) => vec![a, b],
            ("add", &[a, b]) if is_bias(a, b) => vec![a],
            ("maximum", &[a, b] | &[b, a]) if is_zero(b) => vec![a],
            // The other is a number, or the gate of a squeeze-and-excite block.
            ("multiply", &[a, b] | &[b, a])
                if a != b && (is_spread(b) || constants.is_fixed(b)) && axis_of(a).is_some() =>
            {
                vec![a]
            }
            ("divide", &[a, b]) if constants.is_fixed(b) => vec![a],
            ("pad", &[a, filler]) if is_zero(filler) => vec![a],
            ("reduce" | "reduce_window", &[a, _])
                if matches!(combiner_of(constants, op), Some(Combiner::Sum | Combiner::Maximum)) =>
            {
                vec![a]
            }
            ("reshape" | "transpose" | "broadcast_in_dim" | "slice", &[a]) => vec![a],
            _ => Vec::new(),
        };
        carriers.into_iter().filter(|&carrier| axis_of(carrier).is_some()).collect()
    }

    /// Where `op` puts the channels that `input` has along `axis`, if it keeps them apart and in order.
    fn axis_after(&self, op: &Operation, input: Value, axis: usize) -> Option<usize> {
        let (before, after) = (self.constants.index.ty(input).dims()?, self.constants.index.ty(op.results[0]).dims()?);
        let axes = |name: &str| op.attribute(name).and_then(Attribute::as_axes);
        let moved = match op.stablehlo() {
            "transpose" => axes("permutation")?.iter().position(|&other| other == axis)?,
            "broadcast_in_dim" => axes("broadcast_dimensions")?[axis],
            "reduce" => {
                let reduced = axes("dimensions").filter(|reduced| !reduced.contains(&axis))?;
                axis - reduced.iter().filter(|&&other| other < axis).count()
            }
            "reduce_window" => Some(axis).filter(|_| {
                WindowAxis::of(op).is_ok_and(|axes| axes[axis].size == 1 && axes[axis].padding == [0, 0])
            })?,
            "pad" => Some(axis).filter(|_| {
                op.attribute("edge_padding_low").and_then(Attribute::as_integers).is_some_and(|low| low[axis] == 0)
            })?,
            "reshape" => {
                let inner =
                    |dims: &[Option<usize>], axis: usize| dims[axis + 1..].iter().copied().product::<Option<usize>>();
                (0..after.len()).find(|&other| {
                    after[other] == before[axis]
                        && inner(after, other) == inner(before, axis)
                        && inner(after, other).is_some()
                })?
            }
            _ => axis,
        };
        (after[moved] == before[axis]).then_some(moved)
    }

    fn merge(&mut self, into: usize, from: usize) {
        if into == from {
            return;
        }
        let other = std::mem::take(&mut self.groups[from]);
        let group = &mut self.groups[into];
        group.producers.extend(other.producers);
        group.consumers.extend(other.consumers);
        group.biases.extend(other.biases);
        group.gated.extend(other.gated);
        group.is_frozen |= other.is_frozen;
        for (group, _) in self.members.values_mut().filter(|(group, _)| *group == from) {
            *group = into;
        }
    }
}

impl Group<'_> {
    /// The members that get a cast, each with the value below which nothing reads a difference.
    pub fn rounded(&self, constants: &Constants) -> Vec<(Member, f32)> {
        let mut members = Vec::new();
        for unit in &self.producers {
            let tail = Tail::of(constants, unit);
            members.push(Member { value: tail.output, axis: tail.output_axes[0] });
        }
        for (_, input) in &self.consumers {
            if !members.contains(input) {
                members.push(*input);
            }
        }
        let floor_of = |member: Member| {
            let gated = self.gated.iter().find(|(pattern, _)| pattern.input == member.value);
            gated.and_then(|(pattern, _)| floor_of(constants, pattern)).unwrap_or(f32::NEG_INFINITY)
        };
        members.into_iter().map(|member| (member, floor_of(member))).collect()
    }
}

/// The input below which a gated activation is zero, if nothing else reads that input.
pub fn floor_of(constants: &Constants, pattern: &Pattern) -> Option<f32> {
    let Kind::Activation(activation) = pattern.kind else { return None };
    pattern.owns_its_input(constants.index).then(|| activation.useful_range().min as f32)
}

/// The input channel that each weight of a folded `unit` reads, in the order of the weights.
pub fn channels_read(unit: &Unit, shape: &[usize]) -> impl Iterator<Item = usize> + use<> {
    let (depth, outputs, groups) = match &unit.geometry {
        Geometry::Convolution(convolution) => {
            (shape[shape.len() - 2], shape[shape.len() - 1], convolution.feature_groups)
        }
        _ => (shape[0], shape[1..].iter().product(), 1),
    };
    (0..shape.iter().product()).map(move |at: usize| at % outputs / (outputs / groups) * depth + at / outputs % depth)
}
