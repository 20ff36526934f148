// RUN: torchopt %s -torch-backend-to-stablehlo-backend-pipeline=portable=true | FileCheck %s

// CHECK:     stablehlo.constant dense<[1.000000e+00, 2.000000e+00]>
// CHECK:     stablehlo.get_dimension_size
// CHECK-NOT: tensor.{{dim|cast|reshape}}
func.func @f(%x: !torch.vtensor<[?,2],f32>) -> !torch.vtensor<[?,2],f32> {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  %y = torch.aten.mul.Tensor %x, %w : !torch.vtensor<[?,2],f32>, !torch.vtensor<[2],f32> -> !torch.vtensor<[?,2],f32>
  return %y : !torch.vtensor<[?,2],f32>
}

{-# dialect_resources: { builtin: { w: "0x040000000000803F00000040" } } #-}
