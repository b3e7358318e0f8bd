//! Samples from files of arrays, split or regrouped to fit the model's batch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::cut::{Cut, Grouping, mismatch};
use super::{Reader, Source};
use crate::dataset::arrays::open_records;
use crate::dataset::binding::bind;
use crate::dataset::convert::is_convertible;
use crate::dataset::files::{extension_of, natural_key, stem_of};
use crate::dataset::labels::{Labels, is_label_name};
use crate::dataset::{Array, Input, Sample, SampleOptions, convert, open_arrays};
use crate::error::{Result, error};
use crate::ir::Tensor;
use crate::limits::check_size;

/// Arrays that belong together, as those of one .npz file do.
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

pub fn open(files: &[PathBuf], inputs: &[Input], options: &SampleOptions, notes: &mut Vec<String>) -> Result<Source> {
    let found = if inputs.len() > 1 && files.iter().all(|file| extension_of(file) == "npy") {
        one_file_per_input(files, inputs)?
    } else {
        let opened: Vec<_> = files.par_iter().map(|file| open_records(file)).collect();
        let mut found = Vec::new();
        for (file, records) in files.iter().zip(opened) {
            let records = records?;
            let is_single = records.len() == 1;
            let name = |number| if is_single { file.clone() } else { format!("{}[{number}]", file.display()).into() };
            found.extend((0..).map(name).zip(records));
        }
        found
    };
    let mut groups = Vec::<Group>::new();
    for (name, arrays) in found {
        let first_item = groups.last().map_or(0, |last| last.items().end);
        let (bound, cut) = fit(&arrays, inputs, options).map_err(|error| error.in_file(name.display()))?;
        groups.push(Group { name, arrays, bound, cut, first_item });
    }
    check_size(&[groups.last().map_or(0, |last| last.items().end)], 2 * size_of::<Range<usize>>())?;
    let samples = samples_of(&groups, options.limit.is_some() && groups.len() == 1);
    if let Some(group) =
        groups.iter().find(|group| matches!(group.cut.grouping, Grouping::Fixed(batch) if group.cut.items % batch != 0))
    {
        notes.push(format!("the rows of {} are regrouped to fill the model's batch", group.name.display()));
    }
    let files = groups.iter().map(|group| (group.name.clone(), group.cut.items)).collect();
    Ok(Source { reader: Box::new(Arrays { inputs: inputs.to_vec(), groups }), samples, files })
}

/// Gathers `SAMPLE/INPUT.npy` or `INPUT/SAMPLE.npy`.
fn one_file_per_input(files: &[PathBuf], inputs: &[Input]) -> Result<Vec<(PathBuf, Vec<Array>)>> {
    let folder_of = |file: &Path| file.parent().unwrap_or(file).to_owned();
    let names_input = |name: String| inputs.iter().any(|input| input.is_called(&name));
    let by_folder = files.iter().all(|file| names_input(stem_of(&folder_of(file))));
    let mut groups = BTreeMap::new();
    for file in files {
        let name = if by_folder { file.clone() } else { folder_of(file) };
        let order = natural_key(&if by_folder { stem_of(file) } else { name.display().to_string() });
        let (_, arrays) = groups.entry(order).or_insert((name, Vec::new()));
        for mut array in open_arrays(file)? {
            if by_folder {
                array.name = stem_of(&folder_of(file));
            }
            arrays.push(array);
        }
    }
    Ok(groups.into_values().collect())
}

fn fit(arrays: &[Array], inputs: &[Input], options: &SampleOptions) -> Result<(Vec<usize>, Cut)> {
    let keys: Vec<_> = arrays.iter().map(|array| array.name.as_str()).collect();
    let bound = bind(inputs, &keys, &options.bindings, |input, key| {
        let array = &arrays[key];
        input.scalar().is_ok_and(|scalar| is_convertible(array.scalar, scalar))
            && Cut::of(std::slice::from_ref(input), &[&array.shape]).is_some()
    })?;
    for (input, &key) in inputs.iter().zip(&bound) {
        if !is_convertible(arrays[key].scalar, input.scalar()?) {
            return Err(error!("the sample has the wrong element type for input {input}")
                .note(format!("found {}, but the model takes {}", arrays[key].ty(), input.ty))
                .help("save the values as the model takes them, after any preprocessing"));
        }
    }
    bound.iter().try_for_each(|&key| arrays[key].check_size(0))?;
    let shapes: Vec<_> = bound.iter().map(|&key| &arrays[key].shape[..]).collect();
    let types = || bound.iter().map(|&key| arrays[key].ty()).collect::<Vec<_>>();
    let cut = Cut::of(inputs, &shapes).ok_or_else(|| mismatch(inputs, &types()))?;
    Ok((bound, cut))
}

/// `row_by_row` lets `--limit` choose among the rows of a single batch.
fn samples_of(groups: &[Group], row_by_row: bool) -> Vec<Range<usize>> {
    /// A free batch above this size is a whole data set, which would not run in one piece.
    const LARGEST_BATCH: usize = 1 << 21;
    const PIECE: usize = 1 << 17;
    let mut samples = Vec::new();
    let mut start = 0;
    for (index, group) in groups.iter().enumerate() {
        let row: usize = group.cut.shapes.iter().flatten().map(|shape| shape.iter().product::<usize>()).sum();
        let (step, is_fixed) = match group.cut.grouping {
            Grouping::Single => (1, false),
            Grouping::Fixed(batch) => (batch, true),
            Grouping::Free(_) if row_by_row || row == 0 => (if row == 0 { group.cut.items } else { 1 }, false),
            Grouping::Free(rows) if rows * row > LARGEST_BATCH => (PIECE.div_ceil(row), false),
            Grouping::Free(rows) => (rows, false),
        };
        let continues =
            |before: &Group| is_fixed && group.cut.shares_nothing() && before.cut.shapes == group.cut.shapes;
        if !groups[..index].last().is_some_and(continues) {
            start = group.first_item;
        }
        let end = group.items().end;
        while start < end && (!is_fixed || start + step <= end) {
            samples.push(start..end.min(start + step));
            start += step;
        }
    }
    samples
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
        let own = items.start.saturating_sub(self.first_item)..self.cut.items.min(items.end - self.first_item);
        if self.cut.grouping != Grouping::Single {
            shape[0] = own.len();
        }
        Ok(array.read_part(own.start * size..own.end * size)?.reshaped(&shape))
    }
}

impl Reader for Arrays {
    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let first = self.groups.partition_point(|group| group.items().end <= items.start);
        let groups = &self.groups[first..self.groups.partition_point(|group| group.first_item < items.end)];
        let file = groups[0].name.display();
        let name = match groups {
            [group] if group.items() == items => file.to_string(),
            [group] if items.len() == 1 => format!("{file}[{}]", items.start - group.first_item),
            [group] => format!("{file}[{}:{}]", items.start - group.first_item, items.end - group.first_item),
            _ => format!("{file} to {}", groups[groups.len() - 1].name.display()),
        };
        let read_input = |(index, input): (usize, &Input)| {
            let parts = groups.iter().map(|group| {
                convert(group.read(index, &items)?, input.scalar()?)
                    .map_err(|error| error.note(format!("in input {input}")).in_file(group.name.display()))
            });
            parts.collect::<Result<_>>().map(joined)
        };
        Ok(Sample { inputs: self.inputs.iter().enumerate().map(read_input).collect::<Result<_>>()?, name })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        let mut values = Vec::new();
        let mut rows = 0;
        for group in &self.groups {
            let is_wanted = |(key, array): &(usize, &Array)| {
                name.map_or(is_label_name(&array.name) && !group.bound.contains(key), |name| array.name == name)
            };
            let Some((_, array)) = group.arrays.iter().enumerate().find(is_wanted) else { return Ok(None) };
            values.extend(Labels::classes_in(&array.read()?)?);
            rows += group.cut.items;
        }
        Ok(Some(Labels::new(values, rows)))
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
