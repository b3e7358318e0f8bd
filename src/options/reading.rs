//! The options that say how files become samples.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use clap::Args;
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::InputFile;
use super::values::{choice, one_or_many};

/// How files become samples.
#[derive(Args, Clone, Default, Deserialize, Serialize)]
#[command(next_help_heading = "Sample options")]
#[serde(default)]
pub struct Reading {
    /// Use at most N samples, spread evenly over the set
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// Bind an argument to an array's key, to table columns, or to a tokenizer output; may be repeated
    #[arg(long, value_name = "ARG=KEY")]
    #[serde(deserialize_with = "one_or_many")]
    pub input: Vec<Binding>,
    /// How the pixels of image files are scaled
    #[arg(long, value_name = "NAME", value_parser = choice::<ImagePreprocess>())]
    pub image_preprocess: Option<ImagePreprocess>,
    /// Subtract this from pixels in 0..1: one number, or one per channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true)]
    #[serde(deserialize_with = "one_or_many")]
    pub mean: Vec<f32>,
    /// Divide pixels by this, after --mean
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub std: Vec<f32>,
    /// Scale each image's shorter side to N, or the image to HxW [default: just cover the crop]
    #[arg(long, value_name = "N|HxW")]
    pub resize: Option<ImageSize>,
    /// Cut this size from the centre of each image [default: the model's input size]
    #[arg(long, value_name = "N|HxW")]
    pub crop: Option<ImageSize>,
    /// A Hugging Face tokenizer.json, for samples that are text
    #[arg(long, value_name = "FILE")]
    pub tokenizer: Option<InputFile>,
    /// A chat template for rows of messages: a .jinja file or a tokenizer_config.json [default: that beside the tokenizer]
    #[arg(long, value_name = "FILE")]
    pub chat_template: Option<InputFile>,
    /// How text is cut [default: windows for a .txt file if the model takes no mask, else lines]
    #[arg(long, value_name = "HOW", value_parser = choice::<TextLayout>())]
    pub text_layout: Option<TextLayout>,
}

/// `ARG=KEY`: what in the samples feeds an argument.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    /// `argN`, or the name that the exporter gave it.
    pub argument: String,
    /// An array's key, table columns, or a tokenizer's output.
    pub key: String,
}

impl FromStr for Binding {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (argument, key) = text.split_once('=').ok_or("expected ARG=KEY, such as arg0=pixel_values")?;
        Ok(Self { argument: argument.trim().trim_start_matches('%').to_owned(), key: key.trim().to_owned() })
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.argument, self.key)
    }
}

/// The usual ways to scale pixels.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ImagePreprocess {
    /// 0..1, then ImageNet's mean and deviation (torchvision, timm)
    Imagenet,
    /// 0..1
    Unit,
    /// -1..1 (Inception, MobileNet, ViT)
    Signed,
    /// 0..255, or 0..65535 for 16-bit files
    Raw,
}

/// How text becomes rows of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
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
    pub(crate) const LONGEST_SIDE: u32 = 16_384;

    pub(crate) fn sides(self) -> [u32; 2] {
        match self {
            Self::Side(side) => [side; 2],
            Self::Exact(sides) => sides,
        }
    }
}

impl FromStr for ImageSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |text: &str| match text.trim().parse() {
            Ok(side @ 1..=Self::LONGEST_SIDE) => Ok(side),
            _ => Err(format!("expected N or HxW, with sizes from 1 to {}", Self::LONGEST_SIDE)),
        };
        Ok(match text.split_once(['x', 'X', ',']) {
            Some((height, width)) => Self::Exact([side(height)?, side(width)?]),
            None => Self::Side(side(text)?),
        })
    }
}

impl fmt::Display for ImageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Side(side) => write!(f, "{side}"),
            Self::Exact([height, width]) => write!(f, "{height}x{width}"),
        }
    }
}

/// Every `count`th sample, starting at number `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Shard {
    pub count: usize,
    pub index: usize,
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index), Ok(count))) if index < count => Ok(Self { index, count }),
            _ => Err("write I/N with I from 0 to N-1, such as 0/4"),
        }
    }
}
