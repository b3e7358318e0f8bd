//! Turns the qcast form into the forms that compilers take. No parameter changes on the way.

mod arithmetic;
mod barriers;
mod between;
mod contraction;
mod expansion;
mod experts;
mod floats;
mod fused;
mod integer;
mod layout;
mod lookup;
mod matrix;
mod plan;
mod stored;
mod table;
mod taps;
#[cfg(test)]
pub mod tests;
mod units;
mod windows;
mod workarounds;

pub use expansion::{Expansion, barrier};
pub use matrix::can_turn_groups_into_bytes;
pub use plan::spellings_of_units;
pub use table::{Kind, on_bytes};
pub use workarounds::Workarounds;

use crate::error::Result;
use crate::import;
use crate::ir::{self, Attribute, CastDialect, Function, Index, Operation};
use crate::model::units::marks;
use crate::model::{Constants, Model, layers};
use crate::options::Form;
use crate::rewrite::recipe::SavedRecipe;
use crate::transform::fold;
use table::SpellingTable;

/// What a module is lowered to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lowering {
    pub form: Form,
    /// Of the qcast form. Without one, the casts keep theirs.
    pub dialect: Option<CastDialect>,
    pub workarounds: Workarounds,
    /// Without a table, each unit is its own operation on codes.
    pub spellings: Option<SpellingTable>,
    /// The name that the module records.
    pub target: Option<&'static str>,
}

impl Lowering {
    pub fn for_compiler(target: &'static str, workarounds: Workarounds, spellings: SpellingTable) -> Self {
        Self { form: Form::Integer, dialect: None, workarounds, spellings: Some(spellings), target: Some(target) }
    }
}

/// Lowers the entry, and every other public function that holds casts. Returns what the user should
/// know about the result.
pub fn lower(model: &mut Model, lowering: Lowering) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let others = model.rest.entries_reaching(has_casts);
    if !has_casts(&model.function) && others.is_empty() {
        notes.push("the module holds no casts, so nothing was lowered".to_owned());
    }
    notes.extend(lower_function(&mut model.function, lowering)?);
    for name in others {
        // It may call the entry.
        let mut module = model.rest.clone();
        module.functions.push(model.function.clone());
        let mut other = import::import(module, Some(&name))?.function;
        notes.extend(lower_function(&mut other, lowering)?.into_iter().map(|note| format!("in @{name}, {note}")));
        if let Some(place) = model.rest.functions.iter_mut().find(|function| function.name == name) {
            *place = other;
        }
    }
    Ok(notes)
}

pub fn has_casts(function: &Function) -> bool {
    function.operations().iter().any(|op| op.is_quantize() || op.is_dequantize())
}

fn lower_function(function: &mut Function, lowering: Lowering) -> Result<Vec<String>> {
    layers::unroll_rolled(function)?;
    refuse_stats_ops(function)?;
    let is_full_integer = SavedRecipe::read(&Constants::new(&Index::new(function)))?.is_full_integer;
    floats::lower_small_floats(function)?;
    if let Some(target) = lowering.target.filter(|_| has_casts(function)) {
        function.attributes.set(marks::TARGET, Attribute::string(target));
    }
    fold::fold_constant_casts(function)?;
    let Lowering { form, workarounds, .. } = lowering;
    let mut notes = Vec::new();
    if form == Form::Fused {
        notes.extend(layers::dissolve(function, "the fused form has each layer's scales in its types")?);
    }
    let dialect = lowering.dialect.or(CastDialect::used_by(function)).unwrap_or_default();
    respell_casts(function, (form == Form::Qcast).then_some(dialect));
    // StableHLO's own passes lower a fused convolution only if its channels come last.
    if workarounds.channels_last || form == Form::Fused {
        layout::move_channels_last(function)?;
    }
    if workarounds.limited_fusion {
        barriers::limit_fusion(function)?;
    }
    if matches!(form, Form::Fused | Form::Integer) {
        notes.extend(units::lower_units(function, lowering)?);
    }
    if form == Form::Integer {
        arithmetic::expand_casts(function, &workarounds, |_| true)?;
    }
    if form == Form::Fused && is_full_integer {
        between::fuse(function)?;
    }
    if let Some(pass) = workarounds.before_rolling {
        pass(function)?;
    }
    notes.extend(layers::roll(function)?);
    if let Some(pass) = workarounds.after_rolling {
        pass(function)?;
    }
    Ok(notes)
}

fn refuse_stats_ops(function: &Function) -> Result<()> {
    let Some(stats) = function.operations().into_iter().find(|op| op.quant() == "stats") else { return Ok(()) };
    let error = stats.error("is a range that has not been applied yet");
    Err(error.help("run `quantize MODEL` on this module; it needs no samples"))
}

/// Spells every cast in `dialect`, or as StableHLO does.
fn respell_casts(function: &mut Function, dialect: Option<CastDialect>) {
    let Function { region, values, .. } = function;
    region.blocks[0].walk_mut(&mut |op| {
        let is_requantize = op.is_quantize() && values[op.operands[0]].quantized().is_some();
        let (cast, stablehlo) = match op.quant() {
            _ if op.is_quantize() && !is_requantize => ("qcast", "stablehlo.uniform_quantize"),
            _ if op.is_dequantize() => ("dcast", "stablehlo.uniform_dequantize"),
            "scast" => ("scast", "stablehlo.bitcast_convert"),
            _ => return,
        };
        op.name = dialect.map_or(stablehlo.into(), |dialect| dialect.op_name(cast).into());
    });
}

/// Ends a pass, and lets units share the casts and constants that it has emitted for each of them.
fn finish_pass(name: &str, function: &mut Function, first_new: usize) -> Result<()> {
    let is_new = |op: &Operation| op.results[0].index() >= first_new;
    let is_array = |op: &Operation| op.constant().is_some_and(|data| !data.is_splat());
    function.remove_dead_code();
    // Uses in different loops or branches can share only what stands outside them all.
    let mut hoisted = Vec::new();
    function.body_mut().walk_mut(&mut |op| {
        for block in op.blocks_mut() {
            hoisted.extend(block.operations.extract_if(.., |op| is_array(op) && is_new(op)));
        }
    });
    function.body_mut().operations.splice(0..0, hoisted);
    // An earlier pass may have emitted the same codes, as for a table whose head is dequantized.
    function.merge_duplicates(|op, values| is_new(op) || (is_array(op) && !values[op.results[0]].is_float()));
    ir::finish_pass(name, function)
}
