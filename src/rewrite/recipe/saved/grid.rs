//! How an operand is quantized, as far as the reader of a report needs to know.

use super::version_1;
use crate::choice::Choice;
use crate::ir::{Attribute, Attributes, BlockType, Granularity, Operation, QuantizedType, Tensor, Type};
use crate::model::units::marks;

#[derive(Clone, Debug, PartialEq)]
pub struct OperandGrid {
    /// Such as `i8, scale 0.02, zero point -128`, or `f32`.
    pub description: String,
    /// What the codes span, if one scale serves the whole tensor.
    pub range: Option<[f32; 2]>,
    /// That scale.
    step: Option<f32>,
}

impl OperandGrid {
    /// Of an operand of type `own` that is, or was, `quantized`.
    pub(super) fn of(quantized: Option<&QuantizedType>, value_type: &Type) -> Self {
        let without_range = |description| Self { description, range: None, step: None };
        let Some(ty) = quantized else {
            return without_range(value_type.scalar().map_or(String::new(), |scalar| scalar.to_string()));
        };
        if ty.granularity != Granularity::Tensor {
            return without_range(format!("{}, {} scales", ty.storage, ty.scales.len()));
        }
        let (scale, zero_point) = (ty.scales[0], ty.zero_points[0]);
        Self {
            description: format!("{}, scale {scale:.3e}, zero point {zero_point}", ty.storage),
            range: Some([ty.storage.min, ty.storage.max].map(|code| ((code - zero_point) as f64 * scale) as f32)),
            step: Some(scale as f32),
        }
    }

    pub(super) fn of_blocks(kind: BlockType) -> Self {
        Self { description: format!("{} blocks", kind.name()), range: None, step: None }
    }

    pub(super) fn dynamic(ty: &QuantizedType) -> Self {
        Self { description: format!("{}, dynamic scales", ty.storage), range: None, step: None }
    }

    /// The values that round to their nearest code: the range, and half a step beyond either end.
    pub fn reach(&self) -> Option<[f32; 2]> {
        let ([min, max], step) = (self.range?, self.step?);
        Some([min - step / 2.0, max + step / 2.0])
    }

    pub(super) fn to_attribute(&self) -> Attribute {
        let mut fields = Attributes::default();
        if let (Some(range), Some(step)) = (self.range, self.step) {
            fields.set("range", Tensor::new(&[2], range.to_vec()).into());
            fields.set("step", Tensor::new(&[1], vec![step]).into());
        }
        fields.set("type", Attribute::string(&self.description));
        Attribute::Dictionary(fields)
    }

    /// What an earlier lowering has recorded about operand `side` of `op`.
    pub(super) fn recorded(op: &Operation, side: usize) -> Option<Self> {
        let Attribute::Array(grids) = op.attribute(marks::OPERANDS)? else { return None };
        let fields = grids.get(side)?.as_fields()?;
        let description = fields.get("type")?.as_str()?.to_owned();
        let step = numbers(fields, "step").map(|[step]| step).or_else(|| version_1::step(&description));
        Some(Self { description, range: numbers(fields, "range"), step })
    }
}

fn numbers<const COUNT: usize>(fields: &Attributes, name: &str) -> Option<[f32; COUNT]> {
    let elements = fields.get(name)?.as_elements().filter(|elements| elements.len() == COUNT)?;
    elements.to_tensor().to_f32()[..].try_into().ok()
}
