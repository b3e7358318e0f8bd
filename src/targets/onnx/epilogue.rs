//! What follows the integer sums of a dot or a convolution: their scales, the bias, and a cast.

use quantize_onnx::proto::NodeProto;

use super::graph::TensorId;
use super::layers::Layer;
use super::view::View;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Operation, Scalar, Tensor, Value};
use crate::model::units::Tail;
use crate::rewrite::recipe::RowScales;

/// What a unit's operator does to its own sums.
pub(super) struct Epilogue {
    /// One for each channel, which the weight's scales take. Empty if there are none.
    factors: Vec<f64>,
    /// `None` once an operator has taken it.
    pub bias: Option<Vec<f64>>,
    /// The value after the two.
    pub linear: Value,
}

impl Epilogue {
    pub fn scaled(&self, scales: &[f64]) -> Vec<f64> {
        let factors = self.factors.iter().copied().chain(std::iter::repeat(1.0));
        scales.iter().zip(factors).map(|(scale, factor)| scale * factor).collect()
    }
}

impl Writer<'_> {
    /// Of a `result` that has its channels along `axes`.
    pub(super) fn epilogue(&self, result: Value, axes: Option<Vec<usize>>) -> Epilogue {
        let tail = Tail::following(self.constants, result, axes);
        // A scale has to stay positive.
        if tail.scale.iter().any(|&factor| factor <= 0.0) {
            return Epilogue { factors: Vec::new(), bias: None, linear: result };
        }
        Epilogue { bias: tail.has_bias().then(|| tail.bias.clone()), linear: tail.linear, factors: tail.scale }
    }

    pub(super) fn take_integer_bias(
        &mut self,
        epilogue: &mut Epilogue,
        input: &View,
        scales: &[f64],
    ) -> Option<TensorId> {
        let bias = self.integer_bias(epilogue.bias.as_ref()?, input.grid?.scale, scales)?;
        epilogue.bias = None;
        Some(bias)
    }

    /// Unless an operator has done so. `later_axes` follow that of the channels.
    pub(super) fn add_bias(&mut self, sums: TensorId, epilogue: &Epilogue, later_axes: usize) -> TensorId {
        let Some(bias) = &epilogue.bias else { return sums };
        let bias = self.graph.floats(&[&[bias.len()], &vec![1; later_axes][..]].concat(), bias.clone());
        self.graph.op("Add", &[sums, bias])
    }

    /// The dynamic scales of an input, for sums of `rank` whose first axes are the input's `leading` ones.
    pub(super) fn row_scales(&mut self, scales: &RowScales, leading: &[usize], rank: usize) -> Result<TensorId> {
        let place_of = |axis| leading.iter().take_while(|&other| other != axis).count();
        let (view, places) = (self.view(scales.value)?, scales.axes.iter().map(place_of).collect::<Vec<_>>());
        let spread = self.spread(&view, &places, rank);
        Ok(self.arranged(&spread, &Vec::from_iter(0..rank)).tensor)
    }

    /// An operator on the codes themselves, whose sums are then scaled in float.
    pub(super) fn integer_sums(
        &mut self,
        layer: Layer,
        operator: NodeProto,
        input: &View,
        (codes, zero_point): (TensorId, i16),
        scales: &Tensor,
    ) -> TensorId {
        let kernel = if operator.op_type == "ConvInteger" { "ConvInteger" } else { "MatMulInteger" };
        let (input_scale, input_zero) =
            input.grid.map_or((1.0, self.graph.absent()), |grid| (grid.scale, self.parameters(grid)[1]));
        let zero_point = self.graph.number(self.graph.scalar(codes), zero_point.into());
        let sums = self.graph.typed(operator, &[input.tensor, codes, input_zero, zero_point], Scalar::I32);
        self.name_kernel(layer, kernel);
        let steps = self.graph.floats(scales.shape(), scales.numbers().map(|scale| scale * f64::from(input_scale)));
        let sums = self.graph.cast(sums, Scalar::F32);
        self.graph.op("Mul", &[sums, steps])
    }

    /// ONNX Runtime leaves a product in float if a cast is among several readers of its `sums`, which are `value`.
    pub(super) fn apart_from_casts(&mut self, sums: TensorId, mut value: Value) -> TensorId {
        while let Some(op) = self.index.only_reader(value).filter(|op| lets_casts_pass(op)) {
            value = op.results[0];
        }
        let is_shared = self.index.only_reader(value).is_none() && self.reaches_cast(value);
        if is_shared && !self.options.is_symmetric { self.graph.barrier(sums) } else { sums }
    }

    fn reaches_cast(&self, value: Value) -> bool {
        self.index
            .readers(value)
            .any(|op| op.is_quantize() || (lets_casts_pass(op) && self.reaches_cast(op.results[0])))
    }
}

/// Whether we or ONNX Runtime may move a cast ahead of `op`.
fn lets_casts_pass(op: &Operation) -> bool {
    op.is_data_movement() || matches!(op.stablehlo(), "maximum" | "minimum" | "clamp" | "convert")
}
