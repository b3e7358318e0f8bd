//! Convolution, always computed with the channels last. The result is a view of that layout, so a
//! network keeps it from one layer to the next.

use super::contraction::Contraction;
use super::elementwise::convert;
use super::movement::{padded, reversed};
use super::product::{Left, dequantized};
use super::reduction::slide;
use crate::buffer::Buffer;
use crate::kernels::epilogue::Finish;
use crate::kernels::gemm::Lane;
use crate::kernels::simd::Level;
use crate::kernels::window::{Slide, Sweep, Taps};
use crate::kernels::winograd::{self, Winograd};
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{Convolution, Scalar, WindowAxis, inverse_permutation, pick};

/// A convolution of an input [batch, space.., features] and a kernel [space.., inputs, outputs].
struct ChannelsLast<'a> {
    contraction: &'a Contraction,
    convolution: &'a Convolution,
    input: View,
    kernel: Vec<View>,
    window: Vec<WindowAxis>,
    shape: Vec<usize>,
    finish: Option<Finish<'a>>,
}

pub fn run(
    contraction: &Contraction,
    convolution: &Convolution,
    lhs: &View,
    weights: &[View],
    shape: &[usize],
    finish: Option<Finish>,
) -> Result<View> {
    let [input_order, kernel_order, result_order] = convolution.dimensions.to_channels_last();
    let kernel: Vec<_> = weights.iter().map(|part| part.permuted(&kernel_order)).collect();
    let window = (0..lhs.rank() - 2).map(|axis| convolution.window(axis, kernel[0].shape[axis])).collect();
    let work = ChannelsLast {
        contraction,
        convolution,
        input: lhs.permuted(&input_order),
        kernel,
        window,
        shape: pick(shape, &result_order),
        finish,
    };
    let (inputs, outputs) = work.features();
    let is_tuned = lhs.scalar() == Scalar::F32 && convolution.batch_groups == 1;
    let result = match work.slides().filter(|_| is_tuned) {
        Some(slides)
            if inputs == 1 && outputs == convolution.feature_groups && outputs > 1 && work.sums_are_exact() =>
        {
            work.depthwise(slides)?
        }
        Some(slides)
            if convolution.feature_groups == 1
                && contraction.result == Scalar::F32
                && winograd::suits(&slides, inputs, outputs) =>
        {
            work.winograd(slides)?
        }
        _ => work.direct()?,
    };
    Ok(result.permuted(&inverse_permutation(&result_order)))
}

impl ChannelsLast<'_> {
    /// The input features of one group, and all output features.
    fn features(&self) -> (usize, usize) {
        (self.kernel[0].shape[self.window.len()], self.kernel[0].shape[self.window.len() + 1])
    }

    fn slides(&self) -> Option<[Slide; 2]> {
        let slides = self.window.iter().zip(&self.input.shape[1..]).map(|(axis, &size)| slide(axis, size));
        match slides.collect::<Option<Vec<_>>>()?[..] {
            [only] => Some([Slide::STILL, only]),
            [down, across] => Some([down, across]),
            _ => None,
        }
    }

    /// Whether one window's sum of products of bytes stays exact in `f32`, if it needs to.
    fn sums_are_exact(&self) -> bool {
        self.contraction.result == Scalar::F32 || self.window.iter().map(|axis| axis.size).product::<usize>() <= 256
    }

    fn flipped(&self, kernel: &View) -> View {
        reversed(kernel, &(0..self.window.len()).filter(|&axis| self.convolution.reversed[axis]).collect::<Vec<_>>())
    }

    fn float_kernel(&self) -> Result<View> {
        Ok(self.flipped(&dequantized(&self.kernel)?).contiguous())
    }

    fn depthwise(&self, slides: [Slide; 2]) -> Result<View> {
        let (source, kernel) = (self.input.contiguous(), self.contraction.depthwise.get(|| self.float_kernel())?);
        let mut target = Buffer::new(Scalar::F32, self.shape.iter().product());
        let sweep = Sweep {
            source: source.data(),
            channels: self.features().1,
            slides,
            taps: Taps::Weighted(kernel.data()),
            finish: self.finish,
        };
        sweep.run(Level::best(), target.data_mut());
        convert(&View::row_major(target, &self.shape), self.contraction.result)
    }

    fn winograd(&self, slides: [Slide; 2]) -> Result<View> {
        let ((inputs, outputs), level) = (self.features(), Level::best());
        let kernel =
            self.contraction.winograd.get(|| Ok(Winograd::new(level, self.float_kernel()?.data(), inputs, outputs)))?;
        let (source, mut target) = (self.input.contiguous(), Buffer::new(Scalar::F32, self.shape.iter().product()));
        for (image, target) in target.data_mut().chunks_mut(self.shape[1..].iter().product()).enumerate() {
            let finish = self.finish.map(|finish| finish.below(image * target.len() / outputs));
            kernel.run(level, &source.data()[image * source.strides[0]..], slides, finish, target);
        }
        Ok(View::row_major(target, &self.shape))
    }

    /// A matrix product whose rows are the windows, read in place from the padded input.
    fn direct(&self) -> Result<View> {
        let (spatial, (inputs, outputs)) = (self.window.len(), self.features());
        let mut padding: Vec<_> = self.window.iter().map(|axis| (axis.padding, axis.input_dilation - 1)).collect();
        padding.insert(0, ([0, 0], 0));
        padding.push(([0, 0], 0));
        let zero = View::number(self.input.scalar(), 0.0);
        let source = padded(&self.input, &zero, &padding, &(0..spatial + 2).collect::<Vec<_>>())?.contiguous();

        let groups = self.convolution.feature_groups * self.convolution.batch_groups;
        let group_stride = if self.convolution.batch_groups > 1 { self.shape[0] * source.strides[0] } else { inputs };
        let step = |axis: usize, count: usize, factor: usize| {
            (count, if count > 1 { source.strides[axis + 1] * factor } else { 0 })
        };
        let places =
            self.window.iter().enumerate().map(|(axis, window)| step(axis, self.shape[axis + 1], window.stride));
        let taps = self.window.iter().enumerate().map(|(axis, window)| step(axis, window.size, window.dilation));
        let axes = [(groups, group_stride), (self.shape[0], source.strides[0])].into_iter().chain(places).chain(taps);
        let (sizes, strides) = axes.chain([(inputs, 1)]).unzip();
        let left =
            Left { view: source.restrided(sizes, strides, 0), batch_axes: 1, row_axes: spatial + 1, lane: Lane::Float };

        let width = outputs / groups;
        let arrange =
            |part: &View| self.flipped(part).reshaped(&[part.len() / outputs, groups, width]).permuted(&[1, 0, 2]);
        let sums =
            self.contraction.multiply(&left, &self.kernel, width, arrange, self.finish.filter(|_| groups == 1))?;
        let sums = sums.permuted(&[1, 0, 2]).reshaped(&self.shape);
        // The columns of several groups only come together here.
        let Some(finish) = self.finish.filter(|_| groups > 1) else { return Ok(sums) };
        let mut target = sums.into_copy();
        finish.apply(Level::best(), target.data_mut());
        Ok(View::row_major(target, &self.shape))
    }
}
