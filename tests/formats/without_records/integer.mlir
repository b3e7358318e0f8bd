module {
  func.func @main(%arg0: tensor<1x64xf32>) -> tensor<1x4xf32> {
    %c = stablehlo.constant dense<"0x0402050807070A040500020608030B04030E0C000F0203070808010F01060708010707070A080E010E0C010B0E050D0C0502040C06000108070F0800000608080E0F040608030702080604070D080F0102030C0A01050C03000507030E0F06080C020D030C060F0605040F0804000C040C0703010B040A0607090805070B090609010C010F010F080E0B00080B07000B04020E0004080309080C0C070A00080B0704090F0703070C0B050F0F02000A0E0C08070505000D070709080E08000E00020803080401060907070A060C0F0A070800070F0E0A01080B0000030E06000D090F08070A0804000B0A070509060D090E000508070908010B0200030008060C0F0D000C0B04080803090D0E0708000008070908070F0802070C0B020B03060A0D0C0806020506000F0F070B0D0E010A040C050E03070306000A0B0D080F09060D080D000F090C000902040305080601030708050902090E0000000E0D040208070F03010709060E05030D030105070A030107080D06090A03030E07020702070B030204060803050E02010803040A05080E000708070403050808020A0D0807030C060001020E040101060C0406070D0707010C060209080C0C070507050D00070706090D080B0E02060007040B07040E0100090C0C0109010B02000E0D020B0F02070E070A0407000D080C010D000D0509020B0807080809040A010F0C080B"> : tensor<8x8x8xi4>
    %0 = stablehlo.convert %c {quantize.step = "cast"} : (tensor<8x8x8xi4>) -> tensor<8x8x8xf32>
    %c_0 = stablehlo.constant dense<[[3, -1, 2, 2, -1, 4, -3, 0], [-3, 2, 3, 1, -2, 1, 0, 3], [0, 7, 0, -2, 2, -1, 0, -5], [-3, 1, 3, 3, -1, -1, 2, -2], [3, -3, -3, -2, 1, -1, 5, -2], [-2, -4, 0, 3, 1, -1, 2, 1], [-1, 5, 2, -1, 2, 1, -1, 0], [1, 0, 0, -5, -3, -5, -1, -1]]> : tensor<8x8xi8>
    %1 = stablehlo.convert %c_0 : (tensor<8x8xi8>) -> tensor<8x8xf32>
    %2 = stablehlo.broadcast_in_dim %1, dims = [0, 2] : (tensor<8x8xf32>) -> tensor<8x8x8xf32>
    %3 = stablehlo.subtract %0, %2 {quantize.step = "cast"} : tensor<8x8x8xf32>
    %cst = stablehlo.constant dense<[[0.0302138329, 0.0332679749, 0.0160588622, 0.0163028985, 0.0131149292, 0.01709418, 0.0267602503, 0.0174198747], [0.0188836455, 0.0209465027, 0.0286765397, 0.0201388747, 0.0349731445, 0.0200670809, 2.140820e-02, 0.0251620412], [0.0160510987, 0.00985717773, 0.0114706159, 0.0230158567, 0.018579483, 0.0215535313, 0.0342531204, 0.0309686661], [0.0226603746, 0.0381965637, 0.0149118006, 0.0182208866, 0.0273227692, 0.0133780539, 0.0192673802, 0.026129812], [0.027381286, 0.0381965637, 0.0217941701, 0.0153439045, 0.018579483, 0.0156077296, 0.0171265602, 0.0212909579], [0.0122743696, 0.0184822083, 0.0367059708, 0.0191798806, 0.0163936615, 0.0230399817, 0.0181969702, 0.0222587287], [0.0254929215, 0.00985717773, 0.0286765397, 0.029728815, 0.0196723938, 0.010405153, 0.0224786103, 0.0183876455], [0.0179394633, 0.0357322693, 0.0183529854, 0.0143849105, 0.032787323, 0.0222967565, 0.0246194303, 0.0193554163]]> : tensor<8x8xf32>
    %4 = stablehlo.broadcast_in_dim %cst, dims = [0, 2] : (tensor<8x8xf32>) -> tensor<8x8x8xf32>
    %5 = stablehlo.multiply %3, %4 {quantize.step = "cast"} : tensor<8x8x8xf32>
    %6 = stablehlo.reshape %5 : (tensor<8x8x8xf32>) -> tensor<64x8xf32>
    %7 = stablehlo.dot %arg0, %6 {quantize.bits = [4], quantize.operands = [{type = "f32"}, {type = "i4, 64 scales"}], quantize.setting = "w4, groups of 8", quantize.unit = "dot_0"} : (tensor<1x64xf32>, tensor<64x8xf32>) -> tensor<1x8xf32>
    %8 = stablehlo.tanh %7 : tensor<1x8xf32>
    %c_1 = stablehlo.constant dense<[[5, -5, -3, -2], [1, 1, 5, -7], [2, 2, -8, 7], [7, -3, 1, 7], [-8, -8, -6, -4], [-4, 2, 2, -8], [0, 7, 7, 4], [-2, 4, -4, 3]]> : tensor<8x4xi4>
    %9 = stablehlo.convert %c_1 {quantize.step = "cast"} : (tensor<8x4xi4>) -> tensor<8x4xf32>
    %c_2 = stablehlo.constant dense<[-2, 0, 1, -1]> : tensor<4xi8>
    %10 = stablehlo.convert %c_2 : (tensor<4xi8>) -> tensor<4xf32>
    %11 = stablehlo.broadcast_in_dim %10, dims = [1] : (tensor<4xf32>) -> tensor<8x4xf32>
    %12 = stablehlo.subtract %9, %11 {quantize.step = "cast"} : tensor<8x4xf32>
    %cst_3 = stablehlo.constant dense<[0.0838586241, 0.0858653635, 0.0620359704, 0.0619109682]> : tensor<4xf32>
    %13 = stablehlo.broadcast_in_dim %cst_3, dims = [1] : (tensor<4xf32>) -> tensor<8x4xf32>
    %14 = stablehlo.multiply %12, %13 {quantize.step = "cast"} : tensor<8x4xf32>
    %15 = stablehlo.dot %8, %14 {quantize.bits = [4], quantize.operands = [{type = "f32"}, {type = "i4, 4 scales"}], quantize.setting = "w4, groups of 8", quantize.unit = "dot_1"} : (tensor<1x8xf32>, tensor<8x4xf32>) -> tensor<1x4xf32>
    return %15 : tensor<1x4xf32>
  }
}
