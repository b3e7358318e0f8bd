module {
  func.func @main(%arg0: tensor<1x64xf32>) -> tensor<1x4xf32> {
    %0 = stablehlo.abs %arg0 : tensor<1x64xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<1x64xf32>, tensor<f32>) -> tensor<1xf32>
    %cst_0 = stablehlo.constant dense<1.000000e-30> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<1xf32>
    %3 = stablehlo.maximum %1, %2 : tensor<1xf32>
    %cst_1 = stablehlo.constant dense<1.270000e+02> : tensor<f32>
    %4 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<1xf32>
    %5 = stablehlo.divide %3, %4 : tensor<1xf32>
    %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<1xf32>) -> tensor<1x64xf32>
    %7 = stablehlo.divide %arg0, %6 {quantize.step = "cast"} : tensor<1x64xf32>
    %8 = quant.qcast %7 : tensor<1x64xf32> to tensor<1x64x!quant.uniform<i8:f32, 1.000000e+00>>
    %9 = quant.dcast %8 : tensor<1x64x!quant.uniform<i8:f32, 1.000000e+00>> to tensor<1x64xf32>
    %10 = stablehlo.multiply %9, %6 {quantize.step = "rescale"} : tensor<1x64xf32>
    %cst_2 = stablehlo.constant() <{value = dense<"0x0103010A02020E020D00020F0D02080B010100020E0F0E02000D0000030D0D02000F0D0F000F040308070E0D03000803080A0F0E0101070D030F0F020D02010D0F0702030F0801000B0F0D04000301010C0E000C0000000F0D02060F0E0F0E0D0203010C020E030D000F050001030F0703000C0F00010D0D0E0E0F000B000807010E01030B01040F000E0D0F0F0C0C0F0D0301040F09000F0E020400020B030002010A0B02030E00020408010C020A0E01020301000F030A0101000D0E03000800000B010E0400020301030F030C030E04010D09050F0E0002020D000004030A0F0300000E020D020202070A0E050A0A050B0803070B0C0202020E02000500050D0E0F020F010F0E0D000004020D03040F0D000B0D070000000F0F0A01010C04020F0F02010A030E0B0F0E070B0204020D0D0F070D010900040E08030C0F0B05030F0E0102030701030E030000000F030E00000000010A02010F030E0101070E0E0C020601010D0706000F0E02000B0B030C0D000C010E030E0E040503010E00030800090301020D0305030F000E0C0F06070C020E000C0501040005060007030D0F020D0F0D000D0F01000F0F01020C0F0F0F000F040F00000C01020101030D0E0E0C020D0C01010F010301070005060F0901010C040E0D000E0C010401010E000F0109050D0B02020B01000C070A0B0F010F00010C020F0C030D0202010A0D"> : tensor<32x16xi4>}> : () -> tensor<32x16x!quant.uniform<i4:f32:1, {0.039820200204849242,0.037280173599720003,0.036222741380333899,0.028187165260314943,0.045498175280434747,0.025236660965851372,0.037818551063537598,0.046662967801094059,0.036095465943217275,0.052036425045558381,0.036787353924342563,0.034426509844405311,0.038292889595031736,0.035353465974330901,0.026988053534712109,0.026309600099921227}>>
    %11 = quant.dcast %cst_2 : tensor<32x16x!quant.uniform<i4:f32:1, {0.039820200204849242,0.037280173599720003,0.036222741380333899,0.028187165260314943,0.045498175280434747,0.025236660965851372,0.037818551063537598,0.046662967801094059,0.036095465943217275,0.052036425045558381,0.036787353924342563,0.034426509844405311,0.038292889595031736,0.035353465974330901,0.026988053534712109,0.026309600099921227}>> to tensor<32x16xf32>
    %12 = stablehlo.reshape %11 : (tensor<32x16xf32>) -> tensor<32x2x8xf32>
    %13 = stablehlo.transpose %12, dims = [1, 0, 2] : (tensor<32x2x8xf32>) -> tensor<2x32x8xf32>
    %14 = stablehlo.reshape %13 : (tensor<2x32x8xf32>) -> tensor<64x8xf32>
    %15 = stablehlo.dot %10, %14 {quantize.bits = [4, 8], quantize.setting = "w4a8, groups of 32, dynamic", quantize.unit = "dot_0"} : (tensor<1x64xf32>, tensor<64x8xf32>) -> tensor<1x8xf32>
    %16 = stablehlo.tanh %15 : tensor<1x8xf32>
    %17 = stablehlo.abs %16 : tensor<1x8xf32>
    %18 = stablehlo.reduce(%17 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<1x8xf32>, tensor<f32>) -> tensor<1xf32>
    %19 = stablehlo.maximum %18, %2 : tensor<1xf32>
    %20 = stablehlo.divide %19, %4 : tensor<1xf32>
    %21 = stablehlo.broadcast_in_dim %20, dims = [0] : (tensor<1xf32>) -> tensor<1x8xf32>
    %22 = stablehlo.divide %16, %21 {quantize.step = "cast"} : tensor<1x8xf32>
    %23 = quant.qcast %22 : tensor<1x8xf32> to tensor<1x8x!quant.uniform<i8:f32, 1.000000e+00>>
    %24 = quant.dcast %23 : tensor<1x8x!quant.uniform<i8:f32, 1.000000e+00>> to tensor<1x8xf32>
    %25 = stablehlo.multiply %24, %21 {quantize.step = "rescale"} : tensor<1x8xf32>
    %cst_3 = stablehlo.constant() <{value = dense<[[5, -5, -4, -1], [3, 1, 4, -5], [3, 2, -8, 7], [7, -3, 0, 7], [-5, -8, -7, -3], [-2, 2, 1, -6], [2, 7, 6, 5], [0, 4, -5, 4]]> : tensor<8x4xi4>}> : () -> tensor<8x4x!quant.uniform<i4:f32:1, {0.10588694861957004,0.086564705542155673,0.064446981772780423,0.068929585729326517}>>
    %26 = quant.dcast %cst_3 : tensor<8x4x!quant.uniform<i4:f32:1, {0.10588694861957004,0.086564705542155673,0.064446981772780423,0.068929585729326517}>> to tensor<8x4xf32>
    %27 = stablehlo.dot %25, %26 {quantize.bits = [4, 8], quantize.setting = "w4a8, groups of 32, dynamic", quantize.unit = "dot_1"} : (tensor<1x8xf32>, tensor<8x4xf32>) -> tensor<1x4xf32>
    return %27 : tensor<1x4xf32>
  }
}
