//! A set with more samples at its end, which a function makes.

use std::ops::Range;
use std::sync::Arc;

use super::labels::Labels;
use super::readers::{Reader, Source};
use super::{Dataset, Run, Sample, SampleKind};
use crate::error::Result;

type MakeRun = dyn Fn(usize) -> Result<Run> + Send + Sync;

struct Extended {
    original: Dataset,
    make: Arc<MakeRun>,
}

impl Extended {
    fn run(&self, number: usize) -> Result<Run> {
        match number.checked_sub(self.original.len()) {
            Some(added) => (self.make)(added),
            None => self.original.load_run(number),
        }
    }
}

impl Reader for Extended {
    fn kind(&self) -> SampleKind {
        self.original.kind()
    }

    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let Run { name, calls } = self.run(items.start)?;
        Ok(Sample { name, inputs: calls.into_iter().flat_map(|call| call.inputs).collect() })
    }

    fn labels(&self, _: Option<&str>) -> Result<Option<Labels>> {
        Ok(None)
    }
}

impl Dataset {
    /// With `count` more runs, and no labels. They come last, so that [`Self::spread`] takes its share of them.
    pub fn extended(&self, count: usize, make: Arc<MakeRun>) -> Self {
        let (count, extended) = (self.len() + count, Extended { original: self.clone(), make });
        if let Some(calling) = self.calling() {
            return Self::of_made_runs(calling.clone(), self.kind(), count, move |number| extended.run(number));
        }
        let samples = (0..count).map(|number| number..number + 1).collect();
        let files = vec![(Default::default(), count)];
        Self::whole(Source { reader: Arc::new(extended), samples, files, has_free_batches: false })
    }
}
