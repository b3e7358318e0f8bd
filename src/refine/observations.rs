//! The rows that a task learns from, and those that it holds out to validate each step on.

use ndarray::{Array1, Array2, Axis};

use super::input::{InputEncoding, peak};
use super::problem::LayerProblem;
use super::rows::Place;
use super::shortfall::Shortfall;
use super::tuning;
use crate::calibrate::{Channels, typical};
use crate::engine::for_each_band;
use crate::model::units::ChannelMap;
use crate::solve::Format;

pub struct Observations<'a> {
    pub problem: &'a LayerProblem,
    /// Of all rows, since a range must see every value.
    pub channels: Channels,
    /// Only if a table shares the weight. A lookup sees each weight's error by itself, where no other can make up for it.
    /// That counts as if every channel had this much more variance, independent of the others.
    pub lookup_variance: Option<f32>,
    pub training: Vec<Place>,
    /// As the quantized network gives them.
    pub held_out: Array2<f32>,
    /// The same in the float network, if that differs.
    exact_held_out: Option<Array2<f32>>,
    /// The channel of each column of a row.
    column_channels: Vec<usize>,
}

impl<'a> Observations<'a> {
    pub fn new(problem: &'a LayerProblem) -> Result<Self, Shortfall> {
        let LayerProblem { layout, inputs, weights, .. } = problem;
        let (width, groups) = (problem.width(), layout.groups());
        let elements = weights.iter().map(|weight| width * weight.matrix.channels()).sum();
        let training = tuning::training_rows(width, groups > 1, inputs.quantized.is_some(), problem.source);
        let held_out = tuning::held_out_rows(elements, groups > 1);
        let [training, held_out] = layout.split(&inputs.float, training, held_out);
        let is_aligned = inputs.float.iter().zip(inputs.fed()).all(|(exact, fed)| exact.shape() == fed.shape());
        if training.len() < tuning::LEAST_ROWS || held_out.is_empty() || !is_aligned {
            return Err(Shortfall::TooFewRows);
        }
        let channel_of = |column: usize| layout.channel(column / width, column % width, width);
        let channels =
            Channels::of(&layout.in_pieces(inputs.fed()), &[layout.channel_axis()]).ok_or(Shortfall::NotFinite)?;
        let typical_variance =
            || typical(&(0..channels.len()).map(|channel| channels.variance(channel)).collect::<Vec<_>>());
        Ok(Self {
            lookup_variance: problem.is_tied().then(typical_variance),
            exact_held_out: inputs.quantized.is_some().then(|| layout.gather(&inputs.float, &held_out)),
            held_out: layout.gather(inputs.fed(), &held_out),
            column_channels: (0..groups * width).map(channel_of).collect(),
            problem,
            channels,
            training,
        })
    }

    /// The columns of a row, in all groups together.
    pub fn columns(&self) -> usize {
        self.column_channels.len()
    }

    /// Whether the Hessian's diagonal has to do, since all of it would not be worth its memory.
    pub fn is_too_wide(&self) -> bool {
        self.problem.width() > tuning::widest_hessian(self.training.len())
    }

    pub fn exact_held_out(&self) -> &Array2<f32> {
        self.exact_held_out.as_ref().unwrap_or(&self.held_out)
    }

    pub fn mapped(&self, map: Option<&ChannelMap>, mut rows: Array2<f32>) -> Array2<f32> {
        let Some(map) = map else { return rows };
        let by_column =
            |numbers: &[f32]| self.column_channels.iter().map(|&channel| numbers[channel]).collect::<Array1<f32>>();
        let (scale, shift) = (by_column(&map.scale), by_column(&map.shift));
        for_each_band(rows.view_mut(), Axis(0), |_, mut band| {
            band *= &scale;
            band += &shift;
        });
        rows
    }

    /// `rows` as the contraction sees them.
    pub fn encoded(&self, input: &InputEncoding, rows: Array2<f32>) -> Array2<f32> {
        input.rounded(self.mapped(input.map.as_ref(), rows))
    }

    /// Of the scales that the held-out rows get at run time, after `map`.
    pub fn mean_square_step(&self, map: &ChannelMap, format: Format) -> f64 {
        let rows = self.mapped(Some(map), self.held_out.clone());
        let steps = rows.outer_iter().map(|row| f64::from(format.levels_of_row(peak(row)).scale));
        steps.map(|step| step * step).sum::<f64>() / rows.nrows() as f64
    }
}
