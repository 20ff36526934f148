module attributes {torch.debug_module_name = "Linear"} {
  func.func @forward(%arg0: !torch.vtensor<[33],f32>) -> !torch.vtensor<[32],f32> {
    %int0 = torch.constant.int 0
    %int1 = torch.constant.int 1
    %0 = torch.vtensor.literal(dense_resource<weight> : tensor<32x33xf32>) : !torch.vtensor<[32,33],f32>
    %1 = torch.vtensor.literal(dense<1.000000e+00> : tensor<32xf32>) : !torch.vtensor<[32],f32>
    %2 = torch.aten.transpose.int %0, %int0, %int1 : !torch.vtensor<[32,33],f32>, !torch.int, !torch.int -> !torch.vtensor<[33,32],f32>
    %3 = torch.aten.matmul %arg0, %2 : !torch.vtensor<[33],f32>, !torch.vtensor<[33,32],f32> -> !torch.vtensor<[32],f32>
    %4 = torch.aten.add.Tensor %3, %1, %int1 : !torch.vtensor<[32],f32>, !torch.vtensor<[32],f32>, !torch.int -> !torch.vtensor<[32],f32>
    return %4 : !torch.vtensor<[32],f32>
  }
}
