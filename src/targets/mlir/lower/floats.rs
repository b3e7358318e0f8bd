//! Spells the units in small floats as plain StableHLO, in every form: compilers have no quantized type for them.
//!
//! A product takes its fp8 operands as they are and gives `f32`, and the scales follow it. That is the form
//! which XLA's GPU compiler matches with cuBLASLt's fp8 kernels; those take the weight as `[channels, terms]`.

use std::collections::{HashMap, HashSet};

use super::contraction::{Contraction, Left, Right};
use super::expansion::barrier;
use super::lookup::Lookup;
use super::stored::emit_plain_activation;
use super::{Form, Workarounds, arithmetic, finish_pass};
use crate::error::Result;
use crate::ir::{Builder, FloatKind, Function, Index, Operation, QuantizedType, Scalar, Tensor, Value};
use crate::model::Constants;
use crate::model::units::{Geometry, marks};
use crate::rewrite::recipe::{SavedRecipe, SavedUnit, StoredWeight};

enum Replacement {
    Product(Contraction),
    Lookup(Lookup),
    /// The operation stays as it is, on dequantized operands.
    None,
}

fn stores_floats(ty: &QuantizedType) -> bool {
    ty.storage.scalar.is_float()
}

pub fn lower_small_floats(function: &mut Function) -> Result<()> {
    let mut results = function.operations().into_iter().flat_map(|op| &op.results);
    if !results.any(|&result| function.values[result].quantized().is_some_and(|ty| stores_floats(ty))) {
        return Ok(());
    }
    // Without a barrier, XLA would widen the weights while it compiles.
    let workarounds = Workarounds { barrier_on_weights: true, ..Workarounds::default() };
    let (first_new, mut units) = (function.values.len(), plan(function)?);
    function.rewrite(|builder, op| {
        match op.results.first().and_then(|result| units.remove(result)) {
            Some((op, Replacement::Product(contraction))) => emit_product(builder, op, &contraction),
            Some((_, Replacement::Lookup(lookup))) => lookup.emit(builder, &workarounds),
            Some((op, Replacement::None)) => builder.push(op),
            None => builder.push(op),
        }
        Ok(())
    })?;
    finish_pass("lower-floats", function, first_new)?;
    arithmetic::expand_casts(function, &workarounds, stores_floats)
}

/// By its result, each such unit's operation with its marks.
fn plan(function: &Function) -> Result<HashMap<Value, (Operation, Replacement)>> {
    let index = Index::new(function);
    let recipe = SavedRecipe::read(&Constants::new(&index))?;
    let has_floats =
        |saved: &&SavedUnit| saved.operands.iter().any(|operand| operand.quantized.is_some_and(stores_floats));
    // A table's layout follows that of the product that shares it.
    let (tables, products): (Vec<_>, Vec<_>) =
        recipe.units.iter().filter(has_floats).partition(|saved| saved.unit.is_gather());
    let (mut units, mut by_rows) = (HashMap::new(), HashSet::new());
    for saved in products.into_iter().chain(tables) {
        let replacement = if let Some(mut lookup) = Lookup::find(saved, Form::Integer) {
            lookup.is_shared_by_rows = by_rows.contains(&lookup.table.address());
            Replacement::Lookup(lookup)
        } else if let Some(contraction) = product_of_codes(saved) {
            by_rows.extend(saved.operands.iter().flat_map(|operand| &operand.weight).map(StoredWeight::address));
            Replacement::Product(contraction)
        } else {
            Replacement::None
        };
        let mut op = saved.op.clone();
        saved.record_on(&mut op);
        units.insert(saved.unit.result, (op, replacement));
    }
    Ok(units)
}

fn product_of_codes(saved: &SavedUnit) -> Option<Contraction> {
    let is_fp8 = |ty: &QuantizedType| stores_floats(ty) && ty.storage.scalar.bits() == 8;
    // No fp8 kernel takes groups of features, and IREE fails on them.
    let is_grouped = saved.unit.geometry.has_feature_groups();
    if saved.unit.is_gather()
        || is_grouped
        || !saved.operands.iter().all(|operand| operand.quantized.is_some_and(is_fp8))
    {
        return None;
    }
    Contraction::of(saved).ok().filter(|contraction| !contraction.is_hybrid())
}

fn emit_product(builder: &mut Builder, op: Operation, contraction: &Contraction) {
    let Left::Codes(input) = &contraction.left else { return builder.push(op) };
    let name = marks::text(&op, marks::NAME).unwrap_or_default().to_owned();
    let mut geometry = contraction.geometry.clone();
    let left = emit_plain_activation(builder, input, input.ty.storage.scalar);
    let right = match &contraction.right {
        Right::Codes(right) => emit_plain_activation(builder, right, right.ty.storage.scalar),
        Right::Weight { codes, .. } => {
            let mut codes = codes.clone();
            if let Geometry::Dot(dot) = &mut geometry {
                let terms = dot.contracting[1].len();
                codes = codes.transposed(&[terms].into_iter().chain(0..terms).collect::<Vec<_>>());
                dot.contracting[1] = (1..=terms).collect();
            }
            let constant = builder.constant(codes);
            barrier(builder, constant)
        }
    };
    let sums = contraction.emit_sums(builder, op, &geometry, [left, right], Scalar::F32.into());
    let scales = contraction.sum_scales();
    let axes = if scales.len() > 1 { vec![contraction.channel_axis] } else { Vec::new() };
    let real = builder.per_channel("stablehlo.multiply", sums, &axes, scales);
    contraction.finish(builder, &name, real);
}

/// The scales of 4-bit floats in the type that their format has: powers of two for MXFP4, and for NVFP4 `e4m3`
/// under one `f32` for the tensor.
pub fn emit_block_scales(builder: &mut Builder, scales: &[f64], shape: &[usize]) -> Value {
    let are_powers_of_two = scales.iter().all(|&scale| libm::frexp(scale).0 == 0.5);
    let kind = if are_powers_of_two { FloatKind::F8E8M0FNU } else { FloatKind::F8E4M3FN };
    let largest = scales.iter().copied().fold(0.0, f64::max);
    // A power of two leaves the scales the significant bits that they were solved with.
    let of_tensor = if are_powers_of_two { 1.0 } else { libm::exp2(libm::log2(largest / kind.largest()).ceil()) };
    let stored = Tensor::from_numbers(Scalar::Float(kind), shape, scales.iter().map(|scale| scale / of_tensor));
    let stored = builder.constant(stored);
    let stored = barrier(builder, stored);
    let wide = builder.convert(stored, Scalar::F32);
    if are_powers_of_two { wide } else { builder.binary_with("stablehlo.multiply", wide, of_tensor) }
}
