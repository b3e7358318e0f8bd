"""Print what each way of storing a weight keeps at equal bytes: the table of formats in docs/figures.md.

Rounds a sample of a checkpoint's channels to the nearest level, with each group's scale searched for the least
squared error. Each figure is moved to the nominal width along the slope of the uniform grids, 6 dB for a bit.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import print_header, print_row
from safetensors import safe_open

CHANNELS_PER_MATRIX = 24
SHRINKAGE = np.linspace(1.05, 0.55, 11)


@dataclass
class Format:
    group: int
    scale_bits: int
    has_zero_points: bool = False
    has_table: bool = False

    def __str__(self) -> str:
        kind = "zero points" if self.has_zero_points else "table of levels" if self.has_table else "symmetric"
        return f"{self.group}, {self.scale_bits}-bit scales, {kind}"


def nearest(steps: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, steps)]


def fitted_table(groups: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Lloyd's algorithm on the groups, each divided by its peak."""
    values = (groups / np.abs(groups).max(-1, keepdims=True) * levels.max()).ravel()
    for _ in range(60):
        cells = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
        counts = np.bincount(cells, minlength=len(levels))
        levels = np.where(counts > 0, np.bincount(cells, values, len(levels)) / np.maximum(counts, 1), levels)
    return levels


def relative_noise(channels: np.ndarray, bits: int, form: Format) -> float:
    groups = channels.reshape(len(channels), -1, form.group)
    low, high = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True)
    levels = np.arange(2.0**bits) - 2 ** (bits - 1)
    if form.has_table:
        levels = fitted_table(groups, levels + 0.5)
    spanning = (high - low) / (2**bits - 1) if form.has_zero_points else np.maximum(high / levels[-1], low / levels[0])
    unit = spanning.max(1, keepdims=True) / 2**form.scale_bits
    least = np.full(low.shape, np.inf)
    for factor in 1 - (1 - SHRINKAGE) * 2.0 ** (3 - bits) if bits > 3 else SHRINKAGE:
        scale = np.clip(np.round(spanning * factor / unit), 1, 2**form.scale_bits) * unit
        shift = np.round((low + high) / 2 / scale + 0.5) if form.has_zero_points else 0
        rounded = (nearest(groups / scale - shift, levels) + shift) * scale
        least = np.minimum(least, ((rounded - groups) ** 2).sum(-1, keepdims=True))
    return float(least.sum() / (groups**2).sum())


def sampled_channels(checkpoint: Path, is_transposed: bool) -> list[np.ndarray]:
    samples = []
    with safe_open(checkpoint, "pt") as file:
        for name in file.keys():
            matrix = file.get_tensor(name).float().numpy()
            if matrix.ndim == 2:
                matrix = matrix.T if is_transposed and "embed" not in name and matrix.shape[0] < 10_000 else matrix
                samples.append(matrix[:: len(matrix) // CHANNELS_PER_MATRIX].astype(np.float64))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a .safetensors file")
    parser.add_argument("--transposed", action="store_true", help="its matrices are [inputs, outputs], as GPT-2's")
    args = parser.parse_args()
    samples, widths = sampled_channels(args.checkpoint, args.transposed), [2, 3, 4, 5, 6]
    forms = [Format(32, scale_bits, has_zero_points=True) for scale_bits in (16, 8, 6, 5, 4)]
    forms += [Format(group, 6, has_zero_points=True) for group in (16, 64)]
    forms += [Format(group, 6, has_table=has_table) for has_table in (False, True) for group in (16, 32, 64)]
    print_header("Groups of", *(f"{bits} bits" for bits in widths))
    for form in forms:
        cells = []
        for bits in widths:
            overhead = (form.scale_bits + bits * form.has_zero_points) / form.group
            decibels = np.mean([-10 * np.log10(relative_noise(channels, bits, form)) for channels in samples])
            cells.append(f"{decibels - 6.02 * overhead:.1f}")
        print_row(form, *cells)


if __name__ == "__main__":
    main()
