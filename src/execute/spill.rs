//! Moves the activations that wait between two stages to temporary files, if the budget has no room for them.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use super::run_state::RunState;
use super::runner::Watcher;
use crate::budget::Budget;
use crate::ir::{Pager, Tensor};

/// A mapping takes a page, however little it holds.
const LEAST_BYTES: usize = 4096;

/// Each tensor starts on a cache line.
const ALIGNMENT: usize = 64;

pub(super) struct Spill {
    pager: Arc<Pager>,
    /// What one run may hold in memory. `None` for a run that is alone, and so never waits.
    bytes_per_run: Option<usize>,
}

impl Spill {
    pub fn new() -> Self {
        Self { pager: Pager::new(Budget::current()), bytes_per_run: None }
    }

    pub fn share_among(&mut self, runs: usize) {
        self.bytes_per_run = (runs > 1).then(|| (Budget::current().activation_bytes() / runs).max(LEAST_BYTES));
    }

    /// Moves what `run` holds to a file, if that is more than its share.
    pub fn fit<W: Watcher>(&self, run: &mut RunState<W>) {
        let Some(share) = self.bytes_per_run else { return };
        let mut tensors = run.held();
        tensors.retain(|tensor| tensor.pager().is_none() && !tensor.is_empty());
        if tensors.iter().map(|tensor| tensor.bytes()).sum::<usize>() <= share {
            return;
        }
        let distinct: HashMap<_, _> = tensors.iter().map(|tensor| (memory_of(tensor), Tensor::clone(tensor))).collect();
        if distinct.values().map(Tensor::bytes).sum::<usize>() > share {
            // If the disk is full, they stay in memory.
            _ = self.move_to_file(tensors, distinct);
        }
    }

    /// The file has no name, so it ends with the last of its tensors.
    fn move_to_file(&self, tensors: Vec<&mut Tensor>, distinct: HashMap<Memory, Tensor>) -> io::Result<()> {
        let mut file = BufWriter::new(tempfile::tempfile()?);
        let (mut offsets, mut end) = (HashMap::new(), 0);
        for (memory, tensor) in distinct {
            let padding = tensor.bytes().next_multiple_of(ALIGNMENT) - tensor.bytes();
            file.write_all(tensor.data())?;
            file.write_all(&[0; ALIGNMENT][..padding])?;
            offsets.insert(memory, end);
            end += tensor.bytes() + padding;
        }
        let mapped = self.pager.map(&file.into_inner()?)?;
        for tensor in tensors {
            if let Some(moved) = Tensor::in_file(tensor.scalar(), tensor.shape(), &mapped, offsets[&memory_of(tensor)])
            {
                *tensor = moved;
            }
        }
        Ok(())
    }
}

/// Equal for tensors that share their elements.
type Memory = std::ops::Range<usize>;

fn memory_of(tensor: &Tensor) -> Memory {
    tensor.address()..tensor.address() + tensor.bytes()
}

#[cfg(test)]
mod tests {
    use crate::data::{Dataset, Sample};
    use crate::execute::{Program, Runner, Watcher};
    use crate::ir::{Tensor, Value};
    use crate::limits::{Cancel, Limits};
    use crate::tests::fixtures::{network, noise};

    struct Keeper(Vec<Tensor>);

    impl Watcher for Keeper {
        fn observe(&mut self, _: Value, tensor: &Tensor) {
            self.0.push(tensor.clone());
        }

        fn held(&mut self) -> Vec<&mut Tensor> {
            self.0.iter_mut().collect()
        }
    }

    #[test]
    fn activations_wait_in_files_only_if_the_budget_has_no_room() {
        let text = "!t = tensor<2048xf32>
            func.func @main(%x: !t) -> !t {
              %0 = stablehlo.tanh %x : !t
              %1 = stablehlo.multiply %0, %x : !t
              %2 = stablehlo.add %1, %0 : !t
              return %2 : !t
            }";
        let model = network(text).model;
        let stops: Vec<_> = model.function.body().operations[..2].iter().map(|op| op.results[0]).collect();
        let sample = |seed| Sample {
            name: String::new(),
            inputs: vec![Tensor::new(&[2048], noise(seed, 1, 2048).into_iter().collect())],
        };
        let samples = Dataset::from_samples((0..4).map(sample).collect());
        let kept_with = |memory: usize| {
            let job = || {
                let (program, runs) = (Program::stopping_at(&model, &samples, &stops)?, samples.load_runs(0..4)?);
                let mut runner = Runner::new(&program, runs.iter().map(|run| (run, Keeper(Vec::new()))));
                runner.advance_to(&stops, None)?;
                Ok(runner.watchers().flat_map(|keeper| keeper.0.clone()).collect::<Vec<_>>())
            };
            Limits { memory, ..Limits::default() }.run(2, &Cancel::default(), job).unwrap()
        };
        let (held, spilled) = (kept_with(1 << 30), kept_with(100_000));
        assert_eq!(held.len(), 8);
        assert_eq!(held, spilled);
        assert!(held.iter().all(|tensor| tensor.pager().is_none()));
        assert!(spilled.iter().all(|tensor| tensor.pager().is_some()));
    }
}
