//! What a file of ours says about its smoothing. That changes vectors, which could then no longer be found by value.

use gguf_rs_lib::format::{GGUFValueType, MetadataArray, MetadataValue};

use super::metadata::Metadata;
use crate::error::{Result, error};

/// A list of `NAME=DIGEST`, with the digest of the model's own vector.
const KEY: &str = "quantize.smoothed_vectors";

#[derive(Default)]
pub struct Smoothed(Vec<MetadataValue>);

impl Smoothed {
    /// `None` for a file that has not been smoothed by us.
    pub fn recorded_in(metadata: &Metadata) -> Option<Self> {
        if let MetadataValue::Array(entries) = metadata.get(KEY)? { Some(Self(entries.values.clone())) } else { None }
    }

    pub fn record_in(self, metadata: &mut Metadata) -> Result<()> {
        let entries = MetadataArray::new(GGUFValueType::String, self.0).map_err(|cause| error!("{cause}"))?;
        metadata.set(KEY, MetadataValue::Array(entries.into()));
        Ok(())
    }

    pub fn add(&mut self, tensor: &str, original: &[f32]) {
        self.0.push(entry(tensor, original));
    }

    pub fn has(&self, tensor: &str, original: &[f32]) -> bool {
        self.0.contains(&entry(tensor, original))
    }
}

fn entry(tensor: &str, original: &[f32]) -> MetadataValue {
    MetadataValue::String(format!("{tensor}={:016x}", xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(original))))
}
