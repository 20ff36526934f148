// RUN: torchopt %s -torch-tune-functions | FileCheck %s

// CHECK-LABEL: func.func @erf(
// CHECK-NOT: aten.erf
// CHECK: aten.clamp
// CHECK: aten.div.Tensor
func.func @erf(%arg0: !torch.vtensor<[8],f32>) -> !torch.vtensor<[8],f32> {
  %0 = torch.aten.erf %arg0 : !torch.vtensor<[8],f32> -> !torch.vtensor<[8],f32>
  return %0 : !torch.vtensor<[8],f32>
}
