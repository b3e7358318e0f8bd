//! Ties the tensors of a GGUF file to the float model, and gives the model that the file is.

use std::collections::BTreeMap;

use super::container::{GgufFile, GgufTensor};
use crate::error::Result;
use crate::ir::Tensor;
use crate::model::Model;
use crate::model::units::WeightId;
use crate::rewrite::{StoredMatrix, StoredRows, substitute};
use crate::targets::fixed::{Catalogue, FixedGraph, Place};

/// The one name that we know. A file may hold a tied weight twice, and then this is the copy that is looked up in.
const TABLE: &str = "token_embd.weight";

/// For each tensor, the place of each of its matrices. It has none unless all were found.
pub fn places_of(file: &GgufFile, catalogue: &Catalogue) -> Vec<Vec<Place>> {
    let of_tensor = |tensor: &GgufTensor| {
        let mut places: Vec<Place> = Vec::new();
        for matrix in tensor.matrices() {
            places.push(catalogue.find(&matrix, places.last().map(|last| last.weight))?);
        }
        Some(places)
    };
    file.tensors.iter().map(|tensor| of_tensor(tensor).unwrap_or_default()).collect()
}

/// One matrix of the file.
struct Holder<'a> {
    is_table: bool,
    rows: StoredRows,
    channels: &'a [usize],
}

/// The float model with the matrices and the vectors of `file`, whose tensors lie at `places`.
pub fn as_it_runs(file: &GgufFile, places: &[Vec<Place>], graph: &FixedGraph) -> Result<Model> {
    let mut holders: BTreeMap<WeightId, Vec<Holder>> = BTreeMap::new();
    for (tensor, places) in file.tensors.iter().zip(places) {
        for (rows, Place { weight, channels }) in tensor.matrices().into_iter().zip(places) {
            holders.entry(*weight).or_default().push(Holder { is_table: tensor.name == TABLE, rows, channels });
        }
    }
    let (network, mut matrices) = (&graph.network, Vec::new());
    for (weight, mut holders) in holders {
        let (lookups, products) =
            network.weights[weight].uses.iter().partition(|&&unit| network.units[unit].is_embedding());
        for (uses, is_table) in [(lookups, true), (products, false)] {
            if Vec::is_empty(&uses) {
                continue;
            }
            holders.sort_by_key(|holder| holder.is_table == is_table);
            let parts = in_the_models_order(&holders, graph.catalogue.channels(weight));
            matrices.push(StoredMatrix { uses, parts });
        }
    }

    let mut vectors = Vec::new();
    for (vector, &tensor) in graph.inputs.iter().flat_map(|(input, tensors)| input.vectors.iter().zip(tensors)) {
        vectors.extend(file.tensors[tensor].vector(vector.numbers.len()).map(|numbers| (vector, numbers)));
    }
    let vectors = vectors.iter().flat_map(|(vector, numbers)| vector.uses.iter().map(|used| (used, &numbers[..])));
    substitute(&network.model, &network.units, &matrices, &vectors.collect::<Vec<_>>())
}

/// Each channel from the last of the `holders` that has it, or else from the model's `own`, in runs of one type.
fn in_the_models_order(holders: &[Holder], own: &StoredRows) -> Vec<StoredRows> {
    if let Some(last) = holders.last().filter(|last| last.channels.iter().copied().eq(0..own.count())) {
        return vec![last.rows.clone()];
    }
    let mut sources: Vec<_> = (0..own.count()).map(|channel| (own, channel)).collect();
    for Holder { rows, channels, .. } in holders {
        channels.iter().enumerate().for_each(|(row, &channel)| sources[channel] = (rows, row));
    }
    let type_of = |rows: &StoredRows| (rows.kind, rows.data.scalar());
    let joined = |run: &[(&StoredRows, usize)]| {
        let first = run[0].0;
        let rows: Vec<_> = run.iter().map(|&(rows, row)| rows.data.part(row..row + 1)).collect();
        let data = Tensor::stacked(&rows).reshaped(&[run.len(), first.data.shape()[1]]);
        StoredRows { kind: first.kind, data: data.parked(own.data.pager()) }
    };
    sources.chunk_by(|a, b| type_of(a.0) == type_of(b.0)).map(joined).collect()
}
