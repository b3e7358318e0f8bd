//! Hands tasks to the workers of a cluster.
//!
//! A task is a [`Header`] and then the values that its kind needs, as MessagePack. A worker reads no file of the user's.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::host::{Cluster, Handle};
use crate::error::{Error, Result, error};
use crate::flag::Notation;
use crate::limits::{Limits, check_cancelled};
use crate::wording::count;

/// A model goes to the cluster in parts of this size, so that the job never holds a second copy.
const PART_BYTES: usize = 32 << 20;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum TaskKind {
    Calibrate,
    Fit,
}

#[derive(Deserialize, Serialize)]
pub struct Header {
    pub kind: TaskKind,
    pub most_elements: usize,
    pub most_loop_trips: usize,
    pub memory: usize,
    /// Errors name the options as flags, and not as keywords.
    pub writes_flags: bool,
}

impl Header {
    pub fn read(task: &mut dyn Read) -> Result<Self> {
        let version: String = deserialize(task)?;
        if version != VERSION {
            return Err(error!("a worker has quantize {VERSION}, and the job has {version}")
                .help("install the same version on every node"));
        }
        deserialize(task)
    }
}

pub fn serialize(value: &impl Serialize, mut target: &mut dyn Write) -> Result<()> {
    rmp_serde::encode::write(&mut target, value).map_err(|cause| error!("cannot serialize a task: {cause}"))
}

pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    serialize(value, &mut bytes).map(|()| bytes)
}

/// Reads no further than the value's end.
pub fn deserialize<T: DeserializeOwned>(source: &mut dyn Read) -> Result<T> {
    rmp_serde::from_read(source).map_err(|cause| {
        error!("cannot read what another process has sent: {cause}")
            .help("install the same build of quantize on every node")
    })
}

pub struct Workers {
    cluster: Box<dyn Cluster>,
    /// The most that the cluster was seen to have.
    nodes: AtomicUsize,
    shards: AtomicUsize,
    fits: AtomicUsize,
}

/// A value in the cluster's store, which any number of tasks may read.
pub struct Stored {
    parts: Vec<Handle>,
    bytes: usize,
}

/// A task on its way.
pub struct Ticket {
    task: Handle,
    /// What its last value takes in the cluster's store.
    pub bytes: usize,
}

impl Workers {
    pub fn new(cluster: Box<dyn Cluster>) -> Self {
        Self { cluster, nodes: AtomicUsize::new(0), shards: AtomicUsize::new(0), fits: AtomicUsize::new(0) }
    }

    /// How many tasks to keep on their way, so that each worker finds its next one waiting.
    pub fn window(&self) -> Result<usize> {
        let (slots, nodes) = self.cluster.size()?;
        self.nodes.fetch_max(nodes, Ordering::Relaxed);
        Ok(2 * slots.max(1))
    }

    pub fn store(&self, value: &impl Serialize) -> Result<Stored> {
        let stored = Stored { parts: Vec::new(), bytes: 0 };
        let mut writer = PartWriter { cluster: &*self.cluster, stored, part: Vec::new(), failure: None };
        let written = serialize(value, &mut writer);
        writer.failure.take().map_or(written, Err)?;
        writer.finish_part()?;
        Ok(writer.stored)
    }

    /// The worker reads the `values` in this order.
    pub fn submit(&self, kind: TaskKind, values: &[&Stored]) -> Result<Ticket> {
        let Limits { most_elements, most_loop_trips, memory, notation } = Limits::current();
        let writes_flags = notation == Notation::Flags;
        let header =
            [to_bytes(&VERSION)?, to_bytes(&Header { kind, most_elements, most_loop_trips, memory, writes_flags })?];
        let mut parts = vec![self.cluster.put(&header.concat())?];
        parts.extend(values.iter().flat_map(|value| value.parts.clone()));
        let (name, counter) = match kind {
            TaskKind::Calibrate => ("calibrate", &self.shards),
            TaskKind::Fit => ("fit", &self.fits),
        };
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(Ticket { task: self.cluster.submit(name, &parts)?, bytes: values.last().map_or(0, |value| value.bytes) })
    }

    pub fn wait<T: DeserializeOwned>(&self, ticket: Ticket) -> Result<T> {
        const PATIENCE: Duration = Duration::from_millis(100);
        loop {
            check_cancelled()?;
            if let Some(answer) = self.cluster.wait(&ticket.task, PATIENCE)? {
                return deserialize(&mut &answer[..]);
            }
        }
    }

    /// What the workers have done. `None` if nothing.
    pub fn note(&self) -> Option<String> {
        let nodes = self.nodes.load(Ordering::Relaxed);
        let done = [(&self.shards, "calibration shard"), (&self.fits, "layer fit")];
        let done = done.map(|(counter, what)| (counter.load(Ordering::Relaxed), what));
        let done: Vec<_> =
            done.iter().filter(|(number, _)| *number > 0).map(|&(number, what)| count(number, what)).collect();
        (!done.is_empty()).then(|| format!("Ray ran {} on a cluster of {}", done.join(" and "), count(nodes, "node")))
    }
}

struct PartWriter<'a> {
    cluster: &'a dyn Cluster,
    stored: Stored,
    part: Vec<u8>,
    /// The serializer would reword it.
    failure: Option<Error>,
}

impl PartWriter<'_> {
    fn finish_part(&mut self) -> Result<()> {
        check_cancelled()?;
        self.stored.parts.push(self.cluster.put(&self.part)?);
        self.stored.bytes += self.part.len();
        self.part.clear();
        Ok(())
    }
}

impl Write for PartWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() >= PART_BYTES
            && let Err(failure) = self.finish_part()
        {
            self.failure = Some(failure);
            return Err(io::ErrorKind::Other.into());
        }
        self.part.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
