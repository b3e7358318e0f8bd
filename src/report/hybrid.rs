//! Runs the float model with any of its units replaced by their quantized twins.

use std::ops::Range;

use super::stand_in::Original;
use crate::calibrate::{Fidelity, Padding, Positions};
use crate::data::Dataset;
use crate::error::Result;
use crate::execute::{self, Boundary, Liveness, Routine, State, backward};
use crate::ir::{Scalar, Tensor, Type, Value};
use crate::model::units::{Unit, UnitId};
use crate::model::{Constants, Model};

/// The float model in stages, each of which ends with the output of one unit.
pub struct Hybrid {
    pub steps: Vec<HybridStep>,
    pub(super) last: Stage,
    arguments: Vec<Value>,
    /// The results that are scored, and their positions among all results.
    pub(super) results: Vec<Value>,
    positions: Vec<usize>,
    pub result_types: Vec<Type>,
    pub padding: Option<Padding>,
    /// As `f32`.
    pub(super) largest_weight_bytes: usize,
}

pub struct HybridStep {
    pub unit: UnitId,
    pub original: Original,
    pub(super) stage: Stage,
}

pub(super) struct Stage {
    routine: Routine,
    pub boundary: Boundary,
    pub backward: Option<Backward>,
}

/// Gives the gradients of a stage's inputs.
pub(super) struct Backward {
    pub routine: Routine,
    /// Those whose gradients it takes, with their shapes.
    pub outputs: Vec<(Value, Vec<usize>)>,
}

impl Stage {
    fn new(model: &Model, liveness: &Liveness, positions: Range<usize>, has_gradients: bool) -> Result<Self> {
        let (function, boundary) = liveness.segment(positions, &[], &[])?;
        let outputs =
            boundary.outputs.iter().zip(&function.result_types).filter(|(_, ty)| ty.scalar() == Some(Scalar::F32));
        let outputs: Option<Vec<_>> = outputs.map(|(&value, ty)| Some((value, ty.shape()?))).collect();
        let reverse = has_gradients.then(|| backward(&function)).flatten();
        let backward = reverse
            .zip(outputs)
            .map(|(reverse, outputs)| Backward { routine: Routine::deferred(model, reverse), outputs });
        Ok(Self { backward, routine: Routine::new(model, function)?, boundary })
    }

    pub fn advance(&self, state: &mut State) -> Result<()> {
        self.boundary.cross(state, |inputs| self.routine.run(inputs))
    }
}

impl Hybrid {
    /// `None` if the model cannot be cut. Units inside loops and branches get no step. `has_many_rows` says that a
    /// sample is a window of text, on which effects can be estimated by gradients.
    pub fn new(model: &Model, constants: &Constants, units: &[Unit], has_many_rows: bool) -> Result<Option<Self>> {
        let Some(mut liveness) = Liveness::new(constants) else { return Ok(None) };
        let returned = model.function.body().returned();
        for &result in returned {
            liveness.keep(result, liveness.end());
        }
        let has_gradients =
            has_many_rows && matches!(returned, [only] if constants.index.ty(*only).scalar() == Some(Scalar::F32));
        let mut ends = Vec::new();
        for unit in units {
            let original = Original::new(constants, unit);
            let inputs_are_live = original.inputs.iter().all(|&input| liveness.birth(input).is_some());
            if let Some(end) = liveness.birth(original.output).filter(|_| inputs_are_live) {
                for &value in original.inputs.iter().chain([&original.output]) {
                    liveness.keep(value, end);
                }
                ends.push((end, unit.id, original));
            }
        }
        ends.sort_by_key(|(end, ..)| *end);
        let (mut start, mut steps) = (0, Vec::new());
        for (end, unit, original) in ends {
            steps.push(HybridStep { unit, original, stage: Stage::new(model, &liveness, start..end, has_gradients)? });
            start = end;
        }
        let has_floats = returned.iter().any(|&result| constants.index.ty(result).is_float());
        let is_scored = |&(_, &result): &(usize, &Value)| {
            liveness.birth(result).is_some() && constants.index.ty(result).is_float() == has_floats
        };
        let (positions, results): (_, Vec<Value>) = returned.iter().enumerate().filter(is_scored).unzip();
        let result_types = results.iter().map(|&result| constants.index.ty(result).clone()).collect();
        let last = Stage::new(model, &liveness, start..liveness.end(), has_gradients)?;
        let arguments = model.function.arguments().to_vec();
        let sizes = units.iter().filter_map(Unit::weight).map(|(_, view)| view.len());
        let largest_weight_bytes = size_of::<f32>() * sizes.max().unwrap_or(0);
        Ok(Some(Self { steps, last, arguments, results, positions, result_types, padding: None, largest_weight_bytes }))
    }

    /// Looks for a mask among the inputs of `samples`, so that [`Self::positions`] knows it.
    pub fn find_padding(&mut self, samples: &Dataset) -> Result<()> {
        self.padding = Padding::find(samples, &|inputs| self.run(inputs, |_| None))?;
        Ok(())
    }

    pub fn positions(&self, inputs: &[Tensor]) -> Positions {
        Positions::of(self.padding.as_ref(), inputs)
    }

    /// Of the scored results for `inputs`, at the positions that count.
    pub fn errors(&self, inputs: &[Tensor], exact: &[Tensor], approximate: &[Tensor]) -> ResultErrors {
        let positions = self.positions(inputs);
        ResultErrors::of(&positions.counted(exact), &positions.counted(approximate))
    }

    /// Picks the scored ones from all the results of a model.
    pub fn scored(&self, results: Vec<Tensor>) -> Vec<Tensor> {
        self.positions.iter().filter_map(|&position| results.get(position).cloned()).collect()
    }

    /// Runs every step, and shows `visit` the state after each.
    pub fn walk(&self, inputs: &[Tensor], visit: impl FnMut(usize, &mut State) -> Result<()>) -> Result<Vec<Tensor>> {
        self.finish(self.start(inputs), 0, visit)
    }

    pub(super) fn start(&self, inputs: &[Tensor]) -> State {
        self.arguments.iter().copied().zip(inputs.iter().cloned()).collect()
    }

    /// As [`Self::walk`], from step number `first` on.
    fn finish(
        &self,
        mut state: State,
        first: usize,
        mut visit: impl FnMut(usize, &mut State) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        for (number, step) in self.steps.iter().enumerate().skip(first) {
            step.stage.advance(&mut state)?;
            visit(number, &mut state)?;
        }
        self.last.advance(&mut state)?;
        execute::read(&state, &self.results)
    }

    /// The results if step `number`, after which the state is `state`, had given `output`.
    pub(super) fn results_with(&self, number: usize, state: &State, output: Tensor) -> Result<Vec<Tensor>> {
        let mut state = state.clone();
        state.insert(self.steps[number].original.output, output);
        self.finish(state, number + 1, |_, _| Ok(()))
    }

    /// The results with each unit replaced for which `replacement` has a stand-in.
    pub fn run<'a>(
        &self,
        inputs: &[Tensor],
        replacement: impl Fn(UnitId) -> Option<&'a Routine>,
    ) -> Result<Vec<Tensor>> {
        self.walk(inputs, |number, state| {
            let step = &self.steps[number];
            if let Some(stand_in) = replacement(step.unit) {
                let output = stand_in.run(&step.arguments(state, inputs)?)?.swap_remove(0);
                state.insert(step.original.output, output);
            }
            Ok(())
        })
    }
}

impl HybridStep {
    /// What a stand-in for this step's unit takes.
    pub fn arguments(&self, state: &State, model_inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok([&execute::read(state, &self.original.inputs)?, model_inputs].concat())
    }
}

/// The error of each of a model's results, summed over samples.
#[derive(Clone, Debug, Default)]
pub struct ResultErrors(pub(super) Vec<Fidelity>);

impl ResultErrors {
    pub fn of(exact: &[Tensor], approximate: &[Tensor]) -> Self {
        Self(exact.iter().zip(approximate).map(|(exact, approximate)| Fidelity::of(exact, approximate)).collect())
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.resize(other.0.len().max(self.0.len()), Fidelity::default());
        for (mine, &theirs) in self.0.iter_mut().zip(&other.0) {
            *mine += theirs;
        }
    }

    /// Noise over signal, of the worst result.
    pub fn relative_noise(&self) -> f64 {
        self.0.iter().map(|result| result.relative_noise()).fold(0.0, f64::max)
    }
}
