//! A job on threads of its own, which enter the interpreter only to call JAX or Ray. Python polls it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use quantize::{Cancel, Finished, Messages, Progress, WholeJob};

use crate::inputs::Options;
use crate::raised;

pyo3::import_exception!(quantize._errors, InternalError);

/// A result, which becomes an object once Python asks for it.
type Pending = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

type Ending = std::thread::Result<quantize::Result<(Pending, Messages)>>;

/// The result, and the notes, warnings and shortfalls.
type Outcome = (Py<PyAny>, Vec<String>, Vec<String>, Vec<String>);

#[pyclass(frozen)]
pub struct Job {
    ending: Mutex<Receiver<Ending>>,
    stage: Arc<Stage>,
    cancel: Cancel,
}

/// Its name, and its place in the job.
#[derive(Default)]
struct Stage(Mutex<(String, WholeJob)>);

impl Stage {
    fn lock(&self) -> MutexGuard<'_, (String, WholeJob)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Stage {
    fn begin(&self, stage: &str, steps: usize) {
        // A thread that is refused memory stops for good, so it must not allocate while it holds the lock.
        let name = stage.to_owned();
        let mut own = self.lock();
        own.0 = name;
        own.1.begin(stage, steps);
    }

    fn advance(&self) {
        self.lock().1.advance();
    }

    fn expect(&self, stages: &[(&'static str, f64)]) {
        let stages = stages.to_vec();
        self.lock().1.expect(stages);
    }
}

impl Job {
    /// Runs `work`, and then `present` on its result.
    pub fn start<T, Presented: for<'py> IntoPyObject<'py> + Send + 'static>(
        options: &Options,
        work: impl FnOnce(&quantize::Options) -> quantize::Result<Finished<T>> + Send + 'static,
        present: impl FnOnce(T) -> quantize::Result<Presented> + Send + 'static,
    ) -> Self {
        let (mut options, (sender, receiver)) = (options.0.clone(), mpsc::channel());
        let job = Self { ending: Mutex::new(receiver), stage: Arc::default(), cancel: Cancel::default() };
        options.caller.cancel = job.cancel.clone();
        options.caller.progress = Some(job.stage.clone());
        let finish = move || {
            let Finished { result, messages } = work(&options)?;
            let presented = present(result)?;
            Ok((Box::new(move |py: Python<'_>| presented.into_py_any(py)) as Pending, messages))
        };
        let on_failure = sender.clone();
        // Nobody listens once the job has been dropped.
        let run = move || _ = sender.send(catch_unwind(AssertUnwindSafe(finish)));
        if let Err(cause) = std::thread::Builder::new().spawn(run) {
            _ = on_failure.send(Ok(Err(quantize::Error::new(format!("cannot start a thread: {cause}")))));
        }
        job
    }
}

#[pymethods]
impl Job {
    fn wait(&self, py: Python<'_>, milliseconds: u64) -> PyResult<Option<Outcome>> {
        if self.cancel.is_out_of_memory() {
            return Err(PyMemoryError::new_err(
                "the job needs more memory than there is\n  help: use fewer `threads`, less `memory`, or smaller samples; \
                 what the job holds is freed only when Python ends",
            ));
        }
        let wait = || self.ending.lock().ok()?.recv_timeout(Duration::from_millis(milliseconds)).ok();
        let Some(ending) = py.detach(wait) else { return Ok(None) };
        let (pending, messages) = ending.map_err(|panic| bug(&*panic))?.map_err(raised)?;
        let Messages { notes, warnings, verdicts, shortfalls, .. } = messages;
        Ok(Some((pending(py)?, [notes, verdicts].concat(), warnings, shortfalls)))
    }

    fn progress(&self) -> (String, usize, usize, f64) {
        let (stage, job) = &*self.stage.lock();
        let [done, steps] = job.steps();
        (stage.clone(), done, steps, job.share())
    }

    fn cancel(&self) {
        self.cancel.cancel();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancel();
    }
}

fn bug(panic: &(dyn Any + Send)) -> PyErr {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let cause = cause.unwrap_or("no cause was given");
    InternalError::new_err(format!("{cause}\n  help: this is a bug in quantize; please report it, with the model"))
}
