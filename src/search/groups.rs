//! Which units must stay on one rung.

use std::collections::HashMap;

use crate::model::units::{Unit, UnitId, WeightId};
use crate::options::spec::WeightSetting;

/// What units may have in common that holds them together.
#[derive(PartialEq, Eq, Hash)]
enum Bond<'a> {
    /// It would be stored once for each setting.
    Weight { id: WeightId, is_embedding: bool },
    /// Its layers could not be rolled into a loop again.
    Operation(&'a str),
    /// The gather holds the weight of this dot.
    Experts(UnitId),
    /// The runtime holds them in one piece. This is the number of the list.
    Runtime(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum TiedHead {
    /// It may get wider activations, or become float, without its table.
    Apart,
    WithTable,
}

/// A `pinned` unit never moves, and is a group of its own. The weights of each of a runtime's `bonds` stay together.
pub fn groups(units: &[Unit], pinned: &[bool], head: TiedHead, bonds: &[Vec<WeightId>]) -> Vec<Vec<UnitId>> {
    let mut groups: Vec<Vec<UnitId>> = units.iter().map(|unit| vec![unit.id]).collect();
    let mut group_of: Vec<UnitId> = units.iter().map(|unit| unit.id).collect();
    let mut first_holders = HashMap::new();
    for unit in units.iter().filter(|unit| !pinned[unit.id]) {
        let weight =
            unit.weight_id.map(|id| Bond::Weight { id, is_embedding: unit.is_embedding() && head == TiedHead::Apart });
        let experts = unit.experts.map(|experts| Bond::Experts(experts.dot));
        let runtime = unit.weight_id.and_then(|id| bonds.iter().position(|bond| bond.contains(&id))).map(Bond::Runtime);
        for bond in [Bond::Operation(unit.operation_name())].into_iter().chain(weight).chain(experts).chain(runtime) {
            let (kept, joining) = (group_of[*first_holders.entry(bond).or_insert(unit.id)], group_of[unit.id]);
            for member in std::mem::take(&mut groups[joining]) {
                group_of[member] = kept;
                groups[kept].push(member);
            }
        }
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// Of the weight of `unit`, which is float without a `setting`.
pub fn stored_bytes(unit: &Unit, setting: Option<WeightSetting>) -> f64 {
    let Some((side, view)) = unit.weight() else { return 0.0 };
    match setting {
        Some(setting) => setting.format.bytes(view.rows(), view.channels()),
        None => (view.len() * unit.operands[side].ty.scalar().map_or(4, |scalar| scalar.bytes())) as f64,
    }
}
