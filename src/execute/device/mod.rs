//! The backend on JAX's devices.
//!
//! Each sample belongs to one device, where its activations stay from stage to stage. What XLA cannot run goes to
//! the built-in engine, and the user is told.

mod algebra;
mod lower;
mod stage;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::host::{DeviceInfo, Devices, Handle};
use crate::budget::Budget;
use crate::error::Result;
use crate::ir::{Scalar, Tensor};
use crate::wording::count;

pub struct Accelerator {
    devices: Box<dyn Devices>,
    info: DeviceInfo,
    turn: AtomicUsize,
    has_run: AtomicBool,
    /// Why work went to the built-in engine.
    refusals: Mutex<BTreeSet<String>>,
}

/// An [`Accelerator`] as a backend, whose executables may outlive the call that made them.
pub(super) struct DeviceBackend(pub Arc<Accelerator>);

impl Accelerator {
    pub fn new(devices: Box<dyn Devices>) -> Result<Self> {
        let (info, turn, has_run) = (devices.describe()?, AtomicUsize::new(0), AtomicBool::new(false));
        Ok(Self { devices, info, turn, has_run, refusals: Mutex::default() })
    }

    pub fn kind(&self) -> &str {
        &self.info.kind
    }

    /// Each in its turn.
    pub(super) fn next_device(&self) -> usize {
        self.turn.fetch_add(1, Ordering::Relaxed) % self.info.count
    }

    /// The activations that may wait on all devices together. Any more wait where the engine's do.
    pub(super) fn activation_bytes(&self) -> usize {
        // `--effort high` holds two such sets, and the rest is for a layer's weights and its work.
        let of_devices = self.info.memory.map(|bytes| bytes / 4 * self.info.count);
        of_devices.unwrap_or_else(|| Budget::current().activation_bytes())
    }

    fn upload(&self, device: usize, tensor: &Tensor) -> Result<Handle> {
        self.devices.upload(device, &tensor.scalar().to_string(), tensor.shape(), tensor.data())
    }

    fn refuse(&self, reason: String) {
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner).insert(reason);
    }

    /// What has run where. Empty if there was no work for the devices.
    pub fn notes(&self) -> Vec<String> {
        const MOST_REASONS: usize = 4;
        let mut notes = Vec::new();
        if self.has_run.load(Ordering::Relaxed) {
            notes.push(format!("JAX computed on {} ({})", count(self.info.count, "device"), self.info.kind));
        }
        for reason in self.refusals.lock().unwrap_or_else(PoisonError::into_inner).iter().take(MOST_REASONS) {
            notes.push(format!("the built-in engine did a part of the work, since {reason}"));
        }
        notes
    }
}

/// A value of a call, between two stages.
#[derive(Clone)]
pub enum Activation {
    Host(Tensor),
    Device(DeviceTensor),
}

#[derive(Clone)]
pub struct DeviceTensor {
    accelerator: Arc<Accelerator>,
    array: Handle,
    scalar: Scalar,
    shape: Vec<usize>,
}

impl Activation {
    /// From a device, this waits and copies.
    pub fn to_host(&self) -> Result<Tensor> {
        match self {
            Self::Host(tensor) => Ok(tensor.clone()),
            Self::Device(DeviceTensor { accelerator, array, scalar, shape }) => {
                let mut tensor = Tensor::zeros(*scalar, shape);
                accelerator.devices.download(array, tensor.data_mut())?;
                Ok(tensor)
            }
        }
    }

    pub(super) fn as_host_mut(&mut self) -> Option<&mut Tensor> {
        if let Self::Host(tensor) = self { Some(tensor) } else { None }
    }

    pub(super) fn elements(&self) -> usize {
        match self {
            Self::Host(tensor) => tensor.len(),
            Self::Device(tensor) => tensor.shape.iter().product(),
        }
    }

    pub(super) fn device_bytes(&self) -> usize {
        if let Self::Device(tensor) = self { self.elements() * tensor.scalar.bytes() } else { 0 }
    }
}

pub(super) fn all_to_host(activations: &[Activation]) -> Result<Vec<Tensor>> {
    activations.iter().map(Activation::to_host).collect()
}
