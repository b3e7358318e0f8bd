//! Tells the scales of groups from all other numbers. Only they are many enough to be worth shortening.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::Result;
use crate::ir::{self, Index, Module, QuantizedType, Tensor};
use crate::model::units::WeightRecord;
use crate::rewrite::recipe::{GroupScales, Groups};

#[derive(Clone, Copy)]
pub struct Grouping {
    pub channels: usize,
    pub may_be_fractions: bool,
}

/// By the address of the scales, which clones share. It is valid while the module holds the constants.
#[derive(Default)]
pub struct Groupings(HashMap<usize, Grouping>);

impl Groupings {
    pub fn find(module: &Module) -> Result<Self> {
        let mut found = Self::default();
        for function in module.functions.iter().filter(|function| function.is_public()) {
            // The constant may lie in a function of its own.
            let inlined = ir::inline_calls(module, function, &|_| true);
            let index = Index::new(inlined.as_ref().unwrap_or(function));
            let mut units = index.function.operations();
            units.retain(|op| matches!(op.stablehlo(), "dot" | "dot_general" | "convolution" | "gather"));
            for unit in units {
                WeightRecord::of(unit)?;
                for groups in unit.operands.iter().filter_map(|&operand| Groups::of(&index, unit, operand)) {
                    let address = match groups.scales {
                        GroupScales::InType(ty) => Arc::as_ptr(ty).addr(),
                        GroupScales::InConstant(data) => data.address(),
                    };
                    let grouping = Grouping { channels: groups.sizes[2], may_be_fractions: groups.may_be_fractions };
                    found.0.entry(address).or_insert(grouping);
                }
            }
        }
        Ok(found)
    }

    pub fn of_type(&self, ty: &Arc<QuantizedType>) -> Option<Grouping> {
        self.0.get(&Arc::as_ptr(ty).addr()).copied()
    }

    pub fn of_constant(&self, data: &Tensor) -> Option<Grouping> {
        self.0.get(&data.address()).copied()
    }
}
