//! Finds the positions that a mask marks as padding. A model gives numbers there too, and nobody reads them.
//!
//! No name or pattern of operations is matched. An input is a mask if what stands at a position that it hides
//! changes no other position, and does once the position is shown.

use super::fidelity::Fidelity;
use crate::data::Dataset;
use crate::error::Result;
use crate::ir::Tensor;

/// Among how many samples a padded one is looked for.
const SEARCHED_SAMPLES: usize = 32;

/// The trial needs a position to hide, one ahead of it, and one after it.
const FEWEST_POSITIONS: usize = 3;

type Run<'a> = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'a;

#[derive(Clone, Debug)]
pub struct Padding {
    argument: usize,
    /// What the mask holds at a position that counts.
    shown: f64,
    /// For each result, whether it has a row for each position.
    follows_mask: Vec<bool>,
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
    /// `run` gives the float model's results.
    pub fn find(samples: &Dataset, run: &Run) -> Result<Option<Self>> {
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
                            if let Ok(Some(follows_mask)) = try_mask(&inputs, argument, levels, run) {
                                return Ok(Some(Self { argument, shown: levels[0], follows_mask }));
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
        let Some(Padding { argument, shown, follows_mask }) = padding else { return Self::default() };
        let counts = inputs[*argument].numbers().map(|number| number == *shown).collect();
        Self { counts, length: length_of(&inputs[*argument]), follows_mask: follows_mask.clone() }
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
    Tensor::from_numbers(tensor.scalar(), &shape, kept.into_iter().map(f64::from))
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

/// If `argument` is a mask with these levels: for each result, whether it has the mask's positions.
fn try_mask(inputs: &[Tensor], argument: usize, [shown, hidden]: [f64; 2], run: &Run) -> Result<Option<Vec<bool>>> {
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
    let results_with = |level: f64| -> Result<[Vec<Tensor>; 2]> {
        let levels = (0..mask.len()).map(|other| if other == place { level } else { shown });
        let trial_mask = Tensor::from_numbers(mask.scalar(), mask.shape(), levels);
        let [mut first, mut second] = [inputs.to_vec(), changed.clone()];
        (first[argument], second[argument]) = (trial_mask.clone(), trial_mask);
        Ok([run(&first)?, run(&second)?])
    };
    let is_place: Vec<_> = (0..mask.len()).map(|other| other == place).collect();
    let is_other: Vec<_> = is_place.iter().map(|is_place| !is_place).collect();
    let others =
        |result: &Tensor| if has_positions(result) { kept_positions(result, &is_other) } else { result.clone() };
    let changes_others =
        |[first, second]: &[Vec<Tensor>; 2]| first.iter().zip(second).any(|(a, b)| differ(&others(a), &others(b)));

    let when_hidden = results_with(hidden)?;
    if changes_others(&when_hidden) || !changes_others(&results_with(shown)?) {
        return Ok(None);
    }
    // A decoder's positions may be as many as the encoder's by chance. They then hold the same as before.
    let follows_mask = |(first, second): (&Tensor, &Tensor)| {
        has_positions(first) && {
            let [first, second] = [first, second].map(|result| kept_positions(result, &is_place));
            differ(&first, &second) || first.numbers().all(|number| number == 0.0 || number.is_nan())
        }
    };
    Ok(Some(when_hidden[0].iter().zip(&when_hidden[1]).map(follows_mask).collect()))
}

fn differ(first: &Tensor, second: &Tensor) -> bool {
    /// A mask of -10,000 and the order of a sum may leave a trace.
    const MOST_NOISE: f64 = 1e-10;
    Fidelity::of(first, second).relative_noise() > MOST_NOISE
}
