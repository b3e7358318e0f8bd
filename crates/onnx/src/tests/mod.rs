mod malformed;

use std::fs;
use std::path::Path;

use quantize_base::error::Result;
use quantize_base::limits::{Cancel, Limits};
use quantize_ir::{Module, Tensor};

use crate::proto::{
    AttributeProto, DataLocation, DataType, FunctionProto, GraphProto, Message, ModelProto, NodeProto,
    OperatorSetIdProto, StringStringEntryProto, TensorProto, ValueInfoProto,
};
use crate::{Envelope, ModelFile, operator_names};

/// `inputs` and `outputs` are split at spaces.
fn node(operator: &str, inputs: &str, outputs: &str) -> NodeProto {
    let names = |list: &str| list.split_whitespace().map(str::to_owned).collect();
    NodeProto { op_type: operator.into(), input: names(inputs), output: names(outputs), ..NodeProto::default() }
}

fn weights() -> Tensor {
    Tensor::new(&[64, 64], (0..4096).map(|number| number as f32).collect())
}

/// From `x`, of shape [?, 64], to `y`, with the initializer `w`.
fn model(opset: i64, node: Vec<NodeProto>) -> ModelProto {
    let [input, output] = ["x", "y"].map(|name| vec![ValueInfoProto::tensor(name, DataType::Float, &[None, Some(64)])]);
    let initializer = vec![TensorProto::new("w", &weights()).unwrap()];
    let graph = Some(GraphProto { node, input, output, initializer, ..GraphProto::default() });
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: opset }];
    ModelProto { ir_version: 10, graph, opset_import, ..ModelProto::default() }
}

fn import_at(model: &ModelProto, path: Option<&Path>) -> Result<Module> {
    ModelFile::decode(model.encode_to_vec().into(), path)?.import(&|_| {})
}

fn refusal(model: &ModelProto) -> String {
    import_at(model, None).unwrap_err().to_string()
}

#[test]
fn the_manual_lists_the_operators() {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/onnx-input.md")).unwrap();
    let mut listed = Vec::new();
    for (heading, prefix) in [("**ai.onnx:**", ""), ("**com.microsoft:**", "com.microsoft.")] {
        let paragraph = manual.split(heading).nth(1).unwrap().split("\n\n").next().unwrap();
        listed.extend(paragraph.split(',').map(|name| format!("{prefix}{}", name.trim())));
    }
    assert_eq!(listed, operator_names().collect::<Vec<_>>());
}

#[test]
fn unknown_operators_ahead_of_a_layer_are_named_together() {
    let nodes =
        vec![node("Blur", "x", "a"), node("Warp", "a", "b"), node("Blur", "b", "c"), node("MatMul", "c w", "y")];
    let message = refusal(&model(21, nodes));
    assert!(message.contains("not supported: Blur, Warp\n  Blur: 2 nodes, such as `a`"), "{message}");
}

#[test]
fn what_follows_an_unknown_operator_after_the_last_layer_is_the_tail() {
    let squeeze = NodeProto { attribute: vec![AttributeProto::ints("axes", [0])], ..node("Squeeze", "picked", "flat") };
    let nodes = vec![
        node("Softmax", "flat", "y"),
        node("MatMul", "x w", "product"),
        node("Relu", "product", "scores"),
        node("Compress", "scores x", "picked"),
        squeeze,
        node("Unused", "x", "nothing"),
    ];
    let function = import_at(&model(11, nodes), None).unwrap().functions.remove(0);
    assert_eq!((function.result_types.len(), function.result_name(0)), (1, Some("scores")));

    let envelope = Envelope::of(&function).unwrap();
    let operators: Vec<_> = envelope.tail().iter().map(|node| node.op_type.as_str()).collect();
    assert_eq!(operators, ["Compress", "Squeeze", "Shape", "Flatten", "Softmax", "Reshape"]);
    let [axes] = &envelope.graph.initializer[..] else { panic!("the tail has one constant") };
    assert_eq!((&envelope.tail()[1].input[1], axes.to_tensor().unwrap()), (&axes.name, Tensor::new(&[1], vec![0i64])));
    assert_eq!((envelope.opset(), envelope.graph.output[0].name.as_str()), (21, "y"));
}

#[test]
fn unsound_graphs_are_refused() {
    assert!(refusal(&model(21, vec![node("Add", "x y", "y")])).contains("depends on its own output"));
    assert!(refusal(&model(21, vec![node("Add", "x z", "y")])).contains("gives the tensor `z`"));
    assert!(refusal(&model(99, vec![node("Relu", "x", "y")])).contains("opset 99"));

    let (input, output) = (vec!["x".into()], vec!["y".into()]);
    let endless =
        FunctionProto { name: "F".into(), input, output, node: vec![node("F", "x", "y")], ..Default::default() };
    assert!(
        refusal(&ModelProto { functions: vec![endless], ..model(21, vec![node("F", "x", "y")]) }).contains("16 deep")
    );
}

fn with_external_weights(location: &str, offset: usize) -> ModelProto {
    let mut model = model(21, vec![node("MatMul", "x w", "y")]);
    let tensor = &mut model.graph.as_mut().unwrap().initializer[0];
    let entry = |(key, value): (&str, String)| StringStringEntryProto { key: key.into(), value };
    tensor.external_data = [("location", location.into()), ("offset", offset.to_string())].map(entry).into();
    tensor.raw_data.clear();
    tensor.set_data_location(DataLocation::External);
    model
}

#[test]
fn external_data_is_mapped_if_the_budget_is_small() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    for (offset, memory) in [(0, 1 << 30), (8, 1 << 12), (3, 1 << 12)] {
        fs::write(folder.path().join("data"), [&vec![0; offset], weights().data::<u8>()].concat()).unwrap();
        let import = || import_at(&with_external_weights("data", offset), Some(&path));
        let module = Limits { memory, ..Limits::default() }.run(1, &Cancel::default(), import).unwrap();
        let found = module.functions[0].operations().into_iter().find_map(|op| op.constant()).unwrap().data();
        assert_eq!((found, found.pager().is_some()), (&weights(), memory < 1 << 30));
    }
    let message = import_at(&with_external_weights("data", 4), Some(&path)).unwrap_err().to_string();
    assert!(message.contains("does not lie within"), "{message}");
}

#[test]
fn external_data_must_lie_in_the_models_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (inner, other) = (folder.path().join("model"), folder.path().join("other"));
    fs::create_dir(&inner).unwrap();
    fs::write(&other, weights().data::<u8>()).unwrap();
    let mut locations = vec!["../other", other.to_str().unwrap()];
    #[cfg(unix)]
    locations.push(std::os::unix::fs::symlink(&other, inner.join("link")).map(|()| "link").unwrap());
    for location in locations {
        let error = import_at(&with_external_weights(location, 0), Some(&inner.join("model.onnx"))).unwrap_err();
        assert!(error.message().contains("outside the model's folder"), "{error}");
    }
    assert!(refusal(&with_external_weights("other", 0)).contains("does not come from a folder"));
}
