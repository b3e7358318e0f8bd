"""Print the table of docs/targets.md. Needs the packages of judge/requirements.txt."""

from pathlib import Path

from harness import Workshop, print_header, print_row
from judging import Compiled, Judge, runtimes

# Each model's evaluation samples and presets.
CASES = {
    "resnet18": (64, ["", "--preset w4a8"]),
    "efficientnet-lite0": (32, [""]),
    "distilbert-sst2": (436, [""]),
    "minilm": (64, [""]),
    "smollm2-135m": (4, ["--preset w4"]),
}
ROUNDS = 7


def compiled_if_possible(module: Path, runtime: str) -> Compiled | None:
    try:
        return Compiled.of(module, runtime)
    except runtimes.Rejected:
        return None


def measure(workshop: Workshop, name: str, targets: list[str]) -> None:
    judge, (samples, presets) = Judge(workshop.zoo / name), CASES[name]
    modules = [workshop.quantized(name, f"{preset} --effort standard".strip())[0] for preset in presets]
    references = [Compiled.of(workshop.converted(module, "--emit qdq"), "xla") for module in modules]
    expected = [judge.score(reference, slice(samples))["sqnr_db"] for reference in references]
    del references
    for target in targets:
        exported = judge.float if target == "xla" else compiled_if_possible(workshop.model(name), target)
        # The float module with the target's own work-arounds. For XLA those only concern convolutions.
        is_same = target == "xla" and b"stablehlo.convolution" not in workshop.model(name).read_bytes()
        turned = workshop.model(name) if is_same else workshop.converted(workshop.model(name), f"--target {target}")
        floats = [exported, exported if is_same else compiled_if_possible(turned, target)]
        for preset, module, on_qdq in zip(presets, modules, expected):
            ours = Compiled.of(workshop.converted(module, f"--target {target}"), target)
            speeds = [judge.milliseconds([other, ours], ROUNDS) if other else None for other in floats]
            print_row(
                f"{name} {preset}".strip(),
                target,
                judge.score(ours, slice(samples))["sqnr_db"],
                on_qdq,
                f"{ours.seconds:.0f}",
                ", ".join(f"{other.seconds:.0f}" if other else "fails" for other in floats),
                ", ".join(f"{times[0] / times[1]:.2f}" if times else "-" for times in speeds),
            )


def main() -> None:
    parser = Workshop.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--targets", nargs="+", choices=["xla", "iree"], default=["xla", "iree"])
    args = parser.parse_args()
    print_header("Model", "Target", "SQNR, dB", "`qdq` on XLA", "Compiling, s", "Compiling float", "Speed over float")
    for name in args.models:
        measure(Workshop(args.zoo, args.work, args.binary), name, args.targets)


if __name__ == "__main__":
    main()
