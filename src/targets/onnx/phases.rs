//! A transposed convolution as a plain one, which alone has integer kernels.
//!
//! With a stride of `s`, the outputs at `m * s + p` read only every `s`th tap. So each such phase `p` is a channel of a
//! convolution with a shorter kernel, and the phases are then woven together.

use super::sizes::Size;
use super::view::View;
use super::writer::Writer;
use crate::ir::{Tensor, WindowAxis, row_major_strides};

pub(super) struct Phases {
    /// Those of the transposed convolution.
    transposed: Vec<WindowAxis>,
    /// Those of the plain one.
    pub windows: Vec<WindowAxis>,
}

impl Phases {
    /// `None` if the kernel has gaps, or the result starts ahead of all that the input reaches.
    pub fn of(transposed: &[WindowAxis]) -> Option<Self> {
        let plain = |axis: &WindowAxis| {
            let (stride, size) = (axis.input_dilation as i64, axis.size.div_ceil(axis.input_dilation));
            let padding = [size as i64 - 1, axis.padding[1].max(0) / stride];
            (axis.dilation == 1 && axis.padding[0] < axis.size as i64).then_some(WindowAxis {
                size,
                padding,
                input_dilation: 1,
                ..*axis
            })
        };
        Some(Self { windows: transposed.iter().map(plain).collect::<Option<_>>()?, transposed: transposed.to_vec() })
    }

    pub fn count(&self) -> usize {
        self.strides().iter().product()
    }

    fn strides(&self) -> Vec<usize> {
        self.transposed.iter().map(|axis| axis.input_dilation).collect()
    }

    /// `codes` have their output and input channels first. The phases of an output channel follow each other.
    pub fn kernel(&self, codes: &Tensor) -> Tensor {
        let (old, strides, rank) = (codes.shape(), self.strides(), self.windows.len());
        let sizes: Vec<_> = self.windows.iter().map(|window| window.size).collect();
        let shape = [&old[..1], &strides, &old[1..2], &sizes].concat();
        let (old_steps, steps) = (row_major_strides(old), row_major_strides(&shape));
        let code_at = |position: usize| {
            let index = |axis: usize| position / steps[axis] % shape[axis];
            let mut source = index(0) * old_steps[0] + index(rank + 1) * old_steps[1];
            for axis in 0..rank {
                let from_end = (sizes[axis] - 1 - index(rank + 2 + axis)) * strides[axis] + index(1 + axis);
                source += (old[axis + 2] - 1).checked_sub(from_end)? * old_steps[axis + 2];
            }
            Some(codes.data::<i8>()[source])
        };
        let codes = (0..shape.iter().product()).map(|position| code_at(position).unwrap_or(0)).collect();
        Tensor::new(&[&[old[0] * self.count(), old[1]], &sizes[..]].concat(), codes)
    }

    /// One number for each channel, as one for each of its phases.
    pub fn repeated(&self, numbers: &[f64]) -> Vec<f64> {
        numbers.iter().flat_map(|&number| vec![number; self.count()]).collect()
    }
}

impl Writer<'_> {
    /// Turns the result of the plain convolution into that of the transposed one. Both sizes have their channels first.
    pub(super) fn weave(&mut self, sums: &View, phases: &Phases, input: &[Size], result: &[Size]) -> View {
        let (rank, strides) = (phases.windows.len(), phases.strides().into_iter().map(Size::from).collect::<Vec<_>>());
        let (mut lengths, mut woven, mut lists) =
            (Vec::new(), result[..2].to_vec(), [Vec::new(), Vec::new(), Vec::new()]);
        for (axis, (plain, transposed)) in phases.windows.iter().zip(&phases.transposed).enumerate() {
            lengths.push(self.compute("Add", input[axis + 2], Size::Fixed(plain.padding[1])));
            woven.push(self.compute("Mul", lengths[axis], strides[axis]));
            let start = Size::Fixed(transposed.size as i64 - 1 - transposed.padding[0]);
            let cut = [start, self.compute("Add", start, result[axis + 2]), Size::Fixed(1)];
            lists.iter_mut().zip(cut).for_each(|(list, size)| list.push(size));
        }
        let permutation: Vec<_> =
            [0, 1].into_iter().chain((0..rank).flat_map(|axis| [2 + rank + axis, 2 + axis])).collect();
        self.moved(sums, |writer, tensor| {
            let apart = writer.reshape(tensor, &[], &[&result[..2], &strides, &lengths].concat());
            let paired = writer.transpose(apart, &permutation);
            let whole = writer.reshape(paired, &[], &woven);
            if woven == result { whole } else { writer.slice(whole, &Vec::from_iter(2..2 + rank), lists) }
        })
    }
}
