//! The inner loop of a histogram.

/// Adds one to the counter at each of `positions`.
#[inline(always)]
pub fn tally(counters: &mut [u16], positions: &[u32]) {
    assert!((positions.iter().fold(0, |greatest, &position| position.max(greatest)) as usize) < counters.len());
    for &position in positions {
        // SAFETY: the greatest position was checked above, which costs less than a check of each.
        unsafe { *counters.get_unchecked_mut(position as usize) += 1 };
    }
}
