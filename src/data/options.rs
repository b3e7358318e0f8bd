//! The options that say how files become samples.

use std::path::PathBuf;
use std::str::FromStr;

/// For each input, the names of the table columns that feed it.
pub type ColumnNames = Vec<Vec<String>>;

/// How files become samples. All but the last two stand for the flags of the same names.
#[derive(Clone, Debug, Default)]
pub struct SampleOptions {
    pub limit: Option<usize>,
    /// `--input`: an argument, and its key, columns or tokenizer output.
    pub bindings: Vec<(String, String)>,
    pub image_preprocess: Option<ImagePreprocess>,
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    pub resize: Option<ImageSize>,
    pub crop: Option<ImageSize>,
    pub tokenizer: Option<PathBuf>,
    pub text_layout: Option<TextLayout>,
    pub no_labels: bool,
    /// A column that holds labels under a name of its own, and so feeds no input.
    pub label_column: Option<String>,
    /// The columns of another set of the same job. A table that has them all is read in their order.
    pub column_order: Option<ColumnNames>,
}

/// What a set of samples is made from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SampleKind {
    Arrays,
    Images,
    Sounds,
    Rows,
    Text,
}

impl SampleOptions {
    /// A warning for each flag that was given and applies to none of the sets, which are of these kinds.
    pub fn unused_by(&self, kinds: &[SampleKind]) -> Vec<String> {
        use SampleKind::{Arrays, Images, Rows, Sounds, Text};
        let flags: [(&str, bool, &[SampleKind], &str); 9] = [
            ("--limit", self.limit.is_some(), &[Arrays, Images, Sounds, Rows, Text], "samples"),
            ("--input", !self.bindings.is_empty(), &[Arrays, Rows, Text], "arrays, tables or texts"),
            ("--image-preprocess", self.image_preprocess.is_some(), &[Images], "image files"),
            ("--mean", !self.mean.is_empty(), &[Images], "image files"),
            ("--std", !self.std.is_empty(), &[Images], "image files"),
            ("--resize", self.resize.is_some(), &[Images], "image files"),
            ("--crop", self.crop.is_some(), &[Images], "image files"),
            ("--tokenizer", self.tokenizer.is_some(), &[Text], "texts"),
            ("--text-layout", self.text_layout.is_some(), &[Text], "texts"),
        ];
        let mut warnings = Vec::new();
        for (flag, is_given, users, needed) in flags {
            if is_given && !kinds.iter().any(|kind| users.contains(kind)) {
                warnings.push(format!("{flag} has no effect, since no {needed} are read"));
            }
        }
        warnings
    }
}

/// The usual ways to scale pixels.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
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
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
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
