//! A gather, as a lookup of rows in a table.

use super::graph::{Quantization, TensorId};
use super::grid::Grid;
use super::kernels::Finish;
use super::movement::AxisPadding;
use super::operator::Opcode;
use super::view::{View, order_of};
use super::weights::CodedWeight;
use super::{Raiser, without_repeats};
use crate::error::Result;
use crate::ir::{Attribute, GatherDimensions, Operation, Scalar, Tensor, other_axes, pick, row_major_strides};

impl Raiser<'_> {
    pub(super) fn gather(&mut self, op: &Operation) -> Result<()> {
        let (gather, sizes) = (GatherDimensions::of(op)?, op.required("slice_sizes", Attribute::as_axes)?);
        let (table_shape, shape) = (self.shape(op.operands[0])?, self.shape(op.results[0])?);
        if gather.start_index_map.iter().any(|&axis| sizes[axis] != 1) {
            return Err(self.no_operator(op, "of overlapping windows"));
        }
        let row_axes = [&gather.operand_batching_dims[..], &gather.start_index_map].concat();
        let inner_axes = other_axes(table_shape.len(), &row_axes);
        let rows = self.row_numbers(op, &gather, &pick(&table_shape, &row_axes))?;
        let found = self.look_up(op, rows, &row_axes, &inner_axes, &sizes)?;

        // The rows come with the axes of the indices first, then those of a window.
        let result_order = [other_axes(shape.len(), &gather.offset_dims), gather.offset_dims].concat();
        let tensor = self.graph.reshape(found, &pick(&shape, &result_order));
        self.define(op.results[0], View::new(tensor, &shape, &order_of(result_order)));
        Ok(())
    }

    fn look_up(
        &mut self,
        op: &Operation,
        rows: TensorId,
        row_axes: &[usize],
        inner_axes: &[usize],
        sizes: &[usize],
    ) -> Result<TensorId> {
        let table_shape = self.shape(op.operands[0])?;
        let height = pick(&table_shape, row_axes).iter().product();
        let width = pick(sizes, inner_axes).iter().product();
        let shape = [self.graph.shape(rows)[0], width];
        let order = [row_axes, inner_axes].concat();

        let takes_whole_rows = pick(sizes, inner_axes) == pick(&table_shape, inner_axes);
        if takes_whole_rows && inner_axes.len() > 1 {
            let stack_shape = [vec![height], pick(sizes, inner_axes)].concat();
            let stack = self.coded_weight(op.operands[0], &order, &stack_shape)?;
            let has_row_scales = |scales: &Tensor| {
                scales.data::<f32>().chunks(width).all(|row| row.iter().all(|&scale| scale == row[0]))
            };
            if let Some(stack) = stack.filter(|stack| !has_row_scales(&stack.scales)) {
                return Ok(self.look_up_matrices(stack, rows, self.grid_after(op.results[0])));
            }
        }
        let filter = if takes_whole_rows { self.filter(op, 0, &order, &[height, width], 0)? } else { None };
        if let Some(table) = filter {
            let grid = self.grid_after(op.results[0]);
            return Ok(self.kernels.look_up(&mut self.graph, table, rows, grid));
        }
        let view = self.view(op.operands[0])?;
        let whole = self.graph.spread(&view, &order_of(order.iter().copied()));
        let unread = |axis: usize| if row_axes.contains(&axis) { 0 } else { (table_shape[axis] - sizes[axis]) as i64 };
        let cuts: Vec<_> = order.iter().map(|&axis| AxisPadding { ends: [0, -unread(axis)], interior: 0 }).collect();
        let read = self.graph.pad(whole, &cuts, 0.0);
        let table = self.graph.reshape(read, &[height, width]);
        Ok(self.graph.moved(Opcode::Gather, &[table, rows], &shape))
    }

    /// A lookup of experts. Each has a scale for every column, which no operator's table can hold.
    fn look_up_matrices(&mut self, stack: CodedWeight, rows: TensorId, grid: Option<Grid>) -> TensorId {
        let (graph, shape) = (&mut self.graph, stack.codes.shape().to_vec());
        let picked = |shape: &[usize], count: usize| [&[count], &shape[1..]].concat();
        let count = graph.shape(rows)[0];
        if let Some(grid) = grid.filter(|grid| grid.scalar == Scalar::I8) {
            let pairs = stack.codes.data::<i8>().iter().zip(stack.scales.data::<f32>());
            let values =
                graph.constant(Tensor::new(&shape, pairs.map(|(&code, scale)| f32::from(code) * scale).collect()));
            let codes = graph.on_grid(values, grid);
            return graph.moved(Opcode::Gather, &[codes, rows], &picked(&shape, count));
        }

        let whole_steps = Quantization::Tensor(Grid { scalar: Scalar::I8, scale: 1.0, zero_point: 0 });
        let codes = graph.quantized_constant(stack.codes, whole_steps);
        let codes = graph.moved(Opcode::Gather, &[codes, rows], &picked(&shape, count));
        let mut scales = graph.constant(without_repeats(stack.scales));
        if graph.shape(scales)[0] > 1 {
            scales = graph.moved(Opcode::Gather, &[scales, rows], &picked(&graph.shape(scales), count));
        }
        self.compute(Opcode::Mul, &[codes, scales], &[], &picked(&shape, count), Finish::default())
    }

    /// The row that each index vector stands for, in a table whose rows are numbered along axes of `row_sizes`.
    fn row_numbers(&mut self, op: &Operation, gather: &GatherDimensions, row_sizes: &[usize]) -> Result<TensorId> {
        let indices = self.view(op.operands[1])?;
        let lookup_axes = other_axes(indices.shape.len(), &[gather.index_vector_dim]);
        let lookup_shape = pick(&indices.shape, &lookup_axes);
        let (count, length) = (lookup_shape.iter().product(), gather.start_index_map.len());
        let vector_axis = Some(gather.index_vector_dim).filter(|&axis| axis < indices.shape.len());
        let vectors = self.graph.spread(&indices, &order_of(lookup_axes.iter().copied().chain(vector_axis)));
        let vectors = self.graph.as_i32(vectors);

        let all_strides = row_major_strides(row_sizes);
        let (batch_strides, strides) = all_strides.split_at(gather.operand_batching_dims.len());
        let highest: Vec<_> = row_sizes[batch_strides.len()..].iter().map(|size| size - 1).collect();
        let mut offsets = vec![0; count];
        for (axis, stride) in gather.start_indices_batching_dims.iter().zip(batch_strides) {
            let place = lookup_axes.iter().take_while(|other| *other != axis).count();
            let inner: usize = lookup_shape[place + 1..].iter().product();
            for (lookup, offset) in offsets.iter_mut().enumerate() {
                *offset += lookup / inner % lookup_shape[place] * stride;
            }
        }

        if let Some(known) = self.graph.data(vectors) {
            for (position, index) in known.integers().enumerate() {
                let part = position % length;
                offsets[position / length] += (index.max(0) as usize).min(highest[part]) * strides[part];
            }
            return Ok(self.graph.constant(Tensor::new(&[count], offsets.into_iter().map(|row| row as i32).collect())));
        }
        let vectors = self.graph.reshape(vectors, &[count, length]);
        let mut rows = self.graph.clamp_indices(vectors, &highest);
        if length > 1 {
            let (strides, last_axis) = (self.graph.integer_list(strides), self.graph.integer_list(&[1]));
            let terms = self.graph.moved(Opcode::Mul, &[rows, strides], &[count, length]);
            rows = self.graph.moved(Opcode::Sum, &[terms, last_axis], &[count, 1]);
        }
        rows = self.graph.reshape(rows, &[count]);
        if offsets.iter().any(|&offset| offset > 0) {
            let offsets = self.graph.integer_list(&offsets);
            rows = self.graph.moved(Opcode::Add, &[rows, offsets], &[count]);
        }
        Ok(rows)
    }
}
