//! What one job may use, and how it is stopped.
//!
//! A job runs on a thread pool of its own, and each thread of that pool knows the job's limits and
//! its cancel flag. So jobs in one process do not affect one another, and kernels need no extra
//! argument. Any other thread has the default limits and is never cancelled.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use crate::error::{Error, Result, bail, error};
use crate::flag::{MAX_ELEMENTS, Notation, THREADS};

/// The job's memory, and limits far above real models, which turn a runaway module into a quick error.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of one tensor.
    pub most_elements: usize,
    /// Of one `while`, those of the loops inside it included.
    pub most_loop_trips: usize,
    /// In bytes. Each stage takes its share from [`crate::budget::Budget`].
    pub memory: usize,
    /// How messages write the names of options.
    pub notation: Notation,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            most_elements: 1 << 31,
            most_loop_trips: 250_000,
            memory: *DEFAULT_MEMORY,
            notation: Notation::default(),
        }
    }
}

/// Three quarters of the machine's memory, or of the container's limit if that is lower.
static DEFAULT_MEMORY: LazyLock<usize> = LazyLock::new(|| {
    const IF_UNKNOWN: u64 = 8 << 30;
    usize::try_from(total_memory().unwrap_or(IF_UNKNOWN) / 4 * 3).unwrap_or(usize::MAX)
});

fn total_memory() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let container = system.cgroup_limits().map(|limits| limits.total_memory);
    container.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
}

/// Stops a job from another thread. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Stop>);

#[derive(Debug, Default)]
struct Stop {
    is_cancelled: AtomicBool,
    is_out_of_memory: AtomicBool,
}

impl Cancel {
    /// Makes the job return an error once the operations that are running have ended.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::Relaxed)
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.0.is_out_of_memory.load(Ordering::Relaxed)
    }
}

struct Job {
    limits: Limits,
    cancel: Cancel,
}

thread_local! {
    /// The job whose pool this thread belongs to.
    static JOB: OnceCell<Job> = const { OnceCell::new() };
}

impl Limits {
    /// Those of the job that this thread works for.
    pub fn current() -> Self {
        JOB.with(|job| job.get().map_or_else(Self::default, |job| job.limits))
    }

    /// Runs `job` within these limits, on a new pool of `threads` threads, or one for each core if
    /// that is 0. A panic on any of them reaches the caller.
    pub fn run<T: Send>(self, threads: usize, cancel: &Cancel, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        /// As much as a main thread has. The limits on nesting are set to fit in it.
        const STACK_BYTES: usize = 8 << 20;

        let flag = cancel.clone();
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .stack_size(STACK_BYTES)
            .start_handler(move |_| JOB.with(|job| _ = job.set(Job { limits: self, cancel: flag.clone() })))
            .build()
            .map_err(|cause| {
                error!("cannot start the threads: {cause}").help(format!("ask for fewer with {THREADS}"))
            })?;

        let outcome = pool.install(job);
        // A stage may have reworded the error, or taken it for a unit that cannot be measured.
        if cancel.is_cancelled() {
            return Err(cancelled());
        }
        outcome
    }
}

fn cancelled() -> Error {
    error!("the job was cancelled")
}

/// Fails if the job that this thread works for has been cancelled. Cheap enough for any loop.
pub fn check_cancelled() -> Result<()> {
    if JOB.with(|job| job.get().is_some_and(|job| job.cancel.is_cancelled())) {
        return Err(cancelled());
    }
    Ok(())
}

/// Cancels the job that this thread works for, and records why. False if there is none. It allocates nothing.
pub fn give_up_for_lack_of_memory() -> bool {
    let Ok(Some(cancel)) = JOB.try_with(|job| job.get().map(|job| job.cancel.clone())) else { return false };
    cancel.0.is_out_of_memory.store(true, Ordering::Relaxed);
    cancel.cancel();
    true
}

/// Refuses a tensor that is past the limit, or that does not fit in memory at `bytes` an element.
pub fn check_size(shape: &[usize], bytes: usize) -> Result<()> {
    let limit = Limits::current().most_elements;
    if shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1))) > limit {
        let error = error!("a tensor of shape {shape:?} is past the limit of {limit} elements");
        return Err(error.help(format!("raise the limit with {MAX_ELEMENTS}")));
    }
    let bytes = shape.iter().product::<usize>().saturating_mul(bytes);
    if !fits_in_memory(bytes) {
        bail!("a tensor of shape {shape:?} needs {} MB, which is more memory than there is", bytes >> 20);
    }
    Ok(())
}

/// Whether the system would grant `bytes` now. No page is touched.
pub fn fits_in_memory(bytes: usize) -> bool {
    const WORTH_ASKING: usize = 1 << 28;
    if bytes < WORTH_ASKING {
        return true;
    }
    let Ok(layout) = Layout::array::<u8>(bytes) else { return false };
    // This asks the system itself, because a program's own allocator may exit when it is refused.
    // SAFETY: the size is not zero, and the block is freed as it was allocated.
    unsafe {
        let block = std::hint::black_box(System.alloc(layout));
        if block.is_null() {
            return false;
        }
        System.dealloc(block, layout);
    }
    true
}
