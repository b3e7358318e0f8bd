//! Moves each unit's arithmetic onto its codes, where that is possible.

use std::collections::{BTreeMap, HashMap};

use super::contraction::{Contraction, Obstacle};
use super::experts::ExpertProduct;
use super::lookup::Lookup;
use super::target::Workarounds;
use super::{Form, finish_pass, fused, integer};
use crate::error::Result;
use crate::ir::{Function, Index, Operation, Value};
use crate::recipe::{SavedRecipe, SavedUnit};
use crate::units::{Constants, Domains};
use crate::wording;

/// What takes a unit's place.
enum Spelling {
    Contraction(Contraction),
    Lookup(Lookup),
    Experts(ExpertProduct),
    /// The operation as it is, on float or dequantized operands.
    Float,
}

/// Returns notes on the units that do not get the form's own spelling.
pub fn lower_units(function: &mut Function, form: Form, workarounds: &Workarounds) -> Result<Vec<String>> {
    let Plan { mut units, notes } = plan(function, form, workarounds)?;
    // A contraction that has taken over its bias defines the value that the addition did.
    let mut absorbed = HashMap::new();
    for (&result, (_, spelling)) in &units {
        if let Spelling::Contraction(contraction) = spelling
            && contraction.output != result
        {
            absorbed.insert(result, contraction.output);
        }
    }
    let is_absorbed = |op: &Operation| {
        op.operands.iter().any(|operand| absorbed.get(operand).is_some_and(|sum| op.results == [*sum]))
    };

    let first_new = function.values.len();
    function.rewrite(|builder, op| {
        match op.results.first().and_then(|result| units.remove(result)) {
            Some((op, Spelling::Contraction(own))) if form == Form::Fused => {
                fused::emit(builder, op, &own, workarounds)
            }
            Some((op, Spelling::Contraction(own))) => integer::emit(builder, op, &own, workarounds),
            Some((_, Spelling::Lookup(lookup))) => lookup.emit(builder, workarounds),
            Some((op, Spelling::Experts(product))) => product.emit(builder, op, workarounds),
            Some((op, Spelling::Float)) => builder.push(op),
            None if is_absorbed(&op) => {}
            None => builder.push(op),
        }
        Ok(())
    })?;
    function.replace_uses(&absorbed);
    finish_pass("lower-units", function, first_new)?;
    Ok(notes)
}

struct Plan {
    /// By its result, each unit's operation with its marks.
    units: HashMap<Value, (Operation, Spelling)>,
    notes: Vec<String>,
}

fn plan(function: &Function, form: Form, workarounds: &Workarounds) -> Result<Plan> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let (recipe, domains) = (SavedRecipe::read(&constants)?, Domains::find(&constants));
    let spell = |saved: &SavedUnit| -> Result<Spelling, Obstacle> {
        if saved.unit.is_gather() {
            return Ok(Lookup::find(saved, form).map_or(Spelling::Float, Spelling::Lookup));
        }
        if let Some(product) = ExpertProduct::find(&recipe, saved).filter(|_| form == Form::Integer) {
            return Ok(Spelling::Experts(product));
        }
        let found = Contraction::find(&constants, &domains, saved, workarounds)?;
        Ok(found
            .filter(|found| form == Form::Fused || !found.is_hybrid())
            .map_or(Spelling::Float, Spelling::Contraction))
    };

    let (mut units, mut obstacles, mut widens_weights) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new(), false);
    for saved in &recipe.units {
        let spelling = spell(saved).unwrap_or_else(|obstacle| {
            obstacles.entry(obstacle).or_default().push(&saved.unit.name);
            Spelling::Float
        });
        if let Spelling::Contraction(own) = &spelling {
            widens_weights |= !own.is_hybrid() && own.operand_scalar(8) != own.right_type().storage.scalar;
        }
        let mut op = saved.op.clone();
        saved.record_on(&mut op);
        units.insert(saved.unit.result, (op, spelling));
    }

    let mut notes = Vec::new();
    for (obstacle, names) in obstacles {
        notes.push(format!("{}: dequantized and computed in float, since {}", wording::list(names), obstacle.text()));
    }
    if form == Form::Fused && widens_weights {
        let note =
            "fused operations need operands of one width, so weights are stored wider; --emit integer keeps them small";
        notes.push(note.into());
    }
    Ok(Plan { units, notes })
}
