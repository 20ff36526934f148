// RUN: torchopt %s -torch-tune-products | FileCheck %s

// CHECK-LABEL: func.func @odd_sizes(
// CHECK: -> !torch.vtensor<[5,32,8],f32>
// CHECK: torchopt.contract{{.*}} -> !torch.vtensor<[13,5,8],f32>
// CHECK: aten.view
func.func @odd_sizes(%arg0: !torch.vtensor<[13,32],f32>, %arg1: !torch.vtensor<[32,40],f32>) -> !torch.vtensor<[13,40],f32> {
  %0 = torch.aten.matmul %arg0, %arg1 : !torch.vtensor<[13,32],f32>, !torch.vtensor<[32,40],f32> -> !torch.vtensor<[13,40],f32>
  return %0 : !torch.vtensor<[13,40],f32>
}
