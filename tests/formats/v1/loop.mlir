!t = tensor<1x2xf32>
!i = tensor<i32>
func.func @main(%x: !t) -> !t {
  %stack = stablehlo.constant dense<[[[1.0, -0.3], [0.7, 0.9]], [[0.4, -1.0], [-0.6, 0.2]]]> : tensor<2x2x2xf32>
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
    %next = stablehlo.dot %h, %w : (!t, tensor<2x2xf32>) -> !t
    %j = stablehlo.add %i, %one : !i
    stablehlo.return %j, %next : !i, !t
  }
  return %end#1 : !t
}
