//! A stack of experts: each of its matrices is a weight of its own, fitted to the rows that were routed to it.

use std::ops::Range;

use super::problem::{FloatWeight, Inputs, LayerProblem, Source};
use super::rows::RowLayout;
use super::steps::{Refinement, Refinements};
use crate::ir::{Index, Tensor, Value};
use crate::model::units::{Geometry, Unit, UnitId, WeightMatrix};
use crate::rewrite::recipe::{EncodedId, EncodedMatrix, EncodedWeight};

pub struct ExpertsTask {
    pub weight: EncodedId,
    /// Those that read the stack.
    pub gathers: Vec<UnitId>,
    pub count: usize,
    /// For each use that has samples: blocks of rows, and the expert of each block.
    pub inputs: Vec<[Value; 2]>,
}

impl ExpertsTask {
    /// `None` unless each of `gathers` picks whole matrices by one index each, for a dot with a batch of rows.
    pub fn new(
        index: &Index,
        units: &[Unit],
        weight: &EncodedWeight,
        gathers: &[UnitId],
        is_sampled: &[bool],
    ) -> Option<Self> {
        let (_, view) =
            units[gathers[0]].weight().filter(|(_, view)| view.shape.len() == 3 && view.reduced.len() == 1)?;
        let mut inputs = Vec::new();
        for gather in gathers.iter().map(|&gather| &units[gather]) {
            let experts = gather.experts?;
            let (Geometry::Gather(lookup), Geometry::Dot(dot)) = (&gather.geometry, &units[experts.dot].geometry)
            else {
                return None;
            };
            let (rows, side) = (&units[experts.dot].operands[1 - experts.side], 1 - experts.side);
            let (dims, chosen) = (rows.ty.shape()?, index.definition(gather.result)?.operands[1]);
            let blocks: usize = dims.iter().take(dot.batching[side].len()).product();
            // The summed axis must come last, but for axes of size 1.
            let sums_last =
                matches!(dot.contracting[side][..], [axis] if dims[axis + 1..].iter().all(|&size| size == 1));
            let has_blocks_first = dot.batching.iter().all(|axes| axes.iter().copied().eq(0..axes.len()));
            if lookup.start_index_map != [0]
                || !sums_last
                || !has_blocks_first
                || index.ty(chosen).element_count()? != blocks
            {
                return None;
            }
            inputs.extend(is_sampled[gather.id].then_some([rows.value, chosen]));
        }
        let is_plain = view.reduced != [0] && !inputs.is_empty();
        is_plain.then(|| Self { weight: weight.id, gathers: gathers.to_vec(), count: view.shape[0], inputs })
    }

    pub fn columns_of(&self, expert: usize, weight: &EncodedWeight) -> Range<usize> {
        let width = weight.matrix.channels() / self.count;
        expert * width..(expert + 1) * width
    }

    /// `calls` has the values of [`Self::inputs`]. The stack's input is shared, and an expert has no bias of its own.
    pub fn problem(
        &self,
        expert: usize,
        calls: &[[Tensor; 2]],
        (float, weight): (&WeightMatrix, &EncodedWeight),
        steps: Refinements,
    ) -> LayerProblem {
        let columns = self.columns_of(expert, weight);
        let rows = calls.iter().filter_map(|[rows, chosen]| routed_rows(rows, chosen, expert, float.rows()));
        let values = Tensor::new(&[float.rows(), columns.len()], float.columns(columns.clone()).values().to_vec());
        LayerProblem {
            layout: RowLayout::Matrix,
            inputs: Inputs { float: rows.collect(), ..Inputs::default() },
            source: Source::Text,
            quick_cast: None,
            weights: vec![FloatWeight {
                matrix: WeightMatrix::new(values, false, None),
                nearest: EncodedMatrix::new(weight.matrix.columns(columns), None),
                setting: weight.setting,
                bias: Vec::new(),
                is_tied: false,
            }],
            steps: steps.without(&[Refinement::Smoothing, Refinement::Ranges, Refinement::Bias]),
            has_fixed_graph: false,
        }
    }
}

/// Those of one call. A row of zeros is padding.
fn routed_rows(blocks: &Tensor, chosen: &Tensor, expert: usize, width: usize) -> Option<Tensor> {
    let blocks = blocks.data::<f32>().chunks((blocks.len() / chosen.len().max(1)).max(1));
    let own = blocks.zip(chosen.numbers()).filter(|(_, chosen)| *chosen as usize == expert);
    let rows = own.flat_map(|(block, _)| block.chunks(width)).filter(|row| row.iter().any(|&value| value != 0.0));
    let values: Vec<f32> = rows.flatten().copied().collect();
    (!values.is_empty()).then(|| Tensor::new(&[values.len() / width, width], values))
}
