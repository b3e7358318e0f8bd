//! Keeps weights as small as they are stored, on their way from a constant to the operation that reads them.

use super::graph::Slot;
use super::lowering::Lowering;
use crate::ops::Formula;
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{Operation, Scalar};

impl Lowering<'_> {
    /// Moves what is stored rather than the floats, which also reads few rows of a table. `None` unless `op` only
    /// moves a weight that is quantized or narrow.
    pub fn move_weight(&mut self, op: &Operation, inputs: &[Slot]) -> Result<Option<Slot>> {
        let Some((&first, rest)) = inputs.split_first().filter(|_| op.is_data_movement()) else { return Ok(None) };
        if let Some(halves) = self.graph.narrow_weight(first) {
            let moved = self.lower_kernel(op, [&[halves], rest].concat(), &[self.graph.scalar(halves)])?;
            return self.graph.convert(moved[0], Scalar::F32).map(Some);
        }
        let first = self.with_groups_spread(first)?;
        let Some(parts) = self.graph.quantized_weight(first) else { return Ok(None) };
        if let Some(groups) = self.joined_groups(op, parts) {
            // These steps die unless something other than a product reads the matrix.
            let matrix = self.lower_kernel(op, vec![first], &[Scalar::F32])?[0];
            self.grouped.insert(matrix, groups);
            return Ok(Some(matrix));
        }
        let mut moved = Vec::new();
        for part in parts {
            moved.extend(self.lower_kernel(op, [&[part], rest].concat(), &[self.graph.scalar(part)])?);
        }
        self.graph.elementwise(Formula::Dequantize, &moved, Scalar::F32).map(Some)
    }

    /// The `parts`, if `op` joins their groups of rows into one matrix. Strides cannot say that, so moving them would
    /// give each code a scale of its own.
    fn joined_groups(&self, op: &Operation, parts: [Slot; 3]) -> Option<[View; 3]> {
        let parts: [View; 3] = self.graph.values(&parts)?.try_into().ok()?;
        let &[groups, rows, columns] = &parts[0].shape[..] else { return None };
        let shape = [groups * rows, columns];
        let is_join = op.stablehlo() == "reshape" && self.values[op.results[0]].shape()? == shape;
        let has_groups = parts[1..].iter().all(|part| part.strides[1] == 0) && parts[2].strides_for(&shape).is_none();
        (is_join && has_groups).then_some(parts)
    }

    /// `slot`, as a plain quantized weight if it is one in groups.
    pub fn with_groups_spread(&mut self, slot: Slot) -> Result<Slot> {
        let Some(parts) = self.grouped.get(&slot).cloned() else { return Ok(slot) };
        let shape = matrix_shape(&parts[0]);
        let spread = parts.map(|part| self.graph.constant(part.reshaped(&shape)));
        self.graph.elementwise(Formula::Dequantize, &spread, Scalar::F32)
    }
}

/// Of the matrix that `groups` make together.
pub fn matrix_shape(groups: &View) -> [usize; 2] {
    [groups.shape[0] * groups.shape[1], groups.shape[2]]
}
