// RUN: torchopt %s --load-pass-plugin=%examples/plugins/array_target.py -allow-unregistered-dialect \
// RUN:   -torch-backend-to-vec-backend-pipeline -split-input-file -verify-diagnostics | FileCheck %s

// CHECK-LABEL: @softmax(%arg0: tensor<2x3xf32>)
// CHECK: vec.reduce_max
// CHECK: vec.exp
// CHECK: vec.reduce_add
// CHECK: vec.div
// CHECK-NOT: torch.
func.func @softmax(%x: !torch.vtensor<[2,3],f32>) -> !torch.vtensor<[2,3],f32> {
  %int1 = torch.constant.int 1
  %none = torch.constant.none
  %0 = torch.aten.softmax.int %x, %int1, %none : !torch.vtensor<[2,3],f32>, !torch.int, !torch.none -> !torch.vtensor<[2,3],f32>
  return %0 : !torch.vtensor<[2,3],f32>
}

// -----

func.func @product(%x: !torch.vtensor<[3,3],f32>) -> !torch.vtensor<[3,3],f32> {
  // expected-error@+1 {{to the vector unit: its emitter has no `matmul`}}
  %0 = torch.aten.mm %x, %x : !torch.vtensor<[3,3],f32>, !torch.vtensor<[3,3],f32> -> !torch.vtensor<[3,3],f32>
  return %0 : !torch.vtensor<[3,3],f32>
}
