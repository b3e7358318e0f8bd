//! The units of a module as it was written: bare operations, and calls of lifted functions.

use crate::import::tensorflow::messages::{Method, parse_text};
use crate::import::tensorflow::{callee_of, is_lifted, unit_operands};
use crate::ir::{Attribute, Function, Index, Module, Operation, Tensor, Value};

pub const TRAIT: &str = "_tfl_quant_trait";
pub const METHOD: &str = "_quantization_method";

/// An operation of the module, by its function's position and its first result.
pub type Place = (usize, Value);

pub struct Site<'a> {
    /// The contraction or gather, or the call of the function that holds it.
    pub op: &'a Operation,
    pub core: &'a Operation,
    pub core_place: Place,
    /// The operands of `op` that the unit multiplies.
    pub operands: Vec<usize>,
    pub input_rank: Option<usize>,
    /// The lifted function, with its position.
    pub lifted: Option<(usize, &'a Function)>,
}

/// The sites of the function at `position`.
pub fn sites_in(module: &Module, position: usize) -> Vec<Site<'_>> {
    let function = &module.functions[position];
    if is_lifted(&function.name) {
        return Vec::new();
    }
    let site = |op| match callee_of(op).filter(|callee| is_lifted(callee)) {
        Some(callee) => lifted_site(module, op, callee),
        None => bare_site(function, position, op),
    };
    function.operations().into_iter().filter_map(site).collect()
}

fn bare_site<'a>(function: &Function, position: usize, op: &'a Operation) -> Option<Site<'a>> {
    let operands = unit_operands(op)?.to_vec();
    let input_rank = function.values[op.operands[0]].rank();
    Some(Site { op, core: op, core_place: (position, op.results[0]), operands, input_rank, lifted: None })
}

fn lifted_site<'a>(module: &'a Module, call: &'a Operation, callee: &str) -> Option<Site<'a>> {
    let (position, function) = module.functions.iter().enumerate().find(|(_, function)| function.name == callee)?;
    if call.results.is_empty() || call.operands.len() != function.arguments().len() {
        return None;
    }
    let index = Index::new(function);
    let core = function.operations().into_iter().find(|op| unit_operands(op).is_some())?;
    let mut operands = Vec::new();
    for &operand in unit_operands(core)? {
        let source = index.source(core.operands[operand], |_| true);
        operands.push(function.arguments().iter().position(|&argument| argument == source)?);
    }
    let (core_place, input_rank) = ((position, core.results[0]), index.ty(core.operands[0]).rank());
    Some(Site { op: call, core, core_place, operands, input_rank, lifted: Some((position, function)) })
}

impl Site<'_> {
    /// What an earlier run of TensorFlow's passes chose for this call.
    pub fn method(&self) -> Option<Method> {
        parse_text(self.op.attribute(METHOD)?.as_str()?).ok()
    }

    /// Whether the module itself keeps this unit float.
    pub fn is_opted_out(&self) -> bool {
        let is_candidate = self.op.attribute(TRAIT).and_then(Attribute::as_str) == Some("fully_quantizable");
        let is_off = |method: Method| method.static_range_ptq.is_none() && method.weight_only_ptq.is_none();
        self.lifted.is_some() && (!is_candidate || self.method().is_some_and(is_off))
    }

    /// The operand that holds a lifted unit's bias.
    pub fn bias(&self) -> Option<usize> {
        const BIAS: usize = 2;
        let (_, function) = self.lifted?;
        (function.name.contains("_with_bias") && self.op.operands.len() > BIAS).then_some(BIAS)
    }
}

/// The data of a float constant of any dialect, perhaps behind `tf.Identity`.
pub fn constant_at(index: &Index, value: Value) -> Option<Tensor> {
    /// A splat this large says all that any larger one does, but for its shape.
    const LARGEST_SPLAT: usize = 1 << 24;
    let op = index.definition(index.source(value, |op| op.name == "tf.Identity"))?;
    let is_constant = op.is_constant() || matches!(&*op.name, "tf.Const" | "mhlo.constant");
    let data = op.attribute("value")?.as_elements().filter(|data| is_constant && data.data().scalar().is_float())?;
    Some(if data.is_splat() && data.len() > LARGEST_SPLAT { data.data().clone() } else { data.to_tensor() })
}
