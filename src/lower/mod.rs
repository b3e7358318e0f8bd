//! Turns the qcast form into the forms that compilers take. No parameter changes on the way.

mod arithmetic;
mod barriers;
mod between;
mod contraction;
mod fused;
mod integer;
mod layout;
mod lookup;
mod stored;
mod target;
mod windows;

use std::collections::HashMap;

pub use target::Target;

use crate::error::{Result, error};
use crate::ir::{Attribute, CastDialect, Function, Index, Operation};
use crate::spec::Preset;
use crate::units::{self, Constants, OperandGrid, marks};
use crate::{fold, wording};
use contraction::Contraction;
use lookup::Lookup;
use target::Workarounds;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Form {
    /// The float module with its ranges as quantfork.stats
    Stats,
    /// qcast and dcast pairs, and integer weights; `convert` lowers it to the others
    #[default]
    Qcast,
    /// The same with stablehlo.uniform_quantize and uniform_dequantize
    Qdq,
    /// Contractions on quantized operands
    Fused,
    /// Plain integer operations, and no quantized type
    Integer,
    /// The float module, returning its statistics as extra results
    Instrumented,
}

/// What is to be written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Output {
    pub form: Option<Form>,
    pub target: Option<Target>,
    pub dialect: Option<CastDialect>,
}

impl Output {
    pub fn form(self) -> Form {
        self.target.map(Target::form).or(self.form).unwrap_or_default()
    }

    pub fn needs_full_integer(self) -> bool {
        self.target.is_some_and(Target::needs_full_integer)
    }

    pub fn check_operations(self, function: &Function) -> Result<()> {
        self.target
            .map_or(Ok(()), |target| function.operations().into_iter().try_for_each(|op| target.check_operation(op)))
    }

    pub fn check_presets(self, mut presets: impl Iterator<Item = Preset>) -> Result<()> {
        self.target.map_or(Ok(()), |target| presets.try_for_each(|preset| target.check(preset)))
    }
}

/// Returns what the user should know about the result.
pub fn lower(function: &mut Function, output: Output) -> Result<Vec<String>> {
    check(function, output)?;
    fold::fold_constant_casts(function)?;
    let form = output.form();
    let is_cast = |op: &&Operation| op.is_quantize() || op.is_dequantize();
    let is_float = !function.operations().iter().any(is_cast);
    let dialect = output.dialect.or(CastDialect::used_by(function)).unwrap_or_default();
    respell_casts(function, (form == Form::Qcast).then_some(dialect));
    let workarounds = output.target.map(Target::workarounds).unwrap_or_default();
    // StableHLO's own passes lower a fused convolution only if its channels come last.
    if workarounds.channels_last || form == Form::Fused {
        layout::move_channels_last(function)?;
    }
    if workarounds.limited_fusion {
        barriers::limit_fusion(function)?;
    }
    let mut notes: Vec<_> =
        is_float.then(|| "the module holds no casts, so nothing was lowered".to_owned()).into_iter().collect();
    if matches!(form, Form::Qcast | Form::Qdq) {
        return Ok(notes);
    }
    notes.extend(lower_units(function, form, &workarounds)?);
    if form == Form::Integer {
        arithmetic::expand_casts(function, &workarounds)?;
    } else if function.attributes.get(marks::FULL_INTEGER).is_some() {
        between::fuse(function)?;
    }
    function.remove_dead_code();
    Ok(notes)
}

fn check(function: &Function, output: Output) -> Result<()> {
    let operations = function.operations();
    if let Some(stats) = operations.iter().find(|op| op.quant() == "stats") {
        return Err(stats
            .error("is a range that has not been applied yet")
            .help("run `quantize MODEL` on this module; it needs no samples"));
    }
    output.check_operations(function)?;
    let presets = operations.iter().filter_map(|op| marks::text(op, marks::SETTING)?.split(',').next());
    output.check_presets(presets.filter_map(crate::choice::Choice::from_name))?;
    if output.needs_full_integer() && function.attributes.get(marks::FULL_INTEGER).is_none() {
        return Err(error!("this target needs a module that was made with --full-integer, and this one was not")
            .help("quantize the float model again with --full-integer, or with this --target"));
    }
    Ok(())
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

/// Moves each unit's arithmetic onto its codes, where that is possible.
fn lower_units(function: &mut Function, form: Form, workarounds: &Workarounds) -> Result<Vec<String>> {
    let (mut contractions, mut lookups, mut grids, mut obstacles) =
        (HashMap::new(), HashMap::new(), HashMap::new(), Vec::new());
    {
        let (index, units) = (Index::new(function), units::find(function)?);
        let constants = Constants::new(&index);
        for (unit, op) in units.iter().filter_map(|unit| Some((unit, index.definition(unit.result)?))) {
            grids.insert(unit.result, (unit.name.clone(), OperandGrid::all_of(&index, op)));
            if unit.is_gather() {
                lookups.extend(Lookup::find(&index, unit, form).map(|lookup| (unit.result, lookup)));
                continue;
            }
            match Contraction::find(&constants, unit, workarounds) {
                Ok(found) => contractions.extend(
                    found.filter(|found| form == Form::Fused || !found.is_hybrid()).map(|found| (unit.result, found)),
                ),
                Err(obstacle) => obstacles.push((obstacle, unit.name.clone())),
            }
        }
    }
    let absorbed: HashMap<_, _> = contractions
        .iter()
        .filter(|(result, found)| found.output != **result)
        .map(|(&result, found)| (result, found.output))
        .collect();
    let is_absorbed = |op: &Operation| {
        op.operands.iter().any(|operand| absorbed.get(operand) == op.results.first() && !op.results.is_empty())
    };
    let first_new = function.values.len();
    function.rewrite(|builder, mut op| {
        let result = op.results.first().copied();
        if let Some((name, grids)) = result.and_then(|result| grids.get(&result)) {
            op.set(marks::NAME, Attribute::string(name));
            op.set(marks::OPERANDS, Attribute::Array(grids.iter().map(OperandGrid::to_attribute).collect()));
        }
        match result.map(|result| (contractions.get(&result), lookups.get(&result))) {
            Some((Some(contraction), _)) if form == Form::Fused => fused::emit(builder, op, contraction, workarounds),
            Some((Some(contraction), _)) => integer::emit(builder, op, contraction, workarounds),
            Some((_, Some(lookup))) => lookup.emit(builder, op, workarounds),
            _ if is_absorbed(&op) => {}
            _ => builder.push(op),
        }
        Ok(())
    })?;
    function.replace_uses(&absorbed);
    merge_new_duplicates(function, first_new);

    obstacles.sort_by_key(|(obstacle, _)| *obstacle);
    let notes = obstacles.chunk_by(|a, b| a.0 == b.0).map(|group| {
        let names: Vec<_> = group.iter().map(|(_, name)| name).collect();
        format!("{}: dequantized and computed in float, since {}", wording::list(&names), group[0].0)
    });
    let is_widened =
        |found: &Contraction| !found.is_hybrid() && found.operand_scalar(8) != found.right_type().storage.scalar;
    let widening = (form == Form::Fused && contractions.values().any(is_widened)).then(|| {
        "fused operations need operands of one width, so weights are stored wider; --emit integer keeps them small"
            .into()
    });
    Ok(notes.chain(widening).collect())
}

/// Lets units share the casts and constants that a pass has emitted for each of them.
fn merge_new_duplicates(function: &mut Function, first_new: usize) {
    function.remove_dead_code();
    function.merge_duplicates(|op, _| op.results[0].index() >= first_new);
}
