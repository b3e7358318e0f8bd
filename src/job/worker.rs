//! What a worker of a cluster does with a task.

use std::io::{BufReader, Read};

use super::{Finished, Messages};
use crate::error::Result;
use crate::execute::workers::{Header, TaskKind};
use crate::flag::Notation;
use crate::limits::Limits;
use crate::options::Options;
use crate::{calibrate, refine};

/// Gives the answer to a `task` of another process's job. Of the `options`, only `threads` and `cancel` count.
pub fn run_task(task: impl Read + Send, options: &Options) -> Result<Finished<Vec<u8>>> {
    let mut task = BufReader::new(task);
    let Header { kind, most_elements, most_loop_trips, memory, writes_flags } = Header::read(&mut task)?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = options.machine.threads.map_or(cores, usize::from);
    // The node's other cores have tasks of their own.
    let memory = memory.min(Limits::default().memory / cores * threads.min(cores));
    let notation = if writes_flags { Notation::Flags } else { Notation::Keywords };
    let limits = Limits { most_elements, most_loop_trips, memory, notation };
    let result = limits.run(threads, &options.caller.cancel, || match kind {
        TaskKind::Calibrate => calibrate::answer(&mut task),
        TaskKind::Fit => refine::answer(&mut task),
    })?;
    Ok(Finished { result, messages: Messages::default() })
}
