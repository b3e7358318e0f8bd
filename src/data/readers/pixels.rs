//! Decodes, converts, resizes and crops an image as Pillow and torchvision do.

use std::io::Cursor;
use std::path::Path;

use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader, Luma, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::error::{Error, Result, bail, error};
use crate::flag::RESIZE;
use crate::options::ImageSize;

fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!("cannot read the image: {cause}")
}

/// The image in a file, turned upright by its EXIF tag.
pub fn decode(path: &Path) -> Result<DynamicImage> {
    let bytes = std::fs::read(path).map_err(unreadable)?;
    let (mut image, orientation) = match image::guess_format(&bytes).map_err(unreadable)? {
        ImageFormat::Jpeg => decode_jpeg(&bytes)?,
        format => decode_other(&bytes, format).map_err(unreadable)?,
    };
    // Floats come from TIFF files, and would be cut off at 0 and 1 as they become pixels.
    if image.as_flat_samples_f32().is_some_and(|floats| floats.samples.iter().any(|value| !(0.0..=1.0).contains(value)))
    {
        return Err(unreadable("it holds floats outside 0..1").help("save such data as .npy files"));
    }
    image.apply_orientation(orientation);
    Ok(image)
}

fn decode_other(bytes: &[u8], format: ImageFormat) -> image::ImageResult<(DynamicImage, Orientation)> {
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    Ok((DynamicImage::from_decoder(decoder)?, orientation))
}

/// The `image` crate fills the rest of a JPEG that is cut short with grey, so we call its decoder ourselves.
fn decode_jpeg(bytes: &[u8]) -> Result<(DynamicImage, Orientation)> {
    let options = DecoderOptions::default().set_strict_mode(false).jpeg_set_out_colorspace(ColorSpace::RGB);
    let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    // This mode reports an early end and, like Pillow, forgives the other flaws that strict mode refuses.
    decoder.set_incremental_mode(true);
    let failed = |cause: zune_jpeg::errors::DecodeErrors| {
        if cause.is_recoverable_eof() { unreadable("the file is cut short") } else { unreadable(cause) }
    };

    decoder.decode_headers().map_err(failed)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    image::Limits::default().reserve(3 * width as u64 * height as u64).map_err(unreadable)?;
    let pixels = decoder.decode().map_err(failed)?;
    let image =
        RgbImage::from_raw(width as u32, height as u32, pixels).ok_or_else(|| unreadable("pixels are missing"))?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok((image.into(), orientation.unwrap_or(Orientation::NoTransforms)))
}

pub fn is_16_bit(image: &DynamicImage) -> bool {
    image.color().bytes_per_pixel() > image.color().channel_count()
}

/// `image` as grey, RGB or RGBA, with as many bits as it has.
pub fn with_channels(image: DynamicImage, channels: usize) -> DynamicImage {
    let (width, height) = (image.width(), image.height());
    match (channels, is_16_bit(&image)) {
        (1, false) => {
            let rgb = image.into_rgb8();
            ImageBuffer::from_fn(width, height, |x, y| Luma([grey_of(rgb[(x, y)].0.map(u64::from)) as u8])).into()
        }
        (1, true) => {
            let rgb = image.into_rgb16();
            ImageBuffer::from_fn(width, height, |x, y| Luma([grey_of(rgb[(x, y)].0.map(u64::from)) as u16])).into()
        }
        (3, false) => image.into_rgb8().into(),
        (3, true) => image.into_rgb16().into(),
        (_, false) => image.into_rgba8().into(),
        (_, true) => image.into_rgba16().into(),
    }
}

/// BT.601's weights in Pillow's fixed point. The `image` crate would use BT.709's.
fn grey_of([red, green, blue]: [u64; 3]) -> u64 {
    (19_595 * red + 38_470 * green + 7_471 * blue + 0x8000) >> 16
}

/// torchvision's `Resize` and `CenterCrop`. Sizes are a height and a width.
pub fn resize_and_crop(image: DynamicImage, resize: Option<ImageSize>, crop: Option<[u32; 2]>) -> Result<DynamicImage> {
    let actual = [image.height(), image.width()];
    let [height, width] = match (resize, crop) {
        (Some(ImageSize::Exact(sides)), _) => sides.map(u64::from),
        (Some(ImageSize::Side(side)), _) => covering(actual, [side; 2]),
        (None, Some(crop)) => covering(actual, crop),
        (None, None) => actual.map(u64::from),
    };
    if height * width > u64::from(ImageSize::LONGEST_SIDE).pow(2) / 4 {
        bail!("this image would be {height}x{width} after resizing, which is too large");
    }
    let [height, width] = [height as u32, width as u32];
    let [kept_height, kept_width] = crop.unwrap_or([height, width]);
    if height < kept_height || width < kept_width {
        bail!("{RESIZE} makes this image {height}x{width}, smaller than the {kept_height}x{kept_width} to cut from it");
    }
    let resized = if [height, width] == actual { image } else { resized(image, height, width) };
    Ok(resized.crop_imm(margin(width, kept_width), margin(height, kept_height), kept_width, kept_height))
}

/// The least size in the proportions of `own` that covers `wanted`. The other side is rounded down.
fn covering(actual: [u32; 2], wanted: [u32; 2]) -> [u64; 2] {
    let ([height, width], [wanted_height, wanted_width]) =
        (actual.map(|side| u64::from(side.max(1))), wanted.map(u64::from));
    if wanted_height * width >= wanted_width * height {
        [wanted_height, wanted_height * width / height]
    } else {
        [wanted_width * height / width, wanted_width]
    }
}

/// Half of what a crop leaves out, rounded as Python rounds.
fn margin(side: u32, kept: u32) -> u32 {
    (f64::from(side - kept) / 2.0).round_ties_even() as u32
}

/// Bilinear, with antialiasing. As in Pillow, a transparent pixel lends its neighbours no colour.
fn resized(image: DynamicImage, height: u32, width: u32) -> DynamicImage {
    if !image.color().has_alpha() {
        return image.resize_exact(width, height, FilterType::Triangle);
    }
    let is_16_bit = is_16_bit(&image);
    let mut weighted = image.into_rgba32f();
    for image::Rgba([red, green, blue, alpha]) in weighted.pixels_mut() {
        [*red, *green, *blue] = [*red, *green, *blue].map(|colour| colour * *alpha);
    }
    let mut result = image::imageops::resize(&weighted, width, height, FilterType::Triangle);
    for image::Rgba([red, green, blue, alpha]) in result.pixels_mut().filter(|pixel| pixel[3] > 0.0) {
        [*red, *green, *blue] = [*red, *green, *blue].map(|colour| colour / *alpha);
    }
    let result = DynamicImage::from(result);
    if is_16_bit { result.into_rgba16().into() } else { result.into_rgba8().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_margins_are_torchvisions() {
        assert_eq!(covering([16, 25], [8, 8]), [8, 12]);
        assert_eq!(covering([500, 333], [256, 256]), [384, 256]);
        assert_eq!(covering([10, 10], [4, 7]), [7, 7]);
        assert_eq!([9, 11, 12, 13, 15].map(|side| margin(side, 8)), [0, 2, 2, 2, 4]);
    }

    #[test]
    fn grey_is_pillows() {
        assert_eq!([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255; 3]].map(grey_of), [76, 150, 29, 255]);
        assert_eq!(grey_of([65_535; 3]), 65_535);
    }
}
