//! Units that do the same work in different entry points, and so share their ranges and corrections.
//!
//! A unit follows the units of an earlier entry point that use its weight, if its own has no samples,
//! or if the two hand each other their state and so see the same sequences.

use std::collections::{BTreeMap, BTreeSet};

use crate::calibrate::{Measurements, Summary};
use crate::ir::Value;
use crate::model::state::Wiring;
use crate::model::units::{Peers, Unit, UnitId};
use crate::rewrite::recipe::{Decision, Reason, Recipe};
use crate::transform::Network;

/// Only the entry points in `sampled` have samples.
pub fn find(network: &Network, sampled: &[usize], wiring: Option<&Wiring>) -> Peers {
    let Network { units, weights, model, .. } = network;
    let entry_of = model.entries_of(units);
    let is_sampled: Vec<_> = entry_of.iter().map(|entry| sampled.contains(entry)).collect();
    let reads_sequences = |entry: usize| wiring.is_some_and(|wiring| wiring.reads_sequences(entry));

    let mut leaders = vec![Vec::new(); units.len()];
    for weight in weights {
        let mut by_entry: BTreeMap<usize, Vec<UnitId>> = BTreeMap::new();
        for &unit in weight.uses.iter().filter(|&&unit| !units[unit].is_gather()) {
            by_entry.entry(entry_of[unit]).or_default().push(unit);
        }
        let Some((&first, first_uses)) = by_entry.iter().find(|(entry, _)| sampled.contains(entry)) else { continue };
        for (&entry, uses) in by_entry.iter().filter(|(entry, _)| **entry != first) {
            let is_alike = uses.len() == first_uses.len();
            if sampled.contains(&entry) && !(is_alike && reads_sequences(entry) && reads_sequences(first)) {
                continue;
            }
            for (order, &unit) in uses.iter().enumerate() {
                leaders[unit] = if is_alike { vec![first_uses[order]] } else { first_uses.clone() };
            }
        }
    }
    Peers { leaders, is_sampled }
}

fn input_of(unit: &Unit) -> Option<Value> {
    Some(unit.activations().next()?.1)
}

/// Adds the inputs of the leaders whose followers' inputs are `wanted`.
pub fn with_leaders(mut wanted: Vec<Value>, units: &[Unit], peers: &Peers) -> Vec<Value> {
    let asked_for: BTreeSet<_> = wanted.iter().copied().collect();
    for unit in units.iter().filter(|unit| input_of(unit).is_some_and(|input| asked_for.contains(&input))) {
        wanted.extend(peers.leaders[unit.id].iter().filter_map(|&leader| input_of(&units[leader])));
    }
    wanted
}

/// Gives each leader what its followers have seen too, and each follower what its leaders then have.
pub fn pool_statistics(measurements: &mut Measurements, units: &[Unit], peers: &Peers) {
    let Measurements { probes, tensors } = measurements;
    let name_of = |unit: UnitId| Some(probes.for_value(input_of(&units[unit])?)?.name.clone());
    let mut pairs = BTreeSet::new();
    for unit in units {
        pairs.extend(peers.leaders[unit.id].iter().filter_map(|&leader| name_of(unit.id).zip(name_of(leader))));
    }
    for (follower, leader) in &pairs {
        if let Some(summary) = tensors.remove(follower) {
            tensors.entry(leader.clone()).or_default().merge(&summary);
        }
    }
    for (follower, leader) in pairs {
        if let Some(pooled) = tensors.get(&leader).cloned() {
            tensors.entry(follower).or_insert_with(Summary::default).merge(&pooled);
        }
    }
}

/// That an entry point without samples lacks statistics is no surprise.
pub fn explain_unsampled(recipe: &mut Recipe, peers: &Peers) {
    for (decision, &is_sampled) in recipe.decisions.iter_mut().zip(&peers.is_sampled) {
        if !is_sampled && matches!(decision, Decision::Float(Reason::Unmeasured)) {
            *decision = Decision::Float(Reason::NoSamples);
        }
    }
}
