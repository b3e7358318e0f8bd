//! Sets of samples: in files, or handed over as arrays.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use ndarray::{ArrayBase, ArrayD, Data, Dimension};
use serde::{Deserialize, Serialize, Serializer};

use super::InputFile;
use crate::error::Result;
use crate::ir::{FloatKind, Native, Scalar, Tensor};

/// A set of samples, for all entry points or for one.
#[derive(Clone, Deserialize)]
#[serde(from = "PathBuf")]
pub struct Samples {
    /// The entry point that they are for.
    pub entry: Option<String>,
    /// A file or a folder, text in memory, or arrays with a group for each sample or batch.
    pub file: InputFile,
}

impl Samples {
    /// From arrays, one sample or batch after another. `name` is what messages call the set.
    pub fn from_arrays(name: &str, samples: impl IntoIterator<Item = impl Into<Sample>>) -> Result<Self> {
        let mut file = InputFile::of_arrays(name);
        for (number, sample) in samples.into_iter().enumerate() {
            let group = format!("sample {number}");
            for (position, tensor) in sample.into().0.iter().enumerate() {
                // These are the keys of `numpy.savez`, which bind by position.
                let (key, element) = (format!("arr_{position}"), tensor.scalar().to_string());
                file.add_array(&group, &key, &element, tensor.shape(), tensor.data::<u8>())?;
            }
        }
        Ok(file.into())
    }
}

impl From<InputFile> for Samples {
    fn from(file: InputFile) -> Self {
        Self { entry: None, file }
    }
}

/// Splits `NAME=PATH`, unless a file has that very name.
impl From<PathBuf> for Samples {
    fn from(value: PathBuf) -> Self {
        let parts = value.to_str().filter(|_| !value.exists()).and_then(|text| text.split_once('='));
        match parts.filter(|(name, _)| !name.contains(['/', '\\'])) {
            Some((name, path)) => Self { entry: Some(name.trim_start_matches('@').to_owned()), file: path.into() },
            None => InputFile::from(value).into(),
        }
    }
}

impl From<&str> for Samples {
    fn from(value: &str) -> Self {
        Path::new(value).to_owned().into()
    }
}

impl From<OsString> for Samples {
    fn from(value: OsString) -> Self {
        PathBuf::from(value).into()
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.entry {
            Some(entry) => write!(f, "{entry}={}", self.file),
            None => self.file.fmt(f),
        }
    }
}

impl Serialize for Samples {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The arguments of one run of a model, or its results, in order. An array converts into a sample of one argument.
#[derive(Clone, Debug, Default)]
pub struct Sample(pub(crate) Vec<Tensor>);

/// A number that a sample can hold: `f32`, `f64`, `i8`, `i32` or `i64`. It is converted to the
/// argument's own type.
pub trait Element: Native {}

impl<T: Native> Element for T {}

impl Sample {
    /// Adds the next argument.
    pub fn with<S: Data<Elem: Element>, D: Dimension>(mut self, array: ArrayBase<S, D>) -> Self {
        self.0.push(Tensor::new(array.shape(), array.iter().copied().collect()));
        self
    }

    /// Each array as floats.
    pub fn to_f32(&self) -> Vec<ArrayD<f32>> {
        let floats = |tensor: &Tensor| ArrayD::from_shape_vec(tensor.shape(), tensor.to_f32().into_owned()).ok();
        self.0.iter().filter_map(floats).collect()
    }

    /// The same arrays, with the floats that NumPy lacks widened to `f32`.
    pub fn for_numpy(&self) -> Self {
        Self(self.0.iter().map(for_numpy).collect())
    }

    /// Each array as it is: its type as MLIR spells it, its shape, and its bytes.
    pub fn raw(&self) -> impl Iterator<Item = (String, &[usize], &[u8])> {
        self.0.iter().map(|tensor| (tensor.scalar().to_string(), tensor.shape(), tensor.data()))
    }
}

impl<S: Data<Elem: Element>, D: Dimension> From<ArrayBase<S, D>> for Sample {
    fn from(array: ArrayBase<S, D>) -> Self {
        Self::default().with(array)
    }
}

pub fn for_numpy(tensor: &Tensor) -> Tensor {
    match tensor.scalar() {
        Scalar::Float(FloatKind::F16 | FloatKind::F64) => tensor.clone(),
        Scalar::Float(kind) if kind != FloatKind::F32 => Tensor::new(tensor.shape(), tensor.to_f32().into_owned()),
        _ => tensor.clone(),
    }
}
