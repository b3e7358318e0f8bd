//! Threads split samples when there are many, and operations when there are few.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ndarray::{ArrayViewMut2, Axis};
use quantize_base::error::{Error, Result};
use quantize_base::limits::check_cancelled;

/// Work that takes about as long as waking a thread, in multiply-adds.
const WORTH_A_THREAD: usize = 1 << 18;

thread_local! {
    /// Set while the other threads have work of their own.
    static ALONE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` without splitting its operations across threads.
pub fn alone<T>(work: impl FnOnce() -> T) -> T {
    /// Puts the flag back even if `work` panics, since the thread lives on.
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            ALONE.set(self.0);
        }
    }

    let _restore = Restore(ALONE.replace(true));
    work()
}

/// How many threads are worth using for work that takes as long as `cost` multiply-adds.
pub fn threads_for(cost: usize) -> usize {
    if ALONE.get() || cost < 2 * WORTH_A_THREAD { 1 } else { rayon::current_num_threads().min(cost / WORTH_A_THREAD) }
}

/// How many of `count` items each task should take, if together they cost `cost`.
pub fn share(count: usize, cost: usize) -> usize {
    count.div_ceil(threads_for(cost)).max(1)
}

/// Runs each of `tasks`, on several threads if there are several.
pub fn for_each<T: Send>(tasks: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
    let mut tasks = tasks.into_iter().peekable();
    let Some(first) = tasks.next() else { return };
    if ALONE.get() || tasks.peek().is_none() {
        work(first);
        for task in tasks {
            work(task);
        }
        return;
    }
    let tasks: Vec<_> = std::iter::once(first).chain(tasks).collect();
    let threads = tasks.len().min(rayon::current_num_threads());
    let queue = Mutex::new(tasks.into_iter());
    // The lock is released before a task runs.
    let next = || lock(&queue).next();
    on_threads(threads, &|| {
        while let Some(task) = next() {
            work(task);
        }
    });
}

/// The same, but on one thread unless the tasks together cost enough, in multiply-adds.
pub fn for_each_if_worth<T: Send>(cost: usize, tasks: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
    if threads_for(cost) > 1 { for_each(tasks, work) } else { tasks.into_iter().for_each(work) }
}

/// Runs `work` on bands of the rows of `matrix`, or of its columns, with the number of the first. It should take a few
/// operations for each element. The bands depend on nothing but the shape.
pub fn for_each_band<T: Send>(matrix: ArrayViewMut2<T>, axis: Axis, work: impl Fn(usize, ArrayViewMut2<T>) + Sync) {
    const ELEMENTS: usize = 1 << 16;
    const COST_OF_ELEMENT: usize = 32;
    let (cost, length) = (COST_OF_ELEMENT * matrix.len(), matrix.len_of(Axis(1 - axis.0)));
    let size = (ELEMENTS / length.max(1)).max(1).next_multiple_of(if axis == Axis(0) { 1 } else { 256 });
    let bands = (0..).step_by(size).zip(matrix.into_axis_chunks_iter_mut(axis, size));
    for_each_if_worth(cost, bands, |(first, band)| work(first, band));
}

fn on_threads(threads: usize, work: &(dyn Fn() + Sync)) {
    if threads <= 1 {
        return alone(work);
    }
    let is_helped = AtomicBool::new(false);
    rayon::join_context(
        |_| {
            on_threads(threads / 2, work);
            stay_awake_while(|| is_helped.load(Ordering::Relaxed));
        },
        |context| {
            is_helped.store(true, Ordering::Relaxed);
            on_threads(threads - threads / 2, work);
            if context.migrated() {
                rayon::spawn(|| stay_awake_while(|| rayon::yield_now() == Some(rayon::Yield::Idle)));
            }
            is_helped.store(false, Ordering::Relaxed);
        },
    );
}

/// Waits briefly without sleeping, since waking a thread takes as long as a small operation.
fn stay_awake_while(is_waiting: impl Fn() -> bool) {
    const PATIENCE: Duration = Duration::from_micros(200);
    let start = Instant::now();
    while is_waiting() && start.elapsed() < PATIENCE {
        std::hint::spin_loop();
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` for each index below `count` across the threads, and hands the results to `consume`
/// in order. Few results wait at any time. The error is that of the lowest index that fails.
pub fn map_samples<T: Send>(
    count: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
    consume: impl FnMut(usize, T) -> Result<()> + Send,
) -> Result<()> {
    map_large_samples(count, usize::MAX, work, consume)
}

/// As [`map_samples`], for work of which memory holds only `most_at_once`. One always runs.
pub fn map_large_samples<T: Send>(
    count: usize,
    most_at_once: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
    mut consume: impl FnMut(usize, T) -> Result<()> + Send,
) -> Result<()> {
    let progress = Progress {
        started: 0,
        running: 0,
        consumed: 0,
        done: BTreeMap::new(),
        consume: Some(&mut consume),
        error: None,
    };
    let threads = most_at_once.clamp(1, rayon::current_num_threads());
    let samples = Samples { count, threads, work: &work, progress: Mutex::new(progress) };
    rayon::scope(|scope| samples.start_more(scope, &mut lock(&samples.progress)));
    lock(&samples.progress).error.take().map_or(Ok(()), Err)
}

/// No thread ever waits here, so `work` and `consume` are free to use the pool themselves.
struct Samples<'a, T> {
    count: usize,
    threads: usize,
    work: &'a (dyn Fn(usize) -> Result<T> + Sync),
    progress: Mutex<Progress<'a, T>>,
}

struct Progress<'a, T> {
    started: usize,
    running: usize,
    consumed: usize,
    done: BTreeMap<usize, Result<T>>,
    /// Absent while a thread is consuming, and after an error.
    consume: Option<&'a mut (dyn FnMut(usize, T) -> Result<()> + Send)>,
    error: Option<Error>,
}

impl<T: Send> Samples<'_, T> {
    fn start_more<'s>(&'s self, scope: &rayon::Scope<'s>, progress: &mut Progress<T>) {
        let end = self.count.min(progress.consumed + 2 * self.threads);
        while progress.error.is_none() && progress.running < self.threads && progress.started < end {
            let index = progress.started;
            progress.started += 1;
            progress.running += 1;
            scope.spawn(move |scope| self.run(scope, index));
        }
    }

    fn run<'s>(&'s self, scope: &rayon::Scope<'s>, index: usize) {
        let work = || check_cancelled().and_then(|()| (self.work)(index));
        let result = if self.count >= self.threads { alone(work) } else { work() };
        let mut progress = lock(&self.progress);
        progress.done.insert(index, result);
        if let Some(consume) = progress.consume.take() {
            while let (next, Some(result)) = (progress.consumed, progress.take_next()) {
                drop(progress);
                let outcome = result.and_then(|value| consume(next, value));
                progress = lock(&self.progress);
                if let Err(error) = outcome {
                    progress.error = Some(error);
                    return;
                }
                progress.consumed += 1;
                self.start_more(scope, &mut progress);
            }
            progress.consume = Some(consume);
        }
        progress.running -= 1;
        self.start_more(scope, &mut progress);
    }
}

impl<T> Progress<'_, T> {
    fn take_next(&mut self) -> Option<Result<T>> {
        self.done.remove(&self.consumed)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    #[test]
    fn large_samples_wait_for_each_other() {
        let (running, mut seen) = (AtomicUsize::new(0), Vec::new());
        let work = |_| {
            let others = running.fetch_add(1, SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(5));
            running.fetch_sub(1, SeqCst);
            Ok(others)
        };
        let record = |_, others| {
            seen.push(others);
            Ok(())
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        pool.install(|| super::map_large_samples(8, 0, work, record)).unwrap();
        assert_eq!(seen, [0; 8]);
    }
}
