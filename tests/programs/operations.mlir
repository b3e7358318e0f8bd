// Operations that the conformance programs leave out, with values worked out by hand.

func.func @cholesky() {
  %a = stablehlo.constant dense<[[4.0, 2.0], [2.0, 10.0]]> : tensor<2x2xf32>
  %lower = stablehlo.cholesky %a, lower = true : tensor<2x2xf32>
  check.expect_eq_const %lower, dense<[[2.0, 0.0], [1.0, 3.0]]> : tensor<2x2xf32>
  %upper = stablehlo.cholesky %a : tensor<2x2xf32>
  check.expect_eq_const %upper, dense<[[2.0, 1.0], [0.0, 3.0]]> : tensor<2x2xf32>
  return
}

func.func @batch_norm() {
  %x = stablehlo.constant dense<[[1.0, 2.0], [3.0, 6.0]]> : tensor<2x2xf32>
  %scale = stablehlo.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %scale) {epsilon = 0.0 : f32, feature_index = 1}
    : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  check.expect_eq_const %y, dense<[[0.0, 0.0], [4.0, 6.0]]> : tensor<2x2xf32>
  check.expect_eq_const %variance, dense<[1.0, 4.0]> : tensor<2xf32>
  %again = "stablehlo.batch_norm_inference"(%x, %scale, %scale, %mean, %variance) {epsilon = 0.0 : f32, feature_index = 1}
    : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  check.expect_eq %again, %y : tensor<2x2xf32>
  %dx, %dscale, %doffset = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %x) {epsilon = 0.0 : f32, feature_index = 1}
    : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  check.expect_almost_eq_const %dx, dense<0.0> : tensor<2x2xf32>
  check.expect_eq_const %dscale, dense<[2.0, 4.0]> : tensor<2xf32>
  check.expect_eq_const %doffset, dense<[4.0, 8.0]> : tensor<2xf32>
  return
}

// The first word is Threefry-2x32's published answer for a key and a counter of zero.
func.func @random_bits() {
  %state = stablehlo.constant dense<0> : tensor<2xui64>
  %next, %bits = stablehlo.rng_bit_generator %state, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<1xui64>)
  check.expect_eq_const %bits, dense<0x99BA4EFE6B200159> : tensor<1xui64>
  check.expect_eq_const %next, dense<[0, 1]> : tensor<2xui64>
  return
}

func.func @special_functions() {
  %two = stablehlo.constant dense<2.0> : tensor<f64>
  %one = stablehlo.constant dense<1.0> : tensor<f64>
  %zeta = chlo.zeta %two, %one : tensor<f64>, tensor<f64> -> tensor<f64>
  check.expect_almost_eq_const %zeta, dense<1.6449340668482264> : tensor<f64>, tolerance = 1.0e-14
  %polygamma = chlo.polygamma %two, %one : tensor<f64>, tensor<f64> -> tensor<f64>
  check.expect_almost_eq_const %polygamma, dense<-2.4041138063191885> : tensor<f64>, tolerance = 1.0e-14
  return
}

func.func @implicit_broadcast() {
  %column = stablehlo.constant dense<[[10], [20]]> : tensor<2x1xi32>
  %row = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
  %sum = chlo.broadcast_add %column, %row : (tensor<2x1xi32>, tensor<3xi32>) -> tensor<2x3xi32>
  check.expect_eq_const %sum, dense<[[11, 12, 13], [21, 22, 23]]> : tensor<2x3xi32>
  return
}

// The zero point is added before rounding, and ties go to the even code.
func.func @quantize_rounds_and_clamps() {
  %x = stablehlo.constant dense<[0.25, 0.75, 100.0, -100.0]> : tensor<4xf32>
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!quant.uniform<i8<-127:127>:f32, 0.5:1>>
  %codes = quant.scast %q : tensor<4x!quant.uniform<i8<-127:127>:f32, 0.5:1>> to tensor<4xi8>
  check.expect_eq_const %codes, dense<[2, 2, 127, -127]> : tensor<4xi8>
  return
}

func.func @scales_for_each_block() {
  %codes = stablehlo.constant dense<[[1, 2, 3, 4]]> : tensor<1x4xi8>
  %q = quant.scast %codes : tensor<1x4xi8> to tensor<1x4x!quant.uniform<i8:f32:{1:2}, {{2.0:1, 10.0}}>>
  %x = quant.dcast %q : tensor<1x4x!quant.uniform<i8:f32:{1:2}, {{2.0:1, 10.0}}>> to tensor<1x4xf32>
  check.expect_eq_const %x, dense<[[0.0, 2.0, 30.0, 40.0]]> : tensor<1x4xf32>
  return
}

func.func @sum_of_a_long_odd_row() {
  %row = stablehlo.iota dim = 0 : tensor<1001xi64>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %sum = stablehlo.reduce(%row init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<1001xi64>, tensor<i64>) -> tensor<i64>
  check.expect_eq_const %sum, dense<500500> : tensor<i64>
  return
}

func.func @ragged_rows_and_ragged_sums() {
  %x = stablehlo.constant dense<[[1.0], [2.0], [3.0], [4.0]]> : tensor<4x1xf32>
  %experts = stablehlo.constant dense<[[[10.0, 1.0]], [[100.0, -1.0]]]> : tensor<2x1x2xf32>
  %sizes = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %rows = "chlo.ragged_dot"(%x, %experts, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
    lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}
    : (tensor<4x1xf32>, tensor<2x1x2xf32>, tensor<2xi32>) -> tensor<4x2xf32>
  check.expect_eq_const %rows, dense<[[10.0, 1.0], [200.0, -2.0], [300.0, -3.0], [0.0, 0.0]]> : tensor<4x2xf32>
  %sums = "chlo.ragged_dot"(%rows, %x, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
    lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>}
    : (tensor<4x2xf32>, tensor<4x1xf32>, tensor<2xi32>) -> tensor<2x2x1xf32>
  check.expect_eq_const %sums, dense<[[[10.0], [1.0]], [[1300.0], [-13.0]]]> : tensor<2x2x1xf32>
  return
}
