//! The function that makes a constant of its stored tensors.

use super::DECODER_MARK;
use super::packing::Layout;
use crate::ir::{
    Attribute, Attributes, Block, Builder, Function, Granularity, Operation, QuantizedType, Scalar, Tensor, Type,
    Value, Values,
};
use crate::solve::Fractions;

#[derive(Clone, Debug, PartialEq)]
pub struct Decoder {
    /// One for a plain constant. Otherwise the codes, the scales, and the zero points unless all are 0.
    pub layouts: Vec<Layout>,
    pub dequantize: Option<Dequantize>,
    /// The scales, or the plain constant, are [`Fractions`]. One more layout then comes last: that of their units.
    pub has_fractions: bool,
}

/// A quantized type holds its scales as text, so such a constant is stored with its dequantize op.
#[derive(Clone, Debug, PartialEq)]
pub struct Dequantize {
    pub op: String,
    /// The type, but per tensor and with a scale of 1.
    pub pattern: QuantizedType,
    pub axis: Option<usize>,
}

/// What a decoder gives.
#[derive(Clone)]
pub struct Decoded {
    pub data: Tensor,
    /// The constant's own type, which may be quantized.
    pub ty: Type,
}

impl Decoder {
    pub fn function(&self, name: &str, arguments: &[Type], result: Scalar) -> Function {
        let mut values = Values::default();
        let arguments: Vec<_> = arguments.iter().map(|ty| values.add(ty.clone())).collect();
        let mut builder = Builder::new(&mut values);
        let value = match &self.dequantize {
            None => self.emit_part(&mut builder, &arguments, 0, result),
            Some(dequantize) => self.emit_dequantize(&mut builder, &arguments, dequantize.axis.as_slice()),
        };
        let value = builder.convert(value, result);
        builder.emit(Operation::new("func.return", &[value], &[]));
        let body = Block::new(arguments, builder.finish());

        let mut function = Function { visibility: Some("private".into()), ..Function::new(name, body, values) };
        function.attributes.set(DECODER_MARK, self.to_attribute());
        function
    }

    /// How many layouts there are, but for that of the units.
    pub fn parts(&self) -> usize {
        self.layouts.len().saturating_sub(self.has_fractions.into())
    }

    /// The one that may hold fractions.
    pub fn part_of_scales(&self) -> usize {
        self.dequantize.is_some().into()
    }

    fn emit_part(&self, builder: &mut Builder, arguments: &[Value], part: usize, scalar: Scalar) -> Value {
        let layout = &self.layouts[part];
        let value = layout.emit_unpack(builder, arguments[part], scalar);
        if !self.has_fractions || part != self.part_of_scales() {
            return value;
        }
        let (units, channels) = (arguments[self.parts()], self.layouts[self.parts()].shape[0]);
        let by_group = builder.reshape(value, &[layout.shape.iter().product::<usize>() / channels, channels]);
        let units = builder.broadcast_like(units, &[1], by_group);
        let scales = builder.binary("stablehlo.multiply", by_group, units);
        builder.reshape(scales, &layout.shape)
    }

    fn emit_dequantize(&self, builder: &mut Builder, arguments: &[Value], axes: &[usize]) -> Value {
        let mut value = self.layouts[0].emit_unpack(builder, arguments[0], Scalar::F32);
        for (part, name) in [(2, "stablehlo.subtract"), (1, "stablehlo.multiply")] {
            if part < self.parts() {
                let parameters = self.emit_part(builder, arguments, part, Scalar::F32);
                let parameters = builder.broadcast_like(parameters, axes, value);
                value = builder.binary(name, value, parameters);
            }
        }
        value
    }

    /// `None` if the tensors do not fit the layouts, or give no valid type.
    pub fn decode(&self, packed: &[Tensor]) -> Option<Decoded> {
        if packed.len() != self.layouts.len() {
            return None;
        }
        let parts = self.layouts.iter().zip(packed).map(|(layout, packed)| layout.unpack(packed));
        let mut parts: Vec<_> = parts.collect::<Option<_>>()?;
        if self.has_fractions {
            let units = parts.pop().filter(|units| units.scalar() == Scalar::F32 && !units.is_empty())?.data().to_vec();
            let scales = parts.get_mut(self.part_of_scales()).filter(|part| part.scalar().is_integer())?;
            let fractions = Fractions { units, fractions: scales.integers().map(|fraction| fraction as i16).collect() };
            *scales = Tensor::new(scales.shape(), fractions.scales().collect());
        }
        let data = parts.first()?.clone();
        let Some(Dequantize { pattern, axis, .. }) = &self.dequantize else {
            return Some(Decoded { ty: data.ty(), data });
        };

        let scales: Vec<_> = parts.get(1)?.numbers().collect();
        let zero_points = parts.get(2).map_or_else(|| vec![0; scales.len()], |part| part.integers().collect());
        let count = axis.map_or(Some(&1), |axis| data.shape().get(axis))?;
        let is_valid = [scales.len(), zero_points.len()] == [*count; 2]
            && data.scalar() == pattern.storage.scalar
            && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
        if !is_valid {
            return None;
        }
        let granularity = axis.map_or(Granularity::Tensor, Granularity::Axis);
        let quantized =
            QuantizedType { granularity, scales: scales.into(), zero_points: zero_points.into(), ..*pattern };
        let ty = Type::tensor(data.shape(), quantized.parked(packed[0].pager()));
        Some(Decoded { data, ty })
    }

    fn to_attribute(&self) -> Attribute {
        let mut fields = Attributes::default();
        fields.set("layouts", Attribute::Array(self.layouts.iter().map(Layout::to_attribute).collect()));
        if self.has_fractions {
            fields.set("fractions", Attribute::Bool(true));
        }
        if let Some(Dequantize { op, pattern, axis }) = &self.dequantize {
            fields.set("dequantize", Attribute::string(op));
            fields.set("pattern", Attribute::Type(Type::Element(pattern.clone().into())));
            fields.set("axes", Attribute::axis_list(axis.as_slice()));
        }
        Attribute::Dictionary(fields)
    }

    pub fn from_attribute(attribute: &Attribute) -> Option<Self> {
        let fields = attribute.as_fields()?;
        let Attribute::Array(layouts) = fields.get("layouts")? else { return None };
        let layouts = layouts.iter().map(Layout::from_attribute).collect::<Option<_>>()?;
        let has_fractions = fields.get("fractions").is_some();
        let Some(op) = fields.get("dequantize") else { return Some(Self { layouts, dequantize: None, has_fractions }) };
        let Attribute::Type(pattern) = fields.get("pattern")? else { return None };
        let dequantize = Dequantize {
            op: op.as_str()?.to_owned(),
            pattern: QuantizedType::clone(pattern.quantized()?),
            axis: fields.axes("axes")?.first().copied(),
        };
        Some(Self { layouts, dequantize: Some(dequantize), has_fractions })
    }
}
