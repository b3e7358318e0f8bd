//! A module that measures itself, so that any StableHLO runtime can calibrate; and its results.
//!
//! After its own results the module returns one record per probe, then a manifest that names them.
//! All are `i32` vectors. A record is the [`Field`]s and then a histogram's bins.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::histogram::{BINS, EXPONENT_BELOW_PEAK, HALF, Histogram, LEAST_EXPONENT};
use super::summary::Extremes;
use super::{Fingerprint, Probe, Statistics, Summary};
use crate::error::{Result, bail, error};
use crate::flag::EMIT_INSTRUMENTED;
use crate::ir::{Attribute, Block, Builder, Function, Operation, Scalar, Tensor, Type, Value, Values};
use crate::solve::CEILING;

#[derive(Clone, Copy)]
enum Field {
    Exponent,
    /// The bits of an `f32`, as `Max` is.
    Min,
    Max,
    Nans,
    Zeros,
}

const FIELDS: usize = Field::Zeros as usize + 1;
const RECORD: usize = FIELDS + BINS;

/// JSON, one byte per element.
#[derive(Deserialize, Serialize)]
struct Manifest {
    quantize_instrumented: u32,
    fingerprint: u64,
    details_fingerprint: Option<u64>,
    names: Vec<String>,
}

pub fn instrument(function: &mut Function, probes: &[Probe], fingerprint: Fingerprint) {
    let manifest = Manifest {
        quantize_instrumented: 1,
        fingerprint: fingerprint.operations,
        details_fingerprint: fingerprint.details,
        names: probes.iter().map(|probe| probe.name.clone()).collect(),
    };
    let manifest: Vec<_> =
        serde_json::to_vec(&manifest).expect("JSON can hold names and numbers").into_iter().map(i32::from).collect();
    let Function { region, values, result_types, .. } = function;
    let body = &mut region.blocks[0];

    let mut builder = Builder::new(values);
    let blank = [LEAST_EXPONENT, f32::INFINITY.to_bits() as i32, f32::NEG_INFINITY.to_bits() as i32];
    let header = builder.constant(Tensor::new(&[blank.len()], blank.to_vec()));
    let zero = builder.scalar(Scalar::I32, 0.0);
    let zeros = builder.broadcast(zero, &[], &[RECORD - blank.len()]);
    let mut records = vec![builder.concatenate(&[header, zeros], 0); probes.len()];
    let manifest = builder.constant(Tensor::new(&[manifest.len()], manifest));
    let prelude = builder.finish();

    let positions = probes.iter().enumerate().map(|(position, probe)| (probe.value, position)).collect();
    Instrumenter { probes, positions }.measure_block(body, values, &mut records);
    records.push(manifest);
    result_types.extend(records.iter().map(|&record| values[record].clone()));
    also_return(body, &records);
    body.operations.splice(0..0, prelude);
}

fn also_return(block: &mut Block, values: &[Value]) {
    if let Some(terminator) = block.operations.last_mut() {
        terminator.operands.extend(values);
    }
}

struct Instrumenter<'a> {
    probes: &'a [Probe],
    positions: HashMap<Value, usize>,
}

impl Instrumenter<'_> {
    /// Updates `records` wherever the block defines a probed value.
    fn measure_block(&self, block: &mut Block, values: &mut Values, records: &mut [Value]) {
        let mut builder = Builder::new(values);
        self.measure(&mut builder, &block.arguments, records);
        for mut op in std::mem::take(&mut block.operations) {
            let results = op.results.clone();
            self.thread_through(&mut op, builder.values, records);
            builder.push(op);
            self.measure(&mut builder, &results, records);
        }
        block.operations = builder.finish();
    }

    fn measure(&self, builder: &mut Builder, defined: &[Value], records: &mut [Value]) {
        for &position in defined.iter().filter_map(|value| self.positions.get(value)) {
            records[position] = updated_record(builder, records[position], &self.probes[position]);
        }
    }

    /// The positions of the probes in a loop's body or in the arms of a branch.
    fn probes_inside(&self, op: &Operation) -> Vec<usize> {
        let first_block = match op.stablehlo() {
            // A loop's condition can return nothing more, so units in it stay unmeasured.
            "while" => 1,
            "if" | "case" => 0,
            _ => return Vec::new(),
        };
        let mut defined: Vec<&Value> = Vec::new();
        for block in op.blocks().skip(first_block) {
            defined.extend(&block.arguments);
            block.walk(&mut |inner| {
                defined.extend(&inner.results);
                defined.extend(inner.blocks().flat_map(|block| &block.arguments));
            });
        }
        defined.into_iter().filter_map(|value| self.positions.get(value).copied()).collect()
    }

    /// Makes the records of the probes inside a loop or a branch part of its state and results.
    fn thread_through(&self, op: &mut Operation, values: &mut Values, records: &mut [Value]) {
        let is_loop = op.stablehlo() == "while";
        let inside = self.probes_inside(op);
        if inside.is_empty() {
            return;
        }
        let record_type = Type::tensor(&[RECORD], Scalar::I32);
        for (number, block) in op.blocks_mut().enumerate() {
            let mut inner = records.to_vec();
            if is_loop {
                for &position in &inside {
                    inner[position] = values.add(record_type.clone());
                    block.arguments.push(inner[position]);
                }
            }
            if !is_loop || number == 1 {
                self.measure_block(block, values, &mut inner);
                also_return(block, &inside.iter().map(|&position| inner[position]).collect::<Vec<_>>());
            }
        }
        for &position in &inside {
            if is_loop {
                op.operands.push(records[position]);
            }
            records[position] = values.add(record_type.clone());
            op.results.push(records[position]);
        }
    }
}

/// [`Histogram::count`] and [`Extremes::of`], in StableHLO.
fn updated_record(b: &mut Builder, record: Value, probe: &Probe) -> Value {
    let x = b.convert(probe.value, Scalar::F32);
    let (above, below) = (compare_with(b, "GT", x, probe.floor), compare_with(b, "LT", x, CEILING));
    let is_counted = b.binary("stablehlo.and", above, below);
    let min = updated_extreme(b, record, Field::Min, x, is_counted);
    let max = updated_extreme(b, record, Field::Max, x, is_counted);

    let (is_nan, is_zero) = (b.compare("NE", x, x), compare_with(b, "EQ", x, 0.0));
    let nans = updated_count(b, record, Field::Nans, is_nan);
    let zeros = updated_count(b, record, Field::Zeros, is_zero);

    let needed = exponent_for(b, min, max);
    let old_exponent = field(b, record, Field::Exponent);
    let exponent = b.binary("stablehlo.maximum", old_exponent, needed);
    let growth = b.binary("stablehlo.subtract", exponent, old_exponent);
    let widened = widened_counts(b, record, growth);

    let inverse_widths = inverse_widths(b, exponent, x);
    let is_nonzero = b.unary("stablehlo.not", is_zero);
    let is_binned = b.binary("stablehlo.and", is_counted, is_nonzero);
    let steps = b.binary("stablehlo.multiply", x, inverse_widths);
    let (floored, nothing) = (b.unary("stablehlo.floor", steps), b.splat_like(0.0, x));
    let bins = b.select(is_binned, floored, nothing);
    let (bins, ones) = (b.convert(bins, Scalar::I32), b.convert(is_binned, Scalar::I32));
    let counts = add_to_bins(b, widened, bins, ones);

    let (min, max) = (bitcast(b, min, Scalar::I32), bitcast(b, max, Scalar::I32));
    let mut parts = [exponent, min, max, nans, zeros].map(|part| b.reshape(part, &[1])).to_vec();
    parts.push(counts);
    b.concatenate(&parts, 0)
}

fn field(b: &mut Builder, record: Value, field: Field) -> Value {
    let slice = b.slice(record, &[field as usize], &[field as usize + 1], &[1]);
    b.reshape(slice, &[])
}

fn bitcast(b: &mut Builder, value: Value, scalar: Scalar) -> Value {
    b.op("stablehlo.bitcast_convert", &[value], b.ty(value).with_element(scalar))
}

fn compare_with(b: &mut Builder, direction: &str, value: Value, number: f32) -> Value {
    let number = b.splat_like(number.into(), value);
    b.compare(direction, value, number)
}

fn reduce_all(b: &mut Builder, name: &'static str, value: Value, neutral: f64) -> Value {
    let axes: Vec<_> = (0..b.dims(value).len()).collect();
    b.reduce(name, value, neutral, &axes)
}

/// The record's least or greatest value, as `end` says, with the counted elements of `x` taken in.
fn updated_extreme(b: &mut Builder, record: Value, end: Field, x: Value, is_counted: Value) -> Value {
    let (name, neutral) = match end {
        Field::Min => ("stablehlo.minimum", f64::INFINITY),
        _ => ("stablehlo.maximum", f64::NEG_INFINITY),
    };
    let filler = b.splat_like(neutral, x);
    let counted = b.select(is_counted, x, filler);
    let (new, old) = (reduce_all(b, name, counted, neutral), field(b, record, end));
    let old = bitcast(b, old, Scalar::F32);
    b.binary(name, old, new)
}

fn updated_count(b: &mut Builder, record: Value, count: Field, flags: Value) -> Value {
    let ones = b.convert(flags, Scalar::I32);
    let (new, old) = (reduce_all(b, "stablehlo.add", ones, 0.0), field(b, record, count));
    b.binary("stablehlo.add", old, new)
}

/// The exponent of the narrowest bins that hold `min` and `max`, read from the bits of the larger magnitude.
fn exponent_for(b: &mut Builder, min: Value, max: Value) -> Value {
    let depth = b.unary("stablehlo.negate", min);
    let peak = b.binary("stablehlo.maximum", max, depth);
    let peak_bits = bitcast(b, peak, Scalar::I32);
    let biased = b.binary_with("stablehlo.shift_right_arithmetic", peak_bits, 23.0);
    b.binary_with("stablehlo.subtract", biased, f64::from(127 + EXPONENT_BELOW_PEAK))
}

/// The record's counts, in bins that are `2^growth` times as wide.
fn widened_counts(b: &mut Builder, record: Value, growth: Value) -> Value {
    let shift = b.binary_with("stablehlo.minimum", growth, 31.0);
    let shifts = b.broadcast(shift, &[], &[BINS]);
    let ty = Type::tensor(&[BINS], Scalar::I32);
    let numbers = b.op_with("stablehlo.iota", &[], ty, [("iota_dimension", Attribute::i64(0))]);
    let old_bins = b.binary_with("stablehlo.subtract", numbers, HALF as f64);
    let moved_bins = b.binary("stablehlo.shift_right_arithmetic", old_bins, shifts);
    let old_counts = b.slice(record, &[FIELDS], &[RECORD], &[1]);
    let empty = b.splat_like(0.0, old_counts);
    add_to_bins(b, empty, moved_bins, old_counts)
}

/// `2^-exponent` in the shape of `x`. It is built from its bits, since a runtime's `power` need not be exact.
fn inverse_widths(b: &mut Builder, exponent: Value, x: Value) -> Value {
    let negated = b.unary("stablehlo.negate", exponent);
    let biased = b.binary_with("stablehlo.add", negated, 127.0);
    let inverse_bits = b.binary_with("stablehlo.shift_left", biased, 23.0);
    let inverse_width = bitcast(b, inverse_bits, Scalar::F32);
    b.broadcast_like(inverse_width, &[], x)
}

/// Adds each of `amounts` to the count of its bin; bins are numbered from `-HALF`.
fn add_to_bins(b: &mut Builder, counts: Value, bins: Value, amounts: Value) -> Value {
    let positions = b.binary_with("stablehlo.add", bins, HALF as f64);
    let fields = [
        ("inserted_window_dims", Attribute::axis_list(&[0])),
        ("scatter_dims_to_operand_dims", Attribute::axis_list(&[0])),
        ("index_vector_dim", Attribute::i64(b.dims(bins).len() as i64)),
    ];
    let dimensions = Attribute::Record("stablehlo.scatter".into(), fields.into_iter().collect());
    let (result, combiner) = (b.values.add(b.ty(counts)), b.combiner("stablehlo.add", Scalar::I32.into()));
    let scatter = Operation::new("stablehlo.scatter", &[counts, positions, amounts], &[result]);
    b.emit(scatter.with("scatter_dimension_numbers", dimensions)).regions.push(combiner);
    result
}

impl Statistics {
    /// Reads the results of an instrumented module, in order. Leading axes stack several runs.
    pub fn from_results(results: &[Tensor]) -> Result<Self> {
        let foreign = || {
            error!("these arrays are not the results of an instrumented module")
                .help(format!("save all results of a module made with {EMIT_INSTRUMENTED}, as out0, out1, ..."))
        };
        let (manifest, records) = results.split_last().ok_or_else(foreign)?;
        let length = manifest.shape().last().copied().unwrap_or(0);
        let text: Vec<_> = manifest.integers().take(length).map(|byte| byte as u8).collect();
        let Manifest { fingerprint, details_fingerprint, names, .. } =
            serde_json::from_slice(&text).map_err(|_| foreign())?;
        let runs = manifest.len() / length;
        let records = &records[records.len().checked_sub(names.len()).ok_or_else(foreign)?..];

        let fingerprint = Fingerprint { operations: fingerprint, details: details_fingerprint };
        let mut statistics = Self::new(fingerprint, runs, Default::default());
        for (name, stacked) in names.into_iter().zip(records) {
            if stacked.len() != runs * RECORD || !stacked.scalar().is_integer() {
                return Err(foreign());
            }
            let mut summary = Summary::default();
            for (run, record) in stacked.integers().collect::<Vec<_>>().chunks(RECORD).enumerate() {
                if record[Field::Nans as usize] != 0 {
                    bail!("run {run} makes a NaN reach {name}; remove or repair its sample");
                }
                let of_run = read_record(record);
                if !of_run.is_plausible() {
                    return Err(foreign());
                }
                summary.merge(&of_run);
            }
            statistics.tensors.insert(name, summary);
        }
        Ok(statistics)
    }
}

fn read_record(record: &[i64]) -> Summary {
    let float = |field: Field| f32::from_bits(record[field as usize] as u32) + 0.0;
    let count = |word: &i64| u64::from(*word as u32);
    let histogram = Histogram {
        exponent: record[Field::Exponent as usize] as i32,
        counts: record[FIELDS..].iter().map(count).collect(),
        zeros: count(&record[Field::Zeros as usize]),
    };
    let mut summary = Summary { histogram, ..Summary::default() };
    summary.finish_sample(Extremes { min: float(Field::Min), max: float(Field::Max) });
    summary
}
