// RUN: torchopt %s --load-pass-plugin=%S/../../../examples/plugins/toy_target.py -torch-backend-to-toy-backend-pipeline --split-input-file --verify-diagnostics | FileCheck %s

// An op that the target lacks reaches it through its decomposition.
// CHECK-LABEL: func.func @gate(
// CHECK:         toy.sigmoid"(%arg0) {unit = 0 : i64}
// CHECK:         toy.multiply
func.func @gate(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %y = torch.aten.silu %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}

// -----

func.func @wide(%x: !torch.vtensor<[2],f64>) -> !torch.vtensor<[2],f64> {
  // expected-error@+1 {{to the toy device: it computes only in f32}}
  %y = torch.aten.sigmoid %x : !torch.vtensor<[2],f64> -> !torch.vtensor<[2],f64>
  return %y : !torch.vtensor<[2],f64>
}
