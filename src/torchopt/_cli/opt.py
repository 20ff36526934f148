"""The `torchopt` command."""

import os
import sys


def main() -> None:
    from torchopt._ir import bindings
    from torchopt._ir.module import Module
    from torchopt._pipeline.runner import run_in_process
    from torchopt._pipeline.syntax import PipelineError

    bindings.skip_generated_op_classes()
    path, output, steps, flags = "/dev/stdin", "-", [], set()
    arguments = iter(sys.argv[1:])
    for argument in arguments:
        name, _, value = argument.lstrip("-").partition("=")
        if not argument.startswith("-"):
            path = argument
        elif name == "o":
            output = value or next(arguments)
        elif name == "pass-pipeline":
            steps.append(value or next(arguments))
        elif name.startswith(("mlir-", "upstream", "split-", "allow-")):
            flags.add(name)
        elif name:
            steps.append(f"{name}{{{value}}}")
    module = Module(bindings.ir.Module.parseFile(path, bindings.new_context()))
    try:
        found = run_in_process(module, ",".join(steps), upstream="upstream" in flags)
    except PipelineError as error:
        print(f"torchopt: error: {error}", file=sys.stderr)
        sys.exit(2)
    for d in found:
        print(f"{d.frames[0][0] if d.frames else path}: {d.severity}: {d.message}", file=sys.stderr)
        for note in d.notes:
            print(f"  note: {note.frames[0][0] if note.frames else ''} {note.message[:500]}", file=sys.stderr)
        print(f"  help: {d.help} [{d.code}]", file=sys.stderr)
    if any(d.severity == "error" for d in found):
        sys.exit(1)
    text = module._to_native().operation.get_asm(
        print_generic_op_form="mlir-print-op-generic" in flags, enable_debug_info="mlir-print-debuginfo" in flags
    )
    with open(1 if output == "-" else output, "w") as file:
        file.write(text + "\n")
    os._exit(0)
