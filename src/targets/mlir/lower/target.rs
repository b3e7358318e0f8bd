//! What each compiler needs. `tests/outside/test_targets.py` shows why for every work-around.

use super::Form;
use super::expansion::Expansion;
use crate::error::Result;
use crate::ir::{Convolution, Operation};

/// What `iree-compile` needs for the spellings to be fast.
pub const IREE_FLAGS: [&str; 5] = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Target {
    /// XLA, as in JAX, with no further pass
    Xla,
    /// IREE
    Iree,
    /// LiteRT's converter; implies --full-integer
    Litert,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Workarounds {
    /// Turns convolutions, and what lies between them, to NHWC.
    pub channels_last: bool,
    /// Leaves convolutions on dequantized operands, but for plain and depthwise ones in two dimensions.
    pub float_unusual_convolutions: bool,
    /// When the packed codes of a large weight become bytes.
    pub expansion: Expansion,
    /// Gives an integer dot with one row a second one.
    pub two_integer_rows: bool,
    /// Keeps the compiler from dequantizing weights while it compiles.
    pub barrier_on_weights: bool,
    /// Keeps reductions, and the operands of dots that have other uses, in kernels of their own.
    pub limited_fusion: bool,
    /// See `iree_faults.rs`.
    pub avoids_iree_faults: bool,
    /// See `open_sizes.rs`.
    pub fixed_sizes: bool,
    /// Stores 4-bit codes in whole bytes, except for whole vectors of them behind a barrier.
    pub whole_bytes: bool,
    /// Gives an integer bias the shape of the result.
    pub full_size_bias: bool,
    /// Pads the input of a strided fused convolution with an operation of its own.
    pub explicit_strided_padding: bool,
    /// The same for a fused max pool.
    pub explicit_pool_padding: bool,
    /// Goes from one scale of an activation to another by way of floats.
    pub no_requantize: bool,
}

impl Target {
    pub(super) fn form(self) -> Form {
        match self {
            Self::Xla | Self::Iree => Form::Integer,
            Self::Litert => Form::Fused,
        }
    }

    pub(super) fn needs_full_integer(self) -> bool {
        self == Self::Litert
    }

    pub(super) fn workarounds(self) -> Workarounds {
        let shared = Workarounds { channels_last: true, ..Workarounds::default() };
        match self {
            // jaxlib 0.10.2 runs integer convolutions 20 times slower in NCHW, and keeps its integer
            // kernels from dots with one row. It has no step at load.
            Self::Xla => Workarounds {
                barrier_on_weights: true,
                expansion: Expansion::WithInput,
                two_integer_rows: true,
                ..shared
            },
            // IREE 3.14 fails on many i4 constants. With data tiling it overruns its stack, or never
            // finishes, if it fuses much into a reduction or gives a dot several results.
            Self::Iree => Workarounds {
                expansion: Expansion::AtLoad,
                barrier_on_weights: true,
                limited_fusion: true,
                avoids_iree_faults: true,
                fixed_sizes: true,
                whole_bytes: true,
                ..shared
            },
            // litert-converter 0.5 aborts on NCHW, crashes on i4 and on a broadcast bias, and takes
            // any padding of a strided convolution for SAME, which shifts the image.
            // It leaves a padded pool, and a quantize op on 8-bit codes, as StableHLO.
            // It takes every grouped integer convolution for a depthwise one, and has none but in 2D.
            Self::Litert => Workarounds {
                whole_bytes: true,
                full_size_bias: true,
                explicit_strided_padding: true,
                explicit_pool_padding: true,
                no_requantize: true,
                float_unusual_convolutions: true,
                ..shared
            },
        }
    }

    /// litert-converter 0.5 turns these into the wrong operations, in float too.
    pub(super) fn check_operation(self, op: &Operation) -> Result<()> {
        if self != Self::Litert || op.stablehlo() != "convolution" {
            return Ok(());
        }
        let convolution = Convolution::of(op)?;
        if convolution.input_dilation.iter().any(|&gap| gap > 1)
            || convolution.padding.concat().iter().any(|&end| end < 0)
        {
            let error = op.error("is transposed or has negative padding, which LiteRT's converter gets wrong");
            return Err(error.help("write the file directly, with -o model.tflite; --emit fused gives the same form"));
        }
        Ok(())
    }
}
