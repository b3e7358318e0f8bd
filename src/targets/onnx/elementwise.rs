//! Operations that work on each element by itself.

use std::f64::consts::PI;

use super::graph::{Graph, TensorId, int, node};
use super::view::View;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Attribute, Operation, Scalar};

/// By the operation's name without its dialect.
const OPERATORS: [(&str, &str); 28] = [
    ("add", "Add"),
    ("subtract", "Sub"),
    ("multiply", "Mul"),
    ("divide", "Div"),
    ("maximum", "Max"),
    ("minimum", "Min"),
    ("power", "Pow"),
    ("abs", "Abs"),
    ("negate", "Neg"),
    ("sign", "Sign"),
    ("exponential", "Exp"),
    ("log", "Log"),
    ("sqrt", "Sqrt"),
    ("logistic", "Sigmoid"),
    ("floor", "Floor"),
    ("ceil", "Ceil"),
    ("round_nearest_even", "Round"),
    ("erf", "Erf"),
    ("sine", "Sin"),
    ("cosine", "Cos"),
    ("tan", "Tan"),
    ("tanh", "Tanh"),
    ("asin", "Asin"),
    ("acos", "Acos"),
    ("atan", "Atan"),
    ("sinh", "Sinh"),
    ("cosh", "Cosh"),
    ("atanh", "Atanh"),
];

/// Those that take several operators, or a choice among them.
const COMPOSED: &str = "and atan2 cbrt clamp compare convert erfc exponential_minus_one is_finite log_plus_one not or \
    reduce_precision remainder round_nearest_afz rsqrt select square xor";

fn name_of(op: &Operation) -> &str {
    op.name.strip_prefix("chlo.").unwrap_or(op.stablehlo())
}

fn operator_of(op: &Operation) -> Option<&'static str> {
    OPERATORS.iter().find(|(name, _)| *name == name_of(op)).map(|(_, operator)| *operator)
}

pub fn is_elementwise(op: &Operation) -> bool {
    operator_of(op).is_some() || COMPOSED.split_whitespace().any(|name| name == name_of(op))
}

/// Of an operation that sizes are computed with.
pub fn arithmetic_operator(op: &Operation) -> Option<&'static str> {
    operator_of(op).filter(|operator| matches!(*operator, "Add" | "Sub" | "Mul" | "Div" | "Max" | "Min"))
}

impl Writer<'_> {
    pub(super) fn elementwise(&mut self, op: &Operation) -> Result<View> {
        let (scalar, rank) = (self.scalar(op.results[0])?, self.dims(op.results[0])?.len());
        let views = op.operands.iter().map(|&operand| self.view(operand)).collect::<Result<Vec<_>>>()?;
        if matches!(op.stablehlo(), "convert" | "reduce_precision") && self.scalar(op.operands[0])? == scalar {
            return Ok(views[0].clone());
        }
        let (operands, aligned) = self.align(&views, rank);
        // ONNX Runtime has few kernels for narrow or unsigned integers, and none that select or order flags.
        let is_logical = matches!(op.stablehlo(), "and" | "or" | "xor" | "not" | "convert");
        let widened = |(side, &tensor): (usize, &TensorId)| match self.graph.scalar(tensor) {
            _ if is_logical || (op.stablehlo(), side) == ("select", 0) => tensor,
            Scalar::F32 | Scalar::I32 | Scalar::I64 => tensor,
            narrow => self.graph.cast(tensor, if narrow.bits() < 32 { Scalar::I32 } else { Scalar::I64 }),
        };
        let operands: Vec<_> = operands.iter().enumerate().map(widened).collect();
        let result = self.graph.apply(op, &operands).ok_or_else(|| self.no_operator(op, ""))?;
        Ok(aligned.of(self.graph.cast(result, scalar)))
    }

    /// The tensors of `views` in one order of axes, and the view of a result that they broadcast to.
    pub(super) fn align(&mut self, views: &[View], rank: usize) -> (Vec<TensorId>, View) {
        // A scalar may stand beside tensors, as a bound or a condition.
        let views: Vec<_> = views
            .iter()
            .map(|view| if view.rank() < rank { self.spread(view, &[], rank) } else { view.clone() })
            .collect();
        let weight = |&side: &usize| {
            let view = &views[side];
            (self.graph.data(view.tensor).is_none(), view.repeats.iter().filter(|&&repeats| !repeats).count())
        };
        let lead = (0..views.len()).rev().max_by_key(weight).unwrap_or(0);
        let mut tensors = Vec::new();
        for (side, view) in views.iter().enumerate() {
            let arranged = self.arranged(view, &views[lead].order);
            let tensor = self.real(&arranged);
            // ONNX Runtime's fusions know a bias by its one axis.
            tensors.push(match self.graph.data(tensor).filter(|_| side != lead).cloned() {
                Some(data) => {
                    let shape: Vec<_> = data.shape().iter().copied().skip_while(|&size| size == 1).collect();
                    self.graph.constant(data.reshaped(&shape))
                }
                None => tensor,
            });
        }
        let repeats = (0..rank).map(|axis| views.iter().all(|view| view.repeats[axis])).collect();
        (tensors, View { repeats, ..views[lead].clone() })
    }
}

impl Graph {
    pub(super) fn compare(&mut self, operator: &str, a: TensorId, b: TensorId) -> TensorId {
        self.typed(node(operator, []), &[a, b], Scalar::Bool)
    }

    pub(super) fn select(&mut self, condition: TensorId, on_true: TensorId, on_false: TensorId) -> TensorId {
        self.typed(node("Where", []), &[condition, on_true, on_false], self.scalar(on_true))
    }

    fn apply(&mut self, op: &Operation, operands: &[TensorId]) -> Option<TensorId> {
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        let scalar = self.scalar(last);
        Some(match name_of(op) {
            "convert" => first,
            "select" => self.select(first, operands[1], last),
            "compare" => {
                self.comparison(op.attribute("comparison_direction").and_then(Attribute::as_str)?, first, last)
            }
            name @ ("and" | "or" | "xor" | "not") => {
                let prefix = if scalar == Scalar::Bool { "" } else { "Bitwise" };
                self.op(&format!("{prefix}{}{}", name[..1].to_uppercase(), &name[1..]), operands)
            }
            "remainder" => self.op_with("Mod", operands, [int("fmod", 1)]),
            "square" => self.op("Mul", &[first, first]),
            "clamp" => {
                let raised = self.op("Max", &[operands[1], first]);
                self.op("Min", &[raised, last])
            }
            "rsqrt" => {
                let root = self.op("Sqrt", operands);
                self.op("Reciprocal", &[root])
            }
            "erfc" => {
                let (one, erf) = (self.number(scalar, 1.0), self.op("Erf", operands));
                self.op("Sub", &[one, erf])
            }
            "exponential_minus_one" => {
                let power = self.op("Exp", operands);
                self.op_by("Sub", power, 1.0)
            }
            "log_plus_one" => {
                let sum = self.op_by("Add", first, 1.0);
                self.op("Log", &[sum])
            }
            "is_finite" => {
                let (size, infinity) = (self.op("Abs", operands), self.number(scalar, f64::INFINITY));
                self.compare("Less", size, infinity)
            }
            "cbrt" => self.keeping_sign(first, |graph, size| graph.op_by("Pow", size, 1.0 / 3.0)),
            "round_nearest_afz" => self.keeping_sign(first, |graph, size| {
                let raised = graph.op_by("Add", size, 0.5f32.next_down().into());
                graph.op("Floor", &[raised])
            }),
            "atan2" => self.angle(first, last),
            _ => self.op(operator_of(op)?, operands),
        })
    }

    fn comparison(&mut self, direction: &str, a: TensorId, b: TensorId) -> TensorId {
        let operator = match direction {
            "NE" if a == b && self.scalar(a).is_float() => return self.typed(node("IsNaN", []), &[a], Scalar::Bool),
            "NE" => {
                let is_equal = self.compare("Equal", a, b);
                return self.op("Not", &[is_equal]);
            }
            "LT" => "Less",
            "LE" => "LessOrEqual",
            "GT" => "Greater",
            "GE" => "GreaterOrEqual",
            _ => "Equal",
        };
        self.compare(operator, a, b)
    }

    fn keeping_sign(&mut self, x: TensorId, of_size: impl FnOnce(&mut Self, TensorId) -> TensorId) -> TensorId {
        let (size, sign) = (self.op("Abs", &[x]), self.op("Sign", &[x]));
        let result = of_size(self, size);
        self.op("Mul", &[result, sign])
    }

    /// Of the point (`x`, `y`).
    fn angle(&mut self, y: TensorId, x: TensorId) -> TensorId {
        let [zero, above, below] = [0.0, PI, -PI].map(|number| self.number(Scalar::F32, number));
        let (is_level, ratio) = (self.compare("Equal", y, zero), self.op("Div", &[y, x]));
        let slope = self.select(is_level, zero, ratio);
        let (is_below, is_left) = (self.compare("Less", y, zero), self.compare("Less", x, zero));
        let half_turn = self.select(is_below, below, above);
        let (turn, angle) = (self.select(is_left, half_turn, zero), self.op("Atan", &[slope]));
        self.op("Add", &[angle, turn])
    }
}
