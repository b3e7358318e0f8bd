//! Finds the positions that a mask marks as padding. A model gives numbers there too, and nobody reads them.
//!
//! No name or pattern of operations is matched. An input is a mask if what stands at a position that it hides
//! changes no other position, and does once the position is shown. So is one that keeps it from every result.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use super::fidelity::Fidelity;
use crate::data::{Dataset, Run};
use crate::error::Result;
use crate::execute::Program;
use crate::ir::{Tensor, Value};
use crate::model::Model;

/// Among how many samples a padded one is looked for.
const SEARCHED_SAMPLES: usize = 32;

/// The trial needs a position to hide, one ahead of it, and one after it.
const FEWEST_POSITIONS: usize = 3;

/// Gives the float model's results.
type Call<'a> = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'a;

#[derive(Clone, Debug)]
pub struct Padding {
    argument: usize,
    /// What the mask holds at a position that counts.
    shown: f64,
    /// For each result, whether it has a row for each position.
    follows_mask: Vec<bool>,
    /// What has shown that a hidden position changes no result at all, if that is so.
    discarding_trial: Option<Trial>,
}

/// Two sets of inputs that differ only at one position.
#[derive(Clone, Debug)]
struct Trial {
    inputs: [Vec<Tensor>; 2],
    /// For each position, whether it is that one.
    is_changed: Vec<bool>,
}

/// The rows within a model that reach no result, and so should set no range and steer no rounding.
pub struct DiscardedRows {
    pub padding: Padding,
    /// The values that have a row for each position.
    pub values: HashSet<Value>,
}

impl DiscardedRows {
    /// Among the `candidates`.
    pub fn find(model: &Model, samples: &Dataset, candidates: &[Value]) -> Result<Option<Self>> {
        // Most models have no input that is worth a trial.
        let program = LazyCell::new(|| Program::for_calls(model, candidates));
        let program = || program.as_ref().map_err(Clone::clone);
        let Some(padding) = Padding::find(samples, &|inputs| program()?.call(inputs, |_, _| {}))? else {
            return Ok(None);
        };
        let Some(Trial { inputs, is_changed }) = &padding.discarding_trial else { return Ok(None) };
        let (program, length) = (program()?, length_of(&inputs[0][padding.argument]));
        let changed_rows = |inputs: &[Tensor]| {
            let mut rows = HashMap::new();
            let observer = |value, tensor: &Tensor| {
                if starts_with_positions(tensor, is_changed.len(), length) {
                    rows.insert(value, kept_positions(tensor, is_changed));
                }
            };
            program.call(inputs, observer).map(|_| rows)
        };
        // A value may have as many rows by chance, as a decoder's beside its encoder's do. Those stay the same.
        let (first, second) = (changed_rows(&inputs[0])?, changed_rows(&inputs[1])?);
        let has_changed = |value: &Value| second.get(value).is_some_and(|row| differ(&first[value], row));
        let values = first.keys().copied().filter(has_changed).collect();
        Ok(Some(Self { padding, values }))
    }
}

/// The positions of one sample that count. Without any, all do.
#[derive(Clone, Debug, Default)]
pub struct Positions {
    counts: Vec<bool>,
    /// Of one sequence.
    length: usize,
    follows_mask: Vec<bool>,
}

impl Padding {
    /// A run of several calls has no one set of positions, so it has no padding.
    pub fn find(samples: &Dataset, call: &Call) -> Result<Option<Self>> {
        if samples.calling().is_some() {
            return Ok(None);
        }
        let samples = samples.spread(SEARCHED_SAMPLES);
        let mut candidates: Option<Vec<usize>> = None;
        for number in 0..samples.len() {
            if candidates.as_ref().is_some_and(Vec::is_empty) {
                break;
            }
            let inputs = samples.load(number)?.inputs;
            let mut undecided = Vec::new();
            for argument in candidates.unwrap_or_else(|| (0..inputs.len()).collect()) {
                match levels_of(&inputs, argument)[..] {
                    [_] => undecided.push(argument),
                    [first, second] => {
                        for levels in [[first, second], [second, first]] {
                            // The trial's inputs are made up, so the model may well refuse them.
                            if let Ok(Some(padding)) = try_mask(&inputs, argument, levels, call) {
                                return Ok(Some(padding));
                            }
                        }
                    }
                    _ => {}
                }
            }
            candidates = Some(undecided);
        }
        Ok(None)
    }
}

impl Positions {
    pub fn of(padding: Option<&Padding>, inputs: &[Tensor]) -> Self {
        let Some(Padding { argument, shown, follows_mask, .. }) = padding else { return Self::default() };
        let counts = inputs[*argument].numbers().map(|number| number == *shown).collect();
        Self { counts, length: length_of(&inputs[*argument]), follows_mask: follows_mask.clone() }
    }

    pub fn of_run(padding: Option<&Padding>, run: &Run) -> Self {
        run.calls.first().map_or_else(Self::default, |call| Self::of(padding, &call.inputs))
    }

    /// For each position of result number `result`, whether it counts. `None` if the result has no positions.
    pub fn of_result(&self, result: usize, tensor: &Tensor) -> Option<&[bool]> {
        (self.follows_mask.get(result) == Some(&true) && self.fit(tensor)).then_some(&self.counts)
    }

    fn fit(&self, tensor: &Tensor) -> bool {
        !self.counts.is_empty() && starts_with_positions(tensor, self.counts.len(), self.length)
    }

    /// `results` without their padding.
    pub fn counted(&self, results: &[Tensor]) -> Vec<Tensor> {
        let counted = |(number, result): (usize, &Tensor)| match self.of_result(number, result) {
            Some(counts) => kept_positions(result, counts),
            None => result.clone(),
        };
        results.iter().enumerate().map(counted).collect()
    }

    /// The same for a value within the model, which has a row of channels for each position.
    pub fn counted_rows(&self, hidden: &Tensor) -> Tensor {
        if self.fit(hidden) && hidden.len() > self.counts.len() {
            kept_positions(hidden, &self.counts)
        } else {
            hidden.clone()
        }
    }
}

/// The positions that count, along one first axis.
pub fn kept_positions(tensor: &Tensor, counts: &[bool]) -> Tensor {
    let (values, width) = (tensor.to_f32(), tensor.len() / counts.len());
    let kept = values.chunks(width).zip(counts).filter(|(_, counts)| **counts);
    let kept: Vec<f32> = kept.flat_map(|(row, _)| row.iter().copied()).collect();
    let mut shape = vec![kept.len() / width];
    let mut inner = tensor.shape();
    while inner.iter().product::<usize>() > width || (inner.len() > 1 && inner[0] == 1) {
        inner = &inner[1..];
    }
    shape.extend(inner);
    Tensor::from_f32(tensor.scalar(), &shape, kept)
}

fn length_of(mask: &Tensor) -> usize {
    mask.shape().iter().copied().rfind(|&size| size > 1).unwrap_or(1)
}

/// True if the leading axes of `tensor` hold `count` positions, as sequences of `length` or as one list.
fn starts_with_positions(tensor: &Tensor, count: usize, length: usize) -> bool {
    let shape = tensor.shape();
    let holds_them =
        |axes: usize| shape[..axes].iter().product::<usize>() == count && (axes == 1 || shape[axes - 1] == length);
    !tensor.is_empty() && (1..=shape.len()).any(holds_them)
}

/// Up to three of the values that an argument holds. None unless another input has the same positions.
fn levels_of(inputs: &[Tensor], argument: usize) -> Vec<f64> {
    let (mask, mut levels) = (&inputs[argument], Vec::new());
    let is_masked =
        |other: usize| other != argument && starts_with_positions(&inputs[other], mask.len(), length_of(mask));
    if length_of(mask) < FEWEST_POSITIONS || !(0..inputs.len()).any(is_masked) {
        return levels;
    }
    for number in mask.numbers() {
        if !levels.contains(&number) {
            levels.push(number);
        }
        if levels.len() > 2 {
            break;
        }
    }
    levels
}

/// `None` unless `argument` is a mask with these levels.
fn try_mask(inputs: &[Tensor], argument: usize, [shown, hidden]: [f64; 2], call: &Call) -> Result<Option<Padding>> {
    let (mask, length) = (&inputs[argument], length_of(&inputs[argument]));
    let real: Vec<_> =
        mask.numbers().enumerate().filter(|&(_, level)| level == shown).map(|(place, _)| place).collect();
    // Not the first of a sequence, which a causal model must be able to see.
    let Some(&place) = real.iter().find(|&&place| (1..length - 1).contains(&(place % length))) else { return Ok(None) };
    let has_positions = |tensor: &Tensor| starts_with_positions(tensor, mask.len(), length);

    let mut changed = inputs.to_vec();
    for input in changed.iter_mut().filter(|input| has_positions(input)) {
        let width = input.data::<u8>().len() / mask.len();
        let row = |place: usize| place * width..(place + 1) * width;
        let bytes = input.data_mut::<u8>();
        if let Some(&other) = real.iter().find(|&&other| bytes[row(other)] != bytes[row(place)]) {
            bytes.copy_within(row(other), place * width);
        }
    }
    let inputs_with = |level: f64| {
        let levels = (0..mask.len()).map(|other| if other == place { level } else { shown });
        let trial_mask = Tensor::from_numbers(mask.scalar(), mask.shape(), levels);
        let [mut first, mut second] = [inputs.to_vec(), changed.clone()];
        (first[argument], second[argument]) = (trial_mask.clone(), trial_mask);
        [first, second]
    };
    let results_of = |[first, second]: &[Vec<Tensor>; 2]| -> Result<_> { Ok([call(first)?, call(second)?]) };
    let is_place: Vec<_> = (0..mask.len()).map(|other| other == place).collect();
    let is_other: Vec<_> = is_place.iter().map(|is_place| !is_place).collect();
    let others =
        |result: &Tensor| if has_positions(result) { kept_positions(result, &is_other) } else { result.clone() };
    let changes_others =
        |[first, second]: &[Vec<Tensor>; 2]| first.iter().zip(second).any(|(a, b)| differ(&others(a), &others(b)));

    let changes_any = |[first, second]: &[Vec<Tensor>; 2]| first.iter().zip(second).any(|(a, b)| differ(a, b));

    let hidden_inputs = inputs_with(hidden);
    let when_hidden = results_of(&hidden_inputs)?;
    if changes_others(&when_hidden) {
        return Ok(None);
    }
    let when_shown = results_of(&inputs_with(shown))?;
    let (mixes_positions, discards) = (changes_others(&when_shown), !changes_any(&when_hidden));
    if !(mixes_positions || discards && changes_any(&when_shown)) {
        return Ok(None);
    }
    // A decoder's positions may be as many as the encoder's by chance. They then hold the same as before.
    let follows_mask = |(first, second): (&Tensor, &Tensor)| {
        mixes_positions && has_positions(first) && {
            let [first, second] = [first, second].map(|result| kept_positions(result, &is_place));
            differ(&first, &second) || first.numbers().all(|number| number == 0.0 || number.is_nan())
        }
    };
    let follows_mask = when_hidden[0].iter().zip(&when_hidden[1]).map(follows_mask).collect();
    let discarding_trial = discards.then_some(Trial { inputs: hidden_inputs, is_changed: is_place });
    Ok(Some(Padding { argument, shown, follows_mask, discarding_trial }))
}

fn differ(first: &Tensor, second: &Tensor) -> bool {
    /// A mask of -10,000 and the order of a sum may leave a trace.
    const MOST_NOISE: f64 = 1e-10;
    Fidelity::of(first, second).relative_noise() > MOST_NOISE
}
