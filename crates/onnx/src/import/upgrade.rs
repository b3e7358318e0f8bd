//! Brings the nodes of older opsets to the form that they have in [`Envelope::OPSET`].

use quantize_base::error::{Result, bail, error};
use quantize_ir::Tensor;

use crate::Envelope;
use crate::proto::{AttributeProto, AttributeType, GraphProto, ModelProto, NodeProto, TensorProto};

pub const NEWEST_OPSET: i64 = 29;

/// Before it, broadcasting had other rules.
const OLDEST_OPSET: i64 = 7;

/// Our own attribute on a softmax of before opset 13, which spans all axes from its `axis` on.
pub const FLATTENS: &str = "quantize.flattens";

/// The attributes that an opset has turned into inputs, each with its position among those.
fn moved_attributes(operator: &str) -> (i64, &'static [(&'static str, usize)]) {
    match operator {
        "Slice" => (10, &[("starts", 1), ("ends", 2), ("axes", 3)]),
        "TopK" => (10, &[("k", 1)]),
        "Upsample" => (9, &[("scales", 1)]),
        "Clip" => (11, &[("min", 1), ("max", 2)]),
        "Pad" => (11, &[("pads", 1), ("value", 2)]),
        "Dropout" => (12, &[("ratio", 1)]),
        "Split" => (13, &[("split", 1)]),
        "Squeeze" | "Unsqueeze" | "ReduceSum" => (13, &[("axes", 1)]),
        "DFT" => (20, &[("axis", 2)]),
        _ if operator.starts_with("Reduce") => (18, &[("axes", 1)]),
        _ => (0, &[]),
    }
}

pub fn upgrade(graph: &mut GraphProto, model: &mut ModelProto) -> Result<()> {
    let mut version = None;
    for opset in model.opset_import.iter_mut().filter(|opset| matches!(&*opset.domain, "" | "ai.onnx")) {
        version = version.max(Some(opset.version));
        (opset.domain, opset.version) = (String::new(), opset.version.max(Envelope::OPSET));
    }
    model.opset_import.dedup();
    match version {
        Some(version) if version > NEWEST_OPSET => {
            Err(error!("the model has opset {version}, and the newest that this release reads is {NEWEST_OPSET}")
                .help("export it with an older opset"))
        }
        _ => upgrade_graph(graph, version.unwrap_or(Envelope::OPSET)),
    }
}

fn upgrade_graph(graph: &mut GraphProto, version: i64) -> Result<()> {
    for node in &mut graph.node {
        node.graphs_mut().try_for_each(|inner| upgrade_graph(inner, version))?;
        if matches!(&*node.domain, "" | "ai.onnx") {
            node.domain.clear();
            refuse_if_too_old(node, version)?;
            upgrade_node(node, version, &mut graph.initializer)?;
        }
    }
    Ok(())
}

/// An older node without attributes means what it does today, unless it is a `Scan`.
fn refuse_if_too_old(node: &NodeProto, version: i64) -> Result<()> {
    let is_unchanged = node.attribute.is_empty() && node.input.len() == 1 || node.op_type.starts_with("Global");
    if version < OLDEST_OPSET && !is_unchanged || version < 9 && node.op_type == "Scan" {
        return Err(error!("the model has opset {version}, which is too old")
            .help("export it again, or raise it to opset 11 or newer with `onnx.version_converter`"));
    }
    Ok(())
}

fn upgrade_node(node: &mut NodeProto, version: i64, initializers: &mut Vec<TensorProto>) -> Result<()> {
    if node.op_type == "DFT" && version < 20 {
        set_default(node, AttributeProto::int("axis", 1));
    }
    let (since, moved) = moved_attributes(&node.op_type);
    for &(name, position) in moved.iter().filter(|_| version < since) {
        let Some(found) = node.attribute.iter().position(|attribute| attribute.name == name) else { continue };
        let data = tensor_of(&node.attribute.remove(found), node.op_type == "TopK")?;
        let tensor = TensorProto::new(&format!("{}__{name}", node.output.join("_")), &data)?;
        node.input.resize(node.input.len().max(position + 1), String::new());
        node.input[position].clone_from(&tensor.name);
        initializers.push(tensor);
    }

    let coordinates = |mode: &str| AttributeProto::string("coordinate_transformation_mode", mode);
    match (&*node.op_type, version) {
        ("Resize" | "Upsample", ..11) if node.input.len() == 2 => {
            node.op_type = "Resize".into();
            node.input.insert(1, String::new());
            node.attribute.extend([coordinates("asymmetric"), AttributeProto::string("nearest_mode", "floor")]);
        }
        ("Scatter", ..11) => node.op_type = "ScatterElements".into(),
        ("Softmax" | "LogSoftmax" | "Hardmax", ..13) => {
            set_default(node, AttributeProto::int("axis", 1));
            node.attribute.push(AttributeProto::int(FLATTENS, 1));
        }
        ("BatchNormalization", ..9) => {
            node.attribute.retain(|attribute| (&*attribute.name, attribute.i()) != ("spatial", 1))
        }
        ("RoiAlign", ..16) => set_default(node, coordinates("output_half_pixel")),
        ("Split", ..18) if node.input.get(1).is_none_or(String::is_empty) => {
            set_default(node, AttributeProto::int("num_outputs", node.output.len() as i64));
        }
        ("GridSample", ..20) => {
            for mode in node.attribute.iter_mut().filter(|attribute| attribute.name == "mode") {
                mode.s = Some(mode.s().strip_prefix(b"bi").unwrap_or(mode.s()).to_vec());
            }
        }
        _ => {}
    }
    Ok(())
}

fn set_default(node: &mut NodeProto, attribute: AttributeProto) {
    if node.attribute(&attribute.name).is_none() {
        node.attribute.push(attribute);
    }
}

/// The numbers that an attribute holds. A single one has rank 0, unless it `is_list`.
pub fn tensor_of(attribute: &AttributeProto, is_list: bool) -> Result<Tensor> {
    let single: &[usize] = if is_list { &[1] } else { &[] };
    Ok(match attribute.r#type() {
        AttributeType::Int => Tensor::new(single, vec![attribute.i()]),
        AttributeType::Float => Tensor::new(single, vec![attribute.f()]),
        AttributeType::Ints => Tensor::new(&[attribute.ints.len()], attribute.ints.clone()),
        AttributeType::Floats => Tensor::new(&[attribute.floats.len()], attribute.floats.clone()),
        _ => bail!("the attribute {:?} holds no numbers, which is not supported", attribute.name),
    })
}

/// Spells each softmax that [`FLATTENS`] in standard operators, for nodes that go into an ONNX file again.
pub fn spell_out_flattening(graph: &mut GraphProto) {
    for mut node in std::mem::take(&mut graph.node) {
        node.graphs_mut().for_each(spell_out_flattening);
        if node.attribute(FLATTENS).is_none() || node.output.len() != 1 {
            graph.node.push(node);
            continue;
        }
        let [shape, rows, result] = ["shape", "rows", "result"].map(|part| format!("{}__{part}", node.output[0]));
        let step = |operator: &str, input: Vec<String>, output: &String| NodeProto {
            op_type: operator.into(),
            input,
            output: vec![output.clone()],
            ..NodeProto::default()
        };
        let axis = node.attribute("axis").cloned().into_iter().collect();
        graph.node.extend([
            step("Shape", node.input.clone(), &shape),
            NodeProto { attribute: axis, ..step("Flatten", node.input.clone(), &rows) },
            NodeProto { name: node.name.clone(), ..step(&node.op_type, vec![rows], &result) },
            step("Reshape", vec![result, shape], &node.output[0]),
        ]);
    }
}
