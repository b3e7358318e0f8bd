//! Solves each weight once for each setting that its uses have, with nearest rounding.

use ndarray::ArrayView2;

use super::{Subject, shared_casts};
use crate::error::Result;
use crate::limits::check_cancelled;
use crate::model::Constants;
use crate::model::units::{Domains, Tail, UnitId, Weight, WeightMatrix};
use crate::options::spec::WeightSetting;
use crate::progress::Progress;
use crate::rewrite::recipe::{Decision, EncodedId, EncodedMatrix, EncodedWeight, Reason, Recipe};
use crate::solve::{QuantizedMatrix, Sharing, WeightGrid};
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
    if !matrix.all(f32::is_finite) {
        return leave_float(Reason::NonFiniteWeight);
    }

    shared_casts::share(constants.index, subject, &uses, view.rows(), recipe);
    let id = EncodedId::next_in(&recipe.weights);
    let mut biases = Vec::new();
    let mut must_keep_sign = false;
    for unit in uses.iter().map(|&unit| &subject.units[unit]) {
        let Some(encoding) = recipe.decisions[unit.id].encoding_mut() else { continue };
        encoding.weight = Some(id);
        if let Some(cast) = encoding.casts.iter().flatten().find(|cast| cast.is_static()) {
            biases.push(Bias { values: Tail::of(constants, unit).bias, input_scale: cast.ty().scales[0] });
        }
        must_keep_sign |= !unit.is_gather() && domains.restricts(unit.result, || has_one_sign(&matrix));
    }
    let matrix = round_to_nearest(matrix, &setting, &biases);
    recipe.weights.push(EncodedWeight { id, setting, uses, matrix, must_keep_sign });
    Ok(())
}

/// What a use adds to its sums of codes.
struct Bias {
    values: Vec<f64>,
    input_scale: f64,
}

fn round_to_nearest(matrix: WeightMatrix, setting: &WeightSetting, biases: &[Bias]) -> EncodedMatrix {
    let matrix = if setting.format.sharing == Sharing::Tensor { matrix.whole() } else { matrix };
    let mut rounded = None;
    for (columns, block) in matrix.blocks() {
        let part = if biases.is_empty() {
            setting.format.round(block.view(), setting.may_clip(), None)
        } else {
            let mut grid = weight_grid(block.view(), setting, None);
            for Bias { values, input_scale } in biases {
                let bias = if values.len() == matrix.channels() { &values[columns.clone()] } else { values };
                grid.make_room_for_bias(bias, *input_scale);
            }
            grid.round_to_nearest(block.view())
        };
        QuantizedMatrix::assemble(&mut rounded, matrix.channels(), columns, part);
    }
    EncodedMatrix::new(rounded.expect("an empty weight stays float"), matrix.pager())
}

fn has_one_sign(matrix: &WeightMatrix) -> bool {
    matrix.all(|value| value >= 0.0) || matrix.all(|value| value <= 0.0)
}

/// The scales that `setting` gives `weights`. An error in row `k` counts `importance[k]` times.
pub fn weight_grid(weights: ArrayView2<f32>, setting: &WeightSetting, importance: Option<&[f32]>) -> WeightGrid {
    setting.format.fit_grid(weights, setting.may_clip(), importance)
}

fn note_on_short_groups(subject: Subject, recipe: &Recipe) -> Option<String> {
    let mut names = Vec::new();
    for weight in &recipe.weights {
        if matches!(weight.setting.format.sharing, Sharing::Group(size) if weight.matrix.rows() % size != 0) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Tensor;
    use crate::options::spec::{Flags, Spec};
    use crate::tests::fixtures::{constant, network, noise, row_model};

    #[test]
    fn blocks_of_columns_round_as_the_whole_matrix_does() {
        let body = format!("%w = {}\n%y = stablehlo.dot %x, %w : (!t, !w) -> !t", constant(&noise(1, 8, 8)));
        let units = network(&row_model(&body)).units;
        let data = Tensor::new(&[40, 50], noise(1, 40, 50).into_iter().collect());
        // Large enough to widen some channels' scales.
        let biases = [Bias { values: (0..50).map(|channel| f64::from(channel) * 1e6).collect(), input_scale: 1.0 }];
        for spec in ["preset = 'w4'", "preset = 'w8'", "weights = { granularity = 'tensor' }"] {
            let settings = Spec::parse(spec, "spec.toml").unwrap().resolve(&Flags::default(), &units).unwrap();
            let rounded = |data: Tensor, is_transposed, block_width| {
                let matrix = WeightMatrix::in_blocks(data, is_transposed, block_width);
                let EncodedMatrix { codes, scales, zero_points, .. } =
                    round_to_nearest(matrix, &settings.default.weights.unwrap(), &biases);
                [codes, scales, zero_points]
            };
            let whole = rounded(data.clone(), false, 50);
            assert_eq!(rounded(data.clone(), false, 7), whole);
            assert_eq!(rounded(data.transposed(&[1, 0]), true, 7), whole);
        }
    }
}
