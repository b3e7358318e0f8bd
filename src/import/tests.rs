//! Each rule of the import, on a module of a few lines.

use super::*;
use crate::engine::Plan;
use crate::ir::Tensor;
use crate::syntax::parse;

fn imported(text: &str) -> Result<Model> {
    import(parse(text.as_bytes())?, None)
}

/// The names of the operations of the entry, without dialects and without the final `return`.
fn names(model: &Model) -> Vec<&str> {
    let operations = model.function.operations();
    operations[..operations.len() - 1].iter().map(|op| op.name.split_once('.').unwrap().1).collect()
}

fn result_of(model: &Model, inputs: &[Tensor]) -> Vec<f64> {
    let result = &Plan::new(&model.rest, &model.function, &[]).unwrap().run(inputs).unwrap()[0];
    (0..result.len()).map(|index| result.number_at(index)).collect()
}

fn vector(numbers: &[f32]) -> Tensor {
    Tensor::new(&[numbers.len()], numbers.to_vec())
}

/// A function of `%x` that returns `%y`. Both have the type `ty`, which `body` calls `T`.
fn function_on(ty: &str, body: &str) -> String {
    format!("func.func @main(%x: T) -> T {{\n{body}\nreturn %y : T }}").replace('T', ty)
}

#[test]
fn fma_rounds_once_when_run_and_is_two_operations_when_written() {
    let text = function_on(
        "tensor<1xf32>",
        "%n = stablehlo.constant dense<-1.00048828125> : T\n%y = stablehlo.fma %x, %x, %n : T",
    );
    let exact = import_to_run(parse(text.as_bytes()).unwrap(), None).unwrap();
    assert_eq!(result_of(&exact, &[vector(&[1.0 + 1.0 / 4096.0])]), [2f64.powi(-24)]);

    let portable = imported(&text).unwrap();
    assert_eq!(names(&portable), ["constant", "multiply", "add"]);
    assert_eq!(result_of(&portable, &[vector(&[3.0])]), [9.0 - 1.000_488_281_25]);
}

#[test]
fn exp2_and_log2_are_exact_on_powers_of_two_when_run_and_when_written() {
    let exponents: Vec<_> = (-126..128).map(|exponent| exponent as f32).collect();
    let powers: Vec<_> = exponents.iter().map(|exponent| exponent.exp2()).collect();
    for (name, inputs, wanted) in [("exp2", &exponents, &powers), ("log2", &powers, &exponents)] {
        let text = function_on("tensor<?xf32>", &format!("%y = stablehlo.{name} %x : T"));
        for model in [import_to_run(parse(text.as_bytes()).unwrap(), None).unwrap(), imported(&text).unwrap()] {
            assert!(
                result_of(&model, &[vector(inputs)]).into_iter().eq(wanted.iter().copied().map(f64::from)),
                "{name}"
            );
        }
    }
}

#[test]
fn the_older_form_of_exp2_keeps_the_precision_of_a_narrow_type() {
    let bf16 = ir::Scalar::Float(ir::FloatKind::BF16);
    let model = imported(&function_on("tensor<?xbf16>", "%y = stablehlo.exp2 %x : T")).unwrap();
    assert!(!names(&model).contains(&"exp2"));
    let inputs = Tensor::from_numbers(bf16, &[2], [100.0, -77.0]);
    assert_eq!(result_of(&model, &[inputs]), [2f64.powi(100), 2f64.powi(-77)]);
}

#[test]
fn log2_of_a_quantized_tensor_computes_on_its_real_numbers() {
    let model = imported(&function_on("tensor<2x!quant.uniform<i8:f32, 0.25>>", "%y = stablehlo.log2 %x : T")).unwrap();
    assert_eq!(result_of(&model, &[Tensor::new(&[2], vec![32i8, 2])]), [12.0, -4.0]);
}

#[test]
fn malformed_new_operations_are_errors_with_a_line() {
    let dot = |config: &str| {
        format!("%y = stablehlo.dot_general %x, %x, [%x], contracting_dims = [1] x [0] {{{config}}} : (T, T, T) -> T")
    };
    let scaled =
        |fields: &str| dot(&format!("block_scaling_config = #stablehlo.block_scaling_config<rhs = <{fields}>>"));
    let sparse =
        |fields: &str| dot(&format!("sparsity_config = #stablehlo.sparsity_config<rhs = <idx = 2, {fields}>>"));
    for (ty, body, wanted) in [
        ("tensor<2xf32>", "%y = stablehlo.fma %x, %x : T".into(), "2 operands in place of 3"),
        ("tensor<2xi32>", "%y = stablehlo.exp2 %x : T".into(), "floats only"),
        ("tensor<2x2xf32>", scaled("scale_idx = 7"), "names no operand"),
        ("tensor<2x2xf32>", scaled("scale_idx = 2, steps = [3, 0], strides = [2, 0]"), "do not fit axis 0"),
        ("tensor<2x2xf32>", sparse("num_non_zero = 1, block_size = 4, dimension = 5, stride = 1"), "axis 5"),
        ("tensor<2x2xf32>", sparse("num_non_zero = 1, block_size = 4000000000000, dimension = 0, stride = 1"), "limit"),
    ] {
        let error = imported(&function_on(ty, &body)).unwrap_err();
        assert!(error.message().contains(wanted) && error.line() == Some(2), "{error}");
    }
}

#[test]
fn a_scan_in_reverse_starts_from_its_initial_value() {
    let body = "%ten = stablehlo.constant dense<10.0> : tensor<f32>
        %y, %last = chlo.scan(%x) inits (%ten) dimension=0 attributes {is_reverse = true} {
        ^bb0(%item: tensor<f32>, %carry: tensor<f32>):
          %sum = stablehlo.add %item, %carry : tensor<f32>
          stablehlo.return %sum, %sum : tensor<f32>, tensor<f32>
        } : (T, tensor<f32>) -> (T, tensor<f32>)";
    for ty in ["tensor<3xf32>", "tensor<?xf32>"] {
        let model = imported(&function_on(ty, body)).unwrap();
        assert_eq!(result_of(&model, &[vector(&[1.0, 2.0, 4.0])]), [17.0, 16.0, 14.0]);
    }
}

#[test]
fn a_composite_stays_whole_unless_it_holds_a_unit() {
    let with = |inner: &str| {
        let call = r#"%y = stablehlo.composite "my.op" %x {decomposition = @inner} : (T) -> T"#;
        let callee = function_on("tensor<2x2xf32>", inner).replace("@main", "private @inner");
        imported(&(function_on("tensor<2x2xf32>", call) + &callee)).unwrap()
    };
    assert_eq!(names(&with("%y = stablehlo.dot %x, %x : (T, T) -> T")), ["dot"]);
    let kept = with("%y = stablehlo.fma %x, %x, %x : T");
    assert_eq!(names(&kept), ["composite"]);
    assert_eq!(kept.rest.functions[0].operations()[0].name, "stablehlo.multiply");
}

#[test]
fn a_value_that_a_loop_never_changes_leaves_its_state() {
    let body = "%go = stablehlo.constant dense<false> : tensor<i1>
        %y, %same = stablehlo.while(%sum = %x, %weight = %x) : T, T
        cond { stablehlo.return %go : tensor<i1> }
        do { %next = stablehlo.add %sum, %weight : T stablehlo.return %next, %weight : T, T }";
    let model = imported(&function_on("tensor<2xf32>", body)).unwrap();
    let operations = model.function.operations();
    let named = |name: &str| operations.iter().find(|op| op.stablehlo() == name).unwrap();
    assert_eq!(named("while").operands.len(), 1);
    assert_eq!(named("add").operands[1], model.function.arguments()[0]);
}

#[test]
fn mhlo_becomes_stablehlo_or_chlo() {
    let body = "%a = mhlo.erf %x : T\n%b = mhlo.fma %a, %x, %x : T\n%y = mhlo.negate %b : T";
    let model = imported(&function_on("tensor<2xf32>", body)).unwrap();
    let names: Vec<_> = model.function.operations().iter().map(|op| op.name.to_string()).collect();
    assert_eq!(names, ["chlo.erf", "stablehlo.multiply", "stablehlo.add", "stablehlo.negate", "func.return"]);
}

#[test]
fn a_sharding_constraint_becomes_a_mark_and_data_layouts_are_dropped() {
    let body = r#"%s = sdy.sharding_constraint %x <@mesh, [{"a"}]> : T
        %y = stablehlo.abs %s {mhlo.sharding = "{replicated}"} : T"#;
    let function = function_on("tensor<2xf32>", body);
    let text =
        format!(r#"module attributes {{dlti = #dlti.map<"a" = 1>}} {{ sdy.mesh @mesh = <["a"=2]> {function} }}"#);
    let model = imported(&text).unwrap();
    assert_eq!(names(&model), ["abs"]);
    assert!(model.function.operations()[0].attribute("quantize.constraints").is_some());
    assert!(model.rest.attributes.is_empty());
}

#[test]
fn tensorflow_operations_broadcast_and_become_stablehlo() {
    let body = r#"%one = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
        %sum = "tf.AddV2"(%x, %one) : (T, tensor<f32>) -> tensor<*xf32>
        %y = "tf.Relu"(%sum) : (tensor<*xf32>) -> T"#;
    let model = imported(&function_on("tensor<?xf32>", body)).unwrap();
    assert!(model.function.operations().iter().all(|op| !op.name.starts_with("tf.")));
    assert_eq!(result_of(&model, &[vector(&[-3.0, 2.0])]), [0.0, 3.0]);
}
