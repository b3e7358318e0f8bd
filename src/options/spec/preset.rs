//! The names that stand for a width of weights and one of activations.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::choice::Choice;
use crate::ir::{BlockType, FloatKind};

/// The widths that integer weights can have.
pub const WEIGHT_BITS: [u8; 6] = [2, 3, 4, 5, 6, 8];

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Preset {
    #[default]
    W8a8,
    W6a8,
    W5a8,
    W4a8,
    W3a8,
    W2a8,
    W8,
    W6,
    W5,
    W4,
    W3,
    W2,
    W8a4,
    W6a4,
    W5a4,
    W4a4,
    W3a4,
    W2a4,
    W8a16,
    W6a16,
    W5a16,
    W4a16,
    W3a16,
    W2a16,
    Fp8,
    Mxfp4,
    Nvfp4,
    Float,
    #[strum(serialize = "q2_k")]
    #[serde(rename = "q2_k")]
    Q2K,
    #[strum(serialize = "q3_k")]
    #[serde(rename = "q3_k")]
    Q3K,
    #[strum(serialize = "q4_k")]
    #[serde(rename = "q4_k")]
    Q4K,
    #[strum(serialize = "q5_k")]
    #[serde(rename = "q5_k")]
    Q5K,
    #[strum(serialize = "q6_k")]
    #[serde(rename = "q6_k")]
    Q6K,
    #[strum(serialize = "iq4_xs")]
    #[serde(rename = "iq4_xs")]
    Iq4Xs,
    #[strum(serialize = "iq4_nl")]
    #[serde(rename = "iq4_nl")]
    Iq4Nl,
    #[strum(serialize = "q4_0")]
    #[serde(rename = "q4_0")]
    Q4_0,
    #[strum(serialize = "q4_1")]
    #[serde(rename = "q4_1")]
    Q4_1,
    #[strum(serialize = "q5_0")]
    #[serde(rename = "q5_0")]
    Q5_0,
    #[strum(serialize = "q5_1")]
    #[serde(rename = "q5_1")]
    Q5_1,
    #[strum(serialize = "q8_0")]
    #[serde(rename = "q8_0")]
    Q8_0,
}

/// In the order of [`Preset`], up to the block types.
const PRESETS: [(Preset, Option<u8>, Option<u8>); 28] = [
    (Preset::W8a8, Some(8), Some(8)),
    (Preset::W6a8, Some(6), Some(8)),
    (Preset::W5a8, Some(5), Some(8)),
    (Preset::W4a8, Some(4), Some(8)),
    (Preset::W3a8, Some(3), Some(8)),
    (Preset::W2a8, Some(2), Some(8)),
    (Preset::W8, Some(8), None),
    (Preset::W6, Some(6), None),
    (Preset::W5, Some(5), None),
    (Preset::W4, Some(4), None),
    (Preset::W3, Some(3), None),
    (Preset::W2, Some(2), None),
    (Preset::W8a4, Some(8), Some(4)),
    (Preset::W6a4, Some(6), Some(4)),
    (Preset::W5a4, Some(5), Some(4)),
    (Preset::W4a4, Some(4), Some(4)),
    (Preset::W3a4, Some(3), Some(4)),
    (Preset::W2a4, Some(2), Some(4)),
    (Preset::W8a16, Some(8), Some(16)),
    (Preset::W6a16, Some(6), Some(16)),
    (Preset::W5a16, Some(5), Some(16)),
    (Preset::W4a16, Some(4), Some(16)),
    (Preset::W3a16, Some(3), Some(16)),
    (Preset::W2a16, Some(2), Some(16)),
    (Preset::Fp8, Some(8), Some(8)),
    (Preset::Mxfp4, Some(4), None),
    (Preset::Nvfp4, Some(4), None),
    (Preset::Float, None, None),
];

impl Preset {
    /// The bits of the weights and of the activations; `None` is float.
    pub(crate) fn bits(self) -> (Option<u8>, Option<u8>) {
        if let Some(kind) = self.block_type() {
            return (Some(kind.bits()), None);
        }
        let (_, weights, activations) = PRESETS[self as usize];
        (weights, activations)
    }

    /// Of a preset that only a GGUF file can hold.
    pub(crate) fn block_type(self) -> Option<BlockType> {
        (self as usize >= PRESETS.len()).then(|| BlockType::from_name(self.name()))?
    }

    pub(crate) fn of_blocks(kind: BlockType) -> Self {
        Self::from_name(kind.name()).expect("each block type has a preset of its name")
    }

    /// The preset of integers that has these widths.
    pub(crate) fn from_bits(weights: Option<u8>, activations: Option<u8>) -> Self {
        PRESETS.iter().find(|entry| (entry.1, entry.2) == (weights, activations)).map_or(Self::Float, |entry| entry.0)
    }

    /// Of its weights.
    pub(crate) fn numbers(self) -> Numbers {
        match self {
            Self::Fp8 => Numbers::E4m3,
            Self::Mxfp4 => Numbers::Mxfp4,
            Self::Nvfp4 => Numbers::Nvfp4,
            _ => Numbers::Int,
        }
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a code stands for: a spec's `format`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Numbers {
    #[default]
    Int,
    E4m3,
    E5m2,
    Mxfp4,
    Nvfp4,
}

impl Numbers {
    pub fn float(self) -> Option<FloatKind> {
        match self {
            Self::Int => None,
            Self::E4m3 => Some(FloatKind::F8E4M3FN),
            Self::E5m2 => Some(FloatKind::F8E5M2),
            Self::Mxfp4 | Self::Nvfp4 => Some(FloatKind::F4E2M1FN),
        }
    }

    /// `None` for integers, which have many widths.
    pub fn bits(self) -> Option<u8> {
        self.float().map(|kind| kind.bits() as u8)
    }

    /// The size of its groups and the type of their scales, where the format lays those down.
    pub fn blocks(self) -> Option<(usize, FloatKind)> {
        match self {
            Self::Mxfp4 => Some((32, FloatKind::F8E8M0FNU)),
            Self::Nvfp4 => Some((16, FloatKind::F8E4M3FN)),
            Self::Int | Self::E4m3 | Self::E5m2 => None,
        }
    }
}
