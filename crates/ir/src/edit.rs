//! Whole-function edits: rewriting, renaming and pruning.

use std::collections::HashMap;

use super::{Block, Builder, Function, Index, Operation, Value, Values};
use quantize_base::error::Result;

impl Function {
    /// Hands every operation to `rewrite`, which emits what takes its place. Operations come in
    /// program order, except that the contents of a region come before their owner.
    pub fn rewrite(&mut self, mut rewrite: impl FnMut(&mut Builder, Operation) -> Result<()>) -> Result<()> {
        let Self { region, values, .. } = self;
        for block in &mut region.blocks {
            rewrite_block(block, values, &mut rewrite)?;
        }
        Ok(())
    }

    /// Makes every user of a key read its value instead, following chains of replacements.
    pub fn replace_uses(&mut self, replacements: &HashMap<Value, Value>) {
        for block in &mut self.region.blocks {
            block.walk_mut(&mut |op| {
                for operand in &mut op.operands {
                    while let Some(&replacement) = replacements.get(operand) {
                        *operand = replacement;
                    }
                }
            });
        }
    }

    /// Lets every reader of a quantized activation read its float values. Weights keep their codes.
    pub fn remove_activation_casts(&mut self) {
        let (index, mut uncast) = (Index::new(self), HashMap::new());
        for dequantize in self.operations().into_iter().filter(|op| op.is_dequantize()) {
            let quantize = index.definition(dequantize.operands[0]).filter(|op| op.is_quantize());
            if let Some(quantize) = quantize.filter(|op| index.ty(op.operands[0]) == index.ty(dequantize.results[0])) {
                uncast.insert(dequantize.results[0], quantize.operands[0]);
            }
        }
        self.replace_uses(&uncast);
        self.remove_dead_code();
    }

    /// Removes operations whose results nobody reads and that have no effect.
    pub fn remove_dead_code(&mut self) {
        let mut live = vec![false; self.values.len()];
        for block in self.region.blocks.iter_mut().rev() {
            prune(block, &mut live);
        }
    }

    /// Keeps the results at the positions that are `wanted`.
    pub fn retain_results(&mut self, wanted: impl Fn(usize) -> bool) {
        let kept: Vec<_> = (0..self.result_types.len()).filter(|&position| wanted(position)).collect();
        self.result_types = kept.iter().map(|&position| self.result_types[position].clone()).collect();
        self.result_attributes.clear();
        if let Some(terminator) = self.body_mut().operations.last_mut() {
            terminator.operands = kept.iter().map(|&position| terminator.operands[position]).collect();
        }
    }

    /// The same function returning nothing, for a run that only observes values.
    pub fn without_results(&self) -> Function {
        let mut function = Function { result_types: Vec::new(), result_attributes: Vec::new(), ..self.clone() };
        if let Some(terminator) = function.body_mut().operations.last_mut() {
            terminator.operands.clear();
        }
        function
    }
}

fn rewrite_block(
    block: &mut Block,
    values: &mut Values,
    rewrite: &mut impl FnMut(&mut Builder, Operation) -> Result<()>,
) -> Result<()> {
    let mut builder = Builder::new(values);
    for mut op in std::mem::take(&mut block.operations) {
        for inner in op.blocks_mut() {
            rewrite_block(inner, builder.values, rewrite)?;
        }
        builder.stand_in_for(&op);
        rewrite(&mut builder, op)?;
    }
    block.operations = builder.finish();
    Ok(())
}

fn prune(block: &mut Block, live: &mut [bool]) {
    block.operations.reverse();
    block.operations.retain_mut(|op| {
        let keep = !op.is_pure() || op.results.iter().any(|result| live[result.index()]);
        if keep {
            for inner in op.regions.iter_mut().flat_map(|region| region.blocks.iter_mut().rev()) {
                prune(inner, live);
            }
            for operand in &op.operands {
                live[operand.index()] = true;
            }
        }
        keep
    });
    block.operations.reverse();
}

impl Operation {
    /// True if the operation is known to do nothing but compute its results from its inputs.
    pub fn is_pure(&self) -> bool {
        let known = match self.name.split_once('.') {
            Some(("stablehlo", name)) => {
                !matches!(name, "custom_call" | "infeed" | "outfeed" | "send" | "recv" | "rng")
            }
            Some(("tf", name)) => !name.contains("Random"),
            Some(("arith" | "chlo" | "shape" | "tensor", _)) => true,
            _ => !self.quant().is_empty() || self.is_dequantize(),
        };
        let body_is_pure = |block: &Block| block.operations.iter().rev().skip(1).all(Self::is_pure);
        known && !self.results.is_empty() && self.blocks().all(body_is_pure)
    }
}
