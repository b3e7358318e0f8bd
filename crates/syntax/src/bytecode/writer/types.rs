//! Encodes types. Plain bytecode has the short ones as text.

use std::sync::Arc;

use super::Flavor::{self, Plain, Portable};
use super::buffer::Buffer;
use super::tables::{Encoding, Tables};
use crate::bytecode::types::VHLO;
use quantize_ir::{Element, Granularity, QuantizedType, Scalar, TensorType, Type};

/// How MLIR stores the size of a dynamic axis.
const DYNAMIC: i64 = i64::MIN;

impl Flavor {
    /// The start of what has this code in the builtin dialect, and that one in VHLO.
    pub(super) fn start(self, builtin: u64, vhlo: u64) -> Buffer {
        Buffer::with_code(if self == Portable { vhlo } else { builtin })
    }

    pub(super) fn encoding(self, data: Buffer) -> Encoding {
        Encoding::Custom(if self == Portable { "vhlo" } else { "builtin" }, data)
    }
}

impl Tables {
    pub fn ty(&mut self, ty: &Type, flavor: Flavor) -> Option<usize> {
        let mut data;
        match ty {
            Type::Element(element) => return self.element(element, flavor),
            Type::Tensor(TensorType { dims: Some(dims), element, encoding: None }) => {
                data = flavor.start(13, 20);
                data.index(dims.len());
                for dim in dims {
                    data.signed(dim.map_or(DYNAMIC, |size| size as i64));
                }
                data.index(self.element(element, flavor)?);
            }
            Type::Tensor(_) => return self.type_as_text(ty, flavor),
            Type::Tuple(members) => {
                data = flavor.start(15, 23);
                data.list(&self.types(members, flavor)?);
            }
            Type::Function(function) => {
                data = flavor.start(2, 8);
                data.list(&self.types(&function.inputs, flavor)?).list(&self.types(&function.results, flavor)?);
            }
        }
        Some(self.add_type(flavor.encoding(data)))
    }

    pub fn types<'a>(&mut self, types: impl IntoIterator<Item = &'a Type>, flavor: Flavor) -> Option<Vec<usize>> {
        types.into_iter().map(|ty| self.ty(ty, flavor)).collect()
    }

    fn type_as_text(&mut self, ty: &impl ToString, flavor: Flavor) -> Option<usize> {
        (flavor == Plain).then(|| self.add_type(Encoding::Text(ty.to_string())))
    }

    pub fn element(&mut self, element: &Element, flavor: Flavor) -> Option<usize> {
        let mut data;
        match (element, flavor) {
            (Element::Quantized(ty), _) => return self.quantized(ty, flavor),
            (_, Plain) => return self.type_as_text(element, flavor),
            (&Element::Scalar(Scalar::Complex(kind)), Portable) => {
                data = Buffer::with_code(1);
                data.index(self.element(&Scalar::Float(kind).into(), flavor)?);
            }
            (_, Portable) => {
                let name = element.to_string();
                data = Buffer::with_code(VHLO.split_whitespace().position(|known| known == name)? as u64);
            }
        }
        Some(self.add_type(flavor.encoding(data)))
    }

    fn quantized(&mut self, ty: &Arc<QuantizedType>, flavor: Flavor) -> Option<usize> {
        let address = (Arc::as_ptr(ty), flavor);
        if let Some(&number) = self.quantized_types.get(&address) {
            return Some(number);
        }
        let number = match self.quantized_data(ty, flavor) {
            Some(data) => self.add_type(Encoding::Custom(if flavor == Portable { "vhlo" } else { "quant" }, data)),
            None => self.type_as_text(ty, flavor)?,
        };
        self.quantized_types.insert(address, number);
        Some(number)
    }

    /// `None` for sub-channel types and float storage.
    fn quantized_data(&mut self, ty: &QuantizedType, flavor: Flavor) -> Option<Buffer> {
        let (Scalar::Int(_, bits), storage) = (ty.storage.scalar, ty.storage) else { return None };
        let (mut data, axis) = match ty.granularity {
            Granularity::Tensor => (flavor.start(4, 24), None),
            Granularity::Axis(axis) => (flavor.start(5, 30), Some(axis)),
            Granularity::Blocks { .. } => return None,
        };
        let stored = if storage.short_unsigned { Scalar::int(bits) } else { storage.scalar };
        data.unsigned(u64::from(!storage.scalar.is_unsigned()));
        data.index(self.element(&stored.into(), flavor)?);
        data.index(self.element(&Scalar::Float(ty.expressed).into(), flavor)?);
        let Some(axis) = axis else {
            data.signed(ty.scales[0].to_bits().cast_signed()).signed(ty.zero_points[0]);
            data.signed(storage.min).signed(storage.max);
            return Some(data);
        };
        data.index(axis).signed(storage.min).signed(storage.max).index(ty.scales.len());
        for scale in &ty.scales {
            data.signed(scale.to_bits().cast_signed());
        }
        data.index(ty.zero_points.len());
        for &zero_point in &ty.zero_points {
            data.signed(zero_point);
        }
        Some(data)
    }
}
