//! The order in which to raise units: the most noise removed for the least cost first.

use super::Goal;
use super::ladder::Ladder;
use crate::spec::Setting;
use crate::units::Unit;

/// One unit on one rung.
#[derive(Clone, Copy)]
struct Choice {
    /// Relative, at the model's output.
    noise: f64,
    bytes: f64,
    /// The unit's share of the model's arithmetic, times the bytes of an activation.
    work: f64,
}

/// A unit goes up to a rung.
struct Move {
    unit: usize,
    rung: usize,
    /// The noise that this removes.
    gain: f64,
}

/// A sequence of moves. A length picks the mix of rungs that so many of them lead to.
pub struct Path {
    /// By unit, then by rung.
    choices: Vec<Vec<Choice>>,
    moves: Vec<Move>,
    weights: f64,
}

impl Path {
    /// `effects` holds each unit's noise on each rung.
    pub fn new(units: &[Unit], ladder: &Ladder, effects: &[Vec<f64>], goal: Goal) -> Self {
        let all_flops = units.iter().map(Unit::flops).sum::<f64>().max(1.0);
        let choice = |number: usize, rung: usize| {
            let (unit, setting) = (&units[number], &ladder.rungs[rung].units[number]);
            let width = setting.activations.map_or(4.0, |inputs| f64::from(inputs.bits) / 8.0);
            Choice {
                noise: effects[number][rung],
                bytes: stored_bytes(unit, setting),
                work: width * unit.flops() / all_flops,
            }
        };
        let rungs = |number: usize| if ladder.pinned[number] { 1 } else { ladder.rungs.len() };
        let choices =
            (0..units.len()).map(|number| (0..rungs(number)).map(|rung| choice(number, rung)).collect()).collect();
        let weights = units
            .iter()
            .filter(|unit| !unit.is_tied)
            .filter_map(Unit::weight)
            .map(|(_, weight)| weight.len() as f64)
            .sum();
        let mut path = Self { choices, moves: Vec::new(), weights };
        path.fill(if let Goal::Bits(bits) = goal { Some(bits * weights / 8.0) } else { None });
        path
    }

    fn fill(&mut self, budget: Option<f64>) {
        // Doubling the width of all arithmetic costs as much as a fifth more size, and each move a
        // little, so that fewer units are raised.
        let (work_cost, move_cost) = if budget.is_some() { (0.0, 1e-9) } else { (0.2, 0.002) };
        let (mut rungs, mut bytes) = (self.rungs(0), self.bytes(0));
        let first_bytes = bytes.max(1.0);
        loop {
            let options = self
                .choices
                .iter()
                .enumerate()
                .flat_map(|(unit, choices)| (rungs[unit] + 1..choices.len()).map(move |rung| (unit, rung)));
            let scored = options.filter_map(|(unit, rung)| {
                let (from, to) = (self.choices[unit][rungs[unit]], self.choices[unit][rung]);
                let is_allowed =
                    budget.is_none_or(|budget| to.noise < from.noise && bytes + to.bytes - from.bytes <= budget);
                let cost =
                    ((to.bytes - from.bytes) / first_bytes).max(0.0) + work_cost * (to.work - from.work) + move_cost;
                is_allowed.then_some(((from.noise - to.noise) / cost, unit, rung))
            });
            let Some((_, unit, rung)) = scored.rev().max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
            let (from, to) = (self.choices[unit][rungs[unit]], self.choices[unit][rung]);
            bytes += to.bytes - from.bytes;
            rungs[unit] = rung;
            self.moves.push(Move { unit, rung, gain: from.noise - to.noise });
        }
    }

    pub fn len(&self) -> usize {
        self.moves.len()
    }

    pub fn rungs(&self, length: usize) -> Vec<usize> {
        let mut rungs = vec![0; self.choices.len()];
        self.moves[..length].iter().for_each(|&Move { unit, rung, .. }| rungs[unit] = rung.max(rungs[unit]));
        rungs
    }

    /// Sorts the first `length` moves so that those which remove the least noise come last.
    pub fn sort_by_gain(&mut self, length: usize) {
        self.moves[..length].sort_by(|a, b| b.gain.total_cmp(&a.gain));
    }

    pub fn raised_units(&self, length: usize) -> usize {
        self.rungs(length).iter().filter(|&&rung| rung > 0).count()
    }

    fn total(&self, length: usize, of: fn(Choice) -> f64) -> f64 {
        self.choices.iter().zip(self.rungs(length)).map(|(choices, rung)| of(choices[rung])).sum()
    }

    pub fn bytes(&self, length: usize) -> f64 {
        self.total(length, |choice| choice.bytes)
    }

    pub fn average_bits(&self, length: usize) -> f64 {
        8.0 * self.bytes(length) / self.weights.max(1.0)
    }

    /// As if the units' noises were independent.
    pub fn predicted_noise(&self, length: usize) -> f64 {
        self.total(length, |choice| choice.noise)
    }

    /// The length of a mix that is predicted to be `decibels` better, without the moves that it can spare.
    pub fn gaining(&mut self, length: usize, decibels: f64) -> usize {
        let wanted = self.predicted_noise(length) * 10f64.powf(-decibels / 10.0);
        let first_enough =
            |path: &Self, from| (from..path.len()).find(|&length| path.predicted_noise(length) <= wanted);
        let Some(longer) = first_enough(self, length + 1) else { return self.len() };
        self.sort_by_gain(longer);
        first_enough(self, 1).unwrap_or(longer)
    }
}

/// Codes, scales and zero points. A head that is tied to a table adds none while it is quantized.
fn stored_bytes(unit: &Unit, setting: &Setting) -> f64 {
    let Some((side, weight)) = unit.weight() else { return 0.0 };
    let Some(format) = setting.weights.map(|weights| weights.format) else {
        return (weight.len() * unit.operands[side].ty.scalar().map_or(4, |scalar| scalar.bytes())) as f64;
    };
    if unit.is_tied { 0.0 } else { format.stored_bytes(weight.rows(), weight.channels()) }
}
