//! Slides a window over each channel of an image: depthwise convolution and pooling.

use std::ops::Range;

use super::epilogue::{Finish, finish_rows};
use super::rows::Fold;
use super::simd::{Level, MOST_LANES, Vector, dispatch, prefetch};
use crate::parallel;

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
    /// Neighbours share each load of the weights. A pixel at the border takes as many more channels.
    const GROUP: usize = 4;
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
            let together = if stretch >= GROUP { GROUP } else { 1 };
            for pixel in (0..stretch).step_by(together) {
                // The last group overlaps the one before it.
                let pixel = pixel.min(stretch - together);
                let (source, target) =
                    (sweep.source.as_ptr().wrapping_add(pixel * step), &mut target[pixel * channels..]);
                // SAFETY: the taps of every pixel of the stretch were checked above.
                unsafe {
                    match (channels / (2 * V::LANES), together) {
                        (0, GROUP) => sweep_pixels::<V, GROUP, 1, false>(sweep, source, step, &taps, target),
                        (0, _) => sweep_pixels::<V, 1, 1, false>(sweep, source, step, &taps, target),
                        (_, GROUP) => sweep_pixels::<V, GROUP, 2, true>(sweep, source, step, &taps, target),
                        (GROUP.., _) => sweep_pixels::<V, 1, { 2 * GROUP }, true>(sweep, source, step, &taps, target),
                        _ => sweep_pixels::<V, 1, 2, true>(sweep, source, step, &taps, target),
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

/// Works on `VECTORS` of channels at a time, or unless `WIDE`, on one channel.
///
/// # Safety
/// For each tap and pixel, `source` and the weights must hold all channels at the tap's offsets.
/// If `WIDE`, the channels must fill that many vectors.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn sweep_pixels<V: Vector, const PIXELS: usize, const VECTORS: usize, const WIDE: bool>(
    sweep: &Sweep,
    source: *const f32,
    step: usize,
    taps: &[(usize, usize)],
    target: &mut [f32],
) {
    let lanes = if WIDE { V::LANES } else { 1 };
    let initial = if let Taps::Folded(_, initial) = sweep.taps { initial } else { 0.0 };
    assert!(PIXELS * sweep.channels <= target.len());
    for channel in (0..sweep.channels).step_by(VECTORS * lanes) {
        let channel = channel.min(sweep.channels - VECTORS * lanes);
        let mut sums = [[V::splat(initial); VECTORS]; PIXELS];
        // SAFETY: the caller's promise, and the check above.
        unsafe {
            // What the next pixels write, and the line of the source that they are the first to read.
            if WIDE && let Some(&(last, _)) = taps.last() {
                for pixel in 0..PIXELS {
                    for line in (channel..channel + VECTORS * lanes).step_by(MOST_LANES) {
                        prefetch(target.as_ptr().wrapping_add((PIXELS + pixel) * sweep.channels + line).cast());
                        prefetch(source.wrapping_add((PIXELS + pixel) * step + last + line).cast());
                    }
                }
            }
            match sweep.taps {
                Taps::Weighted(weights) => {
                    for &(offset, weight) in taps {
                        for vector in 0..VECTORS {
                            let first = channel + vector * lanes;
                            let weights = V::load_some(weights.as_ptr().add(weight + first), lanes);
                            for pixel in 0..PIXELS {
                                let elements = V::load_some(source.add(pixel * step + offset + first), lanes);
                                sums[pixel][vector] = elements.mul_add(weights, sums[pixel][vector]);
                            }
                        }
                    }
                }
                Taps::Folded(fold, _) => {
                    for &(offset, _) in taps {
                        for vector in 0..VECTORS {
                            for pixel in 0..PIXELS {
                                let elements =
                                    V::load_some(source.add(pixel * step + offset + channel + vector * lanes), lanes);
                                sums[pixel][vector] = fold.apply(sums[pixel][vector], elements);
                            }
                        }
                    }
                }
            }
            for pixel in 0..PIXELS {
                for vector in 0..VECTORS {
                    sums[pixel][vector]
                        .store_some(target.as_mut_ptr().add(pixel * sweep.channels + channel + vector * lanes), lanes);
                }
            }
        }
    }
}
