//! Types, `!quant.uniform` among them.

use std::sync::Arc;

use super::Parser;
use super::aliases::Meaning;
use super::cursor::Mark;
use quantize_base::error::Result;
use quantize_ir::{
    Element, FloatKind, FunctionType, Granularity, QuantizedType, Scalar, Signedness, Storage, TensorType, Type,
};

/// `i8`, `ui4`, `f32`, `index` and their kin, up to 64 bits.
pub fn scalar_named(name: &str) -> Option<Scalar> {
    match integer_named(name) {
        Some((Signedness::Signless, 1)) => Some(Scalar::Bool),
        Some((signedness, bits @ 1..=64)) => Some(Scalar::Int(signedness, bits as u8)),
        _ if name == "index" => Some(Scalar::Index),
        _ => FloatKind::from_name(name).map(Scalar::Float),
    }
}

fn integer_named(name: &str) -> Option<(Signedness, u32)> {
    let (prefix, bits) = name.split_once('i')?;
    let signedness = match prefix {
        "" => Signedness::Signless,
        "s" => Signedness::Signed,
        "u" => Signedness::Unsigned,
        _ => return None,
    };
    Some((signedness, bits.parse().ok()?))
}

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        self.nested(|parser| match parser.peek() {
            b'(' => Ok(Type::Function(Box::new(parser.function_type()?))),
            b'!' => parser.dialect_type(),
            _ => parser.builtin_type(),
        })
    }

    /// `A, B`.
    pub(super) fn types(&mut self) -> Result<Vec<Type>> {
        let mut types = vec![self.ty()?];
        while self.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }

    /// `(A, B) -> R`.
    pub(super) fn function_type(&mut self) -> Result<FunctionType> {
        self.expect("(")?;
        let inputs = self.list_until(")", Self::ty)?;
        self.expect("->")?;
        Ok(FunctionType { inputs, results: self.result_types()? })
    }

    /// `R` or `(R, S)`.
    pub(super) fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.eat("(") { self.list_until(")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    fn builtin_type(&mut self) -> Result<Type> {
        let start = self.mark();
        let name = self.word();
        match name {
            "tensor" => return self.tensor_type(),
            "tuple" => return self.expect("<").and_then(|()| self.list_until(">", Self::ty)).map(Type::Tuple),
            "complex" => {
                self.expect("<")?;
                let part = self.ty()?;
                self.expect(">")?;
                if let Some(Scalar::Float(kind)) = part.scalar().filter(|_| matches!(part, Type::Element(_))) {
                    return Ok(Type::Element(Scalar::Complex(kind).into()));
                }
            }
            "memref" | "vector" => self.skip_brackets()?,
            "none" | "tf32" | "f80" | "f128" => {}
            _ => match scalar_named(name) {
                Some(scalar) => return Ok(Type::Element(scalar.into())),
                None if integer_named(name).is_some() => {}
                None => {
                    self.at = start;
                    return Err(self.expected("a type"));
                }
            },
        }
        self.opaque_type(start)
    }

    fn opaque_type(&mut self, start: Mark) -> Result<Type> {
        Ok(Type::Element(Element::Opaque(self.opaque_since(start)?)))
    }

    fn tensor_type(&mut self) -> Result<Type> {
        self.expect("<")?;
        let start = self.mark();
        let is_ranked = !self.eat("*");
        let mut dims = Vec::new();
        // The product of the sizes, in bytes of the widest element, must be an address.
        let mut bytes = 16isize;
        let mut needs_cross = !is_ranked;
        loop {
            if needs_cross {
                if self.peek() != b'x' {
                    return Err(self.expected("`x`"));
                }
                self.at.offset += 1;
            }
            needs_cross = true;
            match self.peek() {
                b'?' if is_ranked => dims.push(self.expect("?").map(|()| None)?),
                b'0'..=b'9' if is_ranked => {
                    let size = self.take_while(|byte| byte.is_ascii_digit()).parse::<isize>().ok();
                    let grown = size.and_then(|size| bytes.checked_mul(size.max(1)));
                    bytes = grown.ok_or_else(|| self.error_at(start, "this tensor has too many elements"))?;
                    dims.push(size.map(isize::cast_unsigned));
                }
                _ => break,
            }
        }
        let element_start = self.mark();
        let Type::Element(element) = self.ty()? else {
            return Err(self.error_at(element_start, "a tensor cannot hold this type"));
        };
        let mut encoding = None;
        if self.eat(",") {
            let start = self.mark();
            self.attribute()?;
            encoding = Some(self.opaque_since(start)?);
        }
        self.expect(">")?;
        Ok(Type::Tensor(TensorType { dims: is_ranked.then_some(dims), element, encoding }))
    }

    fn dialect_type(&mut self) -> Result<Type> {
        let start = self.mark();
        let name = self.sigil_name(b'!', "a type")?;
        if name == "!quant.uniform" {
            return Ok(Type::Element(Element::Quantized(self.shared_quantized_type()?)));
        }
        if self.adjacent() == b'<' {
            self.skip_brackets()?;
        } else if !name.contains('.')
            && let Meaning::Type(ty) = self.alias(name, start)?
        {
            return Ok(ty);
        }
        self.opaque_type(start)
    }

    fn shared_quantized_type(&mut self) -> Result<Arc<QuantizedType>> {
        let start = self.mark().offset;
        let parsed = self.quantized_type()?;
        Ok(self.quantized_types.entry(&self.text[start..self.at.offset]).or_insert_with(|| parsed.into()).clone())
    }

    /// `<i8<-127:127>:f32:1, {0.5:3, 0.25}>`.
    fn quantized_type(&mut self) -> Result<QuantizedType> {
        self.expect("<")?;
        let storage = self.storage()?;
        self.expect(":")?;
        let start = self.mark();
        let expressed =
            FloatKind::from_name(self.word()).ok_or_else(|| self.error_at(start, "expected a float type"))?;
        let granularity = if !self.eat(":") {
            Granularity::Tensor
        } else if self.eat("{") {
            let block = |parser: &mut Self| {
                let axis = parser.integer()?;
                parser.expect(":")?;
                let start = parser.mark();
                let size = Some(parser.integer()?).filter(|&size| size > 0);
                Ok((axis, size.ok_or_else(|| parser.error_at(start, "a block size must be above zero"))?))
            };
            Granularity::Blocks { blocks: self.list_until("}", block)?, grid: Vec::new() }
        } else {
            Granularity::Axis(self.integer()?)
        };
        self.expect(",")?;

        let start = self.mark();
        let mut ty = QuantizedType {
            storage,
            expressed,
            granularity,
            scales: Default::default(),
            zero_points: Default::default(),
        };
        let shape = self.nest("{", "}", &mut |parser| {
            ty.scales.to_mut().push(parser.scale()?);
            ty.zero_points.to_mut().push(if parser.eat(":") { parser.integer()? } else { 0 });
            Ok(())
        })?;
        match (&mut ty.granularity, shape.len()) {
            _ if ty.scales.is_empty() => return Err(self.error_at(start, "expected at least one scale")),
            (Granularity::Tensor, 0) | (Granularity::Axis(_), 1) => {}
            (Granularity::Blocks { grid, .. }, 1..) => *grid = shape,
            (Granularity::Tensor, _) => return Err(self.error_at(start, "several scales need an axis, as in `f32:0`")),
            _ => return Err(self.error_at(start, "expected a list of scales in braces")),
        }
        self.expect(">")?;
        Ok(ty)
    }

    fn scale(&mut self) -> Result<f64> {
        let start = self.mark();
        let scale = f64::from_bits(self.scalar_bits(Scalar::F64)?);
        if !(scale > 0.0 && scale.is_finite()) {
            return Err(self.error_at(start, "a scale must be finite and above zero"));
        }
        Ok(scale)
    }

    fn storage(&mut self) -> Result<Storage> {
        let start = self.mark();
        let name = self.word();
        let short_unsigned = name.strip_prefix('u').and_then(|bits| bits.parse::<u8>().ok());
        let scalar = match short_unsigned.map(Scalar::unsigned).or_else(|| scalar_named(name)) {
            Some(Scalar::Bool) => Scalar::int(1),
            Some(scalar @ (Scalar::Int(..) | Scalar::Float(_))) if (1..=32).contains(&scalar.bits()) => scalar,
            _ => return Err(self.error_at(start, "expected a storage type of at most 32 bits, such as `i8`")),
        };
        let full = Storage { short_unsigned: short_unsigned.is_some(), ..Storage::full(scalar) };
        if !self.eat("<") {
            return Ok(full);
        }
        let min = self.integer()?;
        self.expect(":")?;
        let max = self.integer()?;
        self.expect(">")?;
        if !(full.min <= min && min < max && max <= full.max) {
            return Err(self.error_at(start, format_args!("{min}:{max} is not a range within `{name}`")));
        }
        Ok(Storage { min, max, ..full })
    }
}
