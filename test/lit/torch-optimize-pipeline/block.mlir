// RUN: torchopt %s --torch-optimize-pipeline --check-numerics | FileCheck %s
// RUN: torchopt %s --torch-optimize-pipeline=fold-batch-norm=false | FileCheck %s --check-prefix=EXACT
// EXACT-NOT: torch.aten.rsqrt
// EXACT: torch.aten.mul

// CHECK-LABEL: func.func @convolution_norm_linear(
// CHECK: torch.aten.convolution %arg0
// CHECK-NEXT: torch.aten.relu
// CHECK-NEXT: torch.aten.view
// CHECK-NEXT: torch.vtensor.literal
// CHECK-NEXT: torch.aten.mm
// CHECK-NEXT: return
func.func @convolution_norm_linear(%arg0: !torch.vtensor<[2,2,5],f32>) -> !torch.vtensor<[2,1],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %int-1 = torch.constant.int -1
  %float1.000000e-05 = torch.constant.float 1.000000e-05
  %int6 = torch.constant.int 6
  %int5 = torch.constant.int 5
  %2 = torch.prim.ListConstruct %int6, %int5 : (!torch.int, !torch.int) -> !torch.list<int>
  %int2 = torch.constant.int 2
  %int15 = torch.constant.int 15
  %3 = torch.prim.ListConstruct %int2, %int15 : (!torch.int, !torch.int) -> !torch.list<int>
  %4 = torch.vtensor.literal(dense<[[[-1.25], [1.0]], [[-0.25], [1.5]], [[-1.75], [-1.75]]]> : tensor<3x2x1xf32>) : !torch.vtensor<[3,2,1],f32>
  %5 = torch.aten.convolution %arg0, %4, %none, %0, %1, %0, %false, %1, %int1 : !torch.vtensor<[2,2,5],f32>, !torch.vtensor<[3,2,1],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %6 = torch.vtensor.literal(dense<[0.25, -0.25, 1.5]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %7 = torch.aten.unsqueeze %6, %int-1 : !torch.vtensor<[3],f32>, !torch.int -> !torch.vtensor<[3,1],f32>
  %8 = torch.aten.sub.Tensor %5, %7, %int1 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,1],f32>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %9 = torch.vtensor.literal(dense<[0.75, 1.0, 0.75]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %10 = torch.aten.add.Scalar %9, %float1.000000e-05, %int1 : !torch.vtensor<[3],f32>, !torch.float, !torch.int -> !torch.vtensor<[3],f32>
  %11 = torch.aten.rsqrt %10 : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %12 = torch.aten.unsqueeze %11, %int-1 : !torch.vtensor<[3],f32>, !torch.int -> !torch.vtensor<[3,1],f32>
  %13 = torch.aten.mul.Tensor %8, %12 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,1],f32> -> !torch.vtensor<[2,3,5],f32>
  %14 = torch.aten.relu %13 : !torch.vtensor<[2,3,5],f32> -> !torch.vtensor<[2,3,5],f32>
  %15 = torch.aten.clone %14, %none : !torch.vtensor<[2,3,5],f32>, !torch.none -> !torch.vtensor<[2,3,5],f32>
  %16 = torch.aten.view %15, %2 : !torch.vtensor<[2,3,5],f32>, !torch.list<int> -> !torch.vtensor<[6,5],f32>
  %17 = torch.aten.view %16, %3 : !torch.vtensor<[6,5],f32>, !torch.list<int> -> !torch.vtensor<[2,15],f32>
  %18 = torch.vtensor.literal(dense<[[2.0, 0.25, -1.0, -1.0, 1.0, 1.75, 1.0, -0.75, -0.25, 0.25, -0.75, -2.0, 0.5, -1.5, -2.0]]> : tensor<1x15xf32>) : !torch.vtensor<[1,15],f32>
  %19 = torch.aten.transpose.int %18, %int0, %int1 : !torch.vtensor<[1,15],f32>, !torch.int, !torch.int -> !torch.vtensor<[15,1],f32>
  %20 = torch.aten.mm %17, %19 : !torch.vtensor<[2,15],f32>, !torch.vtensor<[15,1],f32> -> !torch.vtensor<[2,1],f32>
  return %20 : !torch.vtensor<[2,1],f32>
}
