//! The order in which to raise units: the most noise removed for the least cost first.

use std::collections::HashSet;

use super::groups::{TiedHead, groups, stored_bytes};
use super::ladder::Ladder;
use crate::model::units::{Unit, UnitId};
use crate::options::spec::Settings;

/// One group of units on one rung.
#[derive(Clone, Copy, Default)]
struct Choice {
    /// Relative, at the model's output.
    noise: f64,
    bytes: f64,
    /// The units' share of the model's arithmetic, times the bytes of an activation.
    work: f64,
}

/// A group goes up to a rung.
struct Move {
    group: usize,
    rung: usize,
    /// The noise that this removes.
    gain: f64,
}

/// A sequence of moves. A length picks the mix of rungs that so many of them lead to.
pub struct Path {
    /// The units that move together.
    groups: Vec<Vec<UnitId>>,
    /// By group, then by rung.
    choices: Vec<Vec<Choice>>,
    moves: Vec<Move>,
}

impl Path {
    /// `effects` holds each unit's noise on each rung.
    pub fn new(units: &[Unit], ladder: &Ladder, effects: &[Vec<f64>]) -> Self {
        let all_flops = units.iter().map(Unit::flops).sum::<f64>().max(1.0);
        let groups = groups(units, &ladder.pinned, TiedHead::Apart, &ladder.bonds);
        let mut choices = Vec::new();
        for group in &groups {
            let rungs = if ladder.pinned[group[0]] { 1 } else { ladder.rungs.len() };
            let mut by_rung = Vec::new();
            for (rung, settings) in ladder.rungs[..rungs].iter().enumerate() {
                let mut choice = Choice { bytes: bytes_of_group(units, group, settings), ..Choice::default() };
                for &unit in group {
                    let width = settings.units[unit].activations.map_or(4.0, |inputs| f64::from(inputs.bits) / 8.0);
                    choice.noise += effects[unit][rung];
                    choice.work += width * units[unit].flops() / all_flops;
                }
                by_rung.push(choice);
            }
            choices.push(by_rung);
        }
        let mut path = Self { groups, choices, moves: Vec::new() };
        path.fill();
        path
    }

    /// Adds the best move again and again.
    fn fill(&mut self) {
        /// Doubling the width of all arithmetic costs as much as a fifth more size.
        const WORK_COST: f64 = 0.2;
        /// Each move costs a little, so that fewer units are raised.
        const MOVE_COST: f64 = 0.002;
        let (mut rungs, first_bytes) = (self.group_rungs(0), self.bytes(0).max(1.0));
        loop {
            let mut best: Option<(f64, Move)> = None;
            for (group, choices) in self.choices.iter().enumerate() {
                let from = choices[rungs[group]];
                for (rung, to) in choices.iter().enumerate().skip(rungs[group] + 1) {
                    let (gain, growth) = (from.noise - to.noise, to.bytes - from.bytes);
                    let cost = (growth / first_bytes).max(0.0) + WORK_COST * (to.work - from.work) + MOVE_COST;
                    if best.as_ref().is_none_or(|(worth, _)| gain / cost > *worth) {
                        best = Some((gain / cost, Move { group, rung, gain }));
                    }
                }
            }
            let Some((_, next)) = best else { return };
            rungs[next.group] = next.rung;
            self.moves.push(next);
        }
    }

    pub fn len(&self) -> usize {
        self.moves.len()
    }

    fn group_rungs(&self, length: usize) -> Vec<usize> {
        let mut rungs = vec![0; self.groups.len()];
        for &Move { group, rung, .. } in &self.moves[..length] {
            rungs[group] = rung.max(rungs[group]);
        }
        rungs
    }

    /// By unit.
    pub fn rungs(&self, length: usize) -> Vec<usize> {
        let mut rungs = vec![0; self.groups.iter().map(Vec::len).sum()];
        for (group, rung) in self.groups.iter().zip(self.group_rungs(length)) {
            for &unit in group {
                rungs[unit] = rung;
            }
        }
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
        self.choices.iter().zip(self.group_rungs(length)).map(|(choices, rung)| of(choices[rung])).sum()
    }

    pub fn bytes(&self, length: usize) -> f64 {
        self.total(length, |choice| choice.bytes)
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

/// Each weight of a group counts once. A head that is tied to a table adds none while it is quantized.
fn bytes_of_group(units: &[Unit], group: &[UnitId], settings: &Settings) -> f64 {
    let (mut bytes, mut seen) = (0.0, HashSet::new());
    for unit in group.iter().map(|&unit| &units[unit]).filter(|unit| seen.insert(unit.weight_id)) {
        let setting = settings.units[unit.id].weights;
        if !(unit.is_tied && setting.is_some()) {
            bytes += stored_bytes(unit, setting);
        }
    }
    bytes
}
