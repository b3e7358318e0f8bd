//! The float model's Hugging Face folder, and what becomes of it once the weights are solved.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ndarray::Axis;
use serde_json::{Map, Value, json};

use super::folder::{self, CONFIG};
use super::scheme::{Scheme, global_scale};
use super::shards::{self, Stored, layer_of};
use crate::data::read_text;
use crate::error::{Result, error};
use crate::ir::{FloatKind, Scalar, Tensor};
use crate::model::units::WeightId;
use crate::rewrite::recipe::{EncodedMatrix, Label};
use crate::rewrite::{QuantizedModel, StoredRows};
use crate::solve::{QuantizedMatrix, WeightGrid};
use crate::targets::NamedFile;
use crate::targets::fixed::{FixedGraph, Likeness, Place, is_same_vector};
use crate::transform::Network;
use crate::wording::printable;

/// A norm may store its gain less one.
const SHIFTS: [f32; 2] = [0.0, 1.0];

pub struct Template {
    pub graph: FixedGraph,
    /// That of the layers' weights.
    pub floats: FloatKind,
    config: Map<String, Value>,
    companions: Vec<NamedFile>,
    tensors: Vec<Stored>,
    /// By tensor.
    places: Vec<Option<Place>>,
}

/// Those that have one scheme.
pub struct Layers<'a> {
    pub scheme: Scheme,
    pub names: Vec<&'a str>,
    pub has_experts: bool,
}

impl Template {
    pub fn open(folder: &Path, network: &Network) -> Result<Self> {
        let config_file = folder.join(CONFIG);
        let config: Map<_, _> = serde_json::from_str(&read_text(&config_file.clone().into())?)
            .map_err(|cause| error!("this is not a model's config: {cause}").in_file(config_file.display()))?;
        if config.get("quantization_config").is_some_and(|settings| !settings.is_null()) {
            let error = error!("the checkpoint is quantized already").in_file(folder.display());
            return Err(error.help("start from the float model that it was made from"));
        }
        let (tensors, companions) = (shards::read(folder)?, folder::companions_in(folder)?);
        let (graph, places) = bind(&tensors, network).map_err(|error| error.in_file(folder.display()))?;
        let first =
            tensors.iter().zip(&places).find_map(|(tensor, place)| tensor.float_type().filter(|_| place.is_some()));
        Ok(Self { graph, floats: first.unwrap_or(FloatKind::F32), config, companions, tensors, places })
    }

    /// The files of the folder with the weights of `model`, and its layers by their schemes.
    pub fn filled(&self, model: &QuantizedModel) -> Result<(Vec<NamedFile>, Vec<Layers<'_>>)> {
        let recipe = model.recipe()?;
        let (solved, factors) = (self.graph.solved(recipe), self.graph.factors(recipe)?);
        let (mut tensors, mut schemes, mut ignored) = (Vec::new(), Vec::<Layers>::new(), Vec::new());
        let largest_scales: HashMap<_, _> =
            solved.iter().map(|(&id, (_, weight))| (id, weight.largest_scale())).collect();
        let mut current: Option<(WeightId, EncodedMatrix)> = None;
        for (number, (tensor, place)) in self.tensors.iter().zip(&self.places).enumerate() {
            let layer = layer_of(&tensor.key);
            let Some((place, &(unit, weight))) =
                place.as_ref().and_then(|place| Some((place, solved.get(&place.weight)?)))
            else {
                ignored.extend(is_matrix_of_layer(tensor).then_some(layer));
                tensors.push(match factors.vectors.get(&number) {
                    Some([original, scaled]) => with_vector(tensor, original, scaled),
                    // The result may outlive the checkpoint.
                    None => Stored { bytes: tensor.bytes.detached(), ..tensor.clone() },
                });
                continue;
            };
            let has_activations =
                matches!(unit.label, Some(Label::Quantized { preset, .. }) if preset.bits().1.is_some());
            let scheme = Scheme { weights: weight.format, has_activations };
            match schemes.iter_mut().find(|layers| layers.scheme == scheme) {
                Some(layers) => {
                    layers.names.push(layer);
                    layers.has_experts |= unit.picks_experts;
                }
                None => schemes.push(Layers { scheme, names: vec![layer], has_experts: unit.picks_experts }),
            }
            // A stack of experts serves many tensors.
            let kept = current.take().filter(|(id, _)| *id == place.weight);
            let (_, matrix) = current.insert(kept.unwrap_or_else(|| (place.weight, weight.matrix())));
            let part = channels_of(matrix, &place.channels, factors.weights.get(&place.weight));
            // vLLM keeps one global scale for the layers that it fuses.
            let bond = self.graph.bonds.iter().find(|bond| bond.contains(&place.weight)).into_iter().flatten();
            let largest = bond.filter_map(|weight| largest_scales.get(weight)).fold(0.0, |all: f64, &own| all.max(own));
            let parked = |stored: Stored| Stored { bytes: stored.bytes.parked(matrix.codes.pager()), ..stored };
            tensors.extend(scheme.tensors(layer, &part, self.floats, global_scale(largest)).into_iter().map(parked));
        }
        // Transformers takes the first scheme to be that of the experts.
        schemes.sort_by_key(|layers| !layers.has_experts);
        let mut files = shards::write(&tensors);
        files.extend(self.companions.iter().cloned());
        folder::add_config(self.config_for(&schemes, ignored), &mut files);
        Ok((files, schemes))
    }

    fn config_for(&self, schemes: &[Layers], mut ignored: Vec<&str>) -> Value {
        // A tied head has no tensor.
        ignored.push("lm_head");
        ignored.sort_unstable();
        ignored.dedup();
        let (groups, format) = match schemes {
            [] => return self.config.clone().into(),
            [only] => (vec![only.scheme.group(&["Linear"])], only.scheme.format_name()),
            _ => (schemes.iter().map(|layers| layers.scheme.group(&layers.names)).collect(), "mixed-precision"),
        };
        let groups: BTreeMap<_, _> =
            groups.into_iter().enumerate().map(|(number, group)| (format!("group_{number}"), group)).collect();
        let mut config = Value::from(self.config.clone());
        config["quantization_config"] = json!({
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": format,
            "config_groups": groups,
            "ignore": ignored,
        });
        config
    }
}

fn is_matrix_of_layer(tensor: &Stored) -> bool {
    tensor.shape.len() == 2 && tensor.key.ends_with(".weight")
}

fn shift_of(tensor: &Stored, numbers: &[f32]) -> Option<f32> {
    let stored = tensor.floats(1).filter(|stored| stored.len() == numbers.len())?;
    SHIFTS.into_iter().find(|&shift| is_same_vector(&stored.to_f32(), numbers, shift))
}

fn with_vector(tensor: &Stored, original: &[f32], scaled: &[f32]) -> Stored {
    let (shift, kind) = (shift_of(tensor, original).unwrap_or(0.0), tensor.float_type().unwrap_or(FloatKind::F32));
    let numbers = scaled.iter().map(|number| number - shift).collect();
    Stored::of_floats(tensor.key.clone(), Tensor::from_f32(Scalar::Float(kind), &tensor.shape, numbers))
}

/// These `channels` of `matrix`, each times its factor.
fn channels_of(matrix: &EncodedMatrix, channels: &[usize], factors: Option<&Vec<f32>>) -> QuantizedMatrix {
    let (first, last) = (channels.iter().min().unwrap_or(&0), channels.iter().max().unwrap_or(&0));
    let (span, within) =
        (matrix.columns(*first..last + 1), Vec::from_iter(channels.iter().map(|channel| channel - first)));
    let mut parameters = span.grid.parameters.select(Axis(1), &within);
    for ((_, column), grid) in parameters.indexed_iter_mut() {
        grid.scale *= factors.map_or(1.0, |factors| factors[channels[column]].into());
    }
    QuantizedMatrix { grid: WeightGrid { parameters, ..span.grid }, codes: span.codes.select(Axis(1), &within), ..span }
}

/// Only the weights of linear layers can be replaced, and those only whole.
fn bind(tensors: &[Stored], network: &Network) -> Result<(FixedGraph, Vec<Option<Place>>)> {
    let mut graph =
        FixedGraph::new(network, tensors.len(), |tensor, numbers| shift_of(&tensors[tensor], numbers).is_some())?;
    let (mut places, mut covered) = (Vec::<Option<Place>>::new(), BTreeMap::<WeightId, usize>::new());
    for tensor in tensors {
        let rows = tensor.floats(2).filter(|_| is_matrix_of_layer(tensor)).map(|data| StoredRows { kind: None, data });
        let hint = places.iter().rev().flatten().next().map(|last| last.weight);
        let place = rows.as_ref().and_then(|rows| graph.catalogue.find(rows, hint));
        if let Some((rows, place)) = rows.as_ref().zip(place.as_ref()) {
            if graph.catalogue.likeness(rows, place) != Likeness::Equal {
                return Err(error!(
                    "this is another model, or another revision: `{}` has other values",
                    printable(&tensor.key)
                ));
            }
            *covered.entry(place.weight).or_default() += rows.count();
        }
        places.push(place);
    }

    let mut fused: BTreeMap<_, Vec<WeightId>> = BTreeMap::new();
    for weight in places.iter().flatten().map(|place| place.weight) {
        let unit = graph.first_use(weight);
        let is_plain = !(unit.is_embedding() || unit.is_tied || unit.is_router || graph.is_head(weight));
        if is_plain && covered[&weight] == graph.catalogue.channels(weight).count() {
            // vLLM fuses the layers that read one input, and a layer's experts. Transformers has one scheme for all experts.
            fused.entry(unit.experts.is_none().then_some(unit.operands[0].value)).or_default().push(weight);
        }
    }
    fused.into_values().for_each(|weights| graph.bind(weights));
    if graph.bonds.is_empty() {
        return Err(error!("none of its tensors is the weight of one of the model's linear layers")
            .help("name the model's own folder; layers that store their weights transposed, as GPT-2's do, have no such format"));
    }
    graph.check_has_its_norms()?;
    Ok((graph, places))
}
