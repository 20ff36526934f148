// RUN: torchopt %s -torch-specialize --check-numerics | FileCheck %s

// CHECK-LABEL: func.func @write_through_views(
// CHECK:         %[[BASE:.+]] = torch.aten.exp
// CHECK-NEXT:    %[[FLIPPED:.+]] = torch.aten.t %[[BASE]]
// CHECK-NEXT:    %[[ROW:.+]] = torch.aten.select.int %[[FLIPPED]]
// CHECK-NEXT:    %[[NEW:.+]] = torch.aten.neg %[[ROW]]
// CHECK-NEXT:    %[[MERGED:.+]] = torch.aten.select_scatter %[[FLIPPED]], %[[NEW]]
// CHECK-NEXT:    %[[BACK:.+]] = torch.aten.permute %[[MERGED]]
// CHECK-NEXT:    return %[[BACK]] : !torch.vtensor<[2,3],f32>
func.func @write_through_views(%x: !torch.tensor {torch.type_bound = !torch.vtensor<[2,3],f32>}) -> !torch.tensor {
  %zero = torch.constant.int 0
  %base = torch.aten.exp %x : !torch.tensor -> !torch.tensor
  %flipped = torch.aten.t %base : !torch.tensor -> !torch.tensor
  %row = torch.aten.select.int %flipped, %zero, %zero : !torch.tensor, !torch.int, !torch.int -> !torch.tensor
  %same = torch.aten.neg_ %row : !torch.tensor -> !torch.tensor
  return %base : !torch.tensor
}

// CHECK-LABEL: func.func @write_under_a_branch(
// CHECK:         %[[BASE:.+]] = torch.aten.exp
// CHECK:         %[[AFTER:.+]] = torch.prim.If
// CHECK-NEXT:      %[[NEW:.+]] = torch.aten.neg %[[BASE]]
// CHECK-NEXT:      torch.prim.If.yield %[[NEW]]
// CHECK-NEXT:    } else {
// CHECK-NEXT:      torch.prim.If.yield %[[BASE]]
// CHECK:         return %[[AFTER]]
func.func @write_under_a_branch(%x: !torch.tensor<[2],f32>, %flag: !torch.bool) -> !torch.tensor {
  %base = torch.aten.exp %x : !torch.tensor<[2],f32> -> !torch.tensor
  torch.prim.If %flag -> () {
    %same = torch.aten.neg_ %base : !torch.tensor -> !torch.tensor
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  return %base : !torch.tensor
}

// CHECK-LABEL: func.func @raising_branch_becomes_an_assertion(
// CHECK-NOT:     torch.prim.If
// CHECK:         torch.runtime.assert %{{.+}}, "too long"
func.func @raising_branch_becomes_an_assertion(%x: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %limit = torch.constant.int 100
  %text = torch.constant.str "too long"
  %none = torch.constant.none
  %length = torch.aten.len.Tensor %x : !torch.vtensor<[?],f32> -> !torch.int
  %bad = torch.aten.gt.int %length, %limit : !torch.int, !torch.int -> !torch.bool
  torch.prim.If %bad -> () {
    torch.prim.RaiseException %text, %none : !torch.str, !torch.none
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  return %x : !torch.vtensor<[?],f32>
}

// CHECK-LABEL: func.func @containers_are_flattened(
// CHECK-SAME:    %[[A:[a-z0-9]+]]: !torch.vtensor<[2],f32>, %[[B:[a-z0-9]+]]: !torch.vtensor<[],si64>)
// CHECK-SAME:    torchopt.arguments = "((0, 1),)", torchopt.results = "([0, 1], None)"
// CHECK-NEXT:    return %[[B]], %[[A]]
func.func @containers_are_flattened(%pair: !torch.tuple<vtensor<[2],f32>, vtensor<[],si64>>) -> !torch.tuple<list<vtensor>, none> {
  %none = torch.constant.none
  %a, %b = torch.prim.TupleUnpack %pair : !torch.tuple<vtensor<[2],f32>, vtensor<[],si64>> -> !torch.vtensor<[2],f32>, !torch.vtensor<[],si64>
  %list = torch.prim.ListConstruct %b, %a : (!torch.vtensor<[],si64>, !torch.vtensor<[2],f32>) -> !torch.list<vtensor>
  %all = torch.prim.TupleConstruct %list, %none : !torch.list<vtensor>, !torch.none -> !torch.tuple<list<vtensor>, none>
  return %all : !torch.tuple<list<vtensor>, none>
}

// A trace does its size arithmetic in tensors, and its annotations never make a dynamic size static.
// CHECK-LABEL: func.func @traced_sizes(
// CHECK-SAME:    -> !torch.vtensor<[?,2,3],f32>
// CHECK-NOT:     NumToTensor
func.func @traced_sizes(%x: !torch.tensor<[4,6],f32> {torch.type_bound = !torch.vtensor<[?,6],f32>}) -> !torch.tensor {
  %one = torch.constant.int 1
  %rest = torch.constant.int -1
  %three = torch.constant.int 3
  %divisor = torch.tensor.literal(dense<3> : tensor<si64>) : !torch.tensor<[],si64>
  %width = torch.aten.size.int %x, %one : !torch.tensor<[4,6],f32>, !torch.int -> !torch.int
  %boxed = torch.prim.NumToTensor.Scalar %width : !torch.int -> !torch.tensor<[],si64>
  %part = torch.aten.floor_divide %boxed, %divisor : !torch.tensor<[],si64>, !torch.tensor<[],si64> -> !torch.tensor<[],si64>
  %two = torch.aten.Int.Tensor %part : !torch.tensor<[],si64> -> !torch.int
  %sizes = torch.prim.ListConstruct %rest, %two, %three : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %y = torch.aten.view %x, %sizes : !torch.tensor<[4,6],f32>, !torch.list<int> -> !torch.tensor<[4,2,3],f32>
  %z = torch.tensor_static_info_cast %y : !torch.tensor<[4,2,3],f32> to !torch.tensor
  return %z : !torch.tensor
}

// Sizes bound to one symbol are equal, and a symbol with one value is that value. The argument keeps its binding.
// CHECK-LABEL: func.func @symbolic_shapes(
// CHECK-SAME:    -> !torch.vtensor<[?,5],f32>
// CHECK:         torch.bind_symbolic_shape %arg0
// CHECK-NOT:     symbolic
// CHECK-NOT:     torch.runtime.assert
// CHECK:         return
func.func @symbolic_shapes(%x: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %zero = torch.constant.int 0
  %n = torch.symbolic_int "s0" {min_val = 2, max_val = 64} : !torch.int
  %five = torch.symbolic_int "s1" {min_val = 5, max_val = 5} : !torch.int
  torch.bind_symbolic_shape %x, [%n, %five], affine_map<()[s0, s1] -> (s0, s1)> : !torch.vtensor<[?,?],f32>
  %y = torch.aten.fliplr %x : !torch.vtensor<[?,?],f32> -> !torch.vtensor<[?,?],f32>
  torch.bind_symbolic_shape %y, [%n, %five], affine_map<()[s0, s1] -> (s0, s1)> : !torch.vtensor<[?,?],f32>
  %a = torch.aten.size.int %x, %zero : !torch.vtensor<[?,?],f32>, !torch.int -> !torch.int
  %b = torch.aten.size.int %y, %zero : !torch.vtensor<[?,?],f32>, !torch.int -> !torch.int
  %same = torch.aten.eq.int %a, %b : !torch.int, !torch.int -> !torch.bool
  torch.runtime.assert %same, "sizes differ"
  return %y : !torch.vtensor<[?,?],f32>
}

// CHECK-LABEL: func.func @operator_is_resolved(
// CHECK:         torch.aten.add.Tensor
func.func @operator_is_resolved(%x: !torch.vtensor<[2],si64>) -> !torch.vtensor {
  %half = torch.constant.float 0.5
  %y = torch.operator "torch.aten.add.Tensor"(%x, %half) : (!torch.vtensor<[2],si64>, !torch.float) -> !torch.vtensor
  return %y : !torch.vtensor
}

// CHECK-LABEL: func.func @conversions(
// CHECK-SAME:    %[[X:.*]]: !torch.vtensor
// CHECK-NOT:     -> !torch.vtensor<[4],f32>
// CHECK:         %[[WIDE:.*]] = torch.prims.convert_element_type %[[X]], {{.*}} -> !torch.vtensor<[4],f64>
// CHECK-NEXT:    return %[[WIDE]]
func.func @conversions(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f64> {
  %f32 = torch.constant.int 6
  %f64 = torch.constant.int 7
  %a = torch.prims.convert_element_type %x, %f32 : !torch.vtensor<[4],f32>, !torch.int -> !torch.vtensor<[4],f32>
  %b = torch.prims.convert_element_type %a, %f64 : !torch.vtensor<[4],f32>, !torch.int -> !torch.vtensor<[4],f64>
  return %b : !torch.vtensor<[4],f64>
}
