// RUN: torchopt %s -torch-lower-precision=dtype=f16 | FileCheck %s

// CHECK-LABEL: func.func @layer(
// CHECK: aten.linear {{.*}} -> !torch.vtensor<[2,4],f16>
// CHECK: aten.softmax.int {{.*}} -> !torch.vtensor<[2,4],f32>
func.func @layer(%arg0: !torch.vtensor<[2,8],f32>, %arg1: !torch.vtensor<[4,8],f32>) -> !torch.vtensor<[2,4],f32> {
  %none = torch.constant.none
  %int-1 = torch.constant.int -1
  %0 = torch.aten.linear %arg0, %arg1, %none : !torch.vtensor<[2,8],f32>, !torch.vtensor<[4,8],f32>, !torch.none -> !torch.vtensor<[2,4],f32>
  %1 = torch.aten.softmax.int %0, %int-1, %none : !torch.vtensor<[2,4],f32>, !torch.int, !torch.none -> !torch.vtensor<[2,4],f32>
  return %1 : !torch.vtensor<[2,4],f32>
}
