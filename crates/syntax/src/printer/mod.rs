//! Writes a module as MLIR's own tools would.
//!
//! The text is first drafted without its weights. That shows which aliases must precede it, and
//! lets a custom form be taken back when it turns out not to fit. The weights are then streamed
//! into the gaps.

mod attributes;
mod custom;
mod locations;
mod names;
mod operations;
mod structured;
mod types;

use std::io::{self, BufWriter, Write};

use rayon::prelude::*;

use quantize_ir::{Attribute, Attributes, Function, Module, Scalar, Tensor, Type, Values};

/// Appends formatted text to a printer's draft.
macro_rules! emit {
    ($printer:expr, $($format:tt)*) => {{
        use std::fmt::Write as _;
        // Writing to a string cannot fail.
        _ = write!($printer.text, $($format)*);
    }};
}
use emit;

struct Printer<'a> {
    text: String,
    /// Data to write in hex, each at its offset in `text`.
    gaps: Vec<(usize, Tensor)>,
    indent: usize,
    values: &'a Values,
    names: names::Names,
    type_aliases: types::TypeAliases,
    location_aliases: locations::LocationAliases,
}

pub fn print(module: &Module, out: &mut dyn Write) -> io::Result<()> {
    let mut printer = Printer::new(module);
    printer.module(module);
    printer.define_location_aliases();

    let mut out = BufWriter::with_capacity(1 << 16, out);
    printer.type_aliases.define(&mut out)?;
    printer.write_draft(&mut out)?;
    out.flush()
}

pub fn attribute_text(attribute: &Attribute) -> String {
    let (module, mut text) = (Module::default(), Vec::new());
    let mut printer = Printer::new(&module);
    printer.attribute(attribute);
    // Writing to memory cannot fail.
    _ = printer.write_draft(&mut text);
    String::from_utf8_lossy(&text).into_owned()
}

impl<'a> Printer<'a> {
    fn new(module: &'a Module) -> Self {
        Self {
            text: String::new(),
            gaps: Vec::new(),
            indent: 0,
            values: &module.global_values,
            names: names::Names::of(&module.global_values, &[], &module.globals),
            type_aliases: types::TypeAliases::default(),
            location_aliases: locations::LocationAliases::default(),
        }
    }

    fn write_draft(&self, out: &mut impl Write) -> io::Result<()> {
        let mut written = 0;
        let mut buffers = [Vec::new(), Vec::new()];
        for (offset, data) in &self.gaps {
            out.write_all(&self.text.as_bytes()[written..*offset])?;
            write_hex(data, &mut buffers, out)?;
            written = *offset;
        }
        out.write_all(&self.text.as_bytes()[written..])
    }

    fn module(&mut self, module: &'a Module) {
        self.put("module");
        if let Some(name) = &module.name {
            self.put(" ");
            self.symbol(name);
        }
        self.dictionary_after(" attributes ", module.attributes.iter());
        self.put(" {");
        self.indent += 1;
        for op in &module.globals {
            self.operation(op, false);
        }
        for function in &module.functions {
            self.function(function);
        }
        self.indent -= 1;
        self.new_line();
        self.put("}");
        self.trailing_location(&module.location);
        self.put("\n");
    }

    fn function(&mut self, function: &'a Function) {
        self.values = &function.values;
        self.names = names::Names::of(&function.values, &function.region.blocks, &[]);
        self.new_line();
        self.put("func.func ");
        if let Some(visibility) = &function.visibility {
            emit!(self, "{visibility} ");
        }
        self.symbol(&function.name);
        self.put("(");
        self.separated(0..function.arguments().len(), |printer, index| {
            printer.argument(function.body(), index, function.argument_attributes.get(index));
        });
        self.put(")");
        match &function.result_types[..] {
            [] => {}
            [ty] if !matches!(ty, Type::Function(_))
                && function.result_attributes.iter().take(1).all(Attributes::is_empty) =>
            {
                self.put(" -> ");
                self.ty(ty);
            }
            types => {
                self.put(" -> (");
                self.separated(types.iter().enumerate(), |printer, (index, ty)| {
                    printer.ty(ty);
                    printer.dictionary_after(
                        " ",
                        function.result_attributes.get(index).into_iter().flat_map(Attributes::iter),
                    );
                });
                self.put(")");
            }
        }
        self.dictionary_after(" attributes ", function.attributes.iter());
        self.put(" ");
        self.region(&function.region, operations::Entry::Function);
        self.trailing_location(&function.location);
    }

    fn put(&mut self, text: &str) {
        self.text.push_str(text);
    }

    fn new_line(&mut self) {
        self.text.push('\n');
        self.text.extend(std::iter::repeat_n("  ", self.indent));
    }

    fn separated<T>(&mut self, items: impl IntoIterator<Item = T>, mut print: impl FnMut(&mut Self, T)) {
        for (index, item) in items.into_iter().enumerate() {
            self.put(if index == 0 { "" } else { ", " });
            print(self, item);
        }
    }
}

/// Writes one stretch of `data` while another thread encodes the next.
fn write_hex(data: &Tensor, [ready, next]: &mut [Vec<u8>; 2], out: &mut impl Write) -> io::Result<()> {
    const STRETCH: usize = 1 << 20;
    const TASK: usize = 1 << 18;
    // MLIR keeps the unused bits of a narrow integer clear.
    let mask = match data.scalar() {
        Scalar::Int(_, bits @ ..8) => Some((1u8 << bits) - 1),
        _ => None,
    };
    let encode = |bytes: &[u8], digits: &mut Vec<u8>| {
        digits.resize(2 * bytes.len(), 0);
        digits.par_chunks_mut(2 * TASK).zip(bytes.par_chunks(TASK)).try_for_each(|(digits, bytes)| match mask {
            Some(mask) => {
                const_hex::encode_to_slice_upper(bytes.iter().map(|byte| byte & mask).collect::<Vec<_>>(), digits)
            }
            None => const_hex::encode_to_slice_upper(bytes, digits),
        })
    };
    let mut stretches = data.data::<u8>().chunks(STRETCH);
    encode(stretches.next().unwrap_or_default(), ready).map_err(io::Error::other)?;
    for stretch in stretches {
        let mut encoded = Ok(());
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| encoded = encode(stretch, next));
            out.write_all(ready)
        })?;
        encoded.map_err(io::Error::other)?;
        std::mem::swap(ready, next);
    }
    out.write_all(ready)
}
