//! Finds each unit's weight in a checkpoint, which gives the weight its origin and the layer its name.

use std::collections::HashMap;

use rayon::prelude::*;

use super::{Layer, Origin, Unit, WeightRecord, layer};
use crate::ir::{Function, Index, Scalar, Tensor, Value};
use crate::model::Constants;

/// Records the origins of the weights that come from the `bound` tensors, which have taken the place of arguments.
pub fn trace_bound_weights(function: &mut Function, units: &[Unit], bound: &[(String, Tensor)]) {
    let index = Index::new(function);
    let origin_of = |unit: &Unit| {
        let of_constant = |constant: &Tensor| {
            let place = |tensor: &Tensor| (tensor.address(), tensor.len());
            let (key, offset) = match bound.iter().find(|(_, tensor)| place(tensor) == place(constant)) {
                Some((key, _)) => (key, 0),
                // Whether a layer's part shares the memory of its stack depends on the budget, so its values tell.
                None if unit.is_layer_of_loop() => {
                    bound.iter().find_map(|(key, stack)| Some((key, offset_in_stack(stack, constant)?)))?
                }
                None => return None,
            };
            Some(Origin::contiguous(key, offset, constant.shape()))
        };
        Some((unit.result, Origin::trace(&index, unit.weight()?.1, of_constant)?))
    };
    let origins = units.iter().filter_map(origin_of).collect();
    record_origins(function, origins);
}

/// The first element of the part of `stack` that has the values of `layer`.
fn offset_in_stack(stack: &Tensor, layer: &Tensor) -> Option<usize> {
    /// So many elements rule out nearly every other part.
    const PREVIEW: usize = 64;
    let length = layer.len();
    if !stack.scalar().is_float() || !stack.len().is_multiple_of(length) {
        return None;
    }
    let [stack, layer] = [stack, layer].map(|tensor| tensor.clone().reshaped(&[tensor.len()]));
    let agrees =
        |offset: usize, count: usize| stack.part(offset..offset + count).to_f32() == layer.part(0..count).to_f32();
    (0..stack.len()).step_by(length).find(|&offset| agrees(offset, length.min(PREVIEW)) && agrees(offset, length))
}

/// Names the units whose weights have the values of a tensor of `checkpoint`, and records their origins. Returns how
/// many there are.
pub fn name_from_checkpoint(function: &mut Function, units: &mut [Unit], checkpoint: &[(String, Tensor)]) -> usize {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let mut candidates_by_type: HashMap<Scalar, HashMap<Digest, Vec<Candidate>>> = HashMap::new();
    let mut uses: HashMap<Digest, usize> = HashMap::new();
    let has_loops = units.iter().any(Unit::is_layer_of_loop);
    let (mut named, mut origins) = (0, HashMap::new());
    for unit in units.iter_mut() {
        let Some((_, view)) = unit.weight() else { continue };
        let Some(weight) = constants.origin(view.value) else { continue };
        let by_digest = candidates_by_type
            .entry(weight.scalar())
            .or_insert_with(|| candidates_by_digest(checkpoint, weight.scalar(), has_loops));
        let digest = digest(weight);
        let Some(candidates) = by_digest.get(&digest) else { continue };
        // Tied tensors have several keys. The table takes the one that sounds like a table.
        let count = uses.entry(digest).or_default();
        let candidate = &candidates[(*count).min(candidates.len() - 1)];
        *count += 1;
        let origin = Origin::trace(&index, view, |constant| candidate.origin_of(constant));
        origins.extend(origin.map(|origin| (unit.result, origin)));

        let key = candidate.key;
        let name = [".weight", ".kernel", "/kernel"].iter().find_map(|suffix| key.strip_suffix(suffix)).unwrap_or(key);
        unit.layer = Some(Layer { name: name.to_owned(), written: key.to_owned() });
        named += 1;
    }
    layer::name_weightless_units(units);
    record_origins(function, origins);
    named
}

fn record_origins(function: &mut Function, mut origins: HashMap<Value, Origin>) {
    function.body_mut().walk_mut(&mut |op| {
        if let Some(origin) = op.results.first().and_then(|result| origins.remove(result)) {
            WeightRecord::edit(op, |record| record.origin = Some(origin));
        }
    });
}

/// A tensor of the checkpoint, or one layer's part of a stack.
struct Candidate<'a> {
    key: &'a str,
    values: Tensor,
    /// Where the values start in the tensor.
    offset: usize,
}

impl Candidate<'_> {
    /// Finds the transpose that the exporter has applied to make `constant`.
    fn origin_of(&self, constant: &Tensor) -> Option<Origin> {
        /// A kernel in three dimensions has so many.
        const MOST_AXES: usize = 5;
        let shape: Vec<_> = self.values.shape().iter().copied().filter(|&size| size > 1).collect();
        if shape.len() > MOST_AXES {
            return None;
        }
        let (values, whole) = (rounded(&self.values, constant.scalar()), Origin::contiguous(self.key, 0, &shape));
        let orders = permutations(shape.len());
        let mut views = orders.iter().filter_map(|order| whole.transposed(order).reshaped(constant.shape()));
        let found = views.find(|view| view.read(&values) == *constant)?;
        Some(Origin { offset: self.offset, ..found })
    }
}

/// The identity comes first.
fn permutations(rank: usize) -> Vec<Vec<usize>> {
    let Some(last) = rank.checked_sub(1) else { return vec![Vec::new()] };
    let mut all = Vec::new();
    for shorter in permutations(last) {
        all.extend((0..rank).rev().map(|place| [&shorter[..place], &[last], &shorter[place..]].concat()));
    }
    all
}

/// The number of elements, and a hash that ignores their order, since exporters transpose.
type Digest = (usize, u64);

fn candidates_by_digest(
    checkpoint: &[(String, Tensor)],
    scalar: Scalar,
    has_loops: bool,
) -> HashMap<Digest, Vec<Candidate<'_>>> {
    let mut by_digest: HashMap<Digest, Vec<Candidate>> = HashMap::new();
    for (key, tensor) in checkpoint.iter().filter(|(_, tensor)| tensor.scalar().is_float()) {
        let mut add = |values: Tensor, offset| {
            by_digest.entry(digest(&rounded(&values, scalar))).or_default().push(Candidate { key, values, offset });
        };
        add(tensor.clone(), 0);
        // The layers of a loop each read one part of a stack.
        let parts = if has_loops && tensor.shape().len() > 2 { tensor.shape()[0] } else { 0 };
        for part in 0..parts {
            add(tensor.part(part..part + 1), part * tensor.len() / parts);
        }
    }
    for candidates in by_digest.values_mut() {
        candidates.sort_by_key(|candidate| (candidate.key.contains("head"), candidate.key));
    }
    by_digest
}

fn rounded(tensor: &Tensor, scalar: Scalar) -> Tensor {
    if tensor.scalar() == scalar {
        return tensor.clone();
    }
    Tensor::from_f32(scalar, tensor.shape(), tensor.to_f32().into_owned())
}

fn digest(tensor: &Tensor) -> Digest {
    let hash = |value: &f32| xxhash_rust::xxh3::xxh3_64(&value.to_le_bytes());
    (tensor.len(), tensor.to_f32().par_iter().map(hash).reduce(|| 0, u64::wrapping_add))
}
