//! Sorting, by a comparator of the module's or by value.

use super::Call;
use super::functions::widened;
use crate::copy;
use crate::number::Number;
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{Attribute, inverse_permutation, other_axes, pick};

/// A bitonic network, so that each stage is one application of the comparator. It is always stable.
pub fn sort(Call { op, inputs, shape, bodies, .. }: Call) -> Result<Vec<View>> {
    let axis = op.optional("dimension", Attribute::as_integer)?.unwrap_or(-1).rem_euclid(shape.len() as i64) as usize;
    let (order, length) = ([other_axes(shape.len(), &[axis]), vec![axis]].concat(), shape[axis]);
    let rows: Vec<_> = inputs.iter().map(|view| view.permuted(&order).contiguous()).collect();
    let mut sources: Vec<_> = (0..rows[0].len()).collect();
    for level in 0..length.next_power_of_two().ilog2() {
        for mask in std::iter::once((2usize << level) - 1).chain((0..level).rev().map(|bit| 1 << bit)) {
            let partner = |at: usize| Some((at % length) ^ mask).filter(|&other| other > at % length && other < length);
            let pairs: Vec<_> =
                (0..sources.len()).filter_map(|at| Some([at, at - at % length + partner(at)?])).collect();
            let [first, second] = [0, 1].map(|side| pairs.iter().map(|pair| sources[pair[side]]).collect::<Vec<_>>());
            let elements: Vec<_> =
                rows.iter().map(|view| [copy::take(view, &first), copy::take(view, &second)]).collect();
            let in_order = bodies[0].holds(elements.concat())?;
            let reversed = bodies[0].holds(elements.into_iter().flat_map(|[a, b]| [b, a]).collect())?;
            for (([a, b], in_order), reversed) in pairs.into_iter().zip(in_order).zip(reversed) {
                if if in_order == reversed { sources[b] < sources[a] } else { reversed } {
                    sources.swap(a, b);
                }
            }
        }
    }
    let sorted =
        |view| copy::take(view, &sources).reshaped(&pick(shape, &order)).permuted(&inverse_permutation(&order));
    Ok(rows.iter().map(sorted).collect())
}

pub fn top_k(Call { inputs, shape, results, .. }: Call) -> Result<Vec<View>> {
    let (operand, last) = (&inputs[0], shape.len() - 1);
    let keys: Vec<i128> = match operand.scalar() {
        scalar if scalar.is_float() => {
            f64::read(operand).into_iter().map(|x| super::check::ordinal(x.to_bits(), 64)).collect()
        }
        scalar => i64::read(operand).into_iter().map(|x| widened(x, scalar)).collect(),
    };
    let length = operand.shape[last].max(1);
    let mut sources = Vec::new();
    for first in (0..keys.len()).step_by(length) {
        let mut row: Vec<_> = (first..first + length).collect();
        row.sort_by_key(|&position| std::cmp::Reverse(keys[position]));
        sources.extend(&row[..shape[last]]);
    }
    let indices = i64::write(results[1], shape, sources.iter().map(|position| (position % length) as i64));
    Ok(vec![copy::take(operand, &sources).reshaped(shape), indices])
}
