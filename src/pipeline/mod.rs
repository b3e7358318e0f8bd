//! The stages in their order, for the command line and the library alike.

mod network;

pub use network::{Evidence, Network};

use crate::dataset::Dataset;
use crate::encode::{self, Recipe};
use crate::error::{Result, error};
use crate::fold;
use crate::import::Model;
use crate::ir::CastDialect;
use crate::lower::{self, Form, Output};
use crate::progress::Progress;
use crate::refine::{self, Refinements};
use crate::report::{self, Report};
use crate::rewrite::{self, Marker};
use crate::spec::{Effort, Settings};

/// All that stays the same while settings vary.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub evidence: Evidence<'a>,
    pub full_integer: bool,
    pub refinements: Refinements,
    pub output: Output,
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
}

impl Job<'_> {
    pub fn quantize(&self, network: Network, mut settings: Settings) -> Result<Outcome> {
        let (effort, note) = self.effort(settings.effort)?;
        settings.effort = Some(effort);
        let full_integer = self.full_integer || self.output.needs_full_integer();
        self.output.check_presets(settings.units.iter().map(|setting| setting.preset()))?;

        let float = network.folded(|position| !settings.units[position].is_float())?;
        let (function, units) = (&float.model.function, &float.units);
        let wanted = encode::wanted_values(function, units, &settings, full_integer);
        let measurements = float.measure(&wanted, self.evidence, self.progress)?;
        let mut recipe = encode::choose(function, units, &settings, &measurements, full_integer, self.progress)?;
        recipe.notes.extend(note);
        if let Some(samples) = self.evidence.samples.filter(|_| effort > Effort::Quick) {
            refine::refine(&float.model, units, &mut recipe, samples, effort, self.refinements, self.progress)?;
        }

        let dialect = self.output.dialect.or(CastDialect::used_by(function)).unwrap_or_default();
        let marker = if self.output.form() == Form::Stats { Marker::Stats } else { Marker::Casts(dialect) };
        let neutral = write(&float, &recipe, marker)?;
        recipe.release_codes();
        Ok(Outcome { float, settings, recipe, neutral })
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
    rewrite::apply(function, float.units.iter().zip(&recipe.decisions), recipe, marker)?;
    fold::remove_identities(function);
    if marker != Marker::Stats {
        fold::fold_constant_casts(function)?;
        fold::fold(function, |position| recipe.encoding(position).is_some())?;
        fold::absorb_smoothing(function, |position| {
            recipe.encoding(position).is_some_and(|encoding| encoding.matrix().is_some())
        })?;
    }
    Ok(model)
}

impl Outcome {
    /// The model to deliver, and notes on it.
    pub fn lowered(&self, output: Output) -> Result<(Model, Vec<String>)> {
        let mut model = self.neutral.clone();
        let notes = if output.form() == Form::Stats { Vec::new() } else { lower::lower(&mut model.function, output)? };
        Ok((model, notes))
    }

    /// Compares `delivered` with the float model; unit by unit too if `is_detailed`.
    pub fn report(
        &self,
        delivered: &Model,
        samples: Option<&Dataset>,
        is_detailed: bool,
        progress: &dyn Progress,
    ) -> Result<Report> {
        let mut report = report::compare(&self.float.model, delivered, samples, progress)?;
        let folded = is_detailed.then(|| self.float.clone().fully_folded()).transpose()?;
        let Network { model, units, .. } = folded.as_ref().unwrap_or(&self.float);
        report::add_units(&mut report, model, units, &self.neutral, samples.filter(|_| is_detailed), progress)?;
        Ok(report)
    }
}
