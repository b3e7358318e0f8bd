//! Prints types, with aliases for those that have many scales.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use rayon::prelude::*;

use super::{Printer, emit};
use quantize_ir::{Element, QuantizedType, Type};

const MOST_INLINE_SCALES: usize = 16;

#[derive(Default)]
pub struct TypeAliases {
    types: Vec<Arc<QuantizedType>>,
    /// Holding each `Arc` keeps its address from being used again.
    by_address: HashMap<*const QuantizedType, (usize, Arc<QuantizedType>)>,
    by_scales: HashMap<u64, Vec<usize>>,
}

impl TypeAliases {
    fn number(&mut self, ty: &Arc<QuantizedType>) -> usize {
        let find_equal = || {
            let alike = self.by_scales.entry(xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&ty.scales))).or_default();
            let number = alike.iter().copied().find(|&number| self.types[number] == *ty).unwrap_or_else(|| {
                alike.push(self.types.len());
                self.types.push(ty.clone());
                self.types.len() - 1
            });
            (number, ty.clone())
        };
        self.by_address.entry(Arc::as_ptr(ty)).or_insert_with(find_equal).0
    }

    /// Writes the `!q0 = ...` lines, spelling a few at a time on all cores.
    pub fn define(&self, out: &mut impl Write) -> io::Result<()> {
        let batch = 4 * rayon::current_num_threads();
        for (index, types) in self.types.chunks(batch).enumerate() {
            let texts: Vec<_> = types.par_iter().map(ToString::to_string).collect();
            for (number, text) in (index * batch..).zip(texts) {
                writeln!(out, "!q{number} = {text}")?;
            }
        }
        Ok(())
    }
}

impl Printer<'_> {
    pub(super) fn ty(&mut self, ty: &Type) {
        match ty {
            Type::Tensor(tensor) => {
                self.put(if tensor.dims.is_some() { "tensor<" } else { "tensor<*x" });
                for dim in tensor.dims.iter().flatten() {
                    match dim {
                        Some(size) => emit!(self, "{size}x"),
                        None => self.put("?x"),
                    }
                }
                self.element(&tensor.element);
                if let Some(encoding) = &tensor.encoding {
                    emit!(self, ", {encoding}");
                }
                self.put(">");
            }
            Type::Element(element) => self.element(element),
            Type::Tuple(members) => {
                self.put("tuple<");
                self.separated(members, Self::ty);
                self.put(">");
            }
            Type::Function(function) => self.function_type(&function.inputs, &function.results),
        }
    }

    fn element(&mut self, element: &Element) {
        match element {
            Element::Quantized(ty) if ty.scales.len() > MOST_INLINE_SCALES => {
                let number = self.type_aliases.number(ty);
                emit!(self, "!q{number}");
            }
            _ => emit!(self, "{element}"),
        }
    }

    pub(super) fn function_type(&mut self, inputs: &[Type], results: &[Type]) {
        self.put("(");
        self.separated(inputs, Self::ty);
        self.put(") -> ");
        self.result_types(results);
    }

    pub(super) fn result_types(&mut self, results: &[Type]) {
        let is_bare = matches!(results, [only] if !matches!(only, Type::Function(_)));
        self.put(if is_bare { "" } else { "(" });
        self.separated(results, Self::ty);
        self.put(if is_bare { "" } else { ")" });
    }
}
