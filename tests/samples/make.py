"""Writes the files here, which tests/cli/data.rs reads, as the usual tools do. Needs pyarrow and soundfile."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import soundfile
from pyarrow import parquet

HERE = Path(__file__).parent

rows = {
    "id": [7, None, 8],
    "a": pa.array([1.5, None, -3], pa.float32()),
    "more": [[2.0, 0.1], None, [4000.25, 5.0]],
    "label": [0, None, 1],
    "__index_level_0__": [4, None, 2],
}
parquet.write_table(pa.table(rows), HERE / "rows.parquet", compression="snappy", store_schema=False)

chats = [[{"role": "user", "content": "a"}, {"role": "assistant", "content": "b a"}], [], [{"content": "b"}]]
table = pa.table({"id": [1, 2, 3], "messages": chats})
parquet.write_table(table, HERE / "chats.parquet", compression="zstd", store_schema=False)

ramp = np.arange(-12, 12) / 16
soundfile.write(HERE / "ramp.flac", np.stack([ramp, 0 * ramp], axis=1), 16_000, "PCM_24")
