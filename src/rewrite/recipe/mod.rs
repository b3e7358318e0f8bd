//! Every decision about a model, as plain data.
//!
//! `encode` makes a [`Recipe`], `refine` improves it, and `rewrite` records it in the module. From
//! then on [`SavedRecipe::read`] gives it back, whether the module was made just now or long ago.

mod matrix;
mod saved;

pub use matrix::EncodedMatrix;
pub use saved::{
    GroupScales, Groups, Label, RowScales, SavedRecipe, SavedUnit, StoredActivation, StoredGroups, StoredWeight,
};

use serde::{Deserialize, Serialize};

use crate::ir::{QuantizedType, Value};
use crate::model::units::{Between, ChannelMap, IntegerScope, UnitId, id};
use crate::options::spec::{Setting, WeightSetting};
use crate::solve::{Format, Parameters, Range};

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// By [`EncodedId`]. Empty once a module holds the codes.
    pub weights: Vec<EncodedWeight>,
    /// By [`UnitId`].
    pub decisions: Vec<Decision>,
    /// For the stats ops of the input that no unit reads. `None` drops them.
    pub stray_stats: Option<Format>,
    /// Only under `--full-integer`.
    pub between: Option<BetweenCasts>,
    /// For a target whose graph is fixed: the units of each input that may be smoothed. Nothing may be shifted there,
    /// and no bias corrected.
    pub smoothable: Option<Vec<Vec<UnitId>>>,
    pub notes: Vec<String>,
}

id! {
    /// A weight in one setting. A weight whose uses have different settings is stored once for each.
    EncodedId
}

#[derive(Clone, Debug)]
pub struct EncodedWeight {
    pub id: EncodedId,
    pub setting: WeightSetting,
    /// In program order.
    pub uses: Vec<UnitId>,
    pub matrix: EncodedMatrix,
    /// Some use feeds a logarithm, a root or a divisor, which an offset could take out of its domain.
    pub must_keep_sign: bool,
}

#[derive(Clone, Debug)]
pub enum Decision {
    Quantized(Box<Encoding>),
    /// The input has it quantized already.
    Kept,
    Float(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Setting,
    FixedGraph,
    NoWeight,
    NotFloat,
    Coordinates,
    Empty,
    NonFiniteWeight,
    Unreached,
    Unmeasured,
    NoSamples,
    ReadsState,
    Router,
    DynamicWithoutWeight,
    SmallProbabilities,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Setting => "its setting is float",
            Self::FixedGraph => "the runtime's file holds it only in floats",
            Self::NoWeight => "it has no weight, and its preset is weight-only",
            Self::NotFloat => "its operands are not real floats",
            Self::Coordinates => "it is an outer product, a resize, or arithmetic on positions or angles, and no layer",
            Self::Empty => "its weight is empty",
            Self::NonFiniteWeight => "its weight holds an infinity or a NaN",
            Self::Unreached => "no calibration sample reaches it",
            Self::Unmeasured => "there are no statistics for its input",
            Self::NoSamples => {
                "its function has no samples, and no function with samples uses its weight; give that entry point samples of its own"
            }
            Self::ReadsState => "it multiplies by the carried state, all of which every call would have to round",
            Self::Router => "it routes to experts, where a small error can choose another",
            Self::DynamicWithoutWeight => "it has no weight, so dynamic scales would cost more time than they save",
            Self::SmallProbabilities => "many of attention's probabilities would round to zero",
        }
    }

    /// True if the user could not have expected it.
    pub fn is_surprise(self) -> bool {
        matches!(self, Self::NonFiniteWeight | Self::Unreached | Self::Unmeasured)
    }
}

/// How one unit is quantized.
#[derive(Clone, Debug)]
pub struct Encoding {
    pub setting: Setting,
    pub weight: Option<EncodedId>,
    /// For each operand that is a quantized activation.
    pub casts: [Option<Cast>; 2],
    /// Applied to each activation ahead of its cast. The other operand or the correction makes up for it.
    pub smoothing: [Vec<ChannelMap>; 2],
    /// Applied to the result, before the bias.
    pub correction: Option<ChannelMap>,
}

/// How an activation is quantized.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Cast {
    pub format: Format,
    /// One, or one per index of `axis`. A scale that is computed at run time has none.
    pub ranges: Vec<Range>,
    pub axis: Option<usize>,
}

impl Cast {
    pub fn per_tensor(format: Format, range: Range) -> Self {
        Self { format, ranges: vec![range], axis: None }
    }

    pub fn run_time(format: Format) -> Self {
        Self { format, ranges: Vec::new(), axis: None }
    }

    pub fn is_static(&self) -> bool {
        !self.format.is_run_time()
    }

    /// What covers all its ranges.
    pub fn range(&self) -> Range {
        Range::union(&self.ranges)
    }

    pub fn ty(&self) -> QuantizedType {
        if !self.is_static() {
            return self.format.quantized_type([Parameters::UNIT].into_iter(), None);
        }
        self.format.quantized_type(self.ranges.iter().map(|&range| self.format.parameters(range)), self.axis)
    }
}

/// One cast for each class of tensors that `--full-integer` quantizes.
#[derive(Clone, Debug)]
pub struct BetweenCasts {
    pub tensors: Between,
    /// By class. One without a cast stays float.
    pub casts: Vec<Option<Cast>>,
}

impl BetweenCasts {
    pub fn cast_of(&self, value: Value) -> Option<&Cast> {
        self.casts[self.tensors.classes.of(value)?].as_ref()
    }
}

impl Recipe {
    /// Whether kernels between the units have a say in the cast of this `input` of a unit.
    pub fn shares_cast_of(&self, input: Value) -> bool {
        let tensors = self.between.as_ref().map(|between| &between.tensors);
        tensors.is_some_and(|tensors| tensors.scope == IntegerScope::Everything || tensors.classes.of(input).is_some())
    }

    pub fn is_full_integer(&self) -> bool {
        self.between.as_ref().is_some_and(|between| between.tensors.scope == IntegerScope::Everything)
    }

    pub fn encoding(&self, unit: UnitId) -> Option<&Encoding> {
        self.decisions[unit].encoding()
    }
}

impl Decision {
    pub fn encoding(&self) -> Option<&Encoding> {
        if let Self::Quantized(encoding) = self { Some(encoding) } else { None }
    }

    pub fn encoding_mut(&mut self) -> Option<&mut Encoding> {
        if let Self::Quantized(encoding) = self { Some(encoding) } else { None }
    }
}
