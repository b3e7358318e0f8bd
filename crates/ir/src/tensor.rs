//! Dense tensor data: row-major, shared, and cheap to clone.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::{FloatKind, Mapped, Pager, Scalar, Type, row_major_strides};

/// A Rust number that is the natural form of a [`Scalar`].
pub trait Native: Pod {
    const SCALAR: Scalar;
}

macro_rules! native {
    ($($rust:ty => $scalar:expr),*) => {
        $(impl Native for $rust { const SCALAR: Scalar = $scalar; })*
    };
}
native!(f32 => Scalar::F32, f64 => Scalar::F64, i8 => Scalar::I8, i32 => Scalar::I32, i64 => Scalar::I64);

/// Memory by alignment alone, so that any vector of plain numbers moves in and out without a copy.
#[derive(Clone)]
enum Words {
    One(Vec<u8>),
    Two(Vec<u16>),
    Four(Vec<u32>),
    Eight(Vec<u64>),
    /// Exactly the elements, in a file.
    Mapped(Mapped),
}

/// Evaluates `$body` on the vector inside `$words`, whichever its type, or else `$other`.
macro_rules! with_words {
    ($words:expr, $vector:ident => $body:expr, $mapped:pat => $other:expr) => {
        match $words {
            Words::One($vector) => $body,
            Words::Two($vector) => $body,
            Words::Four($vector) => $body,
            Words::Eight($vector) => $body,
            Words::Mapped($mapped) => $other,
        }
    };
}

/// Elements take [`Scalar::bytes`] each. Booleans are 0 or 1, narrow integers are extended to
/// their whole byte by their signedness, small floats are their bits, and a complex number is its
/// real part, then its imaginary part.
#[derive(Clone)]
pub struct Tensor {
    scalar: Scalar,
    shape: Vec<usize>,
    words: Arc<Words>,
    /// The words that hold the elements.
    used: Range<usize>,
}

impl Tensor {
    pub fn new<T: Native>(shape: &[usize], values: Vec<T>) -> Self {
        Self::from_vec(T::SCALAR, shape, values)
    }

    /// Takes over `values`, whose type must have the width of `scalar` or of its complex parts.
    pub fn from_vec<T: Pod>(scalar: Scalar, shape: &[usize], values: Vec<T>) -> Self {
        assert_eq!(size_of_val(&values[..]), shape.iter().product::<usize>() * scalar.bytes());
        Self::within(scalar, shape, values, 0)
    }

    /// As [`Self::from_vec`], but the elements start at word `first`, and more words may follow.
    pub fn within<T: Pod>(scalar: Scalar, shape: &[usize], values: Vec<T>, first: usize) -> Self {
        assert_eq!(align_of::<T>(), word_bytes(scalar));
        let used = first..first + shape.iter().product::<usize>() * scalar.bytes() / word_bytes(scalar);
        let words = match align_of::<T>() {
            1 => Words::One(bytemuck::cast_vec(values)),
            2 => Words::Two(bytemuck::cast_vec(values)),
            4 => Words::Four(bytemuck::cast_vec(values)),
            _ => Words::Eight(bytemuck::cast_vec(values)),
        };
        Self { scalar, shape: shape.to_vec(), words: Arc::new(words), used }
    }

    /// The elements that start `offset` bytes into `file`. `None` unless they lie within it, and are aligned.
    pub fn in_file(scalar: Scalar, shape: &[usize], file: &Mapped, offset: usize) -> Option<Self> {
        let bytes = shape.iter().try_fold(scalar.bytes(), |bytes, &size| bytes.checked_mul(size))?;
        let mapped = file.part(offset..offset.checked_add(bytes)?)?;
        if !mapped.address().is_multiple_of(word_bytes(scalar)) {
            return None;
        }
        let used = 0..bytes / word_bytes(scalar);
        Some(Self { scalar, shape: shape.to_vec(), words: Arc::new(Words::Mapped(mapped)), used })
    }

    /// What pages the elements in and out, if they lie in a file.
    pub fn pager(&self) -> Option<&Arc<Pager>> {
        if let Words::Mapped(mapped) = &*self.words { Some(mapped.pager()) } else { None }
    }

    /// The same elements in a temporary file of `pager`. They stay in memory if they are few, or the disk is full.
    pub fn parked(self, pager: Option<&Arc<Pager>>) -> Self {
        let Some(pager) = pager.filter(|pager| self.pager().is_none() && pager.is_worth_mapping(self.bytes())) else {
            return self;
        };
        let file = pager.park(self.data()).ok();
        file.and_then(|file| Self::in_file(self.scalar, &self.shape, &file, 0)).unwrap_or(self)
    }

    pub(super) fn is_in_input(&self) -> bool {
        matches!(&*self.words, Words::Mapped(mapped) if mapped.is_input)
    }

    /// The same elements in a temporary file of its pager, or else in memory.
    pub fn detached(&self) -> Self {
        let file = self.pager().and_then(|pager| pager.park(self.data()).ok());
        file.and_then(|file| Self::in_file(self.scalar, &self.shape, &file, 0)).unwrap_or_else(|| {
            let mut copy = Self::zeros(self.scalar, &self.shape);
            copy.data_mut::<u8>().copy_from_slice(self.data());
            copy
        })
    }

    pub fn zeros(scalar: Scalar, shape: &[usize]) -> Self {
        let count = shape.iter().product::<usize>() * scalar.bytes() / word_bytes(scalar);
        match word_bytes(scalar) {
            1 => Self::from_vec(scalar, shape, vec![0u8; count]),
            2 => Self::from_vec(scalar, shape, vec![0u16; count]),
            4 => Self::from_vec(scalar, shape, vec![0u32; count]),
            _ => Self::from_vec(scalar, shape, vec![0u64; count]),
        }
    }

    /// Builds a tensor from one word per element, or two per complex element.
    pub fn from_bits(scalar: Scalar, shape: &[usize], bits: impl Iterator<Item = u64>) -> Self {
        match word_bytes(scalar) {
            1 => Self::from_vec(scalar, shape, bits.map(|word| word as u8).collect()),
            2 => Self::from_vec(scalar, shape, bits.map(|word| word as u16).collect()),
            4 => Self::from_vec(scalar, shape, bits.map(|word| word as u32).collect()),
            _ => Self::from_vec(scalar, shape, bits.collect()),
        }
    }

    /// Converts numbers to `scalar`: floats round to nearest, and integers truncate.
    pub fn from_numbers(scalar: Scalar, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        let values = values.into_iter();
        match scalar {
            Scalar::Float(kind) => Self::from_bits(scalar, shape, values.map(|x| kind.encode(x))),
            Scalar::Complex(kind) => Self::from_bits(scalar, shape, values.flat_map(|x| [kind.encode(x), 0])),
            Scalar::Bool => Self::from_bits(scalar, shape, values.map(|x| u64::from(x != 0.0))),
            _ => Self::from_bits(scalar, shape, values.map(|x| x as i128 as u64)),
        }
    }

    /// Rounds `values` to `scalar`, without a copy if that is `f32`.
    pub fn from_f32(scalar: Scalar, shape: &[usize], values: Vec<f32>) -> Self {
        match scalar {
            Scalar::F32 => Self::new(shape, values),
            _ => Self::from_numbers(scalar, shape, values.into_iter().map(f64::from)),
        }
    }

    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.used.len() * word_bytes(self.scalar)
    }

    /// Where the elements start in memory, which tells tensors apart without paging any in.
    pub fn address(&self) -> usize {
        with_words!(&*self.words, words => words[self.used.clone()].as_ptr().addr(), mapped => mapped.address())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn ty(&self) -> Type {
        Type::tensor(&self.shape, self.scalar)
    }

    /// The data as `T`, which must be no more aligned than the elements.
    pub fn data<T: Pod>(&self) -> &[T] {
        with_words!(
            &*self.words,
            words => bytemuck::cast_slice(&words[self.used.clone()]),
            mapped => bytemuck::cast_slice(mapped.bytes())
        )
    }

    /// The data for writing, copied first if it is shared.
    pub fn data_mut<T: Pod>(&mut self) -> &mut [T] {
        // Only the elements are copied, since they may be a small part of the shared words.
        if self.is_shared() {
            let mut copy = Self::zeros(self.scalar, &self.shape);
            copy.data_mut::<u8>().copy_from_slice(self.data());
            *self = copy;
        }
        with_words!(
            Arc::make_mut(&mut self.words),
            words => bytemuck::cast_slice_mut(&mut words[self.used.clone()]),
            _ => unreachable!("a mapped tensor has just been copied")
        )
    }

    /// True if dropping the tensor would free no memory.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.words) > 1 || self.pager().is_some()
    }

    /// Gives all the memory back for reuse, if nothing shares it and it is aligned as `T` is.
    pub fn into_vec<T: Pod>(self) -> Option<Vec<T>> {
        with_words!(Arc::into_inner(self.words)?, words => bytemuck::try_cast_vec(words).ok(), _ => None)
    }

    /// The same memory under another shape of equal size.
    pub fn reshaped(mut self, shape: &[usize]) -> Self {
        assert_eq!(self.len(), shape.iter().product::<usize>());
        self.shape = shape.to_vec();
        self
    }

    /// The indices `rows` of the first axis, in the same memory.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let words_per_row = self.used.len() / self.shape[0].max(1);
        let used = self.used.start + rows.start * words_per_row..self.used.start + rows.end * words_per_row;
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        let Words::Mapped(mapped) = &*self.words else { return Self { shape, used, ..self.clone() } };
        // With a range of its own, reading the part does not count as reading the whole.
        Self::in_file(self.scalar, &shape, mapped, used.start * word_bytes(self.scalar)).expect("the rows exist")
    }

    /// All elements in order, as tensors of rank 1. A pass over them never needs much of a mapped tensor at once.
    pub fn pieces(&self) -> impl Iterator<Item = Self> + use<> {
        const ELEMENTS: usize = 1 << 20;
        let flat = self.clone().reshaped(&[self.len()]);
        (0..flat.len()).step_by(ELEMENTS).map(move |first| flat.part(first..flat.len().min(first + ELEMENTS)))
    }

    /// The same memory under another element type of equal width.
    pub fn reinterpreted(self, scalar: Scalar) -> Self {
        assert_eq!((scalar.bytes(), word_bytes(scalar)), (self.scalar.bytes(), word_bytes(self.scalar)));
        Self { scalar, ..self }
    }

    /// Its bytes as elements of any width, if those fill it. In a file they stay there, unless they are not aligned.
    pub fn bytes_as(&self, scalar: Scalar, shape: &[usize]) -> Option<Self> {
        let fills = shape.iter().try_fold(scalar.bytes(), |bytes, &size| bytes.checked_mul(size)) == Some(self.bytes());
        let shared = match &*self.words {
            _ if !fills => return None,
            _ if scalar == self.scalar => Some(self.clone().reshaped(shape)),
            Words::Mapped(mapped) => Self::in_file(scalar, shape, mapped, 0),
            _ => None,
        };
        shared.or_else(|| {
            let mut copy = Self::zeros(scalar, shape);
            copy.data_mut::<u8>().copy_from_slice(self.data());
            Some(copy)
        })
    }

    /// The bits of element `index`; complex elements count as two.
    pub fn bits_at(&self, index: usize) -> u64 {
        let index = self.used.start + index;
        match &*self.words {
            Words::One(words) => u64::from(words[index]),
            Words::Two(words) => u64::from(words[index]),
            Words::Four(words) => u64::from(words[index]),
            Words::Eight(words) => words[index],
            Words::Mapped(mapped) => {
                let (mut word, width) = ([0; 8], word_bytes(self.scalar));
                word[..width].copy_from_slice(&mapped.bytes()[index * width..][..width]);
                u64::from_le_bytes(word)
            }
        }
    }

    /// Element `index` of an integer or boolean tensor. `ui64` wraps.
    pub fn integer_at(&self, index: usize) -> i64 {
        let unused = if self.scalar.is_unsigned() { 0 } else { 64 - 8 * word_bytes(self.scalar) };
        (self.bits_at(index) << unused) as i64 >> unused
    }

    /// Element `index` as a number; the real part, if it is complex.
    pub fn number_at(&self, index: usize) -> f64 {
        match self.scalar {
            Scalar::Float(kind) => kind.decode(self.bits_at(index)),
            Scalar::Complex(kind) => kind.decode(self.bits_at(2 * index)),
            scalar if scalar.is_unsigned() => self.bits_at(index) as f64,
            _ => self.integer_at(index) as f64,
        }
    }

    pub fn integers(&self) -> impl ExactSizeIterator<Item = i64> + '_ {
        (0..self.len()).map(|index| self.integer_at(index))
    }

    pub fn numbers(&self) -> impl ExactSizeIterator<Item = f64> + '_ {
        (0..self.len()).map(|index| self.number_at(index))
    }

    /// The elements as `f32`, borrowed if they already are.
    pub fn to_f32(&self) -> Cow<'_, [f32]> {
        match self.scalar {
            Scalar::F32 => Cow::Borrowed(self.data()),
            Scalar::Float(kind @ (FloatKind::BF16 | FloatKind::F16)) => {
                let mut floats = vec![0.0; self.len()];
                if self.len() <= ELEMENTS_PER_TASK {
                    widen(kind, self.data(), &mut floats);
                } else {
                    let parts = self.data().par_chunks(ELEMENTS_PER_TASK).zip(floats.par_chunks_mut(ELEMENTS_PER_TASK));
                    parts.for_each(|(halves, floats)| widen(kind, halves, floats));
                }
                floats.into()
            }
            _ => self.numbers().map(|x| x as f32).collect(),
        }
    }

    /// True for `bf16` or `f16` in a file: a weight that is widened only where it is read.
    pub fn is_mapped_half(&self) -> bool {
        self.pager().is_some() && self.scalar.is_half()
    }

    /// The same numbers as `f32`, sharing the memory if they already are.
    pub fn widened(self) -> Self {
        if self.scalar == Scalar::F32 { self } else { Self::new(&self.shape, self.to_f32().into_owned()) }
    }

    /// Axis `i` of the result is axis `permutation[i]` of `self`.
    pub fn transposed(&self, permutation: &[usize]) -> Self {
        let shape: Vec<_> = permutation.iter().map(|&axis| self.shape[axis]).collect();
        if permutation.iter().filter(|&&axis| self.shape[axis] != 1).is_sorted() {
            return self.clone().reshaped(&shape);
        }
        let strides = row_major_strides(&self.shape);
        self.strided(&shape, &permutation.iter().map(|&axis| strides[axis]).collect::<Vec<_>>(), 0)
    }

    /// Copies out the elements at `offset + index · strides`. A stride of zero broadcasts.
    pub fn strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> Self {
        let mut result = Self::zeros(self.scalar, shape);
        match self.scalar.bytes() {
            1 => copy_strided::<[u8; 1]>(&self.data()[offset..], shape, strides, result.data_mut()),
            2 => copy_strided::<[u8; 2]>(&self.data()[offset..], shape, strides, result.data_mut()),
            4 => copy_strided::<[u8; 4]>(&self.data()[offset..], shape, strides, result.data_mut()),
            8 => copy_strided::<[u8; 8]>(&self.data()[offset..], shape, strides, result.data_mut()),
            _ => copy_strided::<[u8; 16]>(&self.data()[offset..], shape, strides, result.data_mut()),
        }
        result
    }
}

const ELEMENTS_PER_TASK: usize = 1 << 18;

/// From the bits of `bf16` or `f16`.
#[inline(always)]
pub fn widen(kind: FloatKind, halves: &[u16], floats: &mut [f32]) {
    if kind == FloatKind::F16 {
        return bytemuck::cast_slice::<_, half::f16>(halves).convert_to_f32_slice(floats);
    }
    // `bf16::to_f32` tests for NaN, which takes several times as long.
    for (float, &half) in floats.iter_mut().zip(halves) {
        *float = f32::from_bits(u32::from(half) << 16);
    }
}

fn word_bytes(scalar: Scalar) -> usize {
    if let Scalar::Complex(kind) = scalar { Scalar::Float(kind).bytes() } else { scalar.bytes() }
}

/// Fills `target` a band of rows at a time, column by column, so that a transpose uses each cache
/// line that it loads for the whole band.
fn copy_strided<T: Copy + Send + Sync>(source: &[T], shape: &[usize], strides: &[usize], target: &mut [T]) {
    const BAND: usize = 16;
    if target.is_empty() {
        return;
    }
    let (&width, outer) = shape.split_last().unwrap_or((&1, &[]));
    let step = strides.last().copied().unwrap_or(1);
    let start_of = |mut row: usize| {
        let mut start = 0;
        for (size, stride) in outer.iter().zip(strides).rev() {
            start += row % size * stride;
            row /= size;
        }
        start
    };
    let bands = target.par_chunks_mut(BAND * width).with_min_len(ELEMENTS_PER_TASK.div_ceil(BAND * width));
    bands.enumerate().for_each(|(band, rows)| {
        let starts: [usize; BAND] = std::array::from_fn(|row| start_of(band * BAND + row));
        let block = if step > 1 { BAND } else { width };
        for first in (0..width).step_by(block) {
            for (row, start) in rows.chunks_mut(width).zip(starts) {
                let columns = &mut row[first..width.min(first + block)];
                for (column, element) in (first..).zip(columns) {
                    *element = source[start + column * step];
                }
            }
        }
    });
}

/// Equality of bits, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.scalar, &self.shape) == (other.scalar, &other.shape)
            && (self.address() == other.address() || self.data::<u8>() == other.data::<u8>())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.ty(), self.numbers().take(16).collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_to_a_part_copies_only_that_part() {
        let whole = Tensor::new(&[3, 2], vec![1, 2, 3, 4, 5, 6]);
        let mut row = whole.part(1..2);
        row.data_mut::<i32>()[0] = 9;
        assert_eq!(whole.data::<i32>()[2], 3);
        assert_eq!(row.into_vec::<u32>(), Some(vec![9, 4]));
    }
}
