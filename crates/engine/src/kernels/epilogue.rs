//! What follows a contraction, applied to its sums while they are still in cache: batch norm or a
//! bias, a residual, and bounds.

use std::ops::Range;

use super::simd::{Level, MOST_LANES, Vector, dispatch};

/// The operations that an epilogue has, in their order. An absent one has a value that changes no
/// bit of any number, so the result is that of the separate operations.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Shift,
    Scale,
    Rescale,
    Bias,
    Residual,
    Floor,
    Ceiling,
}

pub struct Epilogue {
    /// For each of the first four stages, a number for each column, and a vector's worth to spare.
    columns: [Vec<f32>; 4],
    /// Neither is NaN, the floor is not -0, and the ceiling is not zero.
    bounds: [f32; 2],
}

impl Epilogue {
    pub fn new(width: usize) -> Self {
        let columns = [-0.0, 1.0, 1.0, -0.0].map(|neutral| vec![neutral; width + MOST_LANES]);
        Self { columns, bounds: [f32::NEG_INFINITY, f32::INFINITY] }
    }

    /// Gives `stage` a number for each column, and says whether it can have those.
    pub fn set(&mut self, stage: Stage, numbers: &[f32]) -> bool {
        let bound =
            numbers.first().filter(|first| !first.is_nan() && numbers.iter().all(|n| n.to_bits() == first.to_bits()));
        match (stage, bound) {
            (Stage::Floor, Some(&floor)) if floor != 0.0 || floor.is_sign_positive() => self.bounds[0] = floor,
            (Stage::Ceiling, Some(&ceiling)) if ceiling != 0.0 => self.bounds[1] = ceiling,
            (Stage::Residual | Stage::Floor | Stage::Ceiling, _) => return false,
            _ => self.columns[stage as usize][..numbers.len()].copy_from_slice(numbers),
        }
        true
    }

    fn width(&self) -> usize {
        self.columns[0].len() - MOST_LANES
    }
}

/// An epilogue on some rows of a result.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    pub epilogue: &'a Epilogue,
    /// Laid out as the result is, from the first of those rows on.
    pub residual: Option<&'a [f32]>,
}

impl Finish<'_> {
    /// The same, from `rows` rows further on.
    pub fn below(self, rows: usize) -> Self {
        Self { residual: self.residual.map(|residual| &residual[rows * self.epilogue.width()..]), ..self }
    }

    /// Finishes `target`, which holds whole rows.
    pub fn apply(self, level: Level, target: &mut [f32]) {
        let finish = self;
        dispatch!(level, finish_rows(finish: Finish, target: &mut [f32]));
    }

    /// # Safety
    /// `target` must point at the first of `columns` in `rows` rows of the result.
    #[inline(always)]
    pub unsafe fn apply_to<V: Vector>(self, target: *mut f32, rows: usize, columns: Range<usize>) {
        let (Epilogue { columns: [shift, scale, rescale, bias], bounds }, width) =
            (self.epilogue, self.epilogue.width());
        assert!(columns.end <= width && self.residual.is_none_or(|residual| rows * width <= residual.len()));
        let (floor, ceiling) = (V::splat(bounds[0]), V::splat(bounds[1]));
        // The greater of -0 and +0 is +0.
        let zero = V::splat(if bounds[0] == 0.0 { 0.0 } else { -0.0 });
        for column in columns.clone().step_by(V::LANES) {
            let count = columns.end - column;
            let (shift, scale) = (V::read(&shift[column..]), V::read(&scale[column..]));
            let (rescale, bias) = (V::read(&rescale[column..]), V::read(&bias[column..]));
            for row in 0..rows {
                // SAFETY: the caller's promise, and the check above.
                unsafe {
                    let place = target.add(row * width + column - columns.start);
                    let mut value = V::load_some(place, count).add(shift).multiply(scale).multiply(rescale).add(bias);
                    if let Some(residual) = self.residual {
                        value = value.add(V::load_some(residual.as_ptr().add(row * width + column), count));
                    }
                    ceiling.lesser_of(floor.greater_of(value)).add(zero).store_some(place, count);
                }
            }
        }
    }
}

#[inline(always)]
pub fn finish_rows<V: Vector>(finish: Finish, target: &mut [f32]) {
    const ROWS: usize = 8;
    let width = finish.epilogue.width();
    for (index, rows) in target.chunks_mut(ROWS * width).enumerate() {
        // SAFETY: the slice holds that many whole rows.
        unsafe { finish.below(index * ROWS).apply_to::<V>(rows.as_mut_ptr(), rows.len() / width, 0..width) };
    }
}
