//! Divides a set of runs into as many at a time as fit in memory.

use super::{Program, Runner, Watcher};
use crate::budget::Budget;
use crate::data::{Dataset, Run};
use crate::error::Result;
use crate::progress::Progress;

pub struct Batch {
    pub samples: Dataset,
}

/// Each run needs `kept_bytes` beside its activations. Begins the `stage` that running each batch once completes.
pub fn batches(
    program: &Program,
    samples: &Dataset,
    kept_bytes: impl Fn(&Run) -> usize,
    stage: &str,
    progress: &dyn Progress,
) -> Result<Vec<Batch>> {
    let first = samples.load_run(0)?;
    let bytes = program.bytes_of(&first, program.depth()) + kept_bytes(&first);
    let size = (Budget::current().batch_bytes() / bytes.max(1)).max(2);
    let starts = (0..samples.len()).step_by(size);
    progress.begin(stage, starts.len() * program.depth());
    Ok(starts.map(|start| Batch { samples: samples.subset(start..samples.len().min(start + size)) }).collect())
}

impl Batch {
    pub fn load(&self) -> Result<Vec<Run>> {
        (0..self.samples.len()).map(|number| self.samples.load_run(number)).collect()
    }

    /// Runs all calls, and returns each run's watcher.
    pub fn run<W: Watcher>(
        &self,
        program: &Program,
        watch: impl Fn(&Run) -> W,
        progress: &dyn Progress,
    ) -> Result<Vec<W>> {
        let runs = self.load()?;
        Runner::new(program, runs.iter().map(|run| (run, watch(run)))).finish(&|| progress.advance())
    }
}
