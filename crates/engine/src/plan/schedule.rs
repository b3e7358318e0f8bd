//! Turns a graph into a program: drops dead nodes, fuses elementwise ones, and frees each tensor
//! after its last use.

use std::collections::HashMap;
use std::sync::Arc;

use super::graph::{Graph, Known, Node, Slot, Work};
use super::program::{Action, Program, Source, Step};
use crate::kernels::chain::Chain;
use crate::ops::{Elementwise, run_chain};
use quantize_ir::{Operation, Scalar};

/// Who reads a slot.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    Nobody,
    /// Only members of the chain that ends at this node.
    Chain(usize),
    Others,
}

/// A step whose slots have no registers yet.
struct Task {
    action: Action,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    origin: Arc<Operation>,
}

type Member = (Elementwise, Vec<Slot>, Slot);

impl Graph {
    pub fn finish(mut self, arguments: &[Slot], results: &[Slot]) -> Program {
        self.fuse_epilogues(results);
        let owners = self.owners(results);
        let mut chains: HashMap<usize, Vec<Member>> = HashMap::new();
        let mut tasks = Vec::new();
        for (position, (node, owner)) in std::mem::take(&mut self.nodes).into_iter().zip(owners).enumerate() {
            let (Some(owner), Node { work, mut inputs, outputs, origin, .. }) = (owner, node) else { continue };
            let action: Action = match work {
                Work::Elementwise(operation) if operation.has_lanes() => {
                    chains.entry(owner).or_default().push((operation, inputs, outputs[0]));
                    if owner != position {
                        continue;
                    }
                    let chain;
                    (chain, inputs) = self.compile(&chains.remove(&owner).unwrap_or_default(), operation.result);
                    Box::new(move |views, _| Ok(vec![run_chain(&chain, views)?]))
                }
                Work::Elementwise(operation) => Box::new(move |views, _| Ok(vec![operation.run(views)?])),
                Work::Contraction(contraction, rule) => {
                    Box::new(move |views, _| Ok(vec![contraction.run(&views, &rule.result_of(&views[..2])?)?]))
                }
                Work::Action(action) => action,
            };
            tasks.push(Task { action, inputs, outputs, origin });
        }
        self.allocate(tasks, arguments, results)
    }

    /// For each node that is alive, the node in whose step it runs.
    fn owners(&self, results: &[Slot]) -> Vec<Option<usize>> {
        let mut readers = vec![Readers::Nobody; self.slots.len()];
        for &slot in results.iter() {
            readers[slot] = Readers::Others;
        }
        let mut owners = vec![None; self.nodes.len()];
        for (position, node) in self.nodes.iter().enumerate().rev() {
            if !node.has_effect && node.outputs.iter().all(|&slot| readers[slot] == Readers::Nobody) {
                continue;
            }
            let reader = match (&node.work, node.outputs.first().map(|&slot| readers[slot])) {
                (Work::Elementwise(operation), Some(chain @ Readers::Chain(_))) if operation.has_lanes() => chain,
                (Work::Elementwise(operation), _) if operation.has_lanes() => Readers::Chain(position),
                _ => Readers::Others,
            };
            owners[position] = Some(if let Readers::Chain(end) = reader { end } else { position });
            for &slot in &node.inputs {
                let is_only = [Readers::Nobody, reader].contains(&readers[slot]);
                readers[slot] = if is_only { reader } else { Readers::Others };
            }
        }
        owners
    }

    /// Goes backwards, so that the first use to be met is the last to run.
    fn allocate(&self, tasks: Vec<Task>, arguments: &[Slot], results: &[Slot]) -> Program {
        let mut registers = HashMap::new();
        let results = self.sources(results, &mut registers);
        let mut steps = Vec::with_capacity(tasks.len());
        for Task { action, inputs, outputs, origin } in tasks.into_iter().rev() {
            let outputs = outputs.iter().map(|slot| registers.get(slot).copied()).collect();
            steps.push(Step { action, inputs: self.sources(&inputs, &mut registers), outputs, origin });
        }
        steps.reverse();
        let arguments = arguments.iter().map(|slot| registers.get(slot).copied()).collect();
        Program { registers: registers.len(), arguments, steps, results }
    }

    /// Where each of `slots` is read from. One that has no register yet is at its last use, and gets one.
    fn sources(&self, slots: &[Slot], registers: &mut HashMap<Slot, usize>) -> Vec<Source> {
        let mut sources = Vec::with_capacity(slots.len());
        for &slot in slots.iter().rev() {
            if let Known::Constant(view) = &self.slots[slot].1 {
                sources.push(Source::Constant(view.clone()));
            } else if let Some(&register) = registers.get(&slot) {
                sources.push(Source::Register(register));
            } else {
                sources.push(Source::Taken(registers.len()));
                registers.insert(slot, registers.len());
            }
        }
        sources.reverse();
        sources
    }

    /// The chain that computes the last of `members`, and the slots that it reads.
    fn compile(&self, members: &[Member], result: Scalar) -> (Chain, Vec<Slot>) {
        let mut numbers: HashMap<Slot, usize> = members.iter().map(|member| (member.2, 0)).collect();
        let mut inputs = Vec::new();
        for &slot in members.iter().flat_map(|member| &member.1) {
            numbers.entry(slot).or_insert_with(|| {
                inputs.push(slot);
                inputs.len() - 1
            });
        }
        let mut links = Vec::new();
        for (operation, operands, output) in members {
            let operands = operands.iter().map(|slot| numbers[slot]).collect();
            numbers.extend(operation.link(operands, inputs.len(), &mut links).map(|number| (*output, number)));
        }
        let splat = |&slot: &Slot| {
            self.value(slot).filter(|view| view.scalar() == Scalar::F32)?.splat().map(|number| number as f32)
        };
        let splats: Vec<_> = inputs.iter().map(splat).collect();
        (Chain::new(&splats, links, result), inputs)
    }
}
