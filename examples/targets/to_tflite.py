"""Turn a module made with `--target litert` into a .tflite file, with LiteRT's converter.

`quantize -o model.tflite` needs neither this nor Python, and covers more operations.

    pip install litert-converter ai-edge-litert
    python to_tflite.py model.litert.mlir model.tflite
"""

import sys
from pathlib import Path

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from litert_converter import converter_api_ext as converter
from litert_converter.mlir import ir, passmanager


def with_short_biases(flatbuffer: bytes) -> bytes:
    """The converter takes a bias only in the shape of the whole result. Kernels read its first row alone."""
    model, names = schema.ModelT.InitFromPackedBuf(flatbuffer), schema.BuiltinOperator
    for graph in model.subgraphs:
        for operator in graph.operators:
            code = model.operatorCodes[operator.opcodeIndex].builtinCode
            has_bias = code in (names.CONV_2D, names.DEPTHWISE_CONV_2D, names.FULLY_CONNECTED)
            if has_bias and len(operator.inputs) == 3 and operator.inputs[2] >= 0:
                bias = graph.tensors[operator.inputs[2]]
                if bias.type == schema.TensorType.INT32:
                    channels, buffer = bias.shape[-1], model.buffers[bias.buffer]
                    bias.shape, buffer.data = [channels], buffer.data[: 4 * channels]
                    bias.quantization.quantizedDimension = 0
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def main(source: str, output: str) -> None:
    with ir.Context() as context, ir.Location.unknown():
        converter.prepare_mlir_context(context)
        module = ir.Module.parse(Path(source).read_text())
        passes = passmanager.PassManager("builtin.module")
        converter.run_convert_to_tfl_passes(module, passes, converter.ConvertToTFLConfig())
        Path(output).write_bytes(with_short_biases(converter.export_flatbuffer_to_bytes(module.operation)))


if __name__ == "__main__":
    main(*sys.argv[1:])
