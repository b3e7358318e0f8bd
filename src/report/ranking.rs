//! Which results have their rows in an order that the model computes, as a detector's best boxes do.
//!
//! Any rounding swaps near-ties among such rows. That reads as noise, and is none.

use std::collections::HashSet;

use crate::ir::{Function, Index, Value};
use crate::model::Constants;
use crate::model::units::{self, Unit};

/// For each result of `function`.
pub fn ranked_results(function: &Function, units: &[Unit]) -> Vec<bool> {
    let index = Index::new(function);
    // A mixture of experts sorts its tokens by expert, but puts them back in their order.
    let has_experts = units.iter().any(|unit| unit.experts.is_some());
    let hidden = units::hidden_values_but_for(&index, units, |unit| has_experts && unit.is_router);
    let constants = Constants::new(&index);
    let mut ranked: HashSet<Value> = HashSet::new();
    for op in function.operations() {
        let picks_rows = match op.stablehlo() {
            "gather" | "dynamic_gather" | "dynamic_slice" => {
                !constants.is_constant(op.operands[0]) && op.operands[1..].iter().any(|start| hidden.contains(start))
            }
            "sort" => op.operands.len() > 1 && op.operands.iter().any(|operand| hidden.contains(operand)),
            _ => false,
        };
        if picks_rows || op.operands.iter().any(|operand| ranked.contains(operand)) {
            ranked.extend(&op.results);
        }
    }
    function.body().returned().iter().map(|result| ranked.contains(result)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::fixtures::{constant, network, noise};

    /// Sorts its rows by a score of each. With `has_experts`, the order also picks a matrix for each row.
    fn is_ranked(has_experts: bool) -> bool {
        let product = match has_experts {
            true => "%m = \"stablehlo.gather\"(%stack, %order) {dimension_numbers = #stablehlo.gather<offset_dims = [1, 2], \
                     collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 8, 8>} \
                     : (tensor<2x8x8xf32>, !i) -> tensor<2x8x8xf32>
                     %y = stablehlo.dot_general %rows, %m, batching_dims = [0] x [0], contracting_dims = [1] x [1] \
                     : (!t, tensor<2x8x8xf32>) -> !t",
            false => "%y = stablehlo.dot %rows, %w : (!t, tensor<8x8xf32>) -> !t",
        };
        let [router, weight, stack] = [noise(1, 8, 1), noise(2, 8, 8), noise(3, 16, 8)].map(|matrix| constant(&matrix));
        let text = format!(
            "!t = tensor<2x8xf32>\n!s = tensor<2x1xf32>\n!i = tensor<2x1xi32>
            func.func @main(%x: !t) -> !t {{
              %r = {router}\n%w = {weight}\n%flat = {stack}
              %stack = stablehlo.reshape %flat : (tensor<16x8xf32>) -> tensor<2x8x8xf32>
              %scores = stablehlo.dot %x, %r : (!t, tensor<8x1xf32>) -> !s
              %places = stablehlo.iota dim = 0 : !i
              %sorted, %order = \"stablehlo.sort\"(%scores, %places) ({{
              ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i32>, %d: tensor<i32>):
                %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
                stablehlo.return %less : tensor<i1>
              }}) {{dimension = 0 : i64}} : (!s, !i) -> (!s, !i)
              %rows = \"stablehlo.gather\"(%x, %order) {{dimension_numbers = #stablehlo.gather<offset_dims = [1], \
                collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 8>}} \
                : (!t, !i) -> !t
              {product}
              return %y : !t
            }}"
        );
        let network = network(&text);
        ranked_results(&network.model.function, &network.units)[0]
    }

    #[test]
    fn a_detector_s_rows_are_ranked_and_those_of_experts_are_not() {
        assert!(is_ranked(false) && !is_ranked(true));
    }
}
