//! Emits a qcast and dcast pair on an activation, or the stats op that stands for one.

use std::collections::HashMap;

use crate::ir::{Attribute, Builder, CastDialect, QuantizedType, Scalar, Tensor, Value};
use crate::recipe::Cast;
use crate::solve::Range;

/// What goes on an activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    Stats,
    Casts(CastDialect),
}

pub(super) struct Caster {
    pub marker: Marker,
    /// The values that have been through a cast, which the same cast would not change.
    on_grid: HashMap<Value, QuantizedType>,
}

impl Caster {
    pub fn new(marker: Marker) -> Self {
        Self { marker, on_grid: HashMap::new() }
    }

    pub fn cast(&mut self, builder: &mut Builder, value: Value, cast: &Cast) -> Value {
        let quantized = cast.ty();
        if self.on_grid.get(&value) == Some(&quantized) {
            return value;
        }
        let result = match self.marker {
            Marker::Stats => emit_stats(builder, value, cast.range(), CastDialect::Quantfork),
            Marker::Casts(dialect) => {
                let scalar = builder.values[value].scalar().unwrap_or(Scalar::F32);
                let wide = builder.convert(value, Scalar::F32);
                let codes =
                    builder.op(dialect.op_name("qcast"), &[wide], builder.ty(wide).with_element(quantized.clone()));
                let restored = builder.op(dialect.op_name("dcast"), &[codes], builder.ty(wide));
                builder.convert(restored, scalar)
            }
        };
        self.on_grid.insert(result, quantized);
        result
    }

    /// [`Builder::define`], remembering the grid.
    pub fn define(&mut self, builder: &mut Builder, result: Value, computed: Value) {
        builder.define(result, computed);
        self.on_grid.extend(self.on_grid.get(&computed).cloned().map(|quantized| (result, quantized)));
    }
}

pub fn emit_stats(builder: &mut Builder, value: Value, Range { min, max }: Range, dialect: CastDialect) -> Value {
    let ends = Tensor::new(&[2], vec![min as f32, max as f32]);
    builder.op_with(dialect.op_name("stats"), &[value], builder.ty(value), [("layerStats", Attribute::from(ends))])
}
