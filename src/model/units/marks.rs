//! The attributes that we leave in a module. Compilers ignore them; `convert` and `compare` read them.

use crate::ir::{Attribute, Builder, Operation};

/// On a unit's operation: its name. A unit that is spelled without a dot or a convolution has all its
/// marks on a barrier that its input passes.
pub const NAME: &str = "quantize.unit";

/// On a unit's operation: its setting in words, for people. Nothing parses it.
pub const SETTING: &str = "quantize.setting";

/// On a quantized unit's operation: the bits of its preset's weights and, if any, activations.
pub const BITS: &str = "quantize.bits";

/// On the operation of a unit in small floats: the name of its preset, which its bits do not tell.
pub const PRESET: &str = "quantize.preset";

/// On a quantized unit's operation: the spelling that the spec or `--tune` has chosen for it.
pub const SPELLING: &str = "quantize.spelling";

/// On a unit's operation: the [`WeightRecord`](super::WeightRecord) of its weight, with a version.
pub const RECIPE: &str = "quantize.recipe";

/// On a float unit's operation: why it is float, in words.
pub const FLOAT: &str = "quantize.float";

/// On a unit's operation: the [`ChannelMap`](super::ChannelMap) that earlier layers have applied
/// to its input, beyond what the float model does.
pub const INPUT_MAP: &str = "quantize.input_map";

/// The same for what the unit applies to its own output.
pub const OUTPUT_MAP: &str = "quantize.output_map";

/// On the operation of a unit whose input has a rotation that is folded into the weights: the value of `--rotate` that did it.
pub const ROTATED: &str = "quantize.rotated";

/// On a unit's operation: the permutation from the float model's input and output axes to its own.
pub const LAYOUT: &str = "quantize.layout";

/// On a unit's operation, where its types no longer tell: how each operand is quantized.
pub const OPERANDS: &str = "quantize.operands";

/// On the operation that gives a unit's result, if that is not the unit's own: the unit's name.
pub const RESULT: &str = "quantize.result";

/// On the product of an equalized `x * gate(x)`: the `x` below which it is zero, so that no range need reach further.
pub const FLOOR: &str = "quantize.floor";

/// On the entry function of a module made with `--full-integer`.
pub const FULL_INTEGER: &str = "quantize.full_integer";

/// On a function that was lowered to plain integers for a target: its name.
pub const TARGET: &str = "quantize.target";

/// On an argument of a function with open sizes: its shape in the longest sample.
pub const SAMPLE_SHAPE: &str = "quantize.sample_shape";

/// On the barrier that stands between two layers of an unrolled loop: the loop's name.
pub const BOUNDARY: &str = "quantize.loop";

/// On a loop that was rolled from its layers: their number.
pub const TRIPS: &str = "quantize.trips";

/// On an operation in such a loop: the marks that it has in each layer.
pub const LAYERS: &str = "quantize.layers";

pub const PREFIX: &str = "quantize.";

pub fn is_trip_boundary(op: &Operation) -> bool {
    op.stablehlo() == "optimization_barrier" && op.attribute(BOUNDARY).is_some()
}

const STEP: &str = "quantize.step";

/// What an operation does to a unit's input, along its first operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Smoothing,
    Cast,
    /// Multiplies each row by the scale that it was divided by ahead of its cast.
    Rescale,
    Layout,
    /// Part of a Hadamard transform at run time.
    Rotation,
}

impl Step {
    const NAMES: [(Self, &str); 5] = [
        (Self::Smoothing, "smoothing"),
        (Self::Cast, "cast"),
        (Self::Rescale, "rescale"),
        (Self::Layout, "layout"),
        (Self::Rotation, "rotation"),
    ];

    pub fn of(op: &Operation) -> Option<Self> {
        let name = op.attribute(STEP)?.as_str()?;
        Self::NAMES.iter().find(|(_, known)| *known == name).map(|(step, _)| *step)
    }

    /// Marks the operation that was emitted last.
    pub fn mark(self, builder: &mut Builder) {
        mark_last(builder, STEP, Self::NAMES[self as usize].1);
    }
}

pub fn mark_last(builder: &mut Builder, key: &str, text: &str) {
    if let Some(op) = builder.last_mut() {
        op.set(key, Attribute::string(text));
    }
}

pub fn text<'a>(op: &'a Operation, key: &str) -> Option<&'a str> {
    op.attribute(key)?.as_str()
}
