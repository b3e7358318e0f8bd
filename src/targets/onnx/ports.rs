//! The inputs and outputs of a file, its metadata, and the end of an ONNX input that was not imported.

use std::collections::{HashMap, HashSet};

use quantize_onnx::Envelope;
use quantize_onnx::proto::{
    DataType, GraphProto, MICROSOFT, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto,
};

use super::graph::Graph;
use super::view::View;
use super::writer::Writer;
use crate::error::{Result, error};
use crate::ir::{FloatKind, Scalar, Value};
use crate::model::inputs_of;
use crate::targets::raise::result_names;

/// The first that has 4-bit integers.
const IR_VERSION: i64 = 10;

impl Writer<'_> {
    pub(super) fn add_inputs(&mut self, envelope: Option<&Envelope>) -> Result<()> {
        let (function, mut named_sizes) = (self.index.function, HashMap::new());
        for (input, &argument) in inputs_of(function).iter().zip(function.arguments()) {
            let (name, dims) = (input.names.get(1).unwrap_or(&input.names[0]), self.dims(argument)?);
            let port = self.graph.add_input(name, self.port_scalar(argument, envelope)?, dims);
            let tensor = self.graph.cast(port, self.scalar(argument)?);
            self.define(argument, View::new(tensor, 0..dims.len()));

            // Axes of one name have one size.
            let declared =
                envelope.and_then(|envelope| envelope.graph.input.iter().find(|port| port.name == *name)?.axes());
            for (axis, declared) in declared.unwrap_or_default().iter().enumerate().take(dims.len()) {
                if let Some(axis_name) = declared.dim_param.as_ref().filter(|_| dims[axis].is_none()) {
                    let size = self.size(argument, axis)?;
                    self.open_sizes.insert((argument, axis), *named_sizes.entry(axis_name).or_insert(size));
                }
            }
        }
        Ok(())
    }

    pub(super) fn add_results(&mut self, envelope: Option<&Envelope>) -> Result<()> {
        let function = self.index.function;
        let inputs: Vec<_> = inputs_of(function).into_iter().flat_map(|input| input.names).collect();
        for (&result, mut name) in function.body().returned().iter().zip(result_names(function)) {
            // Inputs and outputs share one set of names in ONNX, and in no other framework.
            while envelope.is_none() && inputs.contains(&name) {
                name += "_out";
            }
            let tensor = self.plain(result)?;
            let port = self.graph.cast(tensor, self.port_scalar(result, envelope)?);
            self.graph.add_output(&name, port, self.dims(result)?);
        }
        Ok(())
    }

    /// The model's own, though the file computes in `f32`. NumPy has no `bf16`, so only an ONNX input keeps that.
    fn port_scalar(&self, value: Value, envelope: Option<&Envelope>) -> Result<Scalar> {
        let ty = self.index.ty(value);
        if envelope.is_none() && ty.scalar() == Some(Scalar::Float(FloatKind::BF16)) {
            return Ok(Scalar::F32);
        }
        let scalar = ty.scalar().and_then(|scalar| DataType::of(scalar)?.scalar());
        scalar.ok_or_else(|| error!("an ONNX file cannot take or give a {ty}"))
    }
}

pub(super) fn finish(graph: Graph, envelope: Envelope) -> Result<ModelProto> {
    let opset = envelope.opset();
    let Envelope { model, graph: outer } = envelope;
    let mut taken = Vec::new();
    each_node(&outer, &mut |node| taken.extend(node.input.iter().chain(&node.output).map(String::as_str)));
    taken.extend(outer.initializer.iter().map(|tensor| tensor.name.as_str()));
    let inner = graph.finish(&taken)?;

    let is_of_onnx = !outer.output.is_empty();
    let mut graph = GraphProto { name: if is_of_onnx { outer.name.clone() } else { inner.name }, ..outer };
    if !is_of_onnx {
        (graph.input, graph.output) = (inner.input, inner.output);
        graph.input.iter_mut().chain(&mut graph.output).for_each(name_open_axes);
    }
    let tail_names: HashSet<_> = graph.node.iter().map(|node| node.name.clone()).collect();
    let unnamed = |node: NodeProto| {
        if tail_names.contains(&node.name) { NodeProto { name: String::new(), ..node } } else { node }
    };
    graph.node.splice(0..0, inner.node.into_iter().map(unnamed));
    graph.initializer.extend(inner.initializer);

    let mut domains = HashSet::new();
    each_node(&graph, &mut |node| _ = domains.insert(node.domain.clone()));
    let mut opset_import = vec![OperatorSetIdProto { domain: String::new(), version: opset }];
    opset_import
        .extend(domains.contains(MICROSOFT).then(|| OperatorSetIdProto { domain: MICROSOFT.into(), version: 1 }));
    let is_other =
        |opset: &OperatorSetIdProto| !graph.node.is_empty() && !matches!(&*opset.domain, "" | "ai.onnx" | MICROSOFT);
    opset_import
        .extend(model.opset_import.iter().filter(|opset| is_other(opset) && domains.contains(&opset.domain)).cloned());
    Ok(ModelProto {
        ir_version: if opset > Envelope::OPSET { model.ir_version.max(IR_VERSION) } else { IR_VERSION },
        producer_name: env!("CARGO_PKG_NAME").into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        opset_import,
        graph: Some(graph),
        ..model
    })
}

fn each_node<'a>(graph: &'a GraphProto, visit: &mut impl FnMut(&'a NodeProto)) {
    for node in &graph.node {
        visit(node);
        node.graphs().for_each(|inner| each_node(inner, visit));
    }
}

/// MLIR has no names for them, and tools that fix a size ask for one.
fn name_open_axes(port: &mut ValueInfoProto) {
    let name = port.name.clone();
    for (axis, dimension) in port.axes_mut().into_iter().flatten().enumerate() {
        dimension.dim_param = dimension.dim_value.is_none().then(|| format!("{name}_{axis}"));
    }
}
