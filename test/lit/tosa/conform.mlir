// RUN: torchopt %s -torch-conform-tosa | FileCheck %s

// CHECK-LABEL: func.func @constants_are_moved_now(
// CHECK-NEXT:    %[[FOLDED:.+]] = {{.*}}tosa.const{{.*}}dense<{{\[}}[5, 2], [6, 3]]>
// CHECK-NEXT:    %[[OWN:.+]] = tosa.identity %[[FOLDED]]
// CHECK-NEXT:    return %[[OWN]]
func.func @constants_are_moved_now() -> tensor<2x2xi8> {
  %starts = tosa.const_shape {values = dense<[1, 0]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %sizes = tosa.const_shape {values = dense<2> : tensor<2xindex>} : () -> !tosa.shape<2>
  %0 = "tosa.const"() {values = dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi8>} : () -> tensor<2x3xi8>
  %1 = tosa.transpose %0 {perms = array<i32: 1, 0>} : (tensor<2x3xi8>) -> tensor<3x2xi8>
  %2 = tosa.slice %1, %starts, %sizes : (tensor<3x2xi8>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<2x2xi8>
  %3 = tosa.reverse %2 {axis = 1 : i32} : (tensor<2x2xi8>) -> tensor<2x2xi8>
  return %3 : tensor<2x2xi8>
}
