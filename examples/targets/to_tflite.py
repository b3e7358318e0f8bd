"""Turn a module made with `--target litert` into a .tflite file.

    pip install litert-converter
    python to_tflite.py model.litert.mlir model.tflite
"""

import sys
from pathlib import Path

from litert_converter import converter_api_ext as converter
from litert_converter.mlir import ir, passmanager


def main(source: str, output: str) -> None:
    with ir.Context() as context, ir.Location.unknown():
        converter.prepare_mlir_context(context)
        module = ir.Module.parse(Path(source).read_text())
        passes = passmanager.PassManager("builtin.module")
        converter.run_convert_to_tfl_passes(module, passes, converter.ConvertToTFLConfig())
        Path(output).write_bytes(converter.export_flatbuffer_to_bytes(module.operation))


if __name__ == "__main__":
    main(*sys.argv[1:])
