use proptest::prelude::*;

use super::{assert_same, noise, seeded, view, whole, words};
use crate::kernels::chain::Chain;
use crate::kernels::lanes::Comparison;
use crate::kernels::simd::Level;
use crate::number::Number;
use crate::ops::{Elementwise, Formula};
use crate::view::View;
use quantize_ir::{FloatKind, Scalar, Tensor, inverse_permutation, pick};

const TYPES: [Scalar; 9] = [
    Scalar::F32,
    Scalar::Float(FloatKind::BF16),
    Scalar::Float(FloatKind::F16),
    Scalar::I32,
    Scalar::I8,
    Scalar::int(4),
    Scalar::unsigned(8),
    Scalar::unsigned(16),
    Scalar::Bool,
];

/// Ordinary numbers, any bits, and the values at which rules change.
fn awkward(scalar: Scalar, seed: u64, count: usize) -> View {
    const EDGES: [f64; 9] = [0.0, -0.0, 0.5, -2.5, 2.0, 3.0, 2_147_483_648.0, f64::NAN, f64::NEG_INFINITY];
    if !scalar.is_float() {
        return i64::write(scalar, &[count], words(seed).take(count).map(|word| word as i64 >> (word % 64)));
    }
    let number = |(word, x): (u64, f32)| match word % 3 {
        0 => EDGES[(word >> 8) as usize % EDGES.len()],
        1 => f32::from_bits((word >> 32) as u32).into(),
        _ => (300.0 * x).into(),
    };
    f64::write(scalar, &[count], words(seed).zip(noise(!seed, count)).map(number))
}

fn run_at(level: Level, operation: &Elementwise, inputs: &[View]) -> Option<View> {
    let mut links = Vec::new();
    operation.link((0..inputs.len()).collect(), inputs.len(), &mut links)?;
    Some(Chain::new(&vec![None; inputs.len()], links, operation.result).run(level, inputs.to_vec()))
}

#[test]
fn exact_instructions_match_their_plain_twins() {
    let names = "add subtract multiply divide maximum minimum remainder and or xor not negate abs sqrt floor ceil \
                 round_nearest_even square sign sine";
    let comparisons = [Comparison::Equal, Comparison::NotEqual, Comparison::Less, Comparison::GreaterOrEqual];
    let formulas = (names.split_whitespace().map(Formula::named))
        .chain(comparisons.map(|comparison| Formula::Compare { comparison, total_order: false }))
        .chain([Formula::Select, Formula::Clamp, Formula::Convert, Formula::FusedMultiplyAdd]);
    let mut cases = Vec::new();
    for (formula, from) in formulas.flat_map(|formula| TYPES.map(|from| (formula, from))) {
        for operands in [vec![from], vec![from; 2], vec![from; 3], vec![Scalar::Bool, from, from]] {
            let results = if matches!(formula, Formula::Convert) { &TYPES[..] } else { &[from, Scalar::Bool] };
            cases.extend(results.iter().map(|&result| (formula, operands.clone(), result)));
        }
    }
    cases.push((Formula::Dequantize, vec![Scalar::I8, Scalar::F32, Scalar::F32], Scalar::F32));
    cases.push((Formula::Quantize(-127, 127), vec![Scalar::F32; 3], Scalar::I8));
    cases.push((Formula::Quantize(i32::MIN.into(), i32::MAX.into()), vec![Scalar::F32; 3], Scalar::I32));
    let mut tested = 0;
    for (formula, operands, result) in cases {
        let Some(operation) = Elementwise::new(formula, &operands, result) else { continue };
        let inputs: Vec<_> = operands.iter().zip(0..).map(|(&scalar, seed)| awkward(scalar, seed, 333)).collect();
        for found in Level::available().into_iter().filter_map(|level| run_at(level, &operation, &inputs)) {
            assert_same(&found, &operation.run_plainly(&inputs));
            tested += 1;
        }
    }
    assert!(tested > 200);
}

#[test]
fn approximations_stay_within_their_stated_error() {
    let ranges = [
        ("exponential", 87.0, 3),
        ("exp2", 125.0, 3),
        ("log", 1e6, 3),
        ("log2", 1e6, 3),
        ("log2", 3.0, 3),
        ("tanh", 10.0, 3),
        ("logistic", 80.0, 3),
        ("erf", 5.0, 3),
        ("erfc", 9.0, 6),
    ];
    for (name, reach, most) in ranges {
        let operation = Elementwise::new(Formula::named(name), &[Scalar::F32], Scalar::F32).unwrap();
        let mut numbers: Vec<_> = noise(1, 20_000).into_iter().map(|x| x * x * x * reach).collect();
        numbers.extend([0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 200.0, -200.0, 1e-40]);
        let inputs = [view(Scalar::F32, &[numbers.len()], numbers.clone())];
        let exact = operation.run_plainly(&inputs);
        for level in Level::available() {
            let found = run_at(level, &operation, &inputs).unwrap();
            for ((x, a), b) in numbers.iter().zip(found.data::<f32>()).zip(exact.data::<f32>()) {
                let is_near = a.to_bits().abs_diff(b.to_bits()) <= most || a.is_nan() && b.is_nan();
                assert!(is_near, "{name}({x}) is {a}, not {b}, at {level:?}");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_chain_matches_its_operations_in_any_layout(
        shape in (1..4usize, 1..40usize, prop_oneof![1..70usize, 1000..1100usize]).prop_map(|(a, b, c)| [a, b.min(3000 / c), c]),
        layouts in prop::array::uniform3((Just([0, 1, 2]).prop_shuffle(), prop::array::uniform3(prop::bool::weighted(0.3)))),
        steps in prop::collection::vec((0..5usize, 0..4usize, 0..4usize), 1..12),
    ) {
        let mut inputs = vec![View::number(Scalar::F32, 0.375).broadcast(&[], &shape)];
        for ((order, repeats), seed) in layouts.into_iter().zip(0..) {
            let own = pick(&[0, 1, 2].map(|axis| if repeats[axis] { 1 } else { shape[axis] }), &order);
            let stored = view(Scalar::F32, &own, noise(seed, own.iter().product()));
            inputs.push(stored.permuted(&inverse_permutation(&order)).broadcast(&[0, 1, 2], &shape));
        }
        let (mut values, mut links) = (inputs.clone(), Vec::new());
        for (kind, input, back) in steps {
            let name = ["multiply", "add", "multiply", "add", "maximum"][kind];
            let operation = Elementwise::new(Formula::named(name), &[Scalar::F32; 2], Scalar::F32).unwrap();
            let operands = vec![values.len() - 1 - back / 3, input];
            values.push(operation.run_plainly(&[values[operands[0]].clone(), values[input].clone()]));
            operation.link(operands, 4, &mut links);
        }
        let chain = Chain::new(&[Some(0.375), None, None, None], links, Scalar::F32);
        for level in Level::available() {
            assert_same(&chain.run(level, inputs.clone()), &values[values.len() - 1]);
            // A result may take over the memory of an input that nothing else holds.
            let owned = inputs.iter().map(|input| if input.distinct() < input.len() { input.clone() } else { View::row_major(input.clone().into_copy(), &shape) });
            assert_same(&chain.run(level, owned.collect()), &values[values.len() - 1]);
        }
    }

    #[test]
    fn copies_match_the_plain_transpose(shape in prop::array::uniform3(1..30usize), order in Just([0, 1, 2]).prop_shuffle(), ty in 0..5usize) {
        let tensor = Tensor::from_f32(TYPES[ty], &shape, whole(0, shape.iter().product(), 100.0));
        prop_assert_eq!(View::from(tensor.clone()).permuted(&order).to_tensor(), tensor.transposed(&order));
    }
}
