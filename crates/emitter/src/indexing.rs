//! Gathers.

use super::{Emitter, Size, fixed};
use quantize_base::error::Result;
use quantize_ir::{Attribute, GatherDimensions, Operation, Scalar, Value};

impl Emitter<'_> {
    /// NumPy's `take` along `axis`. The first `batch` axes of both tensors go together.
    pub fn take(&mut self, op: &Operation, value: Value, indices: Value, axis: usize, batch: usize) -> Result<Value> {
        let (rank, index_rank) = (self.rank(value), self.rank(indices));
        if batch > axis.min(index_rank) {
            return Err(op.error(format!("cannot have {batch} batch axes")));
        }
        let dimensions = GatherDimensions {
            offset_dims: (batch..axis).chain(axis + index_rank - batch..rank - 1 + index_rank - batch).collect(),
            collapsed_slice_dims: vec![axis],
            operand_batching_dims: (0..batch).collect(),
            start_indices_batching_dims: (0..batch).collect(),
            start_index_map: vec![axis],
            index_vector_dim: index_rank,
        };
        let result = self.gather(value, indices, &dimensions);
        if let Some((items, picks)) = self.known_contents(value).filter(|_| rank == 1).zip(self.known_contents(indices))
            && let Some(picked) = picks.iter().map(|pick| items.get(pick.dim()?).copied()).collect()
        {
            self.note_contents(result, picked);
        }
        Ok(result)
    }

    /// A gather whose slices span every axis that it does not collapse or batch.
    pub fn gather(&mut self, value: Value, indices: Value, dimensions: &GatherDimensions) -> Value {
        let is_dropped = |axis: &usize| {
            dimensions.collapsed_slice_dims.contains(axis) || dimensions.operand_batching_dims.contains(axis)
        };
        let (mut sizes, known) = (self.sizes(value), self.sizes(value));
        for axis in (0..known.len()).filter(is_dropped) {
            sizes[axis] = Size::ONE;
        }
        let mut found = self.sizes(indices);
        found.truncate(dimensions.index_vector_dim);
        let window = (0..known.len()).filter(|axis| !is_dropped(axis));
        for (&position, axis) in dimensions.offset_dims.iter().zip(window) {
            found.insert(position, known[axis]);
        }

        let ty = self.values[value].with_dims(found.iter().map(|size| size.dim()).collect());
        let numbers = ("dimension_numbers", dimensions.to_attribute());
        let result = match fixed(&sizes) {
            Some(sizes) => self.op_with(
                "stablehlo.gather",
                &[value, indices],
                ty,
                [numbers, ("slice_sizes", Attribute::axes(&sizes))],
            ),
            None => {
                let sizes = self.vector(&sizes, Scalar::I32);
                self.op_with("stablehlo.dynamic_gather", &[value, indices, sizes], ty, [numbers])
            }
        };
        self.with_sizes(result, &found)
    }
}
