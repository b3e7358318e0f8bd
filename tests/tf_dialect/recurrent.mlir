module attributes {tf.versions = {bad_consumers = [], min_consumer = 12 : i32, producer = 2474 : i32}, tf_saved_model.semantics} {
  "tf_saved_model.global_tensor"() <{is_mutable, sym_name = "sequential/embedding/embeddings", type = tensor<6x4xf32>, value = dense<[[0.00156843662, -1.909380e-02, 0.0338904373, -0.0393398181], [-0.0105069876, -0.031328693, -9.29832458E-5, 4.867320e-02], [0.00542584807, -0.00625425577, 0.0280953385, 0.00783555582], [9.15683805E-4, -0.00276588276, -0.0355384462, 0.0144467689], [-0.00148562342, 0.0466371663, -0.0293307435, -0.0371110551], [0.0239663459, 0.0199580081, 0.0188160203, 0.0371839441]]> : tensor<6x4xf32>}> : () -> ()
  "tf_saved_model.global_tensor"() <{is_mutable, sym_name = "sequential/lstm/lstm_cell/bias", type = tensor<12xf32>, value = dense<[0.000000e+00, 0.000000e+00, 0.000000e+00, 1.000000e+00, 1.000000e+00, 1.000000e+00, 0.000000e+00, 0.000000e+00, 0.000000e+00, 0.000000e+00, 0.000000e+00, 0.000000e+00]> : tensor<12xf32>}> : () -> ()
  "tf_saved_model.global_tensor"() <{is_mutable, sym_name = "sequential/lstm/lstm_cell/kernel", type = tensor<4x12xf32>, value = dense<[[-0.217047513, -0.371681392, -0.269428134, 0.224585533, 0.197215199, -0.194791734, -0.211384594, -0.0546560287, -0.346903861, -0.218014628, 0.495777547, -0.542308331], [-0.287533134, -0.476621211, -4.253220e-01, 0.466880977, -0.527816892, 2.775820e-01, -0.420335472, 0.444015205, -0.262332201, 0.487768233, -0.238224387, -0.451275408], [-0.23686263, 0.0178836584, -0.25940752, 0.135688186, -0.456105411, 0.263011575, -0.0903452635, 0.359399199, 0.292932391, -0.612346768, 0.115922749, 0.132750094], [0.367499053, -5.866610e-01, -0.391013235, -0.242587328, -0.302926183, -0.193190098, 0.474634826, -0.462952137, -6.985140e-02, -0.31455034, 0.367016494, -0.598414302]]> : tensor<4x12xf32>}> : () -> ()
  "tf_saved_model.global_tensor"() <{is_mutable, sym_name = "sequential/lstm/lstm_cell/recurrent_kernel", type = tensor<3x12xf32>, value = dense<[[0.165187597, 0.151213214, 0.0206688158, -0.517279327, -0.0744104236, 0.449835449, -0.1631805, -0.0542617626, -0.36261791, 0.082371056, -0.551633716, -0.0424854159], [0.194697767, 0.205791771, 0.189872906, 0.257229388, 0.0862344428, -0.236337692, 0.387510478, -0.316690922, 0.215392351, -2.820490e-01, -6.008920e-01, 0.12945205], [-0.0635038316, -0.20696646, -0.0933321118, 0.430200577, 0.0407950506, 0.0102127157, 0.344385803, 0.228914753, -0.436545223, 0.289292812, -0.23500891, -0.507035851]]> : tensor<3x12xf32>}> : () -> ()
  "tf_saved_model.session_initializer"() <{initializers = [@NoOp]}> : () -> ()
  func.func @NoOp() attributes {tf_saved_model.exported_names = ["__tf_saved_model_session_initializer_NoOp"], tf_saved_model.initializer_type = "init_op"} {
    return
  }
  func.func @serving_default(%arg0: tensor<?x5xi32> {tf_saved_model.index_path = ["keras_tensor"]}, %arg1: tensor<!tf_type.resource<tensor<6x4xf32>>> {tf_saved_model.bound_input = @"sequential/embedding/embeddings"}, %arg2: tensor<!tf_type.resource<tensor<12xf32>>> {tf_saved_model.bound_input = @"sequential/lstm/lstm_cell/bias"}, %arg3: tensor<!tf_type.resource<tensor<4x12xf32>>> {tf_saved_model.bound_input = @"sequential/lstm/lstm_cell/kernel"}, %arg4: tensor<!tf_type.resource<tensor<3x12xf32>>> {tf_saved_model.bound_input = @"sequential/lstm/lstm_cell/recurrent_kernel"}) -> (tensor<?x3xf32> {tf_saved_model.index_path = ["output_0"]}) attributes {tf.entry_function = {control_outputs = "", inputs = "serving_default_keras_tensor:0", outputs = "StatefulPartitionedCall_1:0"}, tf_saved_model.exported_names = ["serving_default"]} {
    %0 = "tf.StatefulPartitionedCall"(%arg0, %arg1, %arg3, %arg4, %arg2) <{config = "", config_proto = "\0A\07\0A\03CPU\10\01\0A\07\0A\03GPU\10\002\02J\008\01\82\01\00\92\01\02J\00", executor_type = "", f = @__inference_signature_wrapper___call___11410}> {_collective_manager_ids = [], _read_only_resource_inputs = [1, 2, 3, 4], device = ""} : (tensor<?x5xi32>, tensor<!tf_type.resource<tensor<6x4xf32>>>, tensor<!tf_type.resource<tensor<4x12xf32>>>, tensor<!tf_type.resource<tensor<3x12xf32>>>, tensor<!tf_type.resource<tensor<12xf32>>>) -> tensor<?x3xf32>
    return %0 : tensor<?x3xf32>
  }
  func.func private @__inference___call___11140(%arg0: tensor<?x5xi32> {tf._user_specified_name = "keras_tensor"}, %arg1: tensor<!tf_type.resource<tensor<6x4xf32>>> {tf._user_specified_name = "resource"}, %arg2: tensor<!tf_type.resource<tensor<4x12xf32>>> {tf._user_specified_name = "resource"}, %arg3: tensor<!tf_type.resource<tensor<3x12xf32>>> {tf._user_specified_name = "resource"}, %arg4: tensor<!tf_type.resource<tensor<12xf32>>> {tf._user_specified_name = "resource"}) -> tensor<?x3xf32> attributes {tf._construction_context = "kEagerRuntime", tf._input_shapes = [#tf_type.shape<?x5>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>], tf._original_func_name = "__inference___call___1114", tf.signature.is_stateful} {
    %cst = "tf.Const"() <{value = dense<5> : tensor<i32>}> : () -> tensor<i32>
    %cst_0 = "tf.Const"() <{value = dense<6> : tensor<i32>}> : () -> tensor<i32>
    %cst_1 = "tf.Const"() <{value = dense<3> : tensor<i32>}> {device = ""} : () -> tensor<i32>
    %cst_2 = "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> {device = ""} : () -> tensor<f32>
    %cst_3 = "tf.Const"() <{value = dense<[1, 0, 2]> : tensor<3xi32>}> {device = ""} : () -> tensor<3xi32>
    %cst_4 = "tf.Const"() <{value = dense<-1> : tensor<1xi32>}> {device = ""} : () -> tensor<1xi32>
    %cst_5 = "tf.Const"() <{value = dense<1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
    %cst_6 = "tf.Const"() <{value = dense<[-1, 3]> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
    %cst_7 = "tf.Const"() <{value = dense<[-1, 4]> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
    %cst_8 = "tf.Const"() <{value = dense<1> : tensor<1xi32>}> {device = ""} : () -> tensor<1xi32>
    %cst_9 = "tf.Const"() <{value = dense<0> : tensor<1xi32>}> {device = ""} : () -> tensor<1xi32>
    %cst_10 = "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
    %0 = "tf.Less"(%arg0, %cst_10) {device = ""} : (tensor<?x5xi32>, tensor<i32>) -> tensor<?x5xi1>
    %1 = "tf.AddV2"(%arg0, %cst_0) {device = ""} : (tensor<?x5xi32>, tensor<i32>) -> tensor<?x5xi32>
    %2 = "tf.SelectV2"(%0, %1, %arg0) {device = ""} : (tensor<?x5xi1>, tensor<?x5xi32>, tensor<?x5xi32>) -> tensor<?x5xi32>
    %3 = "tf.TensorListReserve"(%cst_6, %cst_5) {device = ""} : (tensor<2xi32>, tensor<i32>) -> tensor<!tf_type.variant<tensor<?x3xf32>>>
    %4 = "tf.ReadVariableOp"(%arg1) {device = ""} : (tensor<!tf_type.resource<tensor<6x4xf32>>>) -> tensor<6x4xf32>
    %5 = "tf.GatherV2"(%4, %2, %cst_10) <{batch_dims = 0 : i64}> {device = ""} : (tensor<6x4xf32>, tensor<?x5xi32>, tensor<i32>) -> tensor<?x5x4xf32>
    %6 = "tf.Shape"(%5) {device = ""} : (tensor<?x5x4xf32>) -> tensor<3xi32>
    %7 = "tf.StridedSlice"(%6, %cst_9, %cst_8, %cst_8) <{begin_mask = 0 : i64, ellipsis_mask = 0 : i64, end_mask = 0 : i64, new_axis_mask = 0 : i64, shrink_axis_mask = 1 : i64}> {device = ""} : (tensor<3xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<i32>
    %8 = "tf.Pack"(%7, %cst_1) <{axis = 0 : i64}> {device = ""} : (tensor<i32>, tensor<i32>) -> tensor<2xi32>
    %9 = "tf.Fill"(%8, %cst_2) {device = ""} : (tensor<2xi32>, tensor<f32>) -> tensor<?x3xf32>
    %10 = "tf.Transpose"(%5, %cst_3) {device = ""} : (tensor<?x5x4xf32>, tensor<3xi32>) -> tensor<5x?x4xf32>
    %11 = "tf.TensorListFromTensor"(%10, %cst_7) {device = ""} : (tensor<5x?x4xf32>, tensor<2xi32>) -> tensor<!tf_type.variant<tensor<?x4xf32>>>
    %12:10 = "tf.While"(%cst_10, %cst, %cst_10, %3, %9, %9, %11, %arg2, %arg3, %arg4) <{body = @sequential_lstm_while_body_10310, cond = @sequential_lstm_while_cond_10300, is_stateless = false, parallel_iterations = 32 : i64, shape_invariant}> {_lower_using_switch_merge = true, _num_original_outputs = 10 : i64, _read_only_resource_inputs = [7, 8, 9], device = ""} : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<!tf_type.variant<tensor<?x3xf32>>>, tensor<?x3xf32>, tensor<?x3xf32>, tensor<!tf_type.variant<tensor<?x4xf32>>>, tensor<!tf_type.resource<tensor<4x12xf32>>>, tensor<!tf_type.resource<tensor<3x12xf32>>>, tensor<!tf_type.resource<tensor<12xf32>>>) -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<!tf_type.variant<tensor<?x3xf32>>>, tensor<?x3xf32>, tensor<?x3xf32>, tensor<!tf_type.variant<tensor<?x4xf32>>>, tensor<!tf_type.resource<tensor<4x12xf32>>>, tensor<!tf_type.resource<tensor<3x12xf32>>>, tensor<!tf_type.resource<tensor<12xf32>>>)
    %13 = "tf.TensorListStack"(%12#3, %cst_6) <{num_elements = 1 : i64}> {device = ""} : (tensor<!tf_type.variant<tensor<?x3xf32>>>, tensor<2xi32>) -> tensor<1x?x3xf32>
    %14 = "tf.StridedSlice"(%13, %cst_4, %cst_9, %cst_8) <{begin_mask = 0 : i64, ellipsis_mask = 0 : i64, end_mask = 0 : i64, new_axis_mask = 0 : i64, shrink_axis_mask = 1 : i64}> {device = ""} : (tensor<1x?x3xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?x3xf32>
    %15 = "tf.Identity"(%14) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    return %15 : tensor<?x3xf32>
  }
  func.func private @__inference_signature_wrapper___call___11410(%arg0: tensor<?x5xi32> {tf._user_specified_name = "keras_tensor"}, %arg1: tensor<!tf_type.resource<tensor<6x4xf32>>> {tf._user_specified_name = "1131"}, %arg2: tensor<!tf_type.resource<tensor<4x12xf32>>> {tf._user_specified_name = "1133"}, %arg3: tensor<!tf_type.resource<tensor<3x12xf32>>> {tf._user_specified_name = "1135"}, %arg4: tensor<!tf_type.resource<tensor<12xf32>>> {tf._user_specified_name = "1137"}) -> tensor<?x3xf32> attributes {tf._construction_context = "kEagerRuntime", tf._input_shapes = [#tf_type.shape<?x5>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>], tf._original_func_name = "__inference_signature_wrapper___call___1141", tf.signature.is_stateful} {
    %0 = "tf.StatefulPartitionedCall"(%arg0, %arg1, %arg2, %arg3, %arg4) <{config = "", config_proto = "\0A\07\0A\03CPU\10\01\0A\07\0A\03GPU\10\002\02J\008\01\82\01\00\92\01\02J\00", executor_type = "", f = @__inference___call___11140}> {_collective_manager_ids = [], _read_only_resource_inputs = [1, 2, 3, 4], device = ""} : (tensor<?x5xi32>, tensor<!tf_type.resource<tensor<6x4xf32>>>, tensor<!tf_type.resource<tensor<4x12xf32>>>, tensor<!tf_type.resource<tensor<3x12xf32>>>, tensor<!tf_type.resource<tensor<12xf32>>>) -> tensor<?x3xf32>
    %1 = "tf.Identity"(%0) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    return %1 : tensor<?x3xf32>
  }
  func.func private @sequential_lstm_while_body_10310(%arg0: tensor<i32> {tf._user_specified_name = "sequential/lstm/while/loop_counter"}, %arg1: tensor<i32> {tf._user_specified_name = "sequential/lstm/Max"}, %arg2: tensor<i32>, %arg3: tensor<!tf_type.variant<tensor<?x3xf32>>>, %arg4: tensor<?x3xf32>, %arg5: tensor<?x3xf32>, %arg6: tensor<!tf_type.variant<tensor<?x4xf32>>> {tf._user_specified_name = "sequential/lstm/TensorArrayUnstack/TensorListFromTensor"}, %arg7: tensor<!tf_type.resource<tensor<4x12xf32>>> {tf._user_specified_name = "resource"}, %arg8: tensor<!tf_type.resource<tensor<3x12xf32>>> {tf._user_specified_name = "resource"}, %arg9: tensor<!tf_type.resource<tensor<12xf32>>> {tf._user_specified_name = "resource"}) -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<!tf_type.variant<tensor<?x3xf32>>>, tensor<?x3xf32>, tensor<?x3xf32>, tensor<!tf_type.variant<tensor<?x4xf32>>>, tensor<!tf_type.resource<tensor<4x12xf32>>>, tensor<!tf_type.resource<tensor<3x12xf32>>>, tensor<!tf_type.resource<tensor<12xf32>>>) attributes {tf._construction_context = "kEagerRuntime", tf._input_shapes = [#tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<?x3>, #tf_type.shape<?x3>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>], tf._original_func_name = "sequential_lstm_while_body_1031", tf.signature.is_stateful} {
    %cst = "tf.Const"() <{value = dense<[-1, 4]> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
    %cst_0 = "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
    %cst_1 = "tf.Const"() <{value = dense<1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
    %0 = "tf.ReadVariableOp"(%arg9) {device = ""} : (tensor<!tf_type.resource<tensor<12xf32>>>) -> tensor<12xf32>
    %1 = "tf.ReadVariableOp"(%arg8) {device = ""} : (tensor<!tf_type.resource<tensor<3x12xf32>>>) -> tensor<3x12xf32>
    %2 = "tf.ReadVariableOp"(%arg7) {device = ""} : (tensor<!tf_type.resource<tensor<4x12xf32>>>) -> tensor<4x12xf32>
    %3 = "tf.AddV2"(%arg2, %cst_1) {device = ""} : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %4 = "tf.Identity"(%3) {device = ""} : (tensor<i32>) -> tensor<i32>
    %5 = "tf.MatMul"(%arg4, %1) <{grad_a = false, grad_b = false, transpose_a = false, transpose_b = false}> {device = ""} : (tensor<?x3xf32>, tensor<3x12xf32>) -> tensor<?x12xf32>
    %6 = "tf.Identity"(%arg1) {device = ""} : (tensor<i32>) -> tensor<i32>
    %7 = "tf.AddV2"(%arg0, %cst_1) {device = ""} : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %8 = "tf.Identity"(%7) {device = ""} : (tensor<i32>) -> tensor<i32>
    %9 = "tf.TensorListGetItem"(%arg6, %arg2, %cst) {device = ""} : (tensor<!tf_type.variant<tensor<?x4xf32>>>, tensor<i32>, tensor<2xi32>) -> tensor<?x4xf32>
    %10 = "tf.MatMul"(%9, %2) <{grad_a = false, grad_b = false, transpose_a = false, transpose_b = false}> {device = ""} : (tensor<?x4xf32>, tensor<4x12xf32>) -> tensor<?x12xf32>
    %11 = "tf.AddV2"(%10, %5) {device = ""} : (tensor<?x12xf32>, tensor<?x12xf32>) -> tensor<?x12xf32>
    %12 = "tf.BiasAdd"(%11, %0) <{data_format = "NHWC"}> {device = ""} : (tensor<?x12xf32>, tensor<12xf32>) -> tensor<?x12xf32>
    %13:4 = "tf.Split"(%cst_1, %12) {device = ""} : (tensor<i32>, tensor<?x12xf32>) -> (tensor<?x3xf32>, tensor<?x3xf32>, tensor<?x3xf32>, tensor<?x3xf32>)
    %14 = "tf.Sigmoid"(%13#0) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    %15 = "tf.Sigmoid"(%13#1) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    %16 = "tf.Mul"(%15, %arg5) {device = ""} : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
    %17 = "tf.Sigmoid"(%13#3) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    %18 = "tf.Tanh"(%13#2) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    %19 = "tf.Mul"(%14, %18) {device = ""} : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
    %20 = "tf.AddV2"(%16, %19) {device = ""} : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
    %21 = "tf.Identity"(%20) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    %22 = "tf.Tanh"(%20) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    %23 = "tf.Mul"(%17, %22) {device = ""} : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
    %24 = "tf.Identity"(%23) {device = ""} : (tensor<?x3xf32>) -> tensor<?x3xf32>
    %25 = "tf.TensorListSetItem"(%arg3, %cst_0, %23) <{resize_if_index_out_of_bounds = false}> {device = ""} : (tensor<!tf_type.variant<tensor<?x3xf32>>>, tensor<i32>, tensor<?x3xf32>) -> tensor<!tf_type.variant<tensor<?x3xf32>>>
    %26 = "tf.Identity"(%25) {device = ""} : (tensor<!tf_type.variant<tensor<?x3xf32>>>) -> tensor<!tf_type.variant<tensor<?x3xf32>>>
    return %8, %6, %4, %26, %24, %21, %arg6, %arg7, %arg8, %arg9 : tensor<i32>, tensor<i32>, tensor<i32>, tensor<!tf_type.variant<tensor<?x3xf32>>>, tensor<?x3xf32>, tensor<?x3xf32>, tensor<!tf_type.variant<tensor<?x4xf32>>>, tensor<!tf_type.resource<tensor<4x12xf32>>>, tensor<!tf_type.resource<tensor<3x12xf32>>>, tensor<!tf_type.resource<tensor<12xf32>>>
  }
  func.func private @sequential_lstm_while_cond_10300(%arg0: tensor<i32> {tf._user_specified_name = "sequential/lstm/while/loop_counter"}, %arg1: tensor<i32> {tf._user_specified_name = "sequential/lstm/Max"}, %arg2: tensor<i32>, %arg3: tensor<!tf_type.variant<tensor<?x3xf32>>>, %arg4: tensor<?x3xf32>, %arg5: tensor<?x3xf32>, %arg6: tensor<!tf_type.variant<tensor<?x4xf32>>>, %arg7: tensor<!tf_type.resource<tensor<4x12xf32>>>, %arg8: tensor<!tf_type.resource<tensor<3x12xf32>>>, %arg9: tensor<!tf_type.resource<tensor<12xf32>>>) -> tensor<i1> attributes {tf._construction_context = "kEagerRuntime", tf._input_shapes = [#tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<?x3>, #tf_type.shape<?x3>, #tf_type.shape<*>, #tf_type.shape<*>, #tf_type.shape<*>, #tf_type.shape<*>], tf._original_func_name = "sequential_lstm_while_cond_1030"} {
    %cst = "tf.Const"() <{value = dense<5> : tensor<i32>}> {device = ""} : () -> tensor<i32>
    %0 = "tf.Less"(%arg2, %cst) {device = ""} : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %1 = "tf.Less"(%arg0, %arg1) {device = ""} : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %2 = "tf.LogicalAnd"(%1, %0) {device = ""} : (tensor<i1>, tensor<i1>) -> tensor<i1>
    %3 = "tf.Identity"(%2) {device = ""} : (tensor<i1>) -> tensor<i1>
    return %3 : tensor<i1>
  }
}
