//! Typed views of the operations that can be quantized.

use serde::{Deserialize, Serialize};

use super::{Attribute, Attributes, Operation, Tensor, Values};
use quantize_base::error::Result;

/// The axes in a record's field; an absent field is empty.
fn record<const N: usize>(name: &str, lists: [(&str, &[usize]); N]) -> (String, Attributes) {
    let present = lists.into_iter().filter(|(_, axes)| !axes.is_empty());
    (name.to_owned(), present.map(|(field, axes)| (field, Attribute::axis_list(axes))).collect())
}

/// The roles of a dot's axes. Each pair holds the left operand's, then the right one's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DotDimensions {
    pub batching: [Vec<usize>; 2],
    pub contracting: [Vec<usize>; 2],
}

impl DotDimensions {
    /// Reads a `dot_general`, or the axes that a `dot` implies.
    pub fn of(op: &Operation, values: &Values) -> Result<Self> {
        Self::with_left_rank(op, op.operands.first().and_then(|&lhs| values[lhs].rank()).unwrap_or(2))
    }

    pub fn with_left_rank(op: &Operation, rank: usize) -> Result<Self> {
        if op.stablehlo() == "dot" {
            return Ok(Self { contracting: [vec![rank.saturating_sub(1)], vec![0]], ..Self::default() });
        }
        op.required("dot_dimension_numbers", Self::from_attribute)
    }

    pub fn from_attribute(attribute: &Attribute) -> Option<Self> {
        let axes = |name| attribute.as_fields()?.axes(name);
        Some(Self {
            batching: [axes("lhs_batching_dimensions")?, axes("rhs_batching_dimensions")?],
            contracting: [axes("lhs_contracting_dimensions")?, axes("rhs_contracting_dimensions")?],
        })
    }

    /// The value of `dot_dimension_numbers`.
    pub fn to_attribute(&self) -> Attribute {
        let (name, fields) = record(
            "stablehlo.dot",
            [
                ("lhs_batching_dimensions", &self.batching[0]),
                ("rhs_batching_dimensions", &self.batching[1]),
                ("lhs_contracting_dimensions", &self.contracting[0]),
                ("rhs_contracting_dimensions", &self.contracting[1]),
            ],
        );
        Attribute::Record(name, fields)
    }

    /// The axes of operand `side` that are neither batched nor contracted. The result has the
    /// batch axes, then the left operand's free axes, then the right one's.
    pub fn free(&self, side: usize, rank: usize) -> Vec<usize> {
        (0..rank).filter(|axis| !self.batching[side].contains(axis) && !self.contracting[side].contains(axis)).collect()
    }
}

/// The roles of a convolution's axes.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ConvolutionDimensions {
    pub input_batch: usize,
    pub input_feature: usize,
    pub input_spatial: Vec<usize>,
    pub kernel_input: usize,
    pub kernel_output: usize,
    pub kernel_spatial: Vec<usize>,
    pub output_batch: usize,
    pub output_feature: usize,
    pub output_spatial: Vec<usize>,
}

impl ConvolutionDimensions {
    /// NHWC data and an HWIO kernel, with any number of spatial axes.
    pub fn channels_last(spatial: usize) -> Self {
        Self {
            input_batch: 0,
            input_feature: spatial + 1,
            input_spatial: (1..=spatial).collect(),
            kernel_input: spatial,
            kernel_output: spatial + 1,
            kernel_spatial: (0..spatial).collect(),
            output_batch: 0,
            output_feature: spatial + 1,
            output_spatial: (1..=spatial).collect(),
        }
    }

    /// From the axes of the input, the kernel and the result: the two lettered ones in the order of
    /// this type's fields, then the spatial ones. Each must name every axis once.
    pub fn from_roles([input, kernel, output]: [Vec<usize>; 3]) -> Option<Self> {
        let rank = input.len().max(2);
        let is_permutation = |axes: &Vec<usize>| axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
        [&input, &kernel, &output].into_iter().all(is_permutation).then(|| Self {
            input_batch: input[0],
            input_feature: input[1],
            input_spatial: input[2..].to_vec(),
            kernel_input: kernel[0],
            kernel_output: kernel[1],
            kernel_spatial: kernel[2..].to_vec(),
            output_batch: output[0],
            output_feature: output[1],
            output_spatial: output[2..].to_vec(),
        })
    }

    /// The permutations that bring the input, the kernel and the result to channels-last order.
    pub fn to_channels_last(&self) -> [Vec<usize>; 3] {
        [
            [&[self.input_batch], &self.input_spatial[..], &[self.input_feature]].concat(),
            [&self.kernel_spatial[..], &[self.kernel_input, self.kernel_output]].concat(),
            [&[self.output_batch], &self.output_spatial[..], &[self.output_feature]].concat(),
        ]
    }

    /// The value of `dimension_numbers`.
    pub fn to_attribute(&self) -> Attribute {
        Attribute::ConvolutionDimensions("stablehlo".into(), Box::new(self.clone()))
    }
}

/// A convolution's attributes, with defaults filled in. Lists have one entry per spatial axis.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Convolution {
    pub dimensions: ConvolutionDimensions,
    pub strides: Vec<usize>,
    pub padding: Vec<[i64; 2]>,
    pub input_dilation: Vec<usize>,
    pub kernel_dilation: Vec<usize>,
    pub reversed: Vec<bool>,
    pub feature_groups: usize,
    pub batch_groups: usize,
}

impl Convolution {
    /// Stride one, no padding, no dilation, one group.
    pub fn plain(dimensions: ConvolutionDimensions) -> Self {
        let spatial = dimensions.input_spatial.len();
        Self {
            dimensions,
            strides: vec![1; spatial],
            padding: vec![[0, 0]; spatial],
            input_dilation: vec![1; spatial],
            kernel_dilation: vec![1; spatial],
            reversed: vec![false; spatial],
            feature_groups: 1,
            batch_groups: 1,
        }
    }

    pub fn of(op: &Operation) -> Result<Self> {
        let plain = Self::plain(op.required("dimension_numbers", |attribute| match attribute {
            Attribute::ConvolutionDimensions(_, dimensions) => Some((**dimensions).clone()),
            _ => None,
        })?);
        let spatial = plain.strides.len();
        let positive = |name| {
            let read = |list: &Attribute| list.as_axes().filter(|list| list.len() == spatial && !list.contains(&0));
            Ok(op.optional(name, read)?.unwrap_or(vec![1; spatial]))
        };
        let list = |name, length| op.optional(name, |list| list.as_integers().filter(|list| list.len() == length));
        let groups =
            |name| op.optional(name, |count| usize::try_from(count.as_integer()?).ok().filter(|&count| count > 0));
        Ok(Self {
            strides: positive("window_strides")?,
            input_dilation: positive("lhs_dilation")?,
            kernel_dilation: positive("rhs_dilation")?,
            padding: list("padding", 2 * spatial)?.map_or(plain.padding, |ends| ends.as_chunks().0.to_vec()),
            reversed: list("window_reversal", spatial)?
                .map_or(plain.reversed, |flags| flags.iter().map(|&flag| flag != 0).collect()),
            feature_groups: groups("feature_group_count")?.unwrap_or(1),
            batch_groups: groups("batch_group_count")?.unwrap_or(1),
            dimensions: plain.dimensions,
        })
    }

    /// Stores the attributes on `op`, leaving out those that have their default.
    pub fn write_to(&self, op: &mut Operation) {
        let plain = Self::plain(self.dimensions.clone());
        let spatial = self.strides.len();
        let reversed =
            Tensor::from_bits(super::Scalar::Bool, &[spatial], self.reversed.iter().map(|&flag| flag.into()));
        for (name, is_default, value) in [
            ("dimension_numbers", false, self.dimensions.to_attribute()),
            ("window_strides", self.strides == plain.strides, Attribute::axes(&self.strides)),
            ("padding", self.padding == plain.padding, Tensor::new(&[spatial, 2], self.padding.concat()).into()),
            ("lhs_dilation", self.input_dilation == plain.input_dilation, Attribute::axes(&self.input_dilation)),
            ("rhs_dilation", self.kernel_dilation == plain.kernel_dilation, Attribute::axes(&self.kernel_dilation)),
            ("window_reversal", self.reversed == plain.reversed, Attribute::DenseArray(reversed)),
            ("batch_group_count", false, Attribute::i64(self.batch_groups as i64)),
            ("feature_group_count", false, Attribute::i64(self.feature_groups as i64)),
        ] {
            if is_default { _ = op.remove(name) } else { op.set(name, value) }
        }
    }
}

/// A gather's `dimension_numbers`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatherDimensions {
    pub offset_dims: Vec<usize>,
    pub collapsed_slice_dims: Vec<usize>,
    pub operand_batching_dims: Vec<usize>,
    pub start_indices_batching_dims: Vec<usize>,
    pub start_index_map: Vec<usize>,
    pub index_vector_dim: usize,
}

const GATHER_FIELDS: [&str; 5] =
    ["offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims", "start_index_map"];

impl GatherDimensions {
    pub fn of(op: &Operation) -> Result<Self> {
        op.required("dimension_numbers", |attribute| Self::from_record(attribute, GATHER_FIELDS))
    }

    /// `names` are what the record calls the five lists, in the order of this type's fields.
    pub(super) fn from_record(record: &Attribute, names: [&str; 5]) -> Option<Self> {
        let fields = record.as_fields()?;
        let index_vector_dim = fields.get("index_vector_dim").map_or(Some(0), Attribute::as_integer)?;
        Some(Self {
            offset_dims: fields.axes(names[0])?,
            collapsed_slice_dims: fields.axes(names[1])?,
            operand_batching_dims: fields.axes(names[2])?,
            start_indices_batching_dims: fields.axes(names[3])?,
            start_index_map: fields.axes(names[4])?,
            index_vector_dim: index_vector_dim.try_into().ok()?,
        })
    }

    pub fn to_attribute(&self) -> Attribute {
        self.to_record("stablehlo.gather", GATHER_FIELDS)
    }

    pub(super) fn to_record(&self, name: &str, names: [&str; 5]) -> Attribute {
        let lists = [
            &self.offset_dims,
            &self.collapsed_slice_dims,
            &self.operand_batching_dims,
            &self.start_indices_batching_dims,
            &self.start_index_map,
        ];
        let (name, mut fields) = record::<5>(name, std::array::from_fn(|field| (names[field], &lists[field][..])));
        fields.set("index_vector_dim", Attribute::i64(self.index_vector_dim as i64));
        Attribute::Record(name, fields)
    }
}
