//! Tells the scales of groups from all other numbers. Only they are many enough to be worth rounding.

use std::collections::HashSet;
use std::sync::Arc;

use crate::ir::{self, Index, Module, Operation, QuantizedType, Tensor, Value};
use crate::units::marks::Step;

/// By address, which clones share. It is valid while the module holds the constants.
#[derive(Default)]
pub struct GroupScales {
    types: HashSet<*const QuantizedType>,
    constants: HashSet<usize>,
}

impl GroupScales {
    /// A weight in groups is dequantized as `[groups, group, channels]`, and then its groups are joined.
    pub fn find(module: &Module) -> Self {
        let mut found = Self::default();
        for function in module.functions.iter().filter(|function| function.is_public()) {
            // The constant may lie in a function of its own.
            let inlined = ir::inline_calls(module, function, &|_| true);
            let index = Index::new(inlined.as_ref().unwrap_or(function));
            for op in index.function.operations() {
                if let Some(grouped) = joined_groups(&index, op) {
                    found.add_behind(&index, grouped);
                }
            }
        }
        found
    }

    fn add_behind(&mut self, index: &Index, grouped: Value) {
        let origin = |value| index.definition(index.source(value, Operation::is_data_movement));
        let Some(op) = origin(grouped) else { return };
        match op.operands[..] {
            [codes] if op.is_dequantize() => self.types.extend(index.ty(codes).quantized().map(Arc::as_ptr)),
            [_, scales] if op.stablehlo() == "multiply" && Step::of(op) == Some(Step::Cast) => {
                let constant = origin(scales).and_then(Operation::constant);
                self.constants.extend(constant.map(|scales| scales.data().address()));
            }
            _ => {}
        }
    }

    pub fn has_type(&self, ty: &Arc<QuantizedType>) -> bool {
        self.types.contains(&Arc::as_ptr(ty))
    }

    pub fn has_constant(&self, data: &Tensor) -> bool {
        self.constants.contains(&data.address())
    }
}

/// The operand of a reshape from `[groups, group, channels]` to `[rows, channels]`.
fn joined_groups(index: &Index, op: &Operation) -> Option<Value> {
    let ("reshape", &[operand], &[result]) = (op.stablehlo(), &op.operands[..], &op.results[..]) else { return None };
    let &[groups, group, channels] = &index.ty(operand).shape()?[..] else { return None };
    (groups > 1 && index.ty(result).shape()? == [groups * group, channels]).then_some(operand)
}
