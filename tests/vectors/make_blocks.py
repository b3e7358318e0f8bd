"""Writes blocks.gguf: random blocks of each type, each followed by what the gguf package decodes them to."""

from pathlib import Path

import gguf
import numpy as np

TYPES = "Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_XS IQ4_NL Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 MXFP4".split()

random, writer = np.random.default_rng(0), gguf.GGUFWriter(Path(__file__).with_name("blocks.gguf"), "none")
for name in TYPES:
    kind = gguf.GGMLQuantizationType[name]
    values = np.array([np.nan])
    # Some bytes are no finite scale.
    while not np.isfinite(values).all():
        blocks = random.integers(0, 256, gguf.quant_shape_to_byte_shape((1, 256), kind), np.uint8)
        with np.errstate(all="ignore"):
            values = gguf.dequantize(blocks, kind)
    writer.add_tensor(name, blocks, raw_dtype=kind)
    writer.add_tensor(f"{name} decoded", values[0].astype(np.float32))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
