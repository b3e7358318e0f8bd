//! Knows an activation function by its values, however an exporter spells it.

use std::collections::HashMap;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Kind, Pattern};
use crate::engine::Plan;
use crate::ir::{Block, Builder, Function, Module, Operation, Scalar, Tensor, Type, Value, Values};
use crate::model::Constants;
use crate::solve::Range;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Activation {
    Sigmoid,
    Tanh,
    Silu,
    HardSwish,
    Elu,
    Gelu { is_approximate: bool },
    LeakyRelu { slope: f32 },
}

impl Activation {
    /// Beyond this, the function stays within 0.002 of its value at the end.
    pub fn useful_range(self) -> Range {
        let (min, max) = match self {
            Self::Sigmoid => (-6.5, 6.5),
            Self::Tanh => (-3.5, 3.5),
            Self::Silu => (-8.5, f64::INFINITY),
            Self::HardSwish => (-3.05, f64::INFINITY),
            Self::Gelu { .. } => (-3.5, f64::INFINITY),
            Self::Elu | Self::LeakyRelu { .. } => (f64::NEG_INFINITY, f64::INFINITY),
        };
        Range { min, max }
    }

    fn at(self, x: f64) -> f64 {
        let sigmoid = 1.0 / (1.0 + libm::exp(-x));
        match self {
            Self::Sigmoid => sigmoid,
            Self::Tanh => libm::tanh(x),
            Self::Silu => x * sigmoid,
            Self::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Self::Elu if x < 0.0 => libm::expm1(x),
            Self::Gelu { is_approximate: false } => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::Gelu { is_approximate: true } => {
                0.5 * x * (1.0 + libm::tanh(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x.powi(3))))
            }
            Self::LeakyRelu { slope } if x < 0.0 => x * f64::from(slope),
            Self::Elu | Self::LeakyRelu { .. } => x,
        }
    }

    /// The one that gives `values` at `points`, of which the first is -1.
    fn with_values(points: &[f32], values: &[f32]) -> Option<Self> {
        /// A tenth of what the two GELUs differ by.
        const TOLERANCE: f64 = 5e-5;
        let slope = -values[0];
        let mut known = vec![Self::Sigmoid, Self::Tanh, Self::Silu, Self::HardSwish, Self::Elu];
        known.extend([false, true].map(|is_approximate| Self::Gelu { is_approximate }));
        known.extend((0.0..1.0).contains(&slope).then_some(Self::LeakyRelu { slope }));
        known.into_iter().find(|activation| {
            points.iter().zip(values).all(|(&point, &value)| {
                let exact = activation.at(point.into());
                // Some spellings overflow far out.
                (value.is_nan() && point.abs() > 50.0)
                    || (exact - f64::from(value)).abs() <= TOLERANCE * exact.abs().max(1.0)
            })
        })
    }
}

/// Dense where the functions bend, far enough out to show a clamp, and on both sides of each threshold in `operations`.
fn probe_points(constants: &Constants, operations: &[&Operation]) -> Vec<f32> {
    let mut sizes: Vec<_> = (1..=64).map(|step| step as f32 / 8.0).chain([12.0, 20.0, 40.0, 1e3, 1e6]).collect();
    sizes.extend((4..14).map(|halvings| 0.5f32.powi(halvings)));
    for op in operations.iter().filter(|op| op.stablehlo() == "compare") {
        let thresholds = op
            .operands
            .iter()
            .filter_map(|&operand| constants.index.splat(operand))
            .filter(|number| number.is_normal());
        sizes.extend(thresholds.flat_map(|threshold| [0.999, 1.001].map(|side| side * threshold as f32)));
    }
    [-1.0, 0.0].into_iter().chain(sizes.into_iter().flat_map(|size| [size, -size])).collect()
}

/// The activation functions of `input`, the longest first.
pub fn of(constants: &Constants, input: Value) -> Vec<Pattern> {
    let operations = pointwise_from(constants, input);
    if operations.iter().all(|op| is_affine_or_bound(constants, op)) {
        return Vec::new();
    }
    // A lone factor or bound in front belongs to what gives `input`, as a bias or a ReLU does.
    if constants.index.only_reader(input).is_some_and(|op| is_affine_or_bound(constants, op)) {
        return Vec::new();
    }
    let points = probe_points(constants, &operations);
    let results = evaluate(constants, input, &operations, &points).unwrap_or_default();
    let mut patterns = Vec::new();
    for (op, values) in operations.iter().zip(results).rev() {
        if values.scalar().is_float()
            && !is_bound_on(constants, op, input)
            && let Some(activation) = Activation::with_values(&points, values.data())
        {
            patterns.extend(Pattern::between(constants, Kind::Activation(activation), input, op.results[0]));
        }
    }
    patterns
}

fn is_affine_or_bound(constants: &Constants, op: &Operation) -> bool {
    let varying = op.operands.iter().filter(|&&operand| !constants.is_fixed(operand)).count();
    varying == 1
        && matches!(
            op.stablehlo(),
            "add" | "subtract" | "multiply" | "divide" | "maximum" | "minimum" | "clamp" | "convert"
        )
}

/// A plain ReLU is no pattern.
fn is_bound_on(constants: &Constants, op: &Operation, input: Value) -> bool {
    is_affine_or_bound(constants, op) && op.operands.contains(&input)
}

const POINTWISE: &str = "abs add and clamp compare convert divide exponential exponential_minus_one log log_plus_one logistic \
    maximum minimum multiply negate not or power rsqrt select sign sqrt subtract tanh";

/// True for the operations on single elements that activation functions are made of.
pub fn is_pointwise_stablehlo(op: &Operation) -> bool {
    POINTWISE.split_whitespace().any(|name| name == op.stablehlo())
}

fn is_pointwise(op: &Operation) -> bool {
    is_pointwise_stablehlo(op) || matches!(&*op.name, "chlo.erf" | "chlo.erfc" | "chlo.square")
}

/// The operations that compute each element from that of `input` and from single numbers, each after its operands.
fn pointwise_from<'a>(constants: &Constants<'a>, input: Value) -> Vec<&'a Operation> {
    /// The longest spelling, `erfc` as polynomials, has about a hundred.
    const MOST_OPERATIONS: usize = 256;
    let index = constants.index;
    let (mut operations, mut reached) = (Vec::new(), vec![input]);
    let mut next = 0;
    while next < reached.len() && operations.len() < MOST_OPERATIONS {
        for op in index.readers(reached[next]) {
            let is_known = |operand: &Value| {
                reached.contains(operand) || index.splat(*operand).is_some() || is_computed_number(constants, *operand)
            };
            if is_pointwise(op) && !reached.contains(&op.results[0]) && op.operands.iter().all(is_known) {
                reached.push(op.results[0]);
                operations.push(op);
            }
        }
        next += 1;
    }
    operations
}

/// As `sqrt(0.5)` is. Whether a whole tensor is uniform would take a pass over it.
fn is_computed_number(constants: &Constants, value: Value) -> bool {
    let source = constants.index.source(value, Operation::is_broadcast);
    constants.is_plain(source) && constants.index.ty(source).element_count() == Some(1)
}

/// The result of each of `operations` where `input` is `points`.
fn evaluate(constants: &Constants, input: Value, operations: &[&Operation], points: &[f32]) -> Option<Vec<Tensor>> {
    let type_for = |value: Value| {
        let scalar = constants.index.ty(value).scalar()?;
        Some(Type::tensor(&[points.len()], if scalar.is_float() { Scalar::F32 } else { scalar }))
    };
    let mut values = Values::default();
    let argument = values.add(type_for(input)?);
    let (mut builder, mut twins) = (Builder::new(&mut values), HashMap::from([(input, argument)]));
    for op in operations {
        let mut operands = Vec::new();
        for &operand in &op.operands {
            operands.push(match twins.get(&operand) {
                Some(&twin) => twin,
                None => {
                    let number = builder.scalar(type_for(operand)?.scalar()?, constants.uniform(operand)?);
                    builder.broadcast(number, &[], &[points.len()])
                }
            });
        }
        let result = builder.values.add(type_for(op.results[0])?);
        builder.push(Operation { operands, results: vec![result], ..(*op).clone() });
        twins.insert(op.results[0], result);
    }
    let results: Vec<_> = operations.iter().map(|op| twins[&op.results[0]]).collect();
    builder.push(Operation::new("func.return", &results, &[]));
    let function = Function::new("probe", Block::new(vec![argument], builder.finish()), values);
    Plan::new(&Module::default(), &function, &[]).ok()?.run(&[Tensor::new(&[points.len()], points.to_vec())]).ok()
}
