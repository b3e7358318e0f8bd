//! The units that read a quantized weight, as the recipe describes them, and which of them ONNX Runtime runs in blocks.

use std::collections::HashMap;

use super::Options;
use crate::error::Result;
use crate::ir::{DotDimensions, Function, Operation, Value, pick};
use crate::rewrite::{FinalRecipe, QuantizedUnit, QuantizedWeight};
use crate::solve::Sharing;

/// The weights that `MatMulNBits` and `GatherBlockQuantized` give one scale.
pub const BLOCK_SIZES: [usize; 5] = [16, 32, 64, 128, 256];

/// For a weight with one scale for each channel. Its scales are repeated, and longer blocks round the input coarsely.
pub const BLOCK_OF_A_CHANNEL: usize = 128;

pub struct Layers {
    recipe: FinalRecipe,
    /// Positions among the recipe's units.
    by_result: HashMap<Value, usize>,
    /// The positions of the weights that both a lookup and a product read, with the blocks of the latter.
    tied: HashMap<usize, Option<usize>>,
    blocks: HashMap<Value, usize>,
}

#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub unit: &'a QuantizedUnit,
    pub weight: &'a QuantizedWeight,
    /// The operand that is the weight.
    pub side: usize,
    /// If the weight is stored in blocks, their size.
    pub block_size: Option<usize>,
    pub is_tied: bool,
}

impl Layer<'_> {
    /// Of a dot: how many matrices its weight has, which is 1 unless they differ along its batch. `None` if the dot
    /// reads only a part of the weight.
    pub fn matrices(&self, op: &Operation, function: &Function) -> Result<Option<usize>> {
        let (dot, dims) = (
            DotDimensions::of(op, &function.values)?,
            function.values[op.operands[self.side]].dims().unwrap_or_default(),
        );
        let count = |axes: &[usize]| pick(dims, axes).into_iter().product::<Option<usize>>();
        let (channels, batch) = (count(&dot.free(self.side, dims.len())), count(&dot.batching[self.side]));
        let fits = |matrices: &usize| channels.map(|channels| channels * matrices) == Some(self.weight.channels);
        Ok([Some(1), batch]
            .into_iter()
            .flatten()
            .find(fits)
            .filter(|_| count(&dot.contracting[self.side]) == Some(self.weight.rows)))
    }
}

impl Layers {
    pub fn find(function: &Function, options: Options) -> Result<Self> {
        let recipe = FinalRecipe::of(function)?;
        let by_result = recipe.units.iter().enumerate().map(|(position, unit)| (unit.result, position)).collect();
        let mut layers = Self { recipe, by_result, tied: HashMap::new(), blocks: HashMap::new() };
        let (mut tables, mut products) = (Vec::new(), HashMap::new());
        for op in function.operations() {
            let Some(layer) = layers.of(op) else { continue };
            let (position, size) = (layer.unit.weight, block_size(layer.weight).filter(|_| !options.is_symmetric));
            // No other kernel takes groups or zero points.
            let is_grouped = layer.weight.groups() > 1 || !layer.weight.format.element.symmetric;
            if op.stablehlo() == "gather" {
                tables.push((op.results[0], position, size.filter(|_| is_grouped)));
            } else if op.stablehlo() != "convolution" && layer.matrices(op, function)? == Some(1) {
                // The kernel rounds its input as it runs, so it serves float inputs and dynamic scales.
                let cast = layer.unit.casts[1 - layer.side].as_ref();
                let size = size.filter(|_| cast.is_none_or(|cast| cast.is_dynamic && is_grouped));
                layers.blocks.extend(size.map(|size| (op.results[0], size)));
                products.extend(position.map(|position| (position, size)));
            }
        }
        for (result, position, own_size) in tables {
            let shared = position.and_then(|position| Some((position, *products.get(&position)?)));
            layers.tied.extend(shared);
            layers.blocks.extend(shared.and_then(|(_, size)| size).or(own_size).map(|size| (result, size)));
        }
        Ok(layers)
    }

    pub fn units(&self) -> &[QuantizedUnit] {
        &self.recipe.units
    }

    /// `None` unless `op` is a unit whose weight is one matrix of codes, and no stack of experts.
    pub fn of(&self, op: &Operation) -> Option<Layer<'_>> {
        let result = op.results.first()?;
        let unit = Some(&self.recipe.units[*self.by_result.get(result)?]).filter(|unit| !unit.picks_experts)?;
        Some(Layer {
            unit,
            weight: &self.recipe.weights[unit.weight?],
            side: unit.weight_side?,
            block_size: self.blocks.get(result).copied(),
            is_tied: self.tied.contains_key(&unit.weight?),
        })
    }
}

fn block_size(weight: &QuantizedWeight) -> Option<usize> {
    match weight.format.sharing {
        // A longer group is several blocks with one scale.
        Sharing::Group(size) if size < weight.rows => {
            BLOCK_SIZES.into_iter().rfind(|block| size.is_multiple_of(*block))
        }
        _ => Some(weight.rows.next_power_of_two().clamp(BLOCK_SIZES[0], BLOCK_OF_A_CHANNEL)),
    }
}
