//! Decides which nodes each operation becomes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::blocks::Blocks;
use super::graph::{Graph, Slot, Work};
use super::program::{Action, Program};
use super::{OBSERVE, leaves, stored};
use crate::Precision;
use crate::ops::{self, Body, Formula, ShapeRule};
use crate::view::View;
use quantize_base::error::{Result, error};
use quantize_base::limits::{check_cancelled, check_size};
use quantize_ir::{Attribute, Operation, Scalar, Type, Value, Values};
use quantize_syntax::is_from_unknown_release;

/// One kind of operation that cannot run.
pub struct Refusal {
    pub what: String,
    pub reason: &'static str,
    pub count: usize,
    pub origin: Arc<Operation>,
}

pub struct Lowering<'a> {
    pub values: &'a Values,
    pub precision: Precision,
    pub graph: Graph,
    /// A tuple has a slot for each tensor, and a token has none.
    pub slots: HashMap<Value, Vec<Slot>>,
    /// For each result of padding with zeros: the operand, and the padding at both ends of each axis.
    pub margins: HashMap<Value, (Value, Vec<[i64; 2]>)>,
    /// For each matrix that is dequantized in groups of rows: its parts, of shape [groups, rows of a group, columns].
    pub grouped: HashMap<Slot, [View; 3]>,
    /// For each weight that is decoded from blocks.
    pub blocks: HashMap<Slot, Blocks>,
    /// The memory that may still go to packed copies of weights that others hold too.
    pub spare_bytes: Arc<AtomicUsize>,
    pub refused: &'a mut Vec<Refusal>,
}

impl<'a> Lowering<'a> {
    pub fn new(values: &'a Values, precision: Precision, refused: &'a mut Vec<Refusal>) -> Self {
        Self {
            values,
            precision,
            graph: Graph::default(),
            slots: HashMap::new(),
            margins: HashMap::new(),
            grouped: HashMap::new(),
            blocks: HashMap::new(),
            spare_bytes: Arc::new(AtomicUsize::new(176 << 20)),
            refused,
        }
    }

    /// The program takes `arguments`, then the `captured` slots.
    pub fn block<'o>(
        mut self,
        arguments: &[Value],
        operations: impl IntoIterator<Item = &'o Operation>,
        results: &[Value],
        captured: &[Slot],
    ) -> Result<Program> {
        let mut slots = self.unknowns(arguments)?;
        self.define(arguments, &slots);
        for op in operations {
            check_cancelled()?;
            self.graph.origin = Arc::new(without_regions(op));
            let outputs =
                self.operation(op).map_err(|error| if op.position.is_some() { op.locate(error) } else { error })?;
            self.define(&op.results, &outputs);
        }
        slots.extend(captured);
        let results = self.read(results);
        Ok(self.graph.finish(&slots, &results))
    }

    fn define(&mut self, values: &[Value], slots: &[Slot]) {
        let mut slots = slots.iter().copied();
        for &value in values {
            self.slots.insert(value, slots.by_ref().take(leaves(&self.values[value]).len()).collect());
        }
    }

    pub fn read(&self, values: &[Value]) -> Vec<Slot> {
        values.iter().filter_map(|value| self.slots.get(value)).flatten().copied().collect()
    }

    pub fn types(&self, values: &[Value]) -> Vec<&'a Type> {
        values.iter().flat_map(|&value| leaves(&self.values[value])).collect()
    }

    pub fn scalars(&self, values: &[Value]) -> Result<Vec<Scalar>> {
        self.types(values).into_iter().map(stored).collect()
    }

    fn unknowns(&mut self, values: &[Value]) -> Result<Vec<Slot>> {
        Ok(self.scalars(values)?.into_iter().map(|scalar| self.graph.argument(scalar)).collect())
    }

    pub fn shape_rule(&self, op: &Operation) -> ShapeRule {
        // The first result of a generator is only its state.
        let result = self.types(&op.results).get(usize::from(op.stablehlo() == "rng_bit_generator")).copied();
        ShapeRule::new(self.graph.origin.clone(), &self.types(&op.operands), result)
    }

    fn operation(&mut self, op: &Operation) -> Result<Vec<Slot>> {
        let inputs = self.read(&op.operands);
        let Ok(results) = self.scalars(&op.results) else { return self.refuse(op) };
        if inputs.len() != self.types(&op.operands).len() {
            return self.refuse(op);
        }
        for shape in self.types(&op.results).iter().filter_map(|ty| ty.shape()) {
            check_size(&shape, 0)?;
        }
        let target = op.attribute("call_target_name").and_then(Attribute::as_str).unwrap_or_default();
        let keeps_types = inputs.iter().map(|&slot| self.graph.scalar(slot)).eq(results.iter().copied());
        if keeps_types && changes_nothing(op, target) {
            return Ok(inputs);
        }
        if let Some(check) = ops::assertion(
            op,
            target,
            &inputs.iter().map(|&slot| self.graph.scalar(slot)).collect::<Vec<_>>(),
            &results,
        )? {
            return Ok(self.graph.push(Work::Action(Box::new(move |views, _| check(views))), &inputs, &results, true));
        }
        if op.stablehlo() == "pad" {
            self.note_margins(op, &inputs);
        }
        if let Some(slot) = self.lower_on_blocks(op, &inputs)? {
            return Ok(vec![slot]);
        }
        match (&*op.name, op.stablehlo()) {
            _ if let (Some(kind), &[bytes]) = (op.decoded_type(), &inputs[..]) => {
                Ok(vec![self.lower_blocks(op, kind, bytes)?])
            }
            (OBSERVE, _) => {
                let position = op.required("position", Attribute::as_integer)? as usize;
                let show: Action = Box::new(move |views, context| {
                    for view in views.iter() {
                        (context.observer)(position, view);
                    }
                    Ok(Vec::new())
                });
                Ok(self.graph.push(Work::Action(show), &inputs, &[], true))
            }
            ("stablehlo.constant" | "arith.constant" | "chlo.constant" | "sdy.constant", _) if results.len() == 1 => {
                Ok(vec![self.graph.constant(ops::constant(op, results[0])?)])
            }
            ("interpreter.print" | "sdy.sharding_group", _) | (_, "after_all" | "create_token")
                if results.is_empty() =>
            {
                Ok(Vec::new())
            }
            (_, "get_tuple_element") => {
                let Type::Tuple(members) = &self.values[op.operands[0]] else { return self.refuse(op) };
                let earlier = members.iter().take(op.required("index", Attribute::as_integer)? as usize);
                Ok(inputs[earlier.flat_map(leaves).count()..][..results.len()].to_vec())
            }
            (_, "get_dimension_size") if let Some(size) = self.static_size(op) => {
                Ok(vec![self.graph.constant(View::number(results[0], size as f64))])
            }
            // Exporters write many of these.
            (_, "multiply")
                if self.values[op.results[0]].is_float()
                    && let Some(one) =
                        inputs.iter().position(|&slot| self.graph.value(slot).and_then(View::splat) == Some(1.0)) =>
            {
                Ok(vec![inputs[1 - one]])
            }
            (_, "while") => self.lower_while(op, inputs, &results),
            (_, "if" | "case") => self.lower_branches(op, inputs, &results),
            (_, "dot" | "dot_general" | "convolution") => Ok(vec![self.lower_contraction(op, &inputs)?]),
            _ if self.types(&op.operands).iter().chain(&self.types(&op.results)).any(|ty| ty.quantized().is_some()) => {
                self.lower_quantized(op, inputs, &results)
            }
            _ => self.lower_plain(op, inputs, &results),
        }
    }

    fn static_size(&self, op: &Operation) -> Option<usize> {
        *self.values[op.operands[0]].dims()?.get(op.attribute("dimension")?.as_integer()? as usize)?
    }

    /// Lowers `op` on the types that its slots have, whatever those of its values are.
    pub fn lower_plain(&mut self, op: &Operation, mut inputs: Vec<Slot>, results: &[Scalar]) -> Result<Vec<Slot>> {
        let (dialect, name) = op.name.split_once('.').unwrap_or_default();
        let spread = name.strip_prefix("broadcast_").filter(|_| dialect == "chlo");
        if let ("stablehlo" | "chlo", Some(formula), &[result]) =
            (dialect, Formula::of(spread.unwrap_or(name), op)?, results)
        {
            if spread.is_some() {
                let scalars: Vec<_> = inputs.iter().map(|&slot| self.graph.scalar(slot)).collect();
                inputs = self.graph.kernel(ops::align_ranks(op)?, &inputs, &scalars);
            }
            return Ok(vec![self.graph.elementwise(formula, &inputs, result)?]);
        }
        if let Some(moved) = self.move_weight(op, &inputs)? {
            return Ok(vec![moved]);
        }
        self.lower_kernel(op, inputs, results)
    }

    pub fn lower_kernel(&mut self, op: &Operation, mut inputs: Vec<Slot>, results: &[Scalar]) -> Result<Vec<Slot>> {
        if !ops::is_known(op) {
            return self.refuse(op);
        }
        let (bodies, captured): (Vec<Body>, _) = self.bodies(op)?;
        let kernel = ops::kernel(self.shape_rule(op), results, bodies)?;
        inputs.extend(captured);
        Ok(self.graph.kernel(kernel, &inputs, results))
    }

    /// Notes that `op` cannot run, and goes on, so that one error can name all such operations.
    pub fn refuse(&mut self, op: &Operation) -> Result<Vec<Slot>> {
        let (what, reason) = match (op.stablehlo(), op.attribute("call_target_name").and_then(Attribute::as_str)) {
            ("custom_call", Some(target)) => (format!("{} @{target}", op.name), "its code is outside the module"),
            ("infeed" | "outfeed" | "send" | "recv", _) => (op.name.to_string(), "it talks to another process"),
            ("all_gather" | "all_reduce" | "all_to_all" | "collective_broadcast" | "collective_permute", _)
            | ("collective_reduce" | "cross-replica-sum" | "reduce_scatter", _) => {
                (op.name.to_string(), "it needs several devices")
            }
            _ if is_from_unknown_release(&op.name) => (op.name.to_string(), "no known release has this operation"),
            _ => (op.name.to_string(), "this operation, or one of its types, is not known"),
        };
        match self.refused.iter_mut().find(|refusal| refusal.what == what) {
            Some(refusal) => refusal.count += 1,
            None => self.refused.push(Refusal { what, reason, count: 1, origin: self.graph.origin.clone() }),
        }
        let scalars: Vec<_> = self.types(&op.results).into_iter().map(|ty| stored(ty).unwrap_or(Scalar::F32)).collect();
        // Folding constants may run the region that holds `op`.
        let fail: Action = Box::new(move |_, _| Err(error!("cannot run: {reason}")));
        Ok(self.graph.push(Work::Action(fail), &[], &scalars, true))
    }
}

fn changes_nothing(op: &Operation, target: &str) -> bool {
    matches!(op.stablehlo(), "optimization_barrier" | "tuple")
        || matches!(op.quant(), "stats" | "scast")
        || matches!(&*op.name, "tensor.cast" | "sdy.sharding_constraint" | "sdy.reshard" | "interpreter.probe")
        || matches!(target, "Sharding" | "LayoutConstraint" | "annotate_device_placement")
}

fn without_regions(op: &Operation) -> Operation {
    Operation {
        name: op.name.clone(),
        properties: op.properties.clone(),
        attributes: op.attributes.clone(),
        location: op.location.clone(),
        position: op.position,
        ..Operation::default()
    }
}
