//! What lies between units and has an integer kernel: arithmetic, activation functions, pools, data movement.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Affine, Bounds, Masks, Tail, Unit, marks};
use crate::ir::{Attribute, Operation, Value};
use crate::model::Constants;
use crate::model::patterns::{self, Activation, Combiner, Pattern, Patterns, SIGMOID_RANGE, TANH_RANGE, combiner_of};
use crate::solve::Range;

/// The tensors that `--full-integer` quantizes.
#[derive(Clone, Debug, Default)]
pub struct Between {
    /// Tensors that must share one scale, by the ones among them that bring in new values.
    pub classes: Vec<Vec<Value>>,
    pub class_of: HashMap<Value, usize>,
    /// The values that are quantized where they are made.
    pub produced: HashSet<Value>,
    /// The first results of the operations, other than units, that read quantized operands.
    pub readers: HashSet<Value>,
    /// The results of kernels that have one range of their own.
    pub fixed_ranges: HashMap<Value, Range>,
    /// Beyond these, an activation function no longer tells its inputs apart.
    pub useful_ranges: HashMap<Value, Range>,
    /// The values within a norm, which need 16 bits.
    pub wide: HashSet<Value>,
    /// The classes that hold values of unlike size, and so need 16 bits too.
    pub mixed: HashSet<usize>,
    /// Those that only lead to a reciprocal root, whose kernel takes a zero.
    pub variances: HashSet<Value>,
    /// How many operations of each name still compute on float activations.
    pub still_float: BTreeMap<String, usize>,
}

/// What a concatenation does with the scales of its operands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Joining {
    /// They and the result have one.
    Shared,
    /// Each keeps its scale, and the result has one that covers them all.
    Apart,
    /// The same, with 16 bits for the result.
    Wide,
    /// Each keeps its scale, and the result is float.
    Float,
}

/// Decides for a concatenation, from its result and the sources of its operands.
type Joiner<'a> = dyn Fn(Value, &[Value]) -> Joining + 'a;

/// What one integer kernel does.
struct Kernel {
    inputs: Vec<Value>,
    output: Value,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The result holds values of the operands, so it keeps their scale.
    SameScale,
    /// The same, but the operands are too unlike to share one.
    Apart {
        is_wide: bool,
    },
    /// The result has a range of its own.
    Arithmetic,
    /// The same for a square or a sum within a norm, whose values span too much for 8 bits.
    Statistic,
    Fixed(Range),
}

impl Between {
    /// `units` are the ones whose activations are quantized, and the embeddings.
    pub fn find(constants: &Constants, units: &[&Unit]) -> Self {
        Self::find_with(constants, units, &|_, _| Joining::Shared)
    }

    pub fn find_with(constants: &Constants, units: &[&Unit], joining: &Joiner) -> Self {
        let index = constants.index;
        let operations = index.function.operations();
        let order = operations.iter().enumerate().flat_map(|(at, op)| op.results.iter().map(move |&value| (value, at)));
        let finder = Finder {
            constants,
            masks: Masks::find(index),
            patterns: Patterns::find(constants),
            order: order.collect(),
            units: units.iter().map(|unit| (unit.result, *unit)).collect(),
        };
        let (mut between, mut covered) = (Self::default(), HashSet::new());
        for op in operations.into_iter().filter(|op| !op.results.is_empty()) {
            let result = op.results[0];
            if covered.contains(&result) || finder.patterns.is_inside(result) || !finder.is_activation(result) {
                continue;
            }
            let output = if let Some(unit) = finder.units.get(&result) {
                for (_, value) in unit.activations() {
                    between.class(value);
                }
                finder.output_of(unit)
            } else if let Some(kernel) =
                finder.kernel_of(op, &between).and_then(|kernel| between.joined(op, kernel, joining))
            {
                between.add_kernel(&finder, op, &kernel);
                kernel.output
            } else {
                between.count_as_float(&finder, op);
                continue;
            };
            between.class(output);
            between.produced.insert(output);
            let next = |&value: &Value| index.only_reader(value).filter(|_| value != output).map(|op| op.results[0]);
            covered.extend(std::iter::successors(Some(result), next));
        }
        between
    }

    /// `kernel` as `joining` wants it, if it is a concatenation.
    fn joined(&self, op: &Operation, kernel: Kernel, joining: &Joiner) -> Option<Kernel> {
        if op.stablehlo() != "concatenate" || kernel.output != op.results[0] {
            return Some(kernel);
        }
        let kind = match joining(kernel.output, &self.sources_of(&kernel.inputs)) {
            Joining::Shared => Kind::SameScale,
            Joining::Apart => Kind::Apart { is_wide: false },
            Joining::Wide => Kind::Apart { is_wide: true },
            Joining::Float => return None,
        };
        Some(Kernel { kind, ..kernel })
    }

    fn sources_of(&self, values: &[Value]) -> Vec<Value> {
        let sources =
            |value: &Value| self.class_of.get(value).map_or(vec![*value], |&class| self.classes[class].clone());
        values.iter().flat_map(sources).collect()
    }

    fn add_kernel(&mut self, finder: &Finder, op: &Operation, kernel: &Kernel) {
        let Kernel { inputs, output, kind } = kernel;
        let classes: Vec<_> = inputs.iter().map(|&input| self.class(input)).collect();
        self.readers.insert(op.results[0]);
        let pattern = finder.patterns.ending_in(op.results[0]);
        self.readers.extend(pattern.iter().flat_map(|pattern| &pattern.inside));
        self.useful_ranges.extend(finder.useful_range(op, pattern));
        match kind {
            Kind::SameScale => self.join(&classes, *output),
            Kind::Apart { is_wide } => {
                self.class_of.insert(*output, self.classes.len());
                self.mixed.extend(is_wide.then_some(self.classes.len()));
                self.classes.push(self.sources_of(inputs));
            }
            Kind::Fixed(range) => _ = self.fixed_ranges.insert(*output, *range),
            Kind::Arithmetic | Kind::Statistic => {}
        }
        let follows_statistic = *kind == Kind::Statistic || inputs.iter().any(|input| self.wide.contains(input));
        if follows_statistic && !finder.leaves_the_norm(*output) {
            self.wide.insert(*output);
        }
        if op.stablehlo() == "rsqrt" {
            let source = |&value: &Value| {
                let op = finder.constants.index.definition(value)?;
                let mut activations = op.operands.iter().filter(|&&operand| finder.is_activation(operand));
                activations.next().copied().filter(|_| activations.next().is_none() && op.regions.is_empty())
            };
            self.variances.extend(std::iter::successors(Some(inputs[0]), source));
        }
    }

    fn count_as_float(&mut self, finder: &Finder, op: &Operation) {
        let computes = !op.is_data_movement() && op.quant().is_empty() && !marks::is_trip_boundary(op);
        if computes && finder.constants.index.ty(op.results[0]).rank() != Some(0) {
            let pattern = finder.patterns.ending_in(op.results[0]);
            let name = pattern.map_or(op.name.rsplit('.').next().unwrap_or(""), |pattern| pattern.kind.name());
            *self.still_float.entry(name.into()).or_default() += 1;
        }
    }

    fn class(&mut self, value: Value) -> usize {
        *self.class_of.entry(value).or_insert_with(|| {
            self.classes.push(vec![value]);
            self.classes.len() - 1
        })
    }

    fn join(&mut self, classes: &[usize], result: Value) {
        let first = classes[0];
        for &other in classes.iter().filter(|&&other| other != first) {
            let sources = std::mem::take(&mut self.classes[other]);
            self.classes[first].extend(sources);
            if self.mixed.remove(&other) {
                self.mixed.insert(first);
            }
            for class in self.class_of.values_mut().filter(|class| **class == other) {
                *class = first;
            }
        }
        self.class_of.insert(result, first);
    }
}

struct Finder<'a> {
    constants: &'a Constants<'a>,
    masks: Masks,
    patterns: Patterns,
    order: HashMap<Value, usize>,
    /// By their results.
    units: HashMap<Value, &'a Unit>,
}

impl Finder<'_> {
    fn is_activation(&self, value: Value) -> bool {
        self.constants.index.ty(value).is_float() && !self.constants.is_fixed(value)
    }

    fn is_unit(&self, op: &Operation) -> bool {
        op.results.first().is_some_and(|result| self.units.contains_key(result))
    }

    fn output_of(&self, unit: &Unit) -> Value {
        Tail::of(self.constants, unit).output
    }

    /// The kernel that starts with `op`, or that is the pattern which ends in it, if its inputs are integers.
    fn kernel_of(&self, op: &Operation, between: &Between) -> Option<Kernel> {
        let kernel = match self.patterns.ending_in(op.results[0]) {
            Some(pattern) => self.kernel_of_pattern(pattern)?,
            None => self.kernel_of_operation(op, between)?,
        };
        // A float step within an unknown activation function is the later operand, and a shortcut the earlier.
        let before_broadcasts = |value: Value| self.constants.index.source(value, Operation::is_broadcast);
        let latest = kernel.inputs.iter().max_by_key(|&&input| self.order.get(&before_broadcasts(input)))?;
        let is_integer = between.produced.contains(latest) || self.prepares_argument(op, &kernel);
        (is_integer && self.masks.sentinel(op.results[0]).is_none()).then_some(kernel)
    }

    fn kernel_of_pattern(&self, pattern: &Pattern) -> Option<Kernel> {
        let kind = match &pattern.kind {
            patterns::Kind::Activation(Activation::Elu) => return None,
            patterns::Kind::Activation(Activation::Sigmoid) | patterns::Kind::Softmax { .. } => {
                Kind::Fixed(SIGMOID_RANGE)
            }
            patterns::Kind::Activation(Activation::Tanh) => Kind::Fixed(TANH_RANGE),
            patterns::Kind::Activation(_) => Kind::Arithmetic,
            patterns::Kind::Mean { axes } => kind_of_sum(axes),
            patterns::Kind::Nearest { .. } | patterns::Kind::Bilinear(_) | patterns::Kind::Identity => Kind::SameScale,
        };
        Some(Kernel { inputs: vec![pattern.input], output: pattern.output, kind })
    }

    fn kernel_of_operation(&self, op: &Operation, between: &Between) -> Option<Kernel> {
        let (constants, result) = (self.constants, op.results[0]);
        if let Some(affine) = Affine::starting_at(constants, op) {
            let is_relu =
                !affine.has_scale() && !affine.has_shift() && affine.bounds == Bounds { lower: Some(0.0), upper: None };
            let kind = if is_relu { Kind::SameScale } else { Kind::Arithmetic };
            return Some(Kernel { inputs: vec![affine.input], output: affine.output, kind });
        }
        let inputs: Vec<_> = op.operands.iter().copied().filter(|&operand| self.is_activation(operand)).collect();
        let combiner = if op.stablehlo().starts_with("reduce") { combiner_of(constants, op) } else { None };
        let bounded = Bounds::following(constants, result).1;
        let (kind, output) = match (op.stablehlo(), combiner) {
            ("reduce_window", Some(Combiner::Maximum)) => (Kind::SameScale, result),
            ("reduce_window", Some(Combiner::Sum)) => {
                (Kind::Arithmetic, Tail::following(constants, result, Some(Vec::new())).output)
            }
            ("reduce", Some(Combiner::Maximum | Combiner::Minimum)) => (Kind::SameScale, result),
            ("reduce", Some(Combiner::Sum)) => {
                (kind_of_sum(&op.attribute("dimensions").and_then(Attribute::as_axes)?), bounded)
            }
            ("pad", _) if constants.uniform(op.operands[1]) == Some(0.0) => (Kind::SameScale, result),
            ("maximum" | "minimum", _) if inputs.len() == 2 => (Kind::SameScale, result),
            // One scale for boxes and scores would lose the scores, and an output can stay float.
            ("concatenate", _) if constants.index.readers(result).any(|reader| !reader.results.is_empty()) => {
                (Kind::SameScale, result)
            }
            ("add" | "subtract", _) if !self.may_add_mask(op, between) => (Kind::Arithmetic, bounded),
            ("multiply", _) if op.operands[0] == op.operands[1] => (Kind::Statistic, bounded),
            ("multiply" | "abs", _) => (Kind::Arithmetic, bounded),
            ("negate", _) => (Kind::Arithmetic, result),
            ("divide", _) if constants.is_fixed(op.operands[1]) => (Kind::Arithmetic, result),
            ("convert", _) if inputs.len() == 1 => (Kind::SameScale, result),
            _ if op.name == "chlo.square" => (Kind::Statistic, result),
            ("rsqrt", _) if between.wide.contains(&op.operands[0]) => (Kind::Arithmetic, result),
            _ if op.is_data_movement() => (Kind::SameScale, result),
            _ => return None,
        };
        let has_constant_part = op.stablehlo() == "concatenate" && inputs.len() < op.operands.len();
        (!has_constant_part).then_some(Kernel { inputs, output, kind })
    }

    /// A mask that the model is given holds sentinels which no analysis can see.
    fn may_add_mask(&self, op: &Operation, between: &Between) -> bool {
        let index = self.constants.index;
        let is_float = |&operand: &Value| self.is_activation(operand) && !between.produced.contains(&operand);
        let is_spread = |&operand: &Value| index.definition(operand).is_some_and(Operation::is_broadcast);
        let takes_maximum = |reader: &Operation| {
            reader.stablehlo() == "reduce" && combiner_of(self.constants, reader) == Some(Combiner::Maximum)
        };
        let mut floats = op.operands.iter().filter(|operand| is_float(operand));
        floats.any(|operand| is_spread(operand) || index.readers(op.results[0]).any(takes_maximum))
    }

    /// True for a step from an argument to the first units that does no harm to the argument's own 8 bits.
    fn prepares_argument(&self, op: &Operation, kernel: &Kernel) -> bool {
        let is_argument = |input: &Value| self.constants.index.function.arguments().contains(input);
        kernel.inputs.iter().all(is_argument) && self.leads_gently_to_units(op)
    }

    fn leads_gently_to_units(&self, op: &Operation) -> bool {
        /// Channels of an image differ by less. Columns of a table may differ by any factor.
        const WIDEST_SPREAD: f64 = 2.0;
        let Some(&result) = op.results.first() else { return false };
        let output = match Affine::starting_at(self.constants, op) {
            _ if self.is_unit(op) => return true,
            Some(affine) => {
                let sizes = affine.scale.iter().map(|factor| factor.abs());
                let spread = sizes.clone().fold(0.0, f64::max) / sizes.fold(f64::INFINITY, f64::min);
                let is_image = self.constants.index.ty(result).rank() >= Some(3);
                if affine.axis.is_some() && !(is_image && spread <= WIDEST_SPREAD) {
                    return false;
                }
                affine.output
            }
            None if op.is_data_movement() || matches!(op.stablehlo(), "pad" | "concatenate" | "reduce_window") => {
                result
            }
            None => return false,
        };
        self.constants.index.readers(output).all(|reader| self.leads_gently_to_units(reader))
    }

    /// True if a unit reads `value`, or the function returns it.
    fn leaves_the_norm(&self, value: Value) -> bool {
        self.constants.index.readers(value).any(|reader| {
            let passes_on = reader.is_data_movement() || matches!(reader.stablehlo(), "pad" | "concatenate");
            self.is_unit(reader) || reader.results.is_empty() || (passes_on && self.leaves_the_norm(reader.results[0]))
        })
    }

    /// Of the input of an activation function that nothing else reads.
    fn useful_range(&self, op: &Operation, pattern: Option<&Pattern>) -> Option<(Value, Range)> {
        if let Some(floor) = op.attribute(marks::FLOOR).and_then(Attribute::as_elements) {
            return Some((op.operands[0], Range { min: floor.data().number_at(0), max: f64::INFINITY }));
        }
        let pattern = pattern.filter(|pattern| pattern.owns_its_input(self.constants.index))?;
        let patterns::Kind::Activation(activation) = pattern.kind else { return None };
        Some((pattern.input, activation.useful_range()))
    }
}

/// A sum over an image is a pool.
fn kind_of_sum(axes: &[usize]) -> Kind {
    if axes.len() > 1 { Kind::Arithmetic } else { Kind::Statistic }
}
