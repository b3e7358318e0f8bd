//! Improves a recipe by looking at what each unit computes: `--effort standard` and `high`.
//!
//! The samples go through the network once, and wait in front of each unit while it is fitted.
//! Under `high` a second stream goes through the units fitted so far, and each unit learns to
//! give the float output from that stream's input.

mod attention;
mod channels;
mod check;
mod fit;
mod grouped;
mod linear;
mod member;
mod moments;
mod rounding;
mod rows;
mod smoothing;
mod steps;
mod streams;

use std::collections::HashMap;
use std::sync::Arc;

pub use steps::{Refinement, Refinements};

use crate::dataset::Dataset;
use crate::encode::{self, Decision, Encoding, Recipe, Stored};
use crate::error::Result;
use crate::import::Model;
use crate::ir::{Index, Value};
use crate::progress::Progress;
use crate::solve::Method;
use crate::spec::Effort;
use crate::stages::Cutter;
use crate::units::{ChannelMap, Constants, Geometry, Tail, Unit};
use crate::wording;
use fit::Shortfall;
use member::Member;
use rows::Reading;
use streams::Streams;

/// Units that are fitted together, since they read the same values in the same way.
struct Task {
    /// Where their inputs exist.
    position: usize,
    units: Vec<usize>,
    inputs: Vec<Value>,
    /// `None` for a product of two activations.
    reading: Option<Reading>,
    /// False if the user or the module has fixed the ranges, which smoothing would move.
    may_smooth: bool,
}

pub fn refine(
    model: &Model,
    units: &[Unit],
    recipe: &mut Recipe,
    samples: &Dataset,
    effort: Effort,
    steps: Refinements,
    progress: &dyn Progress,
) -> Result<()> {
    let index = Index::new(&model.function);
    let constants = Constants::new(&index);
    let Some(mut cutter) = Cutter::new(&constants) else {
        recipe.notes.push("the model passes tuples or tokens between its layers, so the effort is quick".into());
        return Ok(());
    };
    let mut shortfalls = Vec::new();
    let tasks = plan(&index, &cutter, units, recipe, &mut shortfalls);
    for task in &tasks {
        task.inputs.iter().for_each(|&input| cutter.keep(input, task.position));
    }
    let positions: Vec<_> = tasks.iter().map(|task| task.position).collect();
    let mut streams = Streams::new(model, &cutter, units, &positions, samples, effort == Effort::High)?;

    progress.begin("Refining", tasks.iter().map(|task| task.units.len()).sum());
    for task in &tasks {
        streams.advance(task.position, recipe)?;
        let encodings = task.units.iter().filter_map(|&unit| recipe.encoding(unit));
        let (fitted, shortfall) = match &task.reading {
            None => {
                let operands = [streams.inputs(task.inputs[0])?, streams.inputs(task.inputs[1])?];
                let balanced = encodings.map(|quick| {
                    attention::balance(&units[task.units[0]], quick, operands.each_ref(), steps)
                        .unwrap_or_else(|| quick.clone())
                });
                (balanced.collect(), None)
            }
            Some(reading) => {
                let members = task.units.iter().zip(encodings).map(|(&unit, encoding)| {
                    Member::new(&constants, &units[unit], encoding, Tail::of(&constants, &units[unit]).bias)
                });
                fit::fit(
                    reading,
                    &members.collect::<Result<Vec<_>>>()?,
                    &streams.inputs(task.inputs[0])?,
                    if task.may_smooth { steps } else { steps.without(&[Refinement::Smoothing, Refinement::Ranges]) },
                )
            }
        };
        task.units.iter().zip(fitted).for_each(|(&unit, encoding)| adopt(recipe, units, unit, encoding));
        for &unit in &task.units {
            shortfalls.extend(shortfall.map(|shortfall| (shortfall, unit)));
            progress.advance();
        }
    }
    if streams.len() < samples.len() && !tasks.is_empty() {
        recipe.notes.push(format!(
            "rounding and smoothing use {} of the {} samples, to bound memory",
            streams.len(),
            samples.len()
        ));
    }
    shortfalls.sort();
    recipe.notes.extend(shortfalls.chunk_by(|a, b| a.0 == b.0).map(|group| {
        let names: Vec<_> = group.iter().map(|&(_, unit)| &units[unit].name).collect();
        format!("{}: nearest rounding, {}", wording::list(&names), group[0].0.text())
    }));
    Ok(())
}

/// The tasks, in the order in which their inputs come to exist.
fn plan(
    index: &Index,
    cutter: &Cutter,
    units: &[Unit],
    recipe: &Recipe,
    shortfalls: &mut Vec<(Shortfall, usize)>,
) -> Vec<Task> {
    let digest = |number: usize| {
        let codes = recipe.encoding(number).filter(|_| !units[number].is_gather())?.matrix()?.codes.as_slice()?;
        Some(xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(codes)))
    };
    let digests: Vec<_> = (0..units.len()).map(digest).collect();
    let mut uses: HashMap<u64, usize> = HashMap::new();
    digests.iter().flatten().for_each(|&digest| *uses.entry(digest).or_default() += 1);

    let mut tasks: Vec<Task> = Vec::new();
    for (number, unit) in units.iter().enumerate().filter(|(_, unit)| !unit.is_gather()) {
        let Some(encoding) = recipe.encoding(number) else { continue };
        if digests[number].is_some_and(|digest| uses[&digest] > 1) {
            shortfalls.push((Shortfall::Shared, number));
            continue;
        }
        let inputs: Vec<_> = unit.activations().map(|(_, value)| value).collect();
        let births: Option<Vec<_>> =
            inputs.iter().map(|&input| cutter.birth(input).filter(|_| !unit.is_nested)).collect();
        let reading = Reading::of(unit);
        let is_product = inputs.len() == 2 && matches!(unit.geometry, Geometry::Dot(_));
        let is_automatic = encoding
            .setting
            .activations
            .is_none_or(|setting| setting.method == Method::Auto && setting.range.is_none());
        let may_smooth = is_automatic
            && recipe.between.is_none()
            && inputs.iter().all(|&input| encode::stats_behind(index, input).is_none());
        let Some(position) = births
            .and_then(|births| births.into_iter().max())
            .filter(|_| reading.is_some() || (is_product && may_smooth))
        else {
            shortfalls.extend(
                unit.weight().map(|_| (if unit.is_nested { Shortfall::Nested } else { Shortfall::Unusual }, number)),
            );
            continue;
        };
        let is_company = |task: &&mut Task| {
            let first = recipe.encoding(task.units[0]).map(|first| first.setting.activations);
            reading.is_some()
                && (&task.inputs, &task.reading, first) == (&inputs, &reading, Some(encoding.setting.activations))
        };
        match tasks.iter_mut().rev().take(16).find(is_company) {
            Some(task) => task.units.push(number),
            None => tasks.push(Task { position, units: vec![number], inputs, reading, may_smooth }),
        }
    }
    tasks.sort_by_key(|task| task.position);
    tasks
}

/// Records a unit's new encoding. A table that shared its codes takes the new ones too, and undoes
/// their smoothing on the rows that it looks up.
fn adopt(recipe: &mut Recipe, units: &[Unit], number: usize, encoding: Encoding) {
    let matrix_of = |encoding: &Encoding| encoding.matrix().cloned();
    if let (true, Some(old), Some(new)) =
        (units[number].is_tied, recipe.encoding(number).and_then(matrix_of), matrix_of(&encoding))
    {
        let factors = encoding.smoothing.iter().flatten().next().map(|map| &map.scale);
        for (unit, decision) in units.iter().zip(&mut recipe.decisions) {
            let (Geometry::Gather(gather), Decision::Quantized(table)) = (&unit.geometry, decision) else { continue };
            let correction = factors.map(|factors| ChannelMap::scaling(gather.offset_dims.clone(), factors.clone()));
            if matrix_of(table).is_some_and(|own| own.codes == old.codes)
                && correction.as_ref().is_none_or(|map| map.fits(&unit.result_type))
            {
                (table.operands, table.correction) = (vec![Stored::Weight(Arc::clone(&new))], correction);
            }
        }
    }
    recipe.decisions[number] = Decision::Quantized(Box::new(encoding));
}
