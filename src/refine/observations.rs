//! The rows that a task learns from, and those that it holds out to validate each step on.

use ndarray::{Array1, Array2, ArrayView1};

use super::fit::FloatWeight;
use super::input::InputEncoding;
use super::inputs::Inputs;
use super::rows::{Place, RowLayout};
use super::shortfall::Shortfall;
use super::steady::Origin;
use crate::calibrate::{Channels, typical};
use crate::model::units::ChannelMap;
use crate::solve::Format;

/// With fewer, no step can be told from chance.
const LEAST_ROWS: usize = 14;

pub struct Observations<'a> {
    pub layout: &'a RowLayout,
    pub inputs: &'a Inputs,
    pub origin: Origin,
    /// Of all rows, since a range must see every value.
    pub channels: Channels,
    pub training: Vec<Place>,
    /// As the quantized network gives them.
    pub held_out: Array2<f32>,
    /// The same in the float network, if that differs.
    exact_held_out: Option<Array2<f32>>,
    /// The channel of each column of a row.
    column_channels: Vec<usize>,
}

impl<'a> Observations<'a> {
    pub fn new(
        layout: &'a RowLayout,
        origin: Origin,
        inputs: &'a Inputs,
        weights: &[FloatWeight],
    ) -> Result<Self, Shortfall> {
        let (width, groups) = (weights[0].matrix.rows(), layout.groups());
        let elements = weights.iter().map(|weight| width * weight.matrix.channels()).sum();
        let (training, held_out) = wanted_rows(width, groups, elements, inputs.quantized.is_some());
        let [training, held_out] = layout.split(&inputs.float, training, held_out);
        let is_aligned = inputs.float.iter().zip(inputs.fed()).all(|(exact, fed)| exact.shape() == fed.shape());
        if training.len() < LEAST_ROWS || held_out.is_empty() || !is_aligned {
            return Err(Shortfall::TooFewRows);
        }
        let channel_of = |column: usize| layout.channel(column / width, column % width, width);
        Ok(Self {
            channels: Channels::of(&layout.in_pieces(inputs.fed()), &[layout.channel_axis()])
                .ok_or(Shortfall::NotFinite)?,
            exact_held_out: inputs.quantized.is_some().then(|| layout.gather(&inputs.float, &held_out)),
            held_out: layout.gather(inputs.fed(), &held_out),
            column_channels: (0..groups * width).map(channel_of).collect(),
            origin,
            layout,
            inputs,
            training,
        })
    }

    /// The columns of a row, in all groups together.
    pub fn columns(&self) -> usize {
        self.column_channels.len()
    }

    /// A lookup in a tied table sees each weight's error by itself, where no other can make up for it. That counts
    /// as if every channel of the head's input had this much more variance, of its own.
    pub fn lookup_variance(&self) -> f32 {
        typical(&(0..self.channels.len()).map(|channel| self.channels.variance(channel)).collect::<Vec<_>>())
    }

    pub fn exact_held_out(&self) -> &Array2<f32> {
        self.exact_held_out.as_ref().unwrap_or(&self.held_out)
    }

    pub fn mapped(&self, map: Option<&ChannelMap>, mut rows: Array2<f32>) -> Array2<f32> {
        let Some(map) = map else { return rows };
        let by_column =
            |numbers: &[f32]| self.column_channels.iter().map(|&channel| numbers[channel]).collect::<Array1<f32>>();
        rows *= &by_column(&map.scale);
        rows += &by_column(&map.shift);
        rows
    }

    /// `rows` as the contraction sees them.
    pub fn encoded(&self, input: &InputEncoding, rows: Array2<f32>) -> Array2<f32> {
        let mut rows = self.mapped(input.map.as_ref(), rows);
        let Some(cast) = &input.cast else { return rows };
        let fixed = cast.is_static().then(|| cast.format.levels(cast.range()));
        for mut row in rows.outer_iter_mut() {
            let levels = fixed.unwrap_or_else(|| cast.format.levels_of_row(peak(row.view())));
            row.mapv_inplace(|value| levels.round_trip(value));
        }
        rows
    }

    /// Of the scales that the held-out rows get at run time, after `map`.
    pub fn mean_square_step(&self, map: &ChannelMap, format: Format) -> f64 {
        let rows = self.mapped(Some(map), self.held_out.clone());
        let steps = rows.outer_iter().map(|row| f64::from(format.levels_of_row(peak(row)).scale));
        steps.map(|step| step * step).sum::<f64>() / rows.nrows() as f64
    }
}

fn peak(row: ArrayView1<f32>) -> f32 {
    row.fold(0.0, |peak, value| value.abs().max(peak))
}

/// How many rows to learn from and to hold out, for weights of so many `elements` in all.
fn wanted_rows(width: usize, groups: usize, elements: usize, follows_quantized: bool) -> (usize, usize) {
    /// The multiplications that validating one candidate may take.
    const VALIDATION_WORK: usize = 1 << 30;
    let (training, held_out) = if groups > 1 {
        ((8 * width).clamp(2048, 8192), 512)
    } else {
        ((6 * width).clamp(4096, 8192), (VALIDATION_WORK / elements).clamp(256, 1024))
    };
    // Fitting the weights to the float output asks more of the same rows.
    (if follows_quantized { 3 * training } else { training }, held_out)
}
