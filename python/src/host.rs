//! JAX and Ray for the library, through `quantize._host`. Only here do a job's threads enter the interpreter.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyIterator};
use quantize::host::{Cluster, DeviceInfo, Devices, Handle, Host, Launch};
use quantize::{Error, Result};

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static CALLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

/// Any exception becomes the job's error. `subject` is who has raised it.
fn call<T>(subject: &str, work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    CALLS_UNDER_WAY.fetch_add(1, Ordering::SeqCst);
    let outcome = if IS_EXITING.load(Ordering::SeqCst) {
        Err(Error::new("Python is exiting"))
    } else {
        Python::attach(|py| work(py).map_err(|raised| described(py, subject, raised)))
    };
    CALLS_UNDER_WAY.fetch_sub(1, Ordering::SeqCst);
    outcome
}

fn described(py: Python<'_>, subject: &str, raised: PyErr) -> Error {
    let describe = || py.import("quantize._host")?.call_method1("describe", (subject, raised.value(py)))?.extract();
    Error::new(describe().unwrap_or_else(|_: PyErr| raised.to_string()))
}

/// A thread that comes back from JAX or Ray to an interpreter that has ended would abort the process.
pub fn end_calls() {
    const PATIENCE: Duration = Duration::from_secs(10);
    if IS_EXITING.swap(true, Ordering::SeqCst) {
        return;
    }
    let start = Instant::now();
    while CALLS_UNDER_WAY.load(Ordering::SeqCst) > 0 && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn handle(object: Bound<'_, PyAny>) -> Handle {
    Arc::new(object.unbind())
}

fn object(handle: &Handle) -> &Py<PyAny> {
    handle.downcast_ref().expect("every handle is made here")
}

pub struct Interpreter;

impl Host for Interpreter {
    fn has_package(&self, name: &str) -> Result<bool> {
        call("Python", |py| py.import("quantize._host")?.call_method1("has_package", (name,))?.extract())
    }

    fn open_devices(&self) -> Result<Box<dyn Devices>> {
        let devices = call("JAX", |py| Ok(py.import("quantize._host.devices")?.call_method0("Devices")?.unbind()))?;
        Ok(Box::new(Jax(devices)))
    }

    fn open_cluster(&self, cpus: usize) -> Result<Box<dyn Cluster>> {
        let open = |py: Python<'_>| Ok(py.import("quantize._host.cluster")?.call_method1("Cluster", (cpus,))?.unbind());
        Ok(Box::new(Ray(call("Ray", open)?)))
    }
}

struct Jax(Py<PyAny>);

impl Jax {
    fn call<T>(&self, work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        call("JAX", |py| work(self.0.bind(py)))
    }
}

impl Devices for Jax {
    fn describe(&self) -> Result<DeviceInfo> {
        let (kind, count, memory) = self.call(|jax| jax.call_method0("describe")?.extract())?;
        Ok(DeviceInfo { kind, count, memory })
    }

    fn upload(&self, device: usize, element: &str, shape: &[usize], bytes: &[u8]) -> Result<Handle> {
        self.call(|jax| jax.call_method1("upload", (device, element, shape, PyBytes::new(jax.py(), bytes))).map(handle))
    }

    fn download(&self, array: &Handle, target: &mut [u8]) -> Result<()> {
        let bytes: PyBackedBytes = self.call(|jax| Ok(jax.call_method1("download", (object(array),))?.extract()?))?;
        if bytes.len() != target.len() {
            return Err(Error::new(format!("JAX gave {} bytes in place of {}", bytes.len(), target.len())));
        }
        target.copy_from_slice(&bytes);
        Ok(())
    }

    fn load(&self, text: &str) -> Result<Handle> {
        self.call(|jax| jax.call_method1("load", (text,)).map(handle))
    }

    fn run(&self, program: &Handle, device: usize, arguments: &[&Handle]) -> Result<Launch> {
        let arguments: Vec<_> = arguments.iter().copied().map(object).collect();
        self.call(|jax| {
            let answer = jax.call_method1("run", (object(program), device, arguments))?;
            if let Ok(reason) = answer.extract() {
                return Ok(Launch::Refused(reason));
            }
            let mut results = Vec::new();
            for array in answer.try_iter()? {
                let array = array?;
                let shape = array.getattr("shape")?.extract()?;
                results.push((handle(array), shape));
            }
            Ok(Launch::Started(results))
        })
    }

    fn product(&self, matrices: [&Handle; 2], transposed: [bool; 2], is_exact: bool) -> Result<Handle> {
        let ([a, b], [is_a_transposed, is_b_transposed]) = (matrices.map(object), transposed);
        self.call(|jax| jax.call_method1("product", (a, b, is_a_transposed, is_b_transposed, is_exact)).map(handle))
    }

    fn cholesky(&self, matrix: &Handle) -> Result<Handle> {
        self.call(|jax| jax.call_method1("cholesky", (object(matrix),)).map(handle))
    }
}

struct Ray(Py<PyAny>);

impl Ray {
    fn call<T>(&self, work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        call("Ray", |py| work(self.0.bind(py)))
    }
}

impl Cluster for Ray {
    fn size(&self) -> Result<(usize, usize)> {
        self.call(|ray| ray.call_method0("size")?.extract())
    }

    fn put(&self, bytes: &[u8]) -> Result<Handle> {
        self.call(|ray| ray.call_method1("put", (PyBytes::new(ray.py(), bytes),)).map(handle))
    }

    fn submit(&self, name: &str, parts: &[Handle]) -> Result<Handle> {
        let parts: Vec<_> = parts.iter().map(object).collect();
        self.call(|ray| ray.call_method1("submit", (name, parts)).map(handle))
    }

    fn wait(&self, task: &Handle, patience: Duration) -> Result<Option<Vec<u8>>> {
        let answer: Option<PyBackedBytes> =
            self.call(|ray| Ok(ray.call_method1("wait", (object(task), patience.as_secs_f64()))?.extract()?))?;
        Ok(answer.map(|bytes| bytes.to_vec()))
    }
}

impl Drop for Ray {
    fn drop(&mut self) {
        // The job has its result or its error by now. Ray's own processes end with ours at the latest.
        _ = self.call(|ray| ray.call_method0("close").map(drop));
    }
}

/// A task as a worker gets it, in parts of `bytes`.
pub struct Parts {
    parts: Py<PyIterator>,
    current: Option<io::Cursor<PyBackedBytes>>,
}

impl Parts {
    pub fn new(parts: Py<PyIterator>) -> Self {
        Self { parts, current: None }
    }
}

impl Read for Parts {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.current.as_mut().map_or(Ok(0), |part| part.read(target))?;
            if count > 0 || target.is_empty() {
                return Ok(count);
            }
            let next = |py: Python<'_>| self.parts.bind(py).clone().next().map(|part| Ok(part?.extract()?)).transpose();
            let Some(part) = call("Ray", next).map_err(io::Error::other)? else { return Ok(0) };
            self.current = Some(io::Cursor::new(part));
        }
    }
}
