//! Hands each task its inputs, whether the samples are single calls or runs of them.

use super::run_streams::RunStreams;
use super::streams::{Inputs, Streams};
use super::tasks::{Site, WeightTask};
use crate::calibrate::as_matrix;
use crate::error::Result;
use crate::ir::{Tensor, Value};
use crate::rewrite::recipe::Recipe;

pub enum Feed<'a> {
    Calls(Streams<'a>),
    Runs(RunStreams<'a>),
}

impl Feed<'_> {
    /// How many samples it holds.
    pub fn len(&self) -> usize {
        match self {
            Self::Calls(streams) => streams.len(),
            Self::Runs(streams) => streams.len(),
        }
    }

    pub fn advance(&mut self, position: usize, recipe: &Recipe) -> Result<()> {
        match self {
            Self::Calls(streams) => streams.advance(position, recipe),
            Self::Runs(streams) => streams.advance(position),
        }
    }

    pub fn pairs(&self, values: [Value; 2]) -> Result<[Vec<Tensor>; 2]> {
        match self {
            Self::Calls(streams) => streams.pairs(values),
            Self::Runs(streams) => Ok(streams.pairs(values)),
        }
    }

    /// For a dot, each tensor is a matrix of rows.
    pub fn inputs(&self, task: &WeightTask, site: &Site) -> Result<Inputs> {
        match self {
            Self::Calls(streams) => inputs_in_calls(task, site, streams),
            Self::Runs(streams) => Ok(inputs_in_runs(task, site, streams)),
        }
    }
}

fn inputs_in_calls(task: &WeightTask, site: &Site, streams: &Streams) -> Result<Inputs> {
    let mut inputs = streams.inputs(site.input)?;
    if !task.layout.is_matrix() {
        return Ok(inputs);
    }
    let masks = streams.row_masks(site.input).filter(|_| task.has_maskable_rows());
    inputs.is_without_padding =
        masks.iter().flatten().zip(&inputs.float).any(|(mask, tensor)| mask.fits(tensor, &site.axes));
    Ok(inputs.map(|sample, tensor| match masks.as_ref().map(|masks| masks[sample]) {
        Some(mask) if mask.fits(&tensor, &site.axes) => mask.kept_rows(&tensor),
        _ => as_matrix(&tensor, &site.axes),
    }))
}

/// All rows of a run, from the site and its followers, make one matrix.
fn inputs_in_runs(task: &WeightTask, site: &Site, streams: &RunStreams) -> Inputs {
    let sampled: Vec<_> = site.with_followers().filter(|own| own.is_sampled).collect();
    let runs = streams.tensors(&sampled.iter().map(|own| own.input).collect::<Vec<_>>());
    let mut float = Vec::new();
    for tensors in runs.into_iter().filter(|tensors| !tensors.is_empty()) {
        if !task.layout.is_matrix() {
            float.extend(tensors.into_iter().map(|(_, tensor)| tensor));
            continue;
        }
        let (mut values, mut width) = (Vec::new(), 1);
        for (order, tensor) in tensors {
            let site = sampled[order];
            let last = [tensor.shape().len().saturating_sub(1)];
            let matrix = as_matrix(&tensor, if site.sums_last_axis { &last } else { &site.axes });
            values.extend_from_slice(matrix.data::<f32>());
            width = matrix.shape()[1].max(1);
        }
        float.push(Tensor::new(&[values.len() / width, width], values));
    }
    Inputs { float, ..Inputs::default() }
}
