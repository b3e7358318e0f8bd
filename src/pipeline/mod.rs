//! The stages in their order, for the command line and the library alike.

mod equalized;
mod network;
mod peers;
mod ranking;
mod safety;
mod state_scales;

pub use network::{Evidence, Loops, Network};
pub use safety::unfitness;

use crate::bench::{self, Compiler};
use crate::dataset::Dataset;
use crate::encode::{self, Subject};
use crate::error::{Result, error};
use crate::import::{self, Model};
use crate::ir::CastDialect;
use crate::lower::{self, Form, Output};
use crate::progress::Progress;
use crate::recipe::Recipe;
use crate::refine::{self, Journal, Refinements};
use crate::report::{self, Report};
use crate::rewrite::{self, Marker};
use crate::spec::{Effort, Settings};
use crate::state::NarrowState;
use crate::units::Unit;
use crate::{fold, layers, litert};

/// All that stays the same while settings vary.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub evidence: Evidence<'a>,
    pub full_integer: bool,
    pub quantize_state: bool,
    pub refinements: Refinements,
    pub journal: Option<&'a Journal>,
    pub output: Output,
    /// Under `--tune`.
    pub tuner: Option<&'a Compiler>,
    pub progress: &'a dyn Progress,
}

pub struct Outcome {
    /// With the quantized units folded.
    pub float: Network,
    /// With the effort that was used.
    pub settings: Settings,
    pub recipe: Recipe,
    /// In the qcast form, or the stats form if that was asked for.
    pub neutral: Model,
    /// Applied on the way out, so that `neutral` takes the float model's samples.
    state: Option<NarrowState>,
}

/// An outcome in the form that was asked for, and what it has lost.
pub struct Measured {
    pub outcome: Outcome,
    pub model: Model,
    /// Without the units, which [`Outcome::add_units`] adds.
    pub report: Report,
    pub notes: Vec<String>,
    /// What had to be changed for the model to work.
    pub warnings: Vec<String>,
    /// Why the model is not fit for use, if it is not.
    pub failure: Option<String>,
}

impl Job<'_> {
    pub fn quantize(&self, network: Network, mut settings: Settings) -> Result<Outcome> {
        let (effort, note) = self.effort(settings.effort)?;
        settings.effort = Some(effort);
        let full_integer = self.full_integer || self.output.needs_full_integer();
        self.output.check_presets(settings.units.iter().map(|setting| setting.preset()))?;
        self.check_scales(&settings, full_integer)?;

        let mut notes = Vec::from_iter(note);
        if self.output.tflite.is_some() {
            litert::allow_zero_points(&mut settings, &network.units);
            notes.extend(litert::fit_weights_to_kernels(&mut settings, &network.units));
        }

        let float = network.folded(|unit| !settings.units[unit.id].is_float())?;
        let equalized = if full_integer { self.equalized(&float, &settings, &mut notes)? } else { None };
        let prepared = equalized.as_ref().map_or(&float, |equalized| &equalized.network);
        let Network { model, units, weights, budget, .. } = prepared;
        let subject = Subject {
            function: &model.function,
            units,
            weights,
            settings: &settings,
            full_integer,
            equalized: equalized.as_ref().map(|own| &own.values),
        };
        let samples = self.evidence.samples;
        let state = self.quantize_state.then(|| state_scales::measure(model, samples, self.progress)).transpose()?;
        let peers = peers::find(prepared, samples.map_or(&[0], Dataset::entries), samples.and_then(Dataset::wiring));
        let wanted = peers::with_leaders(encode::wanted_values(subject), units, &peers);
        let mut measurements = prepared.measure(&wanted, self.evidence, self.progress)?;
        peers::pool_statistics(&mut measurements, units, &peers);
        let mut recipe = encode::choose(subject, &measurements, self.progress)?;
        peers::explain_unsampled(&mut recipe, &peers);
        recipe.notes.extend(notes);
        recipe.notes.extend(float.note_on_other_entries());
        if let Some(samples) = self.evidence.samples.filter(|_| effort > Effort::Quick) {
            let options = refine::Options { effort, steps: self.refinements, budget: *budget, journal: self.journal };
            refine::refine(model, units, &peers, &mut recipe, samples, options, self.progress)?;
        }

        let dialect = self.output.dialect.or(CastDialect::used_by(&model.function)).unwrap_or_default();
        let marker = if self.output.form() == Form::Stats { Marker::Stats } else { Marker::Casts(dialect) };
        let neutral = write(prepared, &recipe, marker)?;
        // The module holds the codes now.
        recipe.weights.clear();
        Ok(Outcome { float, settings, recipe, neutral, state })
    }

    /// Lowers `outcome`, and compares it with the float model on `samples`.
    pub fn measure(&self, mut outcome: Outcome, samples: Option<&Dataset>) -> Result<Measured> {
        if let Some(compiler) = self.tuner {
            let tuning = bench::tune(&mut outcome.neutral, self.output, compiler, self.progress)?;
            for unit in &outcome.float.units {
                let own = &mut outcome.settings.units[unit.id].spelling;
                *own = tuning.spellings.get(&unit.name).copied().or(*own);
            }
            outcome.recipe.notes.extend(tuning.notes);
        }
        let (model, lowering_notes) = outcome.lowered(self.output)?;
        let simulated = self.output.tflite.map(|_| litert::as_it_runs(&model)).transpose()?;
        let mut report =
            report::compare(&outcome.float.model, simulated.as_ref().unwrap_or(&model), samples, self.progress)?;
        report.float_weight_bytes = outcome.float.weight_bytes;
        report.weight_bytes = report::weight_bytes(&model.clone().into_module());
        let notes = [&outcome.recipe.notes[..], &lowering_notes].concat();
        Ok(Measured { outcome, model, report, notes, warnings: Vec::new(), failure: None })
    }

    fn check_scales(&self, settings: &Settings, full_integer: bool) -> Result<()> {
        let needs_ranges = full_integer || self.output.form() == Form::Stats;
        if needs_ranges && settings.has_dynamic() {
            return Err(error!(
                "--full-integer, --target litert and --emit stats need ranges, and dynamic scales have none"
            )
            .help("use --activations static, and take `dynamic` out of the spec"));
        }
        Ok(())
    }

    /// The effort to use, and why, where that needs saying.
    fn effort(&self, requested: Option<Effort>) -> Result<(Effort, Option<String>)> {
        let quick_because = |cause: &str| Ok((Effort::Quick, Some(format!("{cause}, so the effort is quick"))));
        match (requested, self.evidence.samples) {
            (Some(Effort::Quick), _) => Ok((Effort::Quick, None)),
            (Some(_), None) => {
                Err(error!("an effort above quick needs samples").help("pass --calib PATH, or use --effort quick"))
            }
            (None, _) if self.output.form() == Form::Stats => Ok((Effort::Quick, None)),
            _ if self.output.form() == Form::Stats => quick_because("stats ops hold nothing but ranges"),
            (None, None) => quick_because("there are no samples"),
            (requested, Some(_)) => Ok((requested.unwrap_or(Effort::Standard), None)),
        }
    }
}

/// Carries out `recipe`, and tidies what that leaves.
fn write(float: &Network, recipe: &Recipe, marker: Marker) -> Result<Model> {
    let mut model = float.model.clone();
    let function = &mut model.function;
    rewrite::apply(function, &float.units, recipe, marker)?;
    fold::remove_identities(function)?;
    if marker == Marker::Stats {
        return Ok(model);
    }
    fold::fold_constant_casts(function)?;
    fold::fold_constant_products(function)?;
    // This merges each correction with its unit's bias.
    fold::fold_weights(function, &float.units, |unit| recipe.encoding(unit.id).is_some(), float.budget)?;
    let has_own_scales = |unit: &Unit| recipe.encoding(unit.id).is_some_and(|encoding| encoding.weight.is_some());
    fold::absorb_smoothing(function, &float.units, has_own_scales)?;
    // Each use of a shared weight has got its own copy of their common bias.
    let first_new = float.model.function.values.len();
    function.merge_duplicates(|op, values| {
        op.is_constant() && values[op.results[0]].is_float() && op.results[0].index() >= first_new
    });
    Ok(model)
}

impl Outcome {
    /// The model to deliver, and notes on it.
    pub fn lowered(&self, output: Output) -> Result<(Model, Vec<String>)> {
        let mut model = self.neutral.clone();
        let mut notes = Vec::new();
        if let Some(state) = &self.state {
            state.apply(&mut model)?;
        }
        // `convert` starts from the rolled loops and separate entry points, and this must give the same bytes.
        if !matches!(output.form(), Form::Stats | Form::Qcast) {
            notes.extend(layers::roll(&mut model.function)?);
            if model.is_joined() {
                model = import::import_all(model.into_module(), &mut Vec::new())?;
            }
        }
        if output.form() != Form::Stats {
            notes.extend(lower::lower(&mut model, output)?);
        }
        Ok((model, notes))
    }

    /// Lists the units in `report`, and measures each on `samples` if there are any.
    pub fn add_units(&self, report: &mut Report, samples: Option<&Dataset>, progress: &dyn Progress) -> Result<()> {
        let folded = samples.map(|_| self.float.clone().fully_folded()).transpose()?;
        let Network { model, units, .. } = folded.as_ref().unwrap_or(&self.float);
        report::add_units(report, model, units, &self.neutral, samples, progress)
    }
}
