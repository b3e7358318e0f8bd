//! One of the units that are fitted together, and its weight, which is worked on a slab at a time.

use std::ops::Range;
use std::sync::Arc;

use crate::encode::{Encoding, Stored};
use crate::error::{Result, error};
use crate::solve::{QuantizedMatrix, Sharing};
use crate::spec::WeightSetting;
use crate::units::{Constants, Unit, WeightMatrix};

pub struct Member<'a> {
    pub unit: &'a Unit,
    /// What `--effort quick` chose.
    pub quick: &'a Encoding,
    pub nearest: &'a Arc<QuantizedMatrix>,
    pub setting: WeightSetting,
    pub side: usize,
    pub weights: WeightMatrix,
    pub bias: Vec<f64>,
}

impl<'a> Member<'a> {
    pub fn new(constants: &Constants, unit: &'a Unit, quick: &'a Encoding, bias: Vec<f64>) -> Result<Self> {
        match (unit.weight().map(|(side, weight)| (side, weight, &quick.operands[side])), quick.setting.weights) {
            (Some((side, weight, Stored::Weight(nearest))), Some(setting)) => {
                Ok(Self { unit, quick, nearest, setting, side, weights: weight.load(constants)?, bias })
            }
            _ => Err(error!("{} has no quantized weight to refine", unit.name)),
        }
    }

    /// Runs of columns that can be fitted apart. Fitting takes several copies of the one at hand.
    pub fn slabs(&self, groups: usize) -> impl Iterator<Item = Range<usize>> {
        const MOST_WEIGHTS: usize = 1 << 24;
        const MOST_COLUMNS: usize = 1 << 14;
        let (rows, columns) = self.weights.view().dim();
        let is_whole = groups > 1 || self.setting.format.sharing == Sharing::Tensor;
        let count = if is_whole { 1 } else { columns.div_ceil((MOST_WEIGHTS / rows).clamp(1, MOST_COLUMNS)) };
        (0..count).map(move |slab| slab * columns / count..(slab + 1) * columns / count)
    }

    pub fn bias_of(&self, columns: Range<usize>) -> &[f64] {
        if self.bias.len() == self.weights.view().ncols() { &self.bias[columns] } else { &self.bias }
    }
}
