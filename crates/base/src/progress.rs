//! How long-running stages tell their caller where they are.

/// Hears where a job is. The job's threads call it.
pub trait Progress: Send + Sync {
    /// A stage of `steps` steps starts, and the one before it is over.
    fn begin(&self, stage: &str, steps: usize);

    /// One more step is done.
    fn advance(&self);

    /// The stages that the job has yet to begin, as far as it knows them, each with its relative cost.
    fn expect(&self, _stages: &[(&'static str, f64)]) {}
}

/// Shows nothing.
pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _: &str, _: usize) {}

    fn advance(&self) {}
}

/// Turns what a [`Progress`] hears into a share of the whole job, which never falls.
#[derive(Clone, Debug, Default)]
pub struct WholeJob {
    /// `None` for a job of one stage, or one that has not told its stages.
    expected: Option<Vec<(&'static str, f64)>>,
    /// The shares between which the stage at hand lies.
    span: [f64; 2],
    done: usize,
    steps: usize,
}

impl WholeJob {
    /// The cost of a stage that was not expected, and of those that may yet come.
    const UNKNOWN_COST: f64 = 0.5;

    /// `share` has gone into what came before the job.
    pub fn from_share(share: f64) -> Self {
        Self { span: [share; 2], ..Self::default() }
    }

    /// As [`Progress::expect`].
    pub fn expect(&mut self, stages: Vec<(&'static str, f64)>) {
        self.expected = Some(stages);
    }

    /// As [`Progress::begin`]. The stage gets its part of what is left.
    pub fn begin(&mut self, stage: &str, steps: usize) {
        let (start, mut part) = (self.span[1], 0.9);
        if let Some(expected) = &mut self.expected {
            let place = expected.iter().position(|(name, _)| *name == stage);
            let cost = place.map_or(Self::UNKNOWN_COST, |place| expected.remove(place).1);
            part = cost / (cost + expected.iter().map(|(_, cost)| cost).sum::<f64>() + Self::UNKNOWN_COST);
        }
        (self.span, self.done, self.steps) = ([start, start + (1.0 - start) * part], 0, steps);
    }

    /// As [`Progress::advance`].
    pub fn advance(&mut self) {
        self.done = (self.done + 1).min(self.steps);
    }

    /// The finished steps of the stage at hand, and all its steps.
    pub fn steps(&self) -> [usize; 2] {
        [self.done, self.steps]
    }

    /// From 0 to 1.
    pub fn share(&self) -> f64 {
        let [start, end] = self.span;
        start + (end - start) * self.done as f64 / self.steps.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_never_falls_and_follows_the_costs() {
        let (mut job, mut shares) = (WholeJob::from_share(0.2), Vec::new());
        job.expect(vec![("short", 1.0), ("long", 20.0), ("short", 1.0)]);
        for stage in ["short", "long", "unexpected", "short", "long"] {
            job.begin(stage, 2);
            for _ in 0..3 {
                shares.push(job.share());
                job.advance();
            }
        }
        assert!(shares.is_sorted() && shares[0] == 0.2 && shares[14] < 1.0, "{shares:?}");
        assert!(shares[3] < 0.25 && shares[5] > 0.9, "{shares:?}");
    }
}
