//! How long-running stages tell their caller where they are.

/// Hears where a job is. The job's threads call it.
pub trait Progress: Send + Sync {
    /// A stage of `steps` steps starts, and the one before it is over.
    fn begin(&self, stage: &str, steps: usize);

    /// One more step is done.
    fn advance(&self);
}

/// Shows nothing.
pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _: &str, _: usize) {}

    fn advance(&self) {}
}
