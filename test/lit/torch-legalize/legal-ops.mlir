// RUN: torchopt %s -torch-backend-to-linalg-on-tensors-backend-pipeline=backend-legal-ops=aten.tanh,torch.my.fused | FileCheck %s
// RUN: not torchopt %s -torch-backend-to-linalg-on-tensors-backend-pipeline 2>&1 | FileCheck %s --check-prefix=REFUSED

// CHECK-LABEL: func.func @f(%{{.*}}: tensor<2xf32>) -> tensor<2xf32>
// CHECK:         torch.operator "torch.aten.tanh"
// CHECK:         torch.operator "my.fused"
// CHECK:         arith.negf
// REFUSED:     error: unknown operator `my.fused`
// REFUSED:     backend-legal-ops=my.fused
func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %0 = torch.aten.tanh %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  %1 = torch.operator "my.fused"(%0) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  %2 = torch.aten.neg %1 : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %2 : !torch.vtensor<[2],f32>
}
