// RUN: torchopt %s -torch-tune-attention | FileCheck %s

// CHECK-LABEL: func.func @grouped(
// CHECK-NOT: broadcast_to
// CHECK: aten.slice.Tensor %arg1{{.*}} -> !torch.vtensor<[1,2,48,16],f32>
// CHECK: torchopt.contract
// CHECK: aten.exp
// CHECK: torchopt.contract
// CHECK: aten.slice.Tensor %arg1{{.*}} -> !torch.vtensor<[1,2,96,16],f32>
// CHECK-NOT: scaled_dot_product_attention
func.func @grouped(%arg0: !torch.vtensor<[1,4,256,16],f32>, %arg1: !torch.vtensor<[1,2,256,16],f32>, %arg2: !torch.vtensor<[1,2,256,16],f32>) -> !torch.vtensor<[1,4,256,16],f32> {
  %none = torch.constant.none
  %float0.000000e00 = torch.constant.float 0.000000e+00
  %true = torch.constant.bool true
  %0 = torch.aten.scaled_dot_product_attention %arg0, %arg1, %arg2, %none, %float0.000000e00, %true, %none, %true : !torch.vtensor<[1,4,256,16],f32>, !torch.vtensor<[1,2,256,16],f32>, !torch.vtensor<[1,2,256,16],f32>, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !torch.vtensor<[1,4,256,16],f32>
  return %0 : !torch.vtensor<[1,4,256,16],f32>
}
