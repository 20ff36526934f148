// RUN: torchopt %s -torch-backend-to-tosa-backend-pipeline | FileCheck %s

// CHECK-LABEL: func.func @depthwise(
// CHECK:         tosa.depthwise_conv2d {{.*}} -> tensor<?x3x3x4xf32>
func.func @depthwise(%x: !torch.vtensor<[?,4,8,8],f32>, %w: !torch.vtensor<[4,1,3,3],f32>) -> !torch.vtensor<[?,4,3,3],f32> {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %0 = torch.constant.int 0
  %1 = torch.constant.int 1
  %2 = torch.constant.int 2
  %4 = torch.constant.int 4
  %zeros = torch.prim.ListConstruct %0, %0 : (!torch.int, !torch.int) -> !torch.list<int>
  %ones = torch.prim.ListConstruct %1, %1 : (!torch.int, !torch.int) -> !torch.list<int>
  %twos = torch.prim.ListConstruct %2, %2 : (!torch.int, !torch.int) -> !torch.list<int>
  %y = torch.aten.convolution %x, %w, %none, %twos, %zeros, %ones, %false, %zeros, %4 : !torch.vtensor<[?,4,8,8],f32>, !torch.vtensor<[4,1,3,3],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[?,4,3,3],f32>
  return %y : !torch.vtensor<[?,4,3,3],f32>
}

// MLIR cannot lower an i64 `tosa.negate`.
// CHECK-LABEL: func.func @negate_i64(
// CHECK-NOT:     tosa.negate
// CHECK:         tosa.sub
func.func @negate_i64(%x: !torch.vtensor<[3],si64>) -> !torch.vtensor<[3],si64> {
  %y = torch.aten.neg %x : !torch.vtensor<[3],si64> -> !torch.vtensor<[3],si64>
  return %y : !torch.vtensor<[3],si64>
}

// CHECK-LABEL: func.func @elided_weight(
// CHECK:         dense_resource<__elided__> : tensor<4xi64>
func.func @elided_weight(%x: !torch.vtensor<[4],si64>) -> !torch.vtensor<[4],si64> {
  %w = torch.vtensor.literal(dense_resource<__elided__> : tensor<4xsi64>) : !torch.vtensor<[4],si64>
  %y = torch.aten.maximum %x, %w : !torch.vtensor<[4],si64>, !torch.vtensor<[4],si64> -> !torch.vtensor<[4],si64>
  return %y : !torch.vtensor<[4],si64>
}

// CHECK-LABEL: func.func @branch(
// CHECK-SAME:    %[[FLAG:[a-z0-9]+]]: tensor<i1>
// CHECK:         tosa.cond_if %[[FLAG]]
// CHECK:           tosa.tanh
func.func @branch(%flag: !torch.bool, %x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %y = torch.prim.If %flag -> (!torch.vtensor<[2],f32>) {
    %t = torch.aten.tanh %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
    torch.prim.If.yield %t : !torch.vtensor<[2],f32>
  } else {
    torch.prim.If.yield %x : !torch.vtensor<[2],f32>
  }
  return %y : !torch.vtensor<[2],f32>
}
