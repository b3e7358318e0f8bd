module {
  func.func @main(%arg0: tensor<1x2xf32>) -> tensor<1x2xf32> {
    %cst = stablehlo.constant dense<[[4.000000e-01, -1.000000e+00], [-6.000000e-01, 2.000000e-01]]> : tensor<2x2xf32>
    %0 = quant.qcast %arg0 : tensor<1x2xf32> to tensor<1x2x!quant.uniform<i8:f32, 0.023529411764705882:-43>> loc(#loc0)
    %1 = quant.dcast %0 : tensor<1x2x!quant.uniform<i8:f32, 0.023529411764705882:-43>> to tensor<1x2xf32> loc(#loc0)
    %cst_0 = stablehlo.constant() <{value = dense<[[7, -2], [5, 7]]> : tensor<2x2xi4>}> : () -> tensor<2x2x!quant.uniform<i4:f32:1, {0.14285714285714285,0.12857142516544887}>> loc(#loc0)
    %2 = quant.dcast %cst_0 : tensor<2x2x!quant.uniform<i4:f32:1, {0.14285714285714285,0.12857142516544887}>> to tensor<2x2xf32> loc(#loc0)
    %3 = stablehlo.dot %1, %2 {quantize.setting = "w4a8", quantize.unit = "dot_0"} : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32> loc(#loc0)
    %4 = stablehlo.dot %3, %cst {quantize.setting = "float: its setting is float", quantize.unit = "dot_1"} : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32> loc(#loc1)
    return %4 : tensor<1x2xf32>
  }
}
#loc0 = loc("hidden")
#loc1 = loc("classifier")
