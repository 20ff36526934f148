// RUN: torchopt %s --torch-fold-batch-norm --check-numerics -mlir-pass-statistics 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=STATS < %t
// RUN: not grep 'could not check' %t
// STATS-DAG: 12 folded

// CHECK-LABEL: func.func @whole(
// CHECK: %[[ONLY:.*]] = torch.aten.convolution %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @whole(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,4],f32> {
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %float0.1 = torch.constant.float 0.1
  %float1.000000e-05 = torch.constant.float 1.000000e-05
  %2 = torch.vtensor.literal(dense<[[[0.25, -0.5], [1.0, -1.75]], [[-1.25, 1.75], [-0.75, -0.25]], [[-0.5, -0.5], [0.5, -0.5]]]> : tensor<3x2x2xf32>) : !torch.vtensor<[3,2,2],f32>
  %3 = torch.vtensor.literal(dense<[0.25, 1.75, 0.75]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %4 = torch.aten.convolution %arg0, %2, %3, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,2],f32>, !torch.vtensor<[3],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,4],f32>
  %5 = torch.vtensor.literal(dense<[0.75, -0.5, 2.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %6 = torch.vtensor.literal(dense<[-0.75, 1.0, 0.5]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %7 = torch.vtensor.literal(dense<[1.75, 0.5, -0.75]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %8 = torch.vtensor.literal(dense<[1.5, 1.5, 2.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %9 = torch.aten.batch_norm %4, %5, %6, %7, %8, %false, %float0.1, %float1.000000e-05, %false : !torch.vtensor<[2,3,4],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.bool, !torch.float, !torch.float, !torch.bool -> !torch.vtensor<[2,3,4],f32>
  return %9 : !torch.vtensor<[2,3,4],f32>
}

// CHECK-LABEL: func.func @native(
// CHECK: %[[ONLY:.*]] = torch.aten.convolution %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @native(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %float0.1 = torch.constant.float 0.1
  %float1.000000e-05 = torch.constant.float 1.000000e-05
  %2 = torch.vtensor.literal(dense<[[[1.25], [-0.5]], [[0.75], [1.25]], [[-0.5], [-2.0]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.vtensor.literal(dense<[-2.0, -0.25, -1.25]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %5 = torch.vtensor.literal(dense<[-1.0, -0.75, 1.5]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %6 = torch.vtensor.literal(dense<[0.5, 1.0, -0.5]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %7 = torch.vtensor.literal(dense<[0.25, 2.0, 0.75]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %result0, %result1, %result2 = torch.aten.native_batch_norm %3, %4, %5, %6, %7, %false, %float0.1, %float1.000000e-05 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.bool, !torch.float, !torch.float -> !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[0],f32>, !torch.vtensor<[0],f32>
  return %result0 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @decomposed(
// CHECK: %[[ONLY:.*]] = torch.aten.convolution %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @decomposed(%arg0: !torch.vtensor<[?,2,?],f32>) -> !torch.vtensor<[?,3,?],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %int2 = torch.constant.int 2
  %2 = torch.vtensor.literal(dense<[[[0.25], [0.5]], [[-2.0], [-2.0]], [[0.25], [1.75]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[?,2,?],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[?,3,?],f32>
  %4 = torch.vtensor.literal(dense<[[-1.0], [2.0], [-0.75]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %5 = torch.aten.sub.Tensor %3, %4, %int1 : !torch.vtensor<[?,3,?],f32>, !torch.vtensor<[3,1],f32>, !torch.int -> !torch.vtensor<[?,3,?],f32>
  %6 = torch.vtensor.literal(dense<[[[-1.5], [1.25], [1.25]]]> : tensor<1x3x1xf32>) : !torch.vtensor<[1,3,1],f32>
  %7 = torch.aten.div.Tensor %5, %6 : !torch.vtensor<[?,3,?],f32>, !torch.vtensor<[1,3,1],f32> -> !torch.vtensor<[?,3,?],f32>
  %8 = torch.aten.mul.Scalar %7, %int2 : !torch.vtensor<[?,3,?],f32>, !torch.int -> !torch.vtensor<[?,3,?],f32>
  %9 = torch.vtensor.literal(dense<[[-2.0], [1.25], [0.25]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %10 = torch.aten.add.Tensor %8, %9, %int1 : !torch.vtensor<[?,3,?],f32>, !torch.vtensor<[3,1],f32>, !torch.int -> !torch.vtensor<[?,3,?],f32>
  return %10 : !torch.vtensor<[?,3,?],f32>
}

// CHECK-LABEL: func.func @groups(
// CHECK: %[[ONLY:.*]] = torch.aten.convolution %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @groups(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,4,4],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %int2 = torch.constant.int 2
  %2 = torch.vtensor.literal(dense<[[-1.75], [-0.25], [1.0], [0.5]]> : tensor<4x1xf32>) : !torch.vtensor<[4,1],f32>
  %3 = torch.vtensor.literal(dense<[[[-1.25, -1.25]], [[1.75, 0.25]], [[-1.25, 1.0]], [[-1.5, 0.75]]]> : tensor<4x1x2xf32>) : !torch.vtensor<[4,1,2],f32>
  %4 = torch.aten.convolution %arg0, %3, %none, %0, %1, %0, %false, %1, %int2 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[4,1,2],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,4,4],f32>
  %5 = torch.aten.mul.Tensor %2, %4 : !torch.vtensor<[4,1],f32>, !torch.vtensor<[2,4,4],f32> -> !torch.vtensor<[2,4,4],f32>
  return %5 : !torch.vtensor<[2,4,4],f32>
}

// CHECK-LABEL: func.func @transposed_groups(
// CHECK: %[[ONLY:.*]] = torch.aten.convolution %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @transposed_groups(%arg0: !torch.vtensor<[1,4,3],f32>) -> !torch.vtensor<[1,6,3],f32> {
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %true = torch.constant.bool true
  %int2 = torch.constant.int 2
  %false = torch.constant.bool false
  %float0.1 = torch.constant.float 0.1
  %float1.000000e-05 = torch.constant.float 1.000000e-05
  %2 = torch.vtensor.literal(dense<[[[-2.0], [-1.0], [-1.75]], [[1.75], [1.75], [2.0]], [[-1.5], [-1.0], [0.25]], [[0.5], [-0.5], [-0.25]]]> : tensor<4x3x1xf32>) : !torch.vtensor<[4,3,1],f32>
  %3 = torch.vtensor.literal(dense<[1.25, -1.75, 1.25, -0.5, 1.0, -0.5]> : tensor<6xf32>) : !torch.vtensor<[6],f32>
  %4 = torch.aten.convolution %arg0, %2, %3, %0, %1, %0, %true, %1, %int2 : !torch.vtensor<[1,4,3],f32>, !torch.vtensor<[4,3,1],f32>, !torch.vtensor<[6],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,6,3],f32>
  %5 = torch.vtensor.literal(dense<[0.75, -0.75, 0.25, 2.0, 1.25, -1.25]> : tensor<6xf32>) : !torch.vtensor<[6],f32>
  %6 = torch.vtensor.literal(dense<[-1.25, 1.5, 0.75, 2.0, 1.0, 1.75]> : tensor<6xf32>) : !torch.vtensor<[6],f32>
  %7 = torch.vtensor.literal(dense<[-1.5, 2.0, -0.5, -0.5, 1.5, 0.75]> : tensor<6xf32>) : !torch.vtensor<[6],f32>
  %8 = torch.vtensor.literal(dense<[1.5, 1.75, 1.25, 0.25, 1.75, 0.25]> : tensor<6xf32>) : !torch.vtensor<[6],f32>
  %9 = torch.aten.batch_norm %4, %5, %6, %7, %8, %false, %float0.1, %float1.000000e-05, %false : !torch.vtensor<[1,6,3],f32>, !torch.vtensor<[6],f32>, !torch.vtensor<[6],f32>, !torch.vtensor<[6],f32>, !torch.vtensor<[6],f32>, !torch.bool, !torch.float, !torch.float, !torch.bool -> !torch.vtensor<[1,6,3],f32>
  return %9 : !torch.vtensor<[1,6,3],f32>
}

// CHECK-LABEL: func.func @subtracted_from(
// CHECK: %[[ONLY:.*]] = torch.aten.convolution %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @subtracted_from(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %int2 = torch.constant.int 2
  %2 = torch.vtensor.literal(dense<[[1.5], [0.75], [1.75]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %3 = torch.vtensor.literal(dense<[[[0.25], [1.75]], [[-0.5], [-1.5]], [[-1.0], [-0.25]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %4 = torch.aten.convolution %arg0, %3, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %5 = torch.aten.sub.Tensor %2, %4, %int2 : !torch.vtensor<[3,1],f32>, !torch.vtensor<[2,3,5],f32>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  return %5 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @linear(
// CHECK: %[[ONLY:.*]] = torch.aten.linear %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @linear(%arg0: !torch.vtensor<[4,2],f32>) -> !torch.vtensor<[4,3],f32> {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %float0.1 = torch.constant.float 0.1
  %float1.000000e-05 = torch.constant.float 1.000000e-05
  %0 = torch.vtensor.literal(dense<[[-1.75, 0.5], [-1.25, 1.5], [-1.5, -2.0]]> : tensor<3x2xf32>) : !torch.vtensor<[3,2],f32>
  %1 = torch.aten.linear %arg0, %0, %none : !torch.vtensor<[4,2],f32>, !torch.vtensor<[3,2],f32>, !torch.none -> !torch.vtensor<[4,3],f32>
  %2 = torch.vtensor.literal(dense<[1.75, 1.25, -0.25]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %3 = torch.vtensor.literal(dense<[0.5, 1.75, 1.75]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %4 = torch.vtensor.literal(dense<[-0.5, 1.25, -1.75]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %5 = torch.vtensor.literal(dense<[0.5, 2.0, 1.75]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %6 = torch.aten.batch_norm %1, %2, %3, %4, %5, %false, %float0.1, %float1.000000e-05, %false : !torch.vtensor<[4,3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.bool, !torch.float, !torch.float, !torch.bool -> !torch.vtensor<[4,3],f32>
  return %6 : !torch.vtensor<[4,3],f32>
}

// CHECK-LABEL: func.func @decomposed_linear(
// CHECK: torch.aten.mm
// CHECK-NOT: torch.aten.mul
// CHECK: torch.aten.add
// CHECK-NOT: torch.aten.mul
// CHECK: torch.aten.view
// CHECK-NOT: torch.aten
// CHECK: return
func.func @decomposed_linear(%arg0: !torch.vtensor<[4,2],f32>) -> !torch.vtensor<[2,2,3],f32> {
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %0 = torch.prim.ListConstruct %int2, %int2, %int3 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.vtensor.literal(dense<[[1.25, 1.75, -1.0], [0.75, 1.0, 0.75]]> : tensor<2x3xf32>) : !torch.vtensor<[2,3],f32>
  %2 = torch.aten.mm %arg0, %1 : !torch.vtensor<[4,2],f32>, !torch.vtensor<[2,3],f32> -> !torch.vtensor<[4,3],f32>
  %3 = torch.vtensor.literal(dense<[0.5, -1.75, 2.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %4 = torch.aten.add.Tensor %2, %3, %int1 : !torch.vtensor<[4,3],f32>, !torch.vtensor<[3],f32>, !torch.int -> !torch.vtensor<[4,3],f32>
  %5 = torch.aten.view %4, %0 : !torch.vtensor<[4,3],f32>, !torch.list<int> -> !torch.vtensor<[2,2,3],f32>
  %6 = torch.vtensor.literal(dense<[-1.25, -0.75, 0.5]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %7 = torch.aten.mul.Tensor %5, %6 : !torch.vtensor<[2,2,3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[2,2,3],f32>
  return %7 : !torch.vtensor<[2,2,3],f32>
}

// CHECK-LABEL: func.func @small_shared_weight_is_copied(
// CHECK-NOT: torch.aten.mul
// CHECK: return
func.func @small_shared_weight_is_copied(%arg0: !torch.vtensor<[2,2,5],f32>) -> (!torch.vtensor<[2,3,5],f32>, !torch.vtensor<[2,3,5],f32>) {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense<[[[-1.75], [1.5]], [[-1.25], [-1.0]], [[-0.75], [-1.5]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.vtensor.literal(dense<[[-0.75], [1.0], [-0.5]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,1],f32> -> !torch.vtensor<[2,3,5],f32>
  %6 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  return %5, %6 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[2,3,5],f32>
}

// From here on, the pass must change nothing.

// CHECK-LABEL: func.func @result_has_other_uses(
// CHECK: torch.aten.mul
func.func @result_has_other_uses(%arg0: !torch.vtensor<[2,2,5],f32>) -> (!torch.vtensor<[2,3,5],f32>, !torch.vtensor<[2,3,5],f32>) {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense<[[[0.75], [-1.5]], [[-1.75], [0.75]], [[1.5], [-1.5]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.vtensor.literal(dense<[[1.5], [-1.5], [-0.75]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,1],f32> -> !torch.vtensor<[2,3,5],f32>
  return %5, %3 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @shared_weight(
// CHECK: torch.aten.mul
func.func @shared_weight(%arg0: !torch.vtensor<[1,2],f32>) -> (!torch.vtensor<[1,33],f32>, !torch.vtensor<[1,33],f32>) {
  %int2 = torch.constant.int 2
  %0 = torch.vtensor.literal(dense<[[-2.0, 1.25, 1.5, -1.25, 1.75, -0.75, 1.0, 0.75, 1.5, -1.5, -0.75, 1.5, 0.25, 0.25, -0.5, -1.25, 1.75, 1.25, -1.0, -1.25, -1.0, -1.0, 0.5, -0.25, -1.0, -2.0, 0.5, -1.75, 1.0, 0.5, 1.5, -0.5, -0.75], [-0.25, 1.25, 1.75, 0.5, 0.25, 2.0, 1.0, 1.25, 0.25, 0.75, -0.5, 1.5, 2.0, 1.5, 1.25, 2.0, -0.5, 0.25, -1.0, -2.0, 1.25, 2.0, -1.25, -0.25, 1.25, 0.25, -1.25, 0.75, -1.25, 2.0, 1.25, 1.5, -1.0]]> : tensor<2x33xf32>) : !torch.vtensor<[2,33],f32>
  %1 = torch.aten.mm %arg0, %0 : !torch.vtensor<[1,2],f32>, !torch.vtensor<[2,33],f32> -> !torch.vtensor<[1,33],f32>
  %2 = torch.aten.mul.Scalar %1, %int2 : !torch.vtensor<[1,33],f32>, !torch.int -> !torch.vtensor<[1,33],f32>
  %3 = torch.aten.mm %arg0, %0 : !torch.vtensor<[1,2],f32>, !torch.vtensor<[2,33],f32> -> !torch.vtensor<[1,33],f32>
  return %2, %3 : !torch.vtensor<[1,33],f32>, !torch.vtensor<[1,33],f32>
}

// CHECK-LABEL: func.func @splat_weight(
// CHECK: torch.aten.mul
func.func @splat_weight(%arg0: !torch.vtensor<[1,40],f32>) -> !torch.vtensor<[1,3],f32> {
  %0 = torch.vtensor.literal(dense<0.5> : tensor<40x3xf32>) : !torch.vtensor<[40,3],f32>
  %1 = torch.aten.mm %arg0, %0 : !torch.vtensor<[1,40],f32>, !torch.vtensor<[40,3],f32> -> !torch.vtensor<[1,3],f32>
  %2 = torch.vtensor.literal(dense<[-1.5, 0.25, 1.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %3 = torch.aten.mul.Tensor %1, %2 : !torch.vtensor<[1,3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[1,3],f32>
  return %3 : !torch.vtensor<[1,3],f32>
}

// CHECK-LABEL: func.func @weight_is_an_argument(
// CHECK: torch.aten.mul
func.func @weight_is_an_argument(%arg0: !torch.vtensor<[2,2,5],f32>, %arg1: !torch.vtensor<[3,2,1],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.aten.convolution %arg0, %arg1, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %3 = torch.vtensor.literal(dense<[[-0.5], [-2.0], [1.0]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %4 = torch.aten.mul.Tensor %2, %3 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,1],f32> -> !torch.vtensor<[2,3,5],f32>
  return %4 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @bias_is_an_argument(
// CHECK: torch.aten.mul
func.func @bias_is_an_argument(%arg0: !torch.vtensor<[2,2,5],f32>, %arg1: !torch.vtensor<[3],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense<[[[0.5], [0.5]], [[-2.0], [-0.5]], [[-0.75], [-0.75]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %arg1, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.vtensor<[3],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.vtensor.literal(dense<[[0.25], [2.0], [-1.5]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,1],f32> -> !torch.vtensor<[2,3,5],f32>
  return %5 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @along_the_width(
// CHECK: torch.aten.mul
func.func @along_the_width(%arg0: !torch.vtensor<[1,2,3],f32>) -> !torch.vtensor<[1,3,3],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense<[[[-0.5], [-1.5]], [[-0.5], [-2.0]], [[-1.75], [0.75]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[1,2,3],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,3,3],f32>
  %4 = torch.vtensor.literal(dense<[0.75, 0.75, -1.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[1,3,3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[1,3,3],f32>
  return %5 : !torch.vtensor<[1,3,3],f32>
}

// CHECK-LABEL: func.func @broadcasts_the_result(
// CHECK: torch.aten.mul
func.func @broadcasts_the_result(%arg0: !torch.vtensor<[1,2,3],f32>) -> !torch.vtensor<[1,1,3,3],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense<[[[-1.5], [-0.75]], [[0.5], [1.75]], [[0.25], [0.5]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[1,2,3],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,3,3],f32>
  %4 = torch.vtensor.literal(dense<[[[[-2.0], [1.75], [-0.75]]]]> : tensor<1x1x3x1xf32>) : !torch.vtensor<[1,1,3,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[1,3,3],f32>, !torch.vtensor<[1,1,3,1],f32> -> !torch.vtensor<[1,1,3,3],f32>
  return %5 : !torch.vtensor<[1,1,3,3],f32>
}

// CHECK-LABEL: func.func @view_mixes_channels(
// CHECK: torch.aten.mul
func.func @view_mixes_channels(%arg0: !torch.vtensor<[2,2],f32>) -> !torch.vtensor<[3,2],f32> {
  %int3 = torch.constant.int 3
  %int2 = torch.constant.int 2
  %0 = torch.prim.ListConstruct %int3, %int2 : (!torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.vtensor.literal(dense<[[1.25, -0.5, -1.25], [1.5, 0.5, 0.25]]> : tensor<2x3xf32>) : !torch.vtensor<[2,3],f32>
  %2 = torch.aten.mm %arg0, %1 : !torch.vtensor<[2,2],f32>, !torch.vtensor<[2,3],f32> -> !torch.vtensor<[2,3],f32>
  %3 = torch.aten.view %2, %0 : !torch.vtensor<[2,3],f32>, !torch.list<int> -> !torch.vtensor<[3,2],f32>
  %4 = torch.vtensor.literal(dense<[-1.75, -2.0]> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[3,2],f32>, !torch.vtensor<[2],f32> -> !torch.vtensor<[3,2],f32>
  return %5 : !torch.vtensor<[3,2],f32>
}

// CHECK-LABEL: func.func @norm_of_another_axis(
// CHECK: torch.aten.batch_norm
func.func @norm_of_another_axis(%arg0: !torch.vtensor<[2,3,2],f32>) -> !torch.vtensor<[2,3,3],f32> {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %float0.1 = torch.constant.float 0.1
  %float1.000000e-05 = torch.constant.float 1.000000e-05
  %0 = torch.vtensor.literal(dense<[[1.0, -2.0], [-1.5, -0.25], [-1.25, -1.25]]> : tensor<3x2xf32>) : !torch.vtensor<[3,2],f32>
  %1 = torch.aten.linear %arg0, %0, %none : !torch.vtensor<[2,3,2],f32>, !torch.vtensor<[3,2],f32>, !torch.none -> !torch.vtensor<[2,3,3],f32>
  %2 = torch.vtensor.literal(dense<[-1.25, 0.5, 1.5]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %3 = torch.vtensor.literal(dense<[1.25, -0.5, -1.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %4 = torch.vtensor.literal(dense<[0.75, -1.25, 1.25]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %5 = torch.vtensor.literal(dense<[1.5, 1.25, 0.5]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %6 = torch.aten.batch_norm %1, %2, %3, %4, %5, %false, %float0.1, %float1.000000e-05, %false : !torch.vtensor<[2,3,3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.bool, !torch.float, !torch.float, !torch.bool -> !torch.vtensor<[2,3,3],f32>
  return %6 : !torch.vtensor<[2,3,3],f32>
}

// CHECK-LABEL: func.func @training(
// CHECK: torch.aten.batch_norm
func.func @training(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %true = torch.constant.bool true
  %float0.1 = torch.constant.float 0.1
  %float1.000000e-05 = torch.constant.float 1.000000e-05
  %2 = torch.vtensor.literal(dense<[[[-0.75], [-1.5]], [[-0.5], [1.25]], [[1.25], [1.0]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.vtensor.literal(dense<[-0.25, -0.25, 1.5]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %5 = torch.aten.batch_norm %3, %4, %none, %none, %none, %true, %float0.1, %float1.000000e-05, %false : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3],f32>, !torch.none, !torch.none, !torch.none, !torch.bool, !torch.float, !torch.float, !torch.bool -> !torch.vtensor<[2,3,5],f32>
  return %5 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @divisor(
// CHECK: torch.aten.div
func.func @divisor(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense<[[-1.0], [1.5], [1.25]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %3 = torch.vtensor.literal(dense<[[[2.0], [1.25]], [[-1.75], [-1.0]], [[-0.25], [1.5]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %4 = torch.aten.convolution %arg0, %3, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %5 = torch.aten.div.Tensor %2, %4 : !torch.vtensor<[3,1],f32>, !torch.vtensor<[2,3,5],f32> -> !torch.vtensor<[2,3,5],f32>
  return %5 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @zero_scale(
// CHECK: torch.aten.mul
func.func @zero_scale(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense<[[[-1.5], [-1.25]], [[1.25], [1.75]], [[-1.75], [-1.75]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.vtensor.literal(dense<[[1.0], [0.0], [2.0]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,1],f32> -> !torch.vtensor<[2,3,5],f32>
  return %5 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @infinite_scale(
// CHECK: torch.aten.mul
func.func @infinite_scale(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense<[[[1.5], [-2.0]], [[2.0], [-2.0]], [[1.75], [2.0]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.vtensor.literal(dense<[[1.0], [0x7F800000], [2.0]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,1],f32> -> !torch.vtensor<[2,3,5],f32>
  return %5 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @weight_would_vanish(
// CHECK: torch.aten.mul
func.func @weight_would_vanish(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %float1.000000e-30 = torch.constant.float 1.000000e-30
  %2 = torch.vtensor.literal(dense<1.000000e-30> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.aten.mul.Scalar %3, %float1.000000e-30 : !torch.vtensor<[2,3,5],f32>, !torch.float -> !torch.vtensor<[2,3,5],f32>
  return %4 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @weight_would_overflow(
// CHECK: torch.aten.mul
func.func @weight_would_overflow(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %float1.000000e30 = torch.constant.float 1.000000e+30
  %2 = torch.vtensor.literal(dense<1.000000e+30> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.aten.mul.Scalar %3, %float1.000000e30 : !torch.vtensor<[2,3,5],f32>, !torch.float -> !torch.vtensor<[2,3,5],f32>
  return %4 : !torch.vtensor<[2,3,5],f32>
}

// CHECK-LABEL: func.func @halves(
// CHECK: torch.aten.mul
func.func @halves(%arg0: !torch.vtensor<[2,2],f16>) -> !torch.vtensor<[2,3],f16> {
  %int2 = torch.constant.int 2
  %0 = torch.vtensor.literal(dense<[[-0.5, 1.0, 1.75], [-0.25, 1.75, 1.5]]> : tensor<2x3xf16>) : !torch.vtensor<[2,3],f16>
  %1 = torch.aten.mm %arg0, %0 : !torch.vtensor<[2,2],f16>, !torch.vtensor<[2,3],f16> -> !torch.vtensor<[2,3],f16>
  %2 = torch.aten.mul.Scalar %1, %int2 : !torch.vtensor<[2,3],f16>, !torch.int -> !torch.vtensor<[2,3],f16>
  return %2 : !torch.vtensor<[2,3],f16>
}

// CHECK-LABEL: func.func @integers(
// CHECK: torch.aten.mul
func.func @integers(%arg0: !torch.vtensor<[2,2],si32>) -> !torch.vtensor<[2,3],si32> {
  %int2 = torch.constant.int 2
  %0 = torch.vtensor.literal(dense<[[-4, -4, 1], [6, -3, -7]]> : tensor<2x3xsi32>) : !torch.vtensor<[2,3],si32>
  %1 = torch.aten.mm %arg0, %0 : !torch.vtensor<[2,2],si32>, !torch.vtensor<[2,3],si32> -> !torch.vtensor<[2,3],si32>
  %2 = torch.aten.mul.Scalar %1, %int2 : !torch.vtensor<[2,3],si32>, !torch.int -> !torch.vtensor<[2,3],si32>
  return %2 : !torch.vtensor<[2,3],si32>
}
