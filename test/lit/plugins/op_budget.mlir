// DEFINE: %{opt} = torchopt %s --load-pass-plugin=%examples/plugins/op_budget.py
// RUN: %{opt} -tidy-and-check=limit=1 -mlir-pass-statistics 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=STATISTICS <%t
// RUN: %{opt} -op-budget=limit=2 -verify-diagnostics

// STATISTICS: CancelNegations (cancel-negations)
// STATISTICS-NEXT: (S) 1 double-negation

// CHECK-LABEL: func.func @three_negations(
// CHECK-SAME:    %[[X:[a-z0-9]+]]:
// CHECK-NEXT:    %[[Y:[0-9]+]] = torch.aten.neg %[[X]]
// CHECK-NEXT:    return %[[Y]]
func.func @three_negations(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %a = torch.aten.neg %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  %b = torch.aten.neg %a : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  // expected-error @below {{@three_negations has 3 aten ops, and the limit is 2}}
  %c = torch.aten.neg %b : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %c : !torch.vtensor<[2],f32>
}
