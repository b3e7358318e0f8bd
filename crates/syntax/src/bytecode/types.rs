//! The types of the builtin, VHLO and quant dialects.

use super::bytes::{Bytes, damaged};
use super::tables::{Tables, unknown_code};
use crate::parser::parse_type;
use quantize_base::error::Result;
use quantize_ir::{
    Attribute, Element, FunctionType, Granularity, QuantizedType, Scalar, Signedness, Storage, TensorType, Type,
};

/// The types without parameters, by their codes. `-` stands for a type that has some.
const BUILTIN: &str = "- index - bf16 f16 f32 f64 f80 f128 - - - none - - - - - - - - tf32 f8E5M2 f8E4M3 f8E4M3FN
    f8E5M2FNUZ f8E4M3FNUZ f8E4M3B11FNUZ f8E3M4 f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU";
pub const VHLO: &str = "i1 - bf16 f16 f32 f64 f8E4M3FN f8E5M2 - index i4 i8 i16 i32 i64 ui4 ui8 ui16 ui32 ui64 - -
    !stablehlo.token - - - !shape.witness f8E4M3FNUZ f8E5M2FNUZ f8E4M3B11FNUZ - i2 ui2 none tf32 f8E4M3 f8E3M4
    f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU";

impl Tables<'_> {
    pub(super) fn dialect_type(&mut self, dialect: &str, code: u64, bytes: &mut Bytes) -> Result<Type> {
        let element = |element: Element| Type::Element(element);
        Ok(match (dialect, code) {
            ("builtin", 0) => element(integer(bytes.unsigned()?)),
            ("builtin", 2) | ("vhlo", 8) => {
                Type::Function(Box::new(FunctionType { inputs: self.types(bytes)?, results: self.types(bytes)? }))
            }
            ("builtin", 9) | ("vhlo", 1) => match self.ty(bytes)?.scalar() {
                Some(Scalar::Float(kind)) => element(Scalar::Complex(kind).into()),
                _ => return Err(unknown_code(dialect, code)),
            },
            ("builtin", 13) | ("vhlo", 20) => self.ranked(None, bytes)?,
            ("builtin", 14) | ("vhlo", 21) => {
                self.attribute(bytes).and_then(|encoding| self.ranked(Some(encoding), bytes))?
            }
            ("builtin", 15) | ("vhlo", 23) => Type::Tuple(self.types(bytes)?),
            ("builtin", 18) | ("vhlo", 25) => {
                Type::Tensor(TensorType { dims: None, element: self.element(bytes)?, encoding: None })
            }
            ("quant", 4) | ("vhlo", 24) => element(self.quantized(false, bytes)?.into()),
            ("quant", 5) | ("vhlo", 30) => element(self.quantized(true, bytes)?.into()),
            ("stablehlo" | "mhlo", 0) => element(Element::Opaque(format!("!{dialect}.token").into())),
            _ => {
                let names = [("builtin", BUILTIN), ("vhlo", VHLO)].into_iter().find(|(owner, _)| *owner == dialect);
                let name = names.and_then(|(_, names)| names.split_whitespace().nth(code.try_into().ok()?));
                parse_type(name.filter(|name| *name != "-").ok_or_else(|| unknown_code(dialect, code))?.as_bytes())?
            }
        })
    }

    fn types(&mut self, bytes: &mut Bytes) -> Result<Vec<Type>> {
        bytes.list(|bytes| self.ty(bytes))
    }

    fn element(&mut self, bytes: &mut Bytes) -> Result<Element> {
        if let Type::Element(element) = self.ty(bytes)? {
            Ok(element)
        } else {
            Err(damaged("expected an element type"))
        }
    }

    fn ranked(&mut self, encoding: Option<Attribute>, bytes: &mut Bytes) -> Result<Type> {
        let dims = bytes.list(|bytes| Ok(usize::try_from(bytes.signed()?).ok()))?;
        // As in text, the size in bytes of the widest element must be an address.
        let size = dims.iter().flatten().try_fold(16isize, |size, &dim| size.checked_mul(dim.max(1).cast_signed()));
        size.ok_or_else(|| damaged("a tensor has too many elements"))?;
        let encoding = if let Some(Attribute::Opaque(text)) = encoding { Some(text) } else { None };
        Ok(Type::Tensor(TensorType { dims: Some(dims), element: self.element(bytes)?, encoding }))
    }

    fn quantized(&mut self, is_per_axis: bool, bytes: &mut Bytes) -> Result<QuantizedType> {
        let is_signed = bytes.unsigned()? & 1 == 1;
        let (Some(Scalar::Int(signedness, bits @ ..=32)), Some(Scalar::Float(expressed))) =
            (self.ty(bytes)?.scalar(), self.ty(bytes)?.scalar())
        else {
            return Err(damaged("a quantized type is not of integers for floats"));
        };
        let scale = |bytes: &mut Bytes| Ok(f64::from_bits(bytes.signed()?.cast_unsigned()));
        let range = |bytes: &mut Bytes| Ok([bytes.signed()?, bytes.signed()?]);
        let (granularity, [min, max], scales, zero_points) = if is_per_axis {
            (Granularity::Axis(bytes.index()?), range(bytes)?, bytes.list(scale)?, bytes.list(Bytes::signed)?)
        } else {
            let (scale, zero_point) = (scale(bytes)?, bytes.signed()?);
            (Granularity::Tensor, range(bytes)?, vec![scale], vec![zero_point])
        };
        let scalar = if is_signed { Scalar::Int(signedness, bits) } else { Scalar::unsigned(bits) };
        let full = Storage::full(scalar);
        let has_scales = !scales.is_empty()
            && scales.len() == zero_points.len()
            && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
        if !(has_scales && full.min <= min && min < max && max <= full.max) {
            return Err(damaged("a quantized type has wrong scales or limits"));
        }
        let storage = Storage { min, max, short_unsigned: !is_signed && signedness == Signedness::Signless, ..full };
        Ok(QuantizedType { storage, expressed, granularity, scales: scales.into(), zero_points: zero_points.into() })
    }
}

fn integer(width_and_sign: u64) -> Element {
    match (width_and_sign >> 2, width_and_sign & 3) {
        (1, 0) => Scalar::Bool.into(),
        (bits @ 1..=64, 0) => Scalar::int(bits as u8).into(),
        (bits @ 1..=64, 1) => Scalar::Int(Signedness::Signed, bits as u8).into(),
        (bits @ 1..=64, _) => Scalar::unsigned(bits as u8).into(),
        (bits, _) => Element::Opaque(format!("i{bits}").into()),
    }
}
