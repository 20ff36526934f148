// DEFINE: %{opt} = torchopt %s --load-pass-plugin=%examples/plugins/custom_op.py
// RUN: %{opt} -torch-function-to-torch-backend-pipeline | FileCheck %s
// RUN: %{opt} -torch-function-to-torch-backend-pipeline=backend-legal-ops=acme.swiglu | FileCheck %s --check-prefix=KEPT

// CHECK:     -> !torch.vtensor<[?,4],f32>
// CHECK-NOT: torch.operator
// CHECK:     torch.aten.sigmoid
// KEPT:      torch.operator "acme.swiglu"(%{{.*}}) : (!torch.vtensor<[?,8],f32>) -> !torch.vtensor<[?,4],f32>
func.func @forward(%x: !torch.tensor {torch.type_bound = !torch.vtensor<[?,8],f32>}) -> !torch.tensor {
  %y = torch.operator "acme.swiglu"(%x) : (!torch.tensor) -> !torch.tensor
  return %y : !torch.tensor
}
