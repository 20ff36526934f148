// RUN: torchopt %s -torch-assert-guards | FileCheck %s
// RUN: torchopt %s -torch-legalize | FileCheck %s --check-prefix=ALONE

// CHECK-LABEL: @same_length
// CHECK-DAG: torch.runtime.assert {{.*}}4 <= arg0.size(0)
// CHECK-DAG: torch.runtime.assert {{.*}}size(0) == arg{{.}}.size(0)
// CHECK-NOT: bind_symbolic_shape
// CHECK: return
// ALONE: cf.assert
func.func @same_length(%x: !torch.vtensor<[?],f32>, %y: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %n = torch.symbolic_int "n" {min_val = 4, max_val = 100} : !torch.int
  torch.bind_symbolic_shape %x, [%n], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
  torch.bind_symbolic_shape %y, [%n], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
  %0 = torch.aten.mul.Tensor %x, %y : !torch.vtensor<[?],f32>, !torch.vtensor<[?],f32> -> !torch.vtensor<[?],f32>
  return %0 : !torch.vtensor<[?],f32>
}
