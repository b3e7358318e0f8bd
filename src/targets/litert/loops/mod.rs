//! Turns the steps of a recurrent layer into one WHILE, so that a file does not grow with the sequence.
//!
//! PyTorch's exporter writes every step out, and so do we with a scan. `order` puts each step's operators side by
//! side, `runs` finds where they repeat, and `build` makes the loop.

mod build;
mod order;
mod runs;

use crate::targets::raise::graph::Graph;

/// A loop costs time, and some runtimes have none, so it has to save a good deal.
const FEWEST_TRIPS: usize = 8;

pub fn roll(graph: &mut Graph) {
    let mut nodes = order::by_steps(graph);
    let mut next_run = runs::first(graph, &nodes);
    if next_run.is_none() {
        return;
    }
    graph.clear_nodes();
    while let Some(run) = next_run {
        let mut later = nodes.split_off(run.end());
        let steps = nodes.split_off(run.start);
        for node in nodes {
            graph.push(node);
        }
        build::emit_loop(graph, &run, &steps, &mut later);
        nodes = later;
        next_run = runs::first(graph, &nodes);
    }
    for node in nodes {
        graph.push(node);
    }
}
