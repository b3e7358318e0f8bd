//! Solves each weight once for each setting that its uses have, with nearest rounding.

use ndarray::ArrayView2;

use super::{Subject, shared_casts};
use crate::error::Result;
use crate::limits::check_cancelled;
use crate::progress::Progress;
use crate::recipe::{Decision, EncodedId, EncodedWeight, Reason, Recipe};
use crate::solve::{Sharing, WeightGrid};
use crate::spec::WeightSetting;
use crate::units::{Constants, Domains, Tail, UnitId, Weight};
use crate::wording;

pub(super) fn encode_all(
    constants: &Constants,
    domains: &Domains,
    subject: Subject,
    recipe: &mut Recipe,
    progress: &dyn Progress,
) -> Result<()> {
    progress.begin("Solving", subject.weights.len());
    for weight in subject.weights {
        check_cancelled()?;
        for (setting, uses) in uses_by_setting(weight, recipe) {
            encode(constants, domains, subject, setting, uses, recipe)?;
        }
        progress.advance();
    }
    recipe.notes.extend(note_on_short_groups(subject, recipe));
    Ok(())
}

fn uses_by_setting(weight: &Weight, recipe: &Recipe) -> Vec<(WeightSetting, Vec<UnitId>)> {
    let mut groups: Vec<(WeightSetting, Vec<UnitId>)> = Vec::new();
    for &unit in &weight.uses {
        let Some(setting) = recipe.encoding(unit).and_then(|encoding| encoding.setting.weights) else { continue };
        match groups.iter_mut().find(|(known, _)| *known == setting) {
            Some((_, uses)) => uses.push(unit),
            None => groups.push((setting, vec![unit])),
        }
    }
    groups
}

fn encode(
    constants: &Constants,
    domains: &Domains,
    subject: Subject,
    setting: WeightSetting,
    uses: Vec<UnitId>,
    recipe: &mut Recipe,
) -> Result<()> {
    let Some((_, view)) = subject.units[uses[0]].weight() else { return Ok(()) };
    let mut leave_float = |reason| {
        for &unit in &uses {
            recipe.decisions[unit] = Decision::Float(reason);
        }
        Ok(())
    };
    if view.len() == 0 {
        return leave_float(Reason::Empty);
    }
    let matrix = view.load(constants)?;
    // Without an early exit, this vectorises.
    if !matrix.view().fold(true, |all, value| all & value.is_finite()) {
        return leave_float(Reason::NonFiniteWeight);
    }

    shared_casts::share(constants.index, subject, &uses, view.rows(), recipe);
    let id = EncodedId::next_in(&recipe.weights);
    let mut grid = weight_grid(matrix.view(), &setting, None);
    let mut must_keep_sign = false;
    for unit in uses.iter().map(|&unit| &subject.units[unit]) {
        let Some(encoding) = recipe.decisions[unit.id].encoding_mut() else { continue };
        encoding.weight = Some(id);
        if let Some(cast) = encoding.casts.iter().flatten().next() {
            grid.make_room_for_bias(&Tail::of(constants, unit).bias, cast.ty().scales[0]);
        }
        must_keep_sign |= !unit.is_gather() && domains.restricts(unit.result, || has_one_sign(matrix.values()));
    }
    let matrix = grid.round_to_nearest(matrix.view());
    recipe.weights.push(EncodedWeight { id, setting, uses, matrix, must_keep_sign });
    Ok(())
}

fn has_one_sign(values: &[f32]) -> bool {
    values.iter().all(|&value| value >= 0.0) || values.iter().all(|&value| value <= 0.0)
}

/// The scales that `setting` gives `weights`. An error in row `k` counts `importance[k]` times.
pub fn weight_grid(weights: ArrayView2<f32>, setting: &WeightSetting, importance: Option<&[f32]>) -> WeightGrid {
    if setting.may_clip() {
        WeightGrid::clipped(weights, setting.format, importance)
    } else {
        WeightGrid::spanning(weights, setting.format)
    }
}

fn note_on_short_groups(subject: Subject, recipe: &Recipe) -> Option<String> {
    let mut names = Vec::new();
    for weight in &recipe.weights {
        if matches!(weight.setting.format.sharing, Sharing::Group(size) if weight.matrix.codes.nrows() % size != 0) {
            names.extend(weight.uses.iter().map(|&unit| &subject.units[unit].name));
        }
    }
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "the group size does not divide the weights of {}, so the last group is shorter",
        wording::list(names)
    ))
}
