//! Recovers layer names by finding each unit's weight in a checkpoint.

use std::collections::HashMap;

use rayon::prelude::*;

use super::{Layer, Unit, layer};
use crate::ir::{Function, Index, Scalar, Tensor};
use crate::model::Constants;

/// Names the units whose weights `checkpoint` holds, and returns how many there are.
pub fn name_from_checkpoint(function: &Function, units: &mut [Unit], checkpoint: &[(String, Tensor)]) -> usize {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let mut names_by_type: HashMap<Scalar, HashMap<Digest, Vec<&str>>> = HashMap::new();
    let mut uses: HashMap<Digest, usize> = HashMap::new();
    let has_loops = units.iter().any(Unit::is_layer_of_loop);
    let mut named = 0;
    for unit in units.iter_mut() {
        let Some(weight) = unit.weight().and_then(|(_, view)| constants.origin(view.value)) else { continue };
        let names = names_by_type
            .entry(weight.scalar())
            .or_insert_with(|| names_by_digest(checkpoint, weight.scalar(), has_loops));
        let digest = digest(weight, weight.scalar());
        let Some(keys) = names.get(&digest) else { continue };
        // Tied tensors have several keys. The table takes the one that sounds like a table.
        let count = uses.entry(digest).or_default();
        let key = keys[(*count).min(keys.len() - 1)];
        *count += 1;
        let name = [".weight", ".kernel", "/kernel"].iter().find_map(|suffix| key.strip_suffix(suffix)).unwrap_or(key);
        unit.layer = Some(Layer { name: name.to_owned(), written: key.to_owned() });
        named += 1;
    }
    layer::name_weightless_units(units);
    named
}

/// The number of elements, and a hash that ignores their order, since exporters transpose.
type Digest = (usize, u64);

fn names_by_digest(checkpoint: &[(String, Tensor)], scalar: Scalar, has_loops: bool) -> HashMap<Digest, Vec<&str>> {
    let mut names: HashMap<Digest, Vec<&str>> = HashMap::new();
    for (key, tensor) in checkpoint.iter().filter(|(_, tensor)| tensor.scalar().is_float()) {
        names.entry(digest(tensor, scalar)).or_default().push(key);
        // The layers of a loop each read one part of a stack.
        let parts = if has_loops && tensor.shape().len() > 2 { tensor.shape()[0] } else { 0 };
        for part in 0..parts {
            names.entry(digest(&tensor.part(part..part + 1), scalar)).or_default().push(key);
        }
    }
    for keys in names.values_mut() {
        keys.sort_by_key(|key| (key.contains("head"), *key));
    }
    names
}

/// The digest of `tensor` once it is rounded to `scalar`.
fn digest(tensor: &Tensor, scalar: Scalar) -> Digest {
    let rounded = if tensor.scalar() == scalar {
        tensor.clone()
    } else {
        Tensor::from_f32(scalar, tensor.shape(), tensor.to_f32().into_owned())
    };
    let hash = |value: &f32| xxhash_rust::xxh3::xxh3_64(&value.to_le_bytes());
    (rounded.len(), rounded.to_f32().par_iter().map(hash).reduce(|| 0, u64::wrapping_add))
}
