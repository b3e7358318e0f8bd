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
    %cst_2 = stablehlo.constant() <{value = dense<"0x0204050901020E010E0E020E0B01080B020203010B0F0E01010A000F010A0D0201000F0E0E0F050208070E0C010E0803080B020D0F01070C040D0F010B00010D000706020C08010F0C0D0D030F0101010D0F030B0E00000E0E00060E0C0D0E0D0304050B010E030C010D050F0F020F0704010D0E0E010C0C0F0C0F0F090E0807020F04020801050E010C0D0D0D090C0F0E0304030D09000E0F01040F0008030004020B0A01030E0F030308000A010A0E020307000E0F04080200000C0C02000801010C000C040001040F030E0109030E05020F08040F0D0F03010D0F0E03030A0004030F0B020C01030007080C040A0A060C0802070B0B0103010E010E0500050E0F01010D010F0D0E0D0004000B0304000E030A0A07000F010D0F080F0F0C04030002010F0A030D0C0C0E07080004020E0E01060A01080F050B08020A0D0B050400000001030700040C03000E0E0F030F01030F0E010A01020D030C0F00070E0F0D060500010C07070F0F0C000E0B0A040D0F0F08010E030F0C040501000E00040803080201020C0404030E0E0C0C0F07070E010C000B0402030005040E07040E00050C0D0D0F0C000F000E0D0F020C0000010F0D040F0F010A01020F0F030D0F0F0D010A0C0100000F0301070E0506000A050009040D0C010C0C00020F010E01000408040D0A010308010F09070A0B0002010F0F0C030E0D010D02000F0A0D"> : tensor<32x16xi4>}> : () -> tensor<32x16x!quant.uniform<i4:f32:1, {0.037830352783203125:1,0.038178443908691406:1,0.026382416486740112:3,0.027810826897621155:-1,0.03497314453125:-2,0.02559971809387207,0.033247768878936768,0.042687416076660156:-1,0.03546595573425293:1,0.04363250732421875:-2,0.036705970764160156,0.029728814959526062:-1,0.03497314453125:-2,0.028342545032501221:-2,0.02770647406578064,0.025345653295516968}>>
    %11 = quant.dcast %cst_2 : tensor<32x16x!quant.uniform<i4:f32:1, {0.037830352783203125:1,0.038178443908691406:1,0.026382416486740112:3,0.027810826897621155:-1,0.03497314453125:-2,0.02559971809387207,0.033247768878936768,0.042687416076660156:-1,0.03546595573425293:1,0.04363250732421875:-2,0.036705970764160156,0.029728814959526062:-1,0.03497314453125:-2,0.028342545032501221:-2,0.02770647406578064,0.025345653295516968}>> to tensor<32x16xf32>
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
    %cst_3 = stablehlo.constant() <{value = dense<[[5, -5, -3, -2], [1, 1, 5, -7], [2, 2, -8, 7], [7, -3, 1, 7], [-8, -8, -6, -4], [-4, 2, 2, -8], [0, 7, 7, 4], [-2, 4, -4, 3]]> : tensor<8x4xi4>}> : () -> tensor<8x4x!quant.uniform<i4:f32:1, {0.083858625094095862:-2,0.085865366458892825,0.062035971879959108:1,0.061910967032114662:-1}>>
    %26 = quant.dcast %cst_3 : tensor<8x4x!quant.uniform<i4:f32:1, {0.083858625094095862:-2,0.085865366458892825,0.062035971879959108:1,0.061910967032114662:-1}>> to tensor<8x4xf32>
    %27 = stablehlo.dot %25, %26 {quantize.bits = [4, 8], quantize.setting = "w4a8, groups of 32, dynamic", quantize.unit = "dot_1"} : (tensor<1x8xf32>, tensor<8x4xf32>) -> tensor<1x4xf32>
    return %27 : tensor<1x4xf32>
  }
}
