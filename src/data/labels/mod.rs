//! The right answers that accuracy is measured against, and whether they fit the model.

mod classes;
mod file;

use std::ops::Range;

pub use file::read;

use super::readers::Source;
use crate::error::{Result, bail, error};
use crate::ir::Tensor;
use classes::ClassNames;

/// The label of a position that does not count.
const IGNORED: i64 = -1;

/// Class numbers. Once fitted, there is one row for each item of the samples.
pub struct Labels {
    rows: Vec<Vec<i64>>,
    /// The names that the numbers stand for, if the data has names.
    names: Option<ClassNames>,
    /// What the user should know if the labels are used.
    note: Option<String>,
    /// Whether we found them without being asked.
    pub(super) is_guessed: bool,
}

pub fn is_label_name(name: &str) -> bool {
    const USUAL: [&str; 7] = ["label", "labels", "target", "targets", "class", "class_id", "y"];
    USUAL.iter().any(|known| name.eq_ignore_ascii_case(known))
}

impl Labels {
    pub(super) fn new(rows: Vec<Vec<i64>>) -> Self {
        Self { rows, names: None, note: None, is_guessed: false }
    }

    pub(super) fn guessed(self) -> Self {
        Self { is_guessed: true, ..self }
    }

    /// One label in each row.
    fn from_list(values: impl IntoIterator<Item = i64>) -> Self {
        Self::new(values.into_iter().map(|value| vec![value]).collect())
    }

    /// The classes in `tensor`, in `count` rows of equal length.
    pub(super) fn rows_in(tensor: &Tensor, count: usize) -> Result<Vec<Vec<i64>>> {
        let values = match one_hot_classes(tensor) {
            Some(classes) => classes,
            None => tensor.numbers().map(class_of).collect::<Result<_>>()?,
        };
        divided(&values, count).ok_or_else(|| error!("there are {} labels for {count} samples", values.len()))
    }

    /// Checks the labels against the samples, and against class scores of the shape `scores`.
    pub(super) fn fitted(mut self, source: &Source, scores: &[usize], notes: &mut Vec<String>) -> Result<Self> {
        let classes = match scores.last() {
            Some(&classes) if classes >= 2 => classes,
            _ => bail!("labels need a score for each class, but the first output has the shape {scores:?}"),
        };
        self.rows = rows_by_item(self.rows, source)?;
        let mut remarks = Vec::from_iter(self.note.take());
        if let Some(names) = self.names.take() {
            remarks.push(names.number(&mut self.rows, classes)?);
        }
        if let Some(label) = self.rows.iter().flatten().find(|&&label| label >= classes as i64) {
            let error = error!("label {label} is no class of the model, whose classes are 0 to {}", classes - 1);
            return Err(error.help("number the classes from 0, in the order of the model's scores"));
        }
        if scores.len() == 3
            && let Some(length) = self.length_of_repeated_input(source)?
        {
            self.shift_to_next_tokens(length);
            remarks.push("the labels repeat the input, so each position is scored on the next token".to_owned());
        }
        self.for_scores(source.samples[0].clone(), scores)?;
        notes.extend(remarks);
        Ok(self)
    }

    /// Transformers' `labels` are the input ids, which the model shifts when it computes its loss.
    /// Gives the length of the first sequence if these labels are of that kind.
    fn length_of_repeated_input(&self, source: &Source) -> Result<Option<usize>> {
        const CHECKED_SAMPLES: usize = 8;
        let mut length = None;
        for items in source.samples.iter().take(CHECKED_SAMPLES) {
            let labels = self.rows[items.clone()].concat();
            let sample = source.reader.read(items.clone())?;
            let Some(ids) = sample.inputs.iter().find(|input| repeats(&labels, input)) else { return Ok(None) };
            if labels.iter().any(|&label| label >= 0) {
                length = length.or(ids.shape().last().copied());
            }
        }
        Ok(length)
    }

    /// A row is one sequence, unless it holds a whole batch of sequences of `length`.
    fn shift_to_next_tokens(&mut self, length: usize) {
        let is_uniform = self.rows.iter().all(|row| row.len() == self.rows[0].len());
        for row in &mut self.rows {
            let length = if is_uniform { length } else { row.len() };
            for sequence in row.chunks_mut(length.max(1)) {
                sequence[0] = IGNORED;
                sequence.rotate_left(1);
            }
        }
    }

    /// The labels of these items, one for each row of class scores of the shape `scores`.
    pub(super) fn for_scores(&self, items: Range<usize>, scores: &[usize]) -> Result<Vec<i64>> {
        let rows = &self.rows[items];
        let wanted: usize = scores[..scores.len().saturating_sub(1)].iter().product();
        let given: usize = rows.iter().map(Vec::len).sum();
        if given == wanted {
            return Ok(rows.concat());
        }
        // The last positions of a sequence may lack a label, as the last one lacks a next token.
        if let [batch, length, _] = *scores
            && batch == rows.len()
            && rows.iter().all(|row| (2.min(length.saturating_sub(1))..=length).contains(&row.len()))
        {
            let padded = rows.iter().flat_map(|row| row.iter().copied().chain(std::iter::repeat(IGNORED)).take(length));
            return Ok(padded.collect());
        }
        bail!("a sample has {given} labels, but its first output has the shape {scores:?} and so needs {wanted}")
    }
}

/// Whether each label that counts equals the element of `input` at its position.
fn repeats(labels: &[i64], input: &Tensor) -> bool {
    input.scalar().is_integer()
        && input.len() == labels.len()
        && input.integers().zip(labels).all(|(id, &label)| label < 0 || label == id)
}

/// Regroups labels that come by item, by sample or as one list.
fn rows_by_item(rows: Vec<Vec<i64>>, source: &Source) -> Result<Vec<Vec<i64>>> {
    let items = source.items();
    if rows.len() == items {
        return Ok(rows);
    }
    if rows.len() == source.samples.len() {
        let mut by_item = vec![Vec::new(); items];
        for (row, sample) in rows.into_iter().zip(&source.samples) {
            match divided(&row, sample.len()) {
                Some(parts) => by_item[sample.clone()].clone_from_slice(&parts),
                // A model may give one answer for all rows of a sample.
                None => by_item[sample.start] = row,
            }
        }
        return Ok(by_item);
    }
    if items.is_multiple_of(rows.len())
        && let Some(by_item) = divided(&rows.concat(), items)
    {
        return Ok(by_item);
    }
    Err(error!("there are {} labels for {items} samples", rows.len())
        .help("give one for each sample, in natural name order"))
}

/// `values` in `count` equal parts, if they divide so.
fn divided(values: &[i64], count: usize) -> Option<Vec<Vec<i64>>> {
    if values.is_empty() || !values.len().is_multiple_of(count) {
        return None;
    }
    Some(values.chunks(values.len() / count).map(<[i64]>::to_vec).collect())
}

/// The class of each row, if `tensor` is a matrix of floats with a single 1 in each.
fn one_hot_classes(tensor: &Tensor) -> Option<Vec<i64>> {
    let [_, classes @ (2..)] = *tensor.shape() else { return None };
    if !tensor.scalar().is_float() {
        return None;
    }
    let mut found = Vec::new();
    for row in tensor.to_f32().chunks(classes) {
        if row.iter().filter(|&&value| value != 0.0).count() != 1 {
            return None;
        }
        found.push(row.iter().position(|&value| value == 1.0)? as i64);
    }
    Some(found)
}

fn class_of(number: f64) -> Result<i64> {
    if number.fract() != 0.0 {
        bail!("the label {number} is not a class number");
    }
    Ok(number as i64)
}
