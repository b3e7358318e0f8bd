//! Prints attributes, tensor constants among them.

use super::{Printer, emit};
use quantize_ir::{Attribute, ConvolutionDimensions, Elements, FloatKind, Scalar, Tensor, spell_float};

const MOST_DECIMAL_ELEMENTS: usize = 100;

impl Printer<'_> {
    pub(super) fn attribute(&mut self, attribute: &Attribute) {
        match attribute {
            Attribute::Unit => self.put("unit"),
            Attribute::Bool(value) => emit!(self, "{value}"),
            Attribute::Integer(value, Scalar::Bool) => emit!(self, "{}", *value != 0),
            Attribute::Integer(value, scalar) if scalar.is_unsigned() => emit!(self, "{} : {scalar}", *value as u64),
            Attribute::Integer(value, scalar) => emit!(self, "{value} : {scalar}"),
            Attribute::Float(bits, kind) => emit!(self, "{} : {}", spell_float(*bits, *kind), kind.name()),
            Attribute::String(bytes) => self.string(bytes),
            Attribute::Type(ty) => self.ty(ty),
            Attribute::Symbol(name) => self.symbol(name),
            Attribute::Array(items) => {
                self.put("[");
                self.separated(items, Self::short_attribute);
                self.put("]");
            }
            Attribute::Dictionary(fields) => self.dictionary(fields.iter().collect()),
            Attribute::DenseArray(data) => {
                emit!(self, "array<{}{}", data.scalar(), if data.is_empty() { "" } else { ": " });
                self.separated(0..data.len(), |printer, index| printer.literal(data, index));
                self.put(">");
            }
            Attribute::Elements(elements) => self.elements(elements),
            Attribute::MissingResource(key, ty) => {
                self.put("dense_resource<");
                self.key(key);
                self.put("> : ");
                self.ty(ty);
            }
            Attribute::Enum { dialect, kind, case } => emit!(self, "#{dialect}<{kind} {case}>"),
            Attribute::Record(name, fields) => {
                emit!(self, "#{name}<");
                self.separated(fields.iter(), |printer, (name, value)| {
                    printer.key(name);
                    printer.put(" = ");
                    printer.short_attribute(value);
                });
                self.put(">");
            }
            Attribute::ConvolutionDimensions(dialect, dimensions) => {
                emit!(self, "#{dialect}.conv<");
                self.convolution_dimensions(dimensions);
                self.put(">");
            }
            Attribute::Opaque(text) => self.put(text),
        }
    }

    /// Leaves out the types that a bare number has anyway.
    fn short_attribute(&mut self, attribute: &Attribute) {
        match attribute {
            Attribute::Integer(value, Scalar::I64) => emit!(self, "{value}"),
            Attribute::Float(bits, kind @ FloatKind::F64) if !spell_float(*bits, *kind).starts_with("0x") => {
                self.put(&spell_float(*bits, *kind));
            }
            _ => self.attribute(attribute),
        }
    }

    pub(super) fn dictionary(&mut self, mut entries: Vec<(&str, &Attribute)>) {
        entries.sort_by_key(|(name, _)| *name);
        self.put("{");
        self.separated(entries, |printer, (name, value)| {
            printer.key(name);
            if !matches!(value, Attribute::Unit) {
                printer.put(" = ");
                printer.attribute(value);
            }
        });
        self.put("}");
    }

    /// Prints `prefix` and a dictionary, unless that would be empty.
    pub(super) fn dictionary_after<'e>(
        &mut self,
        prefix: &str,
        entries: impl IntoIterator<Item = (&'e str, &'e Attribute)>,
    ) {
        let entries: Vec<_> = entries.into_iter().collect();
        if !entries.is_empty() {
            self.put(prefix);
            self.dictionary(entries);
        }
    }

    pub(super) fn string(&mut self, bytes: &[u8]) {
        self.put("\"");
        for &byte in bytes {
            match byte {
                b'\\' => self.put("\\\\"),
                b' '..=b'~' if byte != b'"' => self.text.push(byte.into()),
                _ => emit!(self, "\\{byte:02X}"),
            }
        }
        self.put("\"");
    }

    /// A name, in quotes unless it is a plain word.
    fn key(&mut self, name: &str) {
        let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.$".contains(letter));
        if is_word { self.put(name) } else { self.string(name.as_bytes()) }
    }

    pub(super) fn symbol(&mut self, name: &str) {
        self.put("@");
        self.key(name);
    }

    fn elements(&mut self, elements: &Elements) {
        let data = elements.data();
        let (bytes, width) = (data.data::<u8>(), data.scalar().bytes());
        self.put("dense<");
        if elements.len() == 0 {
            // An empty tensor is `dense<>`.
        } else if bytes[width..] == bytes[..bytes.len() - width] {
            self.literal(data, 0);
        } else if data.len() <= MOST_DECIMAL_ELEMENTS || data.scalar() == Scalar::Bool {
            // Versions of MLIR disagree on how booleans are packed in hex.
            self.rows(data, data.shape(), 0);
        } else {
            self.put("\"0x");
            self.gaps.push((self.text.len(), data.clone()));
            self.put("\"");
        }
        emit!(self, "> : {}", elements.ty());
    }

    /// The elements of `data` from `first` on, as nested lists of this `shape`.
    fn rows(&mut self, data: &Tensor, shape: &[usize], first: usize) {
        let Some((&count, inner)) = shape.split_first() else { return self.literal(data, first) };
        let stride: usize = inner.iter().product();
        self.put("[");
        self.separated(0..count, |printer, row| printer.rows(data, inner, first + row * stride));
        self.put("]");
    }

    fn literal(&mut self, data: &Tensor, index: usize) {
        match data.scalar() {
            Scalar::Bool => emit!(self, "{}", data.bits_at(index) != 0),
            Scalar::Float(kind) => self.put(&spell_float(data.bits_at(index), kind)),
            Scalar::Complex(kind) => {
                let [real, imaginary] = [0, 1].map(|part| spell_float(data.bits_at(2 * index + part), kind));
                emit!(self, "({real},{imaginary})");
            }
            scalar if scalar.is_unsigned() => emit!(self, "{}", data.bits_at(index)),
            _ => emit!(self, "{}", data.integer_at(index)),
        }
    }

    pub(super) fn convolution_dimensions(&mut self, axes: &ConvolutionDimensions) {
        for (prefix, lettered, spatial) in [
            ("[", [(axes.input_batch, "b"), (axes.input_feature, "f")], &axes.input_spatial),
            ("x[", [(axes.kernel_input, "i"), (axes.kernel_output, "o")], &axes.kernel_spatial),
            ("->[", [(axes.output_batch, "b"), (axes.output_feature, "f")], &axes.output_spatial),
        ] {
            let mut roles = lettered.map(|(axis, letter)| (axis, letter.to_owned())).to_vec();
            roles.extend(spatial.iter().enumerate().map(|(number, &axis)| (axis, number.to_string())));
            roles.sort();
            self.put(prefix);
            self.separated(&roles, |printer, (_, role)| printer.put(role));
            self.put("]");
        }
    }
}
