//! Any tool's GGUF file of a model, for `compare`.

use std::path::Path;

use super::binding::{as_it_runs, places_of};
use super::container::GgufFile;
use super::smoothed::Smoothed;
use crate::error::{Error, Result, error};
use crate::model::Model;
use crate::targets::fixed::{FixedGraph, is_same_vector};
use crate::transform::Network;
use crate::wording::{list, printable};

pub struct ReadModel {
    /// The float model, with the file's tensors in the place of its own.
    pub model: Model,
    pub file_bytes: u64,
    /// Factors have moved between its layers, so that no single one computes what the float model's does.
    pub is_smoothed: bool,
    pub warnings: Vec<String>,
}

pub fn read_model(path: &Path, float: &Network) -> Result<ReadModel> {
    let file = GgufFile::open(path)?;
    let file_bytes = path.metadata().map_err(|cause| Error::io("read", path, &cause))?.len();
    bind(&file, file_bytes, float).map_err(|error| error.in_file(path.display()))
}

/// All that is done with a file from elsewhere, for the fuzzer.
#[cfg(any(test, fuzzing))]
pub fn exercise(bytes: &[u8], float: &Network) -> Result<()> {
    let bytes_at = |offset: usize, length: usize| {
        let part = bytes.get(offset..offset.checked_add(length)?)?;
        Some(crate::ir::Tensor::new(&[length], bytemuck::cast_slice::<u8, i8>(part).to_vec()))
    };
    let file = GgufFile::read(bytes, bytes_at)?;
    for rows in file.tensors.iter().flat_map(|tensor| tensor.matrices()) {
        rows.row(rows.count() - 1);
    }
    file.pieces()?;
    bind(&file, 0, float).map(drop)
}

fn bind(file: &GgufFile, file_bytes: u64, float: &Network) -> Result<ReadModel> {
    if let Some(tensor) = file.tensors.iter().find(|tensor| tensor.sizes.len() > 1 && tensor.rows().is_none()) {
        let (name, kind) = (printable(&tensor.name), tensor.type_name());
        return Err(error!("`{name}` has the type {kind}, which we cannot decode")
            .help("judge this file with `llama-perplexity --kl-divergence`"));
    }
    let smoothed = Smoothed::recorded_in(&file.metadata);
    let was = |tensor: usize, numbers: &[f32]| {
        smoothed.as_ref().is_some_and(|all| all.has(&file.tensors[tensor].name, numbers))
    };
    let holds = |tensor: usize, numbers: &[f32]| {
        let stored = file.tensors[tensor].vector(numbers.len());
        stored.is_some_and(|stored| is_same_vector(&stored, numbers, 0.0) || was(tensor, numbers))
    };
    let graph = FixedGraph::new(float, file.tensors.len(), holds)?;
    let places = places_of(file, &graph.catalogue);
    let advice = "compare a file with the model that it was made from";
    graph.check_is_own(places.iter().flatten().map(|place| place.weight)).map_err(|error| error.help(advice))?;
    graph.check_has_its_norms().map_err(|error| error.help(advice))?;

    let mut warnings = Vec::new();
    let strays =
        file.tensors.iter().zip(&places).filter(|(tensor, places)| tensor.block_type().is_some() && places.is_empty());
    let strays: Vec<_> = strays.map(|(tensor, _)| &tensor.name).collect();
    if !strays.is_empty() {
        warnings
            .push(format!("{}: not found among the model's weights, so what they lose is not counted", list(strays)));
    }
    Ok(ReadModel { model: as_it_runs(file, &places, &graph)?, file_bytes, is_smoothed: smoothed.is_some(), warnings })
}
