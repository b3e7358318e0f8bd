//! An activation times a large weight matrix, which is where transformers spend their time.
//!
//! Every spelling brings the activation to `[rows, terms]`, and gives `[rows, channels]` sums in
//! steps of each channel's scale.

mod one_row;
mod packed;
mod planes;
mod ratios;
mod rows;
mod weight;

use std::rc::Rc;

pub use packed::PackedCodes;
pub use rows::PackedLookup;
pub use weight::{Matrices, Matrix, can_turn_groups_into_bytes};

use super::Workarounds;
use super::contraction::{drop_float_attributes, marks_of};
use super::expansion::{Expansion, barrier};
use super::stored::{emit_plain_activation, emit_retyped};
use super::table::Kind;
use crate::ir::{Builder, DotDimensions, Operation, Scalar, Type, Value};
use crate::model::units::Geometry;
use crate::model::units::marks::{self, Step};
use crate::options::spec::Spelling;
use crate::rewrite::emit_row_scales;
use crate::rewrite::recipe::{SavedUnit, StoredActivation};
use packed::all_channels;
use weight::Codes;

const LARGEST_BYTE: i64 = 127;

pub struct MatrixProduct {
    matrix: Rc<Matrix>,
    /// The operand as the unit reads it, dequantized if it has `codes`.
    input: Value,
    codes: Option<StoredActivation>,
    /// The input's free axes, and then its summed ones.
    order: Vec<usize>,
    rows: usize,
    is_weight_first: bool,
}

impl MatrixProduct {
    /// A layer of a loop is left out: its weight is a slice of a stack, which has to keep one layout.
    pub fn find(saved: &SavedUnit, matrices: &mut Matrices) -> Option<Self> {
        let Geometry::Dot(dot) = &saved.unit.geometry else { return None };
        let has_values = saved.unit.result_type.element_count()? > 0;
        let is_single = matches!(saved.unit.result_type.scalar()?, Scalar::Float(kind) if kind.bits() <= 32);
        if !dot.batching[0].is_empty() || saved.unit.is_layer_of_loop() || !has_values || !is_single {
            return None;
        }
        let (side, matrix) = [1, 0].into_iter().find_map(|side| Some((side, matrices.of(saved, side)?)))?;
        let input = &saved.unit.operands[1 - side];
        let shape = input.ty.shape().filter(|_| input.ty.is_float())?;
        let fits_a_byte = |codes: &StoredActivation| {
            let scalar = codes.ty.storage.scalar;
            scalar.is_integer() && scalar.bits() <= 8 && !scalar.is_unsigned()
        };
        Some(Self {
            rows: shape.iter().product::<usize>() / matrix.terms,
            matrix,
            input: input.value,
            codes: saved.operands[1 - side].activation.clone().filter(fits_a_byte),
            order: [dot.free(1 - side, shape.len()), dot.contracting[1 - side].clone()].concat(),
            is_weight_first: side == 0,
        })
    }

    pub fn kind(&self) -> Kind {
        let (rows, has_codes) = (self.rows, self.codes.is_some());
        let Codes::Packed(narrow) = &self.matrix.codes else {
            return Kind::Matrix { rows, has_codes, has_planes: false };
        };
        let has_planes = narrow.planes.rows <= planes::LONGEST_GROUP;
        if !narrow.fits_bytes() {
            return Kind::UnevenMatrix { rows, has_planes };
        }
        Kind::Matrix { rows, has_codes, has_planes }
    }

    pub fn packed(&self) -> Option<&PackedCodes> {
        self.matrix.packed()
    }

    pub fn emit(&self, builder: &mut Builder, op: Operation, spelling: Spelling, workarounds: &Workarounds) {
        let (result, name) = (op.results[0], marks::text(&op, marks::NAME).unwrap_or_default().to_owned());
        let mut input_scale = 1.0;
        let sums = match (spelling, &self.codes, &self.matrix.codes) {
            (Spelling::Integer, Some(codes), _) => {
                input_scale = codes.ty.scales[0];
                self.emit_on_codes(builder, op, codes, workarounds)
            }
            (Spelling::Split, ..) => self.emit_split(builder, op, workarounds),
            (Spelling::Planes, _, Codes::Packed(narrow)) => {
                let row = self.emit_float_rows(builder);
                planes::emit_sums(builder, row, narrow, marks_of(&op))
            }
            (Spelling::Float, ..) => self.emit_in_float(builder, op, workarounds),
            _ => unreachable!("the table offers a matrix only the spellings that it can have"),
        };
        let scales = self.matrix.scales.iter().map(|scale| scale * input_scale);
        let mut real = builder.per_channel("stablehlo.multiply", sums, &[1], scales);
        if self.is_weight_first {
            real = builder.transpose(real, &[1, 0]);
        }
        let ty = builder.ty(result);
        real = builder.reshape(real, &ty.shape().unwrap_or_default());
        real = builder.convert(real, ty.scalar().unwrap_or(Scalar::F32));
        builder.define(result, real);
        marks::mark_last(builder, marks::RESULT, &name);
    }

    fn emit_on_codes(
        &self,
        builder: &mut Builder,
        op: Operation,
        codes: &StoredActivation,
        workarounds: &Workarounds,
    ) -> Value {
        let bytes = emit_plain_activation(builder, codes, Scalar::I8);
        let mut rows = self.emit_rows(builder, bytes);
        if self.rows == 1 && workarounds.two_integer_rows {
            rows = builder.concatenate(&[rows, rows], 0);
            Step::Layout.mark(builder);
        }
        let sums = self.emit_integer_dot(builder, op, rows, workarounds);
        let mut sums = self.part(builder, sums, 0);
        let zero_point = codes.ty.zero_points[0];
        if zero_point != 0 {
            let excess = self.matrix.channel_sums().into_iter().map(|sum| (zero_point * sum) as f64);
            sums = builder.per_channel("stablehlo.subtract", sums, &[1], excess);
        }
        let sums = builder.convert(sums, Scalar::F32);
        let Some(row_scales) = &codes.row_scales else { return sums };
        let row_scales = builder.reshape(row_scales.value, &[self.rows]);
        times_row_scales(builder, sums, row_scales)
    }

    /// A row is its nearest bytes plus what they leave over, in bytes again. That keeps 16 bits of it.
    fn emit_split(&self, builder: &mut Builder, op: Operation, workarounds: &Workarounds) -> Value {
        const FINE_STEPS: f64 = 2.0 * LARGEST_BYTE as f64;
        let rows = self.emit_float_rows(builder);
        let mut row_scales = emit_row_scales(builder, rows, &[1], LARGEST_BYTE);
        if workarounds.limited_fusion {
            row_scales = barrier(builder, row_scales);
        }
        let spread = builder.broadcast_like(row_scales, &[0], rows);
        let steps = builder.binary("stablehlo.divide", rows, spread);
        Step::Layout.mark(builder);
        let coarse = builder.unary("stablehlo.round_nearest_even", steps);
        Step::Layout.mark(builder);
        let left_over = builder.binary("stablehlo.subtract", steps, coarse);
        let left_over = builder.binary_with("stablehlo.multiply", left_over, FINE_STEPS);
        let fine = builder.unary("stablehlo.round_nearest_even", left_over);
        let both = [coarse, fine].map(|codes| builder.convert(codes, Scalar::I8));
        let both = builder.concatenate(&both, 0);
        Step::Layout.mark(builder);

        let sums = self.emit_integer_dot(builder, op, both, workarounds);
        let [coarse, fine] = [0, 1].map(|number| {
            let part = self.part(builder, sums, number);
            builder.convert(part, Scalar::F32)
        });
        let fine = builder.binary_with("stablehlo.multiply", fine, FINE_STEPS.recip());
        let sums = builder.binary("stablehlo.add", coarse, fine);
        times_row_scales(builder, sums, row_scales)
    }

    fn emit_in_float(&self, builder: &mut Builder, op: Operation, workarounds: &Workarounds) -> Value {
        let rows = self.emit_float_rows(builder);
        if let (1, Codes::Bytes(codes)) = (self.rows, &self.matrix.codes) {
            return one_row::emit_sums(builder, op, rows, codes);
        }
        let waits = workarounds.expansion == Expansion::WithInput;
        let expansion = if waits { Expansion::WithInput } else { Expansion::InEachCall };
        let weights = match &self.matrix.codes {
            Codes::Bytes(codes) => {
                let stored = builder.constant(codes.clone());
                let stored = expansion.apply(builder, stored, codes.len(), rows);
                builder.convert(stored, Scalar::F32)
            }
            Codes::Packed(narrow) => {
                let packed = builder.constant(narrow.packed.clone());
                let packed = expansion.apply(builder, packed, narrow.count(), rows);
                let steps = narrow.emit_steps(builder, packed, &mut all_channels);
                if workarounds.limited_fusion { barrier(builder, steps) } else { steps }
            }
        };
        self.emit_dot(builder, op, [rows, weights], Scalar::F32)
    }

    fn emit_integer_dot(&self, builder: &mut Builder, op: Operation, rows: Value, workarounds: &Workarounds) -> Value {
        let weights = match &self.matrix.codes {
            Codes::Bytes(codes) => builder.constant(codes.clone()),
            Codes::Packed(narrow) => narrow.emit_bytes(builder, workarounds.expansion, rows),
        };
        self.emit_dot(builder, op, [rows, weights], Scalar::I32)
    }

    fn emit_dot(&self, builder: &mut Builder, mut op: Operation, operands: [Value; 2], sums: Scalar) -> Value {
        let summed = match self.matrix.codes {
            Codes::Bytes(_) => 1,
            Codes::Packed(_) => 0,
        };
        let dot = DotDimensions { contracting: [vec![1], vec![summed]], ..DotDimensions::default() };
        op.name = "stablehlo.dot_general".into();
        op.set("dot_dimension_numbers", dot.to_attribute());
        drop_float_attributes(&mut op);
        let dims = vec![builder.dims(operands[0])[0], Some(self.matrix.scales.len())];
        emit_retyped(builder, op, &operands, Type::ranked(dims, sums))
    }

    fn emit_float_rows(&self, builder: &mut Builder) -> Value {
        let wide = builder.convert(self.input, Scalar::F32);
        self.emit_rows(builder, wide)
    }

    /// `value` has the input's shape.
    fn emit_rows(&self, builder: &mut Builder, value: Value) -> Value {
        let ordered = builder.transpose(value, &self.order);
        if ordered != value {
            Step::Layout.mark(builder);
        }
        let rows = builder.reshape(ordered, &[self.rows, self.matrix.terms]);
        if rows != ordered {
            Step::Layout.mark(builder);
        }
        rows
    }

    /// Of `sums` that hold the input's rows several times over.
    fn part(&self, builder: &mut Builder, sums: Value, number: usize) -> Value {
        let limit = [(number + 1) * self.rows, self.matrix.scales.len()];
        builder.slice(sums, &[number * self.rows, 0], &limit, &[1, 1])
    }
}

fn times_row_scales(builder: &mut Builder, sums: Value, row_scales: Value) -> Value {
    let spread = builder.broadcast_like(row_scales, &[0], sums);
    builder.binary("stablehlo.multiply", sums, spread)
}
