//! 3x3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3).
//!
//! Each 6x6 patch of the input and each kernel is transformed, 36 matrix products sum over the
//! channels, and each result is transformed back to 4x4 pixels. The error is about ten times that
//! of the direct sum: a few parts in a million of the largest output.

use ndarray::{Array2, ArrayViewMut2};

use super::columns::{Columns, Packed};
use super::epilogue::Finish;
use super::gemm::{Rows, Sums, multiply};
use super::simd::{Level, MOST_LANES, Vector, dispatch};
use super::window::Slide;
use crate::buffer::Scratch;
use crate::parallel;

const PATCH: usize = 6;
const TILE: usize = 4;
const POINTS: usize = PATCH * PATCH;

/// Whether the method applies and pays. It depends on the shapes of one image alone, so that a
/// sample's bits do not depend on its batch or on the processor.
pub fn suits(slides: &[Slide; 2], inputs: usize, outputs: usize) -> bool {
    // With fewer tiles, reading the larger kernels takes longer than the multiplications saved.
    let tiles: usize = slides.iter().map(|slide| slide.output.div_ceil(TILE)).product();
    slides.iter().all(|slide| (slide.window, slide.stride, slide.dilation) == (3, 1, 1) && slide.output >= 2 * TILE)
        && tiles >= 16
        && inputs.min(outputs) >= 2 * MOST_LANES
}

/// Transformed kernels: one matrix for each point of a patch.
pub struct Winograd {
    matrices: Vec<Packed>,
    inputs: usize,
    outputs: usize,
}

impl Winograd {
    /// `kernel` has shape [3, 3, inputs, outputs].
    pub fn new(level: Level, kernel: &[f32], inputs: usize, outputs: usize) -> Self {
        const G: [[f32; 3]; PATCH] = [
            [1.0 / 4.0, 0.0, 0.0],
            [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
            [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
            [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
            [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
            [0.0, 0.0, 1.0],
        ];
        let mix = |[a, b, c]: [f32; 3], thirds: &[f32]| -> Vec<f32> {
            let (first, rest) = thirds.split_at(thirds.len() / 3);
            let (second, third) = rest.split_at(first.len());
            first.iter().zip(second).zip(third).map(|((x, y), z)| a * x + b * y + c * z).collect()
        };
        let mut matrices = Vec::with_capacity(POINTS);
        for down in G {
            let row = mix(down, &kernel[..9 * inputs * outputs]);
            matrices.extend(G.map(|across| {
                let matrix =
                    Array2::from_shape_vec((inputs, outputs), mix(across, &row)).expect("one tap of the kernel");
                Packed::of(level, matrix.view(), None)
            }));
        }
        Self { matrices, inputs, outputs }
    }

    /// Convolves one image, which like `target` has shape [height, width, channels].
    pub fn run(&self, level: Level, source: &[f32], slides: [Slide; 2], finish: Option<Finish>, target: &mut [f32]) {
        /// The floats of transformed patches and products that stay in the second-level cache.
        const WORKING_SET: usize = 1 << 17;
        let [tile_rows, tiles_across] = slides.map(|slide| slide.output.div_ceil(TILE));
        let per_row = POINTS * tiles_across * (self.inputs + self.outputs);
        // Every band reads all the kernels, so large ones are better split by point.
        let band = if POINTS * self.inputs * self.outputs > 2 * WORKING_SET {
            (64 / tiles_across).max(1)
        } else {
            (WORKING_SET / per_row).max(1)
        };
        let bands = target.chunks_mut(band * TILE * slides[1].output * self.outputs).enumerate();
        parallel::for_each(bands, |(index, target)| {
            let first = index * band;
            self.run_band(level, source, slides, first..tile_rows.min(first + band), target);
            if let Some(finish) = finish {
                finish.below(first * TILE * slides[1].output).apply(level, target);
            }
        });
    }

    fn run_band(
        &self,
        level: Level,
        source: &[f32],
        slides: [Slide; 2],
        rows: std::ops::Range<usize>,
        target: &mut [f32],
    ) {
        let (inputs, outputs, across) = (self.inputs, self.outputs, slides[1].output.div_ceil(TILE));
        let tiles = rows.len() * across;
        // Both hold [tile, point, channel]. The gap keeps the tiles out of each other's cache sets.
        let [patch_size, product_size] = [inputs, outputs].map(|channels| POINTS * channels + MOST_LANES);
        let (mut patches, mut products) = (Scratch::new(tiles * patch_size), Scratch::new(tiles * product_size));
        let share = parallel::share(rows.len(), 16 * tiles * patch_size);
        let zeros = &vec![0.0; inputs][..];
        parallel::for_each(patches.floats_mut().chunks_mut(share * across * patch_size).enumerate(), |(task, part)| {
            for (tile, patch) in ((rows.start + task * share) * across..).zip(part.chunks_mut(patch_size)) {
                let pixels = &std::array::from_fn(|point| {
                    let y = (tile / across * TILE + point / PATCH).wrapping_sub(slides[0].padding);
                    let x = (tile % across * TILE + point % PATCH).wrapping_sub(slides[1].padding);
                    let is_inside = y < slides[0].input && x < slides[1].input;
                    if is_inside { &source[(y * slides[1].input + x) * inputs..][..inputs] } else { zeros }
                });
                dispatch!(level, transform_patch(pixels: &[&[f32]; POINTS], patch: &mut [f32]));
            }
        });

        let starts: Vec<_> = (0..tiles).map(|tile| tile * patch_size).collect();
        let all = ArrayViewMut2::from_shape((tiles, product_size), products.floats_mut()).expect("sized to fit");
        let by_point = all.into_axis_chunks_iter_mut(ndarray::Axis(1), outputs).zip(&self.matrices).enumerate();
        parallel::for_each(by_point, |(point, (target, matrix))| {
            let runs = [point * inputs];
            let rows = Rows::new(patches.floats(), &starts, &runs, inputs);
            multiply(level, rows, Columns::Packed(matrix), target, Sums::Replace(None));
        });

        let line = slides[1].output * outputs;
        let parts = target.chunks_mut(share * TILE * line).zip(products.floats().chunks(share * across * product_size));
        parallel::for_each(parts, |(target, products)| {
            for (lines, products) in target.chunks_mut(TILE * line).zip(products.chunks(across * product_size)) {
                for (tile, product) in products.chunks(product_size).enumerate() {
                    let place = Place { first: tile * TILE * outputs, line, channels: outputs };
                    dispatch!(level, transform_product(product: &[f32], place: Place, lines: &mut [f32]));
                }
            }
        });
    }
}

#[inline(always)]
fn spread<V: Vector>([a, b, c, d, e, f]: [V; PATCH]) -> [V; PATCH] {
    let (two, four, minus_four, minus_five) = (V::splat(2.0), V::splat(4.0), V::splat(-4.0), V::splat(-5.0));
    let (even, odd) = (c.mul_add(minus_four, e), b.mul_add(minus_four, d));
    let (outer, inner) = (e.subtract(c), d.subtract(b).multiply(two));
    let (first, last) = (a.mul_add(four, c.mul_add(minus_five, e)), b.mul_add(four, d.mul_add(minus_five, f)));
    [first, even.add(odd), even.subtract(odd), outer.add(inner), outer.subtract(inner), last]
}

#[inline(always)]
fn collect<V: Vector>([a, b, c, d, e, f]: [V; PATCH]) -> [V; TILE] {
    let (near_sum, near_difference, far_sum, far_difference) = (b.add(c), b.subtract(c), d.add(e), d.subtract(e));
    [
        a.add(near_sum).add(far_sum),
        far_difference.mul_add(V::splat(2.0), near_difference),
        far_sum.mul_add(V::splat(4.0), near_sum),
        far_difference.mul_add(V::splat(8.0), near_difference).add(f),
    ]
}

#[inline(always)]
fn transform_patch<V: Vector>(pixels: &[&[f32]; POINTS], patch: &mut [f32]) {
    let channels = pixels[0].len();
    assert!(
        pixels.iter().all(|pixel| pixel.len() == channels) && V::LANES <= channels && POINTS * channels <= patch.len()
    );
    for channel in (0..channels).step_by(V::LANES) {
        let channel = channel.min(channels - V::LANES);
        let mut columns = [[V::splat(0.0); PATCH]; PATCH];
        for (x, column) in columns.iter_mut().enumerate() {
            for (y, value) in column.iter_mut().enumerate() {
                // SAFETY: the lengths were checked above.
                *value = unsafe { V::load(pixels[y * PATCH + x].as_ptr().add(channel)) };
            }
            *column = spread(*column);
        }
        let [a, b, c, d, e, f] = &columns;
        for y in 0..PATCH {
            for (x, value) in spread([a[y], b[y], c[y], d[y], e[y], f[y]]).into_iter().enumerate() {
                // SAFETY: the lengths were checked above.
                unsafe { value.store(patch.as_mut_ptr().add((y * PATCH + x) * channels + channel)) };
            }
        }
    }
}

/// Where a tile lies in the lines of the image that it touches.
#[derive(Clone, Copy)]
struct Place {
    first: usize,
    line: usize,
    channels: usize,
}

#[inline(always)]
fn transform_product<V: Vector>(product: &[f32], Place { first, line, channels }: Place, lines: &mut [f32]) {
    let (height, width) = (lines.len() / line, (line - first) / channels);
    assert!(V::LANES <= channels && POINTS * channels <= product.len());
    for channel in (0..channels).step_by(V::LANES) {
        let channel = channel.min(channels - V::LANES);
        let mut columns = [[V::splat(0.0); TILE]; PATCH];
        for (x, collected) in columns.iter_mut().enumerate() {
            let mut column = [V::splat(0.0); PATCH];
            for (y, value) in column.iter_mut().enumerate() {
                // SAFETY: the lengths were checked above.
                *value = unsafe { V::load(product.as_ptr().add((y * PATCH + x) * channels + channel)) };
            }
            *collected = collect(column);
        }
        let [a, b, c, d, e, f] = &columns;
        for y in 0..TILE.min(height) {
            for (x, value) in collect([a[y], b[y], c[y], d[y], e[y], f[y]]).into_iter().enumerate() {
                if x < width {
                    value.write(&mut lines[first + y * line + x * channels + channel..]);
                }
            }
        }
    }
}
