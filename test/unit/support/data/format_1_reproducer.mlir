// torchopt-reproducer: {"format": 1, "torchopt": "0.1.0", "torch-mlir": "20261001", "upstream": true, "allow_unregistered_dialect": true, "time_limit": 60.0}
"acme.marker"() : () -> ()
func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %y = torch.operator "vendor.fused"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}

{-#
  external_resources: {
    mlir_reproducer: {
      pipeline: "builtin.module(torch-function-to-torch-backend-pipeline{max-iterations=3})",
      disable_threading: true,
      verify_each: true
    }
  }
#-}
