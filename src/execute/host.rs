//! What only Python can reach: JAX's devices and Ray's workers. The extension implements these traits.
//!
//! They move bytes and run what they are given. All that decides a result stays on this side.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::error::Result;

/// An array, a program or a task of the host's. It is freed with its last clone.
pub type Handle = Arc<dyn Any + Send + Sync>;

/// The program that has loaded this library.
pub trait Host: Send + Sync {
    /// Whether this package is installed. It is not imported.
    fn has_package(&self, name: &str) -> Result<bool>;

    /// JAX's default devices.
    fn open_devices(&self) -> Result<Box<dyn Devices>>;

    /// The Ray cluster that is connected, or else a local one of so many `cpus`, which starts on first use.
    fn open_cluster(&self, cpus: usize) -> Result<Box<dyn Cluster>>;
}

/// Devices of one kind, numbered from 0.
pub trait Devices: Send + Sync {
    /// How many there are, and of what kind.
    fn describe(&self) -> Result<DeviceInfo>;

    /// `element` is a type as MLIR spells it.
    fn upload(&self, device: usize, element: &str, shape: &[usize], bytes: &[u8]) -> Result<Handle>;

    /// Waits for `array`, whose bytes fill `target`.
    fn download(&self, array: &Handle, target: &mut [u8]) -> Result<()>;

    /// The program of this StableHLO text. Equal texts share what is compiled.
    fn load(&self, text: &str) -> Result<Handle>;

    /// Starts `program` on the `device` that holds the `arguments`.
    fn run(&self, program: &Handle, device: usize, arguments: &[&Handle]) -> Result<Launch>;

    /// Of two matrices, each of which may be `transposed` first. Unless it `is_exact`, it may round them.
    fn product(&self, matrices: [&Handle; 2], transposed: [bool; 2], is_exact: bool) -> Result<Handle>;

    /// The upper factor, from the upper triangle. It holds a NaN unless `matrix` is positive definite.
    fn cholesky(&self, matrix: &Handle) -> Result<Handle>;
}

/// What [`Devices`] are.
pub struct DeviceInfo {
    /// Such as `NVIDIA H100`.
    pub kind: String,
    /// At least 1.
    pub count: usize,
    /// The bytes of each. `None` if they share the machine's memory.
    pub memory: Option<usize>,
}

/// What came of [`Devices::run`].
pub enum Launch {
    /// Each result, with its shape.
    Started(Vec<(Handle, Vec<usize>)>),
    /// Why the program does not compile for these arguments.
    Refused(String),
}

/// Workers that run tasks. Dropping it cancels those that are left, and stops a local cluster.
pub trait Cluster: Send + Sync {
    /// How many tasks can run at once, and on how many nodes.
    fn size(&self) -> Result<(usize, usize)>;

    /// Stores a part of a task where the workers can read it.
    fn put(&self, bytes: &[u8]) -> Result<Handle>;

    /// Has a worker give `parts`, joined, to [`run_task`](crate::run_task). Another one does if that worker is lost.
    fn submit(&self, name: &str, parts: &[Handle]) -> Result<Handle>;

    /// What the worker has returned, if `task` ends in that time.
    fn wait(&self, task: &Handle, patience: Duration) -> Result<Option<Vec<u8>>>;
}

static HOST: OnceLock<Box<dyn Host>> = OnceLock::new();

/// Lets the jobs of this process follow the options `device` and `cluster`.
pub fn set_host(host: Box<dyn Host>) {
    HOST.get_or_init(|| host);
}

pub(crate) fn host() -> Option<&'static dyn Host> {
    HOST.get().map(Box::as_ref)
}
