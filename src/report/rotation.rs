//! The check that a rotation has kept the float results.

use super::compare;
use crate::data::Dataset;
use crate::error::{Result, error};
use crate::flag::ROTATE;
use crate::model::Model;
use crate::progress::Progress;
use crate::wording;

/// All later figures compare with the `rotated` model, so none of them would show a fault in it.
pub fn check_rotation(original: &Model, rotated: &Model, samples: &Dataset, progress: &dyn Progress) -> Result<()> {
    /// Leaves room for the rounding of a model in 16 bits.
    const LEAST_SQNR_DB: f64 = 20.0;
    let sqnr_db = compare(original, rotated, Some(&samples.spread(1)), progress)?.sqnr_db();
    if sqnr_db < LEAST_SQNR_DB {
        return Err(error!(
            "the rotated float model keeps only {} of the original's results",
            wording::decibels(sqnr_db)
        )
        .help(format!("leave out {ROTATE}")));
    }
    Ok(())
}
