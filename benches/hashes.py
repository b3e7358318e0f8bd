"""Guard a change that should alter no output: list each module whose bytes differ from those in hashes.txt.

The exporters' cases are quantized in several ways, and the zoo's models with --effort quick. Hashes hold for
one instruction set, so record them with the binary from before the change if yours is not that of the file.
"""

import argparse
import hashlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

RECORD = Path(__file__).with_name("hashes.txt")
CASE_FLAGS = ["--effort quick", "--effort quick --target xla", "--effort quick --emit fused", "--preset w4a8"]
ZOO_FLAGS = ["--effort quick --limit 8"]


def jobs(folder: Path, all_flags: list[str]) -> Iterator[tuple[str, list[object]]]:
    for case in sorted(path.parent for path in folder.glob("*/model.mlir")):
        weights = [word for file in sorted(case.glob("weights.*"))[:1] for word in ("--weights", file)]
        for flags in all_flags:
            model = max(case.glob("model.mlir*"))
            yield f"{case.name} {flags}", [model, "--calib", case / "calib", *weights, *flags.split()]


def digest(binary: Path, arguments: list[object]) -> str:
    result = subprocess.run([binary, *map(str, arguments), "-q", "-o", "-"], capture_output=True)
    return hashlib.sha256(result.stdout).hexdigest()[:16] if result.stdout else "refused"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("exporters", type=Path, help="the folder of the exporters' cases")
    parser.add_argument("--zoo", type=Path, help="a folder that zoo/export.py wrote")
    parser.add_argument("--binary", type=Path, default=Path("target/release/quantize"))
    parser.add_argument("--record", action="store_true", help="write hashes.txt instead of checking it")
    args = parser.parse_args()

    all_jobs = [*jobs(args.exporters, CASE_FLAGS), *(jobs(args.zoo, ZOO_FLAGS) if args.zoo else [])]
    lines = [f"{digest(args.binary.resolve(), arguments)} {name}" for name, arguments in all_jobs]
    if args.record:
        RECORD.write_text("".join(f"{line}\n" for line in lines))
        return
    recorded = set(RECORD.read_text().splitlines())
    changed = [line for line in lines if line not in recorded]
    print(*changed, f"{len(lines) - len(changed)} of {len(lines)} outputs are the same", sep="\n")
    raise SystemExit(bool(changed))


if __name__ == "__main__":
    main()
