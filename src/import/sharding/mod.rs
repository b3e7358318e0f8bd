//! Carries what spreads a model over several devices through quantization.
//!
//! Meshes and the shardings of arguments and results disturb no stage, and stay as they are. A constraint
//! would stand between a unit and its weight, so it is a mark until the module is finished.

mod constraints;
mod dormant;

pub use constraints::constraints_to_marks;

use crate::error::Result;
use crate::flag::TARGET_XLA;
use crate::ir::Module;

/// Spells a finished module's shardings as XLA reads them, or else turns them all into marks, since a
/// compiler without Shardy could not even parse them. Returns a note in that case.
pub fn settle_shardings(module: &mut Module, are_in_effect: bool) -> Result<Option<String>> {
    if are_in_effect {
        dormant::wake(module);
        module.functions.iter_mut().try_for_each(constraints::marks_to_constraints)?;
        return Ok(None);
    }
    module.functions.iter_mut().try_for_each(constraints_to_marks)?;
    let note = format!(
        "this form is for one device, so its shardings are kept only as marks; \
                the default form and {TARGET_XLA} have them in effect"
    );
    Ok(dormant::suspend(module).then(|| note.to_owned()))
}
