//! Chooses between an operator's integer kernel and its float one, and casts what does not fit it.

use super::graph::{Graph, Quantization, TensorId, TensorInfo};
use super::grid::{Grid, I16};
use super::operator::{Builtin, FusedActivation, Operator};
use crate::ir::{Scalar, Tensor};
use crate::model::patterns::{SIGMOID_RANGE, TANH_RANGE};
use crate::model::units::Bounds;
use crate::solve::Range;

/// What the model does to an operator's result, and a kernel can do at no cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finish {
    pub bounds: Bounds,
    /// `None` if the result stays float.
    pub grid: Option<Grid>,
}

impl Finish {
    pub fn on(grid: Option<Grid>) -> Self {
        Self { grid, ..Self::default() }
    }
}

impl Graph {
    /// `tensor` as floats, if it is quantized.
    pub fn real(&mut self, tensor: TensorId) -> TensorId {
        if self.grid(tensor).is_none() {
            return tensor;
        }
        self.emit(Builtin::Dequantize, &[tensor], TensorInfo::plain(&self.shape(tensor), Scalar::F32))
    }

    pub fn on_grid(&mut self, tensor: TensorId, grid: Grid) -> TensorId {
        if self.grid(tensor).is_some_and(|own| own == grid || self.stand_ins.contains(&(grid, own))) {
            return tensor;
        }
        self.requantize(tensor, grid)
    }

    fn requantize(&mut self, tensor: TensorId, grid: Grid) -> TensorId {
        if self.grid(tensor) == Some(grid) {
            return tensor;
        }
        if let Some(data) = self.data(tensor) {
            let values = data.to_f32();
            let codes = Tensor::from_numbers(grid.scalar, data.shape(), values.iter().map(|&value| grid.code(value)));
            return self.quantized_constant(codes, Quantization::Tensor(grid));
        }
        self.emit(Builtin::Quantize, &[tensor], TensorInfo::on_grid(&self.shape(tensor), grid))
    }

    /// `tensors` with one type and scale, as an operator that mixes their elements needs them.
    pub fn alike(&mut self, tensors: &[TensorId], wanted: Option<Grid>) -> Vec<TensorId> {
        let own = self.grid(tensors[0]).filter(|&grid| tensors.iter().all(|&other| self.grid(other) == Some(grid)));
        match own.or(wanted.filter(|_| self.have_codes(tensors))) {
            Some(grid) => tensors.iter().map(|&tensor| self.requantize(tensor, grid)).collect(),
            None => tensors.iter().map(|&tensor| self.real(tensor)).collect(),
        }
    }

    /// True if each is quantized, or a constant that can be.
    fn have_codes(&self, tensors: &[TensorId]) -> bool {
        let is_finite = |data: &Tensor| data.scalar().is_float() && data.numbers().all(f64::is_finite);
        tensors.iter().all(|&tensor| self.grid(tensor).is_some() || self.data(tensor).is_some_and(is_finite))
    }

    /// The type that an integer kernel from `inputs` to `result` computes in: the widest among them.
    pub(super) fn kernel_scalar(&self, inputs: &[TensorId], result: Grid) -> Scalar {
        let has_wide_input = inputs.iter().any(|&input| self.grid(input).is_some_and(|grid| grid.scalar == I16));
        if has_wide_input { I16 } else { result.scalar }
    }

    /// The codes of a quantized tensor or of a float constant, in `scalar`.
    pub(super) fn codes_in(&mut self, tensor: TensorId, scalar: Scalar) -> TensorId {
        let grid = match (self.grid(tensor), self.data(tensor)) {
            (Some(grid), _) => grid.widened_to(scalar),
            (None, Some(data)) => grid_of_constant(data, scalar),
            (None, None) => return tensor,
        };
        self.on_grid(tensor, grid)
    }

    /// Applies an operator whose result has the kind of elements that its `inputs` have. `extra` holds its axes.
    pub fn compute(
        &mut self,
        operator: impl Into<Operator>,
        inputs: &[TensorId],
        extra: &[TensorId],
        shape: &[usize],
        finish: Finish,
    ) -> TensorId {
        let operator = operator.into();
        let grid = finish.grid.filter(|_| operator.builtin.has_integer_kernel() && self.have_codes(inputs));
        let Some(grid) = grid else {
            let mut operands: Vec<_> = inputs.iter().map(|&input| self.real(input)).collect();
            let result = TensorInfo::plain(shape, self.tensors[operands[0]].scalar);
            operands.extend(extra);
            return self.emit_bounded(operator, &operands, result, finish.bounds);
        };
        let scalar = self.kernel_scalar(inputs, grid);
        let mut operands: Vec<_> = inputs.iter().map(|&input| self.codes_in(input, scalar)).collect();
        let scales = operands.iter().filter_map(|&operand| Some(self.grid(operand)?.scale));
        let grid = match operator.builtin {
            Builtin::Mul | Builtin::BatchMatmul => self.not_too_fine(grid, scales.product()),
            Builtin::Add | Builtin::Sub | Builtin::Mean => self.not_too_fine(grid, scales.fold(0.0, f32::max)),
            _ => grid,
        };
        operands.extend(extra);
        let own = fixed_grid(operator.builtin, scalar).unwrap_or(grid.widened_to(scalar));
        self.emit_integer(operator, &operands, TensorInfo::on_grid(shape, own), finish.bounds, grid)
    }

    /// XNNPACK refuses a whole file if a result's steps are far finer than the `step` of the kernel's own integers,
    /// as those of a ReLU that never fires are. A coarser grid loses nothing then, and stands in for `grid`.
    pub(super) fn not_too_fine(&mut self, grid: Grid, step: f32) -> Grid {
        const FINEST_SHARE: f32 = 1.0 / 128.0;
        if grid.scalar != Scalar::I8 || grid.scale >= FINEST_SHARE * step {
            return grid;
        }
        let coarser = Grid { scale: FINEST_SHARE * step, ..grid };
        self.stand_ins.push((grid, coarser));
        coarser
    }

    /// Runs an integer kernel that gives `result`, and takes that to `grid`.
    pub(super) fn emit_integer(
        &mut self,
        mut operator: Operator,
        operands: &[TensorId],
        result: TensorInfo,
        bounds: Bounds,
        grid: Grid,
    ) -> TensorId {
        let mut left = fuse_activation(&mut operator, bounds);
        let codes = self.emit(operator, operands, result);
        let codes = self.on_grid(codes, grid);
        // Saturation does what a bound at an end of the grid would.
        let (range, step) = (grid.range(), f64::from(grid.scale));
        left.lower = left.lower.filter(|&lower| lower > range.min + step);
        left.upper = left.upper.filter(|&upper| upper < range.max - step);
        self.clamp(codes, left)
    }

    pub(super) fn emit_bounded(
        &mut self,
        mut operator: Operator,
        operands: &[TensorId],
        result: TensorInfo,
        bounds: Bounds,
    ) -> TensorId {
        let left = fuse_activation(&mut operator, bounds);
        let unbounded = self.emit(operator, operands, result);
        self.clamp(unbounded, left)
    }

    fn clamp(&mut self, mut tensor: TensorId, bounds: Bounds) -> TensorId {
        for (builtin, bound) in [(Builtin::Maximum, bounds.lower), (Builtin::Minimum, bounds.upper)] {
            let Some(bound) = bound else { continue };
            let bound = self.number_like(tensor, bound);
            tensor = self.moved(builtin, &[tensor, bound], &self.shape(tensor));
        }
        tensor
    }

    /// A constant of rank 0 with the type and scale of `tensor`.
    pub fn number_like(&mut self, tensor: TensorId, number: f64) -> TensorId {
        let Some(grid) = self.grid(tensor) else { return self.number(self.tensors[tensor].scalar, number) };
        let number = self.number(Scalar::F32, number);
        self.on_grid(number, grid)
    }
}

/// Lets `operator` apply as much of `bounds` as it can, and returns the rest.
fn fuse_activation(operator: &mut Operator, bounds: Bounds) -> Bounds {
    if !operator.builtin.takes_activation() {
        return bounds;
    }
    let (activation, left) = match (bounds.lower, bounds.upper) {
        (Some(0.0), Some(6.0)) => (FusedActivation::Relu6, Bounds::default()),
        (Some(-1.0), Some(1.0)) => (FusedActivation::ReluMinusOneToOne, Bounds::default()),
        (Some(0.0), upper) => (FusedActivation::Relu, Bounds { lower: None, upper }),
        _ => (FusedActivation::None, bounds),
    };
    operator.activation = activation;
    left
}

/// The one grid that some kernels can give.
pub(super) fn fixed_grid(builtin: Builtin, scalar: Scalar) -> Option<Grid> {
    let range = match builtin {
        Builtin::Logistic | Builtin::Softmax => SIGMOID_RANGE,
        Builtin::Tanh => TANH_RANGE,
        _ => return None,
    };
    Some(if scalar == I16 {
        Grid { scalar, scale: 1.0 / 32768.0, zero_point: 0 }
    } else {
        Grid::covering(range, scalar)
    })
}

/// A single number lies at an end of its grid, and so is exact.
fn grid_of_constant(data: &Tensor, scalar: Scalar) -> Grid {
    let (min, max) = data.numbers().fold((0.0, 0.0), |(min, max), number| (number.min(min), number.max(max)));
    let steps = if scalar == I16 { 32767.0 } else { 127.0 };
    if scalar == I16 || data.len() == 1 {
        return Grid { scalar, scale: (f64::max(-min, max).max(1e-30) / steps) as f32, zero_point: 0 };
    }
    Grid::covering(Range { min, max }, scalar)
}
