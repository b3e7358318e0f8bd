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
mod iree_faults;
mod layout;
mod lookup;
mod matrix;
mod open_sizes;
mod plan;
mod row_loop;
mod stored;
mod table;
mod taps;
mod target;
#[cfg(test)]
pub mod tests;
mod units;
mod windows;

pub use matrix::can_turn_groups_into_bytes;
pub use open_sizes::{check_open_sizes, lower_for_fixed_sizes, needs_fixed_sizes, record_sample_shapes};
pub use plan::spellings_of_units;
pub use target::{IREE_FLAGS, Target};

use crate::choice::Choice;
use crate::error::{Result, error};
use crate::import;
use crate::ir::{self, Attribute, CastDialect, Function, Index, Operation};
use crate::model::units::marks::{self, Step};
use crate::model::{Constants, Model, layers};
use crate::options::spec::Preset;
use crate::rewrite::recipe::{SavedRecipe, SavedUnit};
use crate::targets::litert;
use crate::transform::fold;
use expansion::Expansion;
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
    pub keeps_weights_packed: bool,
    /// The module goes on to the .tflite writer, which reads the qcast form.
    pub tflite: Option<litert::Options>,
}

impl Output {
    pub fn form(self) -> Form {
        self.target.map(Target::form).or(self.form).unwrap_or_default()
    }

    /// The other forms may go to a compiler that lacks Shardy.
    pub fn has_shardings(self) -> bool {
        self.target == Some(Target::Xla) || matches!(self.form(), Form::Qcast | Form::Stats)
    }

    pub fn needs_full_integer(self) -> bool {
        self.target.is_some_and(Target::needs_full_integer)
    }

    /// Whether inputs and outputs that are quantized keep to 8 bits. Only a .tflite file hides more behind floats.
    pub fn has_byte_ports(self) -> bool {
        self.tflite.is_none_or(|file| file.io_type != litert::IoType::Float)
    }

    /// Whether weights in groups can still meet integer kernels, in this output or in one that it is converted to.
    pub fn has_kernels_for_groups(self) -> bool {
        match self.target {
            Some(target) => target.form() == Form::Integer,
            None => self.tflite.is_none() && !matches!(self.form(), Form::Fused | Form::Integer),
        }
    }

    pub fn can_expand_at_load(self) -> bool {
        self.target.is_some_and(|target| target.workarounds().expansion == Expansion::AtLoad)
    }

    fn workarounds(self) -> Workarounds {
        let mut workarounds = self.target.map(Target::workarounds).unwrap_or_default();
        if self.keeps_weights_packed && self.can_expand_at_load() {
            workarounds.expansion = Expansion::InEachCall;
        }
        workarounds
    }

    pub fn check_operations(self, function: &Function) -> Result<()> {
        self.target
            .map_or(Ok(()), |target| function.operations().into_iter().try_for_each(|op| target.check_operation(op)))
    }

    pub fn check_presets(self, mut presets: impl Iterator<Item = Preset>) -> Result<()> {
        if self.tflite.is_some() {
            return presets.try_for_each(litert::check_preset);
        }
        if self.target == Some(Target::Litert) {
            return presets.try_for_each(litert::check_preset_for_converter);
        }
        let has_fp4 = |preset: &Preset| matches!(preset, Preset::Mxfp4 | Preset::Nvfp4);
        if let Some(preset) = presets.find(has_fp4).filter(|_| self.target == Some(Target::Iree)) {
            return Err(
                error!("IREE cannot compile the 4-bit floats of {preset}").help("use --preset w4, or --target xla")
            );
        }
        Ok(())
    }
}

/// Lowers the entry, and every other public function that holds casts. Returns what the user should
/// know about the result.
pub fn lower(model: &mut Model, output: Output) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let others = model.rest.entries_reaching(has_casts);
    if !has_casts(&model.function) && others.is_empty() {
        notes.push("the module holds no casts, so nothing was lowered".to_owned());
    }
    notes.extend(lower_function(&mut model.function, output)?);
    for name in others {
        // It may call the entry.
        let mut module = model.rest.clone();
        module.functions.push(model.function.clone());
        let mut other = import::import(module, Some(&name))?.function;
        notes.extend(lower_function(&mut other, output)?.into_iter().map(|note| format!("in @{name}, {note}")));
        if let Some(place) = model.rest.functions.iter_mut().find(|function| function.name == name) {
            *place = other;
        }
    }
    Ok(notes)
}

fn has_casts(function: &Function) -> bool {
    function.operations().iter().any(|op| op.is_quantize() || op.is_dequantize())
}

fn lower_function(function: &mut Function, output: Output) -> Result<Vec<String>> {
    layers::unroll_rolled(function)?;
    let is_full_integer = check(function, output)?;
    floats::lower_small_floats(function)?;
    if let Some(target) = output.target.filter(|target| target.form() == Form::Integer && has_casts(function)) {
        function.attributes.set(marks::TARGET, Attribute::string(target.name()));
    }
    fold::fold_constant_casts(function)?;
    let (form, workarounds) = (output.form(), output.workarounds());
    let mut notes = Vec::new();
    if form == Form::Fused {
        notes.extend(layers::dissolve(function, "the fused form has each layer's scales in its types")?);
    }
    let dialect = output.dialect.or(CastDialect::used_by(function)).unwrap_or_default();
    respell_casts(function, (form == Form::Qcast).then_some(dialect));
    // StableHLO's own passes lower a fused convolution only if its channels come last.
    if workarounds.channels_last || form == Form::Fused {
        layout::move_channels_last(function)?;
    }
    if workarounds.limited_fusion {
        barriers::limit_fusion(function)?;
    }
    if matches!(form, Form::Fused | Form::Integer) {
        notes.extend(units::lower_units(function, output)?);
    }
    if form == Form::Integer {
        arithmetic::expand_casts(function, &workarounds, |_| true)?;
    }
    if form == Form::Fused && is_full_integer {
        between::fuse(function, &workarounds)?;
    }
    if workarounds.avoids_iree_faults {
        iree_faults::guard_dots(function)?;
    }
    notes.extend(layers::roll(function)?);
    if workarounds.avoids_iree_faults {
        iree_faults::free_carried_values(function)?;
    }
    Ok(notes)
}

/// Refuses what cannot be lowered to `output`. Returns whether it was made with `--full-integer`.
fn check(function: &Function, output: Output) -> Result<bool> {
    if let Some(stats) = function.operations().into_iter().find(|op| op.quant() == "stats") {
        let error = stats.error("is a range that has not been applied yet");
        return Err(error.help("run `quantize MODEL` on this module; it needs no samples"));
    }
    output.check_operations(function)?;
    let index = Index::new(function);
    let recipe = SavedRecipe::read(&Constants::new(&index))?;
    output.check_presets(recipe.units.iter().filter_map(SavedUnit::preset))?;
    let has_dynamic_scales = function.operations().iter().any(|op| Step::of(op) == Some(Step::Rescale));
    let needs_ranges = output.tflite.is_some() && has_casts(function) && !has_dynamic_scales;
    if (output.needs_full_integer() || needs_ranges) && !recipe.is_full_integer {
        return Err(error!("this target needs a module that was made with --full-integer, and this one was not")
            .help("quantize the float model again with --full-integer or with this --target, and with static scales"));
    }
    Ok(recipe.is_full_integer)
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
