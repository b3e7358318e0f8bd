//! Reduces each row of a matrix to one element.

use super::simd::{Level, Vector, dispatch};
use crate::parallel;

/// The partial results of a row. Their number fixes the order of a sum on every processor.
const PARTIALS: usize = 32;

/// The reductions that have a tuned loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Maximum,
    Minimum,
}

impl Fold {
    #[inline(always)]
    pub fn apply<V: Vector>(self, a: V, b: V) -> V {
        match self {
            Self::Sum => a.add(b),
            Self::Maximum => a.maximum(b),
            Self::Minimum => a.minimum(b),
        }
    }

    /// The value that changes no other.
    fn identity(self) -> f32 {
        match self {
            Self::Sum => -0.0,
            Self::Maximum => f32::NEG_INFINITY,
            Self::Minimum => f32::INFINITY,
        }
    }
}

/// Folds each row of `source`, which is `length` long, into the element of `target` that is there.
pub fn fold_rows(level: Level, fold: Fold, source: &[f32], length: usize, target: &mut [f32]) {
    let share = parallel::share(target.len(), 4 * target.len() * length);
    parallel::for_each(target.chunks_mut(share).zip(source.chunks(share * length)), |(target, source)| {
        dispatch!(level, fold_each(fold: Fold, source: &[f32], length: usize, target: &mut [f32]));
    });
}

#[inline(always)]
fn fold_each<V: Vector>(fold: Fold, source: &[f32], length: usize, target: &mut [f32]) {
    match fold {
        Fold::Sum => fold_with::<V>(Fold::Sum, source, length, target),
        Fold::Maximum => fold_with::<V>(Fold::Maximum, source, length, target),
        Fold::Minimum => fold_with::<V>(Fold::Minimum, source, length, target),
    }
}

#[inline(always)]
fn fold_with<V: Vector>(fold: Fold, source: &[f32], length: usize, target: &mut [f32]) {
    let vectors = PARTIALS / V::LANES;
    for (result, row) in target.iter_mut().zip(source.chunks_exact(length)) {
        let (chunks, rest) = row.as_chunks::<PARTIALS>();
        let mut total = V::splat(*result);
        let mut lanes = [0.0; 2 * PARTIALS];
        if !chunks.is_empty() {
            let mut partials = [V::splat(fold.identity()); PARTIALS / 4];
            for chunk in chunks {
                for (index, partial) in partials[..vectors].iter_mut().enumerate() {
                    *partial = fold.apply(*partial, V::read(&chunk[index * V::LANES..]));
                }
            }
            for (index, partial) in partials[..vectors].iter().enumerate() {
                partial.write(&mut lanes[index * V::LANES..]);
            }
            for half in [16, 8, 4, 2, 1] {
                for first in (0..half).step_by(V::LANES) {
                    fold.apply(V::read(&lanes[first..]), V::read(&lanes[first + half..])).write(&mut lanes[first..]);
                }
            }
            total = fold.apply(total, V::splat(lanes[0]));
        }
        for &element in rest {
            total = fold.apply(total, V::splat(element));
        }
        total.write(&mut lanes);
        *result = lanes[0];
    }
}
