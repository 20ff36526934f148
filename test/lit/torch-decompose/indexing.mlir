// RUN: torchopt %s --torch-decompose --check-numerics | FileCheck %s

// CHECK-LABEL: func.func @one_value_under_a_mask_is_a_where(
// CHECK-NOT:     torch.aten.cumsum
// CHECK:         torch.aten.where.self
// CHECK-NEXT:    return
func.func @one_value_under_a_mask_is_a_where(%x: !torch.vtensor<[2,3],f32>, %mask: !torch.vtensor<[2,3],i1>, %value: !torch.vtensor<[],f32>) -> !torch.vtensor<[2,3],f32> {
  %false = torch.constant.bool false
  %indices = torch.prim.ListConstruct %mask : (!torch.vtensor<[2,3],i1>) -> !torch.list<optional<vtensor>>
  %y = torch.aten.index_put %x, %indices, %value, %false : !torch.vtensor<[2,3],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[],f32>, !torch.bool -> !torch.vtensor<[2,3],f32>
  return %y : !torch.vtensor<[2,3],f32>
}

// CHECK-LABEL: func.func @mask_of_rank_two(
// CHECK:         torch.aten.cumsum {{.*}} -> !torch.vtensor<[6],si64>
// CHECK:         torch.aten.index_select {{.*}} -> !torch.vtensor<[?,4],f32>
// CHECK-NEXT:    return
func.func @mask_of_rank_two(%x: !torch.vtensor<[2,3,4],f32>, %mask: !torch.vtensor<[2,3],i1>) -> !torch.vtensor<[?,4],f32> {
  %indices = torch.prim.ListConstruct %mask : (!torch.vtensor<[2,3],i1>) -> !torch.list<optional<vtensor>>
  %y = torch.aten.index.Tensor %x, %indices : !torch.vtensor<[2,3,4],f32>, !torch.list<optional<vtensor>> -> !torch.vtensor<[?,4],f32>
  return %y : !torch.vtensor<[?,4],f32>
}

// CHECK-LABEL: func.func @flatten_that_changes_nothing(
// CHECK-SAME:    %[[X:[a-z0-9]+]]:
// CHECK-NEXT:    return %[[X]]
func.func @flatten_that_changes_nothing(%x: !torch.vtensor<[?,4],f32>) -> !torch.vtensor<[?,4],f32> {
  %one = torch.constant.int 1
  %y = torch.aten.flatten.using_ints %x, %one, %one : !torch.vtensor<[?,4],f32>, !torch.int, !torch.int -> !torch.vtensor<[?,4],f32>
  return %y : !torch.vtensor<[?,4],f32>
}
