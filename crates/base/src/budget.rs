//! Each stage's share of the memory that a job may use.
//!
//! A share decides how work is divided and what waits in files, and never a result. Most shares have a
//! ceiling, above which more memory would save no time.

use crate::limits::Limits;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    bytes: usize,
}

impl Budget {
    /// That of the job that this thread works for.
    pub fn current() -> Self {
        Self::of_bytes(Limits::current().memory)
    }

    pub fn of_bytes(bytes: usize) -> Self {
        Self { bytes }
    }

    /// The activations that wait between two layers. Any more wait in temporary files.
    /// `--effort high` holds two such sets.
    pub fn activation_bytes(self) -> usize {
        self.bytes / 8
    }

    /// The activations of the samples that pass a layer together, where their number is free.
    pub fn batch_bytes(self) -> usize {
        (self.bytes / 16).min(224 << 20)
    }

    /// The tasks that wait for a cluster's workers.
    pub fn task_bytes(self) -> usize {
        self.bytes / 4
    }

    /// The new weights that folding makes before it frees the old ones.
    pub fn weight_block_bytes(self) -> usize {
        (self.bytes / 64).min(64 << 20)
    }

    /// How many samples may be differentiated side by side. Each expands a weight, transposes it, and holds gradients.
    pub fn samples_with_gradients(self, largest_weight_bytes: usize) -> usize {
        self.bytes / (3 * largest_weight_bytes).max(1)
    }

    /// The weights, as `f32`, of a model that is read into memory and compiled in one piece.
    /// A larger one is mapped, and runs a layer at a time.
    pub fn whole_model_bytes(self) -> usize {
        (self.bytes / 4).min(1 << 30)
    }

    /// The largest tensor of a mapped model that is in memory all the same.
    pub fn unmapped_tensor_bytes(self) -> usize {
        (self.bytes >> 16).min(64 << 10)
    }

    /// The pages of mapped files that stay resident, unless one tensor needs more.
    pub fn mapped_bytes(self) -> usize {
        (self.bytes / 16).min(256 << 20)
    }
}
