"""The flags of `torch-mlir-opt` that cannot be honoured, each with the reason."""

from __future__ import annotations

_BY_REASON = {
    "MLIR's Python bindings do not offer this setting": """
        elide-resource-data-from-bytecode emit-bytecode-producer mlir-print-elementsattrs-with-hex-if-larger
        mlir-print-unique-ssa-ids mlir-print-value-users mlir-print-stacktrace-on-diagnostic
        mlir-very-unsafe-disable-verifier-on-parsing""",
    "dialects cannot be added; `--allow-unregistered-dialect` accepts their ops": "irdl-file load-dialect-plugin",
    "MLIR's Python bindings do not offer actions; `--mlir-timing` and `--report` show each pass": """
        log-actions-to log-mlir-actions-filter profile-actions-to mlir-debug-counter mlir-print-debug-counter
        mlir-enable-debugger-hook""",
    "MLIR's Python bindings do not offer optimization remarks": """
        remark-format remark-policy remarks-filter remarks-filter-analyse remarks-filter-failed remarks-filter-missed
        remarks-filter-passed remarks-output-file""",
    "it is a setting of LLVM, which `torchopt` does not run": """
        always-rename-promoted-locals crash-diagnostics-dir debug-counter debug-counter-break-on-last
        disable-i2p-p2i-opt disable-symbolication elide-all-zero-branch-weights enable-fs-discriminator
        import-constants-with-refs info-output-file non-global-value-max-name-size opt-bisect opt-bisect-limit
        opt-bisect-verbose opt-disable
        pass-remarks pass-remarks-analysis pass-remarks-missed pick-merged-source-locations preserve-ll-uselistorder
        print-addrspace-name print-all-options print-debug-counter print-debug-counter-queries print-inst-addrs
        print-inst-debug-locs print-options print-prof-data profcheck-disable-metadata-fixes propagate-attrs
        remarks-section rng-seed sort-timers stats stats-json track-memory use-constant-int-for-fixed-length-splat
        use-constant-int-for-scalable-splat use-dereferenceable-at-point-semantics""",
}
REFUSED = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}
