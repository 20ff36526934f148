// RUN: %exits 1 torchopt %s -torch-check-contract="legal-ops=acme.kept" --no-repro 2> %t
// RUN: FileCheck %s < %t
// RUN: grep -c '^[^ ].*: error:' %t | grep -x 3

func.func @main(%x: !torch.vtensor<[2],f32>) -> (!torch.vtensor<*,f32>, !torch.vtensor<[2],f32>) {
  // CHECK: .mlir:7:{{[0-9]+}}: error: the result of `torch.aten.exp` has no known rank
  %a = torch.aten.exp %x : !torch.vtensor<[2],f32> -> !torch.vtensor<*,f32>
  // CHECK: 1 later value is affected only because of this
  %b = torch.aten.neg %a : !torch.vtensor<*,f32> -> !torch.vtensor<*,f32>
  %c = torch.operator "acme.kept"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  // CHECK: .mlir:12:{{[0-9]+}}: error: unknown operator `acme.other`
  %d = torch.operator "acme.other"(%c) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return %b, %d : !torch.vtensor<*,f32>, !torch.vtensor<[2],f32>
}

// CHECK: .mlir:17:{{[0-9]+}}: error: argument 0 of @mutable is a mutable tensor
func.func @mutable(%x: !torch.tensor<[2],f32>) -> !torch.tensor<[2],f32> {
  return %x : !torch.tensor<[2],f32>
}
