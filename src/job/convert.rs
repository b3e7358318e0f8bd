//! Writes a saved module in another form.

use super::context::{Context, run_job};
use super::delivery::{Destination, Made};
use super::{Delivery, Finished, ModelSource, quantize};
use crate::error::{Result, error};
use crate::flag::{CALIB, EMIT_STATS, TARGET};
use crate::import::{self, Arithmetic};
use crate::ir::{Index, Module};
use crate::model::Constants;
use crate::options::{Options, OutputForm};
use crate::rewrite::QuantizedModel;
use crate::rewrite::recipe::{SavedRecipe, SavedUnit};
use crate::targets::verify::Trial;
use crate::targets::{self, Content, Product, Written};

/// Lowers a quantized module to the form in `options.form`. Without one, the module is only read and written again.
pub fn convert(model: impl Into<ModelSource>, options: &Options) -> Result<Finished<Delivery>> {
    let model = model.into();
    let asks_for_no_form = OutputForm { external_weights: None, ..options.form.clone() } == OutputForm::default();
    // A job's result is as it should be written, whatever its form.
    if let ModelSource::Module(module) = &model
        && asks_for_no_form
        && module.origin.as_ref().is_some_and(|origin| origin.keeps_target(options))
    {
        return module.save(options);
    }
    run_job(&[&model], options, |context| {
        let destination = Destination::claim(context)?;
        let only_prints = asks_for_no_form
            && options.model.weights.is_none()
            && destination.target.constraints().product == Product::Casts;
        let made = model.with_module(|module| {
            let module = destination.prepare(module, context)?;
            if only_prints { printed(module) } else { lower(module, &destination, context) }
        })?;
        destination.deliver(made, context)
    })
}

fn printed(mut module: Module) -> Result<Made> {
    import::downgrade(&mut module, Arithmetic::Portable)?;
    let notes = Vec::from_iter(import::notes_on_new_operations(&module));
    Ok(Written { notes, ..Content::from(module).into() }.into())
}

pub(super) fn lower(module: Module, destination: &Destination, context: &mut Context) -> Result<Made> {
    let target = &*destination.target;
    match target.constraints().product {
        Product::Instrumented => return quantize::instrument(module, target, context),
        Product::Ranges => {
            let error = error!("stats ops come from samples");
            return Err(error.help(format!("quantize the float model with {CALIB} PATH and {EMIT_STATS}")));
        }
        Product::Lowered if target.constraints().has_fixed_graph => {
            return Err(targets::needs_float_model(TARGET.with(destination.registration.name)));
        }
        Product::Casts | Product::Lowered => {}
    }
    let model = QuantizedModel::read(context.options.model.model(module, &mut context.messages)?)?;
    let index = Index::new(&model.graph.function);
    let units = SavedRecipe::read(&Constants::new(&index))?.units;
    // A table has more bits than the user has named, so the layers are refused first.
    let (tables, layers): (Vec<_>, Vec<_>) = units.iter().partition(|saved| saved.unit.is_gather());
    for preset in layers.into_iter().chain(tables).filter_map(SavedUnit::preset) {
        target.check_preset(preset)?;
    }
    target.check_model(&model.graph)?;
    let lowered = target.lower(&model)?;
    let trial =
        destination.verifier.wants_trial().then(|| Trial::of_conversion(model.graph.clone(), lowered.model.clone()));
    Ok(Made { trial, ..target.write(&model, lowered)?.into() })
}
