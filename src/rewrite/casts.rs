//! Emits a qcast and dcast pair on an activation, or the stats op that stands for one.

use std::collections::HashMap;

use crate::ir::{Attribute, Builder, CastDialect, QuantizedType, Scalar, Tensor, Value};
use crate::model::units::marks::Step;
use crate::rewrite::recipe::Cast;
use crate::solve::{LEAST_ROW_PEAK, Range};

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

    /// The same with one scale for each index of the axes that are not `summed`, computed in the model.
    pub fn cast_rows(&mut self, builder: &mut Builder, value: Value, cast: &Cast, summed: &[usize]) -> Value {
        let scalar = builder.values[value].scalar().unwrap_or(Scalar::F32);
        let wide = builder.convert(value, Scalar::F32);
        let row_scales = emit_row_scales(builder, wide, summed, cast.format.storage().max);
        let kept: Vec<_> = (0..builder.dims(wide).len()).filter(|axis| !summed.contains(axis)).collect();
        let scales = builder.broadcast_like(row_scales, &kept, wide);
        let steps = builder.binary("stablehlo.divide", wide, scales);
        Step::Cast.mark(builder);
        let rounded = self.cast(builder, steps, cast);
        let restored = builder.binary("stablehlo.multiply", rounded, scales);
        Step::Rescale.mark(builder);
        builder.convert(restored, scalar)
    }

    /// [`Builder::define`], remembering the grid.
    pub fn define(&mut self, builder: &mut Builder, result: Value, computed: Value) {
        builder.define(result, computed);
        self.on_grid.extend(self.on_grid.get(&computed).cloned().map(|quantized| (result, quantized)));
    }
}

/// The scales that take the largest magnitude along the `summed` axes to `largest_code`.
pub fn emit_row_scales(builder: &mut Builder, value: Value, summed: &[usize], largest_code: i64) -> Value {
    let magnitudes = builder.unary("stablehlo.abs", value);
    let peaks = builder.reduce("stablehlo.maximum", magnitudes, 0.0, summed);
    let peaks = builder.binary_with("stablehlo.maximum", peaks, LEAST_ROW_PEAK.into());
    builder.binary_with("stablehlo.divide", peaks, largest_code as f64)
}

pub fn emit_stats(builder: &mut Builder, value: Value, Range { min, max }: Range, dialect: CastDialect) -> Value {
    let ends = Tensor::new(&[2], vec![min as f32, max as f32]);
    builder.op_with(dialect.op_name("stats"), &[value], builder.ty(value), [("layerStats", Attribute::from(ends))])
}
