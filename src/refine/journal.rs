//! Keeps each finished fit in a folder, so that a job that was interrupted does not make it again.
//!
//! A fit is filed under a hash of all that went into it. So a file of another model, other samples or
//! other settings is never found, and a job that resumes writes the same bytes as one that ran through.
//! Each file ends in a checksum, and a damaged fit is made again.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use xxhash_rust::xxh3::Xxh3;

use super::dynamic_advice::InputNoise;
use super::input::InputEncoding;
use super::problem::{Fit, FittedWeight, FloatWeight, LayerProblem};
use super::shortfall::Shortfall;
use crate::ir::Tensor;
use crate::model::units::ChannelMap;
use crate::rewrite::recipe::{Cast, EncodedMatrix};
use crate::solve::Range;
use crate::wording::count;

/// A job that is younger loses too little to be worth the files.
const LEAST_AGE: Duration = Duration::from_secs(5);

const EXTENSION: &str = "fit";

pub struct Journal {
    folder: PathBuf,
    keeps_from: Instant,
    resumed_weights: AtomicUsize,
    /// After this, nothing more is written.
    failure: OnceLock<io::Error>,
}

impl Journal {
    pub fn new(folder: PathBuf) -> Self {
        Self::keeping_from(folder, Instant::now() + LEAST_AGE)
    }

    pub fn keeping_from(folder: PathBuf, keeps_from: Instant) -> Self {
        Self { folder, keeps_from, resumed_weights: AtomicUsize::new(0), failure: OnceLock::new() }
    }

    /// Deletes the fits in `folder`, and the folder itself unless it holds something else.
    pub fn remove(folder: &Path) {
        // What cannot be deleted only takes space.
        for file in fs::read_dir(folder).into_iter().flatten().flatten() {
            if file.path().extension().is_some_and(|extension| extension == EXTENSION) {
                _ = fs::remove_file(file.path());
            }
        }
        _ = fs::remove_dir(folder);
    }

    pub fn notes(&self) -> Vec<String> {
        let (folder, resumed) = (self.folder.display(), self.resumed_weights.load(Ordering::Relaxed));
        let mut notes = Vec::new();
        if resumed > 0 {
            notes.push(format!("resumed from {folder}, which held the fits of {}", count(resumed, "weight")));
        }
        if let Some(cause) = self.failure.get() {
            notes.push(format!("cannot write to {folder} ({cause}), so an interrupted job would start over"));
        }
        notes
    }

    /// What `problem.fit()` gives.
    pub(super) fn fit(&self, problem: &LayerProblem) -> Result<Fit, Shortfall> {
        let path = self.folder.join(format!("{:032x}.{EXTENSION}", hash_of(problem)));
        if let Some(fit) = read_checked(&path).and_then(|bytes| decode(&bytes, problem)) {
            self.resumed_weights.fetch_add(fit.weights.len(), Ordering::Relaxed);
            return Ok(fit);
        }
        let fit = problem.fit()?;
        if Instant::now() >= self.keeps_from
            && self.failure.get().is_none()
            && let Err(cause) = self.write(&fit, &path)
        {
            _ = self.failure.set(cause);
        }
        Ok(fit)
    }

    /// The file gets its name once it is whole and on the disk.
    fn write(&self, fit: &Fit, path: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let draft = self.folder.join(format!("draft-{}.{EXTENSION}", std::process::id()));
        let arrays = encode(fit);
        let views = arrays.iter().map(|(name, array)| {
            let view = TensorView::new(Dtype::U8, vec![array.bytes()], array.data());
            (name, view.expect("the shape is the length"))
        });
        let mut bytes = safetensors::serialize(views, None).map_err(io::Error::other)?;
        bytes.extend(checksum(path, &bytes));
        fs::write(&draft, bytes)?;
        File::options().write(true).open(&draft)?.sync_all()?;
        fs::rename(draft, path)
    }
}

/// It covers the file's name too, so that one fit cannot pass for another.
fn checksum(path: &Path, content: &[u8]) -> [u8; 16] {
    let mut hasher = Xxh3::new();
    hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
    hasher.update(content);
    hasher.digest128().to_le_bytes()
}

/// What the file holds ahead of its checksum. `None` if it is missing or has changed.
fn read_checked(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(path).ok()?;
    let (content, stored) = bytes.split_last_chunk()?;
    let length = (checksum(path, content) == *stored).then_some(content.len())?;
    bytes.truncate(length);
    Some(bytes)
}

fn hash_of(problem: &LayerProblem) -> u128 {
    let LayerProblem { layout, inputs, source, quick_cast, weights, steps, has_fixed_graph } = problem;
    let (version, mut hasher) = (env!("CARGO_PKG_VERSION"), Xxh3::new());
    hasher.update(format!("{:?}", (version, layout, source, inputs.is_without_padding, steps)).as_bytes());
    hasher.update(format!("{:?}", (quick_cast, inputs.float.len(), has_fixed_graph)).as_bytes());
    for tensor in inputs.float.iter().chain(inputs.quantized.iter().flatten()) {
        hasher.update(format!("{:?}", tensor.shape()).as_bytes());
        hasher.update(tensor.data());
    }
    for FloatWeight { matrix, nearest, setting, bias, is_tied } in weights {
        hasher.update(format!("{:?}", (matrix.rows(), matrix.channels(), setting, bias, is_tied)).as_bytes());
        hasher.update(nearest.scales.data());
        for (_, block) in matrix.blocks() {
            hasher.update(bytemuck::cast_slice(block.values()));
        }
    }
    hasher.digest128()
}

/// Formats and shapes are left out: they are those of the quick solution.
fn encode(Fit { input, input_noise, weights, is_too_wide }: &Fit) -> Vec<(String, Tensor)> {
    let floats = |values: &[f32]| Tensor::new(&[values.len()], values.to_vec());
    let mut arrays = vec![("is_too_wide".to_owned(), Tensor::new(&[1], vec![i8::from(*is_too_wide)]))];
    let InputNoise { rows, with_static, with_dynamic } = *input_noise;
    arrays.push(("input_noise".into(), Tensor::new(&[3], vec![rows, with_static, with_dynamic])));
    if let Some(ChannelMap { axes, scale, shift }) = &input.map {
        arrays.push(("axes".into(), Tensor::new(&[axes.len()], axes.iter().map(|&axis| axis as i64).collect())));
        arrays.push(("scale".into(), floats(scale)));
        arrays.push(("shift".into(), floats(shift)));
    }
    if let Some(Range { min, max }) = input.cast.as_ref().filter(|cast| cast.is_static()).map(Cast::range) {
        arrays.push(("range".into(), Tensor::new(&[2], vec![min, max])));
    }
    for (member, weight) in weights.iter().enumerate() {
        let Some(FittedWeight { matrix, correction }) = weight else { continue };
        arrays.push((format!("{member}.codes"), matrix.codes.clone()));
        arrays.push((format!("{member}.scales"), matrix.scales.clone()));
        arrays.push((format!("{member}.zero_points"), matrix.zero_points.clone()));
        arrays.push((format!("{member}.is_compensated"), Tensor::new(&[1], vec![i8::from(matrix.is_compensated)])));
        arrays.push((format!("{member}.correction"), floats(correction)));
    }
    arrays
}

/// `None` for a file that is damaged.
fn decode(bytes: &[u8], problem: &LayerProblem) -> Option<Fit> {
    let (weights, quick_cast) = (&problem.weights, problem.quick_cast.as_ref());
    let file = SafeTensors::deserialize(bytes).ok()?;
    let mut input = InputEncoding { map: None, cast: quick_cast.cloned() };
    if let Some(axes) = values::<i64>(&file, "axes") {
        let axes = axes.into_iter().map(|axis| axis as usize).collect();
        input.map = Some(ChannelMap { axes, scale: values(&file, "scale")?, shift: values(&file, "shift")? });
    }
    if let Some(quick) = quick_cast.filter(|cast| cast.is_static()) {
        let [min, max] = values(&file, "range")?.try_into().ok()?;
        input.cast = Some(Cast::per_tensor(quick.format, Range { min, max }));
    }

    let mut fitted = Vec::new();
    for (member, weight) in weights.iter().enumerate() {
        let Some(correction) = values(&file, &format!("{member}.correction")) else {
            fitted.push(None);
            continue;
        };
        let like = |quick: &Tensor, part: &str| {
            let bytes =
                values::<u8>(&file, &format!("{member}.{part}")).filter(|bytes| bytes.len() == quick.bytes())?;
            let mut tensor = Tensor::zeros(quick.scalar(), quick.shape());
            tensor.data_mut().copy_from_slice(&bytes);
            Some(tensor.parked(weight.matrix.pager()))
        };
        let matrix = EncodedMatrix {
            codes: like(&weight.nearest.codes, "codes")?,
            scales: like(&weight.nearest.scales, "scales")?,
            zero_points: like(&weight.nearest.zero_points, "zero_points")?,
            is_compensated: values::<i8>(&file, &format!("{member}.is_compensated"))? == [1],
            ..weight.nearest
        };
        fitted.push(Some(FittedWeight { matrix, correction }));
    }
    let [rows, with_static, with_dynamic] = values(&file, "input_noise")?.try_into().ok()?;
    let input_noise = InputNoise { rows, with_static, with_dynamic };
    Some(Fit { input, input_noise, weights: fitted, is_too_wide: values::<i8>(&file, "is_too_wide")? == [1] })
}

fn values<T: Pod>(file: &SafeTensors, name: &str) -> Option<Vec<T>> {
    Some(bytemuck::pod_collect_to_vec(file.tensor(name).ok()?.data()))
}
