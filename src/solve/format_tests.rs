//! Holds the solver to TensorFlow's own answers.

use serde_json::Value;

use super::*;
use crate::ir::{Scalar, spell_f64};

fn vectors(section: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../../tests/vectors/solver.json")).unwrap();
    all[section].as_array().unwrap().clone()
}

fn numbers(value: &Value) -> Vec<f32> {
    value
        .as_array()
        .map_or(vec![value], |list| list.iter().collect())
        .iter()
        .map(|x| x.as_f64().unwrap() as f32)
        .collect()
}

fn ranges(case: &Value) -> Vec<Range> {
    numbers(&case["min"]).into_iter().zip(numbers(&case["max"])).map(|(min, max)| Range::new(min, max)).collect()
}

fn solve(case: &Value, kind: &str, storage: Storage) -> Vec<Parameters> {
    let solve_one = |range: Range| match kind {
        "activation" if case["symmetric"] == true => Parameters::spanning(range.symmetric().for_activation(), storage),
        "activation" => Format::activation(storage.scalar.bits() as u8, false).parameters(range),
        "constant" => Parameters::spanning(range.for_constant(), storage),
        "weight" => Parameters::centred(range.symmetric().for_constant(), storage),
        _ => Parameters::spanning(range, storage),
    };
    if kind != "bias" {
        return ranges(case).into_iter().map(solve_one).collect();
    }
    let input = solve(&case["input"], "activation", Storage::signed(8))[0];
    let weights = solve(&case["weight"], "weight", Storage::signed(8).narrowed());
    weights.iter().map(|weight| Parameters { scale: input.scale * weight.scale, zero_point: 0 }).collect()
}

#[test]
fn every_range_gives_tensorflows_type() {
    let cases = vectors("cases");
    assert_eq!(cases.len(), 68);
    for case in cases {
        let bits = case["bits"].as_u64().unwrap() as u8;
        let mut storage = if case["signed"] == true {
            Storage::signed(bits)
        } else {
            Storage { short_unsigned: true, ..Storage::full(Scalar::unsigned(bits)) }
        };
        if case["narrow"] == true {
            storage = storage.narrowed();
        }
        let solved = solve(&case, case["kind"].as_str().unwrap(), storage);
        let ty = QuantizedType {
            storage,
            expressed: FloatKind::F32,
            granularity: case["axis"].as_u64().map_or(Granularity::Tensor, |axis| Granularity::Axis(axis as usize)),
            scales: solved.iter().map(|grid| grid.scale).collect(),
            zero_points: solved.iter().map(|grid| grid.zero_point).collect(),
        };
        assert_eq!(ty.to_string(), case["expected"], "{}", case["name"]);
    }
}

#[test]
fn constants_round_as_in_tensorflow() {
    for case in vectors("rounding") {
        let text = format!("func.func @main(%x: tensor<{}>) {{ return }}", case["type"].as_str().unwrap());
        let function = crate::syntax::parse(text.as_bytes()).unwrap().functions.remove(0);
        let ty = function.values[function.arguments()[0]].quantized().unwrap();
        let grid = Parameters { scale: ty.scales[0], zero_point: ty.zero_points[0] };
        let stored: Vec<_> = numbers(&case["values"]).iter().map(|&value| grid.encode(value, ty.storage)).collect();
        assert_eq!(Value::from(stored), case["stored"], "{}", case["name"]);
    }
}

#[test]
fn scales_print_as_in_mlir() {
    for case in vectors("printing") {
        let bits = u64::from_str_radix(&case["f64_bits"].as_str().unwrap()[2..], 16).unwrap();
        assert_eq!(spell_f64(f64::from_bits(bits)), case["printed"]);
    }
}

#[test]
fn the_fast_twin_rounds_as_encode_does_at_every_width() {
    let range = Range::new(-1.3, 2.9);
    for (bits, symmetric) in (2..=8).flat_map(|bits| [(bits, true), (bits, false)]) {
        let format = Format::weight(bits, symmetric, Sharing::Tensor);
        let (parameters, levels) = (format.parameters(range), format.levels(range));
        // These values pass both ends of the range, and none is a tie.
        for value in (-200..400).map(|step| step as f32 * 0.010_37) {
            let decoded = parameters.decode(parameters.encode(value, format.storage()));
            assert_eq!(levels.round_trip(value), decoded, "{value} in {format:?}");
            let is_inside = (-1.3..2.9).contains(&value);
            assert!(!is_inside || f64::from((decoded - value).abs()) <= parameters.scale * 0.5001, "{value}");
        }
    }
}

#[test]
fn stored_bytes_count_codes_scales_and_zero_points() {
    assert_eq!(Format::weight(8, true, Sharing::Channel).bytes(10, 3), 30.0 + 3.0 * 4.0);
    assert_eq!(Format::weight(4, false, Sharing::Group(4)).bytes(10, 2), 10.0 + 6.0 * 4.5);
}
