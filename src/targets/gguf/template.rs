//! The float file of llama.cpp's converter, and what becomes of it once the weights are solved.

use std::collections::BTreeMap;
use std::path::Path;

use gguf_rs_lib::format::MetadataValue;

use super::binding::{as_it_runs, places_of};
use super::container::{GgufFile, GgufTensor};
use super::smoothed::Smoothed;
use crate::error::{Result, error};
use crate::ir::{BlockType, FloatKind, Tensor};
use crate::model::Model;
use crate::model::units::ScalableInput;
use crate::rewrite::QuantizedModel;
use crate::targets::fixed::{FixedGraph, Likeness, Place, is_same_vector};
use crate::transform::Network;
use crate::wording::printable;

const ADVICE: &str = "make the template from this very model, with `convert_hf_to_gguf.py --outtype bf16`";

pub struct Template {
    pub graph: FixedGraph,
    file: GgufFile,
    /// By tensor. Empty for one that has not been matched.
    places: Vec<Vec<Place>>,
}

impl Template {
    pub fn open(path: &Path, network: &Network) -> Result<Self> {
        let file = GgufFile::open(path)?;
        Self::bind(file, network).map_err(|error| error.in_file(path.display()).help(ADVICE))
    }

    fn bind(file: GgufFile, network: &Network) -> Result<Self> {
        let holds = |tensor: usize, numbers: &[f32]| {
            file.tensors[tensor].vector(numbers.len()).is_some_and(|stored| is_same_vector(&stored, numbers, 0.0))
        };
        let mut graph = FixedGraph::new(network, file.tensors.len(), holds)?;
        let mut places = places_of(&file, &graph.catalogue);
        graph.check_is_own(places.iter().flatten().map(|place| place.weight))?;

        // Beside halves, the converter keeps in `f32` what llama.cpp may take in no other type.
        let has_halves =
            file.tensors.iter().any(|tensor| tensor.float_type().is_some_and(|kind| kind != FloatKind::F32));
        let mut kept = Vec::new();
        for (tensor, places) in file.tensors.iter().zip(&mut places) {
            let is_float = tensor.float_type().is_some();
            for (rows, place) in tensor.matrices().iter().zip(places.clone()).filter(|_| is_float) {
                match graph.catalogue.likeness(rows, &place) {
                    Likeness::Equal => {}
                    Likeness::Scaled => kept.extend(places.drain(..).map(|place| place.weight)),
                    Likeness::Altered => {
                        let name = printable(&tensor.name);
                        return Err(error!("this is another model, or another revision: `{name}` has other values"));
                    }
                }
            }
            if !is_float || (has_halves && tensor.float_type() == Some(FloatKind::F32)) {
                kept.extend(places.iter().map(|place| place.weight));
            }
            graph.bind(places.iter().map(|place| place.weight));
        }
        graph.bonds.retain(|bond| !bond.iter().any(|weight| kept.contains(weight)));
        if graph.bonds.is_empty() {
            return Err(error!("this file is quantized already, and a template must hold floats"));
        }
        graph.check_has_its_norms()?;
        let mut template = Self { graph, file, places };
        // An unmatched matrix may be a part of a weight, transposed or reordered, and would then miss its factors.
        let sizes: Vec<_> = template.unmatched().flat_map(|tensor| tensor.sizes.clone()).collect();
        let width =
            |input: &ScalableInput| network.units[input.readers[0][0]].weight().map_or(0, |(_, view)| view.rows());
        template.graph.inputs.retain(|(input, _)| !sizes.contains(&(width(input) as u64)));
        Ok(template)
    }

    /// The matrices that the model's graph has no weight for.
    pub fn unmatched(&self) -> impl Iterator<Item = &GgufTensor> {
        let tensors = self.file.tensors.iter().zip(&self.places);
        let is_large = |tensor: &GgufTensor| tensor.sizes.iter().filter(|&&size| size >= 32).count() > 1;
        tensors.filter(move |(tensor, places)| places.is_empty() && is_large(tensor)).map(|(tensor, _)| tensor)
    }

    /// The template with the weights of `model`.
    pub fn filled(&self, model: &QuantizedModel) -> Result<GgufFile> {
        let recipe = model.recipe()?;
        let (solved, factors) = (self.graph.solved(recipe), self.graph.factors(recipe)?);
        let (mut file, mut smoothed) = (self.file.clone(), Smoothed::default());
        for (number, (tensor, places)) in file.tensors.iter_mut().zip(&self.places).enumerate() {
            let kind = places.first().and_then(|place| solved.get(&place.weight)?.1.format.block_type());
            if let Some([original, scaled]) = factors.vectors.get(&number) {
                smoothed.add(&tensor.name, original);
                *tensor = tensor.with_vector(scaled.clone());
            } else if let Some(kind) = kind {
                let mut parts = Vec::new();
                for Place { weight, channels } in places {
                    let of_kind = solved.get(weight).filter(|(_, solved)| solved.format.block_type() == Some(kind));
                    let (_, solved) =
                        of_kind.ok_or_else(|| error!("the parts of `{}` have several types", tensor.name))?;
                    let factors = factors.weights.get(weight).map(|factors| &factors[..]);
                    parts.push(Part { blocks: solved.matrix().codes, channels, factors });
                }
                (tensor.type_id, tensor.bytes) = (kind.id(), joined(kind, &parts));
            } else {
                // The result may outlive the template.
                tensor.bytes = tensor.bytes.detached();
            }
        }
        if !factors.vectors.is_empty() || !factors.weights.is_empty() {
            smoothed.record_in(&mut file.metadata)?;
        }
        if let Some(file_type) = file_type(&file) {
            file.metadata.set("general.file_type", MetadataValue::U32(file_type));
        }
        file.metadata.set("general.quantization_version", MetadataValue::U32(2));
        Ok(file)
    }

    pub fn as_it_runs(&self, file: &GgufFile) -> Result<Model> {
        as_it_runs(file, &self.places, &self.graph)
    }
}

/// What one weight gives to a tensor of the file.
struct Part<'a> {
    /// With a row for each of the weight's channels.
    blocks: Tensor,
    channels: &'a [usize],
    factors: Option<&'a [f32]>,
}

/// Most tensors are one whole weight as it was solved, and need no copy.
fn joined(kind: BlockType, parts: &[Part]) -> Tensor {
    if let [Part { blocks, channels, factors: None }] = parts
        && channels.iter().copied().eq(0..blocks.shape()[0])
    {
        return blocks.clone().reshaped(&[blocks.len()]);
    }
    let mut bytes = Vec::<i8>::new();
    for Part { blocks, channels, factors } in parts {
        for &channel in *channels {
            let first = bytes.len();
            bytes.extend_from_slice(blocks.part(channel..channel + 1).data());
            if let Some(factors) = factors {
                kind.rescale(bytemuck::cast_slice_mut(&mut bytes[first..]), factors[channel]);
            }
        }
    }
    Tensor::new(&[bytes.len()], bytes).parked(parts[0].blocks.pager())
}

/// What llama.cpp shows as the file's type: its plainest mix around the type that most weights have.
fn file_type(file: &GgufFile) -> Option<u32> {
    let mut counts: BTreeMap<BlockType, u64> = BTreeMap::new();
    for tensor in &file.tensors {
        if let Some(kind) = tensor.block_type() {
            *counts.entry(kind).or_default() += tensor.sizes.iter().product::<u64>();
        }
    }
    Some(match counts.into_iter().max_by_key(|&(_, count)| count)?.0 {
        BlockType::Q4_0 => 2,
        BlockType::Q4_1 => 3,
        BlockType::Q8_0 => 7,
        BlockType::Q5_0 => 8,
        BlockType::Q5_1 => 9,
        BlockType::Q2K => 10,
        BlockType::Q3K => 11,
        BlockType::Q4K => 14,
        BlockType::Q5K => 16,
        BlockType::Q6K => 18,
        BlockType::Iq4Nl => 25,
        BlockType::Iq4Xs => 30,
        BlockType::Mxfp4 => 38,
    })
}
