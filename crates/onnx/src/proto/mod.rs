//! The messages of `onnx.proto`, and short ways to make and read them.

mod tensor;

pub use prost::Message;
pub use prost::bytes::Bytes;
pub use tensor::{pack, unpack};

use quantize_ir::{Dim, Scalar};

include!(concat!(env!("OUT_DIR"), "/onnx.rs"));

/// The domain of ONNX Runtime's own operators.
pub const MICROSOFT: &str = "com.microsoft";

impl AttributeProto {
    fn named(name: &str, kind: AttributeType) -> Self {
        Self { name: name.into(), r#type: kind.into(), ..Self::default() }
    }

    pub fn int(name: &str, value: i64) -> Self {
        Self { i: Some(value), ..Self::named(name, AttributeType::Int) }
    }

    pub fn ints(name: &str, values: impl IntoIterator<Item = i64>) -> Self {
        Self { ints: values.into_iter().collect(), ..Self::named(name, AttributeType::Ints) }
    }

    pub fn float(name: &str, value: f32) -> Self {
        Self { f: Some(value), ..Self::named(name, AttributeType::Float) }
    }

    pub fn string(name: &str, value: &str) -> Self {
        Self { s: Some(value.into()), ..Self::named(name, AttributeType::String) }
    }

    pub fn tensor(name: &str, value: TensorProto) -> Self {
        Self { t: Some(value), ..Self::named(name, AttributeType::Tensor) }
    }

    pub fn graph(name: &str, value: GraphProto) -> Self {
        Self { g: Some(value), ..Self::named(name, AttributeType::Graph) }
    }
}

impl NodeProto {
    pub fn attribute(&self, name: &str) -> Option<&AttributeProto> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    /// Its name, or else that of its first output.
    pub fn label(&self) -> &str {
        self.output.first().filter(|_| self.name.is_empty()).unwrap_or(&self.name)
    }

    /// Its operator, after the domain unless that is the default one.
    pub fn operator(&self) -> String {
        if self.domain.is_empty() { self.op_type.clone() } else { format!("{}.{}", self.domain, self.op_type) }
    }

    /// The branches or the body.
    pub fn graphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs))
    }

    pub fn graphs_mut(&mut self) -> impl Iterator<Item = &mut GraphProto> {
        self.attribute.iter_mut().flat_map(|attribute| attribute.g.iter_mut().chain(&mut attribute.graphs))
    }
}

impl Dimension {
    /// `None` for an open axis, which some exporters write as -1.
    pub fn size(&self) -> Dim {
        self.dim_value?.try_into().ok()
    }
}

impl ValueInfoProto {
    /// A tensor whose open axes have no names.
    pub fn tensor(name: &str, element: DataType, dims: &[Dim]) -> Self {
        let dimension = |dim: &Dim| Dimension { dim_value: dim.map(|size| size as i64), ..Dimension::default() };
        let shape = TensorShapeProto { dim: dims.iter().map(dimension).collect() };
        let tensor_type = Some(TensorTypeProto { elem_type: element.into(), shape: Some(shape) });
        Self { name: name.into(), r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }), ..Self::default() }
    }

    pub fn tensor_type(&self) -> Option<&TensorTypeProto> {
        self.r#type.as_ref()?.tensor_type.as_ref()
    }

    pub fn scalar(&self) -> Option<Scalar> {
        self.tensor_type()?.elem_type().scalar()
    }

    /// `None` unless it is a tensor of known rank.
    pub fn axes(&self) -> Option<&[Dimension]> {
        Some(&self.tensor_type()?.shape.as_ref()?.dim)
    }

    pub fn axes_mut(&mut self) -> Option<&mut [Dimension]> {
        Some(&mut self.r#type.as_mut()?.tensor_type.as_mut()?.shape.as_mut()?.dim)
    }
}
