//! Reductions over whole axes.

use super::Raiser;
use super::graph::{TensorId, TensorInfo};
use super::grid::I16;
use super::kernels::Finish;
use super::operator::Opcode;
use super::view::{Order, View, place_of};
use crate::error::Result;
use crate::ir::{Attribute, Operation, Scalar, Value, other_axes, pick};
use crate::model::patterns::{Combiner, Pattern, combiner_of, direction_of_search};

/// A tensor that is ready for an operator which keeps the reduced axes, at size 1.
struct Reduction {
    input: TensorId,
    /// The constant that names those axes.
    axes: TensorId,
    shape: Vec<usize>,
    /// The shape of the value that is left, and the order in which the result holds it.
    kept_shape: Vec<usize>,
    kept_order: Order,
}

impl Reduction {
    fn view(&self, result: TensorId) -> View {
        View::new(result, &self.kept_shape, &self.kept_order)
    }
}

impl Raiser<'_> {
    pub(super) fn reduce(&mut self, op: &Operation) -> Result<()> {
        let axes = op.required("dimensions", Attribute::as_axes)?;
        if op.results.len() > 1 {
            return self.arg_extreme(op, &axes);
        }
        let combiner =
            combiner_of(self.constants, op).ok_or_else(|| self.no_operator(op, "with such a body or initial value"))?;
        let (result, reduction) = (op.results[0], self.reduction(op.operands[0], &axes)?);
        let opcode = match combiner {
            Combiner::Sum => Opcode::Sum,
            Combiner::Product => Opcode::ReduceProd,
            Combiner::Maximum => Opcode::ReduceMax,
            Combiner::Minimum => Opcode::ReduceMin,
            Combiner::Any => Opcode::ReduceAny,
            Combiner::All => Opcode::ReduceAll,
        };
        let Reduction { input, axes, shape, .. } = &reduction;
        if matches!(combiner, Combiner::Maximum | Combiner::Minimum) {
            let extreme = self.graph.moved(opcode, &[*input, *axes], shape);
            self.define(result, reduction.view(extreme));
            return Ok(());
        }
        let (finish, output) = self.finish_after(result);
        let reduced = self.compute(opcode, &[*input], &[*axes], shape, finish);
        self.define_fused(result, output, &reduction.view(reduced))
    }

    pub(super) fn mean(&mut self, pattern: &Pattern, axes: &[usize]) -> Result<()> {
        let reduction = self.reduction(pattern.input, axes)?;
        let finish = Finish::on(self.grid_after(pattern.output));
        let mean = self.compute(Opcode::Mean, &[reduction.input], &[reduction.axes], &reduction.shape, finish);
        self.define_fused(pattern.output, pattern.output, &reduction.view(mean))
    }

    fn reduction(&mut self, value: Value, axes: &[usize]) -> Result<Reduction> {
        let view = self.view(value)?;
        let order = self.graph.order_with(&view, axes.iter().copied());
        let input = self.graph.spread(&view, &order);
        let (mut shape, kept) = (self.graph.shape(input), other_axes(view.shape.len(), axes));
        let mut places: Vec<_> = axes.iter().map(|&axis| place_of(&order, axis)).collect();
        places.sort_unstable();
        for &place in &places {
            shape[place] = 1;
        }
        let kept_order = order.iter().map(|&held| kept.iter().position(|&axis| Some(axis) == held)).collect();
        Ok(Reduction {
            input,
            axes: self.graph.integer_list(&places),
            shape,
            kept_shape: pick(&view.shape, &kept),
            kept_order,
        })
    }

    /// The reduction of values together with their positions, which exporters write for `argmax` and `argmin`.
    fn arg_extreme(&mut self, op: &Operation, axes: &[usize]) -> Result<()> {
        let (find, keep) = match direction_of_search(self.constants, op, axes) {
            Some("GT" | "GE") => (Opcode::ArgMax, Opcode::ReduceMax),
            Some("LT" | "LE") => (Opcode::ArgMin, Opcode::ReduceMin),
            _ => return Err(self.no_operator(op, "of several tensors, other than argmax and argmin")),
        };
        let reduction = self.reduction(op.operands[0], axes)?;
        let Reduction { input, axes, shape, .. } = &reduction;
        let extreme = self.graph.moved(keep, &[*input, *axes], shape);
        self.define(op.results[0], reduction.view(extreme));

        let mut without_axis = shape.clone();
        without_axis.remove(self.graph.data(*axes).map_or(0, |list| list.integer_at(0) as usize));
        let scalar = self.scalar(op.results[1])?;
        if !matches!(scalar, Scalar::I32 | Scalar::I64) {
            return Err(self.no_operator(op, &format!("with positions of {scalar}")));
        }
        // Runtimes have no such kernel for 16 bits.
        let values = if self.graph.tensors[*input].scalar == I16 { self.graph.real(*input) } else { *input };
        let positions = self.graph.emit(find, &[values, *axes], TensorInfo::plain(&without_axis, scalar));
        let positions = self.graph.reshape(positions, shape);
        self.define(op.results[1], reduction.view(positions));
        Ok(())
    }
}
