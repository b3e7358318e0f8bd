//! The memory that a job may use beside the model itself, and each stage's share of it.

/// Every share follows from one number, so memory grows with neither the model nor the samples.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: 512 << 20 }
    }
}

impl Budget {
    pub fn of_bytes(bytes: usize) -> Self {
        Self { bytes }
    }

    /// The activations that wait in front of a unit. `--effort high` holds two such streams.
    pub fn stream_bytes(self) -> usize {
        self.bytes / 16 * 7
    }

    /// What is too little to be worth saving: a tiny model's streams, or the rows of one product.
    pub fn small_bytes(self) -> usize {
        self.bytes / 64
    }

    /// The weights that a stage works on at once. It may hold several copies of them.
    pub fn weight_block_bytes(self) -> usize {
        self.bytes / 8
    }

    /// The largest weight that is decoded to `f32` in one piece.
    pub fn whole_weight_bytes(self) -> usize {
        self.bytes / 2
    }

    /// The largest checkpoint, as `f32`, that is read into memory. A larger one is mapped.
    pub fn unmapped_checkpoint_bytes(self) -> usize {
        self.bytes * 2
    }

    /// The largest tensor that is in memory even then.
    pub fn unmapped_tensor_bytes(self) -> usize {
        self.bytes / 8192
    }

    /// The pages of mapped files that stay resident, unless one tensor needs more.
    pub fn mapped_bytes(self) -> usize {
        self.bytes / 2
    }

    /// The float weights of a model that is still run in one piece.
    pub fn whole_model_bytes(self) -> usize {
        2 * self.bytes
    }

    /// The widest input whose Hessian is gathered from `rows` rows. A Hessian takes the square of
    /// the width: up to a fifth of the budget in any case, and twice the budget if the rows repay it.
    pub fn widest_hessian(self, rows: usize) -> usize {
        let width_within = |bytes: usize| (bytes / size_of::<f32>()).isqrt();
        (4 * rows).clamp(width_within(self.bytes / 128 * 25), width_within(2 * self.bytes))
    }
}
