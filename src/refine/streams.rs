//! The samples' activations at the current depth, in the float network and in the quantized one.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;

use crate::dataset::Dataset;
use crate::encode::Recipe;
use crate::error::Result;
use crate::import::Model;
use crate::ir::{CastDialect, Tensor, Value};
use crate::rewrite::{self, Marker};
use crate::stages::{self, Cutter, State, Stretch};
use crate::units::Unit;

/// What one stream may hold.
const MOST_BYTES: usize = 224 << 20;
const LEAST_SAMPLES: usize = 16;

/// Memory must not grow with the samples, so only a tiny model's streams take more than this many.
const MOST_SAMPLES: usize = 128;
const TINY_BYTES: usize = 8 << 20;

pub struct Streams<'a> {
    model: &'a Model,
    cutter: &'a Cutter<'a>,
    units: &'a [Unit],
    /// The position among `units` of the one that gives each result.
    unit_numbers: HashMap<Value, usize>,
    position: usize,
    float: Vec<State>,
    quantized: Option<Vec<State>>,
    /// Samples that have yet to start, and from which position on they fit. A convolutional
    /// network's first layers hold the most, and its last ones need the most samples.
    waiting: Vec<(usize, Dataset)>,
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
    pub fn new(
        model: &'a Model,
        cutter: &'a Cutter<'a>,
        units: &'a [Unit],
        stops: &[usize],
        samples: &Dataset,
        follows_quantized: bool,
    ) -> Result<Self> {
        // Dynamic axes are taken to be as long as the first sample's longest.
        let longest = samples.load(0)?.inputs.iter().flat_map(|input| input.shape().to_vec()).max().unwrap_or(1);
        let bytes = cutter.live_bytes(longest);
        let mut peaks = vec![1; stops.len() + 1];
        (0..stops.len()).rev().for_each(|number| peaks[number] = peaks[number + 1].max(bytes[stops[number]]));
        let peak_from = |first: usize| peaks[first];
        let all = samples.spread((TINY_BYTES / peak_from(0)).clamp(MOST_SAMPLES, 64 * MOST_SAMPLES));
        let early = (MOST_BYTES / peak_from(0)).max(LEAST_SAMPLES).min(all.len());
        let is_early = |number: &usize| number * early % all.len() < early;
        let mut waiting = vec![(0, all.subset((0..all.len()).filter(is_early)))];
        let room = (0..stops.len()).find(|&first| peak_from(first).saturating_mul(all.len()) <= MOST_BYTES);
        waiting.extend(room.map(|first| (stops[first], all.subset((0..all.len()).filter(|number| !is_early(number))))));
        let unit_numbers = units.iter().map(|unit| unit.result).zip(0..).collect();
        Ok(Self {
            model,
            cutter,
            units,
            unit_numbers,
            position: 0,
            float: Vec::new(),
            quantized: follows_quantized.then(Vec::new),
            waiting,
        })
    }

    pub fn len(&self) -> usize {
        self.float.len()
    }

    /// Runs the samples on to `position`. The quantized stream follows `recipe` as it stands.
    pub fn advance(&mut self, position: usize, recipe: &Recipe) -> Result<()> {
        self.run(self.position..position, 0, recipe)?;
        self.position = position;
        while let Some(due) = self.waiting.iter().position(|(from, _)| *from <= position) {
            let (samples, first) = (self.waiting.remove(due).1, self.len());
            let start =
                |number: usize| Ok(stages::start(self.model.function.arguments(), &samples.load(number)?.inputs));
            let states = (0..samples.len())
                .into_par_iter()
                .map(start)
                .collect::<Vec<_>>()
                .into_iter()
                .collect::<Result<Vec<_>>>()?;
            self.quantized.iter_mut().for_each(|quantized| quantized.extend(states.clone()));
            self.float.extend(states);
            self.run(0..position, first, recipe)?;
        }
        Ok(())
    }

    /// Takes the samples from number `first` on through the operations at `positions`.
    fn run(&mut self, positions: Range<usize>, first: usize, recipe: &Recipe) -> Result<()> {
        if positions.is_empty() || first == self.len() {
            return Ok(());
        }
        let run = |stretch: Stretch, states: &mut [State]| {
            let stage = stretch.plan(&self.model.rest)?;
            states
                .par_iter_mut()
                .map(|state| stage.advance(state))
                .collect::<Vec<_>>()
                .into_iter()
                .collect::<Result<()>>()
        };
        let mut stretch = self.cutter.cut(positions)?;
        run(stretch.clone(), &mut self.float[first..])?;
        if let Some(states) = &mut self.quantized {
            let results = stretch.function.operations().into_iter().filter_map(|op| op.results.first());
            let numbers: Vec<_> = results.filter_map(|result| self.unit_numbers.get(result).copied()).collect();
            let units = numbers.into_iter().map(|number| (&self.units[number], &recipe.decisions[number]));
            rewrite::apply(&mut stretch.function, units, recipe, Marker::Casts(CastDialect::default()))?;
            run(stretch, &mut states[first..])?;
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
