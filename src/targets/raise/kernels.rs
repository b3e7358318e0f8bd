//! What raising leaves to the runtime that the graph is for: which operators compute on codes, and how.

use super::graph::{Graph, TensorId};
use super::grid::Grid;
use super::operator::Operator;
use crate::error::Error;
use crate::ir::{Operation, QuantizedType, Scalar, Tensor, Type};
use crate::model::patterns::Activation;
use crate::model::units::Bounds;

/// Each method that takes a graph appends the operators that do the job, and returns their result. Its inputs may be
/// floats or codes.
pub trait Kernels {
    fn has_tensors_of(&self, scalar: Scalar) -> bool;

    /// Whether weights of `bits` may have a scale for each `size` of a row.
    fn takes_blocks(&self, bits: u32, size: usize) -> bool;

    /// Says why, in the words of the runtime's user.
    fn refuse(&self, what: Unsupported) -> Error;

    /// Arithmetic, a selection or a reduction, with a result of `shape`. `extra` holds its axes.
    fn compute(
        &self,
        graph: &mut Graph,
        operator: Operator,
        inputs: &[TensorId],
        extra: &[TensorId],
        shape: &[usize],
        finish: Finish,
    ) -> TensorId;

    fn activation(&self, graph: &mut Graph, activation: Activation, input: TensorId, finish: Finish) -> TensorId;

    fn product(&self, graph: &mut Graph, input: TensorId, product: Product) -> TensorId;

    /// `input * scale + shift` on codes, with one of each for every index of the last axis.
    fn scale_channels(
        &self,
        graph: &mut Graph,
        input: TensorId,
        scale: &[f64],
        shift: &[f64],
        finish: Finish,
    ) -> TensorId;

    /// The `rows` of a matrix, for a result that is then cast to `grid`, if to any.
    fn look_up(&self, graph: &mut Graph, table: Filter, rows: TensorId, grid: Option<Grid>) -> TensorId;
}

/// What cannot be raised.
pub enum Unsupported<'a> {
    /// The text follows the operation's name, and is empty if no form of it has an operator.
    Operation(&'a Operation, &'a str),
    /// It computes on quantized types.
    FusedOperation(&'a Operation),
    DynamicShape(&'a Type),
    EmptyTensor(&'a Type),
    Elements(&'a Type),
    Activations(&'a QuantizedType),
    /// They have zero points or more than 8 bits, or scales that fit no [`Filter`].
    Weights,
}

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

/// A quantized weight, in the layout that its operator takes.
#[derive(Clone)]
pub struct Filter {
    /// One `i8` for each weight, whatever `bits` says.
    pub codes: Tensor,
    pub bits: u32,
    pub channel_axis: usize,
    /// One for each channel, or for each block of each channel.
    pub scales: Vec<f32>,
    pub block_size: Option<usize>,
}

pub enum Weights {
    Quantized(Filter),
    /// A float constant, or an activation.
    Tensor(TensorId),
}

/// An operator with weights, and all that it needs besides its input.
pub struct Product {
    pub operator: Operator,
    pub weights: Weights,
    /// One for each channel.
    pub bias: Vec<f64>,
    pub shape: Vec<usize>,
    pub finish: Finish,
}

impl Filter {
    /// For a depthwise convolution that multiplies each channel's sum over a window by its factor.
    pub fn of_factors(window: &[usize], factors: &[f64]) -> Self {
        let taps: usize = window.iter().product();
        let signs = factors.iter().map(|&factor| if factor == 0.0 { 0 } else { 127 * factor.signum() as i8 });
        Self {
            codes: Tensor::new(&[1, window[0], window[1], factors.len()], signs.collect::<Vec<i8>>().repeat(taps)),
            bits: 8,
            channel_axis: 3,
            scales: factors
                .iter()
                .map(|&factor| if factor == 0.0 { 1.0 } else { factor.abs() as f32 } / 127.0)
                .collect(),
            block_size: None,
        }
    }

    /// The channel of each code in turn.
    pub fn channels(&self) -> impl Iterator<Item = usize> + use<> {
        let shape = self.codes.shape();
        let (count, inner) = (shape[self.channel_axis], shape[self.channel_axis + 1..].iter().product::<usize>());
        (0..self.codes.len()).map(move |position| position / inner % count)
    }

    pub fn dequantized(&self) -> Tensor {
        let codes = self.codes.data::<i8>().iter().zip(self.channels()).enumerate();
        let scale = |position: usize, channel| self.scales[self.block_size.map_or(channel, |size| position / size)];
        let values = codes.map(|(position, (&code, channel))| f32::from(code) * scale(position, channel));
        Tensor::new(self.codes.shape(), values.collect())
    }
}
