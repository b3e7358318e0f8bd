//! Turns StableHLO operations into VHLO ones, the other way round from `vhlo`.

use super::Flavor::Portable;
use super::buffer::Buffer;
use super::tables::Tables;
use crate::bytecode::hlo::{ALGORITHM_FIELDS, CONVOLUTION};
use crate::bytecode::vhlo::record_of;
use crate::known;
use quantize_ir::{Attribute, Attributes, ConvolutionDimensions, Element, Operation, Scalar, Tensor, Type, Values};

/// Old enough for the consumers of the last years, and new enough for every kind of location.
pub const PRODUCER: &str = "StableHLO_v1.10.0";

/// The operations that are in their second version in that release. The others are in their first.
const SECOND_VERSIONS: &str = "all_gather all_reduce all_to_all cbrt cosine dot_general dynamic_conv dynamic_gather
    exponential exponential_minus_one gather log log_plus_one logistic rsqrt scatter sine sqrt tan tanh";

/// Those that came later.
const NEWER: &str = "async_done async_start collective_reduce exp2 fma log2";

/// The name, the attributes that are not the operation's own, and the number of its properties.
type Versioned<'a> = (String, Vec<(&'a str, &'a Attribute)>, Option<usize>);

impl Tables {
    pub fn versioned<'a>(&mut self, op: &'a Operation, values: &Values) -> Option<Versioned<'a>> {
        let name = versioned_name(op)?;
        let layout = known::layouts_of(&name).first()?;
        let record = record_of(&op.name).map(|(name, _)| name);
        let spread = spread_fields(op, record)?;

        let mut properties = Buffer::default();
        for name in layout.properties.iter().map(|property| property.name) {
            let given = spread.get(name).or(op.attribute(name));
            properties.index(match name {
                "result_accuracy" if given.is_none() => self.default_accuracy(),
                "api_version" => self.api_version(given)?,
                _ => self.attribute(&given.map(respelled).or_else(|| default_of(name, op, values))?, Portable)?,
            });
        }
        let is_own = |name: &str| {
            record == Some(name) || name == "algorithm" || layout.properties.iter().any(|own| own.name == name)
        };
        let others = op.properties.iter().chain(op.attributes.iter()).filter(|(name, _)| !is_own(name));
        Some((name, others.collect(), (!layout.properties.is_empty()).then(|| self.add_properties(properties))))
    }

    /// No tolerances, and the default mode.
    fn default_accuracy(&mut self) -> usize {
        let (mut mode, mut accuracy) = (Buffer::with_code(19), Buffer::with_code(20));
        mode.index(0);
        accuracy.signed(0).signed(0).signed(0).index(self.add_attribute(Portable.encoding(mode)));
        self.add_attribute(Portable.encoding(accuracy))
    }

    fn api_version(&mut self, given: Option<&Attribute>) -> Option<usize> {
        let mut data = Buffer::with_code(5);
        data.unsigned(given.map_or(Some(1), Attribute::as_integer)?.try_into().ok()?);
        Some(self.add_attribute(Portable.encoding(data)))
    }
}

fn versioned_name(op: &Operation) -> Option<String> {
    let is_among = |names: &str, name: &str| names.split_whitespace().any(|listed| listed == name);
    let name = match op.name.split_once('.')? {
        ("stablehlo", "composite") if !op.regions.is_empty() => return None,
        ("stablehlo", name) if !is_among(NEWER, name) => name,
        ("func", name @ ("func" | "call" | "return")) => name,
        _ => return None,
    };
    Some(format!("vhlo.{name}_v{}", if is_among(SECOND_VERSIONS, name) { 2 } else { 1 }))
}

/// The fields of the structured attributes, each of which VHLO has as a property.
fn spread_fields(op: &Operation, record: Option<&str>) -> Option<Attributes> {
    let mut spread = match op.attribute("algorithm") {
        Some(algorithm) => algorithm.as_fields()?.clone(),
        None => Attributes::default(),
    };
    let fields = match record.map(|name| op.attribute(name)) {
        None => return Some(spread),
        Some(Some(Attribute::ConvolutionDimensions(_, dimensions))) => convolution_fields(dimensions),
        Some(attribute) => attribute?.as_fields()?.clone(),
    };
    for (name, value) in fields.iter() {
        spread.set(name, value.as_integers().map_or_else(|| value.clone(), Attribute::i64_array));
    }
    Some(spread)
}

fn convolution_fields(axes: &ConvolutionDimensions) -> Attributes {
    let roles = [
        (axes.input_batch, axes.input_feature, &axes.input_spatial),
        (axes.kernel_input, axes.kernel_output, &axes.kernel_spatial),
        (axes.output_batch, axes.output_feature, &axes.output_spatial),
    ];
    let values = roles.into_iter().flat_map(|(first, second, spatial)| {
        [Attribute::i64(first as i64), Attribute::i64(second as i64), Attribute::axes(spatial)]
    });
    CONVOLUTION.fields.split_whitespace().zip(values).collect()
}

/// Lists are tensors, and symbols are strings.
fn respelled(value: &Attribute) -> Attribute {
    match value {
        Attribute::DenseArray(list) => list.clone().into(),
        Attribute::Symbol(name) => Attribute::string(name),
        Attribute::Array(items) => Attribute::Array(items.iter().map(respelled).collect()),
        _ => value.clone(),
    }
}

/// What an absent attribute stands for.
fn default_of(name: &str, op: &Operation, values: &Values) -> Option<Attribute> {
    let window = |scalar: Scalar, inner: &[usize], number: f64| {
        let rank = values[*op.operands.first()?].rank()?;
        let is_convolution = matches!(op.stablehlo(), "convolution" | "dynamic_conv");
        let shape = [&[if is_convolution { rank.checked_sub(2)? } else { rank }], inner].concat();
        Some(Tensor::from_numbers(scalar, &shape, vec![number; shape.iter().product()]).into())
    };
    Some(match name {
        "window_strides" | "window_dilations" | "base_dilations" | "lhs_dilation" | "rhs_dilation" => {
            window(Scalar::I64, &[], 1.0)?
        }
        "padding" => window(Scalar::I64, &[2], 0.0)?,
        "window_reversal" => window(Scalar::Bool, &[], 0.0)?,
        "has_side_effect" | "indices_are_sorted" | "is_stable" | "lower" | "unique_indices" => Attribute::Bool(false),
        "dimension" if op.stablehlo() == "sort" => Attribute::i64(-1),
        "index_vector_dim" | "version" => Attribute::i64(0),
        "compare_type" => Attribute::stablehlo_enum("comparison_type", "NOTYPE"),
        "backend_config" | "sym_visibility" => Attribute::string(""),
        "composite_attributes" => Attribute::Dictionary(Attributes::default()),
        "arg_attrs" | "res_attrs" | "precision_config" | "called_computations" => Attribute::Array(Vec::new()),
        "operand_layouts" | "result_layouts" | "output_operand_aliases" => Attribute::Array(Vec::new()),
        _ if ALGORITHM_FIELDS.split_whitespace().any(|field| field == name) => {
            Attribute::Type(Type::Element(Element::Opaque("none".into())))
        }
        _ if ["_dims", "_dimensions", "_map"].iter().any(|list| name.ends_with(list)) => {
            Tensor::zeros(Scalar::I64, &[0]).into()
        }
        _ => return None,
    })
}
