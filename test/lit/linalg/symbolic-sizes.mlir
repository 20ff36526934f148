// RUN: torchopt %s -torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s

// Sizes that are declared equal are checked once, and need no broadcast.
// CHECK:     cf.assert
// CHECK-NOT: {{cf.assert|tensor.extract}}
// CHECK:     arith.mulf
// CHECK-NOT: {{cf.assert|tensor.extract}}
// CHECK:     arith.addf
func.func @f(%a: !torch.vtensor<[?],f32>, %b: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %n = torch.symbolic_int "n" {min_val = 0, max_val = 9223372036854775807} : !torch.int
  torch.bind_symbolic_shape %a, [%n], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
  torch.bind_symbolic_shape %b, [%n], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
  %c1 = torch.constant.int 1
  %0 = torch.aten.mul.Tensor %a, %b : !torch.vtensor<[?],f32>, !torch.vtensor<[?],f32> -> !torch.vtensor<[?],f32>
  %1 = torch.aten.add.Tensor %0, %a, %c1 : !torch.vtensor<[?],f32>, !torch.vtensor<[?],f32>, !torch.int -> !torch.vtensor<[?],f32>
  return %1 : !torch.vtensor<[?],f32>
}
