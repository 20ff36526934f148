// RUN: torchopt %s -split-input-file -torch-backend-to-linalg-on-tensors-backend-pipeline \
// RUN:   | FileCheck %s

// CHECK-LABEL: func.func @plain(%arg0: tensor<2xf32>) -> tensor<2xf32> attributes {kept} {
// CHECK-NEXT:    return %arg0
func.func @plain(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
    attributes {kept, torch.assume_strict_symbolic_shapes} {
  return %x : !torch.vtensor<[2],f32>
}

// -----

// CHECK-LABEL: func.func @scalars(%arg0: tensor<2xf32>, %arg1: f64) -> (tensor<2xf32>, i64) {
// CHECK:         arith.mulf
func.func @scalars(%x: !torch.vtensor<[2],f32>, %by: !torch.float) -> (!torch.vtensor<[2],f32>, !torch.int) {
  %3 = torch.constant.int 3
  %y = torch.aten.mul.Scalar %x, %by : !torch.vtensor<[2],f32>, !torch.float -> !torch.vtensor<[2],f32>
  return %y, %3 : !torch.vtensor<[2],f32>, !torch.int
}

// -----

// CHECK-LABEL: func.func private @declared(tensor<2xf32>) -> tensor<2xf32>
// CHECK:       func.func @beside_it(%arg0: tensor<2xf32>) -> tensor<2xf32> {
// CHECK-NOT:     torch
// CHECK:         return
func.func private @declared(!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
func.func @beside_it(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %y = torch.aten.tanh %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}

// -----

// CHECK-LABEL: func.func @several_blocks(%arg0: tensor<2xf32>) -> tensor<2xf32> {
// CHECK:         math.tanh
func.func @several_blocks(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  cf.br ^next
^next:
  %y = torch.aten.tanh %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}
