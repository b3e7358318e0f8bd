//! Reads the ranges that a module's own stats ops hold.

use crate::error::Result;
use crate::ir::{Attribute, Index, Operation, Type, Value};
use crate::rewrite::recipe::Cast;
use crate::solve::{Format, Range};

/// The stats op whose range covers `value`.
pub fn stats_behind<'a>(index: &Index<'a>, value: Value) -> Option<&'a Operation> {
    index.definition(index.source(value, Operation::is_data_movement)).filter(|op| op.quant() == "stats")
}

/// The cast that a stats op on a value of type `ty` asks for.
pub fn recorded_cast(stats: &Operation, ty: &Type, format: Format) -> Result<Cast> {
    let axis = stats
        .optional("axis", |axis| usize::try_from(axis.as_integer()?).ok())?
        .filter(|_| stats.attribute("axisStats").is_some());
    let (name, count) = match axis {
        Some(axis) => ("axisStats", ty.dims().and_then(|dims| *dims.get(axis)?)),
        None => ("layerStats", Some(1)),
    };
    let ends = stats.required(name, Attribute::as_elements)?;
    if Some(ends.len()) != count.and_then(|count| count.checked_mul(2)) {
        return Err(
            stats.error(format!("needs a minimum and a maximum per range, but `{name}` holds {} numbers", ends.len()))
        );
    }
    let ranges: Vec<_> = ends.to_tensor().to_f32().chunks(2).map(|ends| Range::new(ends[0], ends[1])).collect();
    match ranges.iter().find(|range| !(range.min.is_finite() && range.max.is_finite() && range.min <= range.max)) {
        Some(Range { min, max }) => Err(stats
            .error(format!("holds the range [{min}, {max}]"))
            .help("a range is two finite numbers, the lesser first")),
        None => Ok(Cast { format, ranges, axis }),
    }
}
