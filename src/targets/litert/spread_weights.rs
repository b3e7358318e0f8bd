//! Turns a batched dot whose weight is the same for the whole batch into a plain one. PyTorch writes such
//! dots for the input projections of attention and of recurrent layers.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{self, Builder, DotDimensions, Function, Index, Operation, other_axes, pick, row_major_strides};
use crate::model::Constants;

pub fn unbatch(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let (constants, mut dots) = (Constants::new(&index), HashMap::new());
    for op in function.body().operations.iter().filter(|op| op.stablehlo() == "dot_general") {
        let dot = DotDimensions::of(op, &function.values)?;
        if dot.batching[1].is_empty() || !constants.is_constant(op.operands[1]) || constants.is_constant(op.operands[0])
        {
            continue;
        }
        let weights = constants.get(op.operands[1])?;
        let mut strides = row_major_strides(weights.shape());
        for &axis in &dot.batching[1] {
            strides[axis] = 0;
        }
        if weights.strided(weights.shape(), &strides, 0) == weights {
            dots.insert(op.results[0], (dot, weights.shape().to_vec()));
        }
    }
    function.rewrite(|builder, op| {
        match op.results.first().and_then(|result| dots.get(result)) {
            Some((dot, weight_shape)) => emit_plain(builder, op, dot, weight_shape),
            None => builder.push(op),
        }
        Ok(())
    })?;
    ir::finish_pass("unbatch", function)
}

fn emit_plain(builder: &mut Builder, mut op: Operation, dot: &DotDimensions, weight_shape: &[usize]) {
    let (rank, input_rank) = (weight_shape.len(), builder.dims(op.operands[0]).len());
    let kept = other_axes(rank, &dot.batching[1]);
    let limits: Vec<_> = (0..rank).map(|axis| if kept.contains(&axis) { weight_shape[axis] } else { 1 }).collect();
    let first = builder.slice(op.operands[1], &vec![0; rank], &limits, &vec![1; rank]);
    let weight = builder.reshape(first, &pick(weight_shape, &kept));
    let summed = dot.contracting[1].iter().map(|axis| kept.partition_point(|other| other < axis)).collect();

    // With the batch axes in front, the result has the order that it had.
    let rows = [dot.batching[0].clone(), dot.free(0, input_rank)].concat();
    op.operands = vec![builder.transpose(op.operands[0], &[&rows[..], &dot.contracting[0]].concat()), weight];
    let plain = DotDimensions { contracting: [(rows.len()..input_rank).collect(), summed], ..DotDimensions::default() };
    builder.push(op.with("dot_dimension_numbers", plain.to_attribute()));
}
