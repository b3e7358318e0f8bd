//! The samples' activations at the current depth, in the float network and in the quantized one.

use rayon::prelude::*;

use crate::dataset::Dataset;
use crate::encode::Recipe;
use crate::error::Result;
use crate::import::Model;
use crate::ir::{Tensor, Value};
use crate::rewrite::{self, CastDialect, Marker};
use crate::stages::{self, Cutter, State, Stretch};
use crate::units::Unit;

/// What one stream may hold.
const MOST_BYTES: usize = 384 << 20;

/// More add nothing that 16 rows per weight row would not give, and memory must not grow with them.
const MOST_SAMPLES: usize = 128;
const SMALL_MODEL_BYTES: usize = 16 << 20;
const LEAST_SAMPLES: usize = 16;

pub struct Streams<'a> {
    model: &'a Model,
    cutter: &'a Cutter<'a>,
    position: usize,
    float: Vec<State>,
    quantized: Option<Vec<State>>,
}

/// One value, in every sample.
pub struct Inputs {
    pub float: Vec<Tensor>,
    /// What the units before it make of it, if they are followed.
    pub quantized: Option<Vec<Tensor>>,
}

impl Inputs {
    /// What the quantized unit will be given.
    pub fn fed(&self) -> &[Tensor] {
        self.quantized.as_ref().unwrap_or(&self.float)
    }
}

impl<'a> Streams<'a> {
    /// Takes as many of `samples` as fit at each of the `stops`.
    pub fn start(
        model: &'a Model,
        cutter: &'a Cutter<'a>,
        stops: &[usize],
        samples: &Dataset,
        follows_quantized: bool,
    ) -> Result<Self> {
        let mut streams = Self { model, cutter, position: 0, float: Vec::new(), quantized: None };
        if stops.is_empty() {
            return Ok(streams);
        }
        // Dynamic axes are taken to be as long as the first sample's longest.
        let longest = samples.load(0)?.inputs.iter().flat_map(|input| input.shape().to_vec()).max().unwrap_or(1);
        let bytes = stops.iter().map(|&stop| cutter.live_bytes(stop, longest)).max().unwrap_or(0).max(1);
        let count = (MOST_BYTES / bytes)
            .clamp(LEAST_SAMPLES, MOST_SAMPLES.max(SMALL_MODEL_BYTES / bytes).min(64 * MOST_SAMPLES));
        let chosen = samples.spread(count);
        streams.float = (0..chosen.len())
            .into_par_iter()
            .map(|number| Ok(cutter.start(chosen.load(number)?.inputs)))
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<_>>()?;
        streams.quantized = follows_quantized.then(|| streams.float.clone());
        Ok(streams)
    }

    pub fn len(&self) -> usize {
        self.float.len()
    }

    /// Runs the samples on to `position`. The quantized stream follows `recipe` as it stands.
    pub fn advance(&mut self, position: usize, units: &[Unit], recipe: &Recipe) -> Result<()> {
        if position == self.position {
            return Ok(());
        }
        let mut stretch = self.cutter.cut(self.position..position)?;
        self.position = position;
        let run = |stretch: Stretch, states: &mut Vec<State>| {
            let stage = stretch.plan(&self.model.rest)?;
            states
                .par_iter_mut()
                .map(|state| stage.advance(state))
                .collect::<Vec<_>>()
                .into_iter()
                .collect::<Result<()>>()
        };
        run(stretch.clone(), &mut self.float)?;
        if let Some(states) = &mut self.quantized {
            rewrite::apply(&mut stretch.function, units, recipe, Marker::Casts(CastDialect::default()))?;
            run(stretch, states)?;
        }
        Ok(())
    }

    pub fn inputs(&self, value: Value) -> Result<Inputs> {
        let read = |states: &Vec<State>| {
            states
                .iter()
                .map(|state| Ok(stages::read(state, &[value])?.remove(0).widened()))
                .collect::<Result<Vec<_>>>()
        };
        Ok(Inputs { float: read(&self.float)?, quantized: self.quantized.as_ref().map(read).transpose()? })
    }
}
