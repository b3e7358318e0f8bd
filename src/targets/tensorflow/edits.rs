//! Inserts stats ops and casts into a function, and changes nothing else.

use std::collections::{HashMap, HashSet};

use super::sites::{METHOD, TRAIT};
use crate::ir::{Attribute, Block, Builder, CastDialect, Function, QuantizedType, Scalar, Value, Values};
use crate::rewrite::emit_stats;
use crate::solve::Range;

#[derive(Clone)]
pub enum Insertion {
    Stats(Range, CastDialect),
    /// TensorFlow marks the casts that it invents as volatile.
    Casts {
        ty: QuantizedType,
        dialect: CastDialect,
        is_volatile: bool,
    },
}

#[derive(Clone, Default)]
pub struct Edits {
    /// What goes after the definition of a value, for all its users.
    pub definitions: HashMap<Value, Insertion>,
    /// What goes on one operand of the operation with this first result.
    pub uses: HashMap<(Value, usize), Insertion>,
    /// The lifted calls that stay float, by their first results.
    pub opted_out: HashSet<Value>,
    pub drops_stats: bool,
}

impl Insertion {
    fn emit(&self, builder: &mut Builder, value: Value) -> Value {
        match self {
            Self::Stats(range, dialect) => emit_stats(builder, value, *range, *dialect),
            Self::Casts { ty, dialect, is_volatile } => {
                let real = builder.ty(value);
                let expressed = if let Some(Scalar::Float(kind)) = real.scalar() { kind } else { ty.expressed };
                let quantized = real.with_element(QuantizedType { expressed, ..ty.clone() });
                let codes = builder.op_with(
                    dialect.op_name("qcast"),
                    &[value],
                    quantized,
                    is_volatile.then_some(("volatile", Attribute::Unit)),
                );
                builder.op(dialect.op_name("dcast"), &[codes], real)
            }
        }
    }
}

impl Edits {
    pub fn apply(&self, function: &mut Function) {
        let mut renamed = HashMap::new();
        for block in &mut function.region.blocks {
            self.edit(block, &mut function.values, &mut renamed);
        }
    }

    fn edit(&self, block: &mut Block, values: &mut Values, renamed: &mut HashMap<Value, Value>) {
        let mut builder = Builder::new(values);
        self.insert_after(&block.arguments, &mut builder, renamed);
        for mut op in std::mem::take(&mut block.operations) {
            let results = op.results.clone();
            for (position, operand) in op.operands.iter_mut().enumerate() {
                *operand = *renamed.get(operand).unwrap_or(operand);
                if let Some(insertion) = results.first().and_then(|&result| self.uses.get(&(result, position))) {
                    *operand = insertion.emit(&mut builder, *operand);
                }
            }
            for inner in op.blocks_mut() {
                self.edit(inner, builder.values, renamed);
            }
            if results.first().is_some_and(|result| self.opted_out.contains(result)) {
                op.remove(TRAIT);
                if op.attribute(METHOD).is_some() {
                    op.set(METHOD, Attribute::string("no_quantization { }"));
                }
            }
            if self.drops_stats && op.quant() == "stats" {
                renamed.insert(results[0], op.operands[0]);
            } else {
                builder.push(op);
            }
            self.insert_after(&results, &mut builder, renamed);
        }
        block.operations = builder.finish();
    }

    fn insert_after(&self, defined: &[Value], builder: &mut Builder, renamed: &mut HashMap<Value, Value>) {
        for value in defined {
            if let Some(insertion) = self.definitions.get(value) {
                renamed.insert(*value, insertion.emit(builder, *renamed.get(value).unwrap_or(value)));
            }
        }
    }
}
