module attributes {tf.versions = {bad_consumers = [], min_consumer = 0 : i32, producer = 2474 : i32}} {
  func.func @__inference_control_flow_347(%arg0: tensor<?x4xf32> {tf._user_specified_name = "x"}) -> tensor<*xf32> attributes {allow_soft_placement = false, tf.entry_function = {control_outputs = "", inputs = "x", outputs = "identity_RetVal"}} {
    %0 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Const"() <{value = dense<[0, 1]> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_0, %control_1 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_2, %control_3 = tf_executor.island wraps "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> {device = ""} : () -> tensor<f32>
      %outputs_4, %control_5 = tf_executor.island wraps "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> {device = ""} : () -> tensor<f32>
      %outputs_6, %control_7 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_8, %control_9 = tf_executor.island wraps "tf.Const"() <{value = dense<1> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_10, %control_11 = tf_executor.island wraps "tf.Const"() <{value = dense<1> : tensor<2xi32>}> {device = ""} : () -> tensor<2xi32>
      %outputs_12, %control_13 = tf_executor.island wraps "tf.Const"() <{value = dense<0> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_14, %control_15 = tf_executor.island wraps "tf.Const"() <{value = dense<-1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_16, %control_17 = tf_executor.island wraps "tf.Sum"(%arg0, %outputs) <{keep_dims = false}> {device = ""} : (tensor<?x4xf32>, tensor<2xi32>) -> tensor<*xf32>
      %outputs_18, %control_19 = tf_executor.island wraps "tf.Greater"(%outputs_16, %outputs_2) {device = ""} : (tensor<*xf32>, tensor<f32>) -> tensor<*xi1>
      %outputs_20, %control_21 = tf_executor.island wraps "tf.If"(%outputs_18, %arg0) <{else_branch = @cond_false_2830, is_stateless = true, then_branch = @cond_true_2820}> {Tcond = i1, Tin = [f32], Tout = [f32], _lower_using_switch_merge = true, _read_only_resource_inputs = [], device = "", output_shapes = [#tf_type.shape<?x4>]} : (tensor<*xi1>, tensor<?x4xf32>) -> tensor<*xf32>
      %outputs_22, %control_23 = tf_executor.island wraps "tf.Identity"(%outputs_20) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_24:4, %control_25 = tf_executor.island wraps "tf.While"(%outputs_12, %outputs_14, %outputs_0, %outputs_22) <{body = @while_body_2970, cond = @while_cond_2960, is_stateless = true, parallel_iterations = 10 : i64, shape_invariant}> {T = [i32, i32, i32, f32], _lower_using_switch_merge = true, _num_original_outputs = 4 : i64, _read_only_resource_inputs = [], device = "", output_shapes = [#tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<>, #tf_type.shape<?x4>]} : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<*xf32>) -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<?x4xf32>)
      %outputs_26, %control_27 = tf_executor.island wraps "tf.StridedSlice"(%arg0, %outputs_6, %outputs_8, %outputs_10) <{begin_mask = 0 : i64, ellipsis_mask = 0 : i64, end_mask = 0 : i64, new_axis_mask = 0 : i64, shrink_axis_mask = 3 : i64}> {device = ""} : (tensor<?x4xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<*xf32>
      %outputs_28, %control_29 = tf_executor.island wraps "tf.Greater"(%outputs_26, %outputs_4) {device = ""} : (tensor<*xf32>, tensor<f32>) -> tensor<*xi1>
      %outputs_30, %control_31 = tf_executor.island wraps "tf.Cast"(%outputs_28) <{Truncate = false}> {device = ""} : (tensor<*xi1>) -> tensor<*xi32>
      %outputs_32, %control_33 = tf_executor.island wraps "tf.Case"(%outputs_30, %outputs_24#3) <{branches = [@switch_case_indexed_case_branch0_3350, @switch_case_indexed_case_branch1_3360], is_stateless = true}> {Tin = [f32], Tout = [f32], _lower_using_switch_merge = true, _read_only_resource_inputs = [], device = "", output_shapes = [#tf_type.shape<?x4>]} : (tensor<*xi32>, tensor<?x4xf32>) -> tensor<*xf32>
      %outputs_34, %control_35 = tf_executor.island wraps "tf.Identity"(%outputs_32) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_36, %control_37 = tf_executor.island wraps "tf.Identity"(%outputs_34) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      tf_executor.fetch %outputs_36 : tensor<*xf32>
    }
    return %0 : tensor<*xf32>
  }
  func.func private @cond_false_2830(%arg0: tensor<?x4xf32> {tf._user_specified_name = "x"}) -> tensor<*xf32> attributes {tf._construction_context = "kEagerRuntime"} {
    %0 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Tanh"(%arg0) {device = ""} : (tensor<?x4xf32>) -> tensor<*xf32>
      %outputs_0, %control_1 = tf_executor.island wraps "tf.Identity"(%outputs) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      tf_executor.fetch %outputs_0 : tensor<*xf32>
    }
    return %0 : tensor<*xf32>
  }
  func.func private @cond_true_2820(%arg0: tensor<?x4xf32> {tf._user_specified_name = "x"}) -> tensor<*xf32> attributes {tf._construction_context = "kEagerRuntime"} {
    %0 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Const"() <{value = dense<[[0.125730217, -0.132104859, 0.640422642, 0.104900114], [-0.535669386, 0.361595064, 1.304000e+00, 0.947080969], [-0.703735232, -1.26542151, -0.623274446, 0.0413259789], [-2.3250308, -0.218791664, -1.245911, -0.73226738]]> : tensor<4x4xf32>}> {device = ""} : () -> tensor<4x4xf32>
      %outputs_0, %control_1 = tf_executor.island wraps "tf.MatMul"(%arg0, %outputs) <{grad_a = false, grad_b = false, transpose_a = false, transpose_b = false}> {device = ""} : (tensor<?x4xf32>, tensor<4x4xf32>) -> tensor<*xf32>
      %outputs_2, %control_3 = tf_executor.island wraps "tf.Identity"(%outputs_0) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      tf_executor.fetch %outputs_2 : tensor<*xf32>
    }
    return %0 : tensor<*xf32>
  }
  func.func private @while_body_2970(%arg0: tensor<i32> {tf._user_specified_name = "while/loop_counter"}, %arg1: tensor<i32> {tf._user_specified_name = "while/maximum_iterations"}, %arg2: tensor<i32>, %arg3: tensor<?x4xf32>) -> (tensor<*xi32>, tensor<*xi32>, tensor<*xi32>, tensor<*xf32>) attributes {tf._construction_context = "kEagerRuntime"} {
    %0:4 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Const"() <{value = dense<1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_0, %control_1 = tf_executor.island wraps "tf.Const"() <{value = dense<1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_2, %control_3 = tf_executor.island wraps "tf.Const"() <{value = dense<[[0.125730217, -0.132104859, 0.640422642, 0.104900114], [-0.535669386, 0.361595064, 1.304000e+00, 0.947080969], [-0.703735232, -1.26542151, -0.623274446, 0.0413259789], [-2.3250308, -0.218791664, -1.245911, -0.73226738]]> : tensor<4x4xf32>}> {device = ""} : () -> tensor<4x4xf32>
      %outputs_4, %control_5 = tf_executor.island wraps "tf.AddV2"(%arg2, %outputs) {device = ""} : (tensor<i32>, tensor<i32>) -> tensor<*xi32>
      %outputs_6, %control_7 = tf_executor.island wraps "tf.Identity"(%outputs_4) {device = ""} : (tensor<*xi32>) -> tensor<*xi32>
      %outputs_8, %control_9 = tf_executor.island wraps "tf.MatMul"(%arg3, %outputs_2) <{grad_a = false, grad_b = false, transpose_a = false, transpose_b = false}> {device = ""} : (tensor<?x4xf32>, tensor<4x4xf32>) -> tensor<*xf32>
      %outputs_10, %control_11 = tf_executor.island wraps "tf.Tanh"(%outputs_8) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_12, %control_13 = tf_executor.island wraps "tf.Identity"(%outputs_10) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      %outputs_14, %control_15 = tf_executor.island wraps "tf.AddV2"(%arg0, %outputs_0) {device = ""} : (tensor<i32>, tensor<i32>) -> tensor<*xi32>
      %outputs_16, %control_17 = tf_executor.island wraps "tf.Identity"(%outputs_14) {device = ""} : (tensor<*xi32>) -> tensor<*xi32>
      %outputs_18, %control_19 = tf_executor.island wraps "tf.Identity"(%arg1) {device = ""} : (tensor<i32>) -> tensor<*xi32>
      tf_executor.fetch %outputs_16, %outputs_18, %outputs_6, %outputs_12 : tensor<*xi32>, tensor<*xi32>, tensor<*xi32>, tensor<*xf32>
    }
    return %0#0, %0#1, %0#2, %0#3 : tensor<*xi32>, tensor<*xi32>, tensor<*xi32>, tensor<*xf32>
  }
  func.func private @while_cond_2960(%arg0: tensor<i32> {tf._user_specified_name = "while/loop_counter"}, %arg1: tensor<i32> {tf._user_specified_name = "while/maximum_iterations"}, %arg2: tensor<i32>, %arg3: tensor<?x4xf32>) -> tensor<*xi1> attributes {tf._construction_context = "kEagerRuntime"} {
    %0 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Const"() <{value = dense<3> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %outputs_0, %control_1 = tf_executor.island wraps "tf.Less"(%arg2, %outputs) {device = ""} : (tensor<i32>, tensor<i32>) -> tensor<*xi1>
      %outputs_2, %control_3 = tf_executor.island wraps "tf.Identity"(%outputs_0) {device = ""} : (tensor<*xi1>) -> tensor<*xi1>
      tf_executor.fetch %outputs_2 : tensor<*xi1>
    }
    return %0 : tensor<*xi1>
  }
  func.func private @switch_case_indexed_case_branch0_3350(%arg0: tensor<?x4xf32> {tf._user_specified_name = "while"}) -> tensor<*xf32> attributes {tf._construction_context = "kEagerRuntime"} {
    %0 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Identity"(%arg0) {device = ""} : (tensor<?x4xf32>) -> tensor<*xf32>
      tf_executor.fetch %outputs : tensor<*xf32>
    }
    return %0 : tensor<*xf32>
  }
  func.func private @switch_case_indexed_case_branch1_3360(%arg0: tensor<?x4xf32> {tf._user_specified_name = "while"}) -> tensor<*xf32> attributes {tf._construction_context = "kEagerRuntime"} {
    %0 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Neg"(%arg0) {device = ""} : (tensor<?x4xf32>) -> tensor<*xf32>
      %outputs_0, %control_1 = tf_executor.island wraps "tf.Identity"(%outputs) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      tf_executor.fetch %outputs_0 : tensor<*xf32>
    }
    return %0 : tensor<*xf32>
  }
}
