// RUN: torchopt %s --torch-simplify-movement --check-numerics -mlir-pass-statistics 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=STATS < %t
// RUN: not grep 'could not check' %t
// STATS-DAG: {{[1-9][0-9]*}} dropped-identities
// STATS-DAG: {{[1-9][0-9]*}} composed-permutes
// STATS-DAG: {{[1-9][0-9]*}} merged-views

// CHECK-LABEL: func.func @transposes_cancel(
// CHECK-NOT: torch.aten
// CHECK: return %arg0
func.func @transposes_cancel(%arg0: !torch.vtensor<[?,3,?],f32>) -> !torch.vtensor<[?,3,?],f32> {
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %int-1 = torch.constant.int -1
  %0 = torch.aten.transpose.int %arg0, %int0, %int2 : !torch.vtensor<[?,3,?],f32>, !torch.int, !torch.int -> !torch.vtensor<[?,3,?],f32>
  %1 = torch.aten.transpose.int %0, %int-1, %int0 : !torch.vtensor<[?,3,?],f32>, !torch.int, !torch.int -> !torch.vtensor<[?,3,?],f32>
  return %1 : !torch.vtensor<[?,3,?],f32>
}

// CHECK-LABEL: func.func @permutes_compose(
// CHECK: %[[ONLY:.*]] = torch.aten.permute %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @permutes_compose(%arg0: !torch.vtensor<[2,3,4,5],f32>) -> !torch.vtensor<[5,4,3,2],f32> {
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %int0 = torch.constant.int 0
  %0 = torch.prim.ListConstruct %int1, %int2, %int3, %int0 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %int-2 = torch.constant.int -2
  %1 = torch.aten.permute %arg0, %0 : !torch.vtensor<[2,3,4,5],f32>, !torch.list<int> -> !torch.vtensor<[3,4,5,2],f32>
  %2 = torch.aten.transpose.int %1, %int0, %int-2 : !torch.vtensor<[3,4,5,2],f32>, !torch.int, !torch.int -> !torch.vtensor<[5,4,3,2],f32>
  return %2 : !torch.vtensor<[5,4,3,2],f32>
}

// CHECK-LABEL: func.func @views_merge(
// CHECK: %[[ONLY:.*]] = torch.aten.view %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @views_merge(%arg0: !torch.vtensor<[2,3,4],f32>) -> !torch.vtensor<[2,12],f32> {
  %int6 = torch.constant.int 6
  %int4 = torch.constant.int 4
  %0 = torch.prim.ListConstruct %int6, %int4 : (!torch.int, !torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %1 = torch.prim.ListConstruct %int1, %int0, %int2 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %int12 = torch.constant.int 12
  %2 = torch.prim.ListConstruct %int2, %int12 : (!torch.int, !torch.int) -> !torch.list<int>
  %3 = torch.aten.view %arg0, %0 : !torch.vtensor<[2,3,4],f32>, !torch.list<int> -> !torch.vtensor<[6,4],f32>
  %4 = torch.aten.unsqueeze %3, %int0 : !torch.vtensor<[6,4],f32>, !torch.int -> !torch.vtensor<[1,6,4],f32>
  %5 = torch.aten.permute %4, %1 : !torch.vtensor<[1,6,4],f32>, !torch.list<int> -> !torch.vtensor<[6,1,4],f32>
  %6 = torch.aten.view %5, %2 : !torch.vtensor<[6,1,4],f32>, !torch.list<int> -> !torch.vtensor<[2,12],f32>
  return %6 : !torch.vtensor<[2,12],f32>
}

// CHECK-LABEL: func.func @views_cancel(
// CHECK-NOT: torch.aten
// CHECK: return %arg0
func.func @views_cancel(%arg0: !torch.vtensor<[?,6],f32>) -> !torch.vtensor<[?,6],f32> {
  %int-1 = torch.constant.int -1
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %0 = torch.prim.ListConstruct %int-1, %int2, %int3 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %int6 = torch.constant.int 6
  %1 = torch.prim.ListConstruct %int-1, %int6 : (!torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.aten.view %arg0, %0 : !torch.vtensor<[?,6],f32>, !torch.list<int> -> !torch.vtensor<[?,2,3],f32>
  %3 = torch.aten.view %2, %1 : !torch.vtensor<[?,2,3],f32>, !torch.list<int> -> !torch.vtensor<[?,6],f32>
  return %3 : !torch.vtensor<[?,6],f32>
}

// CHECK-LABEL: func.func @dynamic_views_merge(
// CHECK: %[[ONLY:.*]] = torch.aten.view %arg0
// CHECK-NEXT: return %[[ONLY]]
func.func @dynamic_views_merge(%arg0: !torch.vtensor<[?,6],f32>) -> !torch.vtensor<[?,3],f32> {
  %int-1 = torch.constant.int -1
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %0 = torch.prim.ListConstruct %int-1, %int2, %int3 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.prim.ListConstruct %int-1, %int3 : (!torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.aten.view %arg0, %0 : !torch.vtensor<[?,6],f32>, !torch.list<int> -> !torch.vtensor<[?,2,3],f32>
  %3 = torch.aten.view %2, %1 : !torch.vtensor<[?,2,3],f32>, !torch.list<int> -> !torch.vtensor<[?,3],f32>
  return %3 : !torch.vtensor<[?,3],f32>
}

// CHECK-LABEL: func.func @squeeze_undoes_unsqueeze(
// CHECK-NOT: torch.aten
// CHECK: return %arg0
func.func @squeeze_undoes_unsqueeze(%arg0: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %int1 = torch.constant.int 1
  %0 = torch.aten.unsqueeze %arg0, %int1 : !torch.vtensor<[?,?],f32>, !torch.int -> !torch.vtensor<[?,1,?],f32>
  %1 = torch.aten.squeeze.dim %0, %int1 : !torch.vtensor<[?,1,?],f32>, !torch.int -> !torch.vtensor<[?,?],f32>
  return %1 : !torch.vtensor<[?,?],f32>
}

// CHECK-LABEL: func.func @identities(
// CHECK-NOT: torch.aten
// CHECK: return %arg0
func.func @identities(%arg0: !torch.vtensor<[?,3],f32>) -> !torch.vtensor<[?,3],f32> {
  %int6 = torch.constant.int 6
  %false = torch.constant.bool false
  %none = torch.constant.none
  %int0 = torch.constant.int 0
  %int9223372036854775807 = torch.constant.int 9223372036854775807
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int0, %int0 : (!torch.int, !torch.int) -> !torch.list<int>
  %int-1 = torch.constant.int -1
  %1 = torch.aten.to.dtype %arg0, %int6, %false, %false, %none : !torch.vtensor<[?,3],f32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[?,3],f32>
  %2 = torch.aten.clone %1, %none : !torch.vtensor<[?,3],f32>, !torch.none -> !torch.vtensor<[?,3],f32>
  %3 = torch.aten.slice.Tensor %2, %int0, %int0, %int9223372036854775807, %int1 : !torch.vtensor<[?,3],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[?,3],f32>
  %4 = torch.aten.constant_pad_nd %3, %0, %int0 : !torch.vtensor<[?,3],f32>, !torch.list<int>, !torch.int -> !torch.vtensor<[?,3],f32>
  %5 = torch.aten.size.int %4, %int0 : !torch.vtensor<[?,3],f32>, !torch.int -> !torch.int
  %6 = torch.prim.ListConstruct %5, %int-1 : (!torch.int, !torch.int) -> !torch.list<int>
  %7 = torch.aten.broadcast_to %4, %6 : !torch.vtensor<[?,3],f32>, !torch.list<int> -> !torch.vtensor<[?,3],f32>
  return %7 : !torch.vtensor<[?,3],f32>
}

// CHECK-LABEL: func.func @static_identities(
// CHECK-NOT: torch.aten
// CHECK: return %arg0
func.func @static_identities(%arg0: !torch.vtensor<[2,3],f32>) -> !torch.vtensor<[2,3],f32> {
  %int1 = torch.constant.int 1
  %int-3 = torch.constant.int -3
  %int9 = torch.constant.int 9
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %0 = torch.prim.ListConstruct %int2, %int3 : (!torch.int, !torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %1 = torch.aten.slice.Tensor %arg0, %int1, %int-3, %int9, %int1 : !torch.vtensor<[2,3],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[2,3],f32>
  %2 = torch.aten.expand %1, %0, %false : !torch.vtensor<[2,3],f32>, !torch.list<int>, !torch.bool -> !torch.vtensor<[2,3],f32>
  return %2 : !torch.vtensor<[2,3],f32>
}

// From here on, the pass must change nothing.

// CHECK-LABEL: func.func @square_transpose(
// CHECK: torch.aten.transpose
func.func @square_transpose(%arg0: !torch.vtensor<[3,3],f32>) -> !torch.vtensor<[3,3],f32> {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %0 = torch.aten.transpose.int %arg0, %int0, %int1 : !torch.vtensor<[3,3],f32>, !torch.int, !torch.int -> !torch.vtensor<[3,3],f32>
  return %0 : !torch.vtensor<[3,3],f32>
}

// CHECK-LABEL: func.func @view_of_a_transpose(
// CHECK: torch.aten.transpose
// CHECK: torch.aten.view
func.func @view_of_a_transpose(%arg0: !torch.vtensor<[2,3],f32>) -> !torch.vtensor<[2,3],f32> {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %0 = torch.prim.ListConstruct %int2, %int3 : (!torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.aten.transpose.int %arg0, %int0, %int1 : !torch.vtensor<[2,3],f32>, !torch.int, !torch.int -> !torch.vtensor<[3,2],f32>
  %2 = torch.aten.view %1, %0 : !torch.vtensor<[3,2],f32>, !torch.list<int> -> !torch.vtensor<[2,3],f32>
  return %2 : !torch.vtensor<[2,3],f32>
}

// CHECK-LABEL: func.func @pad_that_shifts(
// CHECK: torch.aten.constant_pad_nd
func.func @pad_that_shifts(%arg0: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %int1 = torch.constant.int 1
  %int-1 = torch.constant.int -1
  %0 = torch.prim.ListConstruct %int1, %int-1 : (!torch.int, !torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.aten.constant_pad_nd %arg0, %0, %int0 : !torch.vtensor<[4],f32>, !torch.list<int>, !torch.int -> !torch.vtensor<[4],f32>
  return %1 : !torch.vtensor<[4],f32>
}

// CHECK-LABEL: func.func @dynamic_slice(
// CHECK: torch.aten.slice
func.func @dynamic_slice(%arg0: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  %0 = torch.aten.slice.Tensor %arg0, %int0, %int0, %int2, %int1 : !torch.vtensor<[?],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[?],f32>
  return %0 : !torch.vtensor<[?],f32>
}

// CHECK-LABEL: func.func @strided_slice(
// CHECK: torch.aten.slice
func.func @strided_slice(%arg0: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %int0 = torch.constant.int 0
  %none = torch.constant.none
  %int2 = torch.constant.int 2
  %0 = torch.aten.slice.Tensor %arg0, %int0, %int0, %none, %int2 : !torch.vtensor<[?],f32>, !torch.int, !torch.int, !torch.none, !torch.int -> !torch.vtensor<[?],f32>
  return %0 : !torch.vtensor<[?],f32>
}

// CHECK-LABEL: func.func @dynamic_view(
// CHECK: torch.aten.view
func.func @dynamic_view(%arg0: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %0 = torch.aten.size.int %arg0, %int1 : !torch.vtensor<[?,?],f32>, !torch.int -> !torch.int
  %1 = torch.aten.size.int %arg0, %int0 : !torch.vtensor<[?,?],f32>, !torch.int -> !torch.int
  %2 = torch.prim.ListConstruct %0, %1 : (!torch.int, !torch.int) -> !torch.list<int>
  %3 = torch.aten.view %arg0, %2 : !torch.vtensor<[?,?],f32>, !torch.list<int> -> !torch.vtensor<[?,?],f32>
  return %3 : !torch.vtensor<[?,?],f32>
}

// CHECK-LABEL: func.func @dynamic_expand(
// CHECK: torch.aten.broadcast_to
func.func @dynamic_expand(%arg0: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %0 = torch.aten.slice.Tensor %arg0, %int0, %int0, %int1, %int1 : !torch.vtensor<[?,?],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[?,?],f32>
  %1 = torch.aten.size.int %arg0, %int0 : !torch.vtensor<[?,?],f32>, !torch.int -> !torch.int
  %2 = torch.aten.size.int %arg0, %int1 : !torch.vtensor<[?,?],f32>, !torch.int -> !torch.int
  %3 = torch.prim.ListConstruct %1, %2 : (!torch.int, !torch.int) -> !torch.list<int>
  %4 = torch.aten.broadcast_to %0, %3 : !torch.vtensor<[?,?],f32>, !torch.list<int> -> !torch.vtensor<[?,?],f32>
  return %4 : !torch.vtensor<[?,?],f32>
}

// CHECK-LABEL: func.func @cast_that_rounds(
// CHECK: torch.aten.to.dtype
// CHECK: torch.aten.to.dtype
func.func @cast_that_rounds(%arg0: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
  %int5 = torch.constant.int 5
  %false = torch.constant.bool false
  %none = torch.constant.none
  %int6 = torch.constant.int 6
  %0 = torch.aten.to.dtype %arg0, %int5, %false, %false, %none : !torch.vtensor<[3],f32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[3],f16>
  %1 = torch.aten.to.dtype %0, %int6, %false, %false, %none : !torch.vtensor<[3],f16>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[3],f32>
  return %1 : !torch.vtensor<[3],f32>
}

// CHECK-LABEL: func.func @clone_that_is_written(
// CHECK: torch.aten.clone
func.func @clone_that_is_written(%arg0: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
  %none = torch.constant.none
  %0 = torch.copy.to_tensor %arg0 : !torch.tensor<[3],f32>
  %1 = torch.aten.clone %0, %none : !torch.tensor<[3],f32>, !torch.none -> !torch.tensor<[3],f32>
  %2 = torch.aten.neg_ %1 : !torch.tensor<[3],f32> -> !torch.tensor<[3],f32>
  %3 = torch.copy.to_vtensor %0 : !torch.vtensor<[3],f32>
  return %3 : !torch.vtensor<[3],f32>
}
