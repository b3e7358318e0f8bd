//! Dots and convolutions, with the weights that they prepare on their first run.

use std::sync::{Arc, OnceLock};

use super::elementwise::convert;
use super::product::{self, Left, Matrix};
use super::{Call, convolution};
use crate::engine::kernels::winograd::Winograd;
use crate::engine::limits::check_size;
use crate::engine::parallel;
use crate::engine::view::{View, merged_axes, pick};
use crate::error::Result;
use crate::ir::{Convolution, DotDimensions, Operation, Scalar};

/// Whether sums of type `scalar` are computed in `f32`, and rounded once at the end.
pub fn sums_in_f32(scalar: Scalar) -> bool {
    scalar.is_float() && scalar.bits() <= 32
}

/// Something made from the right operand: once if that is constant, else on each run.
pub struct Prepared<T>(Option<OnceLock<Result<Arc<T>>>>);

impl<T> Prepared<T> {
    fn new(is_constant: bool) -> Self {
        Self(is_constant.then(OnceLock::new))
    }

    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        match &self.0 {
            // A thread that handed out work here could take up a task that waits for this lock.
            Some(kept) => kept.get_or_init(|| parallel::alone(make).map(Arc::new)).clone(),
            None => make().map(Arc::new),
        }
    }
}

pub struct Contraction {
    op: Arc<Operation>,
    convolution: Option<Convolution>,
    pub result: Scalar,
    is_constant: bool,
    matrices: Prepared<Vec<Matrix>>,
    pub winograd: Prepared<Winograd>,
    pub depthwise: Prepared<View>,
}

impl Contraction {
    /// The operands have type `result`, or are `f32` integers up to 255 in magnitude if that is `i32`.
    pub fn new(op: Arc<Operation>, result: Scalar, is_constant: bool) -> Result<Self> {
        Ok(Self {
            convolution: (op.stablehlo() == "convolution").then(|| Convolution::of(&op)).transpose()?,
            op,
            result,
            is_constant,
            matrices: Prepared::new(is_constant),
            winograd: Prepared::new(is_constant),
            depthwise: Prepared::new(is_constant),
        })
    }

    /// `inputs` are the left operand, then the right one or its codes, zero points and scales.
    pub fn run(&self, inputs: &[View], shape: &[usize]) -> Result<View> {
        let (lhs, weights) = (&inputs[0], &inputs[1..]);
        if lhs.len() == 0 || weights[0].len() == 0 || shape.contains(&0) {
            return Ok(View::number(self.result, 0.0).broadcast(&[], shape));
        }
        inputs[..2].iter().try_for_each(|view| check_size(&view.shape, view.scalar().bytes()))?;
        match &self.convolution {
            Some(convolution) => convolution::run(self, convolution, lhs, weights, shape),
            None => self.dot(lhs, weights, shape),
        }
    }

    fn dot(&self, lhs: &View, weights: &[View], shape: &[usize]) -> Result<View> {
        let axes = DotDimensions::with_left_rank(&self.op, lhs.rank())?;
        let (rows, columns) = (axes.free(0, lhs.rank()), axes.free(1, weights[0].rank()));
        let mut view = lhs.permuted(&[&axes.batching[0][..], &rows, &axes.contracting[0]].concat());
        let contracted =
            merged_axes(&pick(&lhs.shape, &axes.contracting[0]), &pick(&lhs.strides, &axes.contracting[0]));
        if contracted.last().is_some_and(|&(_, stride)| stride != 1) {
            view = view.contiguous();
        }
        let left = Left { view, batch_axes: axes.batching[0].len(), row_axes: rows.len() };
        let groups = [&axes.batching[1], &axes.contracting[1], &columns];
        let sizes = groups.map(|axes| pick(&weights[0].shape, axes).iter().product());
        let order: Vec<_> = groups.into_iter().flatten().copied().collect();
        Ok(self.multiply(&left, weights, sizes[2], |part| part.permuted(&order).reshaped(&sizes))?.reshaped(shape))
    }

    /// `arrange` brings each of `weights` to shape [batches, depth, `width`].
    pub fn multiply(
        &self,
        left: &Left,
        weights: &[View],
        width: usize,
        arrange: impl Fn(&View) -> View,
    ) -> Result<View> {
        if left.view.scalar() != Scalar::F32 {
            return Ok(product::plain(left, &arrange(&weights[0]), self.result));
        }
        // A dot's weights are read where they are, since a packed copy would double a model's memory.
        let pack = self.is_constant && self.convolution.is_some();
        let matrices =
            self.matrices.get(|| Ok(Matrix::batch(&weights.iter().map(arrange).collect::<Vec<_>>(), pack)))?;
        Ok(product::tuned(left, &matrices, width, self.result))
    }
}

/// A contraction whose attributes are only known at run time.
pub fn once(Call { op, inputs, shape, results, .. }: Call) -> Result<View> {
    let sums = if sums_in_f32(results[0]) { Scalar::F32 } else { results[0] };
    let operands = inputs.iter().map(|view| convert(view, sums)).collect::<Result<Vec<_>>>()?;
    convert(&Contraction::new(Arc::new(op.clone()), sums, false)?.run(&operands, shape)?, results[0])
}
