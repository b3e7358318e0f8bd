//! Operators whose own integer kernels give wrong numbers, or are missing on microcontrollers, put together from others.

use crate::ir::Scalar;
use crate::model::units::Bounds;
use crate::solve::Range;
use crate::targets::raise::graph::{Graph, TensorId, TensorInfo};
use crate::targets::raise::grid::{Grid, I16};
use crate::targets::raise::kernels::Finish;
use crate::targets::raise::operator::Opcode;

impl Graph {
    /// The 16-bit kernel interpolates in a table, which is far off for codes below a few hundred. So the input
    /// is split at a knee, `rsqrt(x) = rsqrt(min(x, knee)) * rsqrt(max(x, knee) / knee)`, and neither part has such codes.
    pub(super) fn reciprocal_root(&mut self, input: TensorId, finish: Finish) -> TensorId {
        const KNEE_CODE: f32 = 1024.0;
        let shape = self.shape(input);
        let (Some(input_grid @ Grid { scalar: I16, .. }), Some(result)) = (self.grid(input), finish.grid) else {
            return self.compute(Opcode::Rsqrt, &[input], &[], &shape, finish);
        };
        let knee = f64::from(KNEE_CODE * input_grid.scale);
        let up_to = |max: f64| Grid::covering(Range { min: 0.0, max }, I16);
        let at_knee = knee.sqrt().recip();

        let low = self.on_grid(input, up_to(knee));
        let low_root =
            self.compute(Opcode::Rsqrt, &[low], &[], &shape, Finish::on(Some(up_to(result.range().max.max(at_knee)))));
        let [bound, factor] = [self.number_like(input, knee), self.number(Scalar::F32, knee.sqrt())];
        let high = self.moved(Opcode::Maximum, &[input, bound], &shape);
        let high_root = self.compute(Opcode::Rsqrt, &[high], &[], &shape, Finish::on(Some(up_to(at_knee))));
        let share = self.compute(Opcode::Mul, &[high_root, factor], &[], &shape, Finish::on(Some(up_to(1.0))));
        self.compute(Opcode::Mul, &[low_root, share], &[], &shape, finish)
    }

    /// The reference kernel of an integer SUM gives noise, and that of MEAN does not.
    pub(super) fn sum(&mut self, input: TensorId, axes: TensorId, shape: &[usize], finish: Finish) -> TensorId {
        let Some(grid) = self.grid(input).and(finish.grid) else {
            return self.compute(Opcode::Sum, &[input], &[axes], shape, finish);
        };
        let count = self.shape(input).iter().product::<usize>() / shape.iter().product::<usize>();
        let of_means = Grid { scale: grid.scale / count as f32, ..grid };
        let mean = self.compute(Opcode::Mean, &[input], &[axes], shape, Finish::on(Some(of_means)));
        let count = self.number(Scalar::F32, count as f64);
        self.compute(Opcode::Mul, &[mean, count], &[], shape, finish)
    }

    pub(super) fn hard_sigmoid(&mut self, input: TensorId, scalar: Scalar) -> TensorId {
        let channels = self.shape(input).last().copied().unwrap_or(1);
        let bounds = Bounds { lower: Some(0.0), upper: Some(1.0) };
        let finish = Finish { bounds, grid: Some(Grid::covering(Range { min: 0.0, max: 1.0 }, scalar)) };
        self.scale_channels(input, &vec![1.0 / 6.0; channels], &vec![0.5; channels], finish)
    }

    /// Microcontrollers have no SELECT_V2 for `i32`, with which JAX wraps the negative indices of every lookup.
    pub(super) fn select(&mut self, operands: [TensorId; 3], shape: &[usize]) -> TensorId {
        let [condition, on_true, on_false] = operands.map(|operand| self.real(operand));
        let scalar = self.tensors[on_true].scalar;
        if scalar != Scalar::I32 || operands.iter().any(|&operand| self.shape(operand) != shape) {
            return self.emit(Opcode::SelectV2, &[condition, on_true, on_false], TensorInfo::plain(shape, scalar));
        }
        let flags = self.emit(Opcode::Cast, &[condition], TensorInfo::plain(shape, Scalar::I32));
        let difference = self.moved(Opcode::Sub, &[on_true, on_false], shape);
        let step = self.moved(Opcode::Mul, &[difference, flags], shape);
        self.moved(Opcode::Add, &[on_false, step], shape)
    }
}
