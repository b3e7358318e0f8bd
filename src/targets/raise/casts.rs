//! Takes a tensor from floats to codes and back, and from one grid to another.

use super::graph::{Graph, Quantization, TensorId, TensorInfo};
use super::grid::Grid;
use super::operator::Opcode;
use crate::ir::{Scalar, Tensor};

impl Graph {
    /// `tensor` as floats, if it is quantized.
    pub fn real(&mut self, tensor: TensorId) -> TensorId {
        if self.grid(tensor).is_none() {
            return tensor;
        }
        self.emit(Opcode::Dequantize, &[tensor], TensorInfo::plain(&self.shape(tensor), Scalar::F32))
    }

    pub fn on_grid(&mut self, tensor: TensorId, grid: Grid) -> TensorId {
        if self.grid(tensor).is_some_and(|current| current == grid || self.stand_ins.contains(&(grid, current))) {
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
        self.emit(Opcode::Quantize, &[tensor], TensorInfo::on_grid(&self.shape(tensor), grid))
    }

    /// `tensors` with one type and scale, as an operator that mixes their elements needs them.
    pub fn alike(&mut self, tensors: &[TensorId], wanted: Option<Grid>) -> Vec<TensorId> {
        let common = self.grid(tensors[0]).filter(|&grid| tensors.iter().all(|&other| self.grid(other) == Some(grid)));
        match common.or(wanted.filter(|_| self.have_codes(tensors))) {
            Some(grid) => tensors.iter().map(|&tensor| self.requantize(tensor, grid)).collect(),
            None => tensors.iter().map(|&tensor| self.real(tensor)).collect(),
        }
    }

    /// True if each is quantized, or a constant that can be.
    pub fn have_codes(&self, tensors: &[TensorId]) -> bool {
        let is_finite = |data: &Tensor| data.scalar().is_float() && data.numbers().all(f64::is_finite);
        tensors.iter().all(|&tensor| self.grid(tensor).is_some() || self.data(tensor).is_some_and(is_finite))
    }

    /// A constant of rank 0 with the type and scale of `tensor`.
    pub fn number_like(&mut self, tensor: TensorId, number: f64) -> TensorId {
        let Some(grid) = self.grid(tensor) else { return self.number(self.tensors[tensor].scalar, number) };
        let number = self.number(Scalar::F32, number);
        self.on_grid(number, grid)
    }
}
