// RUN: torchopt %s -torch-join-reshapes -torch-legalize=target=linalg --check-numerics | FileCheck %s
// RUN: torchopt %s -torch-backend-to-linalg-on-tensors-backend-pipeline=backend-legal-ops=aten.unsqueeze | FileCheck %s --check-prefix=LEGAL

// CHECK-LABEL: func.func @chain(
// CHECK-NEXT:    tensor.expand_shape {{.*}} tensor<4xf32> into tensor<4x1x1xf32>
// CHECK-NEXT:    return
// LEGAL-COUNT-2: torch.operator "torch.aten.unsqueeze"
func.func @chain(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4,1,1],f32> {
  %last = torch.constant.int -1
  %a = torch.aten.unsqueeze %x, %last : !torch.vtensor<[4],f32>, !torch.int -> !torch.vtensor<[4,1],f32>
  %b = torch.aten.unsqueeze %a, %last : !torch.vtensor<[4,1],f32>, !torch.int -> !torch.vtensor<[4,1,1],f32>
  return %b : !torch.vtensor<[4,1,1],f32>
}
