//! What a compiler may need of a module. `tests/outside/test_targets.py` shows why for every work-around.

use super::expansion::Expansion;
use crate::error::Result;
use crate::ir::Function;

pub type Pass = fn(&mut Function) -> Result<()>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Workarounds {
    /// Turns convolutions, and what lies between them, to NHWC.
    pub channels_last: bool,
    /// When the packed codes of a large weight become bytes.
    pub expansion: Expansion,
    /// Gives an integer dot with one row a second one.
    pub two_integer_rows: bool,
    /// Keeps the compiler from dequantizing weights while it compiles.
    pub barrier_on_weights: bool,
    /// Keeps reductions, and the operands of dots that have other uses, in kernels of their own.
    pub limited_fusion: bool,
    /// Stores 4-bit codes in whole bytes, except for whole vectors of them behind a barrier.
    pub whole_bytes: bool,
    /// The target's own passes, on either side of rolling the layers of a loop up again.
    pub before_rolling: Option<Pass>,
    pub after_rolling: Option<Pass>,
}
