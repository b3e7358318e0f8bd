//! Linear algebra on matrices in memory: products, symmetric updates and Cholesky's factor.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, s};

use crate::buffer::Scratch;
use crate::kernels::columns::{Columns, Packed, Strided};
use crate::kernels::gemm::{Lane, Rows, Sums, multiply, multiply_part};
use crate::kernels::operands::{COLUMNS_PER_TASK, COST_OF_MOVING, RowMatrix};
use crate::kernels::quads::Quads;
use crate::kernels::simd::{Level, vectorized};
use crate::{Precision, parallel};

/// Sets `c` to `a · b`, or adds that to it. Any strides will do.
pub fn matmul(
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    mut c: ArrayViewMut2<f32>,
    accumulate: bool,
    precision: Precision,
) {
    /// With fewer rows, rounding `b` takes as long as it saves.
    const LEAST_PAIRED_ROWS: usize = 64;
    assert_eq!((a.nrows(), a.ncols(), b.ncols()), (c.nrows(), b.nrows(), c.ncols()));
    if !has_consecutive_rows(c.view()) {
        let mut copy = Array2::from_shape_fn(c.dim(), |index| c[index]);
        matmul(a, b, copy.view_mut(), accumulate, precision);
        return c.assign(&copy);
    }
    let (level, sums) = (Level::best(), if accumulate { Sums::Accumulate } else { Sums::Replace(None) });
    let pair = precision.pair_for(b.dim().into()).filter(|_| a.nrows() >= LEAST_PAIRED_ROWS);
    let copy = (pair.is_some() || !has_consecutive_rows(a)).then(|| RowMatrix::new(level, a, pair));
    let left = copy.as_ref().map_or(a, RowMatrix::view);
    let starts = Rows::starts_in(left);
    let rows = Rows::of(left, &starts).holding(pair.into());
    match Strided::of(b).filter(|_| pair.is_none()) {
        Some(right) => multiply(level, rows, Columns::Strided(right), c, sums),
        None => multiply(level, rows, Columns::Packed(&Packed::of(level, b, pair)), c, sums),
    }
}

fn has_consecutive_rows(matrix: ArrayView2<f32>) -> bool {
    (matrix.ncols() <= 1 || matrix.strides()[1] == 1) && matrix.strides()[0] >= 0
}

/// Adds `xᵀx` to the upper triangle of `gram`, and leaves rubbish near the diagonal in the lower one. At reduced
/// precision the columns of `x`, which must be finite, may be rounded to bytes. Their means stay exact.
pub fn add_gram(mut gram: ArrayViewMut2<f32>, x: ArrayView2<f32>, precision: Precision) {
    /// A smaller matrix takes no time to speak of, and so keeps the same bits on more processors.
    const LEAST_WIDTH: usize = 256;
    /// A column's peak is then at most 32 times its root mean square, and the noise at most 0.5% of its power.
    const ROWS_PER_SCALE: usize = 1024;
    let level = Level::best();
    if precision == Precision::Reduced && x.ncols() >= LEAST_WIDTH && level.multiplies_bytes() {
        return x.axis_chunks_iter(Axis(0), ROWS_PER_SCALE).for_each(|x| add_gram_of_bytes(level, gram.view_mut(), x));
    }
    let right = Packed::of(level, x, None);
    add_upper_product(level, gram, &RowMatrix::of_columns(level, &right, x.ncols()), &right);
}

fn add_gram_of_bytes(level: Level, gram: ArrayViewMut2<f32>, x: ArrayView2<f32>) {
    let (count, [peaks, totals]) = (x.nrows() as f32, peaks_and_sums(x));
    let steps = peaks.mapv(|peak| (peak / 127.0).max(f32::MIN_POSITIVE));
    let Quads { packed, sums } = Quads::of(level, x, &steps.recip().to_vec());
    let left = RowMatrix::of_columns(level, &packed, x.ncols()).unsigned();
    for_each_upper_tile(gram, &left, |rows, [top, first], mut tile| {
        let (mut products, columns) = (Scratch::new(tile.len()), first..first + tile.ncols());
        let target = ArrayViewMut2::from_shape(tile.dim(), products.floats_mut()).expect("sized to fit");
        multiply_part(level, rows.holding(Lane::Bytes), Columns::Packed(&packed), first, target, Sums::Integers);
        let products = bytemuck::cast_slice::<_, i32>(products.floats()).chunks(columns.len());
        let [steps, totals] = [&steps, &totals].map(|all| all.as_slice().unwrap_or_default());
        for ((row, mut target), products) in (top..).zip(tile.outer_iter_mut()).zip(products) {
            // The bytes count about their own mean, and the exact one takes its place. Most of a sparse column's values
            // round the same way, and with that error in the mean, the covariance would not be positive definite.
            let (step, byte_mean, mean) = (steps[row], sums[row] as f32 / count, totals[row] / count);
            let others = sums[columns.clone()].iter().zip(&steps[columns.clone()]).zip(&totals[columns.clone()]);
            let terms = target.as_slice_mut().unwrap_or_default().iter_mut().zip(products).zip(others);
            vectorized(
                #[inline(always)]
                || {
                    for ((target, &product), ((&sum, other_step), total)) in terms {
                        let centred = (product - 128 * sum) as f32 - byte_mean * sum as f32;
                        *target += centred * step * other_step + mean * total;
                    }
                },
            );
        }
    });
}

/// Of each column: the largest magnitude, and the sum.
fn peaks_and_sums(x: ArrayView2<f32>) -> [Array1<f32>; 2] {
    let mut both = Array2::<f32>::zeros((2, x.ncols()));
    let tasks = both.axis_chunks_iter_mut(Axis(1), COLUMNS_PER_TASK).zip(x.axis_chunks_iter(Axis(1), COLUMNS_PER_TASK));
    parallel::for_each_if_worth(COST_OF_MOVING * x.len(), tasks, |(mut both, part)| {
        let (mut peaks, mut sums) = both.multi_slice_mut((s![0, ..], s![1, ..]));
        for row in part.outer_iter() {
            peaks.zip_mut_with(&row, |peak, value| *peak = if value.abs() > *peak { value.abs() } else { *peak });
            sums += &row;
        }
    });
    [0, 1].map(|which| both.row(which).to_owned())
}

/// Adds `left · right` to the tiles of `target` that reach its upper triangle.
fn add_upper_product(level: Level, target: ArrayViewMut2<f32>, left: &RowMatrix, right: &Packed) {
    for_each_upper_tile(target, left, |rows, [_, first], tile| {
        multiply_part(level, rows, Columns::Packed(right), first, tile, Sums::Accumulate);
    });
}

/// `work` gets a tile of `target` that reaches its upper triangle, after its rows of `left` and its first row and column.
fn for_each_upper_tile(
    target: ArrayViewMut2<f32>,
    left: &RowMatrix,
    work: impl Fn(Rows, [usize; 2], ArrayViewMut2<f32>) + Sync,
) {
    /// Whole panels at any level. A lower tile wastes less at the diagonal, and a taller one reads the columns less often.
    const TILE: [usize; 2] = [192, 512];
    assert!(target.is_square() && has_consecutive_rows(target.view()));
    let (left, size) = (left.view(), target.nrows());
    let starts = Rows::starts_in(left);
    let height = if size < 8 * TILE[0] { TILE[0] / 3 } else { TILE[0] };
    let mut tiles = Vec::new();
    for (top, band) in (0..).step_by(height).zip(target.into_axis_chunks_iter_mut(Axis(0), height)) {
        let rows = Rows::of(left, &starts[top..top + band.nrows()]);
        let parts = band.slice_move(s![.., top..]).into_axis_chunks_iter_mut(Axis(1), TILE[1]);
        tiles.extend((top..).step_by(TILE[1]).zip(parts).map(|(first, part)| (rows, [top, first], part)));
    }
    if left.ncols() > 0 {
        parallel::for_each_if_worth(size * size / 2 * left.ncols(), tiles, |(rows, corner, tile)| {
            work(rows, corner, tile)
        });
    }
}

/// The upper triangular `U` with `UᵀU = matrix`, from that one's upper triangle. `None` unless it is positive definite.
pub fn cholesky(mut matrix: Array2<f32>) -> Option<Array2<f32>> {
    factor(matrix.view_mut())?;
    for (number, mut row) in matrix.outer_iter_mut().enumerate() {
        row.slice_mut(s![..number]).fill(0.0);
    }
    Some(matrix)
}

/// So few rows are settled one by one.
const LEAF: usize = 16;

/// Takes a band of rows at a time, and leaves rubbish in the lower triangle.
fn factor(mut matrix: ArrayViewMut2<f32>) -> Option<()> {
    /// The copies of a band stay small, and are deep enough to hide the time that the rest takes to read.
    const BAND: usize = 512;
    while matrix.nrows() > LEAF {
        let height = (matrix.nrows() / 2).next_multiple_of(LEAF).min(BAND);
        let (band, below) = matrix.split_at(Axis(0), height);
        let (mut corner, mut beside) = band.split_at(Axis(1), height);
        factor(corner.view_mut())?;
        solve_transposed(corner.view(), beside.view_mut());

        matrix = below.slice_move(s![.., height..]);
        let (level, right) = (Level::best(), Packed::of(Level::best(), beside.view(), None));
        let left = RowMatrix::of_columns(level, &right, beside.ncols()).negated();
        add_upper_product(level, matrix.view_mut(), &left, &right);
    }
    for row in 0..matrix.nrows() {
        for column in row..matrix.ncols() {
            let taken: f32 = (0..row).map(|earlier| matrix[[earlier, row]] * matrix[[earlier, column]]).sum();
            matrix[[row, column]] -= taken;
        }
        let pivot = Some(matrix[[row, row]]).filter(|pivot| *pivot > 0.0 && pivot.is_finite())?;
        matrix.slice_mut(s![row, row..]).mapv_inplace(|value| value / pivot.sqrt());
    }
    Some(())
}

/// Replaces `b` by the `x` with `upperᵀ x = b`. Its columns are independent.
fn solve_transposed(upper: ArrayView2<f32>, b: ArrayViewMut2<f32>) {
    let (cost, lower) = (upper.len() * b.ncols() / 2, RowMatrix::new(Level::best(), upper.t(), None).negated());
    parallel::for_each_if_worth(cost, b.into_axis_chunks_iter_mut(Axis(1), COLUMNS_PER_TASK), |mut part| {
        // Rows that follow each other are read in place, and do not drive each other out of the cache.
        let mut copy = part.to_owned();
        substitute(lower.view(), copy.view_mut());
        part.assign(&copy);
    });
}

/// Forward substitution, with the negative of a lower triangular matrix.
fn substitute(lower: ArrayView2<f32>, mut rows: ArrayViewMut2<f32>) {
    if rows.nrows() > LEAF {
        let half = (rows.nrows() / 2).next_multiple_of(LEAF);
        let (mut top, mut bottom) = rows.split_at(Axis(0), half);
        substitute(lower.slice(s![..half, ..half]), top.view_mut());
        matmul(lower.slice(s![half.., ..half]), top.view(), bottom.view_mut(), true, Precision::Full);
        return substitute(lower.slice(s![half.., half..]), bottom);
    }
    let width = rows.ncols();
    let rows = rows.as_slice_mut().expect("whole rows of a copy");
    vectorized(
        #[inline(always)]
        || {
            for (number, factors) in lower.outer_iter().enumerate() {
                let (settled, rest) = rows.split_at_mut(number * width);
                let (row, pivot) = (&mut rest[..width], -factors[number]);
                for (earlier, factor) in settled.chunks(width).zip(factors) {
                    row.iter_mut().zip(earlier).for_each(|(value, earlier)| *value += factor * earlier);
                }
                row.iter_mut().for_each(|value| *value /= pivot);
            }
        },
    );
}
