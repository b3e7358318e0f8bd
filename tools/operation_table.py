"""Adds the operations of the installed jaxlib to crates/syntax/src/operations.txt. To follow a release:

    uv run --no-project --python 3.14 --upgrade --with jax tools/operation_table.py

Rows are only ever added, since files of older releases must keep reading.
"""

import argparse
import importlib
import inspect
import io
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from jax.interpreters import mlir as jax_mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

TABLE = Path(__file__).resolve().parents[1] / "crates/syntax/src/operations.txt"
DIALECTS = ["arith", "builtin", "cf", "chlo", "func", "math", "mhlo", "sdy", "stablehlo"]
HEADER = """\
# Written by tools/operation_table.py. Each row is an operation and its properties, in the order of bytecode.
# `?` marks an optional one, and `[]` a list of segment sizes. An operation has a row for each layout that it has had.
"""

# An operation's name, then its properties.
Row = tuple[str, ...]


def row_of(operation: type[ir.OpView]) -> Row:
    """Reads the generated constructor, which sets a required attribute always and an optional one under an `if`."""
    source = inspect.getsource(operation.__init__)
    settings = re.findall(r'^ +(if .*?: )?attributes\["(\w+)"\] =', source, re.MULTILINE)
    # Bytecode orders them by name, but MLIR 24 put the data layout after the properties that were there before.
    settings.sort(key=lambda setting: (setting[1] == "dlti", setting[1]))
    properties = [name + ("?" if condition else "") for condition, name in settings]
    if operation._ODS_OPERAND_SEGMENTS:
        properties.append("operandSegmentSizes[]")
    if operation._ODS_RESULT_SEGMENTS:
        properties.append("resultSegmentSizes[]")
    return (operation.OPERATION_NAME, *properties)


def bound_rows() -> Iterator[Row]:
    """The operations that have Python bindings."""
    for dialect in DIALECTS:
        bindings = importlib.import_module(f"jaxlib.mlir.dialects._{dialect}_ops_gen")
        for operation in vars(bindings).values():
            if inspect.isclass(operation) and issubclass(operation, ir.OpView):
                yield row_of(operation)


def complaint(name: str, operands: int, results: int, regions: int, properties: list[str]) -> str:
    """What the verifier says of such an operation."""
    tensor, anything = ir.Type.parse("!vhlo.tensor_v1<!vhlo.f32_v1>"), ir.Attribute.parse("#vhlo.bool_v1<true>")
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        value = ir.Operation.create("builtin.unrealized_conversion_cast", results=[tensor]).result
        attributes = dict.fromkeys(properties, anything)
        operation = ir.Operation.create(name, [tensor] * results, [value] * operands, attributes, regions=regions)
    try:
        operation.verify()
    except ir.MLIRError as error:
        return str(error)
    return ""


def versioned_properties(name: str) -> list[str]:
    """VHLO has no bindings. But all its attributes are required, so the verifier names them one by one."""
    for regions, results, operands in itertools.product(range(3), range(4), range(6)):
        properties: list[str] = []
        message = complaint(name, operands, results, regions, properties)
        if re.search(r"op (requires|expected) [\w ]*(operand|result|region)", message):
            continue
        while missing := re.search(r"requires attribute '(\w+)'", message):
            properties.append(missing[1])
            message = complaint(name, operands, results, regions, properties)
        return sorted(properties)
    sys.exit(f"no number of operands, results and regions suits {name}")


def versioned_rows(context: ir.Context, rows: set[Row]) -> Iterator[Row]:
    """Every version of each of the operations in `rows`."""
    stems = {row[0].partition(".")[2] for row in rows if row[0].startswith(("stablehlo.", "func."))}
    for stem, version in itertools.product(stems, range(1, 10)):
        name = f"vhlo.{stem}_v{version}"
        if context.is_registered_operation(name):
            yield (name, *versioned_properties(name))


def installed_versions() -> dict[str, str]:
    bytecode = io.BytesIO()
    ir.Module.create().operation.write_bytecode(bytecode)
    producer = re.search(rb"MLIR([\d.]*\d)", bytecode.getvalue())
    assert producer, "bytecode names its writer"
    return {"MLIR": producer[1].decode(), "StableHLO": stablehlo.get_current_version()}


def require_distinct_lengths(rows: set[Row]) -> None:
    """The reader tells the layouts of one operation apart by their lengths."""
    seen: dict[tuple[str, int], Row] = {}
    for row in sorted(rows):
        twin = seen.setdefault((row[0], len(row)), row)
        if twin != row:
            sys.exit(f"bytecode cannot tell these layouts apart:\n  {' '.join(twin)}\n  {' '.join(row)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the table lacks a row")
    is_check = parser.parse_args().check

    lines = [line.split() for line in TABLE.read_text().splitlines() if not line.startswith("#")]
    versions = {line[1]: line[2] for line in lines if line[0] == "version"}
    known = {tuple(line) for line in lines if line[0] != "version"}

    rows = known | set(bound_rows())
    with jax_mlir.make_ir_context() as context, ir.Location.unknown():
        # Reading an artifact is the only call that loads VHLO.
        artifact = stablehlo.serialize_portable_artifact(ir.Module.create(), stablehlo.get_current_version())
        stablehlo.deserialize_portable_artifact(context, artifact)
        rows |= set(versioned_rows(context, rows))
        for name, version in installed_versions().items():
            versions[name] = max(versions.get(name, "0"), version, key=lambda text: [*map(int, text.split("."))])
    require_distinct_lengths(rows)

    for row in sorted(rows - known):
        print("new:", *row)
    if is_check:
        sys.exit(f"run {Path(__file__).name} to add these rows" if rows - known else 0)
    lines = [["version", *pair] for pair in sorted(versions.items())] + [list(row) for row in sorted(rows)]
    TABLE.write_text(HEADER + "".join(" ".join(line) + "\n" for line in lines))


if __name__ == "__main__":
    main()
