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
                let run = self.samples.load_run(number)?;
                let finish =
                    |program: &&Program| Ok(Runner::new(program, [(&run, watch(&run))]).finish(&|| {})?.remove(0));
                summarize(&run, self.programs.iter().map(finish).collect::<Result<_>>()?)
            };
            return engine::map_samples(count, run_alone, |_, summary| {
                progress.advance();
                consume(summary)
            });
        }

        let (size, ending_together) = self.batch_sizes(&watch)?;
        let depths: usize = self.programs.iter().map(|program| program.depth()).sum();
        progress.begin(self.name, count.div_ceil(size) * depths);
        for start in (0..count).step_by(size) {
            let (runs, mut runners) = (self.samples.load_runs(start..count.min(start + size))?, Vec::new());
            for program in self.programs {
                let mut runner = Runner::new(program, runs.iter().map(|run| (run, watch(run))));
                runner.advance_to_heads(&|| progress.advance())?;
                runners.push(runner);
            }
            for runs in runs.chunks(ending_together) {
                let mut watchers: Vec<_> = runs.iter().map(|_| Vec::new()).collect();
                for runner in &mut runners {
                    for (of_run, watcher) in watchers.iter_mut().zip(runner.finish_first(runs.len())?) {
                        of_run.push(watcher);
                    }
                }
                let summaries: Vec<_> =
                    runs.par_iter().zip(watchers).map(|(run, watchers)| summarize(run, watchers)).collect();
                for summary in summaries {
                    consume(summary?)?;
                }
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

    /// How many runs start together, and how many of those end together. Each batch reads all weights again, so it is as
    /// large as the budget allows. A language model's logits would fill it with a few runs, so they come a few at a time.
    fn batch_sizes<W: Watcher>(&self, watch: impl Fn(&Run) -> W) -> Result<(usize, usize)> {
        // The first run may have more calls than most.
        let (run, programs) = (self.samples.load_run(1.min(self.samples.len() - 1))?, self.programs.iter());
        let late: usize = programs.clone().map(|program| program.late_bytes(&run)).sum();
        let activations = programs.map(|program| program.bytes_of(&run)).max().unwrap_or(0);
        let inputs: usize = run.calls.iter().flat_map(|call| &call.inputs).map(|input| input.bytes()).sum();
        let bytes = inputs + activations + (self.programs.len() * watch(&run).expected_bytes()).saturating_sub(late);
        let [size, ending] = [bytes, late].map(|bytes| (Budget::current().batch_bytes() / bytes.max(1)).max(2));
        Ok((size, ending))
    }
}
