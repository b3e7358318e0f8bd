//! Finds, in a checkpoint, the values of the arguments that are weights.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::arrays::open_checkpoint;
use super::{Array, convert};
use crate::budget::Budget;
use crate::error::{Result, error};
use crate::ir::{Mapped, Pager, Scalar, Tensor};
use crate::model::Input;
use crate::options::InputFile;
use crate::wording::list;

/// Gives all functions that read a weight the same memory. It holds what it has read until it is dropped.
pub struct Checkpoint {
    path: PathBuf,
    arrays: Vec<Array>,
    /// Only for one that is too large to hold in memory.
    pager: Option<Arc<Pager>>,
    /// Those of its files that could be mapped.
    files: HashMap<Arc<Path>, Mapped>,
    /// By the position of the array, and the type that was asked for.
    loaded: HashMap<(usize, Scalar), Tensor>,
}

impl Checkpoint {
    pub fn open(checkpoint: &InputFile, budget: Budget) -> Result<Self> {
        let arrays = open_checkpoint(checkpoint)?;
        let elements = arrays.iter().map(Array::len).fold(0, usize::saturating_add);
        let pager = (elements > budget.whole_model_bytes() / size_of::<f32>()).then(|| Pager::new(budget));
        let mut files = HashMap::new();
        for array in &arrays {
            if let Some(pager) = pager.as_ref().filter(|_| !files.contains_key(&array.path))
                && let Some(Ok(mapped)) = array.file().map(|file| pager.map(&file))
            {
                files.insert(array.path.clone(), mapped);
            }
        }
        Ok(Self { path: checkpoint.name().to_owned(), arrays, pager, files, loaded: HashMap::new() })
    }

    /// False for a function that takes no weight from here, which [`Self::weights_for`] refuses.
    pub fn names_any(&self, inputs: &[Input]) -> Result<bool> {
        Ok(!self.matches(inputs)?.is_empty())
    }

    /// The position and the value of each input that the checkpoint names. A mapped matrix of half floats is not
    /// widened for an `f32` input: `Function::bind_arguments` adds that conversion.
    pub fn weights_for(&mut self, inputs: &[Input]) -> Result<Vec<(usize, Tensor)>> {
        let matches = self.matches(inputs)?;
        if matches.is_empty() {
            return Err(error!("none of these keys names an argument of the model")
                .in_file(self.path.display())
                .note(format!("the keys are {}", list(self.arrays.iter().map(|array| &array.name))))
                .note(format!("the arguments are {}", list(inputs)))
                .help("key each weight by its argument's name, or as argN by its position"));
        }
        let load = |&(input, key): &(&Input, usize)| {
            self.load(input, key).map_err(|error| error.in_file(self.arrays[key].path.display()))
        };
        let loaded: Vec<_> = matches.par_iter().map(load).collect();

        let mut weights = Vec::new();
        for ((input, key), loaded) in matches.into_iter().zip(loaded) {
            let (scalar, weight) = loaded?;
            self.loaded.insert((key, scalar), weight.clone());
            weights.push((input.position, weight));
        }
        Ok(weights)
    }

    /// What the weights that it has left as half floats would gain by being widened.
    pub fn bytes_not_widened(&self) -> u64 {
        let lacking = self.loaded.iter().map(|((_, scalar), own)| own.len() * (scalar.bytes() - own.scalar().bytes()));
        lacking.sum::<usize>() as u64
    }

    /// The weights that it has given out, in the order of their keys.
    pub fn into_loaded(self) -> Vec<(String, Tensor)> {
        let named = self.loaded.into_iter().map(|((array, _), tensor)| (self.arrays[array].name.clone(), tensor));
        let mut weights: Vec<_> = named.collect();
        weights.sort_by(|a, b| a.0.cmp(&b.0));
        weights
    }

    /// The inputs that have a weight here, in their order, each with the position of its array.
    fn matches<'a>(&self, inputs: &'a [Input]) -> Result<Vec<(&'a Input, usize)>> {
        let keys: Vec<_> = self.arrays.iter().map(|array| words_of(&array.name)).collect();
        let mut claims = Vec::new();
        for input in inputs {
            let found = key_for(input, &keys).map_err(|error| error.in_file(self.path.display()))?;
            claims.extend(found.map(|(distance, key)| (key, distance, input)));
        }
        // A key goes to the one argument that it fits best. The others have no weight here.
        claims.sort_by_key(|&(key, distance, _)| (key, distance));
        let mut matches = Vec::new();
        for rivals in claims.chunk_by(|a, b| a.0 == b.0) {
            let (key, distance, input) = rivals[0];
            if let Some((.., other)) = rivals.get(1).filter(|next| next.1 == distance) {
                let name = self.arrays[key].name.escape_debug();
                let error = error!("`{name}` could be the weight of {input} or of {other}");
                return Err(error.in_file(self.path.display()).help("key each weight by its argument's whole name"));
            }
            matches.push((input, key));
        }
        matches.sort_by_key(|(input, _)| input.position);
        Ok(matches)
    }

    /// The type that `input` asks for, and its value.
    fn load(&self, input: &Input, key: usize) -> Result<(Scalar, Tensor)> {
        let array = &self.arrays[key];
        let scalar = scalar_for(input, array)?;
        self.check_needs_no_scale(array, scalar)?;
        if let Some(known) = self.loaded.get(&(key, scalar)) {
            return Ok((scalar, known.clone()));
        }
        let stored = self.stored(array)?;
        if stored.is_mapped_half() && scalar == Scalar::F32 && stored.shape().len() > 1 {
            return Ok((scalar, stored));
        }
        let weight =
            convert(stored, scalar).map_err(|error| error.note(format!("in `{}`", array.name.escape_debug())))?;
        Ok((scalar, weight.parked(self.pager.as_ref())))
    }

    /// The codes of a quantized checkpoint would convert to `wanted` as they are, and lack their scales.
    fn check_needs_no_scale(&self, array: &Array, wanted: Scalar) -> Result<()> {
        let stored = array.scalar()?;
        if stored.bits() > 8 || stored == wanted {
            return Ok(());
        }
        let layer = array.name.strip_suffix("weight").unwrap_or(&array.name);
        let is_scale = |other: &&Array| other.name.strip_prefix(layer).is_some_and(|rest| rest.contains("scale"));
        let Some(scale) = self.arrays.iter().find(is_scale) else { return Ok(()) };
        let (key, scale) = (array.name.escape_debug(), scale.name.escape_debug());
        Err(error!("this checkpoint is quantized already: `{key}` holds codes, and `{scale}` their scales")
            .help("pass the float checkpoint that it was made from"))
    }

    fn stored(&self, array: &Array) -> Result<Tensor> {
        let in_place = self.files.get(&array.path).and_then(|file| array.in_place(file));
        match (in_place, &self.pager) {
            (Some(tensor), Some(pager)) if pager.is_worth_mapping(tensor.bytes()) => Ok(tensor),
            (_, pager) => Ok(array.read()?.parked(pager.as_ref())),
        }
    }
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

fn scalar_for(input: &Input, array: &Array) -> Result<Scalar> {
    let (key, stored) = (array.name.escape_debug(), array.scalar()?);
    match input.ty.scalar() {
        Some(scalar) if input.accepts(&array.shape) => Ok(scalar),
        Some(_) => Err(error!("`{key}` is {}, but argument {input} is {}", array.ty()?, input.ty)
            .help("pass the checkpoint that the model was exported from")),
        // A TensorFlow variable's handle has neither the shape nor the type of its value.
        None if stored == Scalar::F64 => Ok(Scalar::F32),
        None => Ok(stored),
    }
}
