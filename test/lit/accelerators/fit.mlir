// RUN: torchopt %s -torch-fit-accelerator=accelerator=%S/Inputs/products.toml | FileCheck %s

!t = !torch.vtensor<[2,2],f32>

// CHECK-LABEL: func.func @a_product_is_brought_out(
// CHECK-NOT:     torch.aten.linear
// CHECK:         torch.aten.mm
func.func @a_product_is_brought_out(%x: !t, %weight: !t) -> !t {
  %none = torch.constant.none
  %0 = torch.aten.linear %x, %weight, %none : !t, !t, !torch.none -> !t
  return %0 : !t
}

// CHECK-LABEL: func.func @no_gain(
// CHECK-NEXT:    torch.aten.silu
func.func @no_gain(%x: !t) -> !t {
  %0 = torch.aten.silu %x : !t -> !t
  return %0 : !t
}

// CHECK-LABEL: func.func @as_the_description_spells_it(
// CHECK:         torch.aten._softmax
// CHECK:         torch.aten.reshape
func.func @as_the_description_spells_it(%x: !t) -> !torch.vtensor<[1,2,2],f32> {
  %none = torch.constant.none
  %zero = torch.constant.int 0
  %0 = torch.aten.softmax.int %x, %zero, %none : !t, !torch.int, !torch.none -> !t
  %1 = torch.aten.unsqueeze %0, %zero : !t, !torch.int -> !torch.vtensor<[1,2,2],f32>
  return %1 : !torch.vtensor<[1,2,2],f32>
}
