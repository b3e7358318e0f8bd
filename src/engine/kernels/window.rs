//! Slides a window over each channel of an image: depthwise convolution and pooling.

use std::ops::Range;

use super::epilogue::{Finish, finish_rows};
use super::rows::Fold;
use super::simd::{Level, MOST_LANES, Vector, dispatch};
use crate::engine::parallel;

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub input: usize,
    pub output: usize,
    pub window: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: usize,
}

impl Slide {
    /// An axis of size 1, which turns a line into an image.
    pub const STILL: Self = Self { input: 1, output: 1, window: 1, stride: 1, dilation: 1, padding: 0 };

    /// The positions in the window that are inside the input, for `output`.
    fn inside(&self, output: usize) -> Range<usize> {
        let reach = |edge: usize| edge.saturating_sub(output * self.stride).div_ceil(self.dilation).min(self.window);
        reach(self.padding)..reach(self.padding + self.input)
    }

    fn position(&self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilation - self.padding
    }
}

/// What is done with the elements under the window. Padding takes no part.
#[derive(Clone, Copy)]
pub enum Taps<'a> {
    /// Sums their products with weights of shape [height, width, channels].
    Weighted(&'a [f32]),
    /// Folds them into an initial value.
    Folded(Fold, f32),
}

/// Images of shape [batch, height, width, channels], and a window on them.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub source: &'a [f32],
    pub channels: usize,
    pub slides: [Slide; 2],
    pub taps: Taps<'a>,
    pub finish: Option<Finish<'a>>,
}

impl Sweep<'_> {
    pub fn run(&self, level: Level, target: &mut [f32]) {
        let [down, across] = self.slides;
        let length = across.output * self.channels;
        if target.is_empty() {
            return;
        }
        let share = parallel::share(target.len() / length, 2 * target.len() * down.window * across.window);
        parallel::for_each(target.chunks_mut(share * length).enumerate(), |(task, target)| {
            self.run_rows(level, task * share, target);
        });
    }

    /// Fills `target` with whole rows of the result, from row `first` on.
    pub fn run_rows(&self, level: Level, first: usize, target: &mut [f32]) {
        let sweep = self;
        dispatch!(level, sweep_rows(sweep: &Sweep, first: usize, target: &mut [f32]));
    }
}

#[inline(always)]
fn sweep_rows<V: Vector>(sweep: &Sweep, first: usize, target: &mut [f32]) {
    /// Neighbours share each load of the weights.
    const PIXELS: usize = 4;
    let ([down, across], channels) = (sweep.slides, sweep.channels);
    let spans: Vec<_> = (0..across.output).map(|x| across.inside(x)).collect();
    let mut taps = Vec::new();
    for (row, target) in (first..).zip(target.chunks_mut(across.output * channels)) {
        let (image, y) = (row / down.output, row % down.output);
        let mut x = 0;
        while x < across.output {
            // The pixels of a stretch have the same taps, each a step further on.
            let stretch = spans[x..].iter().take_while(|span| **span == spans[x]).count();
            taps.clear();
            for tap_y in down.inside(y) {
                let line = (image * down.input + down.position(y, tap_y)) * across.input;
                let tap = |tap_x| (line + across.position(x, tap_x), tap_y * across.window + tap_x);
                taps.extend(spans[x].clone().map(tap).map(|(pixel, weight)| (pixel * channels, weight * channels)));
            }
            let (step, target) = (across.stride * channels, &mut target[x * channels..][..stretch * channels]);
            for &(pixel, weight) in &taps {
                assert!(pixel + (stretch - 1) * step + channels <= sweep.source.len());
                assert!(!matches!(sweep.taps, Taps::Weighted(weights) if weight + channels > weights.len()));
            }
            let together = if stretch >= PIXELS { PIXELS } else { 1 };
            for pixel in (0..stretch).step_by(together) {
                // The last group overlaps the one before it.
                let pixel = pixel.min(stretch - together);
                let (source, target) =
                    (sweep.source.as_ptr().wrapping_add(pixel * step), &mut target[pixel * channels..]);
                // SAFETY: the taps of every pixel of the stretch were checked above.
                unsafe {
                    match (channels >= 2 * V::LANES, together) {
                        (true, PIXELS) => sweep_pixels::<V, PIXELS, true>(sweep, source, step, &taps, target),
                        (true, _) => sweep_pixels::<V, 1, true>(sweep, source, step, &taps, target),
                        (false, PIXELS) => sweep_pixels::<V, PIXELS, false>(sweep, source, step, &taps, target),
                        (false, _) => sweep_pixels::<V, 1, false>(sweep, source, step, &taps, target),
                    }
                }
            }
            x += stretch;
        }
        if let Some(finish) = sweep.finish {
            finish_rows::<V>(finish.below(row * across.output), target);
        }
    }
}

/// Two vectors of channels, or unless `WIDE`, one channel in every lane.
///
/// # Safety
/// `source` must point at that many floats.
#[inline(always)]
unsafe fn load_channels<V: Vector, const WIDE: bool>(source: *const f32) -> [V; 2] {
    // SAFETY: the caller's promise.
    unsafe { if WIDE { [V::load(source), V::load(source.add(V::LANES))] } else { [V::splat(*source); 2] } }
}

/// # Safety
/// For each tap and pixel, `source` and the weights must hold all channels at the tap's offsets.
/// If `WIDE`, the channels must fill two vectors.
#[inline(always)]
unsafe fn sweep_pixels<V: Vector, const PIXELS: usize, const WIDE: bool>(
    sweep: &Sweep,
    source: *const f32,
    step: usize,
    taps: &[(usize, usize)],
    target: &mut [f32],
) {
    let width = if WIDE { 2 * V::LANES } else { 1 };
    for channel in (0..sweep.channels).step_by(width) {
        let channel = channel.min(sweep.channels - width);
        let initial = if let Taps::Folded(_, initial) = sweep.taps { initial } else { 0.0 };
        let mut sums = [[V::splat(initial); 2]; PIXELS];
        for &(offset, weight) in taps {
            // SAFETY: the caller's promise.
            unsafe {
                let source = source.add(offset + channel);
                match sweep.taps {
                    Taps::Weighted(weights) => {
                        let weights = load_channels::<V, WIDE>(weights.as_ptr().add(weight + channel));
                        for (pixel, sum) in sums.iter_mut().enumerate() {
                            let [left, right] = load_channels::<V, WIDE>(source.add(pixel * step));
                            *sum = [left.mul_add(weights[0], sum[0]), right.mul_add(weights[1], sum[1])];
                        }
                    }
                    Taps::Folded(fold, _) => {
                        for (pixel, sum) in sums.iter_mut().enumerate() {
                            let [left, right] = load_channels::<V, WIDE>(source.add(pixel * step));
                            *sum = [fold.apply(sum[0], left), fold.apply(sum[1], right)];
                        }
                    }
                }
            }
        }
        for (pixel, [left, right]) in sums.into_iter().enumerate() {
            let target = &mut target[pixel * sweep.channels + channel..];
            if WIDE {
                left.write(target);
                right.write(&mut target[V::LANES..]);
            } else {
                let mut lanes = [0.0; MOST_LANES];
                left.write(&mut lanes);
                target[0] = lanes[0];
            }
        }
    }
}
