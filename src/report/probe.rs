//! Runs one unit's stand-in beside the float unit, and sums up how they differ.

use super::format::{HistogramReport, UnitReport};
use super::hybrid::ResultErrors;
use super::stand_in::StandIn;
use crate::calibrate::{Fidelity, Positions, Summary, sqnr_of};
use crate::error::Result;
use crate::execute::Routine;
use crate::ir::Tensor;
use crate::model::Model;
use crate::model::units::Unit;
use crate::rewrite::recipe::SavedUnit;

pub struct Probe {
    pub whole: Routine,
    weights_only: Option<Routine>,
    /// The position and the reach of each operand that is cast.
    casts: Vec<(usize, Option<[f32; 2]>)>,
}

impl Probe {
    pub fn new(stand_in: &StandIn, saved: &SavedUnit, quantized: &Model) -> Result<Self> {
        let reach = |side: usize| saved.operands.get(side)?.grid.reach();
        Ok(Self {
            whole: stand_in.routine(quantized)?,
            weights_only: stand_in.with_float_activations().map(|part| part.routine(quantized)).transpose()?,
            casts: stand_in.cast_sides().map(|side| (side, reach(side))).collect(),
        })
    }

    /// The figures of the unit by itself, and its output, where the float unit gives `exact`.
    pub fn measure(&self, arguments: &[Tensor], exact: &Tensor, positions: &Positions) -> Result<(UnitSums, Tensor)> {
        let mut cast_inputs = self.whole.run(arguments)?;
        let output = cast_inputs.remove(0);
        let (exact, counted) = (&positions.counted_rows(exact), positions.counted_rows(&output));
        let mut sums = UnitSums { alone: Fidelity::of(exact, &counted), ..UnitSums::default() };
        if let Some(routine) = &self.weights_only {
            let half_way = positions.counted_rows(&routine.run(arguments)?.swap_remove(0));
            sums.weight_noise = Fidelity::of(exact, &half_way).noise;
            sums.activation_noise = Fidelity::of(&half_way, &counted).noise;
        }
        for (input, (_, reach)) in cast_inputs.iter().map(|input| positions.counted_rows(input)).zip(&self.casts) {
            let values = input.to_f32();
            let mut summary = Summary::default();
            summary.add(&values);
            sums.inputs.push(summary);
            sums.values += values.len();
            if let Some([min, max]) = *reach {
                sums.clipped += values.iter().filter(|&&value| (value < min) | (value > max)).count();
            }
        }
        Ok((sums, output))
    }

    pub fn write(&self, sums: &UnitSums, unit: &Unit, report: &mut UnitReport) {
        report.sqnr_db = Some(sums.alone.decibels());
        report.effect_db = Some(sqnr_of(sums.effect.relative_noise()));
        let noise = sums.weight_noise + sums.activation_noise;
        if noise > 0.0 {
            report.weight_share = Some(if unit.weight().is_some() { sums.weight_noise / noise } else { 0.0 });
        }
        if sums.values > 0 {
            report.clipped_share = Some(sums.clipped as f64 / sums.values as f64);
        }
        for (summary, (side, _)) in sums.inputs.iter().zip(&self.casts) {
            if let Some(operand) = report.operands.get_mut(*side) {
                operand.histogram = histogram(summary);
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct UnitSums {
    alone: Fidelity,
    /// Of its output in the whole quantized model.
    pub accumulated: Option<Fidelity>,
    /// At the model's results, with only this unit quantized.
    pub effect: ResultErrors,
    weight_noise: f64,
    activation_noise: f64,
    inputs: Vec<Summary>,
    values: usize,
    clipped: usize,
}

impl UnitSums {
    pub fn merge(&mut self, other: Self) {
        self.alone += other.alone;
        if let Some(accumulated) = other.accumulated {
            *self.accumulated.get_or_insert_default() += accumulated;
        }
        self.effect.merge(&other.effect);
        self.weight_noise += other.weight_noise;
        self.activation_noise += other.activation_noise;
        self.inputs.resize(self.inputs.len().max(other.inputs.len()), Summary::default());
        for (mine, theirs) in self.inputs.iter_mut().zip(&other.inputs) {
            mine.merge(theirs);
        }
        self.values += other.values;
        self.clipped += other.clipped;
    }
}

fn histogram(summary: &Summary) -> Option<HistogramReport> {
    const BARS: usize = 64;
    let bins = summary.distribution().map(|distribution| distribution.bins).filter(|bins| !bins.counts.is_empty())?;
    let per_bar = bins.counts.len().div_ceil(BARS);
    let counts: Vec<_> = bins.counts.chunks(per_bar).map(|bar| bar.iter().sum::<f64>() as u64).collect();
    Some(HistogramReport { min: bins.lower, max: bins.lower + (counts.len() * per_bar) as f64 * bins.width, counts })
}
