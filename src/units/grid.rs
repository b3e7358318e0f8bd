//! How an operand of a quantized module is quantized, as far as a reader needs to know.

use super::marks;
use crate::ir::{Attribute, Granularity, Index, Operation, QuantizedType, Tensor, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct OperandGrid {
    /// Such as `i8, scale 0.02, zero point -128`, or `f32`.
    pub description: String,
    /// What the codes span, if one scale serves the whole tensor.
    pub range: Option<[f32; 2]>,
}

/// The type that `value` has, or had before it was dequantized and moved.
pub fn quantized_origin<'a>(index: &Index<'a>, value: Value) -> Option<&'a QuantizedType> {
    let source = index.source(value, |op| op.is_data_movement() || op.stablehlo() == "convert");
    let stored = index.definition(source).filter(|op| op.is_dequantize()).map_or(value, |op| op.operands[0]);
    index.ty(stored).quantized().map(|ty| &**ty)
}

impl OperandGrid {
    /// One for each operand of a unit's operation, except a gather's indices.
    pub fn all_of(index: &Index, op: &Operation) -> Vec<Self> {
        if let Some(Attribute::Array(recorded)) = op.attribute(marks::OPERANDS) {
            return recorded.iter().filter_map(Self::from_attribute).collect();
        }
        let count = if op.stablehlo() == "gather" { 1 } else { 2 };
        op.operands.iter().take(count).map(|&operand| Self::of(index, operand)).collect()
    }

    fn of(index: &Index, value: Value) -> Self {
        let Some(ty) = quantized_origin(index, value) else {
            return Self {
                description: index
                    .ty(value)
                    .element()
                    .and_then(|all| all.scalar())
                    .map_or(String::new(), |scalar| scalar.to_string()),
                range: None,
            };
        };
        if ty.granularity != Granularity::Tensor {
            return Self { description: format!("{}, {} scales", ty.storage, ty.scales.len()), range: None };
        }
        let (scale, zero_point) = (ty.scales[0], ty.zero_points[0]);
        let range = [ty.storage.min, ty.storage.max].map(|code| ((code - zero_point) as f64 * scale) as f32);
        Self { description: format!("{}, scale {scale:.3e}, zero point {zero_point}", ty.storage), range: Some(range) }
    }

    /// The values that round to their nearest code: the range, and half a step beyond either end.
    pub fn reach(&self) -> Option<[f32; 2]> {
        let scale: f32 = self.description.split(", ").find_map(|part| part.strip_prefix("scale "))?.parse().ok()?;
        self.range.map(|[min, max]| [min - scale / 2.0, max + scale / 2.0])
    }

    pub fn to_attribute(&self) -> Attribute {
        let range = self.range.map(|range| ("range", Tensor::new(&[2], range.to_vec()).into()));
        Attribute::Dictionary(range.into_iter().chain([("type", Attribute::string(&self.description))]).collect())
    }

    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        let fields = attribute.as_fields()?;
        let range = fields.get("range").and_then(Attribute::as_elements).filter(|elements| elements.len() == 2);
        let range = range.and_then(|elements| elements.to_tensor().to_f32()[..].try_into().ok());
        Some(Self { description: fields.get("type")?.as_str()?.to_owned(), range })
    }
}
