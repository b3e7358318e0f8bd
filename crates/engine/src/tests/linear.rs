use half::bf16;
use ndarray::{Array2, ArrayView2, ShapeBuilder, s};
use proptest::prelude::*;

use super::{noise, seeded};
use crate::kernels::pairs::Pair;
use crate::{Precision, add_gram, cholesky, matmul};

fn matrix(seed: u64, shape: (usize, usize), by_columns: bool) -> Array2<f32> {
    Array2::from_shape_vec(shape.set_f(by_columns), noise(seed, shape.0 * shape.1)).unwrap()
}

/// As a product at reduced precision reads it, if its right operand has that `shape`.
fn reduced(matrix: ArrayView2<f32>, shape: [usize; 2]) -> Array2<f32> {
    let rounds = Precision::Reduced.rounds_products_with(shape);
    matrix.mapv(|value| if rounds { bf16::from_f32(value).to_f32() } else { value })
}

/// Of some of the elements of `found`, from those of `a · b` in `f64`.
fn worst_error(
    found: &Array2<f32>,
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    counts: impl Fn(usize, usize) -> bool,
) -> f64 {
    let places =
        found.indexed_iter().step_by(found.len() / 3000 * 2 + 1).filter(|((row, column), _)| counts(*row, *column));
    let error = |((row, column), &found): ((usize, usize), &f32)| {
        let products = a.row(row).into_iter().zip(b.column(column)).map(|(&a, &b)| f64::from(a) * f64::from(b));
        (products.sum::<f64>() - f64::from(found)).abs()
    };
    places.map(error).max_by(f64::total_cmp).unwrap()
}

fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

#[test]
fn halves_round_as_bf16_does() {
    let ties = [0x3F80_8000, 0x3F81_8000, 0x3F80_8001, 0x7F7F_FFFF, 0x7FFF_FFFF, 0xFFFF_FFFF, 0xFF80_0000, 1];
    let numbers = [&ties.map(f32::from_bits)[..], &noise(1, 101)].concat();
    let mut pairs = vec![u32::MAX; numbers.len().div_ceil(2)];
    Pair::Halves.of_neighbours(&numbers, &mut pairs);
    for (half, number) in bytemuck::cast_slice::<_, bf16>(&pairs).iter().zip(numbers.iter().chain([&0.0])) {
        assert!(*half == bf16::from_f32(*number) || half.is_nan() && number.is_nan(), "{number}");
    }
}

#[test]
fn a_large_factor_is_right_and_has_the_same_bits_on_any_threads() {
    let (size, x) = (1541, matrix(1, (8, 1541), false));
    let factor = || {
        let mut gram = Array2::eye(size);
        add_gram(gram.view_mut(), x.view(), Precision::Full);
        (gram.clone(), cholesky(gram).unwrap())
    };
    let (gram, upper) = on_threads(1, factor);
    assert!(worst_error(&gram, upper.t(), upper.view(), |row, column| row <= column) < 1e-4);
    assert_eq!(on_threads(3, factor).1, upper);
}

#[test]
fn the_covariance_of_sparse_columns_stays_positive_definite() {
    let (rows, width) = (1500, 600);
    let spikes = matrix(1, (rows, width), false).mapv(|value| if value > 0.98 { 30.0 * value } else { 0.0 });
    let (x, mut gram) = (spikes + &matrix(2, (1, width), false), Array2::zeros((width, width)));
    add_gram(gram.view_mut(), x.view(), Precision::Reduced);
    let mean = x.mean_axis(ndarray::Axis(0)).unwrap().insert_axis(ndarray::Axis(0));
    let upper = cholesky(gram / rows as f32 - mean.t().dot(&mean)).unwrap();
    let variance = x.column(0).var(0.0);
    assert!((upper[[0, 0]].powi(2) / variance - 1.0).abs() < 0.02);
}

#[test]
fn a_matrix_that_is_not_positive_definite_has_no_factor() {
    for (place, value) in [(0, 0.0), (99, -1.0), (57, f32::NAN), (20, f32::INFINITY)] {
        let mut matrix = Array2::eye(100);
        matrix[[place, place]] = value;
        assert!(cholesky(matrix).is_none());
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn reduced_precision_rounds_only_the_operands(sizes in [64..90usize, 100..700usize, 100..300usize], by_columns: [bool; 2]) {
        let [height, depth, width] = sizes;
        let (a, b) = (matrix(1, (height, depth + 1), by_columns[0]), matrix(2, (depth + 1, width), by_columns[1]));
        let (a, b, mut c) = (a.slice(s![.., 1..]), b.slice(s![1.., ..]), Array2::zeros((height, width)));
        matmul(a, b, c.view_mut(), false, Precision::Reduced);
        let [a, b] = [a, b].map(|operand| reduced(operand, [depth, width]));
        prop_assert!(worst_error(&c, a.view(), b.view(), |_, _| true) < 5e-4);
    }

    #[test]
    fn updates_add_up_to_the_gram_matrix(rows in 2..600usize, width in prop_oneof![1..256usize, 256..700usize], by_columns: bool) {
        let (x, mut gram) = (matrix(1, (rows, width), by_columns), Array2::zeros((width, width)));
        add_gram(gram.view_mut(), x.slice(s![..rows / 3, ..]), Precision::Reduced);
        add_gram(gram.view_mut(), x.slice(s![rows / 3.., ..]), Precision::Reduced);
        // Each of `rows` products is off by about 1/540.
        let most = if width < 256 { 1e-3 } else { 0.01 * (rows as f64).sqrt() };
        prop_assert!(worst_error(&gram, x.t(), x.view(), |row, column| row <= column) < most);
    }

    #[test]
    fn a_factor_is_triangular_and_gives_its_matrix_back(size in 1..200usize) {
        let mut gram = Array2::eye(size);
        add_gram(gram.view_mut(), matrix(1, (size, size), false).view(), Precision::Full);
        let upper = cholesky(gram.clone()).unwrap();
        prop_assert!(upper.indexed_iter().all(|((row, column), &value)| row <= column || value == 0.0));
        prop_assert!(worst_error(&gram, upper.t(), upper.view(), |row, column| row <= column) < 1e-3);
    }
}
