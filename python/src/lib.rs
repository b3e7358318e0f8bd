//! `quantize._native`: the library's hosted jobs, for Python. `quantize/_native.pyi` documents each item.

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: quantize::Allocator = quantize::Allocator;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;
    use std::time::Duration;

    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use quantize::hosted;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The runtimes that matter to the user are those beside this package.
    #[pymodule_init]
    fn remember_interpreter(module: &Bound<'_, PyModule>) -> PyResult<()> {
        if let Some(interpreter) = module.py().import("sys")?.getattr("executable")?.extract::<Option<PathBuf>>()? {
            hosted::set_python(interpreter);
        }
        Ok(())
    }

    #[pyclass(frozen)]
    struct Job(hosted::Job);

    #[pymethods]
    impl Job {
        #[staticmethod]
        fn start(arguments: Vec<OsString>, earlier_inputs: Vec<PathBuf>) -> PyResult<Self> {
            hosted::Job::start(arguments, earlier_inputs).map(Self).map_err(PyValueError::new_err)
        }

        #[staticmethod]
        fn list_signatures(module: PathBuf) -> Self {
            Self(hosted::Job::list_signatures(module))
        }

        fn wait(&self, py: Python<'_>, milliseconds: u64) -> Option<String> {
            py.detach(|| self.0.wait(Duration::from_millis(milliseconds)))
        }

        fn progress(&self) -> (String, usize, usize) {
            self.0.progress()
        }

        fn cancel(&self) {
            self.0.cancel();
        }
    }

    #[pyfunction]
    fn check(arguments: Vec<OsString>) -> PyResult<()> {
        hosted::check(arguments).map_err(PyValueError::new_err)
    }

    #[pyfunction]
    fn input_files(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<Vec<OsString>> {
        let files = py.detach(|| hosted::input_files(arguments)).map_err(PyValueError::new_err)?;
        Ok(files.into_iter().map(PathBuf::into_os_string).collect())
    }

    #[pyfunction]
    fn write_file(py: Python<'_>, path: PathBuf, kind: &str, content: &[u8], inputs: Vec<PathBuf>) -> PyResult<()> {
        let written = py.detach(|| hosted::write_file(&path, kind, content, inputs));
        written.map_err(|error| PyValueError::new_err(error.to_string()))
    }

    #[pyfunction]
    fn flags() -> String {
        hosted::flags()
    }

    #[pyfunction]
    fn remove_drafts() {
        hosted::remove_drafts();
    }

    #[pyfunction]
    fn run_program(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| hosted::run_program(words))
    }
}
