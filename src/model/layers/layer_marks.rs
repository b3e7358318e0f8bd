//! What an operation in a rolled loop records about each layer, beside the marks of its units.

use crate::ir::{Attribute, Attributes, FloatKind, Operation, QuantizedType};
use crate::model::units::{TRIP_SEPARATOR, marks};

/// The layer has no such operation: it passes its first operand on.
pub const ABSENT: &str = "absent";
/// On a cast to a scale of one: the layer's own parameters.
pub const SCALE: &str = "scale";
pub const ZERO_POINT: &str = "zero_point";
/// On what reads that cast's codes: the name of the operation that dequantizes them.
pub const DEQUANTIZE: &str = "dequantize";
/// On the slice of a dequantized stack: whether the layer's weight has a single scale.
pub const PER_TENSOR: &str = "per_tensor";

pub fn mark(key: &str, value: Attribute) -> Attributes {
    [(key, value)].into_iter().collect()
}

pub fn absent() -> Attributes {
    mark(ABSENT, Attribute::Bool(true))
}

pub fn parameter_marks(ty: &QuantizedType) -> Attributes {
    let scale = Attribute::Float(ty.scales[0].to_bits(), FloatKind::F64);
    [(SCALE, scale), (ZERO_POINT, Attribute::i64(ty.zero_points[0]))].into_iter().collect()
}

pub fn marks_of(op: &Operation) -> Attributes {
    let ours = op.attributes.iter().filter(|(key, _)| key.starts_with(marks::PREFIX));
    ours.map(|(key, value)| (key, value.clone())).collect()
}

/// Keeps on `op` the marks that all `layers` agree on, and lists the others layer by layer.
pub fn record_marks(op: &mut Operation, mut layers: Vec<Attributes>) {
    for (key, value) in marks_of(op).iter() {
        let is_common = layers.iter().all(|layer_fields| layer_fields.get(key) == Some(value));
        if is_common {
            for layer_fields in &mut layers {
                layer_fields.remove(key);
            }
        } else if let Some(name) = value.as_str().filter(|_| key == marks::NAME) {
            op.set(key, Attribute::string(name.rsplit_once(TRIP_SEPARATOR).map_or(name, |(outer, _)| outer)));
        } else {
            op.remove(key);
        }
    }
    if layers.iter().any(|layer_fields| !layer_fields.is_empty()) {
        op.set(marks::LAYERS, Attribute::Array(layers.into_iter().map(Attribute::Dictionary).collect()));
    }
}
