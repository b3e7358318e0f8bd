//! Where a job computes.

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

/// What computes the layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Device {
    /// The built-in engine
    Cpu,
    /// JAX's default devices, be they GPUs, TPUs or the CPU
    Jax,
}

/// What shares the work among machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Cluster {
    /// The Ray cluster that is connected or that RAY_ADDRESS names, or else a local one
    Ray,
}
