//! `quantize._native`: the library's API, for Python. `quantize/_native.pyi` documents each item.

mod host;
mod inputs;
mod job;
mod results;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: quantize::Allocator = quantize::Allocator;

pyo3::import_exception!(quantize._errors, Error);
pyo3::import_exception!(quantize._errors, UsageError);

fn raised(error: quantize::Error) -> PyErr {
    if error.is_usage() { UsageError::new_err(error.to_string()) } else { Error::new_err(error.to_string()) }
}

/// The way back. An exception that is not ours is a bug, so its traceback is shown.
fn caught(py: Python<'_>, raised: &PyErr) -> quantize::Error {
    let is_usage = raised.is_instance_of::<UsageError>(py);
    if !is_usage && !raised.is_instance_of::<Error>(py) {
        raised.display(py);
    }
    let error = quantize::Error::new(raised.value(py).to_string());
    if is_usage { error.of_usage() } else { error }
}

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    use crate::inputs::Model;
    #[pymodule_export]
    use crate::inputs::{InputFile, Options};
    #[pymodule_export]
    use crate::job::Job;
    #[pymodule_export]
    use crate::results::{EffectiveWeight, EffectiveWeights, Module, Report, Statistics};
    use crate::results::{arrays_of, delivered};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The runtimes that matter to the user are those beside this package.
    #[pymodule_init]
    fn remember_interpreter(module: &Bound<'_, PyModule>) -> PyResult<()> {
        if let Some(interpreter) = module.py().import("sys")?.getattr("executable")?.extract::<Option<PathBuf>>()? {
            quantize::set_python(interpreter);
        }
        quantize::host::set_host(Box::new(crate::host::Interpreter));
        Ok(())
    }

    #[pyfunction(name = "quantize")]
    fn quantize_model(model: Model, options: &Options) -> Job {
        Job::start(options, |options| ::quantize::quantize(model, options), delivered)
    }

    #[pyfunction]
    fn wanted_text(model: Model, options: &Options) -> Job {
        Job::start(
            options,
            |options| quantize::wanted_text(model, options),
            |text| Ok((text.tokens, text.most_tokens, text.memory, text.threads)),
        )
    }

    #[pyfunction]
    fn effective_weights(module: Module, checkpoint: Option<InputFile>) -> Job {
        let work = move |_: &_| module.0.effective_weights(checkpoint.map(|file| file.0));
        Job::start(&Options(quantize::Options::default()), work, |weights| Ok(EffectiveWeights(weights)))
    }

    #[pyfunction]
    fn convert(model: Model, options: &Options) -> Job {
        Job::start(options, |options| quantize::convert(model, options), delivered)
    }

    #[pyfunction]
    fn save(module: Module, options: &Options) -> Job {
        Job::start(options, move |options| module.0.save(options), delivered)
    }

    #[pyfunction]
    fn compare(float: Model, quantized: Model, options: &Options) -> Job {
        Job::start(options, |options| quantize::compare(float, quantized, options), |report| Ok(Report(report)))
    }

    #[pyfunction]
    fn calibrate(model: Model, options: &Options) -> Job {
        Job::start(options, |options| quantize::calibrate(model, options), |statistics| Ok(Statistics(statistics)))
    }

    #[pyfunction]
    fn merge(parts: Vec<InputFile>, options: &Options) -> Job {
        let parts: Vec<_> = parts.into_iter().map(|part| part.0).collect();
        Job::start(options, move |options| quantize::merge(&parts, options), |statistics| Ok(Statistics(statistics)))
    }

    #[pyfunction]
    fn inspect(model: Model, as_spec_template: bool, options: &Options) -> Job {
        let text = move |listing: quantize::Listing| {
            if as_spec_template { listing.to_spec_template() } else { listing.to_json() }
        };
        Job::start(options, |options| quantize::inspect(model, options), text)
    }

    #[pyfunction]
    fn run(model: Model, options: &Options) -> Job {
        let arrays = |results: quantize::Results| Ok(results.samples.iter().map(arrays_of).collect::<Vec<_>>());
        Job::start(options, |options| quantize::run(model, options), arrays)
    }

    #[pyfunction]
    fn signatures(model: Model, options: &Options) -> Job {
        let fields = |(name, signature): (String, quantize::Signature)| {
            let quantize::Signature { argument_names, vocabularies, result_names, argument_types } = signature;
            (name, (argument_names, vocabularies, result_names, argument_types))
        };
        let listed = move |all: std::collections::BTreeMap<_, _>| Ok(all.into_iter().map(fields).collect::<Vec<_>>());
        Job::start(options, |options| quantize::signatures(model, options), listed)
    }

    #[pyfunction]
    fn run_task(parts: Py<pyo3::types::PyIterator>, options: &Options) -> Job {
        Job::start(options, |options| quantize::run_task(crate::host::Parts::new(parts), options), Ok)
    }

    #[pyfunction]
    fn end_host_calls(py: Python<'_>) {
        py.detach(crate::host::end_calls);
    }

    #[pyfunction]
    fn remove_drafts() {
        quantize::remove_drafts();
    }

    #[pyfunction]
    fn release_freed_memory() {
        quantize::release_freed_memory();
    }

    #[pyfunction]
    #[pyo3(signature = (words, export = None))]
    fn run_program(py: Python<'_>, words: Vec<OsString>, export: Option<Py<PyAny>>) -> u8 {
        let exporter = export.map(|export| {
            move |command: &str, name: &std::path::Path, keywords: &str| {
                Python::attach(|py| {
                    let answer = export.bind(py).call1((command, name.as_os_str(), keywords));
                    let exported = answer.and_then(|answer| answer.extract::<(Model, PyRef<Options>, f64)>());
                    let (model, options, share) = exported.map_err(|raised| crate::caught(py, &raised))?;
                    Ok((model.into(), options.0.clone(), share))
                })
            }
        });
        py.detach(|| quantize::run_program(words, exporter.as_ref().map(|exporter| exporter as _)))
    }
}
