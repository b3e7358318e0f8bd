module {
  func.func @main(%arg0: tensor<1x2xf32>) -> tensor<1x2xf32> attributes {quantize.full_integer = true} {
    %cst = stablehlo.constant() <{value = dense<[[127, -42, 85, -127], [89, 127, -127, 25]]> : tensor<2x4xi8>}> : () -> tensor<2x4x!quant.uniform<i8<-127:127>:f32:1, {0.0078740157480314959,0.0070866139854971815,0.0047244096365500624,0.0078740157480314959}>>
    %0 = quant.dcast %cst : tensor<2x4x!quant.uniform<i8<-127:127>:f32:1, {0.0078740157480314959,0.0070866139854971815,0.0047244096365500624,0.0078740157480314959}>> to tensor<2x4xf32>
    %1 = stablehlo.reshape %0 : (tensor<2x4xf32>) -> tensor<2x2x2xf32>
    %2 = stablehlo.transpose %1, dims = [1, 0, 2] : (tensor<2x2x2xf32>) -> tensor<2x2x2xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<1> : tensor<i32>
    %c_1 = stablehlo.constant dense<2> : tensor<i32>
    %3:2 = stablehlo.while(%iterArg = %c, %iterArg_2 = %arg0) : tensor<i32>, tensor<1x2xf32>
    cond {
      %4 = stablehlo.compare LT, %iterArg, %c_1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %4 : tensor<i1>
    } do {
      %5 = quant.qcast %iterArg_2 : tensor<1x2xf32> to tensor<1x2x!quant.uniform<i8:f32, 0.023529411764705882:-43>>
      %6 = quant.dcast %5 : tensor<1x2x!quant.uniform<i8:f32, 0.023529411764705882:-43>> to tensor<1x2xf32>
      %7 = stablehlo.dynamic_slice %2, %iterArg, %c, %c, sizes = [1, 2, 2] : (tensor<2x2x2xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x2x2xf32>
      %8 = stablehlo.reshape %7 : (tensor<1x2x2xf32>) -> tensor<2x2xf32>
      %9 = stablehlo.dot %6, %8 {quantize.setting = "w8a8", quantize.unit = "dot_0"} : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
      %10 = quant.qcast %9 : tensor<1x2xf32> to tensor<1x2x!quant.uniform<i8:f32, 0.022186733694637521:-35>>
      %11 = quant.dcast %10 : tensor<1x2x!quant.uniform<i8:f32, 0.022186733694637521:-35>> to tensor<1x2xf32>
      %12 = stablehlo.add %iterArg, %c_0 : tensor<i32>
      stablehlo.return %12, %11 : tensor<i32>, tensor<1x2xf32>
    }
    return %3#1 : tensor<1x2xf32>
  }
}
