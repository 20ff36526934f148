// RUN: torchopt %s -torch-tune-products -torch-gather-epilogues | FileCheck %s

// CHECK-LABEL: func.func @bias(
// CHECK: torchopt.contract
// CHECK: aten.relu {{.*}} -> !torch.vtensor<[12,2,16],f32>
// CHECK: aten.view
func.func @bias(%arg0: !torch.vtensor<[12,32],f32>, %arg1: !torch.vtensor<[32,32],f32>, %arg2: !torch.vtensor<[32],f32>) -> !torch.vtensor<[12,32],f32> {
  %int1 = torch.constant.int 1
  %0 = torch.aten.matmul %arg0, %arg1 : !torch.vtensor<[12,32],f32>, !torch.vtensor<[32,32],f32> -> !torch.vtensor<[12,32],f32>
  %1 = torch.aten.add.Tensor %0, %arg2, %int1 : !torch.vtensor<[12,32],f32>, !torch.vtensor<[32],f32>, !torch.int -> !torch.vtensor<[12,32],f32>
  %2 = torch.aten.relu %1 : !torch.vtensor<[12,32],f32> -> !torch.vtensor<[12,32],f32>
  return %2 : !torch.vtensor<[12,32],f32>
}
