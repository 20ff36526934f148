// RUN: torchopt %s -torch-specialize | FileCheck %s

// CHECK-NOT:   global_slot
// CHECK-LABEL: func.func @forward(
// CHECK-SAME:    -> (!torch.vtensor<[2],f32>, tensor<2xf32>)
// CHECK:         %[[BIAS:.+]] = torch.vtensor.literal
// CHECK:         %[[SUM:.+]] = torch.aten.mul.Tensor %{{.+}}, %[[BIAS]]
// CHECK:         torch_c.to_builtin_tensor %[[SUM]]
// CHECK:         math.exp
torch.global_slot.module_initializer {
  %bias = torch.tensor.literal(dense<2.0> : tensor<2xf32>) : !torch.tensor<[2],f32>
  torch.initialize.global_slots [
    @bias(%bias : !torch.tensor<[2],f32>)
  ]
}
torch.global_slot "private" @bias : !torch.tensor
func.func @forward(%x: !torch.vtensor<[2],f32>) -> (!torch.vtensor, tensor<2xf32>) {
  %slot = torch.global_slot.get @bias : !torch.tensor
  %bias = torch.copy.to_vtensor %slot : !torch.vtensor
  %y = torch.shape.calculate {
    %product = torch.aten.mul.Tensor %x, %bias : !torch.vtensor<[2],f32>, !torch.vtensor -> !torch.vtensor
    torch.shape.calculate.yield %product : !torch.vtensor
  } shapes {
    %sizes = torch.aten.size %x : !torch.vtensor<[2],f32> -> !torch.list<int>
    torch.shape.calculate.yield.shapes %sizes : !torch.list<int>
  } : !torch.vtensor
  %typed = torch.tensor_static_info_cast %y : !torch.vtensor to !torch.vtensor<[2],f32>
  %builtin = torch_c.to_builtin_tensor %typed : !torch.vtensor<[2],f32> -> tensor<2xf32>
  %z = math.exp %builtin : tensor<2xf32>
  return %y, %z : !torch.vtensor, tensor<2xf32>
}
