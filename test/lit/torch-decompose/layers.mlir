// RUN: torchopt %s --torch-decompose --check-numerics | FileCheck %s

// The large tensor is touched twice; all else is computed on the channel vectors.
// CHECK-LABEL: func.func @batch_norm_is_scale_and_shift(
// CHECK-SAME:    %[[X:[a-z0-9]+]]: !torch.vtensor<[2,3,4],f32>
// CHECK:         torch.aten.rsqrt {{.*}} -> !torch.vtensor<[3],f32>
// CHECK:         %[[SCALED:[a-z0-9]+]] = torch.aten.mul.Tensor %[[X]],
// CHECK:         %[[Y:[a-z0-9]+]] = torch.aten.add.Tensor %[[SCALED]],
// CHECK-NEXT:    return %[[Y]]
func.func @batch_norm_is_scale_and_shift(%x: !torch.vtensor<[2,3,4],f32>, %p: !torch.vtensor<[3],f32>) -> !torch.vtensor<[2,3,4],f32> {
  %false = torch.constant.bool false
  %eps = torch.constant.float 1.0e-05
  %variance = torch.vtensor.literal(dense<[0.5, 1.0, 2.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %y = torch.aten.batch_norm %x, %p, %p, %p, %variance, %false, %eps, %eps, %false : !torch.vtensor<[2,3,4],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>, !torch.bool, !torch.float, !torch.float, !torch.bool -> !torch.vtensor<[2,3,4],f32>
  return %y : !torch.vtensor<[2,3,4],f32>
}

// CHECK-LABEL: func.func @addmm_multiplies_by_no_ones(
// CHECK:         torch.aten.mm
// CHECK-NOT:     torch.aten.mul
// CHECK:         torch.aten.add.Tensor
// CHECK-NEXT:    return
func.func @addmm_multiplies_by_no_ones(%x: !torch.vtensor<[?,3],f32>, %w: !torch.vtensor<[3,4],f32>, %b: !torch.vtensor<[4],f32>) -> !torch.vtensor<[?,4],f32> {
  %one = torch.constant.int 1
  %y = torch.aten.addmm %b, %x, %w, %one, %one : !torch.vtensor<[4],f32>, !torch.vtensor<[?,3],f32>, !torch.vtensor<[3,4],f32>, !torch.int, !torch.int -> !torch.vtensor<[?,4],f32>
  return %y : !torch.vtensor<[?,4],f32>
}

// CHECK-LABEL: func.func @softmax_of_halves_is_computed_in_f32(
// CHECK:         torch.aten.amax
// CHECK:         torch.aten.exp {{.*}} -> !torch.vtensor<[2,5],f32>
// CHECK:         torch.aten.to.dtype {{.*}} -> !torch.vtensor<[2,5],f16>
func.func @softmax_of_halves_is_computed_in_f32(%x: !torch.vtensor<[2,5],f16>) -> !torch.vtensor<[2,5],f16> {
  %last = torch.constant.int -1
  %none = torch.constant.none
  %y = torch.aten.softmax.int %x, %last, %none : !torch.vtensor<[2,5],f16>, !torch.int, !torch.none -> !torch.vtensor<[2,5],f16>
  return %y : !torch.vtensor<[2,5],f16>
}

// CHECK-LABEL: func.func @even_adaptive_pooling_stays_a_pooling(
// CHECK:         torch.aten.avg_pool2d
// CHECK-NEXT:    return
func.func @even_adaptive_pooling_stays_a_pooling(%x: !torch.vtensor<[1,2,6,4],f32>) -> !torch.vtensor<[1,2,2,2],f32> {
  %two = torch.constant.int 2
  %sizes = torch.prim.ListConstruct %two, %two : (!torch.int, !torch.int) -> !torch.list<int>
  %y = torch.aten.adaptive_avg_pool2d %x, %sizes : !torch.vtensor<[1,2,6,4],f32>, !torch.list<int> -> !torch.vtensor<[1,2,2,2],f32>
  return %y : !torch.vtensor<[1,2,2,2],f32>
}
