"""Write `src/torchopt/_core/facts/schemas.tsv` from the installed torch and torch-mlir."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "test/unit/support"))

import torch
import torch.ao.quantization.fx._decomposed  # registers the quantized_decomposed ops
from stamps import stamp
from torch_mlir.dialects import _torch_ops_gen

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "src/torchopt/_core/facts/schemas.tsv"
NAMESPACES = ("aten", "prim", "prims", "quantized_decomposed", "torchopt")
OUR_OPS = (
    "torchopt::rotary_embedding(Tensor self, Tensor cos, Tensor sin, bool interleaved=False) -> Tensor",
    "torchopt::contract(Tensor self, Tensor other, str equation, int dtype, int[] tiles, int[] chunks) -> Tensor",
    "torchopt::slide(Tensor self, Tensor weight, int[] stride, int[] dilation, int[] tiles, int[] chunks) -> Tensor",
    "torchopt::rescale(Tensor self, Tensor multiplier, Tensor shift, int zero, int new_zero, int dtype) -> Tensor",
    "torchopt::scaled_product(Tensor self, Tensor other, int shift) -> Tensor",
    "torchopt::headroom(Tensor self, bool is_squared) -> Tensor",
    "torchopt::table(Tensor self, Tensor values) -> Tensor",
    "torchopt::integer_product(Tensor self, Tensor other, Tensor? bias, int zero, int other_zero) -> Tensor",
    "torchopt::integer_convolution(Tensor input, Tensor weight, Tensor bias, int[] stride, int[] padding, "
    "int[] dilation, bool transposed, int[] output_padding, int groups, int zero, int weight_zero) -> Tensor",
    "torchopt::integer_bilinear(Tensor self, int[] sizes, int[] units, int[] steps, int[] offsets) -> Tensor",
)
HAS_A_TWIN = re.compile(r"(aten|torchopt)::((integer_)?convolution|(max|avg)_pool\dd)\(")
TAGS = {"pointwise": torch.Tag.pointwise, "random": torch.Tag.nondeterministic_seeded}


def dialect_operand_counts() -> dict[str, int]:
    source = Path(_torch_ops_gen.__file__).read_text()
    bodies = re.findall(r'OPERATION_NAME = "torch\.([\w.]+)"\n\n  _ODS_REGIONS(.*?)super\(\)', source, re.S)
    return {name: body.count("operands.append(") for name, body in bodies}


def type_text(type_: Any) -> str:
    if isinstance(type_, torch.OptionalType):
        return type_text(type_.getElementType()) + "?"
    if isinstance(type_, torch.ListType):
        return type_text(type_.getElementType()) + "[]"
    return {"number": "Scalar", "SymInt": "int", "SymBool": "bool"}.get(str(type_), str(type_))


def default_text(argument: Any) -> str:
    if not argument.has_default_value():
        return ""
    value = argument.default_value
    if isinstance(value, str) and not re.fullmatch(r"[\w .]*", value):
        return ""
    return repr(value) if isinstance(value, str) else repr(value).replace(" ", "")


def field(argument: Any) -> str:
    alias = "" if argument.alias_info is None else "w" if argument.alias_info.is_write else "r"
    flags = alias + ("*" if argument.kwarg_only else "")
    return f"{argument.name}|{type_text(argument.type)}|{flags}|{default_text(argument)}"


def torch_tags(schema: Any) -> list[str]:
    namespace, base = schema.name.split("::")
    try:
        tags = getattr(getattr(getattr(torch.ops, namespace), base), schema.overload_name or "default").tags
    except (AttributeError, RuntimeError):
        return []
    return [name for name, tag in TAGS.items() if tag in tags]


def table_text() -> str:
    counts, lines = dialect_operand_counts(), {}
    schemas = torch._C._jit_get_all_schemas()
    texts = [*map(str, schemas), *OUR_OPS]
    twins = [re.sub(r"^\w+::", "torchopt::channels_last_", text) for text in texts if HAS_A_TWIN.match(text)]
    for schema in [*schemas, *map(torch._C.parse_schema, [*OUR_OPS, *twins])]:
        name = ".".join(filter(None, [*schema.name.split("::"), schema.overload_name]))
        if not name.startswith(tuple(f"{namespace}." for namespace in NAMESPACES)):
            continue
        tags = torch_tags(schema)
        if name in counts:
            tags.append("registered")
            if counts[name] != len(schema.arguments) and "..." not in str(schema):
                print(f"{name}: {counts[name]} operands in the dialect, but {schema}", file=sys.stderr)
        fields = [";".join(map(field, group)) for group in (schema.arguments, schema.returns)]
        lines[name] = "\t".join([name, *fields, " ".join(tags) or "-"])
    header = f"# Written by tools/generate_schemas.py from {stamp('torch', 'torch-mlir')}: op, operands, results, tags."
    return "\n".join([header, *sorted(lines.values())]) + "\n"


def signatures(text: str) -> dict[str, str]:
    """By op, its operands and results without their names."""
    rows = (line.split("\t") for line in text.splitlines()[1:])
    return {name: re.sub(r"(^|;)\w*", ";", f"{operands};->;{results}") for name, operands, results, _ in rows}


def changed_ops() -> list[str]:
    """The ops that we have a record for, and that the installed torch calls in another way than the table says."""
    recorded = {line.split()[0] for line in (ROOT / "src/torchopt/_ops/index.tsv").read_text().splitlines()}
    old, new = signatures(TABLE.read_text()), signatures(table_text())
    return sorted(name for name in recorded & old.keys() & new.keys() if old[name] != new[name])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if the table is out of date")
    parser.add_argument("--compatible", action="store_true", help="only fail if an op of ours has another signature")
    options = parser.parse_args()
    if options.compatible:
        if changed := changed_ops():
            sys.exit(f"the installed torch has other signatures for {', '.join(changed)}")
    elif not options.check:
        TABLE.write_text(table_text())
    elif TABLE.read_text() != table_text():
        sys.exit("the schemas are out of date: run tools/generate_schemas.py")
