//! Where a job computes, beside its own threads. Each thread of its pool knows, as it does the job's limits.

use std::cell::RefCell;
use std::sync::Arc;

use super::device::Accelerator;
use super::workers::Workers;

#[derive(Clone, Default)]
pub struct Machines {
    pub accelerator: Option<Arc<Accelerator>>,
    pub workers: Option<Arc<Workers>>,
}

thread_local! {
    static CURRENT: RefCell<Machines> = RefCell::default();
}

impl Machines {
    /// Those of the job that this thread works for.
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Runs `work` with these as the current ones of the whole pool, which must be the job's own.
    pub fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        /// The threads outlive the job by a moment, and a local cluster must not.
        struct Release;

        impl Drop for Release {
            fn drop(&mut self) {
                rayon::broadcast(|_| CURRENT.take());
            }
        }

        if self.accelerator.is_none() && self.workers.is_none() {
            return work();
        }
        rayon::broadcast(|_| CURRENT.set(self.clone()));
        let _release = Release;
        work()
    }
}
