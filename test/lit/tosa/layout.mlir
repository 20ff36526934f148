// RUN: torchopt %s -torch-propagate-tosa-layout --check-numerics | FileCheck %s

// CHECK-LABEL: func.func @transposes_cancel(
// CHECK-SAME:    %[[X:[a-z0-9]+]]: tensor<2x4x5x3xf32>, %[[BIAS:[a-z0-9]+]]:
// CHECK-NOT:     tosa.transpose
// CHECK:         %[[ROW:.+]] = tosa.reshape %[[BIAS]], {{.*}} -> tensor<1x1x1x3xf32>
// CHECK-NEXT:    %[[SUM:.+]] = tosa.add %[[X]], %[[ROW]]
// CHECK-NEXT:    %[[Y:.+]] = tosa.tanh %[[SUM]]
// CHECK-NEXT:    return %[[Y]]
func.func @transposes_cancel(%x: tensor<2x4x5x3xf32>, %bias: tensor<3xf32>) -> tensor<2x4x5x3xf32> {
  %shape = tosa.const_shape {values = dense<[1, 3, 1, 1]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %0 = tosa.transpose %x {perms = array<i32: 0, 3, 1, 2>} : (tensor<2x4x5x3xf32>) -> tensor<2x3x4x5xf32>
  %1 = tosa.reshape %bias, %shape : (tensor<3xf32>, !tosa.shape<4>) -> tensor<1x3x1x1xf32>
  %2 = tosa.add %0, %1 : (tensor<2x3x4x5xf32>, tensor<1x3x1x1xf32>) -> tensor<2x3x4x5xf32>
  %3 = tosa.tanh %2 : (tensor<2x3x4x5xf32>) -> tensor<2x3x4x5xf32>
  %4 = tosa.transpose %3 {perms = array<i32: 0, 2, 3, 1>} : (tensor<2x3x4x5xf32>) -> tensor<2x4x5x3xf32>
  return %4 : tensor<2x4x5x3xf32>
}

// A result in the middle of the chain is transposed back for its other user.
// CHECK-LABEL: func.func @axes_and_shapes_are_reordered(
// CHECK:         tosa.pad {{.*}} -> tensor<2x5x7x3xf32>
// CHECK-NEXT:    %[[PART:.+]] = tosa.slice {{.*}} -> tensor<2x4x7x2xf32>
// CHECK-NEXT:    %[[BACK:.+]] = tosa.transpose %[[PART]]
// CHECK-NEXT:    %[[SUM:.+]] = tosa.reduce_sum %[[PART]] {{.*}}axis{{( = |\()}}3
// CHECK-NEXT:    %[[FLAT:.+]] = tosa.reshape %[[SUM]]
// CHECK-NEXT:    return %[[BACK]], %[[FLAT]]
func.func @axes_and_shapes_are_reordered(%x: tensor<2x4x5x3xf32>, %fill: tensor<1xf32>) -> (tensor<2x2x4x7xf32>, tensor<2x1x4x7xf32>) {
  %amounts = tosa.const_shape {values = dense<[0, 0, 0, 0, 1, 0, 0, 2]> : tensor<8xindex>} : () -> !tosa.shape<8>
  %starts = tosa.const_shape {values = dense<[0, 1, 0, 0]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %sizes = tosa.const_shape {values = dense<[2, 2, 4, 7]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %0 = tosa.transpose %x {perms = array<i32: 0, 3, 1, 2>} : (tensor<2x4x5x3xf32>) -> tensor<2x3x4x5xf32>
  %1 = tosa.pad %0, %amounts, %fill : (tensor<2x3x4x5xf32>, !tosa.shape<8>, tensor<1xf32>) -> tensor<2x3x5x7xf32>
  %2 = tosa.slice %1, %starts, %sizes : (tensor<2x3x5x7xf32>, !tosa.shape<4>, !tosa.shape<4>) -> tensor<2x2x4x7xf32>
  %3 = tosa.reduce_sum %2 {axis = 1 : i32} : (tensor<2x2x4x7xf32>) -> tensor<2x1x4x7xf32>
  return %2, %3 : tensor<2x2x4x7xf32>, tensor<2x1x4x7xf32>
}

// CHECK-LABEL: func.func @other_orders_stay(
// CHECK-NEXT:    tosa.transpose
// CHECK-NEXT:    tosa.tanh
func.func @other_orders_stay(%x: tensor<2x4x5x3xf32>) -> tensor<2x5x4x3xf32> {
  %0 = tosa.transpose %x {perms = array<i32: 0, 2, 1, 3>} : (tensor<2x4x5x3xf32>) -> tensor<2x5x4x3xf32>
  %1 = tosa.tanh %0 : (tensor<2x5x4x3xf32>) -> tensor<2x5x4x3xf32>
  return %1 : tensor<2x5x4x3xf32>
}
