//! Samples from image files, sized and laid out as the model's input says.

use std::ops::Range;
use std::path::{Path, PathBuf};

use image::DynamicImage;

use super::{Reader, Source, pixels};
use crate::data::convert::check_range;
use crate::data::labels::Labels;
use crate::data::{Sample, SampleKind};
use crate::error::{Result, bail, error};
use crate::flag::{CROP, Flag, IMAGE_PREPROCESS, IMAGE_PREPROCESS_RAW, MEAN, STD, WEIGHTS};
use crate::ir::{Dim, Scalar, Tensor};
use crate::model::Input;
use crate::options::{ImagePreprocess, ImageSize, Reading};

struct Images {
    folder: PathBuf,
    files: Vec<PathBuf>,
    has_batch_axis: bool,
    channels_first: bool,
    scaling: Scaling,
    resize: Option<ImageSize>,
    /// Height and width; `None` keeps each image's own.
    crop: Option<[u32; 2]>,
}

/// How a file's pixel values become the model's.
struct Scaling {
    scalar: Scalar,
    /// Whether pixels keep their own values, and are not brought to 0..1 first.
    is_raw: bool,
    /// For each channel.
    mean: Vec<f32>,
    std: Vec<f32>,
}

pub fn open(
    folder: &Path,
    files: Vec<PathBuf>,
    inputs: &[Input],
    options: &Reading,
    notes: &mut Vec<String>,
) -> Result<Source> {
    let [input] = inputs else {
        return Err(error!("images fill one input, but the model has {}", inputs.len())
            .help(format!("save the samples as .npz files; if the other arguments are weights, pass {WEIGHTS} FILE")));
    };
    let (batch, image) = input.dims().split_at(input.dims().len().saturating_sub(3));
    let (channels_first, channels, sides) = match (batch.len(), image) {
        (0 | 1, &[Some(channels @ (1 | 3 | 4)), height, width]) if width.is_none_or(|width| width > 4) => {
            (true, channels, [height, width])
        }
        (0 | 1, &[height, width, Some(channels @ (1 | 3 | 4))]) => (false, channels, [height, width]),
        _ => bail!("input {input} is {}, which is not an image in NCHW or NHWC layout", input.ty),
    };
    let reader = Images {
        folder: folder.to_owned(),
        files: files.clone(),
        has_batch_axis: !batch.is_empty(),
        channels_first,
        scaling: Scaling::new(input, channels, options)?,
        resize: options.resize,
        crop: crop_of(sides, options)?,
    };
    if pixels::is_16_bit(&pixels::decode(&files[0]).map_err(|error| error.in_file(files[0].display()))?) {
        notes.push(format!("{} has 16 bits: {}", files[0].display(), reader.scaling.describe_16_bits()));
    }
    let batch = batch.first().copied().flatten().unwrap_or(1);
    Ok(Source::batched(reader, files.into_iter().map(|file| (file, 1)).collect(), batch))
}

fn crop_of(sides: [Dim; 2], options: &Reading) -> Result<Option<[u32; 2]>> {
    if let Some(side) = sides.into_iter().flatten().find(|&side| side == 0 || side > ImageSize::LONGEST_SIDE as usize) {
        bail!("the model takes images with a side of {side} pixels, which is not supported");
    }
    let sides = sides.map(|side| side.map(|side| side as u32));
    if let Some(crop @ [height, width]) = options.crop.map(ImageSize::sides) {
        if sides.iter().zip(crop).any(|(side, crop)| side.is_some_and(|side| side != crop)) {
            bail!("{CROP} gives images of {height}x{width}, which is not the model's input size");
        }
        return Ok(Some(crop));
    }
    match sides {
        [Some(height), Some(width)] => Ok(Some([height, width])),
        [None, None] => Ok(None),
        _ => Err(error!("the model fixes only one side of its images").help(format!("give both with {CROP} HxW"))),
    }
}

fn preprocess_of(input: &Input, options: &Reading) -> Result<ImagePreprocess> {
    match options.image_preprocess {
        Some(preprocess) => Ok(preprocess),
        None if !(options.mean.is_empty() && options.std.is_empty()) => Ok(ImagePreprocess::Unit),
        None if input.scalar()?.is_integer() => Ok(ImagePreprocess::Raw),
        None => Err(error!("input {input} takes floats, and nothing says how pixels were scaled in training")
            .note(format!(
                "{}   0..1, then ImageNet's mean and deviation (torchvision, timm)",
                IMAGE_PREPROCESS.with("imagenet")
            ))
            .note(format!("{}       0..1", IMAGE_PREPROCESS.with("unit")))
            .note(format!("{}     -1..1", IMAGE_PREPROCESS.with("signed")))
            .note(format!("{IMAGE_PREPROCESS_RAW}        0..255"))
            .help(format!("add one of these, or {MEAN} R,G,B and {STD} R,G,B"))),
    }
}

/// One value for each channel: those `given` with `flag`, or else the `usual` ones.
fn per_channel(flag: Flag, given: &[f32], usual: &[f32], channels: usize) -> Result<Vec<f32>> {
    let values = if given.is_empty() { usual } else { given };
    if !values.iter().all(|value| value.is_finite()) {
        bail!("{flag} must be finite");
    }
    match *values {
        [value] => Ok(vec![value; channels]),
        _ if values.len() == channels => Ok(values.to_vec()),
        _ => bail!("the {flag} has {} values, but the model's images have {channels} channels", values.len()),
    }
}

impl Scaling {
    fn new(input: &Input, channels: usize, options: &Reading) -> Result<Self> {
        let preprocess = preprocess_of(input, options)?;
        let (mean, std): (&[f32], &[f32]) = match preprocess {
            ImagePreprocess::Imagenet => (&[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225]),
            ImagePreprocess::Unit | ImagePreprocess::Raw => (&[0.0], &[1.0]),
            ImagePreprocess::Signed => (&[0.5], &[0.5]),
        };
        let scaling = Self {
            scalar: input.scalar()?,
            is_raw: preprocess == ImagePreprocess::Raw,
            mean: per_channel(MEAN, &options.mean, mean, channels)?,
            std: per_channel(STD, &options.std, std, channels)?,
        };
        if scaling.std.iter().any(|&std| std <= 0.0) {
            bail!("{STD} must be above zero");
        }
        if !scaling.is_raw && scaling.mean.iter().any(|&mean| mean > 1.0) {
            return Err(error!("{MEAN} is above 1, but pixels are scaled to 0..1 first")
                .help(format!("for a mean in 0..255, add {IMAGE_PREPROCESS_RAW}")));
        }
        let every_byte = (0..=u8::MAX).flat_map(|byte| std::iter::repeat_n(f32::from(byte), channels));
        scaling.check(&scaling.scaled(every_byte, u8::MAX.into()))?;
        Ok(scaling)
    }

    /// An 8-bit input cannot hold 16 bits. Like Pillow with a colour file, we keep the upper 8.
    fn keeps_upper_byte(&self) -> bool {
        self.is_raw && self.scalar.is_integer() && self.scalar.bits() <= 8
    }

    fn describe_16_bits(&self) -> &'static str {
        if self.keeps_upper_byte() {
            "the model's input has 8, so the lower 8 are lost"
        } else if self.is_raw {
            "its values are kept, from 0 to 65535"
        } else {
            "65535 counts as 1"
        }
    }

    /// `pixels` has its channels last, and runs from 0 to `white`.
    fn scaled(&self, pixels: impl Iterator<Item = f32>, white: f32) -> Vec<f32> {
        let white = if self.is_raw { 1.0 } else { white };
        let channels = self.mean.iter().zip(&self.std).cycle();
        pixels.zip(channels).map(|(pixel, (mean, std))| (pixel / white - mean) / std).collect()
    }

    fn check(&self, values: &[f32]) -> Result<()> {
        let advice = || format!("choose {IMAGE_PREPROCESS}, {MEAN} and {STD} so that every pixel value fits");
        for &value in values {
            check_range(value.into(), self.scalar).map_err(|error| error.help(advice()))?;
        }
        Ok(())
    }

    fn values_of(&self, image: &DynamicImage) -> Result<Vec<f32>> {
        let Some(deep) = image.as_flat_samples_u16() else {
            return Ok(self.scaled(image.as_bytes().iter().map(|&byte| byte.into()), u8::MAX.into()));
        };
        let shift = if self.keeps_upper_byte() { 8 } else { 0 };
        let values = self.scaled(deep.samples.iter().map(|&word| (word >> shift).into()), u16::MAX.into());
        self.check(&values)?;
        Ok(values)
    }
}

impl Images {
    /// An image's height and width, and its values with their channels last.
    fn load(&self, path: &Path) -> Result<([usize; 2], Vec<f32>)> {
        let image = pixels::with_channels(pixels::decode(path)?, self.scaling.mean.len());
        let image = pixels::resize_and_crop(image, self.resize, self.crop)?;
        Ok(([image.height() as usize, image.width() as usize], self.scaling.values_of(&image)?))
    }
}

impl Reader for Images {
    fn kind(&self) -> SampleKind {
        SampleKind::Images
    }

    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let mut values = Vec::new();
        let mut shape = [items.len(), 0, 0, self.scaling.mean.len()];
        for file in &self.files[items.clone()] {
            let (sides, pixels) = self.load(file).map_err(|error| error.in_file(file.display()))?;
            if !values.is_empty() && shape[1..3] != sides {
                return Err(error!("the images of a batch differ in size")
                    .in_file(file.display())
                    .help(format!("add {CROP}")));
            }
            shape[1..3].copy_from_slice(&sides);
            values.extend(pixels);
        }
        let mut tensor = Tensor::from_f32(self.scaling.scalar, &shape, values);
        if self.channels_first {
            tensor = tensor.transposed(&[0, 3, 1, 2]);
        }
        let shape = tensor.shape()[usize::from(!self.has_batch_axis)..].to_vec();
        Ok(Sample { name: self.files[items.start].display().to_string(), inputs: vec![tensor.reshaped(&shape)] })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        if name.is_some() {
            return Ok(None);
        }
        Labels::from_subfolders(&self.folder, self.files.iter().map(|file| (file.as_path(), 1)))
    }
}
