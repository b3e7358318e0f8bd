//! Finds the twin of each float unit in a quantized function, and cuts it out.

use super::stand_in::{Original, StandIn, Twin};
use crate::error::Result;
use crate::ir::{Block, Extractor, Function, Index, Operation, Value};
use crate::model::units::Unit;
use crate::model::{Constants, layers};
use crate::rewrite::recipe::SavedRecipe;

pub struct Twins<'a> {
    pub constants: &'a Constants<'a>,
    recipe: &'a SavedRecipe<'a>,
    /// Of the function with its loops and branches opened up.
    extractor: Extractor<'a>,
}

impl<'a> Twins<'a> {
    /// Hands `work` the twins that `quantized` holds.
    pub fn with<T>(quantized: &Function, work: impl FnOnce(&Twins) -> Result<T>) -> Result<T> {
        let mut function = quantized.clone();
        layers::unroll_rolled(&mut function)?;
        let (index, opened) = (Index::new(&function), opened_up(&function));
        let constants = Constants::new(&index);
        let recipe = SavedRecipe::read(&constants)?;
        work(&Twins { constants: &constants, recipe: &recipe, extractor: Extractor::new(&opened) })
    }

    pub fn get(&self, unit: &Unit, original: &Original) -> Option<Twin<'a>> {
        Some(Twin::new(self.constants, self.recipe.twin_of(unit)?, original))
    }

    pub fn stand_in(&self, unit: &Unit, original: &Original) -> Option<StandIn> {
        let twin = self.get(unit, original).filter(|twin| twin.saved.unit.name == unit.name)?;
        StandIn::new(&self.extractor, self.constants.index.function.arguments(), &twin, original)
    }
}

/// `function` with the contents of its loops and branches at the top level, and their state as further
/// arguments. It cannot run, but any unit can be cut out of it.
fn opened_up(function: &Function) -> Function {
    fn open(block: &Block, arguments: &mut Vec<Value>, operations: &mut Vec<Operation>) {
        arguments.extend(&block.arguments);
        for op in &block.operations {
            if !matches!(op.stablehlo(), "while" | "if" | "case") {
                operations.push(op.clone());
                continue;
            }
            arguments.extend(&op.results);
            for inner in op.blocks() {
                open(inner, arguments, operations);
            }
        }
    }
    let (mut arguments, mut operations) = (Vec::new(), Vec::new());
    open(function.body(), &mut arguments, &mut operations);
    Function::new(&function.name, Block::new(arguments, operations), function.values.clone())
}
