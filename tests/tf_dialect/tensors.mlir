module attributes {tf.versions = {bad_consumers = [], min_consumer = 0 : i32, producer = 2474 : i32}} {
  func.func @__inference_tensors_114(%arg0: tensor<?x6x4xf32> {tf._user_specified_name = "x"}, %arg1: tensor<?x2xi32> {tf._user_specified_name = "ids"}) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xi64>, tensor<*xi32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xi32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) attributes {allow_soft_placement = false, tf.entry_function = {control_outputs = "", inputs = "x,ids", outputs = "identity_RetVal,identity_1_RetVal,identity_2_RetVal,identity_3_RetVal,identity_4_RetVal,identity_5_RetVal,identity_6_RetVal,identity_7_RetVal,identity_8_RetVal,identity_9_RetVal,identity_10_RetVal,identity_11_RetVal,identity_12_RetVal,identity_13_RetVal,identity_14_RetVal,identity_15_RetVal"}} {
    %0:16 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Const"() <{value = dense<-1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_0, %control_1 = tf_executor.island wraps "tf.Const"() <{value = dense<[1, -1]> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_2, %control_3 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_4, %control_5 = tf_executor.island wraps "tf.Const"() <{value = dense<[[-5.442590e-01, -0.316300154, 0.411630541, 1.04251337], [-0.12853466, 1.36646342, -0.66519469, 0.351510078], [0.903470158, 0.0940122976, -0.743499279, -0.921725392], [-0.457725823, 0.22019513, -1.00961816, -0.209175572], [-0.159225017, 0.540845573, 0.214659125, 0.355372697], [-0.653828621, -0.129613638, 0.783975481, 1.49343109]]> : tensor<6x4xf32>}> {device = ""} : () -> tensor<6x4xf32>
      %outputs_6, %control_7 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_8, %control_9 = tf_executor.island wraps "tf.Const"() <{value = dense<[[-5.442590e-01, -0.316300154, 0.411630541, 1.04251337], [-0.12853466, 1.36646342, -0.66519469, 0.351510078], [0.903470158, 0.0940122976, -0.743499279, -0.921725392], [-0.457725823, 0.22019513, -1.00961816, -0.209175572], [-0.159225017, 0.540845573, 0.214659125, 0.355372697], [-0.653828621, -0.129613638, 0.783975481, 1.49343109]]> : tensor<6x4xf32>}> {device = ""} : () -> tensor<6x4xf32>
      %outputs_10, %control_11 = tf_executor.island wraps "tf.Const"() <{value = dense<1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_12, %control_13 = tf_executor.island wraps "tf.Const"() <{value = dense<-1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_14, %control_15 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_16, %control_17 = tf_executor.island wraps "tf.Const"() <{value = dense<[[0, 0], [1, 2], [2, 0]]> : tensor<3x2xi32>}> {device = ""} : () -> tensor<3x2xi32>
      %outputs_18, %control_19 = tf_executor.island wraps "tf.Const"() <{value = dense<-1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_20, %control_21 = tf_executor.island wraps "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> {device = ""} : () -> tensor<f32>
      %outputs_22, %control_23 = tf_executor.island wraps "tf.Const"() <{value = dense<-1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_24, %control_25 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<1xi32>}> {device = ""} : () -> tensor<1xi32>
      %outputs_26, %control_27 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<1xi32>}> {device = ""} : () -> tensor<1xi32>
      %outputs_28, %control_29 = tf_executor.island wraps "tf.Const"() <{value = dense<4> : tensor<1xi32>}> {device = ""} : () -> tensor<1xi32>
      %outputs_30, %control_31 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_32, %control_33 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_34, %control_35 = tf_executor.island wraps "tf.Const"() <{value = dense<2> : tensor<1xi32>}> {device = ""} : () -> tensor<1xi32>
      %outputs_36, %control_37 = tf_executor.island wraps "tf.Const"() <{value = dense<[[0.125730217, -0.132104859, 0.640422642, 0.104900114], [-0.535669386, 0.361595064, 1.304000e+00, 0.947080969], [-0.703735232, -1.26542151, -0.623274446, 0.0413259789], [-2.3250308, -0.218791664, -1.245911, -0.73226738]]> : tensor<4x4xf32>}> {device = ""} : () -> tensor<4x4xf32>
      %outputs_38, %control_39 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_40, %control_41 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_42, %control_43 = tf_executor.island wraps "tf.Const"() <{value = dense<[0, 1]> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_44, %control_45 = tf_executor.island wraps "tf.ConcatV2"(%outputs_42, %outputs_34, %outputs_38) {device = ""} : (tensor<2xi32>, tensor<1xi32>, tensor<i32>) -> tensor<*xi32>
      %outputs_46, %control_47 = tf_executor.island wraps "tf.Const"() <{value = dense<[1, 2]> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_48, %control_49 = tf_executor.island wraps "tf.Const"() <{value = dense<2> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_50, %control_51 = tf_executor.island wraps "tf.Const"() <{value = dense<-1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_52, %control_53 = tf_executor.island wraps "tf.Const"() <{value = dense<[[0.125730217, -0.132104859, 0.640422642, 0.104900114], [-0.535669386, 0.361595064, 1.304000e+00, 0.947080969], [-0.703735232, -1.26542151, -0.623274446, 0.0413259789], [-2.3250308, -0.218791664, -1.245911, -0.73226738]]> : tensor<4x4xf32>}> {device = ""} : () -> tensor<4x4xf32>
      %outputs_54, %control_55 = tf_executor.island wraps "tf.Const"() <{value = dense<2> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_56, %control_57 = tf_executor.island wraps "tf.GatherV2"(%outputs_8, %arg1, %outputs_6) <{batch_dims = 0 : i64}> {device = ""} : (tensor<6x4xf32>, tensor<?x2xi32>, tensor<i32>) -> tensor<*xf32>
      %outputs_58, %control_59 = tf_executor.island wraps "tf.Identity"(%outputs_56) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_60, %control_61 = tf_executor.island wraps "tf.Const"() <{value = dense<4> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_62, %control_63 = tf_executor.island wraps "tf.FloorMod"(%arg1, %outputs_60) {device = ""} : (tensor<?x2xi32>, tensor<i32>) -> tensor<*xi32>
      %outputs_64, %control_65 = tf_executor.island wraps "tf.Pack"(%arg1, %outputs_62) <{axis = -1 : i64}> {device = ""} : (tensor<?x2xi32>, tensor<*xi32>) -> tensor<*xi32>
      %outputs_66, %control_67 = tf_executor.island wraps "tf.GatherNd"(%outputs_4, %outputs_64) <{bad_indices_policy = ""}> {device = ""} : (tensor<6x4xf32>, tensor<*xi32>) -> tensor<*xf32>
      %outputs_68, %control_69 = tf_executor.island wraps "tf.Identity"(%outputs_66) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_70, %control_71 = tf_executor.island wraps "tf.Const"() <{value = dense<6> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_72, %control_73 = tf_executor.island wraps "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> {device = ""} : () -> tensor<f32>
      %outputs_74, %control_75 = tf_executor.island wraps "tf.Const"() <{value = dense<1.000000e+00> : tensor<f32>}> {device = ""} : () -> tensor<f32>
      %outputs_76, %control_77 = tf_executor.island wraps "tf.OneHot"(%arg1, %outputs_70, %outputs_74, %outputs_72) <{axis = -1 : i64}> {device = ""} : (tensor<?x2xi32>, tensor<i32>, tensor<f32>, tensor<f32>) -> tensor<*xf32>
      %outputs_78, %control_79 = tf_executor.island wraps "tf.Identity"(%outputs_76) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_80, %control_81 = tf_executor.island wraps "tf.Const"() <{value = dense<2> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_82, %control_83 = tf_executor.island wraps "tf.Const"() <{value = dense<[0, 0, 0, 1]> : tensor<4xi32>}> {device = ""} : () -> tensor<4xi32>
      %outputs_84, %control_85 = tf_executor.island wraps "tf.Const"() <{value = dense<[0, 0, 0, -1]> : tensor<4xi32>}> {device = ""} : () -> tensor<4xi32>
      %outputs_86, %control_87 = tf_executor.island wraps "tf.Const"() <{value = dense<[1, -2, 1, 1]> : tensor<4xi32>}> {device = ""} : () -> tensor<4xi32>
      %outputs_88, %control_89 = tf_executor.island wraps "tf.Const"() <{value = dense<[0, -1]> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_90, %control_91 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_92, %control_93 = tf_executor.island wraps "tf.Const"() <{value = dense<1> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_94, %control_95 = tf_executor.island wraps "tf.Const"() <{value = dense<3> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_96, %control_97 = tf_executor.island wraps "tf.Sub"(%arg1, %outputs_94) {device = ""} : (tensor<?x2xi32>, tensor<i32>) -> tensor<*xi32>
      %outputs_98, %control_99 = tf_executor.island wraps "tf.FloorDiv"(%outputs_96, %outputs_54) {device = ""} : (tensor<*xi32>, tensor<i32>) -> tensor<*xi32>
      %outputs_100, %control_101 = tf_executor.island wraps "tf.Identity"(%outputs_98) {device = ""} : (tensor<*xi32>) -> tensor<*xi32>
      %outputs_102, %control_103 = tf_executor.island wraps "tf.Shape"(%arg0) {device = ""} : (tensor<?x6x4xf32>) -> tensor<*xi32>
      %outputs_104, %control_105 = tf_executor.island wraps "tf.GatherV2"(%outputs_102, %outputs_42, %outputs_30) <{batch_dims = 0 : i64}> {device = ""} : (tensor<*xi32>, tensor<2xi32>, tensor<i32>) -> tensor<*xi32>
      %outputs_106, %control_107 = tf_executor.island wraps "tf.Prod"(%outputs_104, %outputs_24) <{keep_dims = false}> {device = ""} : (tensor<*xi32>, tensor<1xi32>) -> tensor<*xi32>
      %outputs_108, %control_109 = tf_executor.island wraps "tf.ConcatV2"(%outputs_104, %outputs_28, %outputs_40) {device = ""} : (tensor<*xi32>, tensor<1xi32>, tensor<i32>) -> tensor<*xi32>
      %outputs_110, %control_111 = tf_executor.island wraps "tf.GatherV2"(%outputs_102, %outputs_34, %outputs_32) <{batch_dims = 0 : i64}> {device = ""} : (tensor<*xi32>, tensor<1xi32>, tensor<i32>) -> tensor<*xi32>
      %outputs_112, %control_113 = tf_executor.island wraps "tf.Prod"(%outputs_110, %outputs_26) <{keep_dims = false}> {device = ""} : (tensor<*xi32>, tensor<1xi32>) -> tensor<*xi32>
      %outputs_114, %control_115 = tf_executor.island wraps "tf.Pack"(%outputs_106, %outputs_112) <{axis = 0 : i64}> {device = ""} : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
      %outputs_116, %control_117 = tf_executor.island wraps "tf.Transpose"(%arg0, %outputs_44) {device = ""} : (tensor<?x6x4xf32>, tensor<*xi32>) -> tensor<*xf32>
      %outputs_118, %control_119 = tf_executor.island wraps "tf.Reshape"(%outputs_116, %outputs_114) {device = ""} : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
      %outputs_120, %control_121 = tf_executor.island wraps "tf.MatMul"(%outputs_118, %outputs_36) <{grad_a = false, grad_b = false, transpose_a = false, transpose_b = false}> {device = ""} : (tensor<*xf32>, tensor<4x4xf32>) -> tensor<*xf32>
      %outputs_122, %control_123 = tf_executor.island wraps "tf.Reshape"(%outputs_120, %outputs_108) {device = ""} : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
      %outputs_124, %control_125 = tf_executor.island wraps "tf.ArgMax"(%outputs_122, %outputs) {device = ""} : (tensor<*xf32>, tensor<i32>) -> tensor<*xi64>
      %outputs_126, %control_127 = tf_executor.island wraps "tf.Identity"(%outputs_124) {device = ""} : (tensor<*xi64>) -> tensor<*xi64>
      %outputs_128, %control_129 = tf_executor.island wraps "tf.Cumsum"(%outputs_122, %outputs_2) <{exclusive = true, reverse = true}> {device = ""} : (tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
      %outputs_130, %control_131 = tf_executor.island wraps "tf.Identity"(%outputs_128) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_132, %control_133 = tf_executor.island wraps "tf.GatherV2"(%outputs_122, %arg1, %outputs_10) <{batch_dims = 1 : i64}> {device = ""} : (tensor<*xf32>, tensor<?x2xi32>, tensor<i32>) -> tensor<*xf32>
      %outputs_134, %control_135 = tf_executor.island wraps "tf.Identity"(%outputs_132) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_136, %control_137 = tf_executor.island wraps "tf.MatrixBandPart"(%outputs_122, %outputs_12, %outputs_14) {device = ""} : (tensor<*xf32>, tensor<i32>, tensor<i32>) -> tensor<*xf32>
      %outputs_138, %control_139 = tf_executor.island wraps "tf.Identity"(%outputs_136) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_140, %control_141 = tf_executor.island wraps "tf.MirrorPad"(%outputs_122, %outputs_16) <{mode = "REFLECT"}> {device = ""} : (tensor<*xf32>, tensor<3x2xi32>) -> tensor<*xf32>
      %outputs_142, %control_143 = tf_executor.island wraps "tf.Identity"(%outputs_140) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_144, %control_145 = tf_executor.island wraps "tf.Selu"(%outputs_122) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_146, %control_147 = tf_executor.island wraps "tf.Softplus"(%outputs_122) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_148, %control_149 = tf_executor.island wraps "tf.AddV2"(%outputs_144, %outputs_146) {device = ""} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
      %outputs_150, %control_151 = tf_executor.island wraps "tf.Max"(%outputs_148, %outputs_18) <{keep_dims = true}> {device = ""} : (tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
      %outputs_152, %control_153 = tf_executor.island wraps "tf.IsFinite"(%outputs_150) {device = ""} : (tensor<*xf32>) -> tensor<*xi1>
      %outputs_154, %control_155 = tf_executor.island wraps "tf.SelectV2"(%outputs_152, %outputs_150, %outputs_20) {device = ""} : (tensor<*xi1>, tensor<*xf32>, tensor<f32>) -> tensor<*xf32>
      %outputs_156, %control_157 = tf_executor.island wraps "tf.StopGradient"(%outputs_154) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_158, %control_159 = tf_executor.island wraps "tf.Sub"(%outputs_148, %outputs_156) {device = ""} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
      %outputs_160, %control_161 = tf_executor.island wraps "tf.Exp"(%outputs_158) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_162, %control_163 = tf_executor.island wraps "tf.Sum"(%outputs_160, %outputs_22) <{keep_dims = false}> {device = ""} : (tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
      %outputs_164, %control_165 = tf_executor.island wraps "tf.Log"(%outputs_162) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_166, %control_167 = tf_executor.island wraps "tf.Shape"(%outputs_164) {device = ""} : (tensor<*xf32>) -> tensor<*xi32>
      %outputs_168, %control_169 = tf_executor.island wraps "tf.Reshape"(%outputs_156, %outputs_166) {device = ""} : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
      %outputs_170, %control_171 = tf_executor.island wraps "tf.AddV2"(%outputs_164, %outputs_168) {device = ""} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
      %outputs_172, %control_173 = tf_executor.island wraps "tf.Identity"(%outputs_170) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_174:2, %control_175 = tf_executor.island wraps "tf.TopKV2"(%outputs_122, %outputs_48) <{sorted = true}> {device = ""} : (tensor<*xf32>, tensor<i32>) -> (tensor<*xf32>, tensor<*xi32>)
      %outputs_176, %control_177 = tf_executor.island wraps "tf.Identity"(%outputs_174#1) {device = ""} : (tensor<*xi32>) -> tensor<*xi32>
      %outputs_178, %control_179 = tf_executor.island wraps "tf.Einsum"(%outputs_122, %outputs_52) <{equation = "...ab,bc->...c"}> {device = ""} : (tensor<*xf32>, tensor<4x4xf32>) -> tensor<*xf32>
      %outputs_180, %control_181 = tf_executor.island wraps "tf.Identity"(%outputs_178) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_182:2, %control_183 = tf_executor.island wraps "tf.SplitV"(%outputs_122, %outputs_0, %outputs_80) {device = ""} : (tensor<*xf32>, tensor<2xi32>, tensor<i32>) -> (tensor<*xf32>, tensor<*xf32>)
      %outputs_184, %control_185 = tf_executor.island wraps "tf.ConcatV2"(%outputs_182#1, %outputs_182#0, %outputs_50) {device = ""} : (tensor<*xf32>, tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
      %outputs_186, %control_187 = tf_executor.island wraps "tf.Identity"(%outputs_184) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_188, %control_189 = tf_executor.island wraps "tf.StridedSlice"(%outputs_122, %outputs_82, %outputs_84, %outputs_86) <{begin_mask = 3 : i64, ellipsis_mask = 0 : i64, end_mask = 3 : i64, new_axis_mask = 4 : i64, shrink_axis_mask = 0 : i64}> {device = ""} : (tensor<*xf32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>) -> tensor<*xf32>
      %outputs_190, %control_191 = tf_executor.island wraps "tf.Identity"(%outputs_188) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_192, %control_193 = tf_executor.island wraps "tf.StridedSlice"(%outputs_122, %outputs_88, %outputs_90, %outputs_92) <{begin_mask = 0 : i64, ellipsis_mask = 1 : i64, end_mask = 0 : i64, new_axis_mask = 0 : i64, shrink_axis_mask = 2 : i64}> {device = ""} : (tensor<*xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<*xf32>
      %outputs_194, %control_195 = tf_executor.island wraps "tf.Tile"(%outputs_192, %outputs_46) {device = ""} : (tensor<*xf32>, tensor<2xi32>) -> tensor<*xf32>
      %outputs_196, %control_197 = tf_executor.island wraps "tf.Identity"(%outputs_194) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_198:6, %control_199 = tf_executor.island wraps "tf.Unpack"(%outputs_122) <{axis = 1 : i64}> {device = ""} : (tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>)
      %outputs_200, %control_201 = tf_executor.island wraps "tf.Pack"(%outputs_198#5, %outputs_198#4, %outputs_198#3, %outputs_198#2, %outputs_198#1, %outputs_198#0) <{axis = 2 : i64}> {device = ""} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
      %outputs_202, %control_203 = tf_executor.island wraps "tf.Identity"(%outputs_200) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      tf_executor.fetch %outputs_186, %outputs_202, %outputs_190, %outputs_142, %outputs_196, %outputs_130, %outputs_126, %outputs_176, %outputs_78, %outputs_58, %outputs_134, %outputs_68, %outputs_100, %outputs_138, %outputs_180, %outputs_172 : tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xi64>, tensor<*xi32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xi32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>
    }
    return %0#0, %0#1, %0#2, %0#3, %0#4, %0#5, %0#6, %0#7, %0#8, %0#9, %0#10, %0#11, %0#12, %0#13, %0#14, %0#15 : tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xi64>, tensor<*xi32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xi32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>
  }
}
