//! Tells the scales of groups from all other numbers. Only they are many enough to be worth shortening.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ir::{self, Index, Module, Operation, QuantizedType, Tensor, Value};
use crate::model::units::marks::Step;

/// The number of channels of each, by its address, which clones share. It is valid while the module holds the constants.
#[derive(Default)]
pub struct GroupScales {
    types: HashMap<*const QuantizedType, usize>,
    constants: HashMap<usize, usize>,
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
                if let Some((grouped, channels)) = joined_groups(&index, op) {
                    found.add_behind(&index, grouped, channels);
                }
            }
        }
        found
    }

    fn add_behind(&mut self, index: &Index, grouped: Value, channels: usize) {
        let origin = |value| index.definition(index.source(value, Operation::is_data_movement));
        let Some(op) = origin(grouped) else { return };
        match op.operands[..] {
            [codes] if op.is_dequantize() => {
                self.types.extend(index.ty(codes).quantized().map(|ty| (Arc::as_ptr(ty), channels)));
            }
            [_, scales] if op.stablehlo() == "multiply" && Step::of(op) == Some(Step::Cast) => {
                let constant = origin(scales).and_then(Operation::constant);
                self.constants.extend(constant.map(|scales| (scales.data().address(), channels)));
            }
            _ => {}
        }
    }

    pub fn channels_of_type(&self, ty: &Arc<QuantizedType>) -> Option<usize> {
        self.types.get(&Arc::as_ptr(ty)).copied()
    }

    pub fn channels_of_constant(&self, data: &Tensor) -> Option<usize> {
        self.constants.get(&data.address()).copied()
    }
}

/// The operand of a reshape from `[groups, group, channels]` to `[rows, channels]`, and its channels.
fn joined_groups(index: &Index, op: &Operation) -> Option<(Value, usize)> {
    let ("reshape", &[operand], &[result]) = (op.stablehlo(), &op.operands[..], &op.results[..]) else { return None };
    let &[groups, group, channels] = &index.ty(operand).shape()?[..] else { return None };
    (groups > 1 && index.ty(result).shape()? == [groups * group, channels]).then_some((operand, channels))
}
