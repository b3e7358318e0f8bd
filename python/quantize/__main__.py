"""The `quantize` command."""

import sys

from ._native import run_program


def main() -> int:
    return run_program(["quantize", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
