//! What a weight is multiplied by, in all samples.

use crate::ir::Tensor;

#[derive(Default)]
pub struct Inputs {
    /// One for each sample, or for each trip of a loop.
    pub float: Vec<Tensor>,
    /// What the quantized units before it make of the same, if they are followed.
    pub quantized: Option<Vec<Tensor>>,
    /// Rows that the model discards have been left out.
    pub is_without_padding: bool,
}

impl Inputs {
    /// What the quantized unit will be given.
    pub fn fed(&self) -> &[Tensor] {
        self.quantized.as_ref().unwrap_or(&self.float)
    }
}
