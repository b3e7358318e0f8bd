//! Simplifies the operations of StableHLO, CHLO and Shardy that would hide a weight or a unit.

use super::ragged::ragged_dot;
use super::translate::{Translation, translated};
use crate::emitter::{Emitter, Size, WindowReduction, axis_in, fixed, operands};
use crate::error::Result;
use crate::ir::{Attribute, Block, Convolution, Function, Operation, Scalar, Type, Value, Values};

/// JAX's custom call for a `reduce_window` over symbolic axes.
const DYNAMIC_WINDOW: &str = "stablehlo.dynamic_reduce_window";

/// Gives that call its reducer as a region, which the inliner then fills.
pub fn attach_reducers(function: &mut Function) {
    let Function { region, values, .. } = function;
    region.blocks[0].walk_mut(&mut |op| attach_reducer(op, values));
}

fn attach_reducer(op: &mut Operation, values: &mut Values) {
    if op.attribute("call_target_name").and_then(Attribute::as_str) != Some(DYNAMIC_WINDOW) {
        return;
    }
    let Some(Attribute::Array(callees)) = op.attribute("called_computations") else { return };
    let ([callee], &[_, initial, _, _, _, _, _]) = (&callees[..], &op.operands[..]) else { return };

    let [left, right, combined] = [(); 3].map(|()| values.add(values[initial].clone()));
    let call = Operation::new("func.call", &[left, right], &[combined]).with("callee", callee.clone());
    let end = Operation::new("stablehlo.return", &[combined], &[]);
    op.regions = vec![Block::new(vec![left, right], vec![call, end]).into()];
}

fn dynamic_window(e: &mut Emitter, op: &Operation) -> Result<Option<Value>> {
    let (&[x, initial, sizes, strides, bases, dilations, ends], Some(body)) = (&op.operands[..], op.blocks().next())
    else {
        return Ok(None);
    };
    let rank = e.rank(x);
    let is_dense = [bases, dilations].iter().all(|&list| e.known_contents(list) == Some(vec![Size::ONE; rank]));
    let Some(strides) = fixed(&e.list(op, strides, rank)?).filter(|_| is_dense) else {
        return Err(op.error("has dilations or dynamic strides, which is not supported"));
    };
    let padding: Vec<_> = e.list(op, ends, 2 * rank)?.chunks(2).map(|ends| [ends[0], ends[1], Size::ZERO]).collect();
    let (sizes, body) = (e.list(op, sizes, rank)?, translated(e, body)?.into());
    e.reduce_windows(
        op,
        x,
        WindowReduction { sizes: &sizes, strides: &strides, dilations: &[], padding: &padding, initial, body },
    )
    .map(Some)
}

pub fn translate(e: &mut Emitter, op: &Operation) -> Translation {
    let target = op.attribute("call_target_name").and_then(Attribute::as_str);
    let is_ranked = op.operands.iter().chain(&op.results).all(|&value| e.values[value].rank().is_some());
    let result = match (op.name.split_once('.').unwrap_or_default(), &op.results[..]) {
        (("sdy", "sharding_group"), _) => return Ok(Some(Vec::new())),
        (("sdy", "sharding_constraint" | "reshard" | "propagation_barrier"), _) => Some(operands::<1>(op)?[0]),
        _ if matches!(target, Some("Sharding" | "LayoutConstraint" | "annotate_device_placement")) => {
            Some(operands::<1>(op)?[0])
        }
        (("sdy" | "chlo", "constant"), _) => {
            op.attribute("value").and_then(Attribute::as_elements).map(|data| e.known_constant(data.clone()))
        }
        _ if !is_ranked => None,
        _ if target == Some(DYNAMIC_WINDOW) => dynamic_window(e, op)?,
        _ if target == Some("stablehlo.dynamic_top_k") => {
            let [x, k] = operands(op)?;
            let k = Attribute::i64(e.integer(op, k)?);
            e.emit(Operation::new("chlo.top_k", &[x], &op.results).with("k", k));
            return Ok(Some(op.results.clone()));
        }
        (("chlo", "ragged_dot"), &[result]) => Some(ragged_dot(e, op, &e.ty(result))?),
        (("chlo", name), &[result]) => chlo(e, name, op, &e.ty(result))?,
        (("stablehlo", name), &[result]) => stablehlo(e, name, op, &e.ty(result))?,
        _ => None,
    };
    Ok(result.map(|result| vec![result]))
}

fn chlo(e: &mut Emitter, name: &str, op: &Operation, ty: &Type) -> Result<Option<Value>> {
    if name == "constant_like" {
        let number =
            op.attribute("value").and_then(|value| value.as_float().or(value.as_integer().map(|number| number as f64)));
        let [like] = operands(op)?;
        let like = e.convert(like, ty.scalar().unwrap_or(Scalar::F32));
        return Ok(number.map(|number| e.filled_like(number, like)));
    }
    let Some(name) = name.strip_prefix("broadcast_") else { return Ok(None) };
    let aligned = if name == "select" {
        e.aligned(operands::<3>(op)?).to_vec()
    } else {
        let mut pair = operands::<2>(op)?;
        let rank = ty.rank().unwrap_or(0);
        let lower = usize::from(e.rank(pair[1]) < rank);
        let is_placement = |axes: &Vec<usize>| {
            axes.len() == e.rank(pair[lower]) && axes.is_sorted_by(|a, b| a < b) && axes.last() < Some(&rank)
        };
        if let Some(axes) = op.optional("broadcast_dimensions", Attribute::as_axes)?.filter(is_placement)
            && !axes.iter().copied().eq(rank - axes.len()..rank)
        {
            let mut sizes = vec![Size::ONE; rank];
            for (axis, size) in axes.into_iter().zip(e.sizes(pair[lower])) {
                sizes[axis] = size;
            }
            pair[lower] = e.reshape_to(pair[lower], &sizes);
        }
        e.aligned(pair).to_vec()
    };
    let dialect = if matches!(name, "next_after" | "polygamma" | "zeta") { "chlo" } else { "stablehlo" };
    let enums = [("comparison_direction", "comparison_direction"), ("compare_type", "comparison_type")];
    let attributes = enums
        .into_iter()
        .filter_map(|(name, kind)| Some((name, Attribute::stablehlo_enum(kind, op.attribute(name)?.as_str()?))));
    Ok(Some(e.op_with(format!("{dialect}.{name}"), &aligned, ty.clone(), attributes)))
}

fn stablehlo(e: &mut Emitter, name: &str, op: &Operation, ty: &Type) -> Result<Option<Value>> {
    let Some(&input) = op.operands.first() else { return Ok(None) };
    let known = |position: usize| e.known_contents(*op.operands.get(position)?);
    let known_sizes = |position| fixed(&known(position)?);
    let is_static = e.values[input].shape().is_some();
    Ok(Some(match (name, ty.shape().filter(|_| is_static)) {
        ("einsum" | "unary_einsum", _) => {
            e.einsum(op, op.required("einsum_config", Attribute::as_str)?, &op.operands)?
        }
        ("torch_index_select", _) => {
            let [table, indices] = operands(op)?;
            let axis = axis_in(op, op.required("dim", Attribute::as_integer)?, e.rank(table))?;
            let batch = axis_in(op, op.required("batch_dims", Attribute::as_integer)?, e.rank(indices) + 1)?;
            e.take(op, table, indices, axis, batch)?
        }
        ("broadcast", Some(shape)) if shape.len() >= e.rank(input) => {
            let axes: Vec<_> = (shape.len() - e.rank(input)..shape.len()).collect();
            e.broadcast(input, &axes, &shape)
        }
        ("dynamic_reshape", Some(shape)) => e.reshape(input, &shape),
        ("dynamic_broadcast_in_dim", shape) => {
            let axes = op.required("broadcast_dimensions", Attribute::as_axes)?;
            match shape {
                Some(shape) => e.broadcast(input, &axes, &shape),
                None if axes.is_sorted() && known(1) == Some(e.sizes(input)) && e.values[input] == *ty => input,
                None => return Ok(None),
            }
        }
        ("real_dynamic_slice", Some(_))
            if let [Some(starts), Some(limits), Some(strides)] = [1, 2, 3].map(known_sizes) =>
        {
            let lists = [("start_indices", starts), ("limit_indices", limits), ("strides", strides)];
            e.op_with("stablehlo.slice", &[input], ty.clone(), lists.map(|(name, list)| (name, Attribute::axes(&list))))
        }
        ("dynamic_gather", _) if let Some(sizes) = known_sizes(2) => {
            let gather = without_last_operand(op, "stablehlo.gather").with("slice_sizes", Attribute::axes(&sizes));
            e.inferred(gather, input, op)?
        }
        ("dynamic_conv", _) => dynamic_convolution(e, op, ty)?,
        _ => return Ok(None),
    }))
}

fn without_last_operand(op: &Operation, name: &'static str) -> Operation {
    Operation { name: name.into(), operands: op.operands[..op.operands.len() - 1].to_vec(), ..op.clone() }
}

/// A convolution after an explicit padding, which makes it a unit like any other.
fn dynamic_convolution(e: &mut Emitter, op: &Operation, ty: &Type) -> Result<Value> {
    let ([input, _, padding], convolution) = (operands(op)?, Convolution::of(op)?);
    let spatial = &convolution.dimensions.input_spatial;
    let ends = e.list(op, padding, 2 * spatial.len())?;
    let mut padding = vec![[Size::ZERO; 3]; spatial.len() + 2];
    for (number, &axis) in spatial.iter().enumerate() {
        padding[axis] = [ends[2 * number], ends[2 * number + 1], Size::of(convolution.input_dilation[number] - 1)];
    }
    let mut plain = without_last_operand(op, "stablehlo.convolution");
    let zero = e.number_like(0.0, input);
    plain.operands[0] = e.pad(input, zero, &padding);
    plain.results = vec![e.values.add(ty.clone())];
    for name in ["lhs_dilation", "padding"] {
        plain.remove(name);
    }
    Ok(e.emit(plain).results[0])
}
