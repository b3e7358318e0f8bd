//! What Python hands to a job.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::PathBuf;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyIterator;
use quantize::{ModelSource, Samples};

use crate::raised;
use crate::results::Module;

#[pyclass(from_py_object)]
#[derive(Clone)]
pub struct InputFile(pub quantize::InputFile);

#[pymethods]
impl InputFile {
    #[staticmethod]
    fn at(path: PathBuf) -> Self {
        Self(path.into())
    }

    #[staticmethod]
    fn in_memory(name: &str, content: &[u8]) -> PyResult<Self> {
        quantize::InputFile::in_memory(name, content).map(Self).map_err(raised)
    }

    #[staticmethod]
    fn of_arrays(name: &str) -> Self {
        Self(quantize::InputFile::of_arrays(name))
    }

    fn add_array(
        &mut self,
        group: &str,
        key: &str,
        element: &str,
        shape: Vec<usize>,
        chunks: Bound<'_, PyIterator>,
    ) -> PyResult<()> {
        let mut data = Chunks { chunks, current: None, failure: None };
        let added = self.0.add_array(group, key, element, &shape, &mut data);
        data.failure.map_or(added.map_err(raised), Err)
    }

    fn read(&self) -> PyResult<Vec<u8>> {
        self.0.read().map_err(raised)
    }
}

/// An array piece by piece, so that a large one is never copied whole.
struct Chunks<'py> {
    chunks: Bound<'py, PyIterator>,
    current: Option<io::Cursor<PyBackedBytes>>,
    /// Such as a `KeyboardInterrupt`, which must reach the caller as it is.
    failure: Option<PyErr>,
}

impl Read for Chunks<'_> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.current.as_mut().map_or(Ok(0), |chunk| chunk.read(target))?;
            if count > 0 || target.is_empty() {
                return Ok(count);
            }
            let Some(next) = self.chunks.next() else { return Ok(0) };
            match next.and_then(|chunk| Ok(chunk.extract()?)) {
                Ok(chunk) => self.current = Some(io::Cursor::new(chunk)),
                Err(failure) => {
                    self.failure = Some(failure);
                    return Ok(0);
                }
            }
        }
    }
}

#[derive(FromPyObject)]
pub enum Model {
    Module(Module),
    Files(Vec<InputFile>),
}

impl From<Model> for ModelSource {
    fn from(model: Model) -> Self {
        match model {
            Model::Module(module) => module.0.into(),
            Model::Files(files) => Self::Files(files.into_iter().map(|file| file.0).collect()),
        }
    }
}

#[pyclass(frozen)]
pub struct Options(pub quantize::Options);

#[pymethods]
impl Options {
    #[new]
    fn new(
        keywords: &str,
        files: HashMap<String, InputFile>,
        samples: Vec<(String, Option<String>, InputFile)>,
        kept_files: Vec<PathBuf>,
        implied: Vec<String>,
    ) -> PyResult<Self> {
        let mut options = quantize::Options::from_json(keywords).map_err(raised)?;
        for (keyword, InputFile(file)) in files {
            let field = match keyword.as_str() {
                "stats" => &mut options.stats,
                "spec" => &mut options.precision.spec,
                "labels" => &mut options.evaluation.labels,
                "weights" => &mut options.model.weights,
                "tokenizer" => &mut options.reading.tokenizer,
                "chat_template" => &mut options.reading.chat_template,
                "extra_calib" => &mut options.extra_calib,
                _ => return Err(PyKeyError::new_err(keyword)),
            };
            *field = Some(file);
        }
        for (keyword, entry, InputFile(file)) in samples {
            match keyword.as_str() {
                "calib" => options.calib.push(Samples { entry, file }),
                "eval" => options.evaluation.eval.push(Samples { entry, file }),
                "inputs" => options.inputs = Some(Samples { entry, file }),
                _ => return Err(PyKeyError::new_err(keyword)),
            }
        }
        (options.caller.kept_files, options.caller.implied) = (kept_files, implied);
        options.check().map_err(raised)?;
        Ok(Self(options))
    }

    fn with_extra_text(&self, text: InputFile) -> Self {
        let (mut options, file) = (self.0.clone(), text.0);
        if options.calib.is_empty() {
            options.calib.push(file.into());
        } else {
            options.extra_calib = Some(file);
        }
        Self(options)
    }

    fn check_target(&self) -> PyResult<()> {
        self.0.check_target().map_err(raised)
    }
}
