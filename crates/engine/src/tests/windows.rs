use proptest::prelude::*;

use super::{noise, seeded, whole};
use crate::kernels::rows::{Fold, fold_rows};
use crate::kernels::simd::Level;
use crate::kernels::window::{Slide, Sweep, Taps};
use crate::kernels::winograd::Winograd;

fn slide(input: usize, window: usize, stride: usize, dilation: usize, padding: usize) -> Slide {
    let output = (input + 2 * padding + stride).saturating_sub((window - 1) * dilation + 1) / stride;
    Slide { input, output, window, stride, dilation, padding }
}

fn slides() -> impl Strategy<Value = Slide> {
    (1..14usize, 1..5usize, 1..3usize, 1..3usize, 0..4usize).prop_map(|(a, b, c, d, e)| slide(a, b, c, d, e))
}

/// For each pixel of the result, the taps that are inside the input, and the pixels under them.
fn taps([down, across]: [Slide; 2]) -> Vec<Vec<(usize, usize)>> {
    let place = |slide: Slide, output: usize, tap: usize| {
        (output * slide.stride + tap * slide.dilation).checked_sub(slide.padding).filter(|&place| place < slide.input)
    };
    let under = |pixel: usize, tap: usize| {
        let y = place(down, pixel / across.output, tap / across.window)?;
        Some((tap, y * across.input + place(across, pixel % across.output, tap % across.window)?))
    };
    let window = |pixel| (0..down.window * across.window).filter_map(|tap| under(pixel, tap)).collect();
    (0..down.output * across.output).map(window).collect()
}

fn folded(fold: Fold, initial: f32, elements: impl Iterator<Item = f32>) -> f32 {
    elements.fold(initial, [|a, b| a + b, f32::max, f32::min][fold as usize])
}

fn folds() -> impl Strategy<Value = Fold> {
    prop::sample::select(&[Fold::Sum, Fold::Maximum, Fold::Minimum][..])
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn sweeps_match_plain_loops(slides in [slides(), slides()], channels in 1..150usize, fold in folds()) {
        let source = whole(1, slides[0].input * slides[1].input * channels, 100.0);
        let weights = whole(2, slides[0].window * slides[1].window * channels, 100.0);
        let (mut convolved, mut pooled) = (Vec::new(), Vec::new());
        for window in taps(slides) {
            for channel in 0..channels {
                let at = |numbers: &[f32], position: usize| numbers[position * channels + channel];
                convolved.push(window.iter().map(|&(tap, pixel)| at(&weights, tap) * at(&source, pixel)).sum());
                pooled.push(folded(fold, 5.0, window.iter().map(|&(_, pixel)| at(&source, pixel))));
            }
        }
        for level in Level::available() {
            for (taps, expected) in [(Taps::Weighted(&weights), &convolved), (Taps::Folded(fold, 5.0), &pooled)] {
                let mut target = vec![f32::NAN; expected.len()];
                Sweep { source: &source, channels, slides, taps, finish: None }.run(level, &mut target);
                prop_assert_eq!(&target, expected);
            }
        }
    }

    #[test]
    fn row_folds_match_plain_loops(count in 1..20usize, length in 1..200usize, fold in folds()) {
        let source = whole(1, count * length, 1000.0);
        let expected: Vec<_> = source.chunks(length).map(|row| folded(fold, 5.0, row.iter().copied())).collect();
        for level in Level::available() {
            let mut target = vec![5.0; count];
            fold_rows(level, fold, &source, length, &mut target);
            prop_assert_eq!(&target, &expected);
        }
    }

    #[test]
    fn winograd_matches_the_direct_sum(sizes in [3..11usize, 3..11usize], padding in 0..3usize, inputs in 16..36usize, outputs in 16..36usize) {
        let slides = sizes.map(|size| slide(size, 3, 1, 1, padding));
        let (source, kernel) = (noise(1, sizes[0] * sizes[1] * inputs), noise(2, 9 * inputs * outputs));
        let product = |(tap, pixel): (usize, usize), output: usize| {
            (0..inputs).map(|input| source[pixel * inputs + input] * kernel[(tap * inputs + input) * outputs + output]).sum::<f32>()
        };
        let windows = taps(slides);
        let sum = |at: usize| windows[at / outputs].iter().map(|&tap| product(tap, at % outputs)).sum::<f32>();
        let expected: Vec<_> = (0..windows.len() * outputs).map(sum).collect();
        for level in Level::available() {
            let mut target = vec![f32::NAN; expected.len()];
            Winograd::new(level, &kernel, inputs, outputs).run(level, &source, slides, None, &mut target);
            prop_assert!(target.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 5e-4));
        }
    }
}
