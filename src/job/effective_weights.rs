//! The weights with which the user's own float model computes what the quantized one does, but for its casts.
//!
//! Smoothing and folding have moved factors from one layer into another. Here each weight gets them back, so that its
//! rounding error is all that is left, and no other part of the user's model has to change.

use std::collections::HashMap;

use ndarray::{Array1, Array2, Axis};

use super::{Finished, Messages, Module, within_limits};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::flag::{FULL_INTEGER, ROTATE};
use crate::ir::Index;
use crate::model::Constants;
use crate::model::units::{self, Tail, Transform, Unit, WeightRecord};
use crate::options::{InputFile, ModelOptions, Options};
use crate::refine::RowLayout;
use crate::rewrite::recipe::Encoding;
use crate::rewrite::{FinalRecipe, QuantizedWeight};
use crate::transform::{Loops, Network};
use crate::wording::list;

/// The quantized weights of a module, as the tensors of its checkpoint would hold them.
pub struct EffectiveWeights {
    weights: Vec<Unfolding>,
    /// Whether the module rounds activations too, which no weight can stand for.
    pub rounds_activations: bool,
}

/// A matrix with a row for each summed index and a column for each channel, and its place in the checkpoint.
pub struct EffectiveWeight {
    /// The key of the tensor.
    pub tensor: String,
    /// Where the view starts in that tensor, in elements.
    pub offset: usize,
    /// That of the view. Read in order, its elements are the matrix's rows one after the other.
    pub shape: Vec<usize>,
    /// Those of the view, in elements.
    pub strides: Vec<usize>,
    /// The matrix.
    pub values: Array2<f32>,
    /// What to add to the layer's bias, for each channel.
    pub bias: Option<Vec<f32>>,
    /// Whether a lookup reads it.
    pub is_table: bool,
    /// Whether a dot or a convolution reads it.
    pub is_multiplied: bool,
}

/// A quantized weight, and what its first use has done to it.
struct Unfolding {
    weight: QuantizedWeight,
    origin: units::Origin,
    /// For each input channel, the factor and the shift that smooth it.
    input: Option<(RowLayout, units::ChannelMap)>,
    /// For each channel, the factor that has been moved into it.
    folded: Vec<f32>,
    /// What the unit adds to its result, before a later layer's smoothing.
    correction: Option<Vec<f32>>,
    absorbed: Option<Vec<f32>>,
    is_table: bool,
    is_multiplied: bool,
}

impl Module {
    /// For the result of [`quantize`](super::quantize()). A model that had its weights as constants needs the
    /// `checkpoint`, in which they are found by their values.
    pub fn effective_weights(&self, checkpoint: Option<InputFile>) -> Result<Finished<EffectiveWeights>> {
        let refusal = || error!("{} is not a result of `quantize` that holds codes", self.name);
        let origin = self.origin.as_deref().ok_or_else(refusal)?;
        let neutral = origin.neutral.as_ref().ok_or_else(refusal)?;
        let model = ModelOptions { names: checkpoint, ..origin.options.model.clone() };
        let mut options = Options { model, machine: origin.options.machine, ..Options::default() };
        let (model, [now, then]) = origin.inputs_now(&mut options);
        if let Some((changed, _)) = now.difference(&then).min() {
            return Err(
                error!("{} has changed since it was quantized", changed.display()).help("call `quantize` again")
            );
        }
        within_limits(&options, || {
            let (mut messages, unheard) = (Messages::default(), &mut Messages::default());
            let float = options.model.whole_network(model.read()?, Loops::AsLayers, unheard)?;
            let bare = ModelOptions { entry: options.model.entry.clone(), ..ModelOptions::default() };
            let recipe = FinalRecipe::of_model(&bare.model(neutral.clone(), unheard)?)?;
            let (result, unplaced) = unfold(recipe, &origin.encodings, &float)?;
            if !unplaced.is_empty() {
                let names = list(unplaced);
                messages.warnings.push(format!("{names}: left float, since no tensor of the model holds the weight"));
            }
            Ok(Finished { result, messages })
        })
    }
}

/// Also returns the names of the units whose weights have no place in the checkpoint.
fn unfold(
    FinalRecipe { units, weights, .. }: FinalRecipe,
    encodings: &HashMap<String, Encoding>,
    float: &Network,
) -> Result<(EffectiveWeights, Vec<String>)> {
    let index = Index::new(&float.model.function);
    let constants = Constants::new(&index);
    let float_units: HashMap<_, _> = float.units.iter().map(|unit| (&unit.name, unit)).collect();

    let (mut all, mut unplaced) = (Vec::new(), Vec::new());
    for weight in weights {
        refuse_lasting(&weight)?;
        let uses: Vec<_> = weight
            .uses
            .iter()
            .filter_map(|&place| Some((&units[place], *float_units.get(&units[place].name)?)))
            .collect();
        let first = uses.iter().min_by_key(|(_, unit)| unit.is_gather());
        let place = |unit: &Unit| WeightRecord::of(index.definition(unit.result)?).ok()?.origin;
        let Some((&(twin, unit), place)) = first.and_then(|first| Some((first, place(first.1)?))) else {
            unplaced.push(weight.name);
            continue;
        };
        let encoding = encodings.get(&unit.name).filter(|_| !unit.is_gather());
        let has_folded = weight.transforms.contains(&Transform::FoldedScale);
        let scale = if has_folded { Tail::of(&constants, unit).scale } else { vec![1.0; weight.channels] };
        all.push(Unfolding {
            origin: place,
            input: encoding.and_then(|encoding| smoothing_of(unit, encoding)),
            folded: scale.into_iter().map(|factor| factor as f32).collect(),
            correction: encoding.and_then(|encoding| Some(encoding.correction.as_ref()?.shift.clone())),
            absorbed: twin.output_map.as_ref().map(|map| map.scale.clone()),
            is_table: uses.iter().any(|(_, unit)| unit.is_embedding()),
            is_multiplied: uses.iter().any(|(_, unit)| !unit.is_embedding()),
            weight,
        });
    }
    let rounds_activations = encodings.values().any(|encoding| encoding.casts.iter().any(Option::is_some));
    Ok((EffectiveWeights { weights: all, rounds_activations }, unplaced))
}

/// These transforms leave no record that would undo them.
fn refuse_lasting(weight: &QuantizedWeight) -> Result<()> {
    let advice = |transform: &Transform| match transform {
        Transform::Rotation => Some((*transform, format!("quantize without {ROTATE}"))),
        Transform::Equalization => Some((*transform, format!("quantize for XLA or IREE, without {FULL_INTEGER}"))),
        _ => None,
    };
    weight.transforms.iter().find_map(advice).map_or(Ok(()), |(transform, advice)| {
        Err(error!("after {}, the weight of {} does not fit the float model", transform.name(), weight.name)
            .help(advice))
    })
}

fn smoothing_of(unit: &Unit, encoding: &Encoding) -> Option<(RowLayout, units::ChannelMap)> {
    Some((RowLayout::of(unit)?.0, encoding.smoothing.iter().flatten().next()?.clone()))
}

impl EffectiveWeights {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.weights.len()
    }

    /// Each is dequantized only when it is asked for.
    pub fn get(&self, number: usize) -> Option<EffectiveWeight> {
        self.weights.get(number).map(Unfolding::effective)
    }
}

impl Unfolding {
    fn effective(&self) -> EffectiveWeight {
        let QuantizedWeight { rows, channels, .. } = self.weight;
        let mut values = self.weight.matrix().columns(0..channels).dequantized();
        if let Some(absorbed) = &self.absorbed {
            values /= &Array1::from(absorbed.clone());
        }
        let mut bias = self.correction.clone().map_or_else(|| Array1::zeros(channels), Array1::from);
        if let Some((layout, map)) = &self.input {
            let width = channels / layout.groups();
            for (number, mut row) in values.outer_iter_mut().enumerate() {
                let groups = row.axis_chunks_iter_mut(Axis(0), width).zip(bias.axis_chunks_iter_mut(Axis(0), width));
                for (group, (mut part, mut bias)) in groups.enumerate() {
                    let channel = layout.channel(group, number, rows);
                    bias.scaled_add(map.shift[channel], &part);
                    part *= map.scale[channel];
                }
            }
        }
        // What a factor of zero has wiped out does not count.
        let unfolding =
            Array1::from_iter(self.folded.iter().map(|&factor| if factor == 0.0 { 0.0 } else { factor.recip() }));
        values *= &unfolding;
        bias *= &unfolding;
        let units::Origin { tensor, offset, shape, strides } = self.origin.clone();
        let bias = Some(bias.to_vec()).filter(|bias| bias.iter().any(|&shift| shift != 0.0));
        let Self { is_table, is_multiplied, .. } = *self;
        EffectiveWeight { tensor, offset, shape, strides, values, bias, is_table, is_multiplied }
    }
}
