//! Orthogonal transforms that spread outliers over all channels, as in QuaRot (Ashkboos et al., 2024).
//!
//! Both kinds rewrite the float model and leave its results the same, so every later stage takes it as any other.

mod basis;
mod folded;
mod passage;
mod run_time;
mod space;
mod weights;

use std::collections::HashMap;

use crate::calibrate::{ChannelObserver, Channels};
use crate::choice::Choice;
use crate::data::Dataset;
use crate::error::Result;
use crate::flag::{ROTATE_FOLDED, ROTATE_RUN_TIME};
use crate::ir::{Function, Index, Module, Value};
use crate::model::units::{Geometry, Unit, marks};
use crate::model::{Constants, Model};
use crate::options::spec::Rotate;
use crate::progress::Progress;
use crate::wording::{self, count};
use run_time::Family;
use space::Space;

/// The size of a channel takes few samples to tell.
const MOST_SAMPLES: usize = 8;

/// The value of `--rotate` that has changed the basis of the units of `module`.
pub fn recorded_in(module: &Module) -> Rotate {
    let mut operations = module.functions.iter().flat_map(Function::operations);
    operations.find_map(|op| Rotate::from_name(marks::text(op, marks::ROTATED)?)).unwrap_or_default()
}

/// Rotates all that takes no more than new weights. `function` must be folded. Returns what the user should know.
pub fn fold(function: &mut Function, units: &[Unit], mode: Rotate) -> Result<Vec<String>> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let mut spaces = space::find(&constants, units);
    let unties = |space: &Space| unties(space, units);
    if mode == Rotate::RunTime {
        spaces.retain(|space| !unties(space));
    }

    let mut notes = Vec::new();
    let readers = spaces.iter().flat_map(|space| &space.readers).map(|reader| reader.unit);
    let mut readers: Vec<_> = readers.collect();
    readers.sort_unstable();
    if !readers.is_empty() {
        let names = wording::list(readers.iter().map(|&unit| &units[unit].name));
        notes
            .push(format!("rotations are folded into the weights, ahead of {}: {names}", count(readers.len(), "unit")));
    } else if mode == Rotate::Folded {
        let note = format!(
            "{ROTATE_FOLDED} has no effect: no residual stream under a norm, and no values of attention, pass \
                    from weights to weights; {ROTATE_RUN_TIME} needs only dots"
        );
        notes.push(note);
    }
    if spaces.iter().any(unties) {
        let note = format!(
            "the head is no longer tied to its table, since the last norm's gain lies between them, so the two \
                    are stored apart; {ROTATE_RUN_TIME} keeps them one"
        );
        notes.push(note);
    }
    folded::Edits::of(&constants, units, &spaces)?.apply(function, units, mode)?;
    Ok(notes)
}

/// Whether a table writes into `space`, and its tied head would not get the same new weight.
fn unties(space: &Space, units: &[Unit]) -> bool {
    let is_written_by = |head: &Unit| space.writers.iter().any(|&table| units[table].weight_id == head.weight_id);
    let follows = |head: &Unit| space.readers.iter().any(|reader| reader.unit == head.id && reader.gain.is_none());
    units.iter().any(|head| head.is_tied && !head.is_gather() && is_written_by(head) && !follows(head))
}

/// How large a channel counts as.
#[derive(Clone, Copy, PartialEq)]
pub enum Means {
    /// Refinement will shift them away, or correct for them.
    Removed,
    Kept,
}

/// Gives each of the `wanted` dots whose input is not rotated yet a transform of its own. Returns what the user should know.
pub fn at_run_time(
    model: &mut Model,
    units: &[Unit],
    wanted: impl Fn(&Unit) -> bool,
    samples: Option<(&Dataset, Means)>,
    progress: &dyn Progress,
) -> Result<Vec<String>> {
    let index = Index::new(&model.function);
    let constants = Constants::new(&index);
    let is_rotated =
        |unit: &Unit| index.definition(unit.result).is_some_and(|op| op.attribute(marks::ROTATED).is_some());
    let is_wanted = |unit: &Unit| {
        wanted(unit) && !is_rotated(unit) && unit.weight().is_some() && matches!(unit.geometry, Geometry::Dot(_))
    };
    let families = run_time::families(units, is_wanted);
    let sizes = match samples {
        Some((samples, means)) => channel_sizes(model, units, &families, samples, means, progress)?,
        None => vec![None; families.len()],
    };

    let dots: Vec<_> = families.iter().flat_map(|family| &family.dots).collect();
    let mut notes = Vec::new();
    if !dots.is_empty() {
        notes.push(format!("the inputs of {} are rotated at run time", count(dots.len(), "dot")));
    } else if !units.iter().any(|unit| is_wanted(unit) || is_rotated(unit)) {
        notes.push(format!("{ROTATE_RUN_TIME} has no effect, since no dot with a weight is quantized"));
    }
    let left: Vec<_> = units.iter().filter(|unit| is_wanted(unit) && !dots.contains(&&unit.id)).collect();
    if !left.is_empty() {
        notes.push(format!(
            "{}: not rotated, since that takes a static shape and one summed last axis of a multiple of 8 channels",
            wording::list(left.iter().map(|unit| &unit.name))
        ));
    }
    run_time::Edits::of(&constants, units, &families, &sizes)?.apply(&mut model.function, units)?;
    Ok(notes)
}

/// For each family, the size of each channel of its inputs; `None` if no sample reaches them.
fn channel_sizes(
    model: &Model,
    units: &[Unit],
    families: &[Family],
    samples: &Dataset,
    means: Means,
    progress: &dyn Progress,
) -> Result<Vec<Option<Vec<f32>>>> {
    let (mut family_of, mut axes) = (HashMap::<Value, usize>::new(), HashMap::new());
    for (number, family) in families.iter().enumerate() {
        for input in family.dots.iter().filter_map(|&unit| run_time::input_of(&units[unit])) {
            family_of.insert(input, number);
            axes.insert(input, model.function.values[input].rank().unwrap_or(1) - 1);
        }
    }
    let mut totals: Vec<Option<Channels>> = vec![None; families.len()];
    for (input, channels) in
        ChannelObserver::measure(model, &axes, &samples.spread(MOST_SAMPLES), "Rotating", progress)?
    {
        let total = &mut totals[family_of[&input]];
        *total = Some(match total.take() {
            Some(earlier) => earlier.merged(&channels),
            None => channels,
        });
    }
    let power = if means == Means::Removed { Channels::variance } else { Channels::power };
    let sizes = |total: Channels| (0..total.len()).map(|channel| power(&total, channel).sqrt()).collect();
    Ok(totals.into_iter().map(|total| total.map(sizes)).collect())
}
