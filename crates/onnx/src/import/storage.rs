//! Reads tensors from the model's file and from the files beside it.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use quantize_base::budget::Budget;
use quantize_base::error::{Error, Result, bail, error};
use quantize_base::wording::printable;
use quantize_ir::{Mapped, Pager, Scalar, Tensor};

use crate::proto::{DataLocation, GraphProto, TensorProto};

pub struct Storage<'a> {
    model: Option<&'a Path>,
    release: &'a dyn Fn(&[u8]),
    pager: Arc<Pager>,
    /// True if the weights stay in files, because they are too many for the memory budget.
    is_paged: bool,
    files: HashMap<PathBuf, Mapped>,
}

/// Visits the initializers and the tensors in attributes, those of branches and loops included.
pub fn each_tensor(graph: &mut GraphProto, visit: &mut impl FnMut(&mut TensorProto)) {
    graph.initializer.iter_mut().for_each(&mut *visit);
    for node in &mut graph.node {
        node.attribute
            .iter_mut()
            .flat_map(|attribute| attribute.t.iter_mut().chain(&mut attribute.tensors))
            .for_each(&mut *visit);
        node.graphs_mut().for_each(|inner| each_tensor(inner, visit));
    }
}

pub fn data_files(graph: &mut GraphProto, model: Option<&Path>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    each_tensor(graph, &mut |tensor| {
        files.extend(is_external(tensor).then(|| data_file(tensor, model).ok()).flatten())
    });
    files.sort();
    files.dedup();
    files
}

fn is_external(tensor: &TensorProto) -> bool {
    tensor.data_location() == DataLocation::External
}

fn setting<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

/// A model must not be able to copy any file of the user's into the output, so its data lies in its own folder.
fn data_file(tensor: &TensorProto, model: Option<&Path>) -> Result<PathBuf> {
    let location = setting(tensor, "location").unwrap_or_default();
    let problem =
        |what: &str| error!("the data of `{}` is in `{}`, {what}", printable(&tensor.name), printable(location));
    let Some(model) = model else {
        return Err(problem("but the model does not come from a folder").help("pass the path of the model's file"));
    };
    let outside =
        || problem("which is outside the model's folder").help("put the data beside the model, and save that again");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let folder = model.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let path = folder.join(location);
    let Some(target) = path.canonicalize().ok().filter(|target| target.is_file()) else {
        return Err(problem("which is missing").help("keep that file beside the model, under that name"));
    };
    // Hugging Face's cache links a model and its data to one other folder.
    let linked_folder = model.canonicalize().ok().and_then(|model| Some(model.parent()?.to_owned()));
    let mut folders = folder.canonicalize().into_iter().chain(linked_folder);
    if folders.any(|folder| target.starts_with(folder)) { Ok(path) } else { Err(outside()) }
}

impl<'a> Storage<'a> {
    pub fn new(graph: &mut GraphProto, model: Option<&'a Path>, release: &'a dyn Fn(&[u8])) -> Self {
        let (budget, mut elements) = (Budget::current(), 0usize);
        each_tensor(graph, &mut |tensor| {
            elements = elements.saturating_add(tensor.layout().map_or(0, |(_, shape)| shape.iter().product()));
        });
        let is_paged = elements.saturating_mul(Scalar::F32.bytes()) > budget.whole_model_bytes();
        Self { model, release, pager: Pager::new(budget), is_paged, files: HashMap::new() }
    }

    pub fn read(&mut self, tensor: &TensorProto) -> Result<Tensor> {
        if tensor.segment.is_some() {
            bail!("the tensor `{}` is stored in segments, which is not supported", printable(&tensor.name));
        }
        let copy = if is_external(tensor) {
            let (file, bytes) = self.external(tensor)?;
            let (scalar, shape) = tensor.layout()?;
            let stays = self.is_paged && scalar.bits() >= 8 && self.pager.is_worth_mapping(bytes.len());
            let in_place =
                Tensor::in_file(scalar, &shape, &file, 0).filter(|found| stays && found.bytes() == bytes.len());
            in_place.map_or_else(|| tensor.tensor_from(bytes.data()), Ok)?
        } else {
            tensor.to_tensor().inspect(|_| (self.release)(&tensor.raw_data))?
        };
        Ok(copy.parked(self.is_paged.then_some(&self.pager)))
    }

    /// Moves the data of an external tensor into its message.
    pub fn embed(&mut self, tensor: &mut TensorProto) -> Result<()> {
        if is_external(tensor) {
            tensor.raw_data = self.external(tensor)?.1.data::<u8>().to_vec().into();
            tensor.external_data.clear();
            tensor.set_data_location(DataLocation::Default);
        }
        Ok(())
    }

    /// The part of a file that holds `tensor`, and the same as a tensor of bytes.
    fn external(&mut self, tensor: &TensorProto) -> Result<(Mapped, Tensor)> {
        let path = data_file(tensor, self.model)?;
        if !self.files.contains_key(&path) {
            let file = File::open(&path).and_then(|file| self.pager.map(&file));
            self.files.insert(path.clone(), file.map_err(|cause| Error::io("read", &path, &cause))?);
        }
        let whole_length = tensor.stored_bytes()?;
        let number = |key: &str, default: usize| setting(tensor, key).map_or(Some(default), |text| text.parse().ok());
        let found = number("offset", 0).zip(number("length", whole_length)).and_then(|(offset, length)| {
            let part = self.files[&path].part(offset..offset.checked_add(length)?)?;
            Some((part.clone(), Tensor::in_file(Scalar::I8, &[length], &part, 0)?))
        });
        found.ok_or_else(|| {
            error!("the data of `{}` does not lie within {}", printable(&tensor.name), path.display())
                .help("the file may be cut short, or belong to another export")
        })
    }
}
