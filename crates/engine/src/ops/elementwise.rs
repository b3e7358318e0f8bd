//! Elementwise operations: their plain meaning on every type, and their vector instructions.

use num_complex::Complex64;

use super::functions::{Function, widened};
use crate::kernels::chain::{Chain, Link};
use crate::kernels::lanes::{self, Comparison, Lane};
use crate::kernels::simd::Level;
use crate::number::{Number, integer_range};
use crate::view::View;
use quantize_base::error::{Result, bail};
use quantize_base::limits::check_size;
use quantize_ir::{Attribute, FloatKind, Operation, Scalar, Tensor};

#[derive(Clone, Copy)]
pub enum Formula {
    Function(&'static Function),
    Compare {
        comparison: Comparison,
        total_order: bool,
    },
    Select,
    Clamp,
    /// `a * b + c`, rounded once.
    FusedMultiplyAdd,
    Convert,
    NextAfter,
    ReducePrecision {
        exponent: i64,
        mantissa: i64,
    },
    /// Of an `f32` value, zero point and scale, within these codes.
    Quantize(i64, i64),
    /// Of a code, and an `f32` zero point and scale.
    Dequantize,
}

impl Formula {
    /// The formula that `name` stands for, if any, with the attributes of `op`.
    pub fn of(name: &str, op: &Operation) -> Result<Option<Self>> {
        let bits = |name, least| op.required(name, |bits| bits.as_integer().filter(|&bits| bits >= least));
        Ok(Some(match name {
            "compare" => Self::Compare {
                comparison: op.required("comparison_direction", comparison)?,
                total_order: op.optional("compare_type", Attribute::as_str)? == Some("TOTALORDER"),
            },
            "select" => Self::Select,
            "clamp" => Self::Clamp,
            "fma" => Self::FusedMultiplyAdd,
            "convert" => Self::Convert,
            "next_after" => Self::NextAfter,
            "reduce_precision" => {
                Self::ReducePrecision { exponent: bits("exponent_bits", 1)?, mantissa: bits("mantissa_bits", 0)? }
            }
            _ => return Ok(Function::named(name).map(Self::Function)),
        }))
    }

    /// One of the functions that the engine itself builds on.
    pub fn named(name: &str) -> Self {
        Self::Function(Function::named(name).expect("a name from the table"))
    }

    pub fn is(self, name: &str) -> bool {
        matches!(self, Self::Function(function) if function.name == name)
    }
}

fn comparison(direction: &Attribute) -> Option<Comparison> {
    Some(match direction.as_str()? {
        "EQ" => Comparison::Equal,
        "NE" => Comparison::NotEqual,
        "LT" => Comparison::Less,
        "LE" => Comparison::LessOrEqual,
        "GT" => Comparison::Greater,
        "GE" => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

/// A formula on given types.
#[derive(Clone, Copy)]
pub struct Elementwise {
    pub formula: Formula,
    /// The type of the operands that are neither predicates nor parameters.
    pub operand: Scalar,
    pub result: Scalar,
}

impl Elementwise {
    /// `None` if the formula is not defined on these types.
    pub fn new(formula: Formula, operands: &[Scalar], result: Scalar) -> Option<Self> {
        let (count, data) = match formula {
            Formula::Function(function) => (function.operands, operands),
            Formula::Compare { .. } | Formula::NextAfter => (2, operands),
            Formula::Convert | Formula::ReducePrecision { .. } => (1, operands),
            Formula::Select => (3, operands.strip_prefix(&[Scalar::Bool])?),
            Formula::Clamp | Formula::FusedMultiplyAdd | Formula::Quantize(..) => (3, operands),
            Formula::Dequantize => (3, operands.get(..1)?),
        };
        let operand =
            *data.first().filter(|first| operands.len() == count && data.iter().all(|other| other == *first))?;
        let is_defined = match formula {
            Formula::Function(function) if is_complex(operand) || is_complex(result) => function.complex.is_some(),
            Formula::Function(function) if operand.is_float() => function.real.is_some(),
            Formula::Function(function) => function.integer.is_some() && operand == result,
            Formula::Compare { .. } => result == Scalar::Bool,
            Formula::Select | Formula::Clamp => operand == result,
            Formula::FusedMultiplyAdd | Formula::NextAfter | Formula::ReducePrecision { .. } => {
                operand.is_float() && operand == result
            }
            Formula::Convert | Formula::Quantize(..) | Formula::Dequantize => true,
        };
        is_defined.then_some(Self { formula, operand, result })
    }

    /// The instruction that reads the operands, and the one that then rounds or wraps its result.
    fn lanes(&self) -> Option<(Lane, Option<Lane>)> {
        let (operand, result) = (self.operand, self.result);
        if !lanes::holds(operand) || !lanes::holds(result) {
            return None;
        }
        let fit = match result {
            _ if result.bits() == 32 => None,
            Scalar::Float(kind) => Some(Lane::Narrow(kind)),
            _ => Some(Lane::Wrap(result)),
        };
        Some(match (self.formula, operand.is_float()) {
            (Formula::Function(_), _) if operand != result => return None,
            (Formula::Function(function), true) => {
                (function.real_lane.cloned().or(function.real.map(Lane::Call))?, fit)
            }
            (formula, false) if formula.is("add") && result == Scalar::Bool => (Lane::Or, None),
            (Formula::Function(function), false) => (function.integer_lane?.clone(), fit),
            (Formula::Compare { comparison, total_order: false }, true) => (Lane::Compare(comparison), None),
            (Formula::Compare { comparison, .. }, false) => (Lane::CompareIntegers(comparison), None),
            (Formula::Select, _) => (Lane::Select, None),
            (Formula::Clamp, true) => (Lane::Clamp, None),
            (Formula::FusedMultiplyAdd, _) => (Lane::FusedMultiplyAdd, fit),
            (Formula::Convert, _) if result == Scalar::Bool => return None,
            (Formula::Convert, true) if !result.is_float() => {
                let (least, greatest) = integer_range(result);
                (Lane::ToInteger(least as i32, greatest as i32), None)
            }
            (Formula::Convert, false) if result.is_float() => (Lane::ToFloat, fit),
            (Formula::Convert, _) => (fit.unwrap_or(Lane::Copy), None),
            (Formula::Quantize(least, greatest), _) if result.is_integer() => {
                (Lane::Quantize(least as i32, greatest as i32), None)
            }
            (Formula::Dequantize, false) => (Lane::Dequantize, None),
            _ => return None,
        })
    }

    pub fn has_lanes(&self) -> bool {
        self.lanes().is_some()
    }

    /// Appends this operation to a chain of that many `inputs`, and returns the number of its result.
    pub fn link(&self, operands: Vec<usize>, inputs: usize, links: &mut Vec<Link>) -> Option<usize> {
        let (lane, fit) = self.lanes()?;
        links.push((lane, operands));
        links.extend(fit.map(|fit| (fit, vec![inputs + links.len() - 1])));
        Some(inputs + links.len() - 1)
    }

    pub fn run(&self, inputs: Vec<View>) -> Result<View> {
        let mut links = Vec::new();
        match self.link((0..inputs.len()).collect(), inputs.len(), &mut links) {
            Some(_) => run_chain(&Chain::new(&vec![None; inputs.len()], links, self.result), inputs),
            None => once_per_distinct(inputs, size_of::<Complex64>(), |inputs| self.run_plainly(&inputs)),
        }
    }

    /// `inputs` have one shape.
    pub fn run_plainly(&self, inputs: &[View]) -> View {
        let (operand, result, shape) = (self.operand, self.result, &inputs[0].shape[..]);
        let flags = |flags: Vec<bool>| i64::write(Scalar::Bool, shape, flags.into_iter().map(i64::from));
        match (self.formula, operand) {
            (Formula::Function(Function { complex: Some(function), .. }), _)
                if is_complex(operand) || is_complex(result) =>
            {
                Complex64::write(result, shape, pairs(inputs, function))
            }
            (Formula::Function(Function { real: Some(function), .. }), Scalar::Float(_)) => {
                f64::write(result, shape, pairs(inputs, function))
            }
            (Formula::Function(Function { integer, .. }), _) => {
                i64::write(result, shape, pairs(inputs, |a, b| integer.map_or(0, |function| function(a, b, operand))))
            }
            (Formula::Compare { comparison, total_order }, _) => flags(match operand {
                Scalar::Complex(_) => pairs(inputs, |a: Complex64, b| comparison.holds((a.re, a.im), (b.re, b.im))),
                Scalar::Float(_) if total_order => {
                    pairs(inputs, |a: f64, b| comparison.holds(a.total_cmp(&b) as i8, 0))
                }
                Scalar::Float(_) => pairs(inputs, |a: f64, b| comparison.holds(a, b)),
                _ => pairs(inputs, |a, b| comparison.holds(widened(a, operand), widened(b, operand))),
            }),
            (Formula::Select, _) => {
                let (flags, choices) = (i64::read(&inputs[0]), [inputs[2].to_tensor(), inputs[1].to_tensor()]);
                let words = if is_complex(result) { 2 } else { 1 };
                let chosen =
                    (0..flags.len() * words).map(|word| choices[usize::from(flags[word / words] != 0)].bits_at(word));
                Tensor::from_bits(result, shape, chosen).into()
            }
            (Formula::Clamp, _) => {
                let raised = Self { formula: Formula::named("maximum"), ..*self }.run_plainly(&inputs[..2]);
                Self { formula: Formula::named("minimum"), ..*self }.run_plainly(&[raised, inputs[2].clone()])
            }
            (Formula::FusedMultiplyAdd, Scalar::F64) => {
                let [a, b, c] = [0, 1, 2].map(|input| f64::read(&inputs[input]));
                f64::write(result, shape, (0..a.len()).map(|index| a[index].mul_add(b[index], c[index])))
            }
            (Formula::FusedMultiplyAdd, _) => {
                f64::write(result, shape, triples(inputs, |a, b, c| a.mul_add(b, c).into()))
            }
            (Formula::Convert, Scalar::Complex(_)) => Complex64::write(result, shape, Complex64::read(&inputs[0])),
            (Formula::Convert, _) if operand.is_float() || result.is_float() || is_complex(result) => {
                f64::write(result, shape, f64::read(&inputs[0]))
            }
            (Formula::Convert, _) => i64::write(result, shape, i64::read(&inputs[0])),
            (Formula::NextAfter, _) => {
                f64::write(result, shape, pairs(inputs, |a, b| next_after(kind_of(result), a, b)))
            }
            (Formula::ReducePrecision { exponent, mantissa }, _) => f64::write(
                result,
                shape,
                pairs(inputs, |a, _| reduce_precision(kind_of(result), a, exponent, mantissa)),
            ),
            (Formula::Quantize(least, greatest), _) => {
                let code = |x: f32, zero: f32, scale: f32| {
                    let code = f64::from(x / scale + zero).clamp(least as f64, greatest.max(least) as f64);
                    if result.is_float() { code } else { code.round_ties_even() }
                };
                f64::write(result, shape, triples(inputs, code))
            }
            (Formula::Dequantize, _) => {
                f64::write(result, shape, triples(inputs, |x, zero, scale| ((x - zero) * scale).into()))
            }
        }
    }
}

fn is_complex(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::Complex(_))
}

fn kind_of(scalar: Scalar) -> FloatKind {
    if let Scalar::Float(kind) = scalar { kind } else { FloatKind::F64 }
}

/// A single operand is paired with itself.
fn pairs<T: Number, R>(inputs: &[View], function: impl Fn(T, T) -> R) -> Vec<R> {
    let (first, second) = (T::read(&inputs[0]), inputs.get(1).map(T::read));
    first.iter().zip(second.as_ref().unwrap_or(&first)).map(|(&a, &b)| function(a, b)).collect()
}

fn triples(inputs: &[View], function: impl Fn(f32, f32, f32) -> f64) -> Vec<f64> {
    let [a, b, c] = [0, 1, 2].map(|input| f64::read(&inputs[input]));
    (0..a.len()).map(|index| function(a[index] as f32, b[index] as f32, c[index] as f32)).collect()
}

fn next_after(kind: FloatKind, from: f64, towards: f64) -> f64 {
    match from.partial_cmp(&towards) {
        None => f64::NAN,
        Some(std::cmp::Ordering::Equal) => towards,
        _ if from == 0.0 => kind.smallest().copysign(towards),
        _ if (from < towards) == (from > 0.0) => kind.decode(kind.encode(from) + 1),
        _ => kind.decode(kind.encode(from).saturating_sub(1)),
    }
}

/// Rounds to `mantissa` bits, then flushes or overflows what `exponent` bits cannot reach.
fn reduce_precision(kind: FloatKind, x: f64, exponent: i64, mantissa: i64) -> f64 {
    if !x.is_finite() {
        // A format without a mantissa has no NaN.
        return if mantissa == 0 { f64::INFINITY.copysign(x) } else { x };
    }
    let (own_exponent, own_mantissa) = kind.field_bits();
    let lowest_power = libm::ilogb(kind.smallest()) + own_mantissa as i32;
    let step = libm::ilogb(x).max(lowest_power) - mantissa.min(own_mantissa.into()) as i32;
    let rounded = libm::ldexp(libm::ldexp(x, -step).round_ties_even(), step);
    if exponent >= own_exponent.into() {
        return rounded;
    }
    let (bias, power) = ((1 << (exponent - 1)) - 1, libm::ilogb(rounded));
    (if power > bias {
        f64::INFINITY
    } else if power <= -bias {
        0.0
    } else {
        rounded
    })
    .copysign(x)
}

/// Spreads scalars and axes of size 1 until all of `views` have one shape.
pub fn spread_to_one_shape(views: &mut [View]) -> Result<()> {
    let mut shape = views.iter().map(|view| &view.shape).max_by_key(|shape| shape.len()).cloned().unwrap_or_default();
    for view in views.iter().filter(|view| view.rank() > 0) {
        let fits = |(&own, &common): (&usize, &usize)| own == common || own == 1 || common == 1;
        if view.rank() != shape.len() || !view.shape.iter().zip(&shape).all(fits) {
            bail!("the shapes {:?} and {shape:?} of elementwise operands do not match", view.shape);
        }
        for (common, &own) in shape.iter_mut().zip(&view.shape) {
            if *common == 1 {
                *common = own;
            }
        }
    }
    for view in views.iter_mut().filter(|view| view.shape != shape) {
        *view = view.broadcast(&(0..view.rank()).collect::<Vec<_>>(), &shape);
    }
    Ok(())
}

/// Runs `work` on views of one shape, without the axes along which all of them repeat.
fn once_per_distinct(mut inputs: Vec<View>, bytes: usize, work: impl FnOnce(Vec<View>) -> View) -> Result<View> {
    spread_to_one_shape(&mut inputs)?;
    let shape = inputs[0].shape.clone();
    check_size(&shape, 0)?;
    for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
        if inputs.iter().all(|input| input.strides[axis] == 0) {
            for input in inputs.iter_mut() {
                input.shape[axis] = 1;
            }
        }
    }
    check_size(&inputs[0].shape, bytes)?;
    let result = work(inputs);
    Ok(if result.shape == shape { result } else { result.broadcast(&(0..shape.len()).collect::<Vec<_>>(), &shape) })
}

pub fn run_chain(chain: &Chain, inputs: Vec<View>) -> Result<View> {
    once_per_distinct(inputs, size_of::<f32>(), |inputs| chain.run(Level::best(), inputs))
}

pub fn convert(view: &View, result: Scalar) -> Result<View> {
    if view.scalar() == result {
        return Ok(view.clone());
    }
    Elementwise { formula: Formula::Convert, operand: view.scalar(), result }.run(vec![view.clone()])
}
