//! Operations that work on each element by itself.

use super::{Raiser, no_builtin};
use crate::error::Result;
use crate::ir::{Attribute, Operation, Scalar, Tensor, pick};
use crate::model::units::Affine;
use crate::targets::litert::graph::{TensorId, TensorInfo};
use crate::targets::litert::kernels::Finish;
use crate::targets::litert::operator::Builtin;
use crate::targets::litert::view::{Order, View};

/// Operands in one order of axes, in which LiteRT broadcasts those of size 1.
struct Aligned {
    tensors: Vec<TensorId>,
    order: Order,
    /// Of the result.
    shape: Vec<usize>,
}

impl Raiser<'_> {
    pub(super) fn elementwise(&mut self, op: &Operation) -> Result<()> {
        let result = op.results[0];
        let is_known = builtin_for(op, Scalar::F32).or(builtin_for(op, Scalar::Bool)).is_some() || is_composed(op);
        if !is_known {
            return Err(no_builtin(op, ""));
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
            let builtin = builtin_for(op, operand).ok_or_else(|| no_builtin(op, &format!("on {operand}")))?;
            self.apply(builtin, &aligned, scalar, finish)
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
        let size = |place: usize| tensors.iter().map(|&own| self.graph.tensors[own].shape[place]).max().unwrap_or(1);
        Aligned { shape: (0..order.len()).map(size).collect(), tensors, order }
    }

    fn apply(&mut self, builtin: Builtin, aligned: &Aligned, scalar: Scalar, finish: Finish) -> TensorId {
        let Aligned { tensors, shape, .. } = aligned;
        match builtin {
            Builtin::Maximum | Builtin::Minimum => {
                let operands = self.graph.alike(tensors, finish.grid);
                self.graph.moved(builtin, &operands, shape)
            }
            Builtin::Rsqrt => self.graph.reciprocal_root(tensors[0], finish),
            Builtin::SelectV2
                if scalar == Scalar::I32 && tensors.iter().all(|&own| self.graph.shape(own) == *shape) =>
            {
                self.graph.select_integers([tensors[0], tensors[1], tensors[2]], shape)
            }
            Builtin::Div
                if scalar.is_float()
                    && let Some(divisors) = self.graph.data(tensors[1]) =>
            {
                let factors = Tensor::from_numbers(scalar, divisors.shape(), divisors.numbers().map(f64::recip));
                let factors = self.graph.constant(factors);
                self.graph.compute(Builtin::Mul, &[tensors[0], factors], &[], shape, finish)
            }
            Builtin::SelectV2 => {
                let [on_true, on_false] = [1, 2].map(|side| self.graph.real(tensors[side]));
                self.graph.emit(builtin, &[tensors[0], on_true, on_false], TensorInfo::plain(shape, scalar))
            }
            _ if scalar == Scalar::Bool => {
                let operands: Vec<_> = tensors.iter().map(|&tensor| self.graph.real(tensor)).collect();
                self.graph.emit(builtin, &operands, TensorInfo::plain(shape, scalar))
            }
            _ => self.graph.compute(builtin, tensors, &[], shape, finish),
        }
    }

    /// An operation that LiteRT has to put together from others.
    fn composed(&mut self, op: &Operation, aligned: &Aligned, scalar: Scalar, finish: Finish) -> TensorId {
        let (graph, first, shape) = (&mut self.graph, aligned.tensors[0], &aligned.shape[..]);
        let float = Finish::default();
        match op.stablehlo() {
            "convert"
                if graph.tensors[first].scalar == scalar || (graph.grid(first).is_some() && scalar.is_float()) =>
            {
                first
            }
            "convert" => {
                let real = graph.real(first);
                graph.emit(Builtin::Cast, &[real], TensorInfo::plain(shape, scalar))
            }
            _ if op.name == "chlo.square" => graph.compute(Builtin::Mul, &[first, first], &[], shape, finish),
            "negate" => {
                let minus_one = graph.number(scalar, -1.0);
                graph.compute(Builtin::Mul, &[first, minus_one], &[], shape, finish)
            }
            "clamp" => {
                let [lower, value, upper] = [0, 1, 2].map(|side| graph.real(aligned.tensors[side]));
                let size = |place: usize| graph.tensors[value].shape[place].max(graph.tensors[lower].shape[place]);
                let raised_shape: Vec<_> = (0..shape.len()).map(size).collect();
                let raised = graph.moved(Builtin::Maximum, &[value, lower], &raised_shape);
                graph.moved(Builtin::Minimum, &[raised, upper], shape)
            }
            "exponential_minus_one" => {
                let (power, one) =
                    (graph.compute(Builtin::Exp, &[first], &[], shape, float), graph.number(scalar, 1.0));
                graph.compute(Builtin::Sub, &[power, one], &[], shape, float)
            }
            "log_plus_one" => {
                let one = graph.number(scalar, 1.0);
                let sum = graph.compute(Builtin::Add, &[first, one], &[], shape, float);
                graph.compute(Builtin::Log, &[sum], &[], shape, float)
            }
            _ => {
                let size = graph.compute(Builtin::Abs, &[first], &[], shape, float);
                let infinity = graph.number(Scalar::F32, f64::INFINITY);
                graph.emit(Builtin::Less, &[size, infinity], TensorInfo::plain(shape, Scalar::Bool))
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
            steps.push((Builtin::Mul, &affine.scale));
        }
        // XNNPACK takes bounds only as part of an operator, so bounds alone come with an addition of zero.
        if affine.has_shift() || steps.is_empty() {
            steps.push((Builtin::Add, &affine.shift));
        }
        let axes = affine.axis.as_slice();
        let sizes = pick(&view.shape, axes);
        for (position, &(builtin, numbers)) in steps.iter().enumerate() {
            let constant = self.graph.constant(Tensor::from_numbers(Scalar::F32, &sizes, numbers.iter().copied()));
            let constant = View::plain(constant, &sizes).broadcast(axes, &view.shape);
            let aligned = self.align(&[view.clone(), constant], &view.shape);
            let finish = if position + 1 == steps.len() { finish } else { Finish::default() };
            view = View::new(self.apply(builtin, &aligned, Scalar::F32, finish), &view.shape, &aligned.order);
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
        let scaled =
            self.graph.scale_channels(tensor, &affine.scale.repeat(repeats), &affine.shift.repeat(repeats), finish);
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
fn builtin_for(op: &Operation, scalar: Scalar) -> Option<Builtin> {
    use Builtin::*;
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
