//! Operators whose own integer kernels give wrong numbers, or are missing on microcontrollers, put together from others.

use super::graph::{Graph, TensorId, TensorInfo};
use super::grid::{Grid, I16};
use super::kernels::Finish;
use super::operator::Builtin;
use crate::ir::Scalar;
use crate::solve::Range;

impl Graph {
    /// The 16-bit kernel interpolates in a table, which is far off for codes below a few hundred. So the input
    /// is split at a knee, `rsqrt(x) = rsqrt(min(x, knee)) * rsqrt(max(x, knee) / knee)`, and neither part has such codes.
    pub fn reciprocal_root(&mut self, input: TensorId, finish: Finish) -> TensorId {
        const KNEE_CODE: f32 = 1024.0;
        let shape = self.shape(input);
        let (Some(own @ Grid { scalar: I16, .. }), Some(result)) = (self.grid(input), finish.grid) else {
            return self.compute(Builtin::Rsqrt, &[input], &[], &shape, finish);
        };
        let knee = f64::from(KNEE_CODE * own.scale);
        let up_to = |max: f64| Grid::covering(Range { min: 0.0, max }, I16);
        let at_knee = knee.sqrt().recip();

        let low = self.on_grid(input, up_to(knee));
        let low_root =
            self.compute(Builtin::Rsqrt, &[low], &[], &shape, Finish::on(Some(up_to(result.range().max.max(at_knee)))));
        let [bound, factor] = [self.number_like(input, knee), self.number(Scalar::F32, knee.sqrt())];
        let high = self.moved(Builtin::Maximum, &[input, bound], &shape);
        let high_root = self.compute(Builtin::Rsqrt, &[high], &[], &shape, Finish::on(Some(up_to(at_knee))));
        let share = self.compute(Builtin::Mul, &[high_root, factor], &[], &shape, Finish::on(Some(up_to(1.0))));
        self.compute(Builtin::Mul, &[low_root, share], &[], &shape, finish)
    }

    /// The reference kernel of an integer SUM gives noise, and that of MEAN does not.
    pub fn sum(&mut self, input: TensorId, axes: TensorId, shape: &[usize], finish: Finish) -> TensorId {
        let Some(grid) = self.grid(input).and(finish.grid) else {
            return self.compute(Builtin::Sum, &[input], &[axes], shape, finish);
        };
        let count = self.shape(input).iter().product::<usize>() / shape.iter().product::<usize>();
        let of_means = Grid { scale: grid.scale / count as f32, ..grid };
        let mean = self.compute(Builtin::Mean, &[input], &[axes], shape, Finish::on(Some(of_means)));
        let count = self.number(Scalar::F32, count as f64);
        self.compute(Builtin::Mul, &[mean, count], &[], shape, finish)
    }

    /// Microcontrollers have no SELECT_V2 for `i32`, with which JAX wraps the negative indices of every lookup.
    pub fn select_integers(&mut self, [condition, on_true, on_false]: [TensorId; 3], shape: &[usize]) -> TensorId {
        let flags = self.emit(Builtin::Cast, &[condition], TensorInfo::plain(shape, Scalar::I32));
        let difference = self.moved(Builtin::Sub, &[on_true, on_false], shape);
        let step = self.moved(Builtin::Mul, &[difference, flags], shape);
        self.moved(Builtin::Add, &[on_false, step], shape)
    }
}
