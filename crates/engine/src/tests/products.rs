use ndarray::{Array2, ArrayView2, ArrayViewMut2, ShapeBuilder, s};
use proptest::prelude::*;

use super::{noise, seeded, view, whole};
use crate::kernels::columns::{Codes, Columns, Packed, Strided};
use crate::kernels::epilogue::{Epilogue, Finish, Stage};
use crate::kernels::gemm::{Lane, Rows, Sums, multiply};
use crate::kernels::pairs::Pair;
use crate::kernels::simd::Level;
use crate::kernels::transpose::transpose;
use crate::{Precision, matmul};
use quantize_ir::Scalar;

fn plain(a: &[f32], b: &[f32], [height, depth, width]: [usize; 3]) -> Vec<i32> {
    let sum = |at: usize| (0..depth).map(|k| a[at / width * depth + k] as i32 * b[k * width + at % width] as i32).sum();
    (0..height * width).map(sum).collect()
}

fn tuned(level: Level, a: &[f32], columns: Columns, sizes: [usize; 3], sums: Sums) -> Vec<f32> {
    tuned_in(Lane::Float, level, a, columns, sizes, sums)
}

fn tuned_in(
    lane: Lane,
    level: Level,
    a: &[f32],
    columns: Columns,
    [height, depth, width]: [usize; 3],
    sums: Sums,
) -> Vec<f32> {
    let starts: Vec<_> = (0..height).map(|row| row * depth).collect();
    let mut target = vec![f32::NAN; height * width];
    let rows = Rows::new(a, &starts, &[0], depth).holding(lane);
    multiply(level, rows, columns, ArrayViewMut2::from_shape((height, width), &mut target).unwrap(), sums);
    target
}

fn sizes() -> impl Strategy<Value = [usize; 3]> {
    prop_oneof![[1..20usize, 1..600usize, 1..150usize], [380..420usize, 1..20usize, 1..70usize]]
}

#[test]
fn sums_of_the_largest_bytes_are_exact() {
    let sizes @ [_, depth, width] = [2, 4099, 17];
    let (a, b) = (vec![255.0; 2 * depth], vec![-255.0; depth * width]);
    for level in Level::available() {
        let sums = tuned(level, &a, Columns::Strided(Strided { data: &b, strides: [width, 1] }), sizes, Sums::Integers);
        assert_eq!(bytemuck::cast_slice::<f32, i32>(&sums), [-255 * 255 * 4099; 34]);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn every_form_of_the_weights_gives_exact_integer_sums(sizes in sizes(), group in 1..40usize) {
        let [height, depth, width] = sizes;
        let (a, codes) = (whole(1, height * depth, 255.0), whole(2, depth * width, 127.0));
        let of_groups = whole(3, depth * width, 127.0);
        let zeros: Vec<_> = (0..depth * width).map(|at| of_groups[at / width / group * width + at % width]).collect();
        let b: Vec<_> = codes.iter().zip(&zeros).map(|(code, zero)| code - zero).collect();
        let expected = plain(&a, &b, sizes);
        let [codes, zeros, ones] = [(Scalar::I8, codes), (Scalar::F32, zeros), (Scalar::F32, vec![1.0; b.len()])]
            .map(|(scalar, numbers)| view(scalar, &[depth, width], numbers));
        for level in Level::available() {
            let mut by_columns = vec![0.0; b.len()];
            transpose(level, &b, width, &mut by_columns, depth, [depth, width]);
            let by_rows = Strided { data: &b, strides: [width, 1] };
            let (packed, coded) = (Packed::of(level, ArrayView2::from_shape((depth, width), &b).unwrap(), None), Codes::new(level, &codes, &zeros, &ones));
            let transposed = Columns::Strided(Strided { data: &by_columns, strides: [1, depth] });
            for columns in [Columns::Strided(by_rows), transposed, Columns::Packed(&packed), Columns::Codes(&coded)] {
                let sums = tuned(level, &a, columns, sizes, Sums::Integers);
                prop_assert_eq!(bytemuck::cast_slice::<f32, i32>(&sums), &expected[..]);
            }
        }
    }

    #[test]
    fn pairs_give_exact_sums_of_bytes(sizes in sizes(), extreme: bool) {
        let [height, half, width] = sizes;
        let numbers = |seed, count, sign: f32| if extreme { vec![sign * 255.0; count] } else { whole(seed, count, 255.0) };
        let (a, b) = (numbers(1, 2 * height * half, 1.0), numbers(2, 2 * half * width, -1.0));
        let mut left = vec![0; height * half];
        Pair::Integers.of_neighbours(&a, &mut left);
        let expected = plain(&a, &b, [height, 2 * half, width]);
        let b = Array2::from_shape_vec((2 * half, width), b).unwrap();
        for level in Level::available().into_iter().filter(|&level| level.multiplies_integer_pairs()) {
            let (pair, left) = (Some(Pair::Integers), bytemuck::cast_slice(&left));
            let right = Packed::of(level, b.view(), pair);
            let sums = tuned_in(pair.into(), level, left, Columns::Packed(&right), sizes, Sums::Integers);
            prop_assert_eq!(bytemuck::cast_slice::<f32, i32>(&sums), &expected[..]);
        }
    }

    #[test]
    fn an_epilogue_has_the_bits_of_its_separate_steps(sizes in sizes()) {
        let [height, depth, width] = sizes;
        let (a, b, residual) = (whole(1, height * depth, 3.0), whole(2, depth * width, 3.0), noise(3, height * width));
        let columns = [4, 5, 6, 7].map(|seed| noise(seed, width));
        let mut epilogue = Epilogue::new(width);
        for (stage, numbers) in [Stage::Shift, Stage::Scale, Stage::Rescale, Stage::Bias].into_iter().zip(&columns) {
            prop_assert!(epilogue.set(stage, numbers));
        }
        prop_assert!(epilogue.set(Stage::Floor, &[0.0]) && epilogue.set(Stage::Ceiling, &[6.0]));
        let finished = |(at, sum): (usize, i32)| {
            let [shift, scale, rescale, bias] = columns.each_ref().map(|numbers| numbers[at % width]);
            ((sum as f32 + shift) * scale * rescale + bias + residual[at]).clamp(0.0, 6.0)
        };
        let expected: Vec<_> = plain(&a, &b, sizes).into_iter().enumerate().map(finished).collect();
        let sums = Sums::Replace(Some(Finish { epilogue: &epilogue, residual: Some(&residual) }));
        for level in Level::available() {
            prop_assert_eq!(&tuned(level, &a, Columns::Strided(Strided { data: &b, strides: [width, 1] }), sizes, sums), &expected);
        }
    }

    #[test]
    fn matmul_takes_any_strides(sizes in [0..30usize, 0..30usize, 0..30usize], by_columns: [bool; 3], accumulate: bool) {
        let [height, depth, width] = sizes;
        let matrix = |seed: usize, rows: usize, columns: usize| {
            Array2::from_shape_vec((2 * rows, columns).set_f(by_columns[seed]), whole(seed as u64, 2 * rows * columns, 9.0)).unwrap()
        };
        let (a, b, mut c) = (matrix(0, height, depth), matrix(1, depth, width), matrix(2, height, width));
        let (a, b, mut c) = (a.slice(s![..height, ..]), b.slice(s![..;2, ..]), c.slice_mut(s![..;2, ..]));
        let expected = a.dot(&b) + &c * f32::from(u8::from(accumulate));
        matmul(a, b, c.view_mut(), accumulate, Precision::Full);
        prop_assert_eq!(c, expected);
    }
}
