// RUN: torchopt %s -torch-partition-pipeline=accelerator=%examples/acme.toml | FileCheck %s
// RUN: not torchopt %s -torch-partition-pipeline 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: not torchopt %s -torch-partition-pipeline=accelerator=ethos-u58 2>&1 | FileCheck %s --check-prefix=WRONG

// NONE: error: partitioning needs an accelerator
// WRONG: error: the accelerator `ethos-u58` is no file{{.*}}did you mean

// CHECK-LABEL: func.func @forward(
// CHECK:         call @acme_0({{.*}}) : (!torch.vtensor<[4],bf16>) -> !torch.vtensor<[4],bf16>
// CHECK:         torch.aten.tanh
// CHECK:       func.func private @acme_0({{.*}} attributes {torchopt.device = "acme"}
// CHECK-NEXT:    torch.aten.relu
!t = !torch.vtensor<[4],f32>
func.func @forward(%x: !t) -> !t {
  %0 = torch.aten.relu %x : !t -> !t
  %1 = torch.aten.tanh %0 : !t -> !t
  return %1 : !t
}
