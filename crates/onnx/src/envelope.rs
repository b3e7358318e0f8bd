//! What an ONNX output keeps of an ONNX input, as an attribute of the entry function.

use quantize_ir::{Attribute, Function};

use crate::proto::{GraphProto, Message, ModelProto, NodeProto};

/// The attribute's text is this, then the model's bytes in hexadecimal.
const VERSION: &str = "1:";

/// An ONNX model without the nodes that were imported, and without their weights.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Envelope {
    /// The metadata and the opset imports. It has no graph.
    pub model: ModelProto,
    /// The name, the documentation, the inputs and the outputs. Its nodes and initializers are the tail.
    pub graph: GraphProto,
}

impl Envelope {
    pub const ATTRIBUTE: &str = "quantize.onnx";

    /// The oldest opset of the default domain that a tail is in.
    pub const OPSET: i64 = 21;

    /// `None` if the function does not come from ONNX.
    pub fn of(function: &Function) -> Option<Self> {
        let text = function.attributes.get(Self::ATTRIBUTE)?.as_str()?;
        let bytes = const_hex::decode(text.strip_prefix(VERSION)?).ok()?;
        let mut model = ModelProto::decode(&bytes[..]).ok()?;
        Some(Self { graph: model.graph.take()?, model })
    }

    pub fn attach_to(self, function: &mut Function) {
        let bytes = ModelProto { graph: Some(self.graph), ..self.model }.encode_to_vec();
        let text = format!("{VERSION}{}", const_hex::encode(bytes));
        function.attributes.set(Self::ATTRIBUTE, Attribute::string(&text));
    }

    /// The nodes after the last layer that were not imported. They read the function's results and
    /// arguments by name, and give those of the graph's outputs that the function does not.
    pub fn tail(&self) -> &[NodeProto] {
        &self.graph.node
    }

    /// The version of the default domain that the tail needs.
    pub fn opset(&self) -> i64 {
        let default = self.model.opset_import.iter().find(|opset| opset.domain.is_empty());
        default.map_or(Self::OPSET, |opset| opset.version.max(Self::OPSET))
    }
}
