//! Puts the tensors of a runtime's own file in the place of the float model's, which gives the model that the file is.

use std::collections::HashMap;
use std::ops::Range;

use super::recipe::Label;
use super::weights;
use crate::error::Result;
use crate::ir::{self, BlockType, Builder, Scalar, Tensor, Value};
use crate::model::Model;
use crate::model::units::{Unit, UnitId, VectorUse, marks};
use crate::options::spec::Preset;

/// Some channels of a weight, with a row for each.
#[derive(Clone)]
pub struct StoredRows {
    /// `None` for floats.
    pub kind: Option<BlockType>,
    /// A row holds the weights, or the bytes of their blocks.
    pub data: Tensor,
}

impl StoredRows {
    pub fn count(&self) -> usize {
        self.data.shape()[0]
    }

    /// The weights in a row.
    pub fn width(&self) -> usize {
        self.kind.map_or(self.data.shape()[1], |kind| kind.weights_in(self.data.shape()[1]))
    }

    pub fn part(&self, rows: Range<usize>) -> Self {
        Self { kind: self.kind, data: self.data.part(rows) }
    }

    /// The first weights of a row: at least `count`, if it has as many.
    pub fn start_of(&self, row: usize, count: usize) -> Vec<f32> {
        let stored = self.data.part(row..row + 1).reshaped(&self.data.shape()[1..]);
        let Some(kind) = self.kind else { return stored.part(0..count.min(self.width())).to_f32().into_owned() };
        let mut weights = vec![0.0; count.next_multiple_of(kind.weights()).min(self.width())];
        kind.decode(stored.data(), &mut weights);
        weights
    }

    pub fn row(&self, row: usize) -> Vec<f32> {
        self.start_of(row, self.width())
    }
}

/// A weight, as the file holds it for some of its uses.
pub struct StoredMatrix {
    pub uses: Vec<UnitId>,
    /// All its channels, in order.
    pub parts: Vec<StoredRows>,
}

pub fn substitute(
    float: &Model,
    units: &[Unit],
    matrices: &[StoredMatrix],
    vectors: &[(&VectorUse, &[f32])],
) -> Result<Model> {
    let mut model = float.clone();
    let function = &mut model.function;
    let (mut prelude, mut decoded) = (Builder::new(&mut function.values), HashMap::new());
    for StoredMatrix { uses, parts } in matrices {
        let values: Vec<_> = parts.iter().map(|part| emit(&mut prelude, part)).collect();
        let value = if let [only] = values[..] { only } else { prelude.concatenate(&values, 0) };
        let kind = parts.iter().find_map(|part| part.kind);
        decoded.extend(uses.iter().map(|&unit| (units[unit].result, (&units[unit], value, kind))));
    }
    let prelude = prelude.finish();
    let vectors: HashMap<_, _> = vectors.iter().map(|vector| (vector.0.result, vector)).collect();

    function.rewrite(|builder, mut op| {
        let result = op.results.first().copied();
        if let Some((VectorUse { side, axes, .. }, numbers)) = result.and_then(|result| vectors.get(&result)) {
            op.operands[*side] =
                builder.channel_constant(op.operands[*side], axes, numbers.iter().map(|&number| number.into()));
        }
        if let Some(&(unit, value, kind)) = result.and_then(|result| decoded.get(&result))
            && let Some((side, view)) = unit.weight()
        {
            let restored = weights::restore_order(builder, value, view, &view.order_by_channel());
            op.operands[side] = weights::follow_path(builder, view, restored);
            let label = kind.map(|kind| {
                let preset = Preset::of_blocks(kind);
                Label::Quantized { preset, description: preset.to_string() }
            });
            label.unwrap_or(Label::Float { reason: "the file holds it in floats".into() }).record_on(&mut op);
            op.remove(marks::RECIPE);
        }
        builder.push(op);
        Ok(())
    })?;
    function.body_mut().operations.splice(0..0, prelude);
    ir::finish_pass("substitute", function)?;
    Ok(model)
}

fn emit(builder: &mut Builder, part: &StoredRows) -> Value {
    match part.kind {
        Some(kind) => builder.decoded_blocks(kind, part.data.clone()),
        None => {
            let constant = builder.constant(part.data.clone());
            builder.convert(constant, Scalar::F32)
        }
    }
}
