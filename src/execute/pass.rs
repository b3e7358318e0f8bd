//! One pass of all samples through one or more programs.

use rayon::prelude::*;

use super::{Program, Runner, Watcher};
use crate::budget::Budget;
use crate::data::{Dataset, Run};
use crate::engine;
use crate::error::Result;
use crate::progress::Progress;

pub struct Pass<'a> {
    /// What the user is told, such as "Calibrating".
    pub name: &'a str,
    pub programs: &'a [&'a Program],
    pub samples: &'a Dataset,
    pub progress: &'a dyn Progress,
}

impl Pass<'_> {
    /// Each run gets a watcher from `watch` for each program. `summarize` takes those once the run has ended, on any
    /// thread, and `consume` takes the summaries in the order of the samples.
    pub fn run<W: Watcher, T: Send>(
        &self,
        watch: impl Fn(&Run) -> W + Sync,
        summarize: impl Fn(&Run, Vec<W>) -> Result<T> + Sync,
        mut consume: impl FnMut(T) -> Result<()> + Send,
    ) -> Result<()> {
        let (count, progress) = (self.samples.len(), self.progress);
        if self.programs.iter().all(|program| program.is_whole()) {
            progress.begin(self.name, count);
            let run_alone = |number: usize| {
                let runs = [self.samples.load_run(number)?];
                summarize(&runs[0], self.run_together(&runs, &watch, &|| {})?.remove(0))
            };
            return engine::map_samples(count, run_alone, |_, summary| {
                progress.advance();
                consume(summary)
            });
        }

        let size = self.batch_size(&watch)?;
        let depths: usize = self.programs.iter().map(|program| program.depth()).sum();
        progress.begin(self.name, count.div_ceil(size) * depths);
        for start in (0..count).step_by(size) {
            let runs = self.samples.load_runs(start..count.min(start + size))?;
            let watchers = self.run_together(&runs, &watch, &|| progress.advance())?;
            let summaries: Vec<_> =
                runs.par_iter().zip(watchers).map(|(run, watchers)| summarize(run, watchers)).collect();
            for summary in summaries {
                consume(summary?)?;
            }
        }
        Ok(())
    }

    /// The same for one program, whose watchers are their own summaries.
    pub fn watch<W: Watcher>(
        &self,
        watch: impl Fn(&Run) -> W + Sync,
        mut consume: impl FnMut(W) -> Result<()> + Send,
    ) -> Result<()> {
        self.run(watch, |_, watchers| Ok(watchers), |watchers| watchers.into_iter().try_for_each(&mut consume))
    }

    /// By run, and then by program.
    fn run_together<W: Watcher>(
        &self,
        runs: &[Run],
        watch: impl Fn(&Run) -> W,
        passed: &dyn Fn(),
    ) -> Result<Vec<Vec<W>>> {
        let mut all: Vec<_> = runs.iter().map(|_| Vec::new()).collect();
        for program in self.programs {
            let finished = Runner::new(program, runs.iter().map(|run| (run, watch(run)))).finish(passed)?;
            for (watchers, watcher) in all.iter_mut().zip(finished) {
                watchers.push(watcher);
            }
        }
        Ok(all)
    }

    /// Each batch reads all weights again, so it is as large as the budget allows.
    fn batch_size<W: Watcher>(&self, watch: impl Fn(&Run) -> W) -> Result<usize> {
        let first = self.samples.load_run(0)?;
        let activations = self.programs.iter().map(|program| program.bytes_of(&first)).max().unwrap_or(0);
        let inputs: usize = first.calls.iter().flat_map(|call| &call.inputs).map(|input| input.bytes()).sum();
        let bytes = inputs + activations + self.programs.len() * watch(&first).expected_bytes();
        Ok((Budget::current().batch_bytes() / bytes.max(1)).max(2))
    }
}
