//! Opens the devices or the cluster that the options name, and tells what they have done.

use std::sync::Arc;

use super::Messages;
use crate::error::{Result, error};
use crate::execute::host::{self, Host};
use crate::execute::workers::Workers;
use crate::execute::{Accelerator, Machines};
use crate::flag::{self, CLUSTER_RAY, DEVICE_JAX, Flag};
use crate::options::{Device, Machine};

/// The Python that has `package`, which is also the name of the extra that installs it.
fn host_with(package: &str, option: Flag) -> Result<&'static dyn Host> {
    let install = format!("`pip install \".[{package}]\"` in a checkout");
    let Some(host) = host::host() else {
        return Err(error!("{option} needs the command of the Python package")
            .help(format!("install that with {install}, and run `python -m quantize`")));
    };
    if !host.has_package(package)? {
        return Err(error!("{option} needs the Python package `{package}`").help(format!("install it with {install}")));
    }
    Ok(host)
}

fn host_of_devices(machine: &Machine) -> Result<Option<&'static dyn Host>> {
    (machine.device == Some(Device::Jax)).then(|| host_with("jax", DEVICE_JAX)).transpose()
}

fn host_of_cluster(machine: &Machine) -> Result<Option<&'static dyn Host>> {
    machine.cluster.map(|_| host_with("ray", CLUSTER_RAY)).transpose()
}

pub(super) fn check_installed(machine: &Machine) -> Result<()> {
    host_of_devices(machine)?;
    host_of_cluster(machine).map(drop)
}

pub(super) fn open(machine: &Machine) -> Result<Machines> {
    let mut machines = Machines::default();
    if let Some(host) = host_of_devices(machine)? {
        machines.accelerator = Some(Arc::new(Accelerator::new(host.open_devices()?)?));
    }
    if let Some(host) = host_of_cluster(machine)? {
        machines.workers = Some(Arc::new(Workers::new(host.open_cluster(rayon::current_num_threads())?)));
    }
    Ok(machines)
}

/// Of the job that this thread works for.
pub(super) fn record_use(messages: &mut Messages) {
    let machines = Machines::current();
    let of_devices = machines.accelerator.as_ref().map(|accelerator| accelerator.notes());
    if of_devices.as_ref().is_none_or(|notes| !notes.is_empty()) {
        messages.uses(&[flag::DEVICE]);
    }
    messages.notes.extend(of_devices.into_iter().flatten());
    if let Some(note) = machines.workers.as_ref().and_then(|workers| workers.note()) {
        messages.uses(&[flag::CLUSTER]);
        messages.notes.push(note);
    }
}
