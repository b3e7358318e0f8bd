//! Keeps a weight in GGUF's blocks. A product decodes a few channels at a time, and a lookup the rows that it picks.

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::graph::{Slot, Work};
use super::lowering::Lowering;
use crate::buffer::{Buffer, Scratch};
use crate::view::View;
use crate::{Precision, matmul, parallel, vectorized};
use quantize_base::error::Result;
use quantize_ir::{Attribute, BlockType, DotDimensions, GatherDimensions, Operation, Scalar};

/// The decoded weights of one task stay in the second-level cache.
const WEIGHTS_AT_ONCE: usize = 1 << 17;

#[derive(Clone)]
pub struct Blocks {
    kind: BlockType,
    /// `[channels, bytes]`.
    bytes: View,
    /// Only its shape and strides count: they lead to the weights as they would lie once decoded.
    layout: View,
}

impl Blocks {
    /// The weights of one channel.
    fn depth(&self) -> usize {
        self.kind.weights_in(self.bytes.shape[1])
    }

    /// As many channels from `first` on as `weights` has room for.
    fn decode(&self, first: usize, weights: &mut [f32]) {
        let bytes = &self.bytes.data::<u8>()[first * self.bytes.shape[1]..];
        vectorized(
            #[inline(always)]
            || self.kind.decode(bytes, weights),
        );
    }

    /// The runs of `channels` that start at `firsts`, one after the other.
    fn decode_runs(&self, firsts: &[usize], channels: usize, shape: &[usize]) -> View {
        let mut weights = Buffer::new(Scalar::F32, shape.iter().product());
        let runs = weights.data_mut().chunks_mut(channels * self.depth()).zip(firsts);
        runs.for_each(|(run, &first)| self.decode(first, run));
        View::row_major(weights, shape)
    }

    /// `rows` has the summed axis last.
    fn multiply(&self, rows: &View) -> View {
        let (rows, depth, channels) = (rows.contiguous(), self.depth(), self.bytes.shape[0]);
        let (count, mut shape) = (rows.len() / depth, rows.shape.clone());
        shape[rows.rank() - 1] = channels;
        let mut sums = Buffer::new(Scalar::F32, count * channels);
        let left = ArrayView2::from_shape((count, depth), &rows.data()[..rows.len()]).expect("sized to fit");
        let mut target = ArrayViewMut2::from_shape((count, channels), sums.data_mut()).expect("sized to fit");
        let width = (WEIGHTS_AT_ONCE / depth).next_multiple_of(64).max(64);
        let mut parts: Vec<_> = target.axis_chunks_iter_mut(Axis(1), width).enumerate().collect();
        let share = parallel::share(parts.len(), (count + 16) * depth * channels);
        parallel::for_each(parts.chunks_mut(share), |parts| {
            let mut scratch = Scratch::new(width * depth);
            for (number, part) in parts {
                let weights = &mut scratch.floats_mut()[..part.ncols() * depth];
                self.decode(*number * width, weights);
                let weights = ArrayView2::from_shape((part.ncols(), depth), weights).expect("sized to fit");
                parallel::alone(|| matmul(left, weights.t(), part.view_mut(), false, Precision::Full));
            }
        });
        View::row_major(sums, &shape)
    }
}

impl Lowering<'_> {
    /// The step that decodes all of them dies unless something other than a product or a lookup reads them.
    pub fn lower_blocks(&mut self, op: &Operation, kind: BlockType, input: Slot) -> Result<Slot> {
        let is_whole = |bytes: &&View| {
            let has_blocks = matches!(bytes.shape[..], [_, length] if kind.bytes_of(kind.weights_in(length)) == length);
            has_blocks && bytes.len() > 0 && bytes.scalar().bytes() == 1
        };
        let bytes = self.graph.value(input).filter(is_whole).ok_or_else(|| op.error("needs a constant of blocks"))?;
        let shape = [bytes.shape[0], kind.weights_in(bytes.shape[1])];
        let layout = bytes.restrided(shape.to_vec(), vec![shape[1], 1], 0);
        let blocks = Blocks { kind, bytes: bytes.contiguous(), layout };
        let slot = self.read_blocks(&blocks, &[], move |blocks, _| blocks.decode_runs(&[0], shape[0], &shape));
        self.blocks.insert(slot, blocks);
        Ok(slot)
    }

    /// `None` unless `op` reads blocks, in a way that need not decode them all.
    pub fn lower_on_blocks(&mut self, op: &Operation, inputs: &[Slot]) -> Result<Option<Slot>> {
        let side = usize::from(op.stablehlo().starts_with("dot"));
        let Some(blocks) = inputs.get(side).and_then(|slot| self.blocks.get(slot)).cloned() else { return Ok(None) };
        let layout = match op.stablehlo() {
            "dot" | "dot_general" => return Ok(self.multiply_by_blocks(op, inputs[0], &blocks)),
            "gather" => return Ok(self.look_up_blocks(op, inputs[1], &blocks)),
            "transpose" => Some(blocks.layout.permuted(&op.required("permutation", Attribute::as_axes)?)),
            "reshape" => self.values[op.results[0]].shape().and_then(|shape| {
                let strides = blocks.layout.strides_for(&shape)?;
                Some(blocks.layout.restrided(shape, strides, 0))
            }),
            _ => None,
        };
        let Some(layout) = layout else { return Ok(None) };
        let moved = self.lower_kernel(op, inputs.to_vec(), &[Scalar::F32])?[0];
        self.blocks.insert(moved, Blocks { layout, ..blocks });
        Ok(Some(moved))
    }

    fn multiply_by_blocks(&mut self, op: &Operation, rows: Slot, blocks: &Blocks) -> Option<Slot> {
        let (ty, layout) = (&self.values[op.operands[0]], &blocks.layout);
        let axes = DotDimensions::with_left_rank(op, ty.rank()?).ok()?;
        let (&[left], &[right]) = (&axes.contracting[0][..], &axes.contracting[1][..]) else { return None };
        let is_plain = axes.batching[0].is_empty()
            && (left + 1, layout.rank()) == (ty.rank()?, 2)
            && (layout.shape[right], layout.strides[right]) == (blocks.depth(), 1)
            && [ty, &self.values[op.results[0]]].iter().all(|ty| ty.scalar() == Some(Scalar::F32))
            && ty.dims()?[left] == Some(blocks.depth());
        is_plain.then(|| self.read_blocks(blocks, &[rows], |blocks, inputs| blocks.multiply(&inputs[0])))
    }

    /// Of whole rows of a table, or whole matrices of a stack.
    fn look_up_blocks(&mut self, op: &Operation, indices: Slot, blocks: &Blocks) -> Option<Slot> {
        let (axes, shape) = (GatherDimensions::of(op).ok()?, self.values[op.results[0]].shape()?);
        let (sizes, table) = (op.attribute("slice_sizes")?.as_axes()?, &blocks.layout.shape);
        let is_plain = axes.start_index_map == [0]
            && axes.operand_batching_dims.is_empty()
            && axes.offset_dims.iter().copied().eq(shape.len() - axes.offset_dims.len()..shape.len())
            && (sizes[0], &sizes[1..]) == (1, &table[1..])
            && blocks.layout.is_row_major()
            && blocks.bytes.shape[0].is_multiple_of(table[0]);
        let (last, channels) = (table[0] as i64 - 1, blocks.bytes.shape[0] / table[0]);
        let look_up = move |blocks: &Blocks, inputs: &[View]| {
            let first_of = |index: i64| index.clamp(0, last) as usize * channels;
            blocks.decode_runs(&inputs[0].integers().into_iter().map(first_of).collect::<Vec<_>>(), channels, &shape)
        };
        is_plain.then(|| self.read_blocks(blocks, &[indices], look_up))
    }

    /// A step that is never folded, since a plan would then hold the floats.
    fn read_blocks(
        &mut self,
        blocks: &Blocks,
        inputs: &[Slot],
        work: impl Fn(&Blocks, &[View]) -> View + Send + Sync + 'static,
    ) -> Slot {
        let blocks = blocks.clone();
        let action = Work::Action(Box::new(move |inputs, _| Ok(vec![work(&blocks, &inputs)])));
        self.graph.push(action, inputs, &[Scalar::F32], false)[0]
    }
}
