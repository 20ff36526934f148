// RUN: not torchopt %s --torch-decompose --split-input-file 2> %t.err | FileCheck %s
// RUN: FileCheck %s --check-prefix=ERROR < %t.err

// CHECK-LABEL: func.func @values_alone(
// CHECK-NOT:     {{torch.operator|Uninitialized}}
// CHECK:         torch.aten.sort
// CHECK-NOT:     {{torch.operator|Uninitialized}}
func.func @values_alone(%a: !torch.vtensor<[3,3],f32>) -> !torch.vtensor<[3],f32> {
  %lower = torch.constant.str "L"
  %0:2 = torch.operator "torch.aten.linalg_eigh"(%a, %lower) : (!torch.vtensor<[3,3],f32>, !torch.str) -> (!torch.vtensor<[3],f32>, !torch.vtensor<[3,3],f32>)
  return %0#0 : !torch.vtensor<[3],f32>
}

// -----

// ERROR: eigenvectors are defined only up to sign
func.func @vectors(%a: !torch.vtensor<[3,3],f32>) -> !torch.vtensor<[3,3],f32> {
  %lower = torch.constant.str "L"
  %0:2 = torch.operator "torch.aten.linalg_eigh"(%a, %lower) : (!torch.vtensor<[3,3],f32>, !torch.str) -> (!torch.vtensor<[3],f32>, !torch.vtensor<[3,3],f32>)
  return %0#1 : !torch.vtensor<[3,3],f32>
}
