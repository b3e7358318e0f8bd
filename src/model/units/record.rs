//! What a unit's operation records about its weight, in the attribute [`marks::RECIPE`].

use super::{Origin, marks};
use crate::choice::Choice;
use crate::error::Result;
use crate::ir::{Attribute, Attributes, BlockType, FloatKind, Operation};
use crate::solve::{Format, ScaleKind, Sharing};

/// It grows with any change that an older reader would misread or refuse, such as a new format.
const VERSION: i64 = 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WeightRecord {
    /// `None` while the weight is float.
    pub stored: Option<MatrixFormat>,
    /// Known if the model came with a checkpoint.
    pub origin: Option<Origin>,
    /// In the order in which they were applied.
    pub transforms: Vec<Transform>,
}

/// The format of a weight, which has a row for each summed index and a column for each channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixFormat {
    pub format: Format,
    pub rows: usize,
    pub channels: usize,
}

/// A reason why a weight's codes are not simply the nearest to the checkpoint's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Transform {
    /// Its channels are multiplied by the factors that followed the unit, such as a batch norm's.
    FoldedScale,
    Rotation,
    Equalization,
    /// Its rows are divided by the factors that its input is multiplied by.
    Smoothing,
    Gptq,
    /// Its channels are multiplied by the factors that smooth the next unit's input.
    AbsorbedSmoothing,
}

impl WeightRecord {
    /// An operation without the attribute has the empty record.
    pub fn of(op: &Operation) -> Result<Self> {
        let version = op.optional(marks::RECIPE, |record| record.as_fields()?.get("version")?.as_integer())?;
        if let Some(version) = version.filter(|&version| version > VERSION) {
            let problem =
                format!("has version {version} of `{}`, and this program reads up to {VERSION}", marks::RECIPE);
            return Err(op.error(problem).help("a newer quantize has written the module; update this one"));
        }
        Ok(op.optional(marks::RECIPE, Self::from_attribute)?.unwrap_or_default())
    }

    /// `op` must be a unit that has been found, since that checks its record.
    pub fn edit(op: &mut Operation, change: impl FnOnce(&mut Self)) {
        let mut record = Self::of(op).unwrap_or_default();
        change(&mut record);
        op.set(marks::RECIPE, record.to_attribute());
    }

    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        let fields = attribute.as_fields()?;
        let mut record = Self::default();
        if fields.get("element").is_some() {
            record.stored = Some(MatrixFormat::from_fields(fields)?);
        }
        if let Some(origin) = fields.get("origin") {
            record.origin = Some(Origin::from_attribute(origin)?);
        }
        if let Some(Attribute::Array(names)) = fields.get("transforms") {
            record.transforms = names.iter().map(|name| Transform::from_name(name.as_str()?)).collect::<Option<_>>()?;
        }
        Some(record)
    }

    fn to_attribute(&self) -> Attribute {
        let mut fields = self.stored.map_or(Vec::new(), MatrixFormat::to_fields);
        fields.push(("version", Attribute::i64(VERSION)));
        fields.extend(self.origin.as_ref().map(|origin| ("origin", origin.to_attribute())));
        if !self.transforms.is_empty() {
            let names = self.transforms.iter().map(|transform| Attribute::string(transform.name()));
            fields.push(("transforms", Attribute::Array(names.collect())));
        }
        // MLIR's own tools sort a dictionary, and the bytes must not depend on a trip through them.
        fields.sort_by_key(|(name, _)| *name);
        Attribute::Dictionary(fields.into_iter().collect())
    }
}

impl Transform {
    pub fn record_on(self, op: &mut Operation) {
        WeightRecord::edit(op, |record| record.transforms.push(self));
    }
}

impl MatrixFormat {
    /// In a rolled loop whose layers have different records, that of the first.
    pub fn recorded_on(op: &Operation) -> Option<Self> {
        let record = match (op.attribute(marks::RECIPE), op.attribute(marks::LAYERS)) {
            (None, Some(Attribute::Array(layers))) => layers.first()?.as_fields()?.get(marks::RECIPE),
            (record, _) => record,
        };
        Self::from_fields(record?.as_fields()?)
    }

    /// The last group may be shorter.
    pub fn rows_per_group(self) -> usize {
        if let Sharing::Group(size) = self.format.sharing { size.min(self.rows) } else { self.rows }
    }

    pub fn groups(self) -> usize {
        self.rows.div_ceil(self.rows_per_group())
    }

    fn to_fields(self) -> Vec<(&'static str, Attribute)> {
        let Format { element, sharing, scale } = self.format;
        let name = element.float.map_or(format!("i{}", element.bits), |kind| kind.name().to_owned());
        let mut fields =
            vec![("element", Attribute::string(&name)), ("shape", Attribute::axis_list(&[self.rows, self.channels]))];
        if !element.symmetric {
            fields.push(("zero_points", Attribute::Bool(true)));
        }
        match sharing {
            Sharing::Tensor => fields.push(("per_tensor", Attribute::Bool(true))),
            Sharing::Group(size) => fields.push(("group_size", Attribute::i64(size.try_into().unwrap_or(i64::MAX)))),
            Sharing::Channel => {}
        }
        match scale {
            ScaleKind::Fraction { bits } => fields.push(("scale_bits", Attribute::i64(bits.into()))),
            ScaleKind::Float(kind) => fields.push(("scale_type", Attribute::string(kind.name()))),
            ScaleKind::Blocks(kind) => fields.push(("block_type", Attribute::string(kind.name()))),
            ScaleKind::Solved | ScaleKind::Calibrated | ScaleKind::RunTime => {}
        }
        fields
    }

    fn from_fields(fields: &Attributes) -> Option<Self> {
        let width = |bits: i64| u8::try_from(bits).ok().filter(|bits| (2..=8).contains(bits));
        let small_float = |name: &str| FloatKind::from_name(name).filter(|kind| kind.bits() <= 8);
        let sharing = match fields.get("group_size") {
            Some(size) => Sharing::Group(usize::try_from(size.as_integer()?).ok().filter(|&size| size > 0)?),
            None if fields.get("per_tensor").is_some() => Sharing::Tensor,
            None => Sharing::Channel,
        };
        let (element, symmetric) = (fields.get("element")?.as_str()?, fields.get("zero_points").is_none());
        let mut format = match element.strip_prefix('i') {
            Some(bits) => Format::weight(width(bits.parse().ok()?)?, symmetric, sharing),
            None => Format::weight(8, true, sharing).in_floats(small_float(element)?),
        };
        if let Some(bits) = fields.get("scale_bits") {
            format.scale = ScaleKind::Fraction { bits: width(bits.as_integer()?)? };
        }
        if let Some(name) = fields.get("scale_type") {
            format.scale = ScaleKind::Float(FloatKind::from_name(name.as_str()?).filter(|kind| kind.bits() <= 16)?);
        }
        if let Some(name) = fields.get("block_type") {
            format = Format::in_blocks(BlockType::from_name(name.as_str()?)?);
        }
        let [rows, channels] = fields.axes("shape")?.try_into().ok()?;
        (rows.checked_mul(channels)? > 0).then_some(Self { format, rows, channels })
    }
}
