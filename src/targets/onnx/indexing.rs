//! Gathers and scatters.

use super::graph::{TensorId, int, node, text};
use super::sizes::Size;
use super::view::View;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{GatherDimensions, Operation, Scalar, Value, other_axes, pick};

/// What becomes of an index that is out of range, on which ONNX's operators would fail.
#[derive(Clone, Copy, PartialEq)]
enum Strays {
    /// To the nearest valid one, as in a gather.
    Moved,
    /// A scatter drops such an update, so it goes to rows that are cut off afterwards.
    BehindTable,
}

impl Writer<'_> {
    pub(super) fn gather(&mut self, op: &Operation) -> Result<View> {
        let (gather, table, window) = (GatherDimensions::of(op)?, self.sizes(op.operands[0])?, self.slice_sizes(op)?);
        let (batch, indexed) = (&gather.operand_batching_dims, &gather.start_index_map);
        let inner = other_axes(table.len(), &[&batch[..], indexed].concat());
        let (indices, lookup_axes) = self.indices(op.operands[1], &gather, &table, &window, Strays::Moved)?;

        // The tensor has the axes of the lookups, then the windows along the indexed axes, then the other axes.
        let (rank, window_axes) = (self.dims(op.results[0])?.len(), gather.window_axes(table.len()));
        let in_result = |axis: &usize| Some(gather.offset_dims[window_axes.iter().position(|kept| kept == axis)?]);
        let mut order = pick(&other_axes(rank, &gather.offset_dims), &lookup_axes);
        order.extend(indexed.iter().filter_map(in_result));
        let index_rank = order.len();
        let collapsed: Vec<_> = (rank..).take(inner.iter().filter(|axis| in_result(axis).is_none()).count()).collect();
        let mut spare = collapsed.iter().copied();
        order.extend(inner.iter().filter_map(|axis| in_result(axis).or_else(|| spare.next())));

        let is_lookup = batch.is_empty() && indexed.len() == 1;
        let rows =
            self.squeezed(&View::new(indices, 0..=index_rank), &Vec::from_iter(is_lookup.then_some(index_rank))).tensor;
        let cut: Vec<_> = inner.iter().copied().filter(|&axis| window[axis] != table[axis]).collect();
        let looked_up =
            if is_lookup && cut.is_empty() { self.look_up(op, rows, index_rank, &pick(&table, &inner))? } else { None };
        let found = match looked_up {
            Some(found) => View::new(found, order),
            None => {
                let sizes = pick(&window, &cut);
                let lists = [vec![Size::Fixed(0); cut.len()], sizes, vec![Size::Fixed(1); cut.len()]];
                let view = self.whole(op.operands[0])?;
                let places: Vec<_> = cut.iter().map(|&axis| view.place(axis)).collect();
                let view = self.moved(&view, |writer, tensor| writer.slice(tensor, &places, lists));
                if is_lookup {
                    // The lookups take the place of the indexed axis, so no table has to be transposed.
                    let place = view.place(indexed[0]);
                    let axis_of = |axis: &usize| order[index_rank + inner.partition_point(|other| other < axis)];
                    let [before, after] = [&view.order[..place], &view.order[place + 1..]]
                        .map(|axes| axes.iter().map(axis_of).collect::<Vec<_>>());
                    let found = self.moved(&view, |writer, table| {
                        writer.graph.op_with("Gather", &[table, rows], [int("axis", place)])
                    });
                    View {
                        grid: found.grid,
                        ..View::new(found.tensor, [&before[..], &order[..index_rank], &after].concat())
                    }
                } else {
                    let view = self.arranged(&view, &[&batch[..], indexed, &inner].concat());
                    let table = self.real(&view);
                    View::new(self.graph.op_with("GatherND", &[table, rows], [int("batch_dims", batch.len())]), order)
                }
            }
        };
        Ok(self.squeezed(&found, &collapsed))
    }

    /// The index vectors along the last axis, with one more axis for each window along an indexed axis. Also returns
    /// which of the lookups' axes come first, since those of the batch have to.
    fn indices(
        &mut self,
        value: Value,
        gather: &GatherDimensions,
        table: &[Size],
        window: &[Size],
        strays: Strays,
    ) -> Result<(TensorId, Vec<usize>)> {
        let (rank, vector, batch) =
            (self.dims(value)?.len(), gather.index_vector_dim, &gather.start_indices_batching_dims);
        let axes = [&batch[..], &other_axes(rank, &[&batch[..], &[vector]].concat())].concat();
        let view = self.whole_in(value, &[&axes[..], &Vec::from_iter((vector < rank).then_some(vector))].concat())?;
        let indices = self.graph.cast(view.tensor, Scalar::I64);
        let indices = self.unsqueeze(indices, &Vec::from_iter((vector == rank).then_some(rank)));

        let indexed = &gather.start_index_map;
        let highest: Vec<_> = indexed.iter().map(|&axis| self.compute("Sub", table[axis], window[axis])).collect();
        let (raised, highest) = (self.graph.op_by("Max", indices, 0.0), self.size_list(&highest));
        let (given, mut indices, mut last) = (indices, self.graph.op("Min", &[raised, highest]), axes.len());
        if strays == Strays::BehindTable {
            let (is_kept, vector) = (self.graph.compare("Equal", given, indices), self.graph.axes(&[last]));
            let is_inside = self.graph.typed(node("ReduceMin", []), &[is_kept, vector], Scalar::Bool);
            let behind = self.size_list(&[&[table[indexed[0]]], &vec![Size::Fixed(0); indexed.len() - 1][..]].concat());
            indices = self.graph.select(is_inside, indices, behind);
        }
        for (part, &axis) in indexed.iter().enumerate().filter(|(_, axis)| !gather.collapsed_slice_dims.contains(axis))
        {
            let (steps, direction) = (
                self.count_to(window[axis]),
                Vec::from_iter((0..indexed.len()).map(|other| usize::from(other == part))),
            );
            let (steps, direction) = (self.unsqueeze(steps, &[1]), self.graph.axes(&direction));
            let (starts, offsets) = (self.unsqueeze(indices, &[last]), self.graph.op("Mul", &[steps, direction]));
            (indices, last) = (self.graph.op("Add", &[starts, offsets]), last + 1);
        }
        Ok((indices, axes.into_iter().map(|axis| axis - usize::from(axis > vector)).collect()))
    }

    pub(super) fn scatter(&mut self, op: &Operation) -> Result<View> {
        let (scatter, body) = (GatherDimensions::of_scatter(op)?, op.blocks().next());
        let reduction = match body.map(|body| (&body.operations[..], body)) {
            Some(([_], body)) if body.returned() == &body.arguments[1..] => "none",
            Some(([only, _], _)) => match only.stablehlo() {
                "add" => "add",
                "multiply" => "mul",
                "maximum" => "max",
                "minimum" => "min",
                _ => "",
            },
            _ => "",
        };
        let &[target, indices, updates] = &op.operands[..] else {
            return Err(self.no_operator(op, "of several tensors"));
        };
        let (table, given) = (self.sizes(target)?, self.sizes(updates)?);
        let (mut window, indexed) = (vec![Size::Fixed(1); table.len()], &scatter.start_index_map);
        let window_axes = scatter.window_axes(table.len());
        window_axes.iter().zip(&scatter.offset_dims).for_each(|(&axis, &place)| window[axis] = given[place]);
        let inner = other_axes(table.len(), indexed);
        if reduction.is_empty()
            || indexed.is_empty()
            || !scatter.operand_batching_dims.is_empty()
            || inner.iter().any(|axis| window[*axis] != table[*axis] || !window_axes.contains(axis))
        {
            return Err(self.no_operator(op, "with such a body, with batches, or into a part of each row"));
        }

        let (indices, _) = self.indices(indices, &scatter, &table, &window, Strays::BehindTable)?;
        let order = [&indexed[..], &inner].concat();
        let in_updates = |axis: &usize| Some(scatter.offset_dims[window_axes.iter().position(|kept| kept == axis)?]);
        let mut update_order = other_axes(given.len(), &scatter.offset_dims);
        update_order.extend(order.iter().filter_map(in_updates));
        let [target, updates] =
            [self.whole_in(target, &order)?, self.whole_in(updates, &update_order)?].map(|view| self.real(&view));
        let (low, zero) = (vec![Size::Fixed(0); order.len()], self.graph.number(self.graph.scalar(target), 0.0));
        let longer = self.pad(target, &low, &[&[window[order[0]]], &low[1..]].concat(), zero);
        let updated = self.graph.op_with("ScatterND", &[longer, indices, updates], [text("reduction", reduction)]);
        Ok(View::new(self.part(updated, 0, Size::Fixed(0), table[order[0]]), order))
    }
}
