//! The names of each operation's properties, which bytecode stores in alphabetical order.

/// Operations and their properties; `?` marks an optional one. An operation whose properties
/// changed between releases has a row for each.
#[rustfmt::skip]
const STABLEHLO: &[(&str, &str)] = &[
    ("batch_norm_grad batch_norm_inference batch_norm_training", "epsilon feature_index"),
    ("broadcast", "broadcast_sizes"),
    ("broadcast_in_dim", "broadcast_dimensions"),
    ("cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tan tanh", "result_accuracy?"),
    ("cholesky", "lower?"),
    ("compare", "compare_type? comparison_direction"),
    ("composite", "composite_attributes? decomposition name version?"),
    ("concatenate get_dimension_size set_dimension_size", "dimension"),
    ("constant", "value"),
    ("convolution dynamic_conv", "batch_group_count dimension_numbers feature_group_count lhs_dilation? padding?
        precision_config? rhs_dilation? window_reversal? window_strides?"),
    ("custom_call", "api_version? backend_config? call_target_name called_computations? has_side_effect? operand_layouts?
        output_operand_aliases? result_layouts?"),
    ("dot", "precision_config?"),
    ("dot_general", "algorithm? dot_dimension_numbers precision_config?"),
    ("dot_general", "dot_dimension_numbers precision_config?"),
    ("dynamic_broadcast_in_dim", "broadcast_dimensions known_expanding_dimensions? known_nonexpanding_dimensions?"),
    ("dynamic_conv", "batch_group_count dimension_numbers feature_group_count lhs_dilation? precision_config?
        rhs_dilation? window_reversal? window_strides?"),
    ("dynamic_gather", "dimension_numbers indices_are_sorted?"),
    ("dynamic_iota iota", "iota_dimension"),
    ("dynamic_slice", "slice_sizes"),
    ("einsum unary_einsum", "einsum_config"),
    ("fft", "fft_length fft_type"),
    ("gather", "dimension_numbers indices_are_sorted? slice_sizes"),
    ("get_tuple_element", "index"),
    ("map reduce reverse", "dimensions"),
    ("pad", "edge_padding_high edge_padding_low interior_padding"),
    ("reduce_precision", "exponent_bits mantissa_bits"),
    ("reduce_window", "base_dilations? padding? window_dilations? window_dimensions window_strides?"),
    ("rng", "rng_distribution"),
    ("rng_bit_generator", "rng_algorithm"),
    ("scatter", "indices_are_sorted? scatter_dimension_numbers unique_indices?"),
    ("select_and_scatter", "padding? window_dimensions? window_strides?"),
    ("slice", "limit_indices start_indices strides"),
    ("sort", "dimension? is_stable?"),
    ("torch_index_select", "batch_dims dim"),
    ("transpose", "permutation"),
    ("triangular_solve", "left_side lower transpose_a unit_diagonal"),
];

#[rustfmt::skip]
const OTHERS: &[(&str, &str)] = &[
    ("builtin.module", "sym_name? sym_visibility?"),
    ("func.func", "arg_attrs? function_type no_inline? res_attrs? sym_name sym_visibility?"),
    ("func.func", "arg_attrs? function_type res_attrs? sym_name sym_visibility?"),
    ("func.call", "arg_attrs? callee no_inline? res_attrs?"),
    ("func.call", "arg_attrs? callee res_attrs?"),
    ("func.call", "callee"),
    ("arith.constant chlo.constant chlo.constant_like sdy.constant shape.const_size", "value"),
    ("arith.addi arith.muli arith.shli arith.subi arith.trunci", "overflowFlags?"),
    ("arith.divsi arith.divui arith.shrsi arith.shrui", "isExact?"),
    ("arith.extui arith.index_castui arith.uitofp", "nonNeg?"),
    ("arith.addf arith.divf arith.extf arith.maximumf arith.minimumf arith.mulf arith.negf arith.subf", "fastmath?"),
    ("arith.addf arith.divf arith.mulf arith.subf arith.truncf", "fastmath? roundingmode?"),
    ("arith.cmpf", "fastmath? predicate"),
    ("arith.cmpi", "predicate"),
    ("cf.assert", "msg"),
    ("chlo.broadcast_compare", "broadcast_dimensions? compare_type? comparison_direction"),
    ("chlo.broadcast_add chlo.broadcast_and chlo.broadcast_atan2 chlo.broadcast_complex chlo.broadcast_divide
        chlo.broadcast_maximum chlo.broadcast_minimum chlo.broadcast_multiply chlo.broadcast_next_after chlo.broadcast_or
        chlo.broadcast_polygamma chlo.broadcast_power chlo.broadcast_remainder chlo.broadcast_shift_left
        chlo.broadcast_shift_right_arithmetic chlo.broadcast_shift_right_logical chlo.broadcast_subtract
        chlo.broadcast_xor chlo.broadcast_zeta", "broadcast_dimensions?"),
    ("chlo.top_k", "k"),
    ("mhlo.topk", "k largest?"),
    ("sdy.mesh", "mesh sym_name"),
    ("sdy.reshard sdy.sharding_constraint", "sharding"),
    ("sdy.sharding_group", "group_id"),
    ("shape.broadcast", "error?"),
    ("shape.const_shape", "shape"),
    ("tensor.collapse_shape", "reassociation"),
];

/// The lists of properties that the operation `name` may have.
pub fn layouts_of(name: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let rows = |table: &'static [(&str, &str)], name| {
        table.iter().filter(move |(ops, _)| ops.split_whitespace().any(|op| op == name))
    };
    let shared = name.strip_prefix("stablehlo.").or_else(|| name.strip_prefix("mhlo.")).unwrap_or_default();
    rows(STABLEHLO, shared).chain(rows(OTHERS, name)).map(|(_, properties)| properties.split_whitespace().collect())
}
