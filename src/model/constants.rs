//! Which values are known before any sample runs, and what they hold.

use std::collections::HashSet;

use crate::engine::Evaluator;
use crate::error::Result;
use crate::ir::{Attribute, Elements, Index, Tensor, Value, row_major_strides};

pub struct Constants<'a> {
    pub index: &'a Index<'a>,
    evaluator: Evaluator<'a>,
    plain: Vec<bool>,
}

impl<'a> Constants<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        let mut constants =
            Self { index, evaluator: Evaluator::new(index), plain: vec![false; index.function.values.len()] };
        for op in index.function.operations() {
            let is_boundary = op.quant() == "stats"
                || op.is_quantize()
                || op.is_dequantize()
                || (op.stablehlo() == "gather" && index.ty(op.operands[0]).is_float());
            if !is_boundary && op.operands.iter().all(|&operand| constants.is_plain(operand)) {
                for &result in &op.results {
                    constants.plain[result.index()] = constants.evaluator.is_constant(result);
                }
            }
        }
        constants
    }

    /// True if `value` is computed from constants alone, through no stats op, cast or other unit.
    pub fn is_plain(&self, value: Value) -> bool {
        self.plain[value.index()]
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.evaluator.is_constant(value)
    }

    /// True for a constant, even if it is spread over a dynamic shape.
    pub fn is_fixed(&self, value: Value) -> bool {
        self.is_constant(self.index.source(value, |op| op.is_broadcast() || op.is_rearrangement()))
            || self.index.splat(value).is_some()
    }

    /// The number that fills all of `value`, however that is computed.
    pub fn uniform(&self, value: Value) -> Option<f64> {
        self.index.splat(value).or_else(|| Some(self.per_channel(value, &[])?[0].into()))
    }

    /// True for a float constant, quantized or not, that a gather could look rows up in.
    pub fn is_table(&self, value: Value) -> bool {
        let ty = self.index.ty(value);
        (ty.is_float() || ty.quantized().is_some()) && self.evaluator.is_constant(value)
    }

    pub fn get(&self, value: Value) -> Result<Tensor> {
        self.evaluator.get(value)
    }

    /// The largest stored constant that `value` is computed from: the checkpoint's tensor.
    pub fn origin(&self, value: Value) -> Option<&'a Tensor> {
        let (mut pending, mut seen) = (vec![value], HashSet::new());
        let mut largest: Option<&Tensor> = None;
        while let Some(value) = pending.pop() {
            let Some(op) = self.index.definition(value).filter(|_| seen.insert(value)) else { continue };
            pending.extend(&op.operands);
            if let Some(data) = op.constant().map(Elements::data)
                && largest.is_none_or(|largest| data.len() > largest.len())
            {
                largest = Some(data);
            }
        }
        largest
    }

    /// What `value` is broadcast from, and where each axis of that ends up in `value`.
    pub fn before_broadcasts(&self, value: Value) -> Option<(Value, Vec<usize>)> {
        let (mut source, mut positions) = (value, (0..self.index.ty(value).rank()?).collect::<Vec<_>>());
        while let Some(op) = self.index.definition(source).filter(|op| op.is_broadcast()) {
            let inner = op.attribute("broadcast_dimensions").and_then(Attribute::as_axes)?;
            positions = inner.iter().map(|&axis| positions[axis]).collect();
            source = op.operands[0];
        }
        Some((source, positions))
    }

    /// One number per index of `axes`, flattened, if `value` is a constant that varies along no
    /// other axis. Broadcasts are never expanded, so the other axes may be dynamic.
    pub fn per_channel(&self, value: Value, axes: &[usize]) -> Option<Vec<f32>> {
        let dims = self.index.ty(value).dims()?;
        let sizes: Vec<usize> = axes.iter().map(|&axis| *dims.get(axis)?).collect::<Option<_>>()?;
        if let Some(number) = self.index.splat(value) {
            return Some(vec![number as f32; sizes.iter().product()]);
        }
        let (source, positions) = self.before_broadcasts(value)?;
        if !self.is_plain(source) {
            return None;
        }
        let tensor = self.get(source).ok().filter(|data| !data.is_empty())?;
        let (shape, strides) = (tensor.shape(), row_major_strides(tensor.shape()));
        let stride_of =
            |axis: usize| if axes.contains(&positions[axis]) && shape[axis] > 1 { strides[axis] } else { 0 };
        let channel_strides: Vec<_> = (0..shape.len()).map(stride_of).collect();
        if tensor.strided(shape, &channel_strides, 0) != tensor {
            return None;
        }
        let along = |&axis: &usize| positions.iter().position(|&position| position == axis).map_or(0, stride_of);
        Some(tensor.strided(&sizes, &axes.iter().map(along).collect::<Vec<_>>(), 0).to_f32().into_owned())
    }
}
