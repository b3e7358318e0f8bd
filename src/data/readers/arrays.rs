//! Samples from files of arrays, split or regrouped to fit the model's batch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::cut::{Cut, Grouping, mismatch};
use super::{Reader, Source};
use crate::data::arrays::{NamedArrays, open_records};
use crate::data::binding::bind;
use crate::data::convert::{convert, is_convertible};
use crate::data::files::{extension_of, natural_key, stem_of};
use crate::data::labels::{Labels, is_label_name};
use crate::data::{Array, Sample, SampleKind, SampleOptions, open_arrays};
use crate::error::{Result, error};
use crate::ir::Tensor;
use crate::limits::check_size;
use crate::model::Input;
use crate::options::InputFile;

/// The arrays of one record, bound to the model's inputs.
struct Group {
    name: PathBuf,
    arrays: Vec<Array>,
    /// The array of each input.
    bound: Vec<usize>,
    cut: Cut,
    first_item: usize,
}

struct Arrays {
    inputs: Vec<Input>,
    groups: Vec<Group>,
}

pub fn open(files: &[InputFile], inputs: &[Input], options: &SampleOptions, notes: &mut Vec<String>) -> Result<Source> {
    let is_spread_out = inputs.len() > 1 && files.iter().all(|file| extension_of(file.name()) == "npy");
    let found = if is_spread_out { one_file_per_input(files, inputs)? } else { all_inputs_in_each_file(files)? };
    let mut groups = Vec::new();
    let mut items = 0;
    for (name, arrays) in found {
        let (bound, cut) = fit(&arrays, inputs, options).map_err(|error| error.in_file(name.display()))?;
        let first_item = items;
        items += cut.items;
        groups.push(Group { name, arrays, bound, cut, first_item });
    }
    check_size(&[items], 2 * size_of::<Range<usize>>())?;

    let is_uneven =
        |group: &&Group| matches!(group.cut.grouping, Grouping::Fixed(batch) if !group.cut.items.is_multiple_of(batch));
    if let Some(group) = groups.iter().find(is_uneven) {
        notes.push(format!("the rows of {} are regrouped to fill the model's batch", group.name.display()));
    }
    // A record of a TFRecord file is one sample by TensorFlow's own definition.
    let is_free = |group: &Group| {
        matches!(group.cut.grouping, Grouping::Free(_)) && !group.arrays.iter().any(Array::is_in_record)
    };
    Ok(Source {
        samples: samples_of(&groups, options.limit().is_some() && groups.len() == 1),
        files: groups.iter().map(|group| (group.name.clone(), group.cut.items)).collect(),
        has_free_batches: groups.iter().all(is_free),
        reader: Arc::new(Arrays { inputs: inputs.to_vec(), groups }),
    })
}

fn all_inputs_in_each_file(files: &[InputFile]) -> Result<Vec<NamedArrays>> {
    let opened: Vec<_> = files.par_iter().map(open_records).collect();
    Ok(opened.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Gathers `SAMPLE/INPUT.npy` or `INPUT/SAMPLE.npy`.
fn one_file_per_input(files: &[InputFile], inputs: &[Input]) -> Result<Vec<NamedArrays>> {
    let folder_of = |file: &Path| file.parent().unwrap_or(file).to_owned();
    let names_input = |name: String| inputs.iter().any(|input| input.is_called(&name));
    let folders_are_inputs = files.iter().all(|file| names_input(stem_of(&folder_of(file.name()))));
    let mut groups = BTreeMap::new();
    for file in files {
        let (path, folder) = (file.name(), folder_of(file.name()));
        let (sample, name, key) = if folders_are_inputs {
            (stem_of(path), path.to_owned(), stem_of(&folder))
        } else {
            (folder.display().to_string(), folder, stem_of(path))
        };
        let (_, arrays) = groups.entry(natural_key(&sample)).or_insert((name, Vec::new()));
        for mut array in open_arrays(file)? {
            array.name.clone_from(&key);
            arrays.push(array);
        }
    }
    Ok(groups.into_values().collect())
}

/// The array of each input, and how those arrays divide into items.
fn fit(arrays: &[Array], inputs: &[Input], options: &SampleOptions) -> Result<(Vec<usize>, Cut)> {
    let keys: Vec<_> = arrays.iter().map(|array| array.name.as_str()).collect();
    let bound = bind(inputs, &keys, &options.bindings(), |input, key| suits(&arrays[key], input))?;
    let mut types = Vec::new();
    for (input, &key) in inputs.iter().zip(&bound) {
        let array = &arrays[key];
        if !is_convertible(array.scalar()?, input.scalar()?) {
            return Err(error!("the sample has the wrong element type for input {input}")
                .note(format!("found {}, but the model takes {}", array.ty()?, input.ty))
                .help("save the values as the model takes them, after any preprocessing"));
        }
        array.check_size(0)?;
        types.push(array.ty()?);
    }
    let shapes: Vec<_> = bound.iter().map(|&key| &arrays[key].shape[..]).collect();
    let cut = Cut::of(inputs, &shapes).ok_or_else(|| mismatch(inputs, &types))?;
    Ok((bound, cut))
}

fn suits(array: &Array, input: &Input) -> bool {
    let (Ok(from), Ok(to)) = (array.scalar(), input.scalar()) else { return false };
    is_convertible(from, to) && Cut::of(std::slice::from_ref(input), &[&array.shape]).is_some()
}

/// The items of each sample. `row_by_row` lets `--limit` choose among the rows of a single batch.
fn samples_of(groups: &[Group], row_by_row: bool) -> Vec<Range<usize>> {
    let mut samples = Vec::new();
    let mut start = 0;
    let mut before: Option<&Group> = None;
    for group in groups {
        let is_fixed = matches!(group.cut.grouping, Grouping::Fixed(_));
        // A fixed batch that the file before has left unfinished is filled from this one.
        let continues = is_fixed
            && group.cut.shares_nothing()
            && before.is_some_and(|before| before.cut.shapes == group.cut.shapes);
        if !continues {
            start = group.first_item;
        }
        let (size, end) = (batch_size(&group.cut, row_by_row), group.items().end);
        while start < end && (!is_fixed || start + size <= end) {
            samples.push(start..end.min(start + size));
            start += size;
        }
        before = Some(group);
    }
    samples
}

fn batch_size(cut: &Cut, row_by_row: bool) -> usize {
    /// A free batch of more elements is a whole data set, which would not run in one piece.
    const LARGEST_BATCH: usize = 1 << 21;
    const PIECE: usize = 1 << 17;
    let row_elements: usize = cut.shapes.iter().flatten().map(|shape| shape.iter().product::<usize>()).sum();
    match cut.grouping {
        Grouping::Single => 1,
        Grouping::Fixed(batch) => batch,
        Grouping::Free(_) if row_elements == 0 => cut.items,
        Grouping::Free(_) if row_by_row => 1,
        Grouping::Free(rows) if rows * row_elements > LARGEST_BATCH => PIECE.div_ceil(row_elements),
        Grouping::Free(rows) => rows,
    }
}

impl Group {
    fn items(&self) -> Range<usize> {
        self.first_item..self.first_item + self.cut.items
    }

    /// This group's share of `items`, for one input.
    fn read(&self, input: usize, items: &Range<usize>) -> Result<Tensor> {
        let array = &self.arrays[self.bound[input]];
        let Some(mut shape) = self.cut.shapes[input].clone() else { return array.read() };
        let size: usize = shape.iter().product();
        let local = items.start.saturating_sub(self.first_item)..self.cut.items.min(items.end - self.first_item);
        if self.cut.grouping != Grouping::Single {
            shape[0] = local.len();
        }
        Ok(array.read_part(local.start * size..local.end * size)?.reshaped(&shape))
    }

    /// The array called `name`; or else one that feeds no input, and has a usual name for labels or is the `y` of
    /// `numpy.savez(file, x, y)`.
    fn label_array(&self, name: Option<&str>) -> Option<&Array> {
        let after_inputs = format!("arr_{}", self.bound.len());
        let is_wanted = |(key, array): &(usize, &Array)| match name {
            Some(name) => array.name == name,
            None => (is_label_name(&array.name) || array.name == after_inputs) && !self.bound.contains(key),
        };
        self.arrays.iter().enumerate().find(is_wanted).map(|(_, array)| array)
    }
}

impl Reader for Arrays {
    fn kind(&self) -> SampleKind {
        SampleKind::Arrays
    }

    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let first = self.groups.partition_point(|group| group.items().end <= items.start);
        let groups = &self.groups[first..self.groups.partition_point(|group| group.first_item < items.end)];
        let mut inputs = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            let mut parts = Vec::new();
            for group in groups {
                let part = convert(group.read(index, &items)?, input.scalar()?);
                parts
                    .push(part.map_err(|error| error.note(format!("in input {input}")).in_file(group.name.display()))?);
            }
            inputs.push(joined(parts));
        }
        Ok(Sample { name: name_of(groups, items), inputs })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        let mut rows = Vec::new();
        for group in &self.groups {
            let Some(array) = group.label_array(name) else { return Ok(None) };
            let found = Labels::rows_in(&array.read()?, group.cut.items);
            rows.extend(found.map_err(|error| error.in_file(group.name.display()))?);
        }
        Ok(Some(Labels::new(rows)))
    }
}

/// What messages call these items, which lie in `groups`.
fn name_of(groups: &[Group], items: Range<usize>) -> String {
    let file = groups[0].name.display();
    match groups {
        [group] if group.items() == items => file.to_string(),
        [group] if items.len() == 1 => format!("{file}[{}]", items.start - group.first_item),
        [group] => format!("{file}[{}:{}]", items.start - group.first_item, items.end - group.first_item),
        _ => format!("{file} to {}", groups[groups.len() - 1].name.display()),
    }
}

/// Joins tensors of one type along their first axis.
fn joined(mut parts: Vec<Tensor>) -> Tensor {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let mut shape = parts[0].shape().to_vec();
    shape[0] = parts.iter().map(|part| part.shape()[0]).sum();
    let mut whole = Tensor::zeros(parts[0].scalar(), &shape);
    whole.data_mut().copy_from_slice(&parts.iter().map(Tensor::data::<u8>).collect::<Vec<_>>().concat());
    whole
}
