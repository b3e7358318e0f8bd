//! Batches of matrix products, which dots and convolutions both come down to.

use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};
use num_complex::Complex64;

use super::elementwise::{Elementwise, Formula, convert};
use crate::buffer::Buffer;
use crate::kernels::columns::{Codes, Columns, Halves, Packed, Strided};
use crate::kernels::gemm::{Lane, Rows, Sums, multiply};
use crate::kernels::pairs::Pair;
use crate::kernels::quads::{self, Quads};
use crate::kernels::simd::Level;
use crate::number::Number;
use crate::parallel;
use crate::view::{View, merged_axes, offsets};
use quantize_base::error::Result;
use quantize_ir::{FloatKind, Scalar};

/// The left operands: a view whose axes count batches, then rows, then the contracted index.
pub struct Left {
    pub view: View,
    pub batch_axes: usize,
    pub row_axes: usize,
    pub lane: Lane,
}

impl Left {
    /// Where each batch starts, and each row within a batch.
    fn starts(&self) -> [Vec<usize>; 2] {
        [0..self.batch_axes, self.batch_axes..self.batch_axes + self.row_axes]
            .map(|axes| offsets(&self.view.shape[axes.clone()], &self.view.strides[axes]))
    }

    pub fn depth(&self) -> usize {
        self.view.shape[self.batch_axes + self.row_axes..].iter().product()
    }

    /// All the memory from the first element to the last.
    fn span(&self) -> View {
        let reach: usize =
            self.view.shape.iter().zip(&self.view.strides).map(|(size, stride)| (size - 1) * stride).sum();
        self.view.restrided(vec![reach + 1], vec![1], 0)
    }

    /// The same numbers, two neighbours to an element, if every row falls into such pairs.
    pub fn in_pairs(&self, pair: Pair) -> Option<Self> {
        self.fits(Lane::Pair(pair), 2)
            .then(|| self.joined(Lane::Pair(pair), 2, |numbers, pairs| pair.of_neighbours(numbers, pairs)))
    }

    /// The same for four whole numbers, if some offset makes unsigned bytes of all. Also gives that offset.
    pub fn in_bytes(&self) -> Option<(Self, i32)> {
        let span = self.fits(Lane::Bytes, 4).then(|| self.span())?;
        let [least, greatest] = quads::extremes(&span.data()[..span.len()]);
        let join = |numbers: &[f32], quads: &mut [u32]| quads::of_neighbours(numbers, -least, quads);
        (greatest - least <= 255.0).then(|| (self.joined(Lane::Bytes, 4, join), -least as i32))
    }

    /// Whether every row falls into runs of `count` neighbours, which the processor can multiply as a `lane`.
    fn fits(&self, lane: Lane, count: usize) -> bool {
        let mut axes = self.view.shape.iter().zip(&self.view.strides);
        self.view.rank() > self.batch_axes + self.row_axes
            && axes.next_back().is_some_and(|(length, &step)| step == 1 && length.is_multiple_of(count))
            && axes.all(|(&size, stride)| size == 1 || stride.is_multiple_of(count))
            && lane.suits(Level::best())
    }

    fn joined(&self, lane: Lane, count: usize, join: impl Fn(&[f32], &mut [u32]) + Sync) -> Self {
        let (span, last) = (self.span(), self.view.rank() - 1);
        let mut lanes = Buffer::new(Scalar::F32, span.len() / count);
        let share = parallel::share(span.len() / count, 16 * span.len());
        let parts = span.data()[..span.len()].chunks(count * share).zip(lanes.data_mut().chunks_mut(share));
        parallel::for_each(parts, |(numbers, lanes)| join(numbers, lanes));
        let shape = [&self.view.shape[..last], &[self.view.shape[last] / count]].concat();
        let strides = self.view.strides[..last].iter().map(|stride| stride / count).chain([1]).collect();
        Self { view: View::row_major(lanes, &[span.len() / count]).restrided(shape, strides, 0), lane, ..*self }
    }

    /// The consecutive runs that a row consists of, and their length.
    fn runs(&self) -> (Vec<usize>, usize) {
        let outer = self.batch_axes + self.row_axes;
        let mut axes = merged_axes(&self.view.shape[outer..], &self.view.strides[outer..]);
        let length = axes.pop_if(|axis| axis.1 == 1).map_or(1, |axis| axis.0);
        let (sizes, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        (offsets(&sizes, &strides), length)
    }
}

/// One right operand, ready for the tuned loop.
pub enum Matrix {
    InPlace(View),
    Halves(Halves),
    Packed(Packed),
    Codes(Codes),
    /// `bf16` whose columns are consecutive in memory, and so are pairs as they lie.
    Paired(View),
}

impl Matrix {
    /// Splits `parts` of shape [batches, depth, width]: floats, or codes with their zero points and scales.
    pub fn batch(parts: &[View], pack: bool) -> Vec<Self> {
        let level = Level::best();
        let matrix = |batch| match &parts.iter().map(|part| part.at(0, batch)).collect::<Vec<_>>()[..] {
            [codes, zero_points, scales] => Self::Codes(Codes::new(level, codes, zero_points, scales)),
            [halves] if halves.scalar().is_half() => Self::Halves(Halves::new(halves)),
            [floats, ..] if pack => Self::pack(floats, None),
            floats => Self::InPlace(floats[0].clone()),
        };
        (0..parts[0].shape[0]).map(matrix).collect()
    }

    /// Takes codes, zero points and scales of shape [groups, rows of a group, width].
    pub fn in_groups([codes, zero_points, scales]: &[View; 3]) -> Self {
        Self::Codes(Codes::in_groups(Level::best(), codes, &zero_points.at(1, 0), &scales.at(1, 0)))
    }

    /// The partners of [`Left::in_pairs`]: two rows become one.
    pub fn batch_in_pairs(parts: &[View], pair: Pair) -> Result<Vec<Self>> {
        let matrix = |batch| {
            let parts: Vec<_> = parts.iter().map(|part| part.at(0, batch)).collect();
            if pair == Pair::Halves && pairs_in(&parts[0]).is_some() {
                return Ok(Self::Paired(parts[0].clone()));
            }
            Ok(Self::pack(&convert(&dequantized(&parts)?, Scalar::F32)?, Some(pair)))
        };
        (0..parts[0].shape[0]).map(matrix).collect()
    }

    /// A packed copy of a matrix that is read in place.
    pub fn packed(&self) -> Option<Self> {
        if let Self::InPlace(floats) = self { Some(Self::pack(floats, None)) } else { None }
    }

    fn pack(floats: &View, pair: Option<Pair>) -> Self {
        Self::Packed(Packed::of(Level::best(), as_array(floats), pair))
    }

    fn columns(&self) -> Columns<'_> {
        match self {
            Self::InPlace(view) => Columns::Strided(strided(view)),
            Self::Halves(halves) => Columns::Halves(halves),
            Self::Packed(packed) => Columns::Packed(packed),
            Self::Codes(codes) => Columns::Codes(codes),
            Self::Paired(halves) => Columns::Strided(pairs_in(halves).expect("it was checked when this was made")),
        }
    }
}

/// Whole numbers that fit in signed bytes: the partner of [`Left::in_bytes`].
pub struct ByteMatrix {
    matrix: Matrix,
    sums: Vec<i32>,
}

impl ByteMatrix {
    /// `None` unless `parts` are one batch of such numbers.
    pub fn new(parts: &[View]) -> Result<Option<Self>> {
        if parts[0].shape[0] != 1 {
            return Ok(None);
        }
        let floats = dequantized(parts)?.at(0, 0).contiguous();
        let [least, greatest] = quads::extremes(&floats.data()[..floats.len()]);
        Ok((least >= -128.0 && greatest <= 127.0).then(|| {
            let Quads { packed, sums } = Quads::of(Level::best(), as_array(&floats), &vec![1.0; floats.shape[1]]);
            Self { matrix: Matrix::Packed(packed), sums }
        }))
    }

    /// As [`tuned`], for a `left` whose numbers have gained `offset`.
    pub fn multiply(&self, left: &Left, offset: i32) -> View {
        let products = tuned(left, std::slice::from_ref(&self.matrix), self.sums.len(), Sums::Integers);
        let (shape, mut products) = (products.shape.clone(), products.into_copy());
        let gained: Vec<_> = self.sums.iter().map(|sum| sum.wrapping_mul(offset)).collect();
        for row in products.data_mut::<i32>().chunks_mut(gained.len()) {
            row.iter_mut().zip(&gained).for_each(|(product, gained)| *product = product.wrapping_sub(*gained));
        }
        View::row_major(products, &shape)
    }
}

fn as_array(matrix: &View) -> ArrayView2<'_, f32> {
    let shape = (matrix.shape[0], matrix.shape[1]).strides((matrix.strides[0], matrix.strides[1]));
    ArrayView2::from_shape(shape, matrix.data()).expect("a view lies within its data")
}

fn pairs_in(matrix: &View) -> Option<Strided<'_>> {
    let is_paired = matrix.scalar() == Scalar::Float(FloatKind::BF16) && matrix.strides == [1, matrix.shape[0]];
    let halves = matrix.data::<u16>().get(..matrix.len()).filter(|_| is_paired)?;
    Some(Strided { data: bytemuck::try_cast_slice(halves).ok()?, strides: [1, matrix.shape[0] / 2] })
}

fn strided(matrix: &View) -> Strided<'_> {
    Strided { data: matrix.data(), strides: [matrix.strides[0], matrix.strides[1]] }
}

/// The floats that `parts` stand for.
pub fn dequantized(parts: &[View]) -> Result<View> {
    match parts {
        [floats] => Ok(floats.clone()),
        _ => Elementwise { formula: Formula::Dequantize, operand: parts[0].scalar(), result: Scalar::F32 }
            .run(parts.to_vec()),
    }
}

/// Multiplies `f32` matrices into shape [batches, rows, `width`].
pub fn tuned(left: &Left, right: &[Matrix], width: usize, sums: Sums) -> View {
    let result = if matches!(sums, Sums::Integers) { Scalar::I32 } else { Scalar::F32 };
    let ([batches, starts], (runs, run_length)) = (left.starts(), left.runs());
    let size = starts.len() * width;
    let mut target = Buffer::new(result, batches.len() * size);
    let share = parallel::share(batches.len(), batches.len() * size * runs.len() * run_length);
    parallel::for_each(target.data_mut::<f32>().chunks_mut(share * size).enumerate(), |(task, part)| {
        for (batch, target) in (task * share..).zip(part.chunks_mut(size)) {
            let rows = Rows::new(&left.view.data()[batches[batch]..], &starts, &runs, run_length).holding(left.lane);
            let target = ArrayViewMut2::from_shape((starts.len(), width), target).expect("sized to fit");
            multiply(Level::best(), rows, right[batch].columns(), target, sums.below(batch * starts.len()));
        }
    });
    View::row_major(target, &[batches.len(), starts.len(), width])
}

/// As [`tuned`] for any type, with `right` of shape [batches, depth, width].
pub fn plain(left: &Left, right: &View, result: Scalar) -> View {
    match result {
        Scalar::Float(_) => plain_as::<f64>(left, right, result),
        Scalar::Complex(_) => plain_as::<Complex64>(left, right, result),
        _ => plain_as::<i64>(left, right, result),
    }
}

fn plain_as<T: Number>(left: &Left, right: &View, result: Scalar) -> View {
    let ([batches, starts], (runs, run_length)) = (left.starts(), left.runs());
    let (depth, width) = (right.shape[1], right.shape[2]);
    let (data, right) = (T::read(&left.span()), T::read(right));
    let mut sums = vec![T::default(); batches.len() * starts.len() * width];
    let share = parallel::share(sums.len() / width, 8 * sums.len() * depth);
    parallel::for_each(sums.chunks_mut(share * width).enumerate(), |(task, part)| {
        for (row, sums) in (task * share..).zip(part.chunks_mut(width)) {
            let (batch, start) = (row / starts.len(), starts[row % starts.len()]);
            let factors = runs.iter().flat_map(|run| &data[batches[batch] + start + run..][..run_length]);
            for (&factor, line) in factors.zip(right[batch * depth * width..].chunks(width)) {
                for (sum, &other) in sums.iter_mut().zip(line) {
                    *sum = sum.plus_product(factor, other, result);
                }
            }
        }
    });
    T::write(result, &[batches.len(), starts.len(), width], sums)
}
