//! Finds the codes and scales behind a dequantized weight, in the layout that its operator takes.

use super::Raiser;
use super::kernels::{Filter, Finish, Unsupported, Weights};
use crate::engine::Plan;
use crate::error::Result;
use crate::ir::{Granularity, Module, Operation, QuantizedType, Scalar, Tensor, Value, row_major_strides};
use crate::model::units::Tail;
use crate::rewrite::recipe::Groups;

/// What an operator with weights can do to its own result.
pub(super) struct Epilogue {
    pub bias: Vec<f64>,
    pub finish: Finish,
    /// The value that it then gives.
    pub output: Value,
}

/// A quantized weight, with a scale beside each code.
pub(super) struct CodedWeight {
    pub codes: Tensor,
    pub scales: Tensor,
    bits: u32,
}

impl Raiser<'_> {
    /// Operand `side` of `unit`, with its axes put in `order` and then reshaped to `shape`. `None` unless it is quantized.
    pub(super) fn filter(
        &self,
        unit: &Operation,
        side: usize,
        order: &[usize],
        shape: &[usize],
        channel_axis: usize,
    ) -> Result<Option<Filter>> {
        let value = unit.operands[side];
        let Some(CodedWeight { codes, scales, bits }) = self.coded_weight(value, order, shape)? else {
            return Ok(None);
        };
        let group_size = Groups::of(self.index, unit, value).map(|groups| groups.sizes[1]);
        let block_size = group_size.filter(|&size| self.kernels.takes_blocks(bits, size));
        let distinct = distinct_scales(&scales, channel_axis, block_size);
        let (scales, block_size) = distinct.ok_or_else(|| self.kernels.refuse(Unsupported::Weights))?;
        Ok(Some(Filter { codes, bits, channel_axis, scales, block_size }))
    }

    /// The same, however its scales are laid out.
    pub(super) fn coded_weight(&self, value: Value, order: &[usize], shape: &[usize]) -> Result<Option<CodedWeight>> {
        let dequantized = self.index.source(value, |op| op.is_data_movement() || op.stablehlo() == "convert");
        let cast =
            self.index.definition(dequantized).filter(|op| op.is_dequantize() && self.constants.is_constant(value));
        let Some((cast, ty)) = cast.and_then(|op| Some((op, self.index.ty(op.operands[0]).quantized()?))) else {
            return Ok(None);
        };
        let is_narrow = ty.storage.scalar.is_integer() && ty.storage.min >= -128 && ty.storage.max <= 127;
        if !is_narrow || ty.zero_points.iter().any(|&zero_point| zero_point != 0) {
            return Err(self.kernels.refuse(Unsupported::Weights));
        }

        let stored = self.constants.get(cast.operands[0])?;
        let scales = scale_of_each_code(ty, stored.shape()).ok_or_else(|| self.kernels.refuse(Unsupported::Weights))?;
        let [codes, scales] = self.moved_as_weight(cast, value, [stored, scales])?;
        let [codes, scales] = [codes, scales].map(|tensor| tensor.transposed(order).reshaped(shape));
        let bits = if ty.storage.min >= -8 && ty.storage.max <= 7 { 4 } else { 8 };
        let codes = Tensor::new(shape, codes.data::<f32>().iter().map(|&code| code as i8).collect());
        Ok(Some(CodedWeight { codes, scales, bits }))
    }

    /// Takes `tensors` through the operations that lead from the result of `cast` to `weight`.
    fn moved_as_weight(&self, cast: &Operation, weight: Value, tensors: [Tensor; 2]) -> Result<[Tensor; 2]> {
        let mut path = self.extractor.extract(&cast.results, &[weight])?;
        let mut value = weight;
        // Narrower floats would round the scales.
        while let Some(op) = self.index.definition(value).filter(|_| value != cast.results[0]) {
            path.values[value] = path.values[value].with_element(Scalar::F32);
            value = op.operands[0];
        }
        path.values[value] = path.values[value].with_element(Scalar::F32);
        path.result_types = vec![path.values[weight].clone()];
        let plan = Plan::new(&Module::default(), &path, &[])?;
        let [codes, scales] = tensors.map(|tensor| {
            let numbers = Tensor::new(tensor.shape(), tensor.to_f32().into_owned());
            plan.run(&[numbers]).map(|mut results| results.remove(0))
        });
        Ok([codes?, scales?])
    }

    /// Lets `weights` take the factors that follow `result`, whose channels lie along `axes`.
    pub(super) fn epilogue(&self, result: Value, axes: Vec<usize>, weights: &mut Weights) -> Epilogue {
        let tail = Tail::following(self.constants, result, Some(axes));
        let (mut bias, mut linear) = (tail.bias.clone(), tail.linear);
        match weights {
            _ if !tail.has_scale() => {}
            Weights::Quantized(filter) if tail.scale.iter().all(|&factor| factor > 0.0) => {
                let per_channel = filter.scales.len() / tail.scale.len();
                for (position, scale) in filter.scales.iter_mut().enumerate() {
                    *scale *= tail.scale[position / per_channel] as f32;
                }
            }
            _ => (bias, linear) = (vec![0.0; bias.len()], result),
        }
        let (finish, output) = self.finish_after(linear);
        Epilogue { bias, finish, output }
    }
}

fn scale_of_each_code(ty: &QuantizedType, shape: &[usize]) -> Option<Tensor> {
    let scales = Tensor::from_numbers(Scalar::F32, &[ty.scales.len()], ty.scales.iter().copied());
    let mut strides = vec![0; shape.len()];
    match ty.granularity {
        Granularity::Tensor => {}
        Granularity::Axis(axis) => strides[axis] = 1,
        Granularity::Blocks { .. } => return None,
    }
    Some(scales.strided(shape, &strides, 0))
}

/// One of `scales` for each channel, or else for each block of a matrix's rows, with the size of those.
fn distinct_scales(
    scales: &Tensor,
    channel_axis: usize,
    block_size: Option<usize>,
) -> Option<(Vec<f32>, Option<usize>)> {
    let (shape, all) = (scales.shape(), scales.data::<f32>());
    let (channels, stride) = (shape[channel_axis], row_major_strides(shape)[channel_axis]);
    let firsts: Vec<_> = (0..channels).map(|channel| all[channel * stride]).collect();
    if all.iter().enumerate().all(|(position, &scale)| scale == firsts[position / stride % channels]) {
        return Some((firsts, None));
    }
    let (&[_, width], Some(size)) = (shape, block_size) else { return None };
    let is_even = |block: &[f32]| block.iter().all(|&scale| scale == block[0]);
    let has_whole_blocks = width.is_multiple_of(size) && all.chunks(size).all(is_even);
    has_whole_blocks.then(|| (all.iter().step_by(size).copied().collect(), block_size))
}
