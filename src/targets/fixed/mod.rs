//! What llama.cpp and vLLM share: each builds the graph itself, and takes only tensors.
//!
//! So a job starts from a *template*, the float model in the runtime's own files, and replaces tensors in it. It needs to
//! know no architecture, since it finds them by value.

mod matching;

use std::collections::HashMap;

pub use matching::{Catalogue, Likeness, Place};

use crate::error::{Error, Result, error};
use crate::flag::Flag;
use crate::ir::Index;
use crate::model::Constants;
use crate::model::units::{ScalableInput, Unit, UnitId, WeightId, scalable_inputs};
use crate::options::spec::{Setting, Settings};
use crate::rewrite::recipe::{Decision, Reason, Recipe};
use crate::rewrite::{FinalRecipe, QuantizedUnit, QuantizedWeight};
use crate::solve::{Format, ScaleKind};
use crate::transform::Network;
use crate::wording::{list, printable};

/// The float model, with what a template lets a job do to it.
pub struct FixedGraph {
    pub network: Network,
    pub catalogue: Catalogue,
    /// Those whose vectors the template holds, each with the numbers of their tensors there.
    pub inputs: Vec<(ScalableInput, Vec<usize>)>,
    /// A reader of each input whose vectors it lacks.
    strangers: Vec<UnitId>,
    /// The weights that can be replaced. Those of one list must have one setting.
    pub bonds: Vec<Vec<WeightId>>,
}

/// What smoothing has moved out of the layers that it is for.
#[derive(Default)]
pub struct Factors {
    /// By the number of a template's tensor: the model's vector, and that with its factors.
    pub vectors: HashMap<usize, [Vec<f32>; 2]>,
    /// For each channel.
    pub weights: HashMap<WeightId, Vec<f32>>,
}

impl FixedGraph {
    /// `holds` says whether the template's tensor of some number has these values. There are `tensors` of those.
    pub fn new(network: &Network, tensors: usize, holds: impl Fn(usize, &[f32]) -> bool) -> Result<Self> {
        let only_holder = |numbers: &[f32]| {
            let mut holders = (0..tensors).filter(|&tensor| holds(tensor, numbers));
            holders.next().filter(|_| holders.next().is_none())
        };
        let with_tensors = |input: ScalableInput| {
            let tensors = input.vectors.iter().map(|vector| only_holder(&vector.numbers)).collect::<Option<_>>()?;
            Some((input, tensors))
        };
        let all =
            scalable_inputs(&Constants::new(&Index::new(&network.model.function)), &network.units, &network.weights);
        // One number for all channels is no tensor.
        let is_missing = |numbers: &[f32]| {
            numbers.iter().any(|number| *number != numbers[0]) && !(0..tensors).any(|tensor| holds(tensor, numbers))
        };
        let strangers = all.iter().filter(|input| input.vectors.iter().any(|vector| is_missing(&vector.numbers)));
        let strangers = strangers.map(|input| input.readers[0][0]).collect();
        let (catalogue, inputs) = (Catalogue::new(network)?, all.into_iter().filter_map(with_tensors).collect());
        Ok(Self { network: network.clone(), catalogue, inputs, strangers, bonds: Vec::new() })
    }

    /// Refuses a template whose norms are not the model's.
    pub fn check_has_its_norms(&self) -> Result<()> {
        let Some(&reader) = self.strangers.first() else { return Ok(()) };
        let name = printable(title_of(&self.network.units[reader]));
        Err(error!("this is another model, or another revision: the norm ahead of {name} has other values"))
    }

    /// Lets `weights` be replaced, and ties them to each other.
    pub fn bind(&mut self, weights: impl IntoIterator<Item = WeightId>) {
        let mut joined: Vec<_> = weights.into_iter().collect();
        let touched: Vec<_> =
            self.bonds.extract_if(.., |bond| bond.iter().any(|weight| joined.contains(weight))).collect();
        joined.extend(touched.into_iter().flatten());
        joined.sort_unstable();
        joined.dedup();
        self.bonds.extend(Some(joined).filter(|joined| !joined.is_empty()));
    }

    /// Whether it gives a score for each row of the largest table.
    pub fn is_head(&self, weight: WeightId) -> bool {
        let channels = |unit: &Unit| unit.weight().map(|(_, view)| view.channels());
        let vocabulary = self.network.units.iter().filter(|unit| unit.is_embedding()).filter_map(channels).max();
        let last = self.network.units.iter().rfind(|unit| unit.weight().is_some());
        last.is_some_and(|last| last.weight_id == Some(weight) && channels(last) == vocabulary)
    }

    pub fn units_of(&self, bond: &[WeightId]) -> Vec<UnitId> {
        bond.iter().flat_map(|&weight| &self.network.weights[weight].uses).copied().collect()
    }

    pub fn first_use(&self, weight: WeightId) -> &Unit {
        &self.network.units[self.network.weights[weight].uses[0]]
    }

    /// Refuses a template that holds less than half of the model's weights, which are those `found`.
    pub fn check_is_own(&self, found: impl IntoIterator<Item = WeightId>) -> Result<()> {
        let mut sizes: Vec<_> =
            self.network.weights.iter().map(|weight| &self.network.units[weight.uses[0]]).map(size_of_weight).collect();
        let all: usize = sizes.iter().sum();
        found.into_iter().for_each(|weight| sizes[weight] = 0);
        if 2 * sizes.iter().sum::<usize>() >= all {
            return Err(error!("this is another model: it lacks most of the weights"));
        }
        Ok(())
    }

    /// Leaves float what cannot be replaced, and gives each bond the widest of its settings, as `fitted` changes it
    /// for the first unit of each weight.
    pub fn narrow(&self, settings: &mut Settings, fitted: impl Fn(Setting, &[&Unit]) -> Setting) -> Vec<String> {
        let has_no_weight = |unit: &Unit| unit.weight().is_none() && unit.experts.is_none();
        let kept = |unit: &Unit| if has_no_weight(unit) { settings.units[unit.id] } else { Setting::default() };
        let mut narrowed: Vec<_> = self.network.units.iter().map(kept).collect();
        let mut overruled = Vec::new();
        for bond in &self.bonds {
            let units = self.units_of(bond);
            let width = |setting: &Setting| {
                let bytes = setting.weights.map_or(u64::MAX, |weights| weights.format.bytes(256, 1) as u64);
                (bytes, setting.activations.is_none())
            };
            let widest = units.iter().map(|&unit| settings.units[unit]).max_by_key(width).unwrap_or_default();
            let setting = fitted(widest, &bond.iter().map(|&weight| self.first_use(weight)).collect::<Vec<_>>());
            for unit in units.into_iter().map(|unit| &self.network.units[unit]) {
                narrowed[unit.id] = setting;
                unit.experts.inspect(|experts| narrowed[experts.dot] = setting);
                overruled.extend(
                    (width(&settings.units[unit.id]) != width(&widest) && unit.scope().is_empty())
                        .then(|| title_of(unit)),
                );
            }
        }
        settings.units = narrowed;
        let note = format!(
            "{}: given the wider setting of a layer that the runtime holds in one piece with it",
            list(&overruled)
        );
        Vec::from_iter((!overruled.is_empty()).then_some(note))
    }

    /// Tells `recipe` which inputs may be smoothed, and why a weight that cannot be replaced is float.
    pub fn constrain(&self, recipe: &mut Recipe, settings: &Settings) {
        recipe.smoothable = Some(self.smoothable(settings));
        for unit in self.network.units.iter().filter(|unit| !unit.is_coordinates && !unit.is_router) {
            if unit.weight_id.is_some_and(|weight| !self.bonds.iter().any(|bond| bond.contains(&weight))) {
                recipe.decisions[unit.id] = Decision::Float(Reason::FixedGraph);
            }
        }
    }

    fn smoothable(&self, settings: &Settings) -> Vec<Vec<UnitId>> {
        let format_of = |unit: UnitId| settings.units[unit].weights.map(|weights| weights.format);
        let takes_factors = |weight: WeightId| format_of(self.first_use(weight).id).is_some_and(can_be_rescaled);
        let inputs = self.inputs.iter().map(|(input, _)| input);
        let is_quantized =
            |input: &&ScalableInput| input.readers.iter().flatten().all(|&unit| format_of(unit).is_some());
        inputs
            .filter(is_quantized)
            .filter(|input| input.producer.is_none_or(takes_factors))
            .flat_map(|input| input.readers.clone())
            .collect()
    }

    /// Refuses a module that has smoothed any other input.
    pub fn factors(&self, recipe: &FinalRecipe) -> Result<Factors> {
        let mut smoothed: HashMap<_, _> =
            recipe.units.iter().filter_map(|unit| Some((&unit.name, unit.smoothing.as_ref()?))).collect();
        let mut all = Factors::default();
        for (input, tensors) in &self.inputs {
            let readers = input.readers.iter().flatten().map(|&unit| &self.network.units[unit].name);
            let found: Vec<_> = readers.map(|name| smoothed.remove(name)).collect();
            if found.iter().any(|factors| *factors != found[0]) {
                return Err(error!("the layers that read one input have been smoothed differently"));
            }
            let Some(factors) = found[0] else { continue };
            all.weights.extend(input.producer.map(|weight| (weight, factors.clone())));
            for (vector, &tensor) in input.vectors.iter().zip(tensors) {
                let scaled = vector.numbers.iter().zip(factors).map(|(number, factor)| number * factor).collect();
                all.vectors.insert(tensor, [vector.numbers.clone(), scaled]);
            }
        }
        match smoothed.keys().min() {
            Some(name) => Err(error!("the runtime's graph has no place for the smoothing of {name}")),
            None => Ok(all),
        }
    }

    /// Each weight that `recipe` has quantized, with its first use there.
    pub fn solved<'r>(&self, recipe: &'r FinalRecipe) -> HashMap<WeightId, (&'r QuantizedUnit, &'r QuantizedWeight)> {
        let ids: HashMap<_, _> =
            self.network.units.iter().filter_map(|unit| Some((&unit.name, unit.weight_id?))).collect();
        let entry =
            |weight: &'r QuantizedWeight| Some((*ids.get(&weight.name)?, (&recipe.units[weight.uses[0]], weight)));
        recipe.weights.iter().filter_map(entry).collect()
    }
}

/// Whether its scales have the bits to take any factor with little loss.
fn can_be_rescaled(format: Format) -> bool {
    match format.scale {
        ScaleKind::Blocks(kind) => !kind.has_units_in_powers_of_two(),
        ScaleKind::Float(kind) => kind.bits() >= 16,
        _ => true,
    }
}

fn size_of_weight(unit: &Unit) -> usize {
    unit.weight().map_or(0, |(_, view)| view.len())
}

/// As the user knows it.
pub fn title_of(unit: &Unit) -> &str {
    unit.layer.as_ref().map_or(&unit.name, |layer| &layer.name)
}

/// Whether `stored` are the model's `numbers` less `shift`, but for the rounding to 16 bits.
pub fn is_same_vector(stored: &[f32], numbers: &[f32], shift: f32) -> bool {
    let is_same = |(stored, number): (&f32, &f32)| (stored + shift - number).abs() <= (stored.abs() + shift) / 256.0;
    stored.len() == numbers.len() && stored.iter().zip(numbers).all(is_same)
}

/// For a module that is converted, whose codes were solved for another runtime.
pub fn needs_float_model(target: Flag) -> Error {
    error!("{target} solves the weights for its own files, so it cannot convert a module")
        .help("quantize the float model for it")
}
