//! What a job hands back to Python.

use std::path::PathBuf;

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::inputs::InputFile;
use crate::raised;

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Module(pub quantize::Module);

#[pymethods]
impl Module {
    fn is_mlir(&self) -> bool {
        self.0.is_mlir()
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.0.attribute(name)
    }

    fn has_narrow_floats(&self) -> bool {
        self.0.has_narrow_floats()
    }
}

#[pyclass(frozen)]
pub struct Report(pub quantize::Report);

#[pymethods]
impl Report {
    fn sqnr_db(&self) -> Option<f64> {
        self.0.sqnr_db()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().to_vec()
    }

    fn shortfalls(&self) -> Vec<String> {
        self.0.shortfalls().to_vec()
    }

    fn to_text(&self) -> String {
        self.0.to_text()
    }

    fn to_json(&self) -> PyResult<String> {
        self.0.to_json().map_err(raised)
    }

    fn to_html(&self) -> PyResult<String> {
        self.0.to_html().map_err(raised)
    }

    fn to_markdown(&self) -> PyResult<String> {
        self.0.to_markdown().map_err(raised)
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(raised)
    }
}

#[pyclass(frozen)]
pub struct Statistics(pub quantize::Statistics);

#[pymethods]
impl Statistics {
    fn to_input(&self) -> PyResult<InputFile> {
        self.0.to_input().map(InputFile).map_err(raised)
    }

    fn inputs(&self) -> Vec<PathBuf> {
        self.0.inputs().to_vec()
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(raised)
    }
}

#[pyclass(frozen)]
pub struct EffectiveWeights(pub quantize::EffectiveWeights);

#[pymethods]
impl EffectiveWeights {
    fn rounds_activations(&self) -> bool {
        self.0.rounds_activations
    }

    fn __len__(&self) -> usize {
        self.0.count()
    }

    fn __getitem__(&self, py: Python<'_>, number: usize) -> PyResult<EffectiveWeight> {
        py.detach(|| self.0.get(number)).map(EffectiveWeight).ok_or_else(|| PyIndexError::new_err(number))
    }
}

#[pyclass(frozen)]
pub struct EffectiveWeight(quantize::EffectiveWeight);

#[pymethods]
impl EffectiveWeight {
    fn place(&self) -> (&str, usize, &[usize], &[usize]) {
        (&self.0.tensor, self.0.offset, &self.0.shape, &self.0.strides)
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyByteArray>> {
        PyByteArray::new_with(py, self.0.values.len() * size_of::<f32>(), |bytes| {
            let places = bytes.chunks_exact_mut(size_of::<f32>());
            places.zip(&self.0.values).for_each(|(place, value)| place.copy_from_slice(&value.to_ne_bytes()));
            Ok(())
        })
    }

    fn bias(&self) -> Option<Vec<f32>> {
        self.0.bias.clone()
    }

    fn readers(&self) -> (bool, bool) {
        (self.0.is_table, self.0.is_multiplied)
    }
}

pub fn delivered(delivery: quantize::Delivery) -> quantize::Result<(Module, Option<Report>)> {
    Ok((Module(delivery.module), delivery.report.map(Report)))
}

/// The element type, the shape and the bytes of each. Floats that NumPy lacks are widened.
pub fn arrays_of(results: &quantize::Sample) -> Vec<(String, Vec<usize>, Vec<u8>)> {
    results.for_numpy().raw().map(|(element, shape, bytes)| (element, shape.to_vec(), bytes.to_vec())).collect()
}
