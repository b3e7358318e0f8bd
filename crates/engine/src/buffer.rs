//! Memory that is reused, so that a run does not pay for fresh pages.

use std::cell::RefCell;
use std::collections::VecDeque;

use quantize_ir::{Scalar, Tensor};

/// The memory that each thread keeps for reuse.
const POOLED_BYTES: usize = 48 << 20;
/// Below this many words, the allocator is as quick as the pool.
const SMALLEST_POOLED: usize = 2048;

#[derive(Default)]
struct Pool {
    /// The most recently used are last.
    free: VecDeque<Vec<u32>>,
    words: usize,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

/// A tensor whose memory returns to the thread's pool once nothing shares it.
pub struct Buffer(Option<Tensor>);

impl Buffer {
    /// Room for `count` elements, which hold arbitrary values. Lanes start on a cache line, since a
    /// vector that straddles two takes twice as long to move.
    pub fn new(scalar: Scalar, count: usize) -> Self {
        const LINE: usize = 16;
        if scalar.bytes() != 4 || count < LINE {
            return Tensor::zeros(scalar, &[count]).into();
        }
        let reuse = |pool: &mut Pool| {
            let position = pool.free.iter().rposition(|words| words.len() == count + LINE)?;
            pool.words -= count + LINE;
            pool.free.remove(position)
        };
        let reused = if count >= SMALLEST_POOLED { POOL.with_borrow_mut(reuse) } else { None };
        let words = reused.unwrap_or_else(|| vec![0; count + LINE]);
        let first = words.as_ptr().addr().wrapping_neg() / 4 % LINE;
        Tensor::within(scalar, &[count], words, first).into()
    }

    pub fn tensor(&self) -> &Tensor {
        self.0.as_ref().expect("only dropping takes the tensor")
    }

    pub fn data_mut<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        self.0.as_mut().expect("only dropping takes the tensor").data_mut()
    }
}

impl From<Tensor> for Buffer {
    fn from(tensor: Tensor) -> Self {
        Self(Some(tensor))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(words) = self.0.take().and_then(Tensor::into_vec::<u32>) else { return };
        if !(SMALLEST_POOLED..=POOLED_BYTES / 4).contains(&words.len()) {
            return;
        }
        // The pool is already gone if the thread is ending.
        _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            pool.words += words.len();
            pool.free.push_back(words);
            while pool.words > POOLED_BYTES / 4 {
                pool.words -= pool.free.pop_front().map_or(0, |oldest| oldest.len());
            }
        });
    }
}

/// Floats that at first hold arbitrary values.
pub struct Scratch(Buffer);

impl Scratch {
    pub fn new(count: usize) -> Self {
        Self(Buffer::new(Scalar::F32, count))
    }

    pub fn floats(&self) -> &[f32] {
        self.0.tensor().data()
    }

    pub fn floats_mut(&mut self) -> &mut [f32] {
        self.0.data_mut()
    }
}
