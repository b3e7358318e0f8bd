"""Guard the bytes of our outputs: list each job whose file differs from the one recorded in hashes.txt.

The exporters' cases are quantized in several ways, and the zoo's models with --effort quick. A job that ends with
an error message is recorded as refused. One that crashes always fails the check. After a change that is meant to
alter outputs, run this with --record, and say why in the commit.
"""

import argparse
import hashlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

RECORD = Path(__file__).with_name("hashes.txt")
CASE_FLAGS = [
    "--effort quick -o out.mlir",
    "--effort quick --target xla -o out.mlir",
    "--effort quick --emit fused -o out.mlir",
    "--effort quick --preset w4 --target iree -o out.mlirbc",
    "--effort quick -o out.tflite",
    "--effort quick -o out.onnx",
    "--preset w4a8 -o out.mlir",
]
ZOO_FLAGS = ["--effort quick --limit 8 -o out.mlir"]

# Exit statuses. A model that falls short is written all the same.
DONE, REFUSED, FALLS_SHORT = 0, 1, 3


def jobs(folder: Path, all_flags: list[str]) -> Iterator[tuple[str, list[str | Path]]]:
    for case in sorted(path.parent for path in folder.resolve().glob("*/model.mlir")):
        arguments: list[str | Path] = [max(case.glob("model.mlir*")), "--calib", case / "calib"]
        for weights in sorted(case.glob("weights.*"))[:1]:
            arguments += ["--weights", weights]
        for flags in all_flags:
            yield f"{case.name} {flags}", [*arguments, *flags.split()]


def outcome(binary: Path, arguments: list[str | Path]) -> str:
    """The hash of the written file, or how the job has ended without one."""
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run([binary, "-q", "--verify=never", *arguments], cwd=folder, capture_output=True)
        if result.returncode in (DONE, FALLS_SHORT):
            return hashlib.sha256(Path(folder, arguments[-1]).read_bytes()).hexdigest()[:16]
    return "refused" if result.returncode == REFUSED and b"error: " in result.stderr else "crashed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("exporters", type=Path, help="the folder of the exporters' cases")
    parser.add_argument("--zoo", type=Path, help="a folder that zoo/export.py wrote")
    parser.add_argument("--binary", type=Path, default=Path("target/release/quantize"))
    parser.add_argument("--record", action="store_true", help="write hashes.txt instead of checking it")
    args = parser.parse_args()

    all_jobs = [*jobs(args.exporters, CASE_FLAGS), *(jobs(args.zoo, ZOO_FLAGS) if args.zoo else [])]
    if not all_jobs:
        raise SystemExit(f"{args.exporters} holds no case")
    lines = [f"{outcome(args.binary.resolve(), arguments)} {name}" for name, arguments in all_jobs]
    if args.record:
        RECORD.write_text("".join(f"{line}\n" for line in lines if not line.startswith("crashed")))
    recorded = set(RECORD.read_text().splitlines())
    changed = [line for line in lines if line not in recorded]
    print(*changed, f"{len(lines) - len(changed)} of {len(lines)} outputs are the same", sep="\n")
    raise SystemExit(bool(changed))


if __name__ == "__main__":
    main()
