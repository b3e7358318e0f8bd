//! GGUF's block types: runs of weights that are stored together with their scales.
//!
//! In all of them a weight is `unit * scale * level - minimum_unit * minimum`. A block has the two units, each of its
//! groups a whole scale and minimum, and each weight a code that stands for a level.

mod layouts;

use half::f16;
use quantize_base::choice::Choice;
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::{Attribute, Builder, Operation, Scalar, Tensor, Type, Value};

/// From `[channels, bytes]` to `[channels, weights]` of `f32`. No saved module holds it, since no compiler knows it.
const DECODE: &str = "quantize.decode_blocks";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
    Deserialize,
    Serialize,
)]
#[strum(serialize_all = "lowercase")]
pub enum BlockType {
    #[strum(serialize = "q2_k")]
    Q2K,
    #[strum(serialize = "q3_k")]
    Q3K,
    #[strum(serialize = "iq4_xs")]
    Iq4Xs,
    Mxfp4,
    #[strum(serialize = "iq4_nl")]
    Iq4Nl,
    Q4_0,
    #[strum(serialize = "q4_k")]
    Q4K,
    Q4_1,
    Q5_0,
    #[strum(serialize = "q5_k")]
    Q5K,
    Q5_1,
    #[strum(serialize = "q6_k")]
    Q6K,
    Q8_0,
}

/// The numbers of one block. A type with fewer groups or weights uses the first of each list.
pub struct UnpackedBlock {
    /// Of the scales, and of the minimums.
    pub units: [f32; 2],
    pub scales: [i8; 16],
    pub minimums: [i8; 16],
    pub codes: [i8; 256],
}

impl Default for UnpackedBlock {
    fn default() -> Self {
        Self { units: [0.0; 2], scales: [0; 16], minimums: [0; 16], codes: [0; 256] }
    }
}

impl BlockType {
    /// As a file numbers it.
    pub fn id(self) -> u32 {
        self.layout().id
    }

    /// In one block.
    pub const fn weights(self) -> usize {
        self.layout().weights
    }

    /// The weights that share a scale.
    pub const fn group(self) -> usize {
        self.layout().group
    }

    /// Of so many `weights`, in whole blocks.
    pub fn bytes_of(self, weights: usize) -> usize {
        weights.div_ceil(self.weights()) * self.layout().bytes
    }

    pub fn weights_in(self, bytes: usize) -> usize {
        bytes / self.layout().bytes * self.weights()
    }

    /// Of a code.
    pub fn bits(self) -> u8 {
        self.layout().codes.bits()
    }

    /// The level of each code, unless the codes are the levels.
    pub fn codebook(self) -> Option<&'static [i8; 16]> {
        self.layout().codebook
    }

    /// The least and the greatest code. The next two are the same for scales and minimums.
    pub fn code_bounds(self) -> [i8; 2] {
        self.layout().codes.bounds()
    }

    pub fn scale_bounds(self) -> [i8; 2] {
        self.layout().scales.bounds()
    }

    pub fn minimum_bounds(self) -> [i8; 2] {
        self.layout().minimums.bounds()
    }

    /// The other types have units of `f16`.
    pub fn has_units_in_powers_of_two(self) -> bool {
        self == Self::Mxfp4
    }

    /// `bytes` are those of one block, and all zero.
    pub fn pack(self, block: &UnpackedBlock, bytes: &mut [u8]) {
        let (layout, groups) = (self.layout(), self.weights() / self.group());
        self.write_units(block.units, bytes);
        layout.scales.write(&block.scales[..groups], bytes);
        layout.minimums.write(&block.minimums[..groups], bytes);
        layout.codes.write(&block.codes[..layout.weights], bytes);
    }

    /// Of any number of whole blocks.
    #[inline(always)]
    pub fn decode(self, bytes: &[u8], weights: &mut [f32]) {
        let (layout, groups, mut block) = (self.layout(), self.weights() / self.group(), UnpackedBlock::default());
        for (bytes, weights) in bytes.chunks_exact(layout.bytes).zip(weights.chunks_exact_mut(layout.weights)) {
            let [unit, minimum_unit] = self.read_units(bytes);
            layout.scales.read(bytes, &mut block.scales[..groups]);
            layout.minimums.read(bytes, &mut block.minimums[..groups]);
            let codes = &mut block.codes[..layout.weights];
            layout.codes.read(bytes, codes);
            if let Some(levels) = layout.codebook {
                codes.iter_mut().for_each(|code| *code = levels[(*code & 15) as usize]);
            }
            for (group, (weights, levels)) in
                weights.chunks_mut(layout.group).zip(codes.chunks(layout.group)).enumerate()
            {
                let scale = unit * f32::from(block.scales[group]);
                let minimum = minimum_unit * f32::from(block.minimums[group]);
                for (weight, &level) in weights.iter_mut().zip(levels) {
                    *weight = scale * f32::from(level) - minimum;
                }
            }
        }
    }

    /// Multiplies the weights of some blocks by `factor`, as nearly as their units allow.
    pub fn rescale(self, blocks: &mut [u8], factor: f32) {
        for bytes in blocks.chunks_exact_mut(self.layout().bytes) {
            self.write_units(self.read_units(bytes).map(|unit| unit * factor), bytes);
        }
    }

    #[inline(always)]
    fn read_units(self, bytes: &[u8]) -> [f32; 2] {
        if self.has_units_in_powers_of_two() {
            // Half of what the exponent says, since the levels are doubled.
            return [libm::ldexpf(1.0, i32::from(bytes[0]) - 128), 0.0];
        }
        let half = |&at: &usize| f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f32();
        [0, 1].map(|which| self.layout().units_at.get(which).map_or(0.0, half))
    }

    fn write_units(self, units: [f32; 2], bytes: &mut [u8]) {
        if self.has_units_in_powers_of_two() {
            bytes[0] = ((2.0 * units[0]).to_bits() >> 23) as u8;
            return;
        }
        for (&at, unit) in self.layout().units_at.iter().zip(units) {
            bytes[at..at + 2].copy_from_slice(&f16::from_f32(unit).to_le_bytes());
        }
    }
}

impl Builder<'_> {
    /// The weights in `blocks`, which has a row of bytes for each channel.
    pub fn decoded_blocks(&mut self, kind: BlockType, blocks: Tensor) -> Value {
        let ty = Type::tensor(&[blocks.shape()[0], kind.weights_in(blocks.shape()[1])], Scalar::F32);
        let constant = self.constant(blocks);
        self.op_with(DECODE, &[constant], ty, [("type", Attribute::string(kind.name()))])
    }
}

impl Operation {
    /// The type of the blocks that it decodes, if it does that.
    pub fn decoded_type(&self) -> Option<BlockType> {
        let is_decoding = self.name == DECODE && self.operands.len() == 1 && self.results.len() == 1;
        BlockType::from_name(self.attribute("type").filter(|_| is_decoding)?.as_str()?)
    }
}
