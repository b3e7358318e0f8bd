//! A model that is ready for the pipeline: imported, with its units found and named.

use crate::calibrate::{self, Measurements, Probes, Statistics};
use crate::dataset::Dataset;
use crate::error::{Result, error};
use crate::fold;
use crate::import::{self, Model};
use crate::ir::{Module, Value};
use crate::progress::Progress;
use crate::units::{self, Unit};

#[derive(Clone)]
pub struct Network {
    pub model: Model,
    pub units: Vec<Unit>,
    pub fingerprint: calibrate::Fingerprint,
}

/// What tells us about the values that flow through a model.
#[derive(Clone, Copy, Default)]
pub struct Evidence<'a> {
    pub samples: Option<&'a Dataset>,
    pub statistics: Option<&'a Statistics>,
}

impl Network {
    pub fn new(module: Module, entry: Option<&str>) -> Result<Self> {
        let fingerprint = calibrate::fingerprint(&module, module.entry(entry)?);
        let mut model = import::import(module, entry)?;
        fold::remove_identities(&mut model.function);
        // Exporters reshape a value anew for each layer that reads it, which hides that they share it.
        model.function.merge_duplicates(|op, _| op.stablehlo() == "reshape");
        let units = units::find(&model.function)?;
        units::tag(&mut model.function, &units);
        Ok(Self { model, units, fingerprint })
    }

    /// Folds the units that `selected` accepts by position.
    pub fn folded(mut self, selected: impl Fn(usize) -> bool) -> Result<Self> {
        fold::fold(&mut self.model.function, selected)?;
        let refound = units::find(&self.model.function)?.into_iter().zip(self.units);
        self.units =
            refound.map(|(new, old)| Unit { layer: old.layer, weight_shape: old.weight_shape, ..new }).collect();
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
    pub(super) fn measure(
        &self,
        wanted: &[Value],
        evidence: Evidence,
        progress: &dyn Progress,
    ) -> Result<Measurements> {
        if evidence.statistics.is_some_and(|statistics| !statistics.fingerprint.matches(self.fingerprint)) {
            return Err(Statistics::of_another_model());
        }
        if wanted.is_empty() {
            return Ok(Measurements::default());
        }
        let model = self.clone().fully_folded()?.model;
        let probes = Probes::of(&model.function)?;
        let tensors = match (evidence.statistics, evidence.samples) {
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
                    .help("pass --calib PATH or --stats FILE, or choose a weight-only preset: --preset w8 or w4"));
            }
        };
        Ok(Measurements { probes, tensors })
    }
}
