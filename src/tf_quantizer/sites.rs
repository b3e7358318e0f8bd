//! The units of a module as it was written: bare operations, and calls of lifted functions.

use crate::ir::{Attribute, Function, Index, Module, Operation, Tensor, Value};
use crate::tensorflow::messages::{Method, parse_text};
use crate::tensorflow::{callee_of, is_lifted, unit_operands};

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
pub fn sites_in<'a>(module: &'a Module, position: usize) -> Vec<Site<'a>> {
    let site = |op: &'a Operation| {
        let Some(callee) = callee_of(op).filter(|callee| is_lifted(callee)) else {
            let operands = unit_operands(op)?.to_vec();
            let input_rank = module.functions[position].values[op.operands[0]].rank();
            return Some(Site {
                op,
                core: op,
                core_place: (position, op.results[0]),
                operands,
                input_rank,
                lifted: None,
            });
        };
        let (inner, function) = module.functions.iter().enumerate().find(|(_, function)| function.name == callee)?;
        let (index, core) =
            (Index::new(function), function.operations().into_iter().find(|op| unit_operands(op).is_some())?);
        let argument = |&operand: &usize| {
            function.arguments().iter().position(|&argument| argument == index.source(core.operands[operand], |_| true))
        };
        let operands: Vec<_> = unit_operands(core)?.iter().map(argument).collect::<Option<_>>()?;
        let is_whole = !op.results.is_empty() && op.operands.len() == function.arguments().len();
        let input_rank = index.ty(core.operands[0]).rank();
        is_whole.then(|| Site {
            op,
            core,
            core_place: (inner, core.results[0]),
            operands,
            input_rank,
            lifted: Some((inner, function)),
        })
    };
    let function = &module.functions[position];
    if is_lifted(&function.name) { Vec::new() } else { function.operations().into_iter().filter_map(site).collect() }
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
        self.lifted
            .filter(|(_, function)| function.name.contains("_with_bias") && self.op.operands.len() > 2)
            .map(|_| 2)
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
