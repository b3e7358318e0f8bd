//! Hashes of what a model computes, which tie statistics to it. Spelling and locations do not count.
//!
//! Stored files hold them, so they are taken before any pass, and what goes into each must never change.

use std::borrow::Cow;
use std::collections::HashMap;

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::ir::{
    Attribute, Attributes, Block, ConvolutionDimensions, Function, Module, Operation, Scalar, Tensor, Value, Values,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint {
    /// Of the operations, their types, the constants and the integer attributes.
    pub operations: u64,
    /// Of all other attributes that change a value, the regions, and the order of the arguments.
    /// Files of version 1 lack it.
    pub details: Option<u64>,
}

impl Fingerprint {
    /// Whether both can be of one model.
    pub fn matches(self, other: Self) -> bool {
        let details_differ = matches!((self.details, other.details), (Some(mine), Some(theirs)) if mine != theirs);
        self.operations == other.operations && !details_differ
    }
}

/// `entry` is the position of the function that is run.
pub fn fingerprint(module: &Module, entry: usize) -> Fingerprint {
    let functions: Vec<_> = module.functions.iter().map(with_widened_constants).collect();
    let mut hasher = Xxh3::new();
    hasher.update(module.functions[entry].name.as_bytes());
    hash_operations(&module.globals.iter().collect::<Vec<_>>(), &module.global_values, &mut hasher);
    for function in &functions {
        hash_operations(&function.operations(), &function.values, &mut hasher);
    }
    Fingerprint { operations: hasher.digest(), details: Some(hash_details(module, &functions)) }
}

/// A weight that `--weights` has left in half floats counts as the one `f32` constant that it stands for. That
/// constant takes the place of the conversion here, and keeps the narrow data.
fn with_widened_constants(function: &Function) -> Cow<'_, Function> {
    let conversions = function.operations().into_iter().filter(|op| op.widens_bound_weight());
    let widened: HashMap<_, _> =
        conversions.filter_map(|op| Some((*op.operands.first()?, op.results.clone()))).collect();
    if widened.is_empty() {
        return Cow::Borrowed(function);
    }
    let mut function = function.clone();
    let operations = &mut function.body_mut().operations;
    operations.retain(|op| !op.widens_bound_weight());
    for op in operations.iter_mut().filter(|op| op.is_constant()) {
        if let Some(results) = op.results.first().and_then(|narrow| widened.get(narrow)) {
            op.results.clone_from(results);
        }
    }
    Cow::Owned(function)
}

fn hash_constant(data: &Tensor, is_widened: bool) -> u64 {
    let mut hasher = Xxh3::new();
    for piece in data.pieces() {
        hasher.update(if is_widened { piece.widened() } else { piece }.data());
    }
    hasher.digest()
}

fn hash_operations(operations: &[&Operation], values: &Values, hasher: &mut Xxh3) {
    let hash_data = |op: &&Operation| {
        let data = op.attribute("value")?.as_elements()?.data();
        let gives_f32 =
            op.is_constant() && op.results.iter().any(|&result| values[result].scalar() == Some(Scalar::F32));
        Some(hash_constant(data, gives_f32 && data.scalar().is_half()))
    };
    let constants: Vec<_> = operations.par_iter().map(hash_data).collect();
    let mut numbers: HashMap<Value, u64> = HashMap::new();
    for (op, constant) in operations.iter().zip(constants) {
        hasher.update(op.name.as_bytes());
        hasher.update(&constant.unwrap_or(0).to_le_bytes());
        hasher.update(&hash_integers(op.properties.iter().chain(op.attributes.iter())).to_le_bytes());
        for &value in op.operands.iter().chain(&op.results) {
            let next = numbers.len() as u64;
            hasher.update(&numbers.entry(value).or_insert(next).to_le_bytes());
        }
        for &result in &op.results {
            hasher.update(values[result].to_string().as_bytes());
        }
    }
}

/// The integers among some attributes, such as axes and strides, whatever the attributes' order.
fn hash_integers<'a>(attributes: impl Iterator<Item = (&'a str, &'a Attribute)>) -> u64 {
    let mut sum = 0u64;
    for (name, attribute) in attributes.filter(|(name, _)| *name != "value") {
        let hash = match (integers_in(attribute), attribute.as_fields()) {
            (Some(integers), _) => hash_words(integers.into_iter().map(i64::cast_unsigned)),
            (None, Some(fields)) => hash_integers(fields.iter()),
            (None, None) => continue,
        };
        sum = sum.wrapping_add(hash_named(name, hash));
    }
    sum
}

fn integers_in(attribute: &Attribute) -> Option<Vec<i64>> {
    attribute.as_integer().map(|integer| vec![integer]).or_else(|| attribute.as_integers())
}

fn hash_words(words: impl IntoIterator<Item = u64>) -> u64 {
    xxh3_64(&words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}

fn hash_named(name: &str, hash: u64) -> u64 {
    xxh3_64(&[name.as_bytes(), &hash.to_le_bytes()].concat())
}

fn hash_details(module: &Module, functions: &[Cow<Function>]) -> u64 {
    let mut details = Details { module, words: Vec::new(), numbers: HashMap::new() };
    for global in &module.globals {
        details.add_operation(global, &module.global_values);
    }
    for function in functions {
        details.numbers.clear();
        for block in &function.region.blocks {
            details.add_block(block, &function.values);
        }
        // This says which of a SavedModel's variables an argument stands for.
        for (position, attributes) in function.argument_attributes.iter().enumerate() {
            if let Some(variable) = attributes.get("tf_saved_model.bound_input") {
                details.words.extend([position as u64, details.hash_of(variable)]);
            }
        }
    }
    hash_words(details.words)
}

/// What [`hash_operations`] does not see, as a list of words.
struct Details<'a> {
    module: &'a Module,
    words: Vec<u64>,
    /// The values of a function, in the order of their definitions.
    numbers: HashMap<Value, u64>,
}

impl Details<'_> {
    fn number(&mut self, value: Value) -> u64 {
        let next = self.numbers.len() as u64;
        *self.numbers.entry(value).or_insert(next)
    }

    fn add_block(&mut self, block: &Block, values: &Values) {
        self.words.extend([block.arguments.len() as u64, block.operations.len() as u64]);
        for &argument in &block.arguments {
            self.number(argument);
            self.words.push(xxh3_64(values[argument].to_string().as_bytes()));
        }
        for op in &block.operations {
            self.add_operation(op, values);
        }
    }

    fn add_operation(&mut self, op: &Operation, values: &Values) {
        self.words.push(self.hash_fields(&op.properties).wrapping_add(self.hash_fields(&op.attributes)));
        self.words.extend(op.successors.iter().map(|&block| block as u64));
        for &value in op.operands.iter().chain(&op.results) {
            let number = self.number(value);
            self.words.push(number);
        }
        for block in op.blocks() {
            self.add_block(block, values);
        }
    }

    /// The same for any order of the fields.
    fn hash_fields(&self, fields: &Attributes) -> u64 {
        let counted = fields.iter().filter(|(name, attribute)| changes_values(name, attribute));
        counted.map(|(name, attribute)| hash_named(name, self.hash_of(attribute))).fold(0, u64::wrapping_add)
    }

    fn hash_of(&self, attribute: &Attribute) -> u64 {
        if let Some(integers) = integers_in(attribute) {
            return hash_words(integers.into_iter().map(i64::cast_unsigned));
        }
        match attribute {
            Attribute::Unit | Attribute::Bool(_) | Attribute::Integer(..) => 0,
            Attribute::Float(bits, kind) => kind.decode(*bits).to_bits(),
            Attribute::String(bytes) => xxh3_64(bytes),
            Attribute::Enum { case: text, .. } | Attribute::MissingResource(text, _) => xxh3_64(text.as_bytes()),
            Attribute::Opaque(text) => xxh3_64(text.as_bytes()),
            Attribute::Type(ty) => xxh3_64(ty.to_string().as_bytes()),
            // Exporters number their private functions anew in each run.
            Attribute::Symbol(name) => match self.module.functions.iter().position(|function| function.name == *name) {
                Some(position) => position as u64,
                None => xxh3_64(name.as_bytes()),
            },
            Attribute::Array(items) => hash_words(items.iter().map(|item| self.hash_of(item))),
            Attribute::Dictionary(fields) | Attribute::Record(_, fields) => self.hash_fields(fields),
            Attribute::DenseArray(data) => xxh3_64(data.data()),
            Attribute::Elements(elements) => xxh3_64(elements.data().data()),
            Attribute::ConvolutionDimensions(_, dimensions) => hash_layout(dimensions),
        }
    }
}

/// False for hints to a compiler, for defaults that one spelling writes and another leaves out, and for a
/// constant's data, which is hashed with its operation.
fn changes_values(name: &str, attribute: &Attribute) -> bool {
    const HINTS: [&str; 5] =
        ["precision_config", "result_accuracy", "device", "sym_visibility", "mhlo.frontend_attributes"];
    // TensorFlow's private attributes start with an underscore.
    let is_private = name.starts_with('_') && name != "_entry_function";
    if is_private || HINTS.contains(&name) || name.contains("sharding") || name.starts_with("quantize.") {
        return false;
    }
    match attribute {
        Attribute::Elements(_) => name != "value",
        Attribute::Enum { case, .. } if name == "compare_type" => case == "TOTALORDER" || case == "UNSIGNED",
        Attribute::String(bytes) => !bytes.is_empty(),
        Attribute::Array(items) => !items.is_empty(),
        Attribute::Dictionary(fields) => !fields.is_empty(),
        _ => true,
    }
}

fn hash_layout(layout: &ConvolutionDimensions) -> u64 {
    let axes = [
        &[layout.input_batch, layout.input_feature][..],
        &layout.input_spatial,
        &[layout.kernel_input, layout.kernel_output],
        &layout.kernel_spatial,
        &[layout.output_batch, layout.output_feature],
        &layout.output_spatial,
    ];
    hash_words(axes.concat().into_iter().map(|axis| axis as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(body: &str) -> Fingerprint {
        let text = format!(
            "!t = tensor<1x2x2x2xf32>\n!b = tensor<1x2x2x2xi1>
            func.func private @up(%x: !t) -> !t {{ %y = stablehlo.ceil %x : !t\n return %y : !t }}
            func.func private @down(%x: !t) -> !t {{ %y = stablehlo.floor %x : !t\n return %y : !t }}
            func.func @main(%a: !t, %b: !t, %k: tensor<1x1x2x2xf32>, %c: tensor<2xf32>) {{\n%y = {body}\nreturn\n}}"
        );
        fingerprint(&crate::syntax::parse(text.as_bytes()).unwrap(), 2)
    }

    #[test]
    fn whatever_changes_a_value_changes_the_fingerprint() {
        let convolution = "stablehlo.convolution(%a, %k) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], \
            window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!t, tensor<1x1x2x2xf32>) -> !t";
        let batch_norm = "\"stablehlo.batch_norm_inference\"(%a, %c, %c, %c, %c) {epsilon = 0.001 : f32, feature_index = 3} \
            : (!t, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> !t";
        for (body, before, after) in [
            ("stablehlo.compare GT, %a, %b : (!t, !t) -> !b", "GT", "LT"),
            ("stablehlo.compare GT, %a, %b, FLOAT : (!t, !t) -> !b", "FLOAT", "TOTALORDER"),
            ("stablehlo.subtract %a, %b : !t", "%a, %b", "%b, %a"),
            ("call @up(%a) : (!t) -> !t", "@up", "@down"),
            ("\"tf.LeakyRelu\"(%a) {alpha = 0.1 : f32} : (!t) -> !t", "0.1", "0.2"),
            ("\"tf.BiasAdd\"(%a, %c) {data_format = \"NHWC\"} : (!t, tensor<2xf32>) -> !t", "NHWC", "NCHW"),
            (convolution, "i, o", "o, i"),
            (batch_norm, "0.001", "0.1"),
        ] {
            assert!(!of(body).matches(of(&body.replace(before, after))), "{body}");
        }
    }

    #[test]
    fn spelling_and_hints_do_not_count() {
        let generic = "\"stablehlo.compare\"(%a, %b) {comparison_direction = #stablehlo<comparison_direction GT>, \
            mhlo.sharding = \"{replicated}\"} : (!t, !t) -> !b loc(\"layer\")";
        assert_eq!(of("stablehlo.compare GT, %a, %b, FLOAT : (!t, !t) -> !b"), of(generic));
    }
}
