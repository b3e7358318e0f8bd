//! The custom forms of operations, as one table that the parser and the printer both follow.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::signature::{Fixed, Signature};
use Piece::{Dictionary, Field, Operands, Optional, Text, Types};
use Signature::{Arrow, Cast, Functional, Same};
use Spelling::{Enum, List, Number, Plain, Stripped};
use quantize_ir::Scalar;

/// One step of a custom form.
#[derive(Clone, Copy, Debug)]
pub enum Piece {
    /// Words and punctuation, spaced as they are printed.
    Text(&'static str),
    /// The next operand.
    Operand,
    /// The remaining operands, between commas.
    Operands,
    /// `, [%a, %b]`, if there are more operands.
    BracketedOperands,
    /// `({ ... }, { ... })`, if there are regions.
    Regions,
    /// An attribute under its generic name.
    Field(&'static str, Spelling),
    /// Text and then a field, present if the attribute is.
    Optional(&'static str, &'static str, Spelling),
    /// The attributes that no other piece has spelled.
    Dictionary,
    Types(Signature),
    /// `contracting_dims = [1] x [0]`, perhaps after `batching_dims`.
    DotDimensions,
    /// The strides, padding and dilations of a convolution.
    Window,
    /// `[0:4, 1:9:2]`.
    SliceRanges,
    /// `e5m10`.
    FloatFormat,
}

/// How a custom form writes an attribute.
#[derive(Clone, Copy, Debug)]
pub enum Spelling {
    /// As the generic form does.
    Plain,
    /// A bare number of this type.
    Number(Scalar),
    /// `[1, 2]` for `array<i64: 1, 2>`.
    List,
    /// `[1, 2]` for a tensor of indices.
    Extents,
    /// The case of an enum of this kind.
    Enum(&'static str),
    /// `[DEFAULT, HIGH]`.
    Precisions,
    /// One of these words, for its position.
    Keyword(&'static [&'static str]),
    /// `@name` for a string.
    SymbolName,
    /// `<...>` for `#dialect.name<...>`, with this name.
    Stripped(&'static str),
    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.
    ConvolutionDimensions,
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Pieces(&'static [Piece]),
    Constant,
    Reduce,
    While,
    Scan,
    Function,
    Module,
    Graph,
    Island,
    Assuming,
}

/// The words of a convolution's `window`, and the attributes that they stand for.
pub const WINDOW_FIELDS: [(&str, &str); 5] = [
    ("stride", "window_strides"),
    ("pad", "padding"),
    ("lhs_dilate", "lhs_dilation"),
    ("rhs_dilate", "rhs_dilation"),
    ("reverse", "window_reversal"),
];

pub const SLICE_FIELDS: [&str; 3] = ["start_indices", "limit_indices", "strides"];

/// The form of the operation `name`. MHLO shares those of StableHLO.
pub fn form_of(name: &str) -> Option<Form> {
    static FORMS: LazyLock<HashMap<(&str, &str), Form>> = LazyLock::new(|| {
        let named = |&(dialect, names, form): &(&'static str, &'static str, Form)| {
            names.split_whitespace().map(move |name| ((dialect, name), form))
        };
        STABLEHLO.iter().chain(OTHER_DIALECTS).flat_map(named).collect()
    });
    let (dialect, name) = name.split_once('.')?;
    FORMS.get(&(if dialect == "mhlo" { "stablehlo" } else { dialect }, name)).copied()
}

/// Whether MLIR prints this attribute of a StableHLO operation in `<{...}>`.
pub fn is_property(op: &str, attribute: &str) -> bool {
    let properties = match op {
        "gather" | "dynamic_gather" => "dimension_numbers indices_are_sorted slice_sizes",
        "scatter" => "indices_are_sorted scatter_dimension_numbers unique_indices",
        "reduce_window" => "base_dilations padding window_dilations window_dimensions window_strides",
        "select_and_scatter" => "padding window_dimensions window_strides",
        "sort" => "dimension is_stable",
        "map" => "dimensions",
        "constant" => "value",
        "triangular_solve" => "left_side lower transpose_a unit_diagonal",
        "batch_norm_inference" | "batch_norm_training" | "batch_norm_grad" => "epsilon feature_index",
        _ => "",
    };
    properties.split_whitespace().any(|name| name == attribute)
}

/// Operands, then these pieces, then the other attributes and the types.
macro_rules! form {
    ($($piece:expr),* ; $signature:expr) => {
        Form::Pieces(&[Text(" "), Operands, $($piece,)* Dictionary, Types($signature)])
    };
}

/// These pieces, then the other attributes and the types.
macro_rules! exactly {
    ($($piece:expr),* ; $signature:expr) => {
        Form::Pieces(&[$($piece,)* Dictionary, Types($signature)])
    };
}

const I64: Spelling = Number(Scalar::I64);
const PRECISION: Piece = Optional(", precision = ", "precision_config", Spelling::Precisions);
const IS_STABLE: Piece = Optional(", is_stable = ", "is_stable", Plain);
const FAST_MATH: Piece = Optional(" fastmath", "fastmath", Stripped("fastmath"));
const OVERFLOW: Piece = Optional(" overflow", "overflowFlags", Stripped("overflow"));
const TERMINATOR: Form = Form::Pieces(&[Dictionary, Text(" "), Operands, Types(Signature::Operands)]);

/// A dialect, the names of some of its operations, and their form.
type Row = (&'static str, &'static str, Form);

#[rustfmt::skip]
const STABLEHLO: &[Row] = &[
    ("stablehlo", "abs add after_all and atan2 cbrt ceil clamp convert cosine count_leading_zeros divide exp2 exponential
        exponential_minus_one floor fma imag log log2 log_plus_one logistic maximum minimum multiply negate not or popcnt
        power real remainder round_nearest_afz round_nearest_even rsqrt shift_left shift_right_arithmetic
        shift_right_logical sign sine sqrt subtract tan tanh uniform_dequantize uniform_quantize xor", form!(; Same)),
    ("stablehlo", "bitcast_convert dynamic_pad dynamic_reshape dynamic_update_slice is_finite real_dynamic_slice
        reshape", form!(; Functional)),
    ("stablehlo", "create_token partition_id replica_id", exactly!(; Signature::Result)),
    ("stablehlo", "constant", Form::Constant),
    ("stablehlo", "reduce", Form::Reduce),
    ("stablehlo", "while", Form::While),
    ("stablehlo", "return", form!(; Signature::Operands)),
    ("stablehlo", "select", form!(; Signature::Select)),
    ("stablehlo", "complex", form!(; Signature::Complex)),
    ("stablehlo", "tuple", form!(; Signature::Tuple)),
    ("stablehlo", "optimization_barrier", Form::Pieces(&[Dictionary, Text(" "), Operands, Types(Signature::Pairwise)])),
    ("stablehlo", "broadcast", form!(Text(", sizes = "), Field("broadcast_sizes", List); Functional)),
    ("stablehlo", "broadcast_in_dim dynamic_broadcast_in_dim",
        form!(Text(", dims = "), Field("broadcast_dimensions", List); Functional)),
    ("stablehlo", "cholesky", form!(Optional(", lower = ", "lower", Plain); Same)),
    ("stablehlo", "compare", exactly!(
        Text(" "), Field("comparison_direction", Enum("comparison_direction")), Text(", "), Operands,
        Optional(", ", "compare_type", Enum("comparison_type")); Functional)),
    ("stablehlo", "composite", exactly!(
        Text(" "), Field("name", Plain), Text(" "), Operands, Piece::Regions; Functional)),
    ("stablehlo", "concatenate get_dimension_size set_dimension_size",
        form!(Text(", dim = "), Field("dimension", I64); Functional)),
    ("stablehlo", "convolution", exactly!(
        Text("("), Operands, Text(") dim_numbers = "), Field("dimension_numbers", Spelling::ConvolutionDimensions),
        Text(", window = {"), Piece::Window, Text("}"); Functional)),
    ("stablehlo", "custom_call", exactly!(
        Text(" "), Field("call_target_name", Spelling::SymbolName), Text("("), Operands, Text(")"); Functional)),
    ("stablehlo", "dot", form!(PRECISION; Functional)),
    ("stablehlo", "dot_general", exactly!(
        Text(" "), Piece::Operand, Text(", "), Piece::Operand, Piece::BracketedOperands,
        Text(", "), Piece::DotDimensions, PRECISION,
        Optional(", algorithm = ", "algorithm", Stripped("dot_algorithm")); Functional)),
    ("stablehlo", "dynamic_iota", form!(Text(", dim = "), Field("iota_dimension", I64); Functional)),
    ("stablehlo", "dynamic_slice", form!(Text(", sizes = "), Field("slice_sizes", List); Functional)),
    ("stablehlo", "einsum unary_einsum", form!(Text(", config = "), Field("einsum_config", Plain); Functional)),
    ("stablehlo", "fft", form!(
        Text(", type = "), Field("fft_type", Enum("fft_type")), Text(", length = "), Field("fft_length", List);
        Functional)),
    ("stablehlo", "get_tuple_element", form!(Text("["), Field("index", Number(Scalar::I32)), Text("]"); Functional)),
    ("stablehlo", "iota", exactly!(Text(" dim = "), Field("iota_dimension", I64); Signature::Result)),
    ("stablehlo", "pad", form!(
        Text(", low = "), Field("edge_padding_low", List), Text(", high = "), Field("edge_padding_high", List),
        Text(", interior = "), Field("interior_padding", List); Functional)),
    ("stablehlo", "reduce_precision", form!(Text(", format = "), Piece::FloatFormat; Same)),
    ("stablehlo", "reverse", form!(Text(", dims = "), Field("dimensions", List); Same)),
    ("stablehlo", "rng",
        form!(Text(", distribution = "), Field("rng_distribution", Enum("rng_distribution")); Functional)),
    ("stablehlo", "rng_bit_generator",
        form!(Text(", algorithm = "), Field("rng_algorithm", Enum("rng_algorithm")); Functional)),
    ("stablehlo", "slice", form!(Text(" "), Piece::SliceRanges; Functional)),
    ("stablehlo", "transpose", form!(Text(", dims = "), Field("permutation", List); Functional)),
];

const INTEGER_PREDICATES: &[&str] = &["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"];
const FLOAT_PREDICATES: &[&str] = &[
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true",
];

#[rustfmt::skip]
const OTHER_DIALECTS: &[Row] = &[
    ("builtin", "module", Form::Module),
    ("builtin", "unrealized_conversion_cast", Form::Pieces(&[Text(" "), Operands, Types(Cast("to")), Dictionary])),
    ("func", "func", Form::Function),
    ("func", "return", TERMINATOR),
    ("func", "call", exactly!(Text(" "), Field("callee", Plain), Text("("), Operands, Text(")"); Functional)),
    ("quant", "qcast dcast scast", form!(; Cast("to"))),

    // MHLO has these beyond StableHLO; `form_of` finds them under the shared name.
    ("stablehlo", "acos acosh asin asinh atanh copy cosh erf sinh", form!(; Same)),
    ("stablehlo", "topk", exactly!(
        Text("("), Operands, Text(", k = "), Field("k", I64), Optional(", largest = ", "largest", Plain), IS_STABLE,
        Text(")"); Arrow)),

    ("chlo", "acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc is_inf is_neg_inf
        is_pos_inf lgamma mulhi next_after polygamma sinh square tan zeta _asin_acos_kernel", form!(; Arrow)),
    ("chlo", "broadcast_add broadcast_and broadcast_atan2 broadcast_compare broadcast_complex broadcast_divide
        broadcast_maximum broadcast_minimum broadcast_multiply broadcast_next_after broadcast_or broadcast_polygamma
        broadcast_power broadcast_remainder broadcast_select broadcast_shift_left broadcast_shift_right_arithmetic
        broadcast_shift_right_logical broadcast_subtract broadcast_xor broadcast_zeta", form!(; Functional)),
    ("chlo", "constant", Form::Constant),
    ("chlo", "top_k", exactly!(Text("("), Operands, Text(", k = "), Field("k", I64), IS_STABLE, Text(")"); Arrow)),
    ("chlo", "scan", Form::Scan),

    ("check", "expect_eq", form!(; Signature::SameOperands)),
    ("check", "expect_almost_eq",
        form!(Optional(", tolerance = ", "tolerance", Number(Scalar::F64)); Signature::SameOperands)),
    ("check", "expect_eq_const expect_almost_eq_const", Form::Pieces(&[
        Text(" "), Operands, Text(", "), Field("value", Plain),
        Optional(", tolerance = ", "tolerance", Number(Scalar::F64)), Dictionary])),
    ("check", "expect_close", form!(
        Optional(", max_ulp_difference = ", "max_ulp_difference", Number(Scalar::unsigned(64))),
        Optional(", min_ulp_difference = ", "min_ulp_difference", Number(Scalar::unsigned(64))); Signature::Operands)),
    ("check", "expect_serialized_eq", form!(
        Text(", probe_id = "), Field("probe_id", Plain), Optional(", iter = ", "iteration", Number(Scalar::unsigned(32)));
        Signature::SameOperands)),
    ("interpreter", "print", form!(; Signature::SameOperands)),
    ("interpreter", "probe", form!(Text(", probe_id = "), Field("probe_id", Plain); Same)),

    ("arith", "constant", Form::Constant),
    ("arith", "addi muli shli subi", form!(OVERFLOW; Same)),
    ("arith", "andi ceildivsi ceildivui divsi divui floordivsi maxsi maxui minsi minui ori remsi remui shrsi shrui
        xori", form!(; Same)),
    ("arith", "addf divf maximumf maxnumf minimumf minnumf mulf negf remf subf", form!(FAST_MATH; Same)),
    ("arith", "bitcast extf extsi extui fptosi fptoui index_cast index_castui sitofp truncf trunci uitofp",
        form!(; Cast("to"))),
    ("arith", "cmpi", exactly!(
        Text(" "), Field("predicate", Spelling::Keyword(INTEGER_PREDICATES)), Text(", "), Operands;
        Signature::Comparison)),
    ("arith", "cmpf", exactly!(
        Text(" "), Field("predicate", Spelling::Keyword(FLOAT_PREDICATES)), Text(", "), Operands, FAST_MATH;
        Signature::Comparison)),
    ("arith", "select", form!(; Signature::ScalarSelect)),
    ("math", "absf absi ceil cos erf exp floor log powf round roundeven rsqrt sin sqrt tanh", form!(; Same)),
    ("cf", "assert", form!(Text(", "), Field("msg", Plain); Signature::Assertion)),

    ("tensor", "bitcast cast", form!(; Cast("to"))),
    ("tensor", "collapse_shape", form!(Text(" "), Field("reassociation", Plain); Cast("into"))),
    ("tensor", "dim", Form::Pieces(&[Dictionary, Text(" "), Operands, Types(Signature::Size)])),
    ("tensor", "rank", form!(; Signature::Size)),
    ("tensor", "empty", exactly!(Text("("), Operands, Text(")"); Signature::Result)),
    ("tensor", "extract", exactly!(Text(" "), Piece::Operand, Text("["), Operands, Text("]"); Signature::Extract)),
    ("tensor", "from_elements", form!(; Signature::FromElements)),
    ("tensor", "reshape", exactly!(Text(" "), Piece::Operand, Text("("), Operands, Text(")"); Functional)),

    ("shape", "add any broadcast concat dim div get_extent max min mul num_elements rank shape_of to_extent_tensor",
        form!(; Arrow)),
    ("shape", "const_shape",
        Form::Pieces(&[Dictionary, Text(" "), Field("shape", Spelling::Extents), Types(Signature::Result)])),
    ("shape", "cstr_broadcastable cstr_eq", form!(; Signature::OperandsGiving(Fixed::Witness))),
    ("shape", "is_broadcastable shape_eq", form!(; Signature::OperandsGiving(Fixed::Bool))),
    ("shape", "assuming", Form::Assuming),
    ("shape", "assuming_yield", TERMINATOR),

    ("sdy", "constant", Form::Constant),
    ("sdy", "mesh", Form::Pieces(&[
        Text(" "), Field("sym_name", Spelling::SymbolName), Text(" = "), Field("mesh", Stripped("mesh")), Dictionary])),
    ("sdy", "reshard sharding_constraint", form!(Text(" "), Field("sharding", Stripped("sharding")); Same)),
    ("sdy", "sharding_group", form!(Text(" group_id="), Field("group_id", I64); Signature::SameOperands)),
    ("sdy", "return", TERMINATOR),

    ("tf_device", "return", TERMINATOR),
    ("tf_executor", "graph", Form::Graph),
    ("tf_executor", "island", Form::Island),
    ("tf_executor", "fetch yield", Form::Pieces(&[Text(" "), Operands, Types(Signature::Operands), Dictionary])),
];
