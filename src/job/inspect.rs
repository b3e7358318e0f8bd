//! Lists a model's units, and the arguments and results of its functions.

use std::collections::BTreeMap;

use serde::Serialize;

use super::context::run_job;
use super::load::SpecFile;
use super::{Finished, ModelSource};
use crate::data::vocabulary_sizes;
use crate::error::{Result, error};
use crate::import;
use crate::ir::{Function, Module, Type};
use crate::model::inputs_of;
use crate::model::units::{Unit, marks};
use crate::options::Options;
use crate::options::spec::{self, Flags, Setting, Settings};
use crate::transform::Loops;
use crate::wording::{self, percent};

/// A model's units, with their shapes and settings.
pub struct Listing {
    units: Vec<Unit>,
    settings: Settings,
    is_full_integer: bool,
}

impl Listing {
    /// For a terminal.
    pub fn to_table(&self) -> String {
        table(&self.units, rows(&self.units, &self.settings.units))
    }

    /// An object with a list of `units`.
    pub fn to_json(&self) -> Result<String> {
        #[derive(Serialize)]
        struct Json {
            version: u32,
            units: Vec<Row>,
        }
        let text = serde_json::to_string_pretty(&Json { version: 1, units: rows(&self.units, &self.settings.units) });
        Ok(text.map_err(|cause| error!("cannot write JSON: {cause}"))? + "\n")
    }

    /// A commented spec file to edit.
    pub fn to_spec_template(&self) -> Result<String> {
        spec::template(&self.units, &self.settings, self.is_full_integer)
    }
}

#[derive(Serialize)]
struct Row {
    name: String,
    op: &'static str,
    layer: Option<String>,
    weight_shape: Option<Vec<usize>>,
    /// `null` for a dynamic axis.
    result_shape: Vec<Option<usize>>,
    weight_share: f64,
    flops_share: f64,
    preset: String,
    setting: String,
}

/// Finds the units of `model`, and the settings that `options.precision` would give them.
pub fn inspect(model: impl Into<ModelSource>, options: &Options) -> Result<Finished<Listing>> {
    let model = model.into();
    run_job(&[&model], options, |context| {
        let (file, messages) = (SpecFile::of(options)?, &mut context.messages);
        let network = model.with_module(|module| options.model.whole_network(module, Loops::AsLayers, messages))?;
        let spec = SpecFile::restate(file.as_ref(), &network, messages)?.spec;
        let settings = spec.resolve(&Flags::of(options), &network.units)?;
        messages.uses(&settings.flags_in_effect);
        if network.model.function.operations().iter().any(|op| op.attribute(marks::BITS).is_some()) {
            let warning = "the module is quantized already, and the settings shown are those that the flags ask for; \
                           `quantize compare --report` lists its own";
            messages.warnings.push(warning.into());
        }
        Ok(Listing { units: network.units, settings, is_full_integer: spec.is_full_integer() })
    })
}

/// What a module says of one of its functions.
#[derive(Clone, Debug, Serialize)]
pub struct Signature {
    /// For each argument, `argN` and the names that the exporter gave it.
    pub argument_names: Vec<Vec<String>>,
    /// As MLIR spells them.
    pub argument_types: Vec<String>,
    /// For each argument that holds token ids, the rows of the table that they index.
    pub vocabularies: Vec<Option<usize>>,
    /// Where the exporter gave any.
    pub result_names: Vec<Option<String>>,
}

/// Of each public function, by its name.
pub fn signatures(model: impl Into<ModelSource>, options: &Options) -> Result<Finished<BTreeMap<String, Signature>>> {
    let model = model.into();
    run_job(&[], options, |_| {
        let module = model.read()?;
        let public = module.functions.iter().filter(|function| function.is_public());
        Ok(public.map(|function| (function.name.clone(), signature_of(function, &module))).collect())
    })
}

fn signature_of(function: &Function, module: &Module) -> Signature {
    // Exporters put a lookup, or the names of arguments, in a function of its own, which importing inlines.
    let imported = import::import(module.clone(), Some(&function.name)).ok();
    let inlined = imported.as_ref().map(|model| &model.function);
    let inlined = inlined.filter(|inlined| inlined.arguments().len() == function.arguments().len()).unwrap_or(function);
    let (argument_names, argument_types) =
        inputs_of(inlined).into_iter().map(|input| (input.names, input.ty.to_string())).unzip();
    let result_names = (0..function.result_types.len()).map(|position| function.result_name(position).map(Into::into));
    Signature {
        argument_names,
        argument_types,
        vocabularies: vocabulary_sizes(inlined),
        result_names: result_names.collect(),
    }
}

fn rows(units: &[Unit], settings: &[Setting]) -> Vec<Row> {
    let weights = |unit: &Unit| unit.weight().map_or(0.0, |(_, weight)| weight.len() as f64);
    let all_weights: f64 = units.iter().map(weights).sum();
    let all_flops: f64 = units.iter().map(Unit::flops).sum();
    let mut rows = Vec::new();
    for (unit, setting) in units.iter().zip(settings) {
        let has_nothing_to_quantize = unit.weight().is_none() && setting.activations.is_none();
        let setting = if has_nothing_to_quantize { Setting::default() } else { *setting };
        rows.push(Row {
            name: unit.name.clone(),
            op: unit.geometry.kind(),
            layer: unit.layer.as_ref().map(|layer| layer.name.clone()),
            weight_shape: unit.weight_shape.clone(),
            result_shape: unit.result_type.dims().unwrap_or_default().to_vec(),
            weight_share: weights(unit) / all_weights.max(1.0),
            flops_share: unit.flops() / all_flops.max(1.0),
            preset: setting.preset().to_string(),
            setting: setting.describe(),
        });
    }
    rows
}

fn table(units: &[Unit], rows: Vec<Row>) -> String {
    const HEADER: [&str; 8] = ["Unit", "Layer", "Input", "Weight", "Result", "Weights", "FLOPs", "Setting"];
    let mut lines = vec![HEADER.map(String::from).to_vec()];
    for (unit, row) in units.iter().zip(rows) {
        let inputs: Vec<_> = unit.activations().map(|(side, _)| shape(&unit.operands[side].ty)).collect();
        lines.push(vec![
            row.name,
            row.layer.unwrap_or("-".into()),
            if inputs.is_empty() { "-".into() } else { inputs.join(", ") },
            unit.weight().map_or("-".into(), |(side, _)| shape(&unit.operands[side].ty)),
            shape(&unit.result_type),
            percent(row.weight_share),
            percent(row.flops_share),
            row.setting,
        ]);
    }
    wording::table(&lines, &[5, 6])
}

/// Such as `?x8x8`.
fn shape(ty: &Type) -> String {
    let sizes = ty.dims().unwrap_or_default().iter().map(|dim| dim.map_or("?".into(), |size| size.to_string()));
    sizes.collect::<Vec<_>>().join("x")
}
