use super::contraction::column_sums;
use super::integer::result_axes;
use super::*;
use crate::error::error;
use crate::ir::{DotDimensions, Tensor};

/// For the cases in `tests/cases/passes`.
pub fn run_pass(name: &str, function: &mut Function) -> Result<()> {
    let plain = Workarounds::default();
    match name {
        "respell" => {
            respell_casts(function, None);
            Ok(())
        }
        "channels-last" => layout::move_channels_last(function),
        "limit-fusion" => barriers::limit_fusion(function),
        "lower-fused" => units::lower_units(function, Lowering { form: Form::Fused, ..Lowering::default() }).map(drop),
        "lower-integer" => {
            units::lower_units(function, Lowering { form: Form::Integer, ..Lowering::default() }).map(drop)
        }
        "expand-casts" => arithmetic::expand_casts(function, &plain, |_| true),
        "fuse-between" => between::fuse(function),
        _ => Err(error!("there is no pass `{name}`")),
    }
}

#[test]
fn an_operands_axes_are_found_in_the_result() {
    // [left, batch, summed] times [summed, right, batch] gives [batch, left, right].
    let dot = DotDimensions { batching: [vec![1], vec![2]], contracting: [vec![2], vec![0]] };
    assert_eq!(result_axes(&dot, 0, 3, 3), [1, 0]);
    assert_eq!(result_axes(&dot, 1, 3, 3), [2, 0]);
}

#[test]
fn channels_are_summed_over_every_other_axis() {
    let codes = Tensor::new(&[2, 1, 2], vec![1i8, -2, -30, 40]);
    assert_eq!(column_sums(&codes, |code| code), [-29, 38]);
    assert_eq!(column_sums(&codes, i64::abs), [31, 42]);
}
