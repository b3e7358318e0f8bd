//! What lies between units and has an integer kernel: arithmetic, activation functions, pools, data movement.

mod classes;
mod kernels;

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Geometry, Tail, Unit, decoding_values, marks};
use crate::ir::{Operation, Value};
use crate::model::Constants;
use crate::solve::Range;
pub use classes::ScaleClass;
use classes::ScaleClasses;
use kernels::{Kernel, KernelFinder, Kind};

/// Which tensors get casts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IntegerScope {
    /// The operands of units.
    #[default]
    Units,
    /// Also the results of convolutions, and what leads from them to other units in bytes. Norms and attention stay float.
    Convolutions,
    /// All that has an integer kernel: `--full-integer`.
    Everything,
}

/// The tensors that are quantized beyond the operands of units.
#[derive(Clone, Debug, Default)]
pub struct Between {
    pub classes: ScaleClasses,
    /// The values that are quantized where they are made.
    pub produced: HashSet<Value>,
    /// The first results of the operations, other than units, that read quantized operands.
    pub readers: HashSet<Value>,
    /// How many operations of each name still compute on float activations.
    pub still_float: BTreeMap<String, usize>,
    hints: HashMap<Value, RangeHints>,
    /// In program order.
    kernels: Vec<Kernel>,
    pub scope: IntegerScope,
}

/// What the kernels around a tensor say about its range.
#[derive(Clone, Copy, Debug, Default)]
pub struct RangeHints {
    /// The one range that its kernel can give.
    pub fixed: Option<Range>,
    /// Beyond this, the activation function that reads it no longer tells its values apart.
    pub useful: Option<Range>,
    /// Values within a norm need 16 bits.
    pub is_in_norm: bool,
    /// It only leads to a reciprocal root, whose kernel takes a zero.
    pub is_variance: bool,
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

impl Between {
    /// `units` are the ones whose activations are quantized, and the embeddings.
    pub fn find(constants: &Constants, units: &[&Unit], scope: IntegerScope) -> Self {
        Self::find_with(constants, units, scope, &|_, _| Joining::Shared)
    }

    pub fn find_with(constants: &Constants, units: &[&Unit], scope: IntegerScope, joining: &Joiner) -> Self {
        let finder = KernelFinder::new(constants, units, scope);
        if scope == IntegerScope::Everything {
            return Self::trace(&finder, joining, &|_| true);
        }
        // Codes that only lead back to floats would lose accuracy for nothing.
        let mut wanted: HashSet<_> = units.iter().flat_map(|unit| unit.activations()).map(|(_, input)| input).collect();
        for kernel in Self::trace(&finder, joining, &|_| true).kernels.iter().rev() {
            if wanted.contains(&kernel.output) {
                wanted.extend(&kernel.inputs);
            }
        }
        // A convolution is fast only if it gives codes. The last ones do without, and one on patches is a small dot.
        let decoding = decoding_values(constants.index.function, |op| finder.is_unit(op));
        let is_fast_with_codes = |unit: &&&Unit| !decoding.contains(&unit.result) && !reads_patches(unit);
        wanted.extend(units.iter().filter(is_fast_with_codes).map(|unit| Tail::of(constants, unit).output));
        Self::trace(&finder, joining, &|output| wanted.contains(&output))
    }

    /// Follows the codes through the kernels whose results `is_wanted` accepts.
    fn trace(finder: &KernelFinder, joining: &Joiner, is_wanted: &dyn Fn(Value) -> bool) -> Self {
        let (constants, index, scope) = (finder.constants, finder.constants.index, finder.scope);
        // `covered` holds the results of operations that an earlier kernel does too.
        let (mut between, mut covered) = (Self { scope, ..Self::default() }, HashSet::new());
        for op in index.function.operations().into_iter().filter(|op| !op.results.is_empty()) {
            let result = op.results[0];
            if covered.contains(&result) || finder.patterns.is_inside(result) || !finder.is_activation(result) {
                continue;
            }
            let output = if let Some(unit) = finder.units.get(&result) {
                if scope == IntegerScope::Convolutions && !matches!(unit.geometry, Geometry::Convolution(_)) {
                    continue;
                }
                for (_, value) in unit.activations() {
                    between.classes.insert(value);
                }
                let Some(output) = Some(Tail::of(constants, unit).output).filter(|&output| is_wanted(output)) else {
                    continue;
                };
                output
            } else if let Some(kernel) =
                finder.kernel_of(op, &between).and_then(|kernel| between.joined(op, kernel, joining))
                && is_wanted(kernel.output)
            {
                between.add_kernel(finder, op, &kernel);
                kernel.output
            } else {
                between.count_as_float(finder, op);
                continue;
            };
            between.classes.insert(output);
            between.produced.insert(output);
            let next = |&value: &Value| index.only_reader(value).filter(|_| value != output).map(|op| op.results[0]);
            covered.extend(std::iter::successors(Some(result), next));
        }
        between
    }

    pub fn hints(&self, value: Value) -> RangeHints {
        self.hints.get(&value).copied().unwrap_or_default()
    }

    fn hints_mut(&mut self, value: Value) -> &mut RangeHints {
        self.hints.entry(value).or_default()
    }

    /// `kernel` as `joining` wants it, if it is a concatenation.
    fn joined(&self, op: &Operation, kernel: Kernel, joining: &Joiner) -> Option<Kernel> {
        if op.stablehlo() != "concatenate" || kernel.output != op.results[0] {
            return Some(kernel);
        }
        let kind = match joining(kernel.output, &self.classes.sources_of(&kernel.inputs)) {
            Joining::Shared => Kind::SameScale,
            Joining::Apart => Kind::Apart { is_wide: false },
            Joining::Wide => Kind::Apart { is_wide: true },
            Joining::Float => return None,
        };
        Some(Kernel { kind, ..kernel })
    }

    fn add_kernel(&mut self, finder: &KernelFinder, op: &Operation, kernel: &Kernel) {
        let Kernel { inputs, output, kind } = kernel;
        let classes: Vec<_> = inputs.iter().map(|&input| self.classes.insert(input)).collect();
        self.readers.insert(op.results[0]);
        self.kernels.push(kernel.clone());
        let pattern = finder.patterns.ending_in(op.results[0]);
        self.readers.extend(pattern.iter().flat_map(|pattern| &pattern.inside));
        if let Some((input, range)) = finder.useful_range(op, pattern) {
            self.hints_mut(input).useful = Some(range);
        }
        match *kind {
            Kind::SameScale => self.classes.unite(&classes, *output),
            Kind::Apart { is_wide } => {
                self.classes.add(*output, ScaleClass { sources: self.classes.sources_of(inputs), is_mixed: is_wide });
            }
            Kind::Fixed(range) => self.hints_mut(*output).fixed = Some(range),
            Kind::Arithmetic | Kind::Statistic => {}
        }
        let follows_statistic = *kind == Kind::Statistic || inputs.iter().any(|&input| self.hints(input).is_in_norm);
        if follows_statistic && !finder.leaves_the_norm(*output) {
            self.hints_mut(*output).is_in_norm = true;
        }
        if op.stablehlo() == "rsqrt" {
            let only_input = |&value: &Value| {
                let op = finder.constants.index.definition(value)?;
                let mut activations = op.operands.iter().filter(|&&operand| finder.is_activation(operand));
                activations.next().copied().filter(|_| activations.next().is_none() && op.regions.is_empty())
            };
            for variance in std::iter::successors(Some(inputs[0]), only_input) {
                self.hints_mut(variance).is_variance = true;
            }
        }
    }

    fn count_as_float(&mut self, finder: &KernelFinder, op: &Operation) {
        let computes = !op.is_data_movement() && op.quant().is_empty() && !marks::is_trip_boundary(op);
        if computes && finder.constants.index.ty(op.results[0]).rank() != Some(0) {
            let pattern = finder.patterns.ending_in(op.results[0]);
            let name = pattern.map_or(op.name.rsplit('.').next().unwrap_or(""), |pattern| pattern.kind.name());
            *self.still_float.entry(name.into()).or_default() += 1;
        }
    }
}

/// Whether it is a convolution whose windows lie side by side, as the first layer of a vision transformer is.
fn reads_patches(unit: &Unit) -> bool {
    let (Geometry::Convolution(convolution), Some(kernel)) =
        (&unit.geometry, unit.operands.get(1).and_then(|kernel| kernel.ty.shape()))
    else {
        return false;
    };
    let sizes = convolution.dimensions.kernel_spatial.iter().map(|&axis| kernel[axis]);
    convolution.feature_groups == 1 && sizes.zip(&convolution.strides).all(|(size, &stride)| size > 1 && size == stride)
}
