//! The attributes of StableHLO and its relatives: MHLO, CHLO and VHLO.

use super::bytes::{Bytes, damaged};
use super::tables::{Tables, unknown_code};
use quantize_base::error::Result;
use quantize_ir::{Attribute, Attributes, ConvolutionDimensions, FloatKind, Scalar};

/// A structured attribute whose fields are integers. Those that end in `s` or `map` are lists.
pub struct Record {
    pub name: &'static str,
    /// In the order of their encoding.
    pub fields: &'static str,
}

pub const DOT: Record = Record {
    name: "dot",
    fields: "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions rhs_contracting_dimensions",
};
pub const GATHER: Record = Record {
    name: "gather",
    fields: "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map index_vector_dim",
};
pub const SCATTER: Record = Record {
    name: "scatter",
    fields: "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims
        scatter_dims_to_operand_dims index_vector_dim",
};
pub const CONVOLUTION: Record = Record {
    name: "conv",
    fields: "input_batch_dimension input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension
        kernel_output_feature_dimension kernel_spatial_dimensions output_batch_dimension output_feature_dimension
        output_spatial_dimensions",
};
const CHANNEL: Record = Record { name: "channel_handle", fields: "handle type" };
const ALIAS: Record =
    Record { name: "output_operand_alias", fields: "output_tuple_indices operand_index operand_tuple_indices" };
const SPARSITY: Record =
    Record { name: "tensor_sparsity_config", fields: "num_non_zero block_size dimension stride idx" };
pub const ALGORITHM_FIELDS: &str = "lhs_precision_type rhs_precision_type accumulation_type lhs_component_count
    rhs_component_count num_primitive_operations allow_imprecise_accumulation";

/// Each enum's codes in StableHLO and in VHLO, its name, and its cases in the order of their values.
pub const ENUMS: [(u64, u64, &str, &str); 7] = [
    (2, 3, "comparison_direction", "EQ NE GE GT LE LT"),
    (3, 4, "comparison_type", "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED"),
    (6, 7, "fft_type", "FFT IFFT RFFT IRFFT"),
    (8, 11, "precision", "DEFAULT HIGH HIGHEST"),
    (9, 12, "rng_algorithm", "DEFAULT THREE_FRY PHILOX"),
    (10, 13, "rng_distribution", "- UNIFORM NORMAL"),
    (12, 16, "transpose", "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"),
];

impl Record {
    fn read(&self, dialect: &str, bytes: &mut Bytes) -> Result<Attribute> {
        let number = |bytes: &mut Bytes| bytes.signed().map(Attribute::i64);
        let mut fields = Attributes::default();
        for field in self.fields.split_whitespace() {
            let is_list = field.ends_with('s') || field.ends_with("map");
            fields.set(field, if is_list { Attribute::Array(bytes.list(number)?) } else { number(bytes)? });
        }
        self.with(dialect, &fields)
    }

    /// The attribute that holds these fields.
    pub fn with(&self, dialect: &str, fields: &Attributes) -> Result<Attribute> {
        if self.name == CONVOLUTION.name {
            let dimensions = convolution_dimensions(fields).ok_or_else(|| damaged("a convolution's axes are wrong"))?;
            return Ok(Attribute::ConvolutionDimensions(dialect.to_owned(), Box::new(dimensions)));
        }
        let is_written = |value: &Attribute| self.name == ALIAS.name || *value != Attribute::Array(Vec::new());
        let written = fields.iter().filter(|(_, value)| is_written(value)).map(|(name, value)| (name, value.clone()));
        Ok(Attribute::Record(format!("{dialect}.{}", self.name), written.collect()))
    }
}

fn convolution_dimensions(fields: &Attributes) -> Option<ConvolutionDimensions> {
    let axes = |value: &Attribute| value.as_axes().or_else(|| Some(vec![value.as_integer()?.try_into().ok()?]));
    let lists: Vec<_> = fields.iter().map(|(_, value)| axes(value)).collect::<Option<_>>()?;
    let [input, kernel, output] = lists.as_chunks::<3>().0 else { return None };
    ConvolutionDimensions::from_roles([input, kernel, output].map(|roles| roles.concat()))
}

fn block_scaling(bytes: &mut Bytes) -> Result<Attribute> {
    let number = |bytes: &mut Bytes| bytes.signed().map(Attribute::i64);
    let mut fields = Attributes::default();
    fields.set("scale_idx", number(bytes)?);
    let has_zero_points = bytes.byte()? != 0;
    if has_zero_points {
        fields.set("zero_idx", number(bytes)?);
    }
    for name in ["strides", "steps", "block_sizes"] {
        let list = bytes.list(number)?;
        if !list.is_empty() {
            fields.set(name, Attribute::Array(list));
        }
    }
    Ok(Attribute::Record("stablehlo.tensor_block_scaling_config".into(), fields))
}

fn case_of(cases: &'static str, bytes: &mut Bytes) -> Result<&'static str> {
    cases.split(' ').nth(bytes.index()?).ok_or_else(|| damaged("an enum has no such case"))
}

impl Tables<'_> {
    pub(super) fn hlo_attribute(&mut self, dialect: &str, code: u64, bytes: &mut Bytes) -> Result<Attribute> {
        // CHLO has only the two comparison enums in common with the others.
        let code = match (dialect, code) {
            ("chlo", 0 | 1) => code + 2,
            ("chlo", _) | ("mhlo", 13..) => return Err(unknown_code(dialect, code)),
            _ => code,
        };
        if let Some((_, _, kind, cases)) = ENUMS.iter().find(|found| found.0 == code) {
            return Ok(Attribute::Enum {
                dialect: dialect.into(),
                kind: (*kind).into(),
                case: case_of(cases, bytes)?.into(),
            });
        }
        match code {
            1 => CHANNEL.read(dialect, bytes),
            4 => CONVOLUTION.read(dialect, bytes),
            5 => DOT.read(dialect, bytes),
            7 => GATHER.read(dialect, bytes),
            11 => SCATTER.read(dialect, bytes),
            13 => {
                let bounds = bytes.list(|bytes| {
                    Ok(u64::try_from(bytes.signed()?).map_or("?".to_owned(), |bound| bound.to_string()))
                })?;
                Ok(Attribute::Opaque(format!("#stablehlo.bounds<{}>", bounds.join(", ")).into()))
            }
            14 => ALIAS.read(dialect, bytes),
            15 => {
                let mut values = (0..3).map(|_| self.ty(bytes).map(Attribute::Type)).collect::<Result<Vec<_>>>()?;
                values.extend([bytes.signed()?, bytes.signed()?, bytes.signed()?].map(Attribute::i64));
                values.push(Attribute::Bool(bytes.byte()? != 0));
                Ok(Attribute::Record(
                    "stablehlo.dot_algorithm".into(),
                    ALGORITHM_FIELDS.split_whitespace().zip(values).collect(),
                ))
            }
            16 => Ok(Attribute::Opaque(
                format!("#stablehlo.result_accuracy_mode<{}>", case_of("DEFAULT HIGHEST TOLERANCE", bytes)?).into(),
            )),
            17 => {
                let mut tolerance =
                    || bytes.signed().map(|bits| Attribute::Float(bits.cast_unsigned(), FloatKind::F64));
                let fields = [
                    ("atol", tolerance()?),
                    ("rtol", tolerance()?),
                    ("ulps", Attribute::i64(bytes.signed()?)),
                    ("mode", self.attribute(bytes)?),
                ];
                let is_set = |(_, value): &(&str, Attribute)| {
                    !matches!(value, Attribute::Float(0, _) | Attribute::Integer(0, _))
                };
                Ok(Attribute::Record("stablehlo.result_accuracy".into(), fields.into_iter().filter(is_set).collect()))
            }
            23 => block_scaling(bytes),
            24 => self.for_both_operands("stablehlo.block_scaling_config", bytes),
            25 => SPARSITY.read(dialect, bytes),
            26 => self.for_both_operands("stablehlo.sparsity_config", bytes),
            _ => Err(unknown_code(dialect, code)),
        }
    }

    /// A record that may have a field for each operand of a dot.
    fn for_both_operands(&mut self, name: &str, bytes: &mut Bytes) -> Result<Attribute> {
        let mut fields = Attributes::default();
        for side in ["lhs", "rhs"] {
            if let Some(value) = self.optional_attribute(bytes)? {
                fields.set(side, value);
            }
        }
        Ok(Attribute::Record(name.into(), fields))
    }

    /// VHLO has its own copy of each builtin and StableHLO attribute. This gives the original.
    pub(super) fn vhlo_attribute(&mut self, code: u64, bytes: &mut Bytes) -> Result<Attribute> {
        let original = match code {
            1 => return self.array(bytes),
            2 => return Ok(Attribute::Bool(bytes.unsigned()? != 0)),
            5 => return Ok(Attribute::Integer(bytes.unsigned()?.cast_signed(), Scalar::I32)),
            6 => return self.dictionary(bytes),
            8 | 9 => return self.number(bytes),
            14 => return Ok(Attribute::String(self.string(bytes)?.into())),
            15 => return self.dense(bytes),
            17 => return self.ty(bytes).map(Attribute::Type),
            10 => 14,
            18 => 13,
            19 => 16,
            20 => 17,
            _ => ENUMS.iter().find(|found| found.1 == code).ok_or_else(|| unknown_code("vhlo", code))?.0,
        };
        self.hlo_attribute("stablehlo", original, bytes)
    }
}
