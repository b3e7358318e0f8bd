//! Moves the elementwise nodes that follow a contraction into its epilogue.

use super::graph::{Graph, Slot, Work};
use crate::kernels::epilogue::{Epilogue, Stage};
use crate::ops::Formula;
use crate::view::View;
use quantize_ir::Scalar;

impl Graph {
    /// A contraction takes the place of the last node that it absorbs, where a residual is ready.
    /// That node goes to its old place, without an output.
    pub fn fuse_epilogues(&mut self, results: &[Slot]) {
        let mut readers = vec![Vec::new(); self.slots.len()];
        for (position, node) in self.nodes.iter().enumerate() {
            for &slot in &node.inputs {
                readers[slot].push(position);
            }
        }
        for &slot in results.iter() {
            readers[slot].clear();
        }
        // Going backwards leaves a sum of two contractions to the later one, so neither waits.
        for position in (0..self.nodes.len()).rev() {
            let Work::Contraction(contraction, rule) = &self.nodes[position].work else { continue };
            let Some((shape, axis)) = contraction.columns(rule) else { continue };
            let mut fusion =
                Fusion { epilogue: Epilogue::new(shape[axis]), shape, axis, reached: None, residual: None };
            let mut end = position;
            while let (sums, &[next]) = (self.nodes[end].outputs[0], &readers[self.nodes[end].outputs[0]][..])
                && let (Work::Elementwise(operation), [_]) = (&self.nodes[next].work, &self.nodes[next].outputs[..])
                && fusion.absorb(self, operation.formula, &self.nodes[next].inputs, sums)
            {
                end = next;
            }
            if let Work::Contraction(contraction, _) = &mut self.nodes[position].work
                && end != position
            {
                contraction.set_epilogue(fusion.epilogue, fusion.residual.is_some());
                self.nodes[position].inputs.extend(fusion.residual);
                self.nodes[position].outputs = std::mem::take(&mut self.nodes[end].outputs);
                if let Some(slot) = fusion.residual {
                    readers[slot].clear();
                }
                self.nodes.swap(position, end);
            }
        }
    }
}

struct Fusion {
    epilogue: Epilogue,
    /// Of the result, and the axis that its columns are.
    shape: Vec<usize>,
    axis: usize,
    reached: Option<Stage>,
    residual: Option<Slot>,
}

impl Fusion {
    /// Takes over `formula`, which reads `sums` once among its `inputs`, if a later stage does the same.
    fn absorb(&mut self, graph: &Graph, formula: Formula, inputs: &[Slot], sums: Slot) -> bool {
        let other = inputs.iter().copied().find(|&slot| slot != sums).unwrap_or(sums);
        let Some(mut numbers) = graph.value(other).and_then(|view| self.per_column(view)) else {
            let is_residual = formula.is("add") && graph.value(other).is_none() && self.reached < Some(Stage::Residual);
            if is_residual {
                (self.residual, self.reached) = (Some(other), Some(Stage::Residual));
            }
            return is_residual;
        };
        let stages: &[Stage] = match formula {
            Formula::Clamp if inputs[1] == sums && self.reached < Some(Stage::Floor) => {
                let Some(ceiling) = graph.value(inputs[2]).and_then(|view| self.per_column(view)) else { return false };
                // A floor without its ceiling does no harm, as the clamp then stays.
                return self.enter(&[Stage::Floor], &numbers) && self.enter(&[Stage::Ceiling], &ceiling);
            }
            _ if formula.is("subtract") && inputs[0] == sums => {
                for number in numbers.iter_mut() {
                    *number = -*number;
                }
                &[Stage::Shift, Stage::Bias]
            }
            _ if formula.is("add") => &[Stage::Shift, Stage::Bias],
            _ if formula.is("multiply") => &[Stage::Scale, Stage::Rescale],
            _ if formula.is("maximum") => &[Stage::Floor],
            _ if formula.is("minimum") => &[Stage::Ceiling],
            _ => &[],
        };
        self.enter(stages, &numbers)
    }

    fn enter(&mut self, stages: &[Stage], numbers: &[f32]) -> bool {
        let stage = stages.iter().copied().find(|&stage| Some(stage) > self.reached);
        let stage = stage.filter(|&stage| self.epilogue.set(stage, numbers));
        self.reached = stage.or(self.reached);
        stage.is_some()
    }

    /// The number that `view` has in each column, if it varies in no other way.
    fn per_column(&self, view: &View) -> Option<Vec<f32>> {
        let view = if view.rank() == 0 { view.broadcast(&[], &self.shape) } else { view.clone() };
        if view.shape != self.shape {
            return None;
        }
        let columns = view.permuted(&[self.axis]);
        if columns.distinct() != view.distinct() {
            return None;
        }
        // A select has a mask among its inputs.
        Some(columns.to_tensor())
            .filter(|numbers| numbers.scalar() == Scalar::F32)
            .map(|numbers| numbers.data().to_vec())
    }
}
