module {
  func.func @forward(%arg0: !torch.vtensor<[8],f32>) -> !torch.vtensor<[8],f32> {
    %0 = torch.vtensor.literal(dense_resource<weight_db3c8a588bf43b85> : tensor<8xf32>) : !torch.vtensor<[8],f32>
    %1 = torch.aten.mul.Tensor %arg0, %0 : !torch.vtensor<[8],f32>, !torch.vtensor<[8],f32> -> !torch.vtensor<[8],f32>
    return %1 : !torch.vtensor<[8],f32>
  }
}

