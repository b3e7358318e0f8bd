//! Turns convolutions to channels-last order, and with them the operations that lie between.
//!
//! Each such operation gets a twin in the new order, and a transpose back that defines its old
//! result. The next twin reads the twin, so only the transposes at the borders stay alive.

use std::collections::HashMap;

use super::finish_pass;
use super::stored::emit_retyped;
use crate::error::Result;
use crate::ir::{
    Attribute, Builder, Convolution, ConvolutionDimensions, Function, Granularity, Operation, Tensor, Value,
    inverse_permutation, pick,
};
use crate::model::patterns::is_pointwise_stablehlo;
use crate::model::units::marks::{self, Step};

pub fn move_channels_last(function: &mut Function) -> Result<()> {
    let first_new = function.values.len();
    let mut mover = Mover::default();
    function.rewrite(|builder, op| mover.visit(builder, op))?;
    finish_pass("channels-last", function, first_new)
}

#[derive(Default)]
struct Mover {
    /// A value's twin, whose axis `i` is the value's axis `permutation[i]`.
    twins: HashMap<Value, (Value, Vec<usize>)>,
    /// The operations that are better repeated in the new order than followed by a transpose.
    repeatable: HashMap<Value, Operation>,
}

impl Mover {
    fn visit(&mut self, builder: &mut Builder, mut op: Operation) -> Result<()> {
        let &[result] = &op.results[..] else {
            builder.push(op);
            return Ok(());
        };
        if op.stablehlo() == "convolution" {
            let mut convolution = Convolution::of(&op)?;
            let [input, _, output] = convolution.dimensions.to_channels_last();
            if !(input.is_sorted() && output.is_sorted()) {
                let ConvolutionDimensions { kernel_input, kernel_output, kernel_spatial, .. } = convolution.dimensions;
                let last = ConvolutionDimensions::channels_last(kernel_spatial.len());
                convolution.dimensions = ConvolutionDimensions { kernel_input, kernel_output, kernel_spatial, ..last };
                convolution.write_to(&mut op);
                op.set(marks::LAYOUT, Attribute::axis_list(&[&input[..], &output].concat()));
                let operands = [self.twin(builder, op.operands[0], &input), op.operands[1]];
                self.emit_twin(builder, op, &operands, output);
                return Ok(());
            }
        }
        let has_axis =
            |value: &Value| builder.values[*value].quantized().is_some_and(|ty| ty.granularity != Granularity::Tensor);
        let is_per_axis = op.operands.iter().chain([&result]).any(has_axis);
        let twin = op.operands.iter().find_map(|operand| self.twins.get(operand)).filter(|_| !is_per_axis);
        match twin.and_then(|(_, permutation)| Some((permuted(&op, permutation)?, permutation.clone()))) {
            Some(((twin, result_permutation), permutation)) => {
                let operands: Vec<_> =
                    op.operands.iter().map(|&operand| self.twin(builder, operand, &permutation)).collect();
                self.emit_twin(builder, twin, &operands, result_permutation);
            }
            None => {
                let is_step = op.is_quantize() || op.is_dequantize() || Step::of(&op).is_some();
                if (is_step && !is_per_axis) || op.stablehlo() == "broadcast_in_dim" {
                    self.repeatable.insert(result, op.clone());
                }
                builder.push(op);
            }
        }
        Ok(())
    }

    /// `value` in the order `permutation`; a scalar as it is.
    fn twin(&self, builder: &mut Builder, value: Value, permutation: &[usize]) -> Value {
        if builder.dims(value).len() != permutation.len() {
            return value;
        }
        if let Some((twin, _)) = self.twins.get(&value).filter(|(_, order)| order == permutation) {
            return *twin;
        }
        let Some(mut op) = self.repeatable.get(&value).cloned() else { return builder.transpose(value, permutation) };
        let mut operands = op.operands.clone();
        match op.attribute("broadcast_dimensions").and_then(Attribute::as_axes) {
            // LiteRT's converter takes no broadcast that also permutes.
            Some(axes) => {
                let places = moved(&axes, permutation);
                let mut order: Vec<_> = (0..places.len()).collect();
                order.sort_by_key(|&axis| places[axis]);
                if !order.is_sorted() {
                    operands[0] = self.twin(builder, operands[0], &order);
                }
                op.set("broadcast_dimensions", Attribute::axes(&pick(&places, &order)));
            }
            None => {
                for operand in &mut operands {
                    *operand = self.twin(builder, *operand, permutation);
                }
            }
        }
        let ty = builder.ty(value).with_dims(pick(&builder.dims(value), permutation));
        emit_retyped(builder, op, &operands, ty)
    }

    fn emit_twin(&mut self, builder: &mut Builder, op: Operation, operands: &[Value], permutation: Vec<usize>) {
        let result = op.results[0];
        let ty = builder.ty(result).with_dims(pick(&builder.dims(result), &permutation));
        let twin = emit_retyped(builder, op, operands, ty);
        let restored = builder.transpose(twin, &inverse_permutation(&permutation));
        builder.define(result, restored);
        if restored != twin {
            self.twins.insert(result, (twin, permutation));
        }
    }
}

/// Where `axes` are after `permutation`.
fn moved(axes: &[usize], permutation: &[usize]) -> Vec<usize> {
    pick(&inverse_permutation(permutation), axes)
}

/// `op` for operands in the order `permutation`, and the order of its result.
fn permuted(op: &Operation, permutation: &[usize]) -> Option<(Operation, Vec<usize>)> {
    let mut twin = op.clone();
    let mut reorder = |names: &[&str]| {
        for (name, list) in names.iter().filter_map(|name| Some((name, op.attribute(name)?.as_integers()?))) {
            let value = match list.as_chunks::<2>() {
                (pairs, _) if *name == "padding" => {
                    Tensor::new(&[pairs.len(), 2], pick(pairs, permutation).concat()).into()
                }
                _ => Attribute::i64_array(pick(&list, permutation)),
            };
            twin.set(name, value);
        }
    };
    match op.stablehlo() {
        "pad" => reorder(&["edge_padding_low", "edge_padding_high", "interior_padding"]),
        "slice" => reorder(&["start_indices", "limit_indices", "strides"]),
        "reduce_window" => {
            reorder(&["window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"])
        }
        "concatenate" => {
            let axis = usize::try_from(op.attribute("dimension")?.as_integer()?).ok()?;
            twin.set("dimension", Attribute::i64(moved(&[axis], permutation)[0] as i64));
        }
        "reduce" => {
            let axes = op.attribute("dimensions")?.as_axes()?;
            let mut reduced = moved(&axes, permutation);
            reduced.sort_unstable();
            twin.set("dimensions", Attribute::axes(&reduced));
            let kept = permutation.iter().filter(|axis| !axes.contains(axis));
            return Some((twin, kept.map(|&axis| axis - axes.iter().filter(|&&gone| gone < axis).count()).collect()));
        }
        "floor" | "uniform_dequantize" | "uniform_quantize" => {}
        _ if is_pointwise_stablehlo(op) => {}
        _ => return None,
    }
    Some((twin, permutation.to_vec()))
}
