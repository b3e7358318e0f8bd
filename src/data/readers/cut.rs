//! How the arrays of one file divide into samples.

use crate::error::{Error, error};
use crate::ir::{Dim, Type};
use crate::model::{Input, fits};

#[derive(Debug, PartialEq)]
pub struct Cut {
    pub items: usize,
    /// The shape of one item of each array. `None` is an array that all items share.
    pub shapes: Vec<Option<Vec<usize>>>,
    pub grouping: Grouping,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    /// Each item is a sample.
    Single,
    /// Items are rows, and the model takes exactly this many.
    Fixed(usize),
    /// Items are rows, and the model takes any number. The file has them in batches of this many.
    Free(usize),
}

impl Cut {
    pub fn of(inputs: &[Input], shapes: &[&[usize]]) -> Option<Self> {
        match Self::rows(inputs, shapes) {
            Some(rows) if rows.shares_nothing() => Some(rows),
            rows => Self::stack(inputs, shapes).or(rows),
        }
    }

    pub fn shares_nothing(&self) -> bool {
        self.shapes.iter().all(Option::is_some)
    }

    /// Rows along the model's batch axis.
    fn rows(inputs: &[Input], shapes: &[&[usize]]) -> Option<Self> {
        let batch = batch_of(inputs)?;
        let mut counts = None;
        let mut item_shapes = Vec::new();
        for (input, &shape) in inputs.iter().zip(shapes) {
            let Some((_, row)) = input.dims().split_first().filter(|(first, _)| **first == batch) else {
                if !input.accepts(shape) {
                    return None;
                }
                item_shapes.push(None);
                continue;
            };
            let (outer, inner) = shape.split_at(shape.len().checked_sub(row.len())?);
            let (items, together) = match *outer {
                [] => (1, 1),
                [rows] => (rows, rows),
                [stacked, rows] if rows == 1 || batch.is_none_or(|batch| batch == rows) => (stacked * rows, rows),
                _ => return None,
            };
            if !fits(inner, row) || items == 0 || counts.get_or_insert((items, together)).0 != items {
                return None;
            }
            item_shapes.push(Some([&[1], inner].concat()));
        }
        let (items, together) = counts?;
        Some(Self { items, shapes: item_shapes, grouping: batch.map_or(Grouping::Free(together), Grouping::Fixed) })
    }

    /// One whole sample, or several stacked on a new first axis.
    fn stack(inputs: &[Input], shapes: &[&[usize]]) -> Option<Self> {
        let mut items = None;
        let mut item_shapes = Vec::new();
        for (input, &shape) in inputs.iter().zip(shapes) {
            item_shapes.push(match shape.split_first() {
                _ if input.accepts(shape) => None,
                Some((&count, item)) if input.accepts(item) && *items.get_or_insert(count) == count => {
                    Some(item.to_vec())
                }
                _ => return None,
            });
        }
        // Only a setting, such as a scalar gain, can serve a whole stack.
        let batch = batch_of(inputs);
        let is_setting =
            |input: &Input| input.dims().first().is_none_or(|&first| batch.is_some_and(|batch| batch != first));
        let is_sound = inputs.iter().zip(&item_shapes).all(|(input, item)| item.is_some() || is_setting(input));
        let has_empty_item = item_shapes.iter().flatten().any(|item| item.contains(&0));
        if items.is_some() && (!is_sound || has_empty_item) {
            return None;
        }
        Some(Self { items: items.unwrap_or(1), shapes: item_shapes, grouping: Grouping::Single })
    }
}

/// The first axis of the input of highest rank. A lone vector holds features, not a batch.
fn batch_of(inputs: &[Input]) -> Option<Dim> {
    match *inputs.iter().rev().map(Input::dims).max_by_key(|dims| dims.len())? {
        [Some(0), ..] => None,
        [batch @ Some(1)] | [batch, _, ..] => Some(batch),
        _ => None,
    }
}

/// Says why arrays of these types make no samples.
pub fn mismatch(inputs: &[Input], found: &[Type]) -> Error {
    let shapes: Vec<_> = found.iter().map(|ty| ty.shape().unwrap_or_default()).collect();
    let fits_alone = |index: usize| Cut::of(&inputs[index..=index], &[&shapes[index]]).is_some();
    let describe = |index: usize| format!("found {}, but the model takes {}", found[index], inputs[index].ty);
    let Some(index) = (0..inputs.len()).find(|&index| !fits_alone(index)) else {
        let lines = (0..inputs.len()).map(|index| format!("{}: {}", inputs[index], describe(index)));
        return lines.fold(error!("the arrays hold different numbers of samples"), Error::note);
    };
    let error = error!("the sample does not fit input {}", inputs[index]).note(describe(index));
    let (shape, dims) = (&shapes[index], inputs[index].dims());
    let (Some(&[first, second, third]), Some(wanted)) = (shape.last_chunk(), dims.last_chunk::<3>()) else {
        return error;
    };
    if fits(&[third, first, second], wanted) {
        error
            .help("the layout is channels-last (NHWC), but the model takes channels-first (NCHW); transpose the sample")
    } else if fits(&[second, third, first], wanted) {
        error
            .help("the layout is channels-first (NCHW), but the model takes channels-last (NHWC); transpose the sample")
    } else {
        error
    }
}
