//! Fixes the open sizes that IREE cannot compile.
//!
//! IREE 3.14 lacks most operations whose sizes are operands, and gets attention wrong without barriers, behind which
//! it loses an open size. So such a function is lowered for fixed sizes. An open batch stays open all the same, as a
//! loop over its rows, if no row depends on another.

use super::row_loop::loop_over_rows;
use crate::engine::Plan;
use crate::error::{Error, Result, error};
use crate::flag::OPEN_SIZES;
use crate::ir::{Convolution, DotDimensions, Function, Module, Operation, Tensor, Type, inline_calls};
use crate::model::Model;
use crate::model::units::marks;
use crate::report::Fidelity;
use crate::targets::mlir::lower::{Lowering, lower};
use crate::targets::mlir::sample_shapes::{Shapes, given_shapes, has_several_rows, made_up_inputs, sample_shapes};
use crate::transform::fold;
use crate::{import, wording};

/// The rows of the batch that shows whether rows depend on each other.
const TRIAL_ROWS: usize = 3;

/// Noise over signal that is the rounding of floats.
const SAME_RESULTS: f64 = 1e-7;

/// Whether [`lower_for_fixed_sizes`] has to take the place of [`lower`]. `given` is --open-sizes.
pub fn must_be_fixed_in(model: &Model, given: &[usize]) -> bool {
    model.entry_functions().iter().any(|entry| must_be_fixed(entry, given))
}

fn must_be_fixed(function: &Function, given: &[usize]) -> bool {
    let is_open = |ty: &Type| ty.element().is_some() && ty.shape().is_none();
    let is_beyond_iree = |op: &&Operation| match op.stablehlo() {
        "dynamic_reshape" | "dynamic_gather" | "dynamic_pad" | "dynamic_conv" => true,
        "convolution" if Convolution::of(op).is_ok_and(|convolution| convolution.feature_groups > 1) => {
            is_open(&function.values[op.operands[0]])
        }
        "dot_general" if DotDimensions::of(op, &function.values).is_ok_and(|dot| dot.batching[0].is_empty()) => false,
        "dot_general" | "gather" | "dynamic_update_slice" | "scatter" | "while" | "sort" => {
            op.operands.iter().any(|&operand| is_open(&function.values[operand]))
        }
        _ => false,
    };
    function.argument_types().any(is_open) && (!given.is_empty() || function.operations().iter().any(is_beyond_iree))
}

/// Refuses, ahead of the work, a model whose sizes nothing gives.
pub fn check(model: &Model, given: &[usize]) -> Result<()> {
    if !given.is_empty() && !must_be_fixed_in(model, given) {
        return Err(error!("{OPEN_SIZES} is for a model that has open sizes").help("leave it out"));
    }
    let entries = model.entry_functions();
    let mut fixed = entries.iter().filter(|entry| must_be_fixed(entry, given));
    fixed.try_for_each(|entry| shapes_for(entry, given).map(drop))
}

/// `neutral` is in the qcast form. Also returns what the user should know.
pub fn lower_for_fixed_sizes(neutral: Model, lowering: Lowering, given: &[usize]) -> Result<(Module, Vec<String>)> {
    let names: Vec<_> = neutral.entries().iter().map(|entry| entry.name().to_owned()).collect();
    let (mut module, mut notes, mut looped) = (neutral.into_module(), Vec::new(), Vec::new());
    for name in &names {
        let position = module.entry(Some(name))?;
        let open = inline_calls(&module, &module.functions[position], &|call| call.name == "func.call")?;
        if !must_be_fixed(&open, given) {
            continue;
        }
        let mut shapes = shapes_for(&open, given)?;
        let has_batch = shapes.iter().flatten().any(Option::is_none);
        let mixes_rows = sample_shapes(&open).is_some_and(|sample| has_several_rows(&open, &sample));
        let keeps_batch = has_batch && !mixes_rows && has_independent_rows(&open, &module, &shapes);
        if has_batch && !keeps_batch {
            shapes = sample_shapes(&open).ok_or_else(|| unknown_sizes(&open))?;
        }
        let mut fixed = open.clone();
        fold::fix_shapes(&mut fixed, &module, &made_up_inputs(&open, &shapes, 1))
            .map_err(|error| error.note(format!("while fixing the sizes of @{name}")))?;
        for marks in &mut fixed.argument_attributes {
            marks.remove(marks::SAMPLE_SHAPE);
        }
        notes.push(note_on(&open, &shapes));
        module.functions[position] = fixed;
        if keeps_batch {
            looped.push((name, shapes.iter().map(|shape| shape.first() == Some(&None)).collect::<Vec<_>>()));
        }
    }

    let mut model = match &names[..] {
        [only] => import::import(module, Some(only))?,
        _ => import::import_all(module, &mut notes)?,
    };
    notes.extend(lower(&mut model, lowering)?);
    let mut module = model.into_module();
    for (name, has_rows) in looped {
        loop_over_rows(&mut module, name, &has_rows)?;
    }
    Ok((module, notes))
}

/// From `given`, or else from the longest sample.
fn shapes_for(function: &Function, given: &[usize]) -> Result<Shapes> {
    let mut shapes = given_shapes(function, given)?.ok_or_else(|| unknown_sizes(function))?;
    let from_samples = sample_shapes(function);
    for (position, shape) in shapes.iter_mut().enumerate() {
        for (axis, size) in shape.iter_mut().enumerate().skip(1).filter(|(_, size)| size.is_none()) {
            *size = from_samples.as_ref().ok_or_else(|| unknown_sizes(function))?[position][axis];
        }
    }
    Ok(shapes)
}

fn unknown_sizes(function: &Function) -> Error {
    let types = wording::list(function.argument_types());
    error!("IREE cannot compile @{} with the open sizes of {types}", function.name)
        .help(format!("fix them with {OPEN_SIZES}: one number for each, or one for all lengths"))
}

/// Whether a batch gives what its rows give one by one. Casts would turn the last bits of a sum into whole steps.
fn has_independent_rows(function: &Function, module: &Module, shapes: &Shapes) -> bool {
    let mut function = function.clone();
    function.remove_activation_casts();
    let Ok(plan) = Plan::new(module, &function, &[]) else { return false };
    let trial = |batch: Vec<Tensor>| -> Result<bool> {
        let together = plan.run(&batch)?;
        if together.iter().any(|result| result.shape().first() != Some(&TRIAL_ROWS)) {
            return Ok(false);
        }
        for row in 0..TRIAL_ROWS {
            let part = |(input, shape): (&Tensor, &Vec<_>)| match shape.first() {
                Some(None) => input.part(row..row + 1),
                _ => input.clone(),
            };
            let alone = plan.run(&batch.iter().zip(shapes).map(part).collect::<Vec<_>>())?;
            let differs = |(all, one): (&Tensor, &Tensor)| {
                let among_others = all.part(row..row + 1);
                among_others.shape() != one.shape()
                    || Fidelity::of(&among_others, one).relative_noise() > tolerance_of(one)
            };
            if together.iter().zip(&alone).any(differs) {
                return Ok(false);
            }
        }
        Ok(true)
    };
    // A model that refuses such a batch has no rows to loop over either.
    let gentle = made_up_inputs(&function, shapes, TRIAL_ROWS);
    let wide = gentle.iter().map(with_rows_far_apart).collect();
    [gentle, wide].into_iter().all(|batch| trial(batch).unwrap_or(false))
}

/// Signed floats, each row thirty times as large as the one before, which a bound on the whole batch would notice.
fn with_rows_far_apart(input: &Tensor) -> Tensor {
    if !input.scalar().is_float() || input.shape().first() != Some(&TRIAL_ROWS) {
        return input.clone();
    }
    let row_length = input.len() / TRIAL_ROWS;
    let spread = |(place, number): (usize, f64)| (number - 0.5) * 30f64.powi((place / row_length) as i32 - 1) * 4.0;
    Tensor::from_numbers(input.scalar(), input.shape(), input.numbers().enumerate().map(spread))
}

fn tolerance_of(result: &Tensor) -> f64 {
    if result.scalar().is_half() { 1e3 * SAME_RESULTS } else { SAME_RESULTS }
}

fn note_on(function: &Function, shapes: &Shapes) -> String {
    let types = wording::list(function.argument_types().zip(shapes).map(|(ty, shape)| ty.with_dims(shape.clone())));
    let rows = if shapes.iter().flatten().any(Option::is_none) { ", one row after another" } else { "" };
    format!("@{} takes {types}{rows}, since IREE needs fixed sizes for it; {OPEN_SIZES} chooses them", function.name)
}
