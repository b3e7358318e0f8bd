//! What every writer gets: the graph in the qcast form, and its recipe as plain data.
//!
//! The recipe is read from the finished graph, after all folding. So its codes and scales are the ones that ship, and
//! a saved module gives the same as the job that made it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::recipe::{EncodedMatrix, Groups, Label, SavedRecipe, SavedUnit};
use crate::error::{Error, Result};
use crate::ir::{Function, Granularity, Index, QuantizedType, Scalar, Tensor, Value, other_axes, pick};
use crate::limits::check_size;
use crate::model::units::{ChannelMap, MatrixFormat, Origin, Transform, WeightRecord, marks};
use crate::model::{Constants, Model, layers};
use crate::solve::{Format, Fractions, ScaleKind, Sharing};
use crate::transform::fold;

pub struct QuantizedModel {
    pub graph: Model,
    /// Read on first use, since the layers of a rolled loop have to be copied out of their stacks for it.
    recipe: OnceLock<FinalRecipe>,
}

#[derive(Default)]
pub struct FinalRecipe {
    /// In program order, with each layer of a loop apart.
    pub units: Vec<QuantizedUnit>,
    /// In the order of their first uses. One that several units read in one format is listed once.
    pub weights: Vec<QuantizedWeight>,
    /// About the first unit whose quantized weight is no matrix of codes, and so is not among them.
    irregularity: Option<Error>,
}

pub struct QuantizedUnit {
    pub name: String,
    /// Of its operation.
    pub result: Value,
    /// `None` if another tool has quantized the module.
    pub label: Option<Label>,
    /// For each operand that is a quantized activation.
    pub casts: [Option<ActivationCast>; 2],
    /// A position in [`FinalRecipe::weights`].
    pub weight: Option<usize>,
    /// The operand that is that weight.
    pub weight_side: Option<usize>,
    /// It looks up whole matrices, which lie side by side in that weight.
    pub picks_experts: bool,
    /// The factors that it multiplies its input's channels by itself.
    pub smoothing: Option<Vec<f32>>,
    /// What earlier layers have applied to the input, beyond what the float model does.
    pub input_map: Option<ChannelMap>,
    /// The same for what the unit applies to its own output.
    pub output_map: Option<ChannelMap>,
}

pub struct ActivationCast {
    pub ty: Arc<QuantizedType>,
    /// The model computes a scale for each row, and that of the type is 1.
    pub is_dynamic: bool,
}

/// A matrix with a row for each summed index and a column for each channel.
pub struct QuantizedWeight {
    /// That of the first unit that reads it.
    pub name: String,
    /// Positions in [`FinalRecipe::units`].
    pub uses: Vec<usize>,
    pub format: Format,
    pub rows: usize,
    pub channels: usize,
    pub origin: Option<Origin>,
    pub transforms: Vec<Transform>,
    /// `None` for a block type.
    ty: Option<Arc<QuantizedType>>,
    /// The module's own memory, and the permutation that puts it in the order of the matrix.
    codes: Tensor,
    order: Vec<usize>,
}

impl QuantizedModel {
    /// `graph` is in the qcast form, and stays as it is. A record of a newer version is refused.
    pub fn read(graph: Model) -> Result<Self> {
        for op in graph.function.operations() {
            WeightRecord::of(op)?;
        }
        Ok(Self { graph, recipe: OnceLock::new() })
    }

    /// Fails if a quantized weight is no longer, or never was, one matrix of codes.
    pub fn recipe(&self) -> Result<&FinalRecipe> {
        if let Some(recipe) = self.recipe.get() {
            return Ok(recipe);
        }
        let recipe = FinalRecipe::of_model(&self.graph)?;
        Ok(self.recipe.get_or_init(|| recipe))
    }

    pub fn weights(&self) -> Result<impl Iterator<Item = &QuantizedWeight>> {
        Ok(self.recipe()?.weights.iter())
    }
}

impl FinalRecipe {
    /// Fails as [`QuantizedModel::recipe`] does.
    pub fn of_model(model: &Model) -> Result<Self> {
        let mut function = model.function.clone();
        layers::unroll_rolled(&mut function)?;
        let mut recipe = Self::of(&function)?;
        recipe.irregularity.take().map_or(Ok(recipe), Err)
    }

    /// `function` has no rolled loops.
    pub fn of(function: &Function) -> Result<Self> {
        let index = Index::new(function);
        let constants = Constants::new(&index);
        let (mut recipe, mut weight_of_constant) = (Self::default(), HashMap::new());
        for saved in SavedRecipe::read(&constants)?.units {
            let stored =
                (0..saved.operands.len()).rev().find_map(|side| Some((side, codes_behind(&index, &saved, side)?)));
            let mut unit = QuantizedUnit::read(&constants, &saved, stored.map(|(side, _)| side));
            let record = WeightRecord::of(saved.op)?;
            let is_quantized = stored.is_some() || record.stored.is_some();
            unit.weight = stored.and_then(|(side, constant)| {
                // Each use must read the codes as the matrix that its own record describes.
                let weight = QuantizedWeight::read(&index, &saved, side, constant, record)?;
                let position = *weight_of_constant.entry(constant).or_insert(recipe.weights.len());
                recipe.weights.extend((position == recipe.weights.len()).then_some(weight));
                recipe.weights[position].uses.push(recipe.units.len());
                Some(position)
            });
            if is_quantized && unit.weight.is_none() && recipe.irregularity.is_none() {
                let error = saved.op.error(format!("of {} does not read its weight as one matrix of codes", unit.name));
                recipe.irregularity = Some(error.help("start from the float model"));
            }
            recipe.units.push(unit);
        }
        Ok(recipe)
    }
}

/// The quantized constant that operand `side` is made of. What a lookup has picked from one is that lookup's weight.
fn codes_behind(index: &Index, saved: &SavedUnit, side: usize) -> Option<Value> {
    let source = index.source(saved.unit.operands[side].value, |op| {
        (op.is_data_movement() && op.attribute(marks::NAME).is_none()) || op.stablehlo() == "convert"
    });
    let codes = index.definition(source).filter(|op| op.is_dequantize())?.operands[0];
    index.definition(codes)?.is_constant().then_some(codes)
}

impl QuantizedUnit {
    fn read(constants: &Constants, saved: &SavedUnit, weight_side: Option<usize>) -> Self {
        let cast_of = |side: usize| {
            let activation = saved.operands.get(side)?.activation.as_ref().filter(|_| Some(side) != weight_side)?;
            Some(ActivationCast { ty: activation.ty.clone(), is_dynamic: activation.row_scales.is_some() })
        };
        Self {
            name: saved.unit.name.clone(),
            result: saved.unit.result,
            label: saved.label.clone(),
            casts: [0, 1].map(cast_of),
            weight: None,
            weight_side,
            picks_experts: saved.unit.summed_in_experts.is_some(),
            smoothing: saved.unit.operands.iter().find_map(|operand| fold::smoothing_of(constants, operand.value)),
            input_map: saved.input_map.clone(),
            output_map: saved.output_map.clone(),
        }
    }
}

impl QuantizedWeight {
    fn read(index: &Index, saved: &SavedUnit, side: usize, constant: Value, record: WeightRecord) -> Option<Self> {
        let (name, elements) = (saved.unit.name.clone(), index.definition(constant)?.constant()?);
        check_size(elements.shape(), 1).ok()?;
        let WeightRecord { stored, origin, transforms } = record;
        if let Some(MatrixFormat { format, rows, channels }) = stored
            && let Some(kind) = format.block_type()
        {
            let (uses, codes, order) = (Vec::new(), elements.to_tensor(), Vec::new());
            let is_whole = codes.shape() == [channels, kind.bytes_of(rows)] && codes.scalar() == Scalar::I8;
            return is_whole.then_some(Self {
                name,
                uses,
                format,
                rows,
                channels,
                origin,
                transforms,
                ty: None,
                codes,
                order,
            });
        }
        let (operand, ty) = (&saved.unit.operands[side], index.ty(constant).quantized()?.clone());
        let dims = operand.ty.dims()?;
        let summed =
            saved.unit.summed_in_experts.clone().unwrap_or_else(|| saved.unit.geometry.reduced_axes(side, dims.len()));
        let rows = summed.iter().map(|&axis| dims[axis]).product::<Option<usize>>().filter(|&rows| rows > 0)?;
        let groups = Groups::of(index, saved.op, operand.value);
        let stored = stored.or_else(|| format_of_type(&ty, groups, rows, elements.len()))?;

        let MatrixFormat { format, channels, .. } = stored;
        let shape = [stored.rows_per_group(), stored.groups(), channels];
        let has_every_code =
            shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size)) == Some(elements.len());
        let has_every_scale = ty.scales.len() == 1 || ty.scales.len() == stored.groups().checked_mul(channels)?;
        if stored.rows != rows || !has_every_code || !has_every_scale || ty.storage.scalar != format.storage().scalar {
            return None;
        }
        let (codes, order) = match &saved.operands[side].weight {
            // Another tool may have put the channels first.
            Some(weight) if groups.is_none() => {
                let channel_axes = other_axes(dims.len(), &summed);
                let scaled_axes = weight.value_axes();
                let has_channel_scales = scaled_axes.iter().all(|axis| channel_axes.contains(axis));
                let order = pick(&weight.permutation, &[summed, channel_axes].concat());
                (has_channel_scales && scaled_axes.is_sorted()).then(|| (weight.codes(), order))?
            }
            // As `emit_stored` lays the codes out.
            _ if saved.label.is_some() => (elements.to_tensor().reshaped(&shape), vec![1, 0, 2]),
            _ => return None,
        };
        Some(Self { name, uses: Vec::new(), format, rows, channels, origin, transforms, ty: Some(ty), codes, order })
    }

    pub fn groups(&self) -> usize {
        MatrixFormat { format: self.format, rows: self.rows, channels: self.channels }.groups()
    }

    /// Of the codes, scales and zero points, packed.
    pub fn bytes(&self) -> u64 {
        self.format.bytes(self.rows, self.channels).ceil() as u64
    }

    /// 0 for a block type.
    pub fn largest_scale(&self) -> f64 {
        self.ty.iter().flat_map(|ty| ty.scales.iter().copied()).fold(0.0, f64::max)
    }

    /// Copies the codes unless the module holds them in this order, so take one weight at a time.
    pub fn matrix(&self) -> EncodedMatrix {
        let Some(ty) = &self.ty else {
            return EncodedMatrix::of_blocks(
                self.format.block_type().expect("only blocks have no type"),
                self.codes.clone(),
            );
        };
        let stored = MatrixFormat { format: self.format, rows: self.rows, channels: self.channels };
        let (rows_per_group, groups) = (stored.rows_per_group(), stored.groups());
        let codes = self.codes.transposed(&self.order).reshaped(&[groups * rows_per_group, self.channels]);
        let (shape, count) = ([groups, self.channels], groups * self.channels);
        let zero_points = ty.zero_points.iter().map(|&zero_point| zero_point as i8);
        EncodedMatrix {
            format: self.format,
            rows_per_group,
            codes: codes.part(0..self.rows).reinterpreted(Scalar::I8),
            scales: Tensor::new(&shape, ty.scales.iter().copied().cycle().take(count).collect()),
            zero_points: Tensor::new(&shape, zero_points.cycle().take(count).collect()),
            is_compensated: self.transforms.contains(&Transform::Gptq),
        }
    }
}

/// For a module without records. Small floats were never saved in a quantized type.
fn format_of_type(ty: &QuantizedType, groups: Option<Groups>, rows: usize, len: usize) -> Option<MatrixFormat> {
    let is_symmetric = ty.zero_points.iter().all(|&zero_point| zero_point == 0);
    let bits = Some(ty.storage.bits()).filter(|&bits| bits <= 8)?;
    let mut format = Format::weight(bits, is_symmetric, Sharing::Channel);
    let mut channels = len / rows;
    match (groups, &ty.granularity) {
        (_, Granularity::Blocks { .. }) => return None,
        (_, Granularity::Tensor) => format.sharing = Sharing::Tensor,
        (None, Granularity::Axis(_)) => {}
        (Some(Groups { sizes, .. }), Granularity::Axis(_)) => {
            (format.sharing, channels) = (Sharing::Group(sizes[1]), sizes[2]);
            if let Some(fractions) = Fractions::of(&ty.scales, channels) {
                format.scale = ScaleKind::Fraction { bits: fractions.bits() as u8 };
            }
        }
    }
    (len > 0).then_some(MatrixFormat { format, rows, channels })
}
