// RUN: torchopt %s -convert-torch-to-linalg -cse | FileCheck %s
// RUN: not torchopt %s -no-such-pass
// RUN: %exits 2 torchopt %s -pass-pipeline='builtin.module(convert-torch-to-linalg)' 2>&1 | FileCheck %s --check-prefix=NESTING

// CHECK: linalg.generic
// NESTING: write `builtin.module(func.func(convert-torch-to-linalg))`
func.func @relu(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %y = torch.aten.relu %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}
