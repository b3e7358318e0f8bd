//! Chooses between an operator's integer kernel and its float one, and casts what does not fit it.

use super::write::tensor_type;
use super::{BLOCK_MULTIPLE, refusals};
use crate::error::Error;
use crate::ir::{Scalar, Tensor};
use crate::model::patterns::{Activation, SIGMOID_RANGE, TANH_RANGE};
use crate::model::units::Bounds;
use crate::solve::Range;
use crate::targets::raise::graph::{Graph, TensorId, TensorInfo};
use crate::targets::raise::grid::{Grid, I16};
use crate::targets::raise::kernels::{Filter, Finish, Kernels, Product, Unsupported};
use crate::targets::raise::operator::{FusedActivation, Opcode, Operator, Options};

pub struct LitertKernels;

impl Kernels for LitertKernels {
    fn has_tensors_of(&self, scalar: Scalar) -> bool {
        tensor_type(scalar).is_some() && scalar.bits() != 4
    }

    fn takes_blocks(&self, bits: u32, size: usize) -> bool {
        bits == 4 && size.is_multiple_of(BLOCK_MULTIPLE)
    }

    fn refuse(&self, what: Unsupported) -> Error {
        refusals::explain(what)
    }

    fn compute(
        &self,
        graph: &mut Graph,
        operator: Operator,
        inputs: &[TensorId],
        extra: &[TensorId],
        shape: &[usize],
        finish: Finish,
    ) -> TensorId {
        match operator.opcode {
            Opcode::Rsqrt => graph.reciprocal_root(inputs[0], finish),
            Opcode::Sum => graph.sum(inputs[0], extra[0], shape, finish),
            Opcode::SelectV2 => graph.select([inputs[0], inputs[1], inputs[2]], shape),
            _ => graph.compute(operator, inputs, extra, shape, finish),
        }
    }

    fn activation(&self, graph: &mut Graph, activation: Activation, input: TensorId, finish: Finish) -> TensorId {
        let shape = graph.shape(input);
        let scalar = graph.grid(input).and(finish.grid).map(|grid| graph.kernel_scalar(&[input], grid));
        let (operator, gate) = match (activation, scalar) {
            (Activation::Sigmoid, _) => (Opcode::Logistic.into(), None),
            (Activation::Tanh, _) => (Opcode::Tanh.into(), None),
            (Activation::Elu, _) => (Opcode::Elu.into(), None),
            (Activation::Gelu { is_approximate }, _) => (Opcode::Gelu.with(Options::Gelu { is_approximate }), None),
            (Activation::LeakyRelu { slope }, _) => (Opcode::LeakyRelu.with(Options::Slope(slope)), None),
            (Activation::HardSwish, None) => (Opcode::HardSwish.into(), None),
            // XNNPACK has no integer HARD_SWISH.
            (Activation::HardSwish, Some(scalar)) => (Opcode::Mul.into(), Some(graph.hard_sigmoid(input, scalar))),
            (Activation::Silu, _) => {
                let grid = scalar.and_then(|scalar| fixed_grid(Opcode::Logistic, scalar));
                (Opcode::Mul.into(), Some(graph.compute(Opcode::Logistic, &[input], &[], &shape, Finish::on(grid))))
            }
        };
        let inputs: Vec<_> = [input].into_iter().chain(gate).collect();
        graph.compute(operator, &inputs, &[], &shape, finish)
    }

    fn product(&self, graph: &mut Graph, input: TensorId, product: Product) -> TensorId {
        graph.product(input, product)
    }

    fn scale_channels(
        &self,
        graph: &mut Graph,
        input: TensorId,
        scale: &[f64],
        shift: &[f64],
        finish: Finish,
    ) -> TensorId {
        graph.scale_channels(input, scale, shift, finish)
    }

    fn look_up(&self, graph: &mut Graph, table: Filter, rows: TensorId, grid: Option<Grid>) -> TensorId {
        let shape = [graph.shape(rows)[0], table.codes.shape()[1]];
        let Some(grid) = grid.filter(|grid| grid.scalar == Scalar::I8) else {
            let table = graph.filter(table, true);
            return graph.emit(Opcode::EmbeddingLookup, &[rows, table], TensorInfo::plain(&shape, Scalar::F32));
        };
        // With the table in the codes of the result, the lookup needs no float.
        let values = graph.constant(table.dequantized());
        let codes = graph.on_grid(values, grid);
        graph.moved(Opcode::Gather, &[codes, rows], &shape)
    }
}

impl Graph {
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
    pub(super) fn compute(
        &mut self,
        operator: impl Into<Operator>,
        inputs: &[TensorId],
        extra: &[TensorId],
        shape: &[usize],
        finish: Finish,
    ) -> TensorId {
        let operator = operator.into();
        let grid = finish.grid.filter(|_| has_integer_kernel(operator.opcode) && self.have_codes(inputs));
        let Some(grid) = grid else {
            let mut operands: Vec<_> = inputs.iter().map(|&input| self.real(input)).collect();
            let result = TensorInfo::plain(shape, self.tensors[operands[0]].scalar);
            operands.extend(extra);
            return self.emit_bounded(operator, &operands, result, finish.bounds);
        };
        let scalar = self.kernel_scalar(inputs, grid);
        let mut operands: Vec<_> = inputs.iter().map(|&input| self.codes_in(input, scalar)).collect();
        let scales = operands.iter().filter_map(|&operand| Some(self.grid(operand)?.scale));
        let grid = match operator.opcode {
            Opcode::Mul | Opcode::BatchMatmul => self.not_too_fine(grid, scales.product()),
            Opcode::Add | Opcode::Sub | Opcode::Mean => self.not_too_fine(grid, scales.fold(0.0, f32::max)),
            _ => grid,
        };
        operands.extend(extra);
        let kernel_grid = fixed_grid(operator.opcode, scalar).unwrap_or(grid.widened_to(scalar));
        self.emit_integer(operator, &operands, TensorInfo::on_grid(shape, kernel_grid), finish.bounds, grid)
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
        for (builtin, bound) in [(Opcode::Maximum, bounds.lower), (Opcode::Minimum, bounds.upper)] {
            let Some(bound) = bound else { continue };
            let bound = self.number_like(tensor, bound);
            tensor = self.moved(builtin, &[tensor, bound], &self.shape(tensor));
        }
        tensor
    }
}

/// Whether it computes on codes, from any scales to any other.
fn has_integer_kernel(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Add | Sub | Mul | Mean | BatchMatmul | Abs | Rsqrt | Logistic | Tanh | Softmax | Gelu | LeakyRelu)
}

/// Lets `operator` apply as much of `bounds` as it can, and returns the rest.
fn fuse_activation(operator: &mut Operator, bounds: Bounds) -> Bounds {
    use Opcode::*;
    if !matches!(operator.opcode, Add | Sub | Mul | Conv2d | DepthwiseConv2d | TransposeConv | Conv3d | FullyConnected)
    {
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
fn fixed_grid(builtin: Opcode, scalar: Scalar) -> Option<Grid> {
    let range = match builtin {
        Opcode::Logistic | Opcode::Softmax => SIGMOID_RANGE,
        Opcode::Tanh => TANH_RANGE,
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
