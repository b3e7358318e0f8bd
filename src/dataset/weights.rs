//! Finds, in a checkpoint, the values of the arguments that are weights.

use std::path::Path;

use rayon::prelude::*;

use super::arrays::open_checkpoint;
use super::{Array, Input, convert};
use crate::error::{Result, error};
use crate::ir::{Scalar, Tensor};
use crate::wording::list;

/// The position and the value of each input that the checkpoint at `path` names.
pub fn read_weights(path: &Path, inputs: &[Input]) -> Result<Vec<(usize, Tensor)>> {
    let arrays = open_checkpoint(path)?;
    let keys: Vec<_> = arrays.iter().map(|array| words_of(&array.name)).collect();
    let mut claims = Vec::new();
    for input in inputs {
        let found = key_for(input, &keys).map_err(|error| error.in_file(path.display()))?;
        claims.extend(found.map(|(distance, key)| (key, distance, input)));
    }
    // A key goes to the one argument that it fits best. The others have no weight here.
    claims.sort_by_key(|&(key, distance, _)| (key, distance));
    let mut matches = Vec::new();
    for rivals in claims.chunk_by(|a, b| a.0 == b.0) {
        let (key, distance, input) = rivals[0];
        if let Some((.., other)) = rivals.get(1).filter(|next| next.1 == distance) {
            let error = error!("`{}` could be the weight of {input} or of {other}", arrays[key].name.escape_debug());
            return Err(error.in_file(path.display()).help("key each weight by its argument's whole name"));
        }
        matches.push((input, &arrays[key]));
    }
    matches.sort_by_key(|(input, _)| input.position);
    if matches.is_empty() {
        return Err(error!("none of these keys names an argument of the model")
            .in_file(path.display())
            .note(format!("the keys are {}", list(arrays.iter().map(|array| &array.name))))
            .note(format!("the arguments are {}", list(inputs)))
            .help("key each weight by its argument's name, or as argN by its position"));
    }
    let loaded: Vec<_> = matches
        .into_par_iter()
        .map(|(input, array)| load(input, array).map_err(|error| error.in_file(array.path.display())))
        .collect();
    loaded.into_iter().collect()
}

/// `params['fc1']['kernel']`, `params/fc1/kernel` and `params.fc1.kernel` all have the same words.
fn words_of(name: &str) -> Vec<&str> {
    name.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty()).collect()
}

/// The key with the words of one of the input's names. Either may have a prefix that the other
/// lacks, such as `params` or `model`; the smallest difference wins, and comes first.
fn key_for(input: &Input, keys: &[Vec<&str>]) -> Result<Option<(usize, usize)>> {
    let names: Vec<_> = input.names.iter().map(|name| words_of(name)).collect();
    let mut found = Vec::new();
    for (position, key) in keys.iter().enumerate() {
        if let Some(distance) = names.iter().filter_map(|name| prefix_length(key, name)).min() {
            found.push((distance, position));
        }
    }
    found.sort_unstable();
    match found[..] {
        [(best, first), (next, second), ..] if best == next => {
            Err(error!("both `{}` and `{}` could hold {input}", keys[first].join("."), keys[second].join("."))
                .help("keep one checkpoint in the folder, or name its file"))
        }
        _ => Ok(found.first().copied()),
    }
}

/// How many words one of the two has in front of the other, if they differ in nothing else.
fn prefix_length(key: &[&str], name: &[&str]) -> Option<usize> {
    // A lone `bias` is the end of too many names.
    let ends_name = name.ends_with(key) && (key.len() > 1 || key.len() == 1 && name.len() <= 2);
    let ends_key = key.ends_with(name) && name.len() > 1;
    (ends_name || ends_key).then(|| key.len().abs_diff(name.len()))
}

fn load(input: &Input, array: &Array) -> Result<(usize, Tensor)> {
    let (key, stored) = (array.name.escape_debug(), array.scalar()?);
    let scalar = match input.ty.scalar() {
        Some(scalar) if input.accepts(&array.shape) => scalar,
        Some(_) => {
            return Err(error!("`{key}` is {}, but argument {input} is {}", array.ty()?, input.ty)
                .help("pass the checkpoint that the model was exported from"));
        }
        // A TensorFlow variable's handle has neither the shape nor the type of its value.
        None if stored == Scalar::F64 => Scalar::F32,
        None => stored,
    };
    let weight = convert(array.read()?, scalar).map_err(|error| error.note(format!("in `{key}`")))?;
    Ok((input.position, weight))
}
