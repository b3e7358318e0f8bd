//! What a signature takes and gives: the names, the types and the layout of images.

use super::{IoType, Options};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::flag::IO_TYPE_FLOAT;
use crate::ir::{Convolution, Function, Index, Scalar, Value};
use crate::model::patterns::MOST_BYTE_CLASSES;
use crate::model::{Constants, inputs_of};
use crate::report::{Direction, PortReport};
use crate::targets::raise::graph::{Graph, Port, TensorInfo};
use crate::targets::raise::grid::Grid;
use crate::targets::raise::operator::Opcode;
use crate::targets::raise::view::{View, order_of, shape_in};
use crate::targets::raise::{Raiser, result_names};
use crate::wording::printable;

/// Returns whether an input has become NHWC.
pub fn add_inputs(
    raiser: &mut Raiser,
    constants: &Constants,
    options: Options,
    notes: &mut Vec<String>,
) -> Result<bool> {
    let (index, mut has_turned_an_image) = (constants.index, false);
    for (input, &argument) in inputs_of(index.function).iter().zip(index.function.arguments()) {
        let name = input.names.get(1).unwrap_or(&input.names[0]).clone();
        let (shape, scalar) = (raiser.shape(argument)?, raiser.scalar(argument)?);
        if scalar == Scalar::F32 && input.ty.scalar() != Some(scalar) {
            notes.push(format!("LiteRT computes in f32, so input {input} is no longer {}", input.ty));
        }
        let is_turned = options.nhwc_input && shape.len() == 4 && is_read_as_nchw(index, argument);
        has_turned_an_image |= is_turned;
        let order = if is_turned { order_of([0, 2, 3, 1]) } else { order_of(0..shape.len()) };

        let (graph, stored_shape) = (&mut raiser.graph, shape_in(&order, &shape));
        let (port, tensor) = if scalar != Scalar::F32 || options.io_type == IoType::Float {
            let tensor = graph.add(TensorInfo::plain(&stored_shape, scalar));
            (tensor, tensor)
        } else {
            let grid = eight_bit_grid(first_grid(index, argument), &format!("input {input}"), options.io_type)?;
            let port_grid = if options.io_type == IoType::Uint8 { grid.unsigned() } else { grid };
            let port = graph.add(TensorInfo::on_grid(&stored_shape, port_grid));
            (port, graph.on_grid(port, grid))
        };
        graph.inputs.push(Port { name, tensor: port });
        raiser.define(argument, View::new(tensor, &shape, &order));
    }
    Ok(has_turned_an_image)
}

pub fn add_outputs(raiser: &mut Raiser, function: &Function, io_type: IoType) -> Result<()> {
    let names = result_names(function);
    for (&result, name) in function.body().returned().iter().zip(names) {
        let view = raiser.view(result)?;
        let graph = &mut raiser.graph;
        let mut tensor = graph.plain(&view);
        if io_type == IoType::Float || !function.values[result].is_float() {
            tensor = graph.real(tensor);
        } else {
            let narrowed =
                |grid: Grid| if grid.scalar == Scalar::I8 { grid } else { Grid::covering(grid.range(), Scalar::I8) };
            let grid =
                eight_bit_grid(graph.grid(tensor).map(narrowed), &format!("output `{}`", printable(&name)), io_type)?;
            tensor = graph.on_grid(tensor, if io_type == IoType::Uint8 { grid.unsigned() } else { grid });
        }
        // Each output is the result of an operator, and has one name.
        if graph.producer(tensor).is_none() || graph.outputs.iter().any(|port| port.tensor == tensor) {
            tensor = graph.copy(tensor);
        }
        graph.outputs.push(Port { name, tensor });
    }
    Ok(())
}

/// For each output that is a softmax of many classes in 8 bits, as integer outputs must be.
pub fn warn_of_coarse_probabilities(graph: &Graph) -> impl Iterator<Item = String> {
    graph.outputs.iter().filter_map(|port| {
        let mut node = graph.producer(port.tensor)?;
        while matches!(node.operator.opcode, Opcode::Quantize | Opcode::Dequantize | Opcode::Reshape | Opcode::Transpose) {
            node = graph.producer(node.inputs[0])?;
        }
        let classes = *graph.shape(node.output).last()?;
        let is_coarse = node.operator.opcode == Opcode::Softmax && graph.tensors[port.tensor].scalar.bits() == 8;
        (is_coarse && classes > MOST_BYTE_CLASSES).then(|| {
            format!(
                "output `{}` is a softmax of {classes} classes in steps of 1/256, so most are 0; return the logits, or use {IO_TYPE_FLOAT}",
                printable(&port.name)
            )
        })
    })
}

fn eight_bit_grid(grid: Option<Grid>, port: &str, io_type: IoType) -> Result<Grid> {
    let cause = match grid {
        Some(grid) if grid.scalar == Scalar::I8 => return Ok(grid),
        Some(_) => "it has 16 bits",
        None => "it has no scale, since the operator next to it computes in float, or joins values of unlike size",
    };
    Err(error!("{port} cannot be {}: {cause}", io_type.name())
        .help(format!("use {IO_TYPE_FLOAT}, or move such steps out of the model, and return boxes and scores apart")))
}

/// That of the first cast of `value`.
fn first_grid(index: &Index, value: Value) -> Option<Grid> {
    index.readers(value).find_map(|op| match op.results.first() {
        Some(&result) if op.is_quantize() => Grid::of(index.ty(result).quantized()?),
        Some(&result) if op.stablehlo() == "convert" => first_grid(index, result),
        _ => None,
    })
}

/// True if `value` reaches a convolution that has its channels second, with its axes in place.
fn is_read_as_nchw(index: &Index, value: Value) -> bool {
    let (mut pending, mut seen) = (vec![value], std::collections::HashSet::new());
    while let Some(value) = pending.pop() {
        for op in index.readers(value) {
            if op.stablehlo() == "convolution" {
                return Convolution::of(op).is_ok_and(|convolution| convolution.dimensions.input_feature == 1);
            }
            let keeps_axes = |result: &&Value| index.ty(**result).rank() == Some(4) && !op.is_rearrangement();
            pending.extend(op.results.iter().filter(keeps_axes).filter(|&&result| seen.insert(result)));
        }
    }
    false
}

pub fn describe_ports(graph: &Graph) -> Vec<PortReport> {
    let mut reports = Vec::new();
    for (direction, ports) in [(Direction::Input, &graph.inputs), (Direction::Output, &graph.outputs)] {
        for port in ports {
            let grid = graph.grid(port.tensor);
            reports.push(PortReport {
                signature: graph.name.clone(),
                direction,
                name: port.name.clone(),
                ty: numpy_name(graph.tensors[port.tensor].scalar),
                shape: graph.shape(port.tensor),
                scale: grid.map(|grid| grid.scale),
                zero_point: grid.map(|grid| grid.zero_point),
            });
        }
    }
    reports
}

fn numpy_name(scalar: Scalar) -> String {
    match scalar {
        Scalar::Bool => "bool".into(),
        _ if scalar.is_float() => format!("float{}", scalar.bits()),
        _ => format!("{}int{}", if scalar.is_unsigned() { "u" } else { "" }, scalar.bits()),
    }
}
