//! Limits far above real models, which turn a runaway module into a quick error.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Result, bail, error};

/// A limit of the whole process, which a flag can raise.
pub struct Limit(AtomicUsize);

impl Limit {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, limit: usize) {
        self.0.store(limit, Ordering::Relaxed);
    }
}

/// Of one tensor.
pub static MOST_ELEMENTS: Limit = Limit(AtomicUsize::new(1 << 31));

/// Of one `while`, those of the loops inside it included.
pub static MOST_LOOP_TRIPS: Limit = Limit(AtomicUsize::new(250_000));

/// Refuses a tensor that is past the limit, or that does not fit in memory at `bytes` an element.
pub fn check_size(shape: &[usize], bytes: usize) -> Result<()> {
    const WORTH_ASKING: usize = 1 << 28;
    let limit = MOST_ELEMENTS.get();
    if shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1))) > limit {
        let error = error!("a tensor of shape {shape:?} is past the limit of {limit} elements");
        return Err(error.help("raise the limit with --max-elements"));
    }
    let bytes = shape.iter().product::<usize>().saturating_mul(bytes);
    if bytes >= WORTH_ASKING && std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_err() {
        bail!("a tensor of shape {shape:?} needs {} MB, which is more memory than there is", bytes >> 20);
    }
    Ok(())
}
