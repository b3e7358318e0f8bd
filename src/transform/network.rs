//! A model that is ready for the pipeline: imported, with its units found and named.

use crate::budget::Budget;
use crate::calibrate::{self, Measurements, Probes, Statistics};
use crate::data::Dataset;
use crate::error::{Result, error};
use crate::flag::{ACTIVATIONS_DYNAMIC, CALIB, ENTRY, PRESET_W8, STATS};
use crate::ir::{Function, Index, Module, Operation, Value};
use crate::model::units::{self, Domains, Tail, Unit, UnitId, Weight, marks};
use crate::model::{Constants, Model, layers, weight_bytes};
use crate::options::spec::Rotate;
use crate::progress::Progress;
use crate::transform::{fold, rotate};
use crate::{import, wording};

#[derive(Clone)]
pub struct Network {
    pub model: Model,
    /// By `UnitId`.
    pub units: Vec<Unit>,
    /// By `WeightId`.
    pub weights: Vec<Weight>,
    pub fingerprint: calibrate::Fingerprint,
    /// Of the module as it was read.
    pub weight_bytes: u64,
    pub budget: Budget,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Loops {
    AsLayers,
    /// Each stays as it is written, with one range for all its trips.
    Whole,
}

/// What tells us about the values that flow through a model.
#[derive(Clone, Copy, Default)]
pub struct CalibrationData<'a> {
    pub samples: Option<&'a Dataset>,
    pub statistics: Option<&'a Statistics>,
}

impl Network {
    /// Of one entry point. A loop over stacked weights is seen as its layers.
    pub fn new(module: Module, entry: Option<&str>) -> Result<Self> {
        Self::with_loops(module, entry, Loops::AsLayers)
    }

    pub fn with_loops(module: Module, entry: Option<&str>, loops: Loops) -> Result<Self> {
        let fingerprint = calibrate::fingerprint(&module, module.entry(entry)?);
        let weight_bytes = weight_bytes(&module);
        Self::of(import::import(module, entry)?, fingerprint, weight_bytes, loops)
    }

    /// `fingerprint` and `weight_bytes` are of the module that `model` was imported from.
    pub fn of(mut model: Model, fingerprint: calibrate::Fingerprint, weight_bytes: u64, loops: Loops) -> Result<Self> {
        fold::remove_identities(&mut model.function)?;
        // Exporters reshape a value anew for each layer that reads it, which hides that they share it.
        model.function.merge_duplicates(|op, _| op.stablehlo() == "reshape");
        let mut units = units::find(&model.function)?;
        units::tag(&mut model.function, &units);
        if loops == Loops::AsLayers && layers::unroll_stacked(&mut model.function)? {
            units = units::find(&model.function)?;
        }
        Self { model, units, weights: Vec::new(), fingerprint, weight_bytes, budget: Budget::current() }
            .with_weights_identified()
    }

    fn with_weights_identified(mut self) -> Result<Self> {
        let index = Index::new(&self.model.function);
        self.weights = units::identify_weights(&Constants::new(&index), &mut self.units)?;
        Ok(self)
    }

    /// True if a unit's error can reach a logarithm, a root or a divisor, so that any sample may give a NaN.
    pub fn can_leave_a_domain(&self) -> bool {
        let domains = Domains::find(&Constants::new(&Index::new(&self.model.function)));
        self.units.iter().any(|unit| domains.restricts(unit.result, || true))
    }

    /// The public functions that `--entry` has left out, or that could not be imported.
    pub fn note_on_other_entries(&self) -> Option<String> {
        let rest = &self.model.rest;
        let is_float_unit = |op: &&Operation| {
            matches!(op.stablehlo(), "dot" | "dot_general" | "convolution") && op.attribute(marks::NAME).is_none()
        };
        let has_float_units = |function: &Function| function.operations().iter().any(is_float_unit);
        let names: Vec<_> = rest.entries_reaching(has_float_units).iter().map(|name| format!("@{name}")).collect();
        if names.is_empty() {
            return None;
        }
        let (names, entry) = (wording::list(names), &self.model.function.name);
        Some(format!(
            "{names}: left float, while @{entry} was quantized; leave out {ENTRY} to quantize all that can be"
        ))
    }

    pub fn folded(mut self, selected: impl Fn(&Unit) -> bool) -> Result<Self> {
        fold::fold_weights(&mut self.model.function, &self.units, selected, self.budget)?;
        self.units = units::find_again(&self.model.function, &self.units)?;
        Ok(self)
    }

    /// Those that a scale follows, which folding would move into the weight.
    pub fn scaled_units(&self) -> Vec<UnitId> {
        let index = Index::new(&self.model.function);
        let constants = Constants::new(&index);
        self.units.iter().filter(|unit| Tail::of(&constants, unit).has_scale()).map(|unit| unit.id).collect()
    }

    /// With the rotations of `mode` that fold into the weights.
    pub fn rotated(self, mode: Rotate, notes: &mut Vec<String>) -> Result<Self> {
        if mode == Rotate::Off {
            return Ok(self);
        }
        let mut folded = self.fully_folded()?;
        notes.extend(rotate::fold(&mut folded.model.function, &folded.units, mode)?);
        folded.after_rotation()
    }

    /// Weights have new values, and some that were one are now two.
    pub fn after_rotation(mut self) -> Result<Self> {
        let were_tied: Vec<_> = self.units.iter().map(|unit| unit.is_tied).collect();
        self.units = units::find_again(&self.model.function, &self.units)?;
        self = self.with_weights_identified()?;
        for (unit, was_tied) in self.units.iter_mut().zip(were_tied) {
            unit.is_tied = was_tied;
        }
        Ok(self)
    }

    pub fn fully_folded(self) -> Result<Self> {
        self.folded(|_| true)
    }

    /// Measures everything that any setting may ask about.
    pub fn calibrate(self, samples: &Dataset, progress: &dyn Progress) -> Result<Statistics> {
        let folded = self.fully_folded()?;
        let probes = Probes::of(&folded.model.function)?;
        let tensors = calibrate::collect(&folded.model, &probes.all.iter().collect::<Vec<_>>(), samples, progress)?;
        Ok(Statistics::new(folded.fingerprint, samples.len(), tensors))
    }

    /// The model that returns what [`Self::calibrate`] would measure.
    pub fn instrumented(self) -> Result<Model> {
        let Self { mut model, fingerprint, .. } = self.fully_folded()?;
        let probes = Probes::of(&model.function)?;
        calibrate::instrument(&mut model.function, &probes.all, fingerprint);
        Ok(model)
    }

    /// Statistics of the `wanted` values. They always come from the fully folded model, so that
    /// samples and a statistics file give the same bits under any spec.
    pub fn measure(
        &self,
        wanted: &[Value],
        calibration: CalibrationData,
        progress: &dyn Progress,
    ) -> Result<Measurements> {
        if calibration.statistics.is_some_and(|statistics| !statistics.fingerprint.matches(self.fingerprint)) {
            return Err(Statistics::of_another_model());
        }
        if wanted.is_empty() {
            return Ok(Measurements::default());
        }
        let model = self.clone().fully_folded()?.model;
        let probes = Probes::of(&model.function)?;
        let tensors = match (calibration.statistics, calibration.samples) {
            (Some(statistics), _) => statistics.tensors.clone(),
            (None, Some(samples)) => {
                let mut needed: Vec<_> = wanted.iter().filter_map(|&value| probes.for_value(value)).collect();
                needed.sort_by_key(|probe| probe.value);
                needed.dedup_by_key(|probe| probe.value);
                calibrate::collect(&model, &needed, samples, progress)?
            }
            (None, None) if model.function.operations().iter().any(|op| !op.quant().is_empty() || op.is_quantize()) => {
                Default::default()
            }
            (None, None) => {
                return Err(error!("quantizing activations needs samples, and the model holds no stats ops")
                    .help(format!("pass {CALIB} PATH or {STATS} FILE; or use {ACTIVATIONS_DYNAMIC}, or a weight-only preset: {PRESET_W8} or w4")));
            }
        };
        Ok(Measurements { probes, tensors })
    }
}
