// Nothing is known about elided data or random numbers, so no pass touches them.
// RUN: torchopt %s --torch-optimize-pipeline | FileCheck %s

// CHECK-LABEL: func.func @not_folded(
// CHECK: __elided__
// CHECK: torch.aten.transpose
func.func @not_folded() -> !torch.vtensor<[3,2],f32> {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %0 = torch.vtensor.literal(dense_resource<__elided__> : tensor<2x3xf32>) : !torch.vtensor<[2,3],f32>
  %1 = torch.aten.transpose.int %0, %int0, %int1 : !torch.vtensor<[2,3],f32>, !torch.int, !torch.int -> !torch.vtensor<[3,2],f32>
  return %1 : !torch.vtensor<[3,2],f32>
}

// CHECK-LABEL: func.func @not_scaled(
// CHECK: torch.aten.convolution
// CHECK: torch.aten.mul
func.func @not_scaled(%arg0: !torch.vtensor<[1,2,5],f32>) -> !torch.vtensor<[1,3,5],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %2 = torch.vtensor.literal(dense_resource<__elided__> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %3 = torch.aten.convolution %arg0, %2, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[1,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,3,5],f32>
  %4 = torch.vtensor.literal(dense<[[-0.25], [0.75], [-0.25]]> : tensor<3x1xf32>) : !torch.vtensor<[3,1],f32>
  %5 = torch.aten.mul.Tensor %3, %4 : !torch.vtensor<[1,3,5],f32>, !torch.vtensor<[3,1],f32> -> !torch.vtensor<[1,3,5],f32>
  return %5 : !torch.vtensor<[1,3,5],f32>
}

// CHECK-LABEL: func.func @random_numbers_are_not_constants(
// CHECK: torch.aten.uniform
func.func @random_numbers_are_not_constants() -> !torch.vtensor<[3],f32> {
  %float0.000000e00 = torch.constant.float 0.0
  %float1.000000e00 = torch.constant.float 1.0
  %none = torch.constant.none
  %0 = torch.vtensor.literal(dense<[1.0, 1.25, 2.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %1 = torch.aten.uniform %0, %float0.000000e00, %float1.000000e00, %none : !torch.vtensor<[3],f32>, !torch.float, !torch.float, !torch.none -> !torch.vtensor<[3],f32>
  return %1 : !torch.vtensor<[3],f32>
}

// CHECK-LABEL: func.func @not_shared(
// CHECK: %[[A:.*]] = torch.vtensor.literal
// CHECK: %[[B:.*]] = torch.vtensor.literal
// CHECK: return %[[A]], %[[B]]
func.func @not_shared() -> (!torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>) {
  %0 = torch.vtensor.literal(dense_resource<__elided__> : tensor<4xf32>) : !torch.vtensor<[4],f32>
  %1 = torch.vtensor.literal(dense_resource<__elided__> : tensor<4xf32>) : !torch.vtensor<[4],f32>
  return %0, %1 : !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>
}
