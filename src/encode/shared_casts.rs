//! Lets the uses of a small shared weight share their casts too.
//!
//! In the integer forms, each distinct cast brings a scale and a bias for every output channel. Over
//! the steps of an unrolled recurrent layer, those would outweigh the weight itself.

use super::{Subject, is_measured};
use crate::ir::Index;
use crate::model::units::UnitId;
use crate::rewrite::recipe::{Cast, Recipe};
use crate::rewrite::stats_behind;
use crate::solve::Range;

/// A scale and a bias, of four bytes each, take as much room as this many rows of codes.
const ROWS_PER_CAST: usize = 8;

/// The further casts may take this share of the room that the codes take.
const MOST_OVERHEAD: f64 = 0.1;

/// How much wider a shared range may be than its narrowest member. The last costs that member one bit.
const WIDENINGS: [f64; 5] = [1.0, 1.1, 1.25, 1.5, 2.0];

pub(super) fn share(index: &Index, subject: Subject, uses: &[UnitId], rows: usize, recipe: &mut Recipe) {
    let mut members = Vec::new();
    for &unit in uses {
        let (Some((side, input)), Some(encoding)) = (subject.units[unit].activations().next(), recipe.encoding(unit))
        else {
            continue;
        };
        let is_ours_to_move = is_measured(&encoding.setting) && stats_behind(index, input).is_none();
        if let Some(cast) = encoding.casts[side].as_ref().filter(|_| is_ours_to_move && !recipe.shares_cast_of(input)) {
            members.push((unit, side, cast.clone()));
        }
    }
    members.sort_by(|(.., a), (.., b)| width(a.range()).total_cmp(&width(b.range())));

    let casts: Vec<_> = members.iter().map(|(.., cast)| cast).collect();
    let affordable = 1 + (MOST_OVERHEAD * rows as f64) as usize / ROWS_PER_CAST;
    let mut clusters = Vec::new();
    for widening in WIDENINGS {
        clusters = cluster(&casts, widening);
        if clusters.len() <= affordable {
            break;
        }
    }
    for cluster in clusters {
        for (unit, side, _) in cluster.members.iter().map(|&member| &members[member]) {
            if let Some(encoding) = recipe.decisions[*unit].encoding_mut() {
                encoding.casts[*side] = Some(cluster.cast.clone());
            }
        }
    }
}

struct Cluster {
    cast: Cast,
    widest_allowed: f64,
    members: Vec<usize>,
}

/// `casts` come narrowest first.
fn cluster(casts: &[&Cast], widening: f64) -> Vec<Cluster> {
    let mut clusters: Vec<Cluster> = Vec::new();
    for (member, &cast) in casts.iter().enumerate() {
        let joined = |cluster: &Cluster| Range::union(&[cluster.cast.range(), cast.range()]);
        let has_room = |cluster: &&mut Cluster| {
            cluster.cast.format == cast.format && width(joined(cluster)) <= cluster.widest_allowed
        };
        match clusters.iter_mut().find(has_room) {
            Some(cluster) => {
                cluster.cast = Cast::per_tensor(cast.format, joined(cluster));
                cluster.members.push(member);
            }
            None => {
                let widest_allowed = widening * width(cast.range());
                clusters.push(Cluster { cast: cast.clone(), widest_allowed, members: vec![member] });
            }
        }
    }
    clusters
}

fn width(range: Range) -> f64 {
    range.with_zero().width()
}
