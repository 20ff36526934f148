// RUN: %exits 1 torchopt %s -torch-function-to-torch-backend-pipeline 2>&1 | FileCheck %s

func.func private @helper(%x: !torch.tensor) -> !torch.tensor {
  %y = torch.operator "vendor.fused"(%x) : (!torch.tensor) -> !torch.tensor loc("net.py":41:15)
  return %y : !torch.tensor
}

func.func @forward(%x: !torch.tensor {torch.type_bound = !torch.vtensor<[2],f32>}) -> !torch.tensor {
  %y = func.call @helper(%x) : (!torch.tensor) -> !torch.tensor
  return %y : !torch.tensor
}

// CHECK:      rendering.mlir:4:8: error: {{.*}}vendor.fused
// CHECK-NEXT: 4 | %y = torch.operator "vendor.fused"
// CHECK-NEXT: | ^~~~~~~~~~~~~~
// CHECK-NEXT: from net.py:41:15
// CHECK-NEXT: called from {{.*}}rendering.mlir:9:8
// CHECK:      help: {{.*}}backend-legal-ops
// CHECK-NEXT: code: T0101
// CHECK-NEXT: reproduce with: torchopt {{.*}}.mlir{{'?}} --run-reproducer
