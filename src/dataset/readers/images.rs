//! Samples from JPEG and PNG files, sized and laid out as the model's input says.

use std::ops::Range;
use std::path::{Path, PathBuf};

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult};

use super::{Reader, Source};
use crate::dataset::convert::check_range;
use crate::dataset::labels::Labels;
use crate::dataset::options::{ImagePreprocess, ImageSize};
use crate::dataset::{Input, Sample, SampleOptions};
use crate::error::{Result, bail, error};
use crate::ir::{Dim, Scalar, Tensor};

struct Images {
    folder: PathBuf,
    files: Vec<PathBuf>,
    scalar: Scalar,
    has_batch_axis: bool,
    channels_first: bool,
    /// For each channel, what every byte value becomes.
    levels: Vec<[f32; 256]>,
    resize: Option<ImageSize>,
    /// Height and width; `None` keeps each image's own.
    crop: Option<[u32; 2]>,
}

pub fn open(folder: &Path, files: Vec<PathBuf>, inputs: &[Input], options: &SampleOptions) -> Result<Source> {
    let [input] = inputs else {
        return Err(error!("images fill one input, but the model has {}", inputs.len())
            .help("save the samples as .npz files; if the other arguments are weights, pass --weights FILE"));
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
        scalar: input.scalar()?,
        has_batch_axis: !batch.is_empty(),
        channels_first,
        levels: levels(input, channels, options)?,
        resize: options.resize,
        crop: crop_of(sides, options)?,
    };
    let batch = batch.first().copied().flatten().unwrap_or(1);
    Ok(Source::batched(reader, files.into_iter().map(|file| (file, 1)).collect(), batch))
}

fn crop_of(sides: [Dim; 2], options: &SampleOptions) -> Result<Option<[u32; 2]>> {
    if let Some(side) = sides.into_iter().flatten().find(|&side| side == 0 || side > ImageSize::LONGEST_SIDE as usize) {
        bail!("the model takes images with a side of {side} pixels, which is not supported");
    }
    let sides = sides.map(|side| side.map(|side| side as u32));
    match (options.crop.map(ImageSize::sides), sides) {
        (Some(crop), _) if sides.iter().zip(crop).all(|(side, crop)| side.is_none_or(|side| side == crop)) => {
            Ok(Some(crop))
        }
        (Some([height, width]), _) => {
            bail!("--crop gives images of {height}x{width}, which is not the model's input size")
        }
        (None, [Some(height), Some(width)]) => Ok(Some([height, width])),
        (None, [None, None]) => Ok(None),
        (None, _) => Err(error!("the model fixes only one side of its images").help("give both with --crop HxW")),
    }
}

fn levels(input: &Input, channels: usize, options: &SampleOptions) -> Result<Vec<[f32; 256]>> {
    let scalar = input.scalar()?;
    let preprocess = match options.image_preprocess {
        Some(preprocess) => preprocess,
        None if !(options.mean.is_empty() && options.std.is_empty()) => ImagePreprocess::Unit,
        None if scalar.is_integer() => ImagePreprocess::Raw,
        None => {
            return Err(error!("input {input} takes floats, and nothing says how pixels were scaled in training")
                .note("--image-preprocess imagenet   0..1, then ImageNet's mean and deviation (torchvision, timm)")
                .note("--image-preprocess unit       0..1")
                .note("--image-preprocess signed     -1..1")
                .note("--image-preprocess raw        0..255")
                .help("add one of these, or --mean R,G,B and --std R,G,B"));
        }
    };
    let (white, mean, std): (f32, &[f32], &[f32]) = match preprocess {
        ImagePreprocess::Imagenet => (255.0, &[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225]),
        ImagePreprocess::Unit => (255.0, &[0.0], &[1.0]),
        ImagePreprocess::Signed => (255.0, &[0.5], &[0.5]),
        ImagePreprocess::Raw => (1.0, &[0.0], &[1.0]),
    };
    let per_channel = |flag: &str, given: &[f32], usual: &[f32]| match if given.is_empty() { usual } else { given } {
        values if !values.iter().all(|value| value.is_finite()) => bail!("{flag} must be finite"),
        &[value] => Ok(vec![value; channels]),
        values if values.len() == channels => Ok(values.to_vec()),
        values => bail!("the {flag} has {} values, but the model's images have {channels} channels", values.len()),
    };
    let (mean, std) = (per_channel("--mean", &options.mean, mean)?, per_channel("--std", &options.std, std)?);
    if std.iter().any(|&std| std <= 0.0) {
        bail!("--std must be above zero");
    }
    if preprocess != ImagePreprocess::Raw && mean.iter().any(|&mean| mean > 1.0) {
        return Err(error!("--mean is above 1, but pixels are scaled to 0..1 first")
            .help("for a mean in 0..255, add --image-preprocess raw"));
    }
    let level = |(mean, std): (f32, f32)| std::array::from_fn(|byte| (byte as f32 / white - mean) / std);
    let levels: Vec<[f32; 256]> = mean.into_iter().zip(std).map(level).collect();
    levels.as_flattened().iter().try_for_each(|&level| {
        check_range(level.into(), scalar)
            .map_err(|error| error.help("choose --image-preprocess, --mean and --std so that every pixel value fits"))
    })?;
    Ok(levels)
}

fn decode_upright(path: &Path) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

impl Images {
    fn pixels(&self, path: &Path) -> Result<DynamicImage> {
        let image = decode_upright(path).map_err(|cause| error!("cannot read the image: {cause}"))?;
        let image: DynamicImage = match self.levels.len() {
            1 => image.into_luma8().into(),
            3 => image.into_rgb8().into(),
            _ => image.into_rgba8().into(),
        };
        let own = [image.height(), image.width()].map(f64::from);
        let scales = match (self.resize, self.crop) {
            (Some(ImageSize::Exact(sides)), _) => [0, 1].map(|axis| f64::from(sides[axis]) / own[axis]),
            (Some(ImageSize::Side(side)), _) => [f64::from(side) / own[0].min(own[1]); 2],
            (None, Some([height, width])) => [(f64::from(height) / own[0]).max(f64::from(width) / own[1]); 2],
            (None, None) => [1.0; 2],
        };
        let [height, width] = [0, 1].map(|axis| (own[axis] * scales[axis]).round() as u32);
        let [kept_height, kept_width] = self.crop.unwrap_or([height, width]);
        if height < kept_height || width < kept_width {
            bail!(
                "--resize makes this image {height}x{width}, smaller than the {kept_height}x{kept_width} to cut from it"
            );
        }
        if u64::from(height) * u64::from(width) > u64::from(ImageSize::LONGEST_SIDE).pow(2) / 4 {
            bail!("this image would be {height}x{width} after resizing, which is too large");
        }
        let image = if scales == [1.0; 2] { image } else { image.resize_exact(width, height, FilterType::Triangle) };
        Ok(image.crop_imm((width - kept_width) / 2, (height - kept_height) / 2, kept_width, kept_height))
    }
}

impl Reader for Images {
    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let channels = self.levels.len();
        let mut values = Vec::new();
        let mut shape = [items.len(), 0, 0, channels];
        for file in &self.files[items.clone()] {
            let image = self.pixels(file).map_err(|error| error.in_file(file.display()))?;
            let sides = [image.height() as usize, image.width() as usize];
            if !values.is_empty() && shape[1..3] != sides {
                return Err(error!("the images of a batch differ in size").in_file(file.display()).help("add --crop"));
            }
            shape[1..3].copy_from_slice(&sides);
            values.extend(
                image
                    .as_bytes()
                    .iter()
                    .zip(self.levels.iter().cycle())
                    .map(|(&byte, levels)| levels[usize::from(byte)]),
            );
        }
        let mut tensor = Tensor::from_f32(self.scalar, &shape, values);
        if self.channels_first {
            tensor = tensor.transposed(&[0, 3, 1, 2]);
        }
        let shape = tensor.shape()[usize::from(!self.has_batch_axis)..].to_vec();
        Ok(Sample { name: self.files[items.start].display().to_string(), inputs: vec![tensor.reshaped(&shape)] })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        let files = self.files.iter().map(|file| (file.as_path(), 1));
        Ok(Labels::from_subfolders(&self.folder, files).filter(|_| name.is_none()))
    }
}
