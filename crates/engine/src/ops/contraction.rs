//! Dots and convolutions, with the weights that they prepare on their first run.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use num_complex::Complex64;

use super::elementwise::{convert, spread_to_one_shape};
use super::product::{self, ByteMatrix, Left, Matrix};
use super::{Call, ShapeRule, convolution};
use crate::kernels::epilogue::{Epilogue, Finish};
use crate::kernels::gemm::{Lane, Sums};
use crate::kernels::pairs::Pair;
use crate::kernels::winograd::Winograd;
use crate::view::{View, merged_axes};
use crate::{Precision, parallel};
use quantize_base::error::Result;
use quantize_base::limits::check_size;
use quantize_ir::{Convolution, DotDimensions, Operation, Scalar, pick, require};

/// By then, reading weights in place has cost about as much as packing them does.
const RUNS_BEFORE_COPYING: usize = 4;

/// Bytes become floats on their way into the layout of the integer kernel, which a larger weight has no room for.
const MOST_REPACKED: usize = 1 << 25;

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

/// A dot's constant weights, until its first run.
#[derive(Clone)]
pub enum Held {
    /// Of `f32`, or of half floats.
    Floats(View),
    /// Codes, zero points and scales of shape [groups, rows of a group, columns].
    Groups([View; 3]),
}

pub struct Contraction {
    op: Arc<Operation>,
    convolution: Option<Convolution>,
    pub result: Scalar,
    precision: Precision,
    epilogue: Option<Epilogue>,
    has_residual: bool,
    held: Mutex<Option<Held>>,
    matrices: Prepared<Vec<Matrix>>,
    /// What a plan may still spend on copies of held weights.
    spare_bytes: Option<Arc<AtomicUsize>>,
    runs: AtomicUsize,
    copies: Prepared<Option<Vec<Matrix>>>,
    paired: Prepared<Vec<Matrix>>,
    bytes: Prepared<Option<ByteMatrix>>,
    pub winograd: Prepared<Winograd>,
    pub depthwise: Prepared<View>,
}

impl Contraction {
    /// The operands have type `result`, or are `f32` integers up to 255 in magnitude if that is `i32`.
    pub fn new(op: Arc<Operation>, result: Scalar, is_constant: bool, precision: Precision) -> Result<Self> {
        Ok(Self {
            convolution: (op.stablehlo() == "convolution").then(|| Convolution::of(&op)).transpose()?,
            op,
            result,
            precision: if is_constant { precision } else { Precision::Full },
            epilogue: None,
            has_residual: false,
            held: Mutex::default(),
            matrices: Prepared::new(is_constant),
            spare_bytes: None,
            runs: AtomicUsize::new(0),
            copies: Prepared::new(is_constant),
            paired: Prepared::new(is_constant),
            bytes: Prepared::new(is_constant),
            winograd: Prepared::new(is_constant),
            depthwise: Prepared::new(is_constant),
        })
    }

    /// Takes over a dot's constant `weights`, and returns a stand-in for [`Self::run`]. If nothing
    /// else holds them by the first run, a packed copy replaces them. Otherwise they are read where
    /// they are, since that copy would double a model's memory; only those that `spare_bytes` covers
    /// are copied, after a few runs.
    pub fn hold(&mut self, weights: &View, spare_bytes: &Arc<AtomicUsize>) -> Option<View> {
        if self.convolution.is_some() || weights.scalar() != Scalar::F32 {
            return None;
        }
        self.spare_bytes = Some(spare_bytes.clone());
        Some(self.hold_as_stored(Held::Floats(weights.clone()), &weights.shape))
    }

    /// As [`Self::hold`], for weights of `shape` of which no copy in `f32` is made later.
    pub fn hold_as_stored(&mut self, weights: Held, shape: &[usize]) -> View {
        self.held = Mutex::new(Some(weights));
        View::number(Scalar::F32, 0.0).broadcast(&[], shape)
    }

    /// The shape of the result and the axis that its columns are, if it can have an epilogue.
    pub fn columns(&self, rule: &ShapeRule) -> Option<(Vec<usize>, usize)> {
        let (operands, shape) = rule.verified.as_ref().filter(|_| self.result == Scalar::F32)?;
        let axis = match &self.convolution {
            Some(convolution) => Some(convolution.dimensions.output_feature),
            None => {
                let columns =
                    DotDimensions::with_left_rank(&self.op, operands[0].len()).ok()?.free(1, operands[1].len());
                (columns.len() == 1).then(|| shape.len() - 1)
            }
        };
        axis.filter(|_| operands.iter().chain([shape]).all(|shape| !shape.contains(&0)))
            .map(|axis| (shape.clone(), axis))
    }

    pub fn set_epilogue(&mut self, epilogue: Epilogue, has_residual: bool) {
        (self.epilogue, self.has_residual) = (Some(epilogue), has_residual);
    }

    /// `inputs` are the left operand, then the right one or its codes, zero points and scales, then
    /// the epilogue's residual.
    pub fn run(&self, inputs: &[View], shape: &[usize]) -> Result<View> {
        let (operands, residual) = inputs.split_at(inputs.len() - usize::from(self.has_residual));
        let (lhs, weights) = (&operands[0], &operands[1..]);
        if lhs.len() == 0 || weights[0].len() == 0 || shape.contains(&0) {
            return Ok(View::number(self.result, 0.0).broadcast(&[], shape));
        }
        check_size(&lhs.shape, lhs.scalar().bytes())?;
        let residual = residual.first().map(|residual| self.laid_out_as_result(residual, shape)).transpose()?;
        let finish =
            self.epilogue.as_ref().map(|epilogue| Finish { epilogue, residual: residual.as_ref().map(View::data) });
        match &self.convolution {
            Some(convolution) => convolution::run(self, convolution, lhs, weights, shape, finish),
            None => self.dot(lhs, weights, shape, finish),
        }
    }

    fn laid_out_as_result(&self, residual: &View, shape: &[usize]) -> Result<View> {
        let mut views = [residual.clone(), residual.restrided(shape.to_vec(), vec![0; shape.len()], 0)];
        spread_to_one_shape(&mut views)?;
        require!(self.op, views[0].shape == shape, "is added to a tensor of the other shape {:?}", residual.shape);
        Ok(match &self.convolution {
            Some(convolution) => views[0].permuted(&convolution.dimensions.to_channels_last()[2]).contiguous(),
            None => views[0].contiguous(),
        })
    }

    fn dot(&self, lhs: &View, weights: &[View], shape: &[usize], finish: Option<Finish>) -> Result<View> {
        let axes = DotDimensions::with_left_rank(&self.op, lhs.rank())?;
        let (rows, columns) = (axes.free(0, lhs.rank()), axes.free(1, weights[0].rank()));
        let mut view = lhs.permuted(&[&axes.batching[0][..], &rows, &axes.contracting[0]].concat());
        let contracted =
            merged_axes(&pick(&lhs.shape, &axes.contracting[0]), &pick(&lhs.strides, &axes.contracting[0]));
        if contracted.last().is_some_and(|&(_, stride)| stride != 1) {
            view = view.contiguous();
        }
        let left = Left { view, batch_axes: axes.batching[0].len(), row_axes: rows.len(), lane: Lane::Float };
        let groups = [&axes.batching[1], &axes.contracting[1], &columns];
        let sizes = groups.map(|axes| pick(&weights[0].shape, axes).iter().product());
        let order: Vec<_> = groups.into_iter().flatten().copied().collect();
        let arrange = |part: &View| part.permuted(&order).reshaped(&sizes);
        Ok(self.multiply(&left, weights, sizes[2], arrange, finish)?.reshaped(shape))
    }

    /// `arrange` brings each of `weights` to shape [batches, depth, `width`].
    pub fn multiply(
        &self,
        left: &Left,
        weights: &[View],
        width: usize,
        arrange: impl Fn(&View) -> View,
        finish: Option<Finish>,
    ) -> Result<View> {
        if left.view.scalar() != Scalar::F32 {
            check_size(&weights[0].shape, size_of::<Complex64>())?;
            return Ok(product::plain(left, &arrange(&weights[0]), self.result));
        }
        let sums = if self.result == Scalar::F32 { Sums::Replace(finish) } else { Sums::Integers };
        let stored = || match &*parallel::lock(&self.held) {
            Some(Held::Floats(floats)) => Ok(vec![arrange(floats)]),
            Some(Held::Groups(parts)) => Ok(vec![product::dequantized(parts)?.reshaped(&[1, left.depth(), width])]),
            None => Result::Ok(weights.iter().map(&arrange).collect::<Vec<_>>()),
        };
        if self.result == Scalar::I32
            && self.bytes.0.is_some()
            && weights[0].len() <= MOST_REPACKED
            && let Some((left, offset)) = left.in_bytes()
            && let Some(bytes) = &*self.bytes.get(|| ByteMatrix::new(&stored()?))?
        {
            return Ok(bytes.multiply(&left, offset));
        }
        if let Some(pair) = self.pair_for([left.depth(), width])
            && let Some(left) = left.in_pairs(pair)
        {
            let paired = self.paired.get(|| {
                check_size(&weights[0].shape, size_of::<f32>())?;
                Matrix::batch_in_pairs(&stored()?, pair)
            })?;
            return Ok(product::tuned(&left, &paired, width, sums));
        }
        let matrices = self.matrices.get(|| {
            check_size(&weights[0].shape, 0)?;
            // A later run, whose rows lie otherwise in memory, may want them in pairs.
            let may_pair = self.pair_for([left.depth(), width]).is_some() || self.result == Scalar::I32;
            let held = if may_pair { parallel::lock(&self.held).clone() } else { parallel::lock(&self.held).take() };
            let is_kernel = self.convolution.is_some() && self.matrices.0.is_some();
            Ok(match held {
                Some(Held::Groups(parts)) => vec![Matrix::in_groups(&parts)],
                Some(Held::Floats(floats)) => {
                    let pack = floats.is_sole_owner();
                    Matrix::batch(&[arrange(&floats)], pack)
                }
                None => Matrix::batch(&weights.iter().map(arrange).collect::<Vec<_>>(), is_kernel),
            })
        })?;
        if let Some(spare_bytes) = &self.spare_bytes
            && self.runs.fetch_add(1, Ordering::Relaxed) >= RUNS_BEFORE_COPYING
            && let Some(copies) = &*self.copies.get(|| Ok(packed_copies(&matrices, weights[0].len(), spare_bytes)))?
        {
            return Ok(product::tuned(left, copies, width, sums));
        }
        Ok(product::tuned(left, &matrices, width, sums))
    }

    /// What the operands had better be paired as, if the weights have this `shape`.
    fn pair_for(&self, shape: [usize; 2]) -> Option<Pair> {
        match self.result {
            Scalar::F32 => self.precision.pair_for(shape),
            // Pairs take twice the memory of bytes, which a convolution's small kernel can afford.
            _ => self.convolution.as_ref().map(|_| Pair::Integers),
        }
    }
}

/// `None` if `matrices` are packed already, or if their `elements` would take more than is spare.
fn packed_copies(matrices: &[Matrix], elements: usize, spare_bytes: &AtomicUsize) -> Option<Vec<Matrix>> {
    if !matrices.iter().all(|matrix| matches!(matrix, Matrix::InPlace(_))) {
        return None;
    }
    let take = |spare: usize| spare.checked_sub(elements.saturating_mul(size_of::<f32>()));
    spare_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
    matrices.iter().map(Matrix::packed).collect()
}

/// A contraction whose attributes are only known at run time.
pub fn once(Call { op, inputs, shape, results, .. }: Call) -> Result<View> {
    let sums = if sums_in_f32(results[0]) { Scalar::F32 } else { results[0] };
    let operands = inputs.iter().map(|view| convert(view, sums)).collect::<Result<Vec<_>>>()?;
    convert(&Contraction::new(Arc::new(op.clone()), sums, false, Precision::Full)?.run(&operands, shape)?, results[0])
}
