//! Operations that work on each element by itself.

use super::Raiser;
use super::graph::{TensorId, TensorInfo};
use super::kernels::Finish;
use super::operator::Opcode;
use super::view::{Order, View};
use crate::error::Result;
use crate::ir::{Attribute, Operation, Scalar, Tensor, pick};
use crate::model::units::Affine;

/// Operands in one order of axes, in which an operator broadcasts those of size 1.
struct Aligned {
    tensors: Vec<TensorId>,
    order: Order,
    /// Of the result.
    shape: Vec<usize>,
}

impl Raiser<'_> {
    pub(super) fn elementwise(&mut self, op: &Operation) -> Result<()> {
        let result = op.results[0];
        let is_known = opcode_for(op, Scalar::F32).or(opcode_for(op, Scalar::Bool)).is_some() || is_composed(op);
        if !is_known {
            return Err(self.no_operator(op, ""));
        }
        let views = op.operands.iter().map(|&operand| self.view(operand)).collect::<Result<Vec<_>>>()?;
        let (shape, scalar) = (self.shape(result)?, self.scalar(result)?);
        let aligned = self.align(&views, &shape);
        let takes_bounds = matches!(op.stablehlo(), "add" | "subtract" | "multiply" | "abs");
        let (finish, output) =
            if takes_bounds { self.finish_after(result) } else { (Finish::on(self.grid_after(result)), result) };
        let tensor = if is_composed(op) {
            self.composed(op, &aligned, scalar, finish)
        } else {
            let operand = self.scalar(op.operands[op.operands.len() - 1])?;
            let opcode = opcode_for(op, operand).ok_or_else(|| self.no_operator(op, &format!("on {operand}")))?;
            self.apply(opcode, &aligned, scalar, finish)
        };
        self.define_fused(result, output, &View::new(tensor, &shape, &aligned.order))
    }

    /// The largest operand that is no constant keeps its order.
    fn align(&mut self, views: &[View], shape: &[usize]) -> Aligned {
        // A scalar may stand beside tensors, as a bound or a condition.
        let views: Vec<_> = views
            .iter()
            .map(|view| if view.shape.is_empty() { view.broadcast(&[], shape) } else { view.clone() })
            .collect();
        let weight = |view: &&View| {
            let tensor = &self.graph.tensors[view.tensor];
            (tensor.data.is_none(), tensor.shape.iter().product::<usize>())
        };
        let lead = views.iter().rev().max_by_key(weight).unwrap_or(&views[0]);
        let varying = (0..shape.len()).filter(|&axis| views.iter().any(|view| view.varies_along(axis)));
        let order = self.graph.order_with(lead, varying);
        let tensors: Vec<_> = views.iter().map(|view| self.graph.arrange(view, &order)).collect();
        let size =
            |place: usize| tensors.iter().map(|&tensor| self.graph.tensors[tensor].shape[place]).max().unwrap_or(1);
        Aligned { shape: (0..order.len()).map(size).collect(), tensors, order }
    }

    fn apply(&mut self, opcode: Opcode, aligned: &Aligned, scalar: Scalar, finish: Finish) -> TensorId {
        let Aligned { tensors, shape, .. } = aligned;
        match opcode {
            Opcode::Maximum | Opcode::Minimum => {
                let operands = self.graph.alike(tensors, finish.grid);
                self.graph.moved(opcode, &operands, shape)
            }
            Opcode::Div
                if scalar.is_float()
                    && let Some(divisors) = self.graph.data(tensors[1]) =>
            {
                let factors = Tensor::from_numbers(scalar, divisors.shape(), divisors.numbers().map(f64::recip));
                let factors = self.graph.constant(factors);
                self.compute(Opcode::Mul, &[tensors[0], factors], &[], shape, finish)
            }
            _ if scalar == Scalar::Bool && opcode != Opcode::SelectV2 => {
                let operands: Vec<_> = tensors.iter().map(|&tensor| self.graph.real(tensor)).collect();
                self.graph.emit(opcode, &operands, TensorInfo::plain(shape, scalar))
            }
            _ => self.compute(opcode, tensors, &[], shape, finish),
        }
    }

    /// An operation that is put together from others.
    fn composed(&mut self, op: &Operation, aligned: &Aligned, scalar: Scalar, finish: Finish) -> TensorId {
        let (first, shape) = (aligned.tensors[0], &aligned.shape[..]);
        let float = Finish::default();
        match op.stablehlo() {
            "convert"
                if self.graph.tensors[first].scalar == scalar
                    || (self.graph.grid(first).is_some() && scalar.is_float()) =>
            {
                first
            }
            "convert" => {
                let real = self.graph.real(first);
                self.graph.emit(Opcode::Cast, &[real], TensorInfo::plain(shape, scalar))
            }
            _ if op.name == "chlo.square" => self.compute(Opcode::Mul, &[first, first], &[], shape, finish),
            "negate" => {
                let minus_one = self.graph.number(scalar, -1.0);
                self.compute(Opcode::Mul, &[first, minus_one], &[], shape, finish)
            }
            "clamp" => {
                let [lower, value, upper] = [0, 1, 2].map(|side| self.graph.real(aligned.tensors[side]));
                let size =
                    |place: usize| self.graph.tensors[value].shape[place].max(self.graph.tensors[lower].shape[place]);
                let raised_shape: Vec<_> = (0..shape.len()).map(size).collect();
                let raised = self.graph.moved(Opcode::Maximum, &[value, lower], &raised_shape);
                self.graph.moved(Opcode::Minimum, &[raised, upper], shape)
            }
            "exponential_minus_one" => {
                let (power, one) =
                    (self.compute(Opcode::Exp, &[first], &[], shape, float), self.graph.number(scalar, 1.0));
                self.compute(Opcode::Sub, &[power, one], &[], shape, float)
            }
            "log_plus_one" => {
                let one = self.graph.number(scalar, 1.0);
                let sum = self.compute(Opcode::Add, &[first, one], &[], shape, float);
                self.compute(Opcode::Log, &[sum], &[], shape, float)
            }
            _ => {
                let size = self.compute(Opcode::Abs, &[first], &[], shape, float);
                let infinity = self.graph.number(Scalar::F32, f64::INFINITY);
                self.graph.emit(Opcode::Less, &[size, infinity], TensorInfo::plain(shape, Scalar::Bool))
            }
        }
    }

    /// `op` is the first operation of `affine`.
    pub(super) fn affine(&mut self, op: &Operation, affine: &Affine) -> Result<()> {
        let mut view = self.view(affine.input)?;
        let finish = Finish { bounds: affine.bounds, grid: self.grid_after(affine.output) };
        let is_integer = self.graph.grid(view.tensor).and(finish.grid).is_some();
        if is_integer && (affine.axis.is_some() || (affine.has_scale() && affine.has_shift())) {
            let scaled = self.affine_on_codes(&view, affine, finish);
            return self.define_fused(op.results[0], affine.output, &scaled);
        }

        let mut steps = Vec::new();
        if affine.has_scale() {
            steps.push((Opcode::Mul, &affine.scale));
        }
        // Some kernels take bounds only as part of an operator, so bounds alone come with an addition of zero.
        if affine.has_shift() || steps.is_empty() {
            steps.push((Opcode::Add, &affine.shift));
        }
        let axes = affine.axis.as_slice();
        let sizes = pick(&view.shape, axes);
        for (position, &(opcode, numbers)) in steps.iter().enumerate() {
            let constant = self.graph.constant(Tensor::from_numbers(Scalar::F32, &sizes, numbers.iter().copied()));
            let constant = View::plain(constant, &sizes).broadcast(axes, &view.shape);
            let aligned = self.align(&[view.clone(), constant], &view.shape);
            let finish = if position + 1 == steps.len() { finish } else { Finish::default() };
            view = View::new(self.apply(opcode, &aligned, Scalar::F32, finish), &view.shape, &aligned.order);
        }
        self.define_fused(op.results[0], affine.output, &view)
    }

    fn affine_on_codes(&mut self, view: &View, affine: &Affine, finish: Finish) -> View {
        let mut order = self.graph.whole_order(view);
        if let Some(axis) = affine.axis {
            order.retain(|&held| held != Some(axis));
            order.push(Some(axis));
        }
        let tensor = self.graph.spread(view, &order);
        let repeats = self.graph.shape(tensor).last().map_or(1, |channels| channels / affine.scale.len());
        let scaled = self.kernels.scale_channels(
            &mut self.graph,
            tensor,
            &affine.scale.repeat(repeats),
            &affine.shift.repeat(repeats),
            finish,
        );
        View::new(scaled, &view.shape, &order)
    }
}

fn is_composed(op: &Operation) -> bool {
    op.name == "chlo.square"
        || matches!(
            op.stablehlo(),
            "convert" | "negate" | "clamp" | "exponential_minus_one" | "log_plus_one" | "is_finite"
        )
}

/// The operator that does `op` on elements of `scalar`.
fn opcode_for(op: &Operation, scalar: Scalar) -> Option<Opcode> {
    use Opcode::*;
    let direction = op.attribute("comparison_direction").and_then(Attribute::as_str);
    let has_arithmetic = matches!(scalar, Scalar::F32 | Scalar::I32 | Scalar::I64);
    Some(match (op.stablehlo(), direction) {
        ("select", _) => SelectV2,
        ("compare", Some("EQ")) if has_arithmetic || scalar == Scalar::Bool => Equal,
        ("compare", Some("NE")) if has_arithmetic || scalar == Scalar::Bool => NotEqual,
        (name, _) if scalar == Scalar::Bool => match name {
            "and" | "minimum" | "multiply" => LogicalAnd,
            "or" | "maximum" | "add" => LogicalOr,
            "xor" => NotEqual,
            "not" => LogicalNot,
            _ => return None,
        },
        _ if !has_arithmetic => return None,
        ("compare", Some("LT")) => Less,
        ("compare", Some("LE")) => LessEqual,
        ("compare", Some("GT")) => Greater,
        ("compare", Some("GE")) => GreaterEqual,
        ("add", _) => Add,
        ("subtract", _) => Sub,
        ("multiply", _) => Mul,
        ("maximum", _) => Maximum,
        ("minimum", _) => Minimum,
        _ if scalar == Scalar::I64 => return None,
        ("divide", _) => Div,
        ("abs", _) => Abs,
        ("sign", _) => Sign,
        _ if scalar != Scalar::F32 => return None,
        ("power", _) => Pow,
        ("atan2", _) => Atan2,
        ("exponential", _) => Exp,
        ("log", _) => Log,
        ("sqrt", _) => Sqrt,
        ("rsqrt", _) => Rsqrt,
        ("logistic", _) => Logistic,
        ("tanh", _) => Tanh,
        ("sine", _) => Sin,
        ("cosine", _) => Cos,
        ("floor", _) => Floor,
        ("ceil", _) => Ceil,
        ("round_nearest_even", _) => Round,
        _ => return None,
    })
}
