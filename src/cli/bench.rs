//! `quantize bench`.

use serde::Serialize;

use super::args::Bench;
use super::console::Console;
use super::{Status, entries, modules};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::job::{self, Speeds};
use crate::wording::{self, bytes, count};

#[derive(Serialize)]
struct Json<'a> {
    target: &'static str,
    threads: usize,
    /// The first entry point's figures.
    #[serde(flatten)]
    first: &'a Speeds,
    entries: &'a [Speeds],
}

pub fn run(args: &Bench, console: &Console) -> Result<Status> {
    let modules = [entries::read_model(&args.float)?, modules::with_module(&args.quantized, Ok)?];
    let (entries, messages) = job::bench(modules, &args.source.options_without_names(console), args.target, console)?;
    console.clear();
    console.tell(&messages);
    let (target, threads) = (args.target.name(), rayon::current_num_threads());
    if args.json {
        let json = Json { target, threads, first: &entries[0], entries: &entries };
        let text = serde_json::to_string_pretty(&json).map_err(|cause| error!("cannot write JSON: {cause}"))?;
        console.print(&format!("{text}\n"))?;
    } else {
        console.print(&format!("On {target}, with {}:\n\n{}", count(threads, "thread"), table(&entries)))?;
    }
    Ok(Status::Done)
}

fn table(entries: &[Speeds]) -> String {
    let header = ["Function", "Float", "Quantized", "Speed-up", "Float size", "Quantized size"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for speeds in entries {
        rows.push(vec![
            wording::printable(&speeds.entry),
            format!("{:.3} ms", speeds.float_ms),
            format!("{:.3} ms", speeds.quantized_ms),
            format!("{:.2}", speeds.speed_up),
            bytes(speeds.float_bytes),
            bytes(speeds.quantized_bytes),
        ]);
    }
    wording::table(&rows, &[1, 2, 3, 4, 5])
}
