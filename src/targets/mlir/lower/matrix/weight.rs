//! A large weight matrix in the one layout that all its spellings read, so that it is stored once.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::packed::PackedCodes;
use super::rows::rows_looked_up;
use crate::ir::{QuantizedType, Scalar, Tensor};
use crate::model::units::{Geometry, Unit};
use crate::rewrite::recipe::{SavedRecipe, SavedUnit, StoredGroups, StoredWeight};

/// A smaller weight stays in the cache and takes little time however it is spelled.
const FEWEST_ELEMENTS: usize = 1 << 16;

/// So many products of bytes cannot overflow 32 bits, even less a zero point.
const MOST_TERMS: usize = 1 << 16;

pub struct Matrix {
    /// How many products a sum has.
    pub terms: usize,
    /// For each channel, what a step of its bytes stands for.
    pub scales: Vec<f64>,
    pub codes: Codes,
}

pub enum Codes {
    /// `[channels, terms]`. That is how a table lies, and how XLA reads one row's weights fastest.
    Bytes(Tensor),
    Packed(PackedCodes),
}

impl Matrix {
    pub fn packed(&self) -> Option<&PackedCodes> {
        if let Codes::Packed(narrow) = &self.codes { Some(narrow) } else { None }
    }

    /// The sum of each channel's bytes.
    pub fn channel_sums(&self) -> Vec<i64> {
        match &self.codes {
            Codes::Bytes(codes) => {
                let channels = codes.data::<i8>().chunks(self.terms);
                channels.map(|channel| channel.iter().map(|&code| i64::from(code)).sum()).collect()
            }
            Codes::Packed(narrow) => narrow.channel_sums(),
        }
    }
}

/// Lays out each stored constant once, however many units read it.
pub struct Matrices {
    /// The addresses of the constants that a gather reads too, in a way that it cannot read packed codes.
    tables: HashSet<usize>,
    /// By the constant's address and the terms of a sum.
    known: HashMap<(usize, usize), Option<Rc<Matrix>>>,
}

impl Matrices {
    pub fn new(recipe: &SavedRecipe) -> Self {
        let mut tables = HashSet::new();
        for saved in recipe.units.iter().filter(|saved| saved.unit.is_gather() && rows_looked_up(saved).is_none()) {
            tables.extend(saved.operands[0].codes().map(StoredWeight::address));
        }
        Self { tables, known: HashMap::new() }
    }

    /// Whether some product reads this table, and so has its rows one after the other.
    pub fn holds(&self, table: &StoredWeight) -> bool {
        self.known.iter().any(|((address, _), matrix)| *address == table.address() && matrix.is_some())
    }

    /// The kernel of a plain convolution, if it is in groups.
    pub fn grouped_kernel(&mut self, saved: &SavedUnit) -> Option<Rc<Matrix>> {
        let is_convolution = matches!(saved.unit.geometry, Geometry::Convolution(_));
        if !is_convolution || !is_plain(&saved.unit) || saved.operands[1].groups.is_none() {
            return None;
        }
        self.of(saved, 1)
    }

    /// Operand `side` of a lookup, a convolution or a dot without batch axes, if it is a weight that the fast spellings can read.
    pub fn of(&mut self, saved: &SavedUnit, side: usize) -> Option<Rc<Matrix>> {
        let operand = &saved.unit.operands[side];
        let shape = operand.ty.shape()?;
        let summed = saved.unit.geometry.reduced_axes(side, shape.len());
        let free: Vec<_> = (0..shape.len()).filter(|axis| !summed.contains(axis)).collect();
        let [terms, channels] = [&summed, &free].map(|axes| axes.iter().map(|&axis| shape[axis]).product::<usize>());
        if !has_fitting_size(&saved.unit, terms, channels) {
            return None;
        }

        if let Some(StoredGroups { weight, matrix_order, may_be_fractions }) = &saved.operands[side].groups {
            let is_in_order = *matrix_order == [summed, free].concat() && weight.value_shape()[2] == channels;
            if !is_in_order || !is_narrow(&weight.ty) || self.tables.contains(&weight.address()) {
                return None;
            }
            return self.remembered(weight, terms, || {
                let (narrow, scales) = PackedCodes::in_groups(&weight.codes_in(0..3), &weight.ty, *may_be_fractions)?;
                Some(Matrix { terms, scales, codes: Codes::Packed(narrow) })
            });
        }

        let weight = saved.operands[side].weight.as_ref()?;
        let is_per_channel = weight.scale_axes.is_empty() || weight.value_axes() == free;
        if !is_per_channel || weight.ty.zero_points.iter().any(|&zero_point| zero_point != 0) {
            return None;
        }
        let is_table = self.tables.contains(&weight.address());
        self.remembered(weight, terms, || {
            let packed = || {
                let codes = weight.codes_in([&summed[..], &free].concat()).reshaped(&[terms, channels]);
                PackedCodes::per_channel(codes, weight.ty.storage.bits())
            };
            let codes = match (is_narrow(&weight.ty) && !is_table).then(packed).flatten() {
                Some(narrow) => Codes::Packed(narrow),
                None if weight.ty.storage.scalar == Scalar::I8 => {
                    Codes::Bytes(weight.codes_in([free, summed].concat()).reshaped(&[channels, terms]))
                }
                None => return None,
            };
            Some(Matrix { terms, scales: channel_scales(&weight.ty, channels), codes })
        })
    }

    fn remembered(
        &mut self,
        weight: &StoredWeight,
        terms: usize,
        lay_out: impl FnOnce() -> Option<Matrix>,
    ) -> Option<Rc<Matrix>> {
        self.known.entry((weight.address(), terms)).or_insert_with(|| lay_out().map(Rc::new)).clone()
    }
}

/// Whether a target's integer kernels could still take the weight of `unit` if it were in whole groups.
pub fn can_turn_groups_into_bytes(unit: &Unit) -> bool {
    is_plain(unit) && unit.weight().is_some_and(|(_, view)| has_fitting_size(unit, view.rows(), view.channels()))
}

/// True if the unit multiplies by one matrix, and is no layer of a loop.
fn is_plain(unit: &Unit) -> bool {
    let has_one_matrix = match &unit.geometry {
        Geometry::Convolution(convolution) => convolution.feature_groups == 1 && convolution.batch_groups == 1,
        Geometry::Dot(dot) => dot.batching[0].is_empty() && unit.result_type.shape().is_some(),
        Geometry::Gather(_) => true,
    };
    has_one_matrix && !unit.is_layer_of_loop()
}

/// A convolution uses each weight many times, so even a small one takes long.
fn has_fitting_size(unit: &Unit, terms: usize, channels: usize) -> bool {
    let fewest = if matches!(unit.geometry, Geometry::Convolution(_)) { 1 } else { FEWEST_ELEMENTS };
    terms * channels >= fewest && terms <= MOST_TERMS
}

fn is_narrow(ty: &QuantizedType) -> bool {
    (ty.storage.scalar == Scalar::I8 || ty.storage.scalar == Scalar::int(4)) && ty.storage.bits() < 8
}

fn channel_scales(ty: &QuantizedType, channels: usize) -> Vec<f64> {
    ty.scales.iter().copied().cycle().take(channels).collect()
}
