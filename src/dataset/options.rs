//! The flags that say how files become samples.

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::RangedU64ValueParser;

/// How files become samples.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Sample options")]
pub struct SampleOptions {
    /// Use at most N samples, spread evenly over the set
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub limit: Option<usize>,

    /// Bind an argument to an array's key, to table columns, or to a tokenizer output; may be repeated
    #[arg(long = "input", value_name = "ARG=KEY", value_parser = parse_binding)]
    pub bindings: Vec<(String, String)>,

    /// How the pixels of image files are scaled
    #[arg(long, value_name = "NAME")]
    pub image_preprocess: Option<ImagePreprocess>,

    /// Subtract this from pixels in 0..1: one number, or one per channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true)]
    pub mean: Vec<f32>,

    /// Divide pixels by this, after --mean
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    pub std: Vec<f32>,

    /// Scale each image's shorter side to N, or the image to HxW [default: just cover the crop]
    #[arg(long, value_name = "N|HxW")]
    pub resize: Option<ImageSize>,

    /// Cut this size from the centre of each image [default: the model's input size]
    #[arg(long, value_name = "N|HxW")]
    pub crop: Option<ImageSize>,

    /// A Hugging Face tokenizer.json, for samples that are text
    #[arg(long, value_name = "FILE")]
    pub tokenizer: Option<PathBuf>,

    /// How text is cut [default: windows for a .txt file if the model takes no mask, else lines]
    #[arg(long, value_name = "HOW")]
    pub text_layout: Option<TextLayout>,
}

/// The usual ways to scale pixels.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ImagePreprocess {
    /// 0..1, then ImageNet's mean and deviation (torchvision, timm)
    Imagenet,
    /// 0..1
    Unit,
    /// -1..1 (Inception, MobileNet, ViT)
    Signed,
    /// 0..255
    Raw,
}

/// How text becomes rows of tokens.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum TextLayout {
    /// One row per line, padded or cut to the model's length
    Lines,
    /// The running text in consecutive full rows
    Windows,
}

/// `N` or `HxW`, in pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ImageSize {
    /// The shorter side of a resize; both sides of a crop.
    Side(u32),
    /// Height and width.
    Exact([u32; 2]),
}

impl ImageSize {
    pub(super) const LONGEST_SIDE: u32 = 16_384;

    pub(super) fn sides(self) -> [u32; 2] {
        match self {
            Self::Side(side) => [side; 2],
            Self::Exact(sides) => sides,
        }
    }
}

impl FromStr for ImageSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |text: &str| {
            let side = text.trim().parse().ok().filter(|side| (1..=Self::LONGEST_SIDE).contains(side));
            side.ok_or_else(|| format!("expected N or HxW, with sizes from 1 to {}", Self::LONGEST_SIDE))
        };
        Ok(match text.split_once(['x', 'X', ',']) {
            Some((height, width)) => Self::Exact([side(height)?, side(width)?]),
            None => Self::Side(side(text)?),
        })
    }
}

fn parse_binding(text: &str) -> Result<(String, String), &'static str> {
    let (argument, key) = text.split_once('=').ok_or("expected ARG=KEY, such as arg0=pixel_values")?;
    Ok((argument.trim().trim_start_matches('%').to_owned(), key.trim().to_owned()))
}
