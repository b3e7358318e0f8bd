//! The recipe that a quantized module records, in its types and in its marks.
//!
//! This is the only place that recovers it. Lowering, reports and the search all read the result,
//! so a module that was saved gets the same treatment as one that was just made.

mod codes;
mod grid;
mod groups;
mod version_1;

use std::collections::HashMap;

pub use codes::{RowScales, StoredActivation, StoredGroups, StoredWeight};
use grid::OperandGrid;
pub use groups::{GroupScales, Groups};

use crate::choice::Choice;
use crate::error::Result;
use crate::ir::{Attribute, Index, Operation, QuantizedType, Value};
use crate::model::Constants;
use crate::model::units::{self, ChannelMap, Unit, UnitId, marks};
use crate::options::spec::{Preset, Setting, Spelling};

pub struct SavedRecipe<'a> {
    /// In program order.
    pub units: Vec<SavedUnit<'a>>,
    /// It was made with `--full-integer`.
    pub is_full_integer: bool,
    by_name: HashMap<String, usize>,
    /// By name, the units that a lowering has left no dot or convolution of.
    spelled_out: HashMap<&'a str, SavedUnit<'a>>,
}

pub struct SavedUnit<'a> {
    pub unit: Unit,
    pub op: &'a Operation,
    /// `None` if another tool has quantized the module.
    pub label: Option<Label>,
    /// Left and right; a gather has only its table.
    pub operands: Vec<SavedOperand<'a>>,
    /// The value that stands for the float unit's result: the operation's own, or a later one.
    pub result: Value,
    /// What earlier layers have applied to the input, beyond what the float model does.
    pub input_map: Option<ChannelMap>,
    /// The same for what the unit applies to its own output.
    pub output_map: Option<ChannelMap>,
    /// The permutations from the float model's input and output axes to its own.
    pub layout: Option<[Vec<usize>; 2]>,
}

pub struct SavedOperand<'a> {
    pub grid: OperandGrid,
    /// The type that it has, or had before it was dequantized and moved.
    pub quantized: Option<&'a QuantizedType>,
    pub weight: Option<StoredWeight>,
    pub groups: Option<StoredGroups>,
    pub activation: Option<StoredActivation>,
}

impl SavedOperand<'_> {
    /// The quantized constant behind it, in groups or not.
    pub fn codes(&self) -> Option<&StoredWeight> {
        self.groups.as_ref().map(|groups| &groups.weight).or(self.weight.as_ref())
    }
}

/// What was decided for a unit.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(untagged)]
pub enum Label {
    Quantized { preset: Preset, description: String },
    Float { reason: String },
}

impl<'a> SavedRecipe<'a> {
    pub fn read(constants: &Constants<'a>) -> Result<Self> {
        let index = constants.index;
        let mut results = HashMap::new();
        for op in index.function.operations() {
            if let (Some(name), &[result]) = (marks::text(op, marks::RESULT), &op.results[..]) {
                results.insert(name, result);
            }
        }
        let (mut units, mut by_name) = (Vec::new(), HashMap::new());
        for unit in units::find_in(constants)? {
            let Some(op) = index.definition(unit.result) else { continue };
            // A name that was only counted out here says nothing about the float model.
            if marks::text(op, marks::NAME) == Some(&unit.name) {
                by_name.insert(unit.name.clone(), units.len());
            }
            let result = results.get(unit.name.as_str()).copied().unwrap_or(unit.result);
            units.push(SavedUnit::read(index, unit, op, result));
        }
        let mut spelled_out = HashMap::new();
        for op in index.function.operations().into_iter().filter(|op| op.stablehlo() == "optimization_barrier") {
            let Some((&name, &result)) = marks::text(op, marks::NAME).and_then(|name| results.get_key_value(name))
            else {
                continue;
            };
            if op.operands.len() == 1 {
                let unit = Unit::spelled_out(UnitId::next_in(&units), name, index, op);
                spelled_out.insert(name, SavedUnit::read(index, unit, op, result));
            }
        }
        let is_full_integer = index.function.attributes.get(marks::FULL_INTEGER).is_some();
        Ok(Self { units, by_name, spelled_out, is_full_integer })
    }

    /// The twin of a unit of the float model. A loop that was quantized whole serves all its layers.
    pub fn twin_of(&self, float: &Unit) -> Option<&SavedUnit<'a>> {
        if let Some(twin) = self.spelled_out.get(float.name.as_str()) {
            return Some(twin);
        }
        let position = self.by_name.get(&float.name).or_else(|| self.by_name.get(float.operation_name()))?;
        Some(&self.units[*position])
    }
}

impl<'a> SavedUnit<'a> {
    fn read(index: &Index<'a>, unit: Unit, op: &'a Operation, result: Value) -> Self {
        let mut operands = Vec::new();
        for (side, operand) in unit.operands.iter().enumerate() {
            let quantized = codes::quantized_origin(index, operand.value);
            let activation = StoredActivation::behind(index, operand.value);
            let grid_of_types = || match &activation {
                Some(cast) if cast.row_scales.is_some() => OperandGrid::dynamic(&cast.ty),
                _ if let Some(kind) = codes::block_type_behind(index, operand.value) => OperandGrid::of_blocks(kind),
                _ => OperandGrid::of(quantized, &operand.ty),
            };
            operands.push(SavedOperand {
                grid: OperandGrid::recorded(op, side).unwrap_or_else(grid_of_types),
                quantized,
                weight: StoredWeight::behind(index, operand.value),
                groups: StoredGroups::behind(index, op, operand.value),
                activation,
            });
        }
        let map = |key| ChannelMap::from_attribute(op.attribute(key)?);
        Self {
            op,
            label: Label::read(op),
            operands,
            result,
            input_map: map(marks::INPUT_MAP),
            output_map: map(marks::OUTPUT_MAP),
            layout: read_layout(op),
            unit,
        }
    }

    pub fn preset(&self) -> Option<Preset> {
        if let Some(Label::Quantized { preset, .. }) = self.label { Some(preset) } else { None }
    }

    /// What the spec or `--tune` has chosen.
    pub fn spelling(&self) -> Option<Spelling> {
        Spelling::from_name(marks::text(self.op, marks::SPELLING)?)
    }

    /// Records the name and the grids on `op`, which is about to lose the types that tell them.
    pub fn record_on(&self, op: &mut Operation) {
        op.set(marks::NAME, Attribute::string(&self.unit.name));
        let grids = self.operands.iter().map(|operand| operand.grid.to_attribute());
        op.set(marks::OPERANDS, Attribute::Array(grids.collect()));
    }
}

fn read_layout(op: &Operation) -> Option<[Vec<usize>; 2]> {
    let axes = op.attribute(marks::LAYOUT)?.as_axes()?;
    let (input, output) = axes.split_at(axes.len() / 2);
    let is_permutation = |axes: &[usize]| (0..axes.len()).all(|axis| axes.contains(&axis));
    (is_permutation(input) && is_permutation(output)).then(|| [input.to_vec(), output.to_vec()])
}

impl Label {
    pub fn of(setting: &Setting) -> Self {
        Self::Quantized { preset: setting.preset(), description: setting.describe() }
    }

    pub fn record_on(&self, op: &mut Operation) {
        op.remove(marks::BITS);
        op.remove(marks::PRESET);
        op.remove(marks::FLOAT);
        op.remove(marks::SPELLING);
        match self {
            Self::Quantized { preset, description } => {
                let (weights, activations) = preset.bits();
                let bits: Vec<_> = weights.into_iter().chain(activations).map(usize::from).collect();
                op.set(marks::SETTING, Attribute::string(description));
                op.set(marks::BITS, Attribute::axis_list(&bits));
                if *preset != Preset::from_bits(weights, activations) {
                    op.set(marks::PRESET, Attribute::string(preset.name()));
                }
            }
            Self::Float { reason } => {
                op.set(marks::SETTING, Attribute::string(&format!("float: {reason}")));
                op.set(marks::FLOAT, Attribute::string(reason));
            }
        }
    }

    fn read(op: &Operation) -> Option<Self> {
        if let Some(reason) = marks::text(op, marks::FLOAT) {
            return Some(Self::Float { reason: reason.to_owned() });
        }
        let description = marks::text(op, marks::SETTING)?;
        let Some(bits) = op.attribute(marks::BITS).and_then(Attribute::as_axes) else {
            return version_1::label(description);
        };
        let width = |position: usize| u8::try_from(*bits.get(position)?).ok();
        let named = marks::text(op, marks::PRESET).and_then(Preset::from_name);
        Some(Self::Quantized {
            preset: named.unwrap_or(Preset::from_bits(width(0), width(1))),
            description: description.to_owned(),
        })
    }
}
