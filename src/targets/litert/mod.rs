//! Writes a module in the qcast form as a .tflite file of LiteRT's builtin operators: see `docs/litert.md`.
//!
//! The shared `raise` turns operations into operators, `kernels` and `products` choose their integer or float kernels,
//! `loops` turns the steps of a recurrent layer into a loop, and `write` stores the graph.

mod decoding;
mod detours;
mod interface;
mod kernels;
mod loops;
mod products;
mod refusals;
mod row_scales;
mod runtimes;
mod settings;
mod shapes;
mod simulation;
mod spread_weights;
mod target;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;

pub use target::REGISTRATION;

use crate::error::{Result, error};
use crate::flag::{NHWC_INPUT, REQUIRE_INTEGER};
use crate::ir::{Index, Scalar, inline_calls};
use crate::model::{Constants, Model, layers};
use crate::options::IoType;
use crate::report::PortReport;
use crate::targets::raise::graph::{Graph, Node, Quantization};
use crate::targets::raise::operator::Opcode;
use crate::targets::raise::{Raiser, masked_rows};
use crate::transform::fold;
use crate::wording;

/// The weights that share a scale within a row come in multiples of this.
const BLOCK_MULTIPLE: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    pub io_type: IoType,
    /// Images come as NHWC, though the model takes NCHW.
    pub nhwc_input: bool,
    pub requires_integer: bool,
}

impl Options {
    pub fn needs_static_scales(self) -> bool {
        self.requires_integer || self.io_type != IoType::Float
    }
}

pub struct File {
    pub bytes: Vec<u8>,
    pub ports: Vec<PortReport>,
    /// Each kind of operator that computes in float, and how often.
    pub float_operators: Vec<(String, usize)>,
    /// The same for those that multiply in integers, but take and give floats.
    pub run_time_scaled: Vec<(String, usize)>,
    /// Which runtimes can load it, a sentence each.
    pub runtimes: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// Refuses a float model that holds anything which LiteRT has no builtin for.
pub fn check(model: &Model) -> Result<()> {
    graphs_of(model, Options::default(), &mut Vec::new()).map(drop)
}

/// Each entry point becomes a signature.
pub fn export(model: &Model, options: Options) -> Result<File> {
    let mut notes = Vec::new();
    let (graphs, has_turned_an_image) = graphs_of(model, options, &mut notes)?;
    let mut warnings = Vec::new();
    if options.nhwc_input && !has_turned_an_image {
        warnings.push(format!("{NHWC_INPUT} has no effect, since no convolution reads an argument as NCHW"));
    }

    warnings.extend(graphs.iter().flat_map(interface::warn_of_coarse_probabilities));

    let float_operators = count_operators(&graphs, |graph, node| has_floats(graph, node) && !has_codes(graph, node));
    let run_time_scaled = count_operators(&graphs, |graph, node| has_floats(graph, node) && has_codes(graph, node));
    if options.requires_integer && !(float_operators.is_empty() && run_time_scaled.is_empty()) {
        let kinds = float_operators.iter().chain(&run_time_scaled).map(|(name, count)| format!("{count} {name}"));
        return Err(error!("{REQUIRE_INTEGER} is not met, since these compute in float: {}", wording::list(kinds))
            .help("docs/litert.md lists what has an integer kernel; move the rest out of the model, or leave out the flag"));
    }
    let ports = graphs.iter().flat_map(interface::describe_ports).collect();
    let runtimes = runtimes::describe(&graphs, options);
    Ok(File { bytes: write::write(&graphs)?, ports, float_operators, run_time_scaled, runtimes, notes, warnings })
}

/// Also returns whether an input has become NHWC.
fn graphs_of(model: &Model, options: Options, notes: &mut Vec<String>) -> Result<(Vec<Graph>, bool)> {
    let (mut graphs, mut has_turned_an_image) = (Vec::new(), false);
    for function in model.entry_functions() {
        let mut function = inline_calls(&model.rest, &function, &|_| true)?;
        notes.extend(shapes::fix_batch_size(&mut function)?);
        layers::unroll_rolled(&mut function)?;
        if !options.needs_static_scales() {
            decoding::leave_in_float(&mut function)?;
        }
        layers::unroll_counted(&mut function)?;
        row_scales::leave_to_kernels(&mut function)?;
        fold::remove_identities(&mut function)?;
        masked_rows::guard_on_masks(&mut function)?;
        spread_weights::unbatch(&mut function)?;
        fold::fold_constant_casts(&mut function)?;

        let index = Index::new(&function);
        let constants = Constants::new(&index);
        let mut raiser = Raiser::new(&constants, &kernels::LitertKernels);
        raiser.avoids_floats = options.needs_static_scales();
        raiser.graph.name = function.name.clone();
        has_turned_an_image |= interface::add_inputs(&mut raiser, &constants, options, notes)?;
        raiser.raise_body()?;
        interface::add_outputs(&mut raiser, &function, options.io_type)?;
        loops::roll(&mut raiser.graph);
        graphs.push(raiser.graph);
    }
    Ok((graphs, has_turned_an_image))
}

fn has_floats(graph: &Graph, node: &Node) -> bool {
    let is_cast = matches!(node.operator.opcode, Opcode::Quantize | Opcode::Dequantize | Opcode::While);
    !is_cast && node.inputs.iter().chain([&node.output]).any(|&tensor| graph.tensors[tensor].scalar == Scalar::F32)
}

fn has_codes(graph: &Graph, node: &Node) -> bool {
    node.inputs.iter().any(|&tensor| graph.tensors[tensor].quantization != Quantization::None)
}

fn count_operators(graphs: &[Graph], is_counted: impl Fn(&Graph, &Node) -> bool) -> Vec<(String, usize)> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for graph in graphs.iter().flat_map(Graph::with_subgraphs) {
        for node in graph.live_nodes().into_iter().filter(|node| is_counted(graph, node)) {
            *counts.entry(node.operator.opcode.into()).or_default() += 1;
        }
    }
    counts.into_iter().map(|(name, count)| (name.to_owned(), count)).collect()
}
