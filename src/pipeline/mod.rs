//! The stages in their order, for the command line and the library alike.

mod checked;
mod equalized;
mod peers;
mod recurrent;
mod safety;
mod starved;
mod state_scales;
mod unseen_tokens;

pub use safety::unfitness;

use crate::data::Dataset;
use crate::encode::{self, Subject};
use crate::error::{Result, error};
use crate::execute;
use crate::flag::{CALIB, EFFORT_QUICK};
use crate::ir::CastDialect;
use crate::model::Model;
use crate::model::state::NarrowState;
use crate::model::units::IntegerScope;
use crate::model::units::{Peers, Recurrence, Unit};
use crate::options::spec::{Effort, Rotate, Settings};
use crate::progress::Progress;
use crate::refine::{self, Journal, Refinements};
use crate::report::{self, Report};
use crate::rewrite::recipe::Recipe;
use crate::rewrite::{self, Marker, QuantizedModel};
use crate::targets::mlir::bench::{self, Compiler};
use crate::targets::mlir::{self, storage};
use crate::targets::{Constraints, Content, Lowered, Product, Target};
use crate::transform::rotate::{self, Means};
use crate::transform::{CalibrationData, Network};

/// All that stays the same while settings vary.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub calibration: CalibrationData<'a>,
    pub scope: IntegerScope,
    pub quantize_state: bool,
    pub refinements: Refinements,
    pub journal: Option<&'a Journal>,
    pub target: &'a dyn Target,
    /// Under `--tune`.
    pub tuner: Option<&'a dyn Compiler>,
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
    /// Some range has come from samples or statistics, and not from the module itself.
    pub has_measured_ranges: bool,
    /// Applied on the way out, so that `neutral` takes the float model's samples.
    state: Option<NarrowState>,
}

/// All that comes before refinement.
struct Draft {
    float: Network,
    /// The same, equalized or rotated at run time.
    changed: Option<Network>,
    settings: Settings,
    effort: Effort,
    peers: Peers,
    recurrence: Recurrence,
    quick: Recipe,
    has_measured_ranges: bool,
    state: Option<NarrowState>,
    /// What refinement learns from.
    samples: Option<Dataset>,
}

/// One way to refine a draft.
struct Variant {
    recipe: Recipe,
    neutral: Model,
}

impl Draft {
    fn finish(self, Variant { recipe, neutral }: Variant) -> Outcome {
        let Self { float, settings, has_measured_ranges, state, .. } = self;
        Outcome { float, settings, recipe, neutral, has_measured_ranges, state }
    }
}

/// An outcome in the form that was asked for, and what it has lost.
pub struct Measured {
    pub outcome: Outcome,
    pub quantized: QuantizedModel,
    pub lowered: Lowered,
    /// Without the units, which [`Outcome::add_units`] adds.
    pub report: Report,
    pub notes: Vec<String>,
    /// What had to be changed for the model to work.
    pub warnings: Vec<String>,
    /// Why the model is not fit for use, if it is not.
    pub failure: Option<String>,
}

impl Job<'_> {
    /// The same job, fitted on other samples.
    pub fn fitted_on<'s>(&'s self, samples: Option<&'s Dataset>) -> Job<'s> {
        Job { calibration: CalibrationData { samples, ..self.calibration }, ..*self }
    }

    /// Its refinement is checked on the whole network.
    pub fn quantize(&self, network: Network, settings: Settings) -> Result<Outcome> {
        let draft = self.draft(network, settings)?;
        let can_check = draft.effort > Effort::Quick;
        let Some(samples) = self.calibration.samples.filter(|_| can_check) else { return self.unchecked(draft) };
        let checked = self.checked(&draft, samples)?;
        Ok(draft.finish(checked))
    }

    /// The same without that check, for a trial.
    pub fn quantize_once(&self, network: Network, settings: Settings) -> Result<Outcome> {
        self.unchecked(self.draft(network, settings)?)
    }

    fn unchecked(&self, mut draft: Draft) -> Result<Outcome> {
        let quick = std::mem::take(&mut draft.quick);
        let refined = self.variant(&draft, quick, draft.effort, self.refinements)?;
        Ok(draft.finish(refined))
    }

    fn draft(&self, network: Network, mut settings: Settings) -> Result<Draft> {
        let (effort, note) = self.effort(settings.effort)?;
        settings.effort = Some(effort);
        let (scope, constraints) = (self.scope, self.target.constraints());
        let mut notes = Vec::from_iter(note);
        notes.extend(self.target.narrow(&mut settings, &network.units));

        // A fixed graph applies the scale that follows a layer by itself.
        let scaled = if constraints.has_fixed_graph { network.scaled_units() } else { Vec::new() };
        let float = network.folded(|unit| !settings.units[unit.id].is_float() && !scaled.contains(&unit.id))?;
        let varied = match self.calibration.samples.filter(|_| effort > Effort::Quick) {
            Some(samples) => Some(unseen_tokens::added_to(samples, &float)?.unwrap_or_else(|| samples.clone())),
            None => None,
        };
        let on_varied = self.fitted_on(varied.as_ref());
        let equalized =
            if scope != IntegerScope::Units { on_varied.equalized(&float, &settings, &mut notes)? } else { None };
        // Equalization leaves no room to spare, so its ranges must know all that its factors do.
        let calibration = if equalized.is_some() { on_varied.calibration } else { self.calibration };
        let (equalized, equalized_values) =
            equalized.map(|equalization| (equalization.network, equalization.values)).unzip();
        let changed = equalized.or(self.rotated_at_run_time(&float, &settings, &mut notes)?);
        let prepared = changed.as_ref().unwrap_or(&float);
        let Network { model, units, weights, .. } = prepared;
        let recurrence = self.recurrence(prepared);
        // These follow from the model, so a recorded spec need not hold them.
        let mut widened = settings.clone();
        if scope == IntegerScope::Everything {
            recurrent::widen_state(&mut widened, prepared, &recurrence);
        }
        let subject = Subject {
            function: &model.function,
            units,
            weights,
            settings: &widened,
            scope,
            equalized: equalized_values.as_ref(),
            recurrence: &recurrence,
            has_byte_ports: !constraints.hides_wide_ports,
        };
        let samples = self.calibration.samples;
        let state = self.quantize_state.then(|| state_scales::measure(model, samples, self.progress)).transpose()?;
        let peers = peers::find(prepared, samples.map_or(&[0], Dataset::entries), samples.and_then(Dataset::wiring));
        let wanted = peers::with_leaders(encode::wanted_values(subject), units, &peers);
        let mut measurements = prepared.measure(&wanted, calibration, self.progress)?;
        peers::pool_statistics(&mut measurements, units, &peers);
        notes.extend(starved::forget(&mut measurements, &model.function, constraints));
        let mut quick = encode::choose(subject, &measurements, self.progress)?;
        peers::explain_unsampled(&mut quick, &peers);
        if let Some(graph) = self.target.fixed_graph() {
            graph.constrain(&mut quick, &settings);
        }
        quick.notes.extend(notes);
        quick.notes.extend(float.note_on_other_entries());
        let has_measured_ranges = !wanted.is_empty();
        Ok(Draft {
            float,
            changed,
            settings,
            effort,
            peers,
            recurrence,
            quick,
            has_measured_ranges,
            state,
            samples: varied,
        })
    }

    /// Refines the quick `recipe` of `draft`, and carries it out.
    fn variant(&self, draft: &Draft, mut recipe: Recipe, effort: Effort, steps: Refinements) -> Result<Variant> {
        let prepared = draft.changed.as_ref().unwrap_or(&draft.float);
        let Network { model, units, .. } = prepared;
        if let Some(samples) = draft.samples.as_ref().filter(|_| effort > Effort::Quick) {
            let added_samples = samples.len() - self.calibration.samples.map_or(0, Dataset::len);
            let options = refine::Options { effort, steps, journal: self.journal, added_samples };
            refine::refine(model, units, &draft.peers, &mut recipe, samples, options, self.progress)?;
            recurrent::share_corrections(&mut recipe, &draft.recurrence);
        }

        let dialect = CastDialect::used_by(&model.function).unwrap_or_default();
        let marker = if self.writes_only_ranges() { Marker::Stats } else { Marker::Casts(dialect) };
        let neutral = rewrite::carry_out(model, units, &recipe, marker)?;
        // The module holds the codes now.
        recipe.weights.clear();
        execute::release_freed_memory();
        Ok(Variant { recipe, neutral })
    }

    /// Lowers `outcome`, and compares it with the float model on `samples`.
    pub fn measure(&self, mut outcome: Outcome, samples: Option<&Dataset>) -> Result<Measured> {
        if let Some(compiler) = self.tuner {
            let tuning = bench::tune(&mut outcome.neutral, compiler, self.progress)?;
            for unit in &outcome.float.units {
                let spelling = &mut outcome.settings.units[unit.id].spelling;
                *spelling = tuning.spellings.get(&unit.name).copied().or(*spelling);
            }
            outcome.recipe.notes.extend(tuning.notes);
        }
        let (quantized, saving_notes) = outcome.quantized(self.target.constraints())?;
        let lowered = self.target.lower(&quantized)?;
        let mut report = report::compare(&outcome.float.model, &lowered.model, samples, self.progress)?;
        report.float_weight_bytes = outcome.float.weight_bytes;
        if !self.target.constraints().has_fixed_graph {
            report.weight_bytes = storage::deployed_bytes(&lowered.model.clone().into_module())?;
        }
        let notes = [&outcome.recipe.notes[..], &saving_notes].concat();
        Ok(Measured { outcome, quantized, lowered, report, notes, warnings: Vec::new(), failure: None })
    }

    fn rotated_at_run_time(
        &self,
        float: &Network,
        settings: &Settings,
        notes: &mut Vec<String>,
    ) -> Result<Option<Network>> {
        if settings.rotate != Rotate::RunTime {
            return Ok(None);
        }
        let means = if settings.effort > Some(Effort::Quick) { Means::Removed } else { Means::Kept };
        let (mut network, samples) = (float.clone(), self.calibration.samples.map(|samples| (samples, means)));
        let is_quantized = |unit: &Unit| !settings.units[unit.id].is_float();
        notes.extend(rotate::at_run_time(&mut network.model, &float.units, is_quantized, samples, self.progress)?);
        network.after_rotation().map(Some)
    }

    fn writes_only_ranges(&self) -> bool {
        self.target.constraints().product == Product::Ranges
    }

    /// The effort to use, and why, where that needs saying.
    fn effort(&self, requested: Option<Effort>) -> Result<(Effort, Option<String>)> {
        let quick_because = |cause: &str| Ok((Effort::Quick, Some(format!("{cause}, so the effort is quick"))));
        match (requested, self.calibration.samples) {
            (Some(Effort::Quick), _) => Ok((Effort::Quick, None)),
            (Some(_), None) => {
                Err(error!("an effort above quick needs samples")
                    .help(format!("pass {CALIB} PATH, or use {EFFORT_QUICK}")))
            }
            (None, _) if self.writes_only_ranges() => Ok((Effort::Quick, None)),
            _ if self.writes_only_ranges() => quick_because("stats ops hold nothing but ranges"),
            (None, None) => quick_because("there are no samples"),
            (requested, Some(_)) => Ok((requested.unwrap_or(Effort::Standard), None)),
        }
    }
}

impl Outcome {
    /// What a target with these `constraints` gets, and notes on it.
    pub fn quantized(&self, constraints: Constraints) -> Result<(QuantizedModel, Vec<String>)> {
        let mut graph = Lowered { model: self.neutral.clone(), notes: Vec::new() };
        if let Some(state) = &self.state {
            state.apply(&mut graph.model)?;
        }
        // `convert` starts from the saved module, and must give the same bytes.
        if constraints.product == Product::Lowered && !constraints.has_fixed_graph {
            graph = mlir::as_saved(graph.model)?;
        }
        Ok((QuantizedModel::read(graph.model)?, graph.notes))
    }

    /// The file that `target` would make of it.
    pub fn content(&self, target: &dyn Target) -> Result<Content> {
        let (quantized, _) = self.quantized(target.constraints())?;
        Ok(target.write(&quantized, target.lower(&quantized)?)?.content)
    }

    /// Lists the units in `report`, and measures each on `samples` if there are any.
    pub fn add_units(&self, report: &mut Report, samples: Option<&Dataset>, progress: &dyn Progress) -> Result<()> {
        let folded = samples.map(|_| self.float.clone().fully_folded()).transpose()?;
        let Network { model, units, .. } = folded.as_ref().unwrap_or(&self.float);
        report::add_units(report, model, units, &self.neutral, samples, progress)
    }
}
