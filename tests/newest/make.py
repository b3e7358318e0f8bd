"""Writes small modules with the installed JAX, in each form that it has, and the results that they must give.

The files beside this script come from JAX 0.12.2. A module NAME.FORM.mlir[bc] takes x.npy and gives NAME.npy.

    python make.py FOLDER
"""

import io
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxlib.mlir.dialects import stablehlo

jax.config.update("jax_traceback_in_locations_limit", 0)

rng = np.random.default_rng(0)
X = rng.normal(size=(4, 16)).astype(np.float32)
WEIGHT = rng.normal(size=(16, 8)).astype(np.float32) / 4
GAIN, BIAS = rng.uniform(0.5, 1.5, size=(2, 8)).astype(np.float32)
SCALES = rng.uniform(1, 2, size=(5, 8)).astype(np.float32)
ZERO_POINTS = rng.integers(-2, 3, size=(5, 8)).astype(np.int8)
SLOTS = rng.integers(0, 4, size=(4, 8)).astype(np.int32)
MATRIX_PRODUCT = (((1,), (0,)), ((), ()))

Model = Callable[[jax.Array], jax.Array]


def arithmetic(x: jax.Array) -> jax.Array:
    hidden = x @ WEIGHT
    hidden = lax.fma(hidden, jnp.broadcast_to(GAIN, hidden.shape), jnp.broadcast_to(BIAS, hidden.shape))
    return jnp.log2(1 + jnp.exp2(jax.nn.gelu(hidden, approximate=False)))


def ranking(x: jax.Array) -> jax.Array:
    largest, _ = lax.top_k(x @ WEIGHT, 3, is_stable=False)
    return jax.scipy.special.gammaln(3 + largest * largest)


def running_sum(x: jax.Array) -> jax.Array:
    return jnp.cumsum(x @ WEIGHT, axis=1)


def lookup(x: jax.Array) -> jax.Array:
    """Holds the operations that have several versions."""
    hidden = lax.conv(x[:, None], WEIGHT[:2, None, :3], (2,), "SAME").reshape(X.shape) @ WEIGHT
    return jnp.tanh(hidden[:, np.array([5, 0, 3])]).at[np.array([2, 0])].add(1.0)


def compressed(x: jax.Array) -> jax.Array:
    interleaved = lax.BlockScaling(SCALES, ZERO_POINTS, block_stride=(4,), block_steps=(2,), block_sizes=(4,))
    halves = lax.BlockScaling(SCALES[:4, :2])
    sparse = lax.StructuredSparsity(SLOTS, n=1, m=4, stride=2)
    scaled = lax.dot_general_ext(x, WEIGHT, MATRIX_PRODUCT, lhs_block_scaling=halves, rhs_block_scaling=interleaved)
    return scaled + lax.dot_general_ext(x, WEIGHT[:4], MATRIX_PRODUCT, rhs_sparsity=sparse)


def compressed_by_hand() -> np.ndarray:
    """XLA cannot run these products on a CPU. The blocks and groups are those that JAX's documentation draws."""
    blocks = [0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3, 2, 2, 3, 3]
    scaled = (X * SCALES[:4, :2].repeat(8, axis=1)) @ ((WEIGHT - ZERO_POINTS[blocks]) * SCALES[blocks])
    dense = np.zeros_like(WEIGHT)
    for (row, column), slot in np.ndenumerate(SLOTS):
        dense[row // 2 * 8 + slot * 2 + row % 2, column] = WEIGHT[row, column]
    return scaled + X @ dense


def write_lowered(stem: Path, model: Model, platform: str = "cpu") -> None:
    lowered = jax.jit(model).trace(X).lower(lowering_platforms=(platform,))
    Path(f"{stem}.text.mlir").write_text(lowered.as_text())
    bytecode = io.BytesIO()
    lowered.compiler_ir().operation.write_bytecode(bytecode)
    Path(f"{stem}.plain.mlirbc").write_bytes(bytecode.getvalue())
    artifact = jax._src.lib._jax.mlir.serialize_portable_artifact(
        lowered.compiler_ir(), stablehlo.get_current_version(), True
    )
    Path(f"{stem}.portable.mlirbc").write_bytes(artifact)


def main(folder: Path) -> None:
    np.save(folder / "x.npy", X)
    for model in [arithmetic, ranking, running_sum, lookup]:
        np.save(folder / f"{model.__name__}.npy", model(jnp.asarray(X)))
    np.save(folder / "compressed.npy", compressed_by_hand())

    for model in [arithmetic, ranking, compressed]:
        write_lowered(folder / model.__name__, model)
    write_lowered(folder / "running_sum", running_sum, "cuda")
    exported = jax.export.export(jax.jit(running_sum), platforms=["cuda"])(X)
    (folder / "running_sum.exported.mlir").write_text(exported.mlir_module())

    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 16"), np.float32)
    for model in [arithmetic, ranking]:
        exported = jax.export.export(jax.jit(model))(symbolic)
        (folder / f"{model.__name__}.symbolic.mlirbc").write_bytes(exported.mlir_module_serialized)

    for minor in [0, 1, 6, 10, 17]:
        artifact = stablehlo.serialize_portable_artifact(jax.jit(lookup).lower(X).compiler_ir(), f"1.{minor}.0", True)
        (folder / f"lookup.v1_{minor}.mlirbc").write_bytes(artifact)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
