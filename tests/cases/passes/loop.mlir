// PASS: unroll
// CHECK: quantize.loop = "dot_0"
// CHECK: dense<[[1.270000e+02, 0.000000e+00], [1.000000e+00, 2.540000e+02]]>
// CHECK: quantize.unit = "dot_0@0"
// CHECK: quantize.unit = "dot_0@1"
// CHECK-NOT: stablehlo.while
// CHECK-NOT: stablehlo.dynamic_slice

// PASS: unroll dissolve
// CHECK: quantize.unit = "dot_0@1"
// CHECK-NOT: optimization_barrier

// The stack holds each layer's channels side by side, with their own scales.
// PASS: unroll rewrite roll
// CHECK: tensor<2x4x!quant.uniform<i8<-127:127>:f32:1, {1.000000e+00,2.000000e+00,4.000000e+00,5.000000e-01}>>
// CHECK: stablehlo.while
// CHECK: stablehlo.dynamic_slice
// CHECK: quantize.unit = "dot_0"
// CHECK-NOT: optimization_barrier

// PASS: unroll rewrite roll unroll
// CHECK: {1.000000e+00,2.000000e+00}
// CHECK: quantize.unit = "dot_0@0"
// CHECK: {4.000000e+00,5.000000e-01}
// CHECK: quantize.unit = "dot_0@1"

!t = tensor<1x2xf32>
!i = tensor<i32>
func.func @main(%x: !t) -> !t {
  %stack = stablehlo.constant dense<[[[127.0, 0.0], [1.0, 254.0]], [[508.0, 1.0], [0.0, 63.5]]]> : tensor<2x2x2xf32>
  %zero = stablehlo.constant dense<0> : !i
  %one = stablehlo.constant dense<1> : !i
  %two = stablehlo.constant dense<2> : !i
  %end:2 = stablehlo.while(%i = %zero, %h = %x) : !i, !t
  cond {
    %more = stablehlo.compare LT, %i, %two : (!i, !i) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %part = stablehlo.dynamic_slice %stack, %i, %zero, %zero, sizes = [1, 2, 2] : (tensor<2x2x2xf32>, !i, !i, !i) -> tensor<1x2x2xf32>
    %w = stablehlo.reshape %part : (tensor<1x2x2xf32>) -> tensor<2x2xf32>
    %seen = "quantfork.stats"(%h) {layerStats = dense<[0.0, 255.0]> : tensor<2xf32>} : (!t) -> !t
    %next = stablehlo.dot %seen, %w : (!t, tensor<2x2xf32>) -> !t
    %j = stablehlo.add %i, %one : !i
    stablehlo.return %j, %next : !i, !t
  }
  return %end#1 : !t
}
