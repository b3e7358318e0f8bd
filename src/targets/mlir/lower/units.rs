//! Puts each unit's spelling in its place.

use std::collections::HashMap;

use super::plan::{Plan, Replacement};
use super::{Form, Lowering, finish_pass, fused, integer};
use crate::error::Result;
use crate::ir::{Function, Operation};

/// Returns notes on the units that do not get the form's own spelling.
pub fn lower_units(function: &mut Function, lowering: Lowering) -> Result<Vec<String>> {
    let Plan { mut units, notes } = Plan::of(function, lowering)?;
    // A contraction that has taken over its bias defines the value that the addition did.
    let mut absorbed = HashMap::new();
    for (&result, (_, replacement)) in &units {
        if let Replacement::Contraction(contraction, _) = replacement
            && contraction.output != result
        {
            absorbed.insert(result, contraction.output);
        }
    }
    let is_absorbed = |op: &Operation| {
        op.operands.iter().any(|operand| absorbed.get(operand).is_some_and(|sum| op.results == [*sum]))
    };

    let (first_new, workarounds) = (function.values.len(), &lowering.workarounds);
    function.rewrite(|builder, op| {
        match op.results.first().and_then(|result| units.remove(result)) {
            Some((op, Replacement::Contraction(contraction, _))) if lowering.form == Form::Fused => {
                fused::emit(builder, op, &contraction)
            }
            Some((op, Replacement::Contraction(contraction, spelling))) => {
                integer::emit(builder, op, &contraction, spelling, workarounds)
            }
            Some((op, Replacement::Matrix(product, spelling))) => product.emit(builder, op, spelling, workarounds),
            Some((_, Replacement::Lookup(lookup))) => lookup.emit(builder, workarounds),
            Some((op, Replacement::PackedLookup(lookup))) => lookup.emit(builder, &op),
            Some((op, Replacement::Experts(product))) => product.emit(builder, op, workarounds),
            Some((op, Replacement::None)) => builder.push(op),
            None if is_absorbed(&op) => {}
            None => builder.push(op),
        }
        Ok(())
    })?;
    function.replace_uses(&absorbed);
    finish_pass("lower-units", function, first_new)?;
    Ok(notes)
}
