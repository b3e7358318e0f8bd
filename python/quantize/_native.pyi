"""The extension module: the Rust library's API. Its errors are those of `_errors`."""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar, final

_Result = TypeVar("_Result")
_Path = str | PathLike[str]

VERSION: str

@final
class InputFile:
    """A path, or what a file would hold. Of that, 16 MB stay in memory, and the rest waits in a temporary file."""

    @staticmethod
    def at(path: _Path) -> InputFile: ...
    @staticmethod
    def in_memory(name: str, content: bytes) -> InputFile:
        """Messages call it `name`, whose extension tells its format."""

    @staticmethod
    def of_arrays(name: str) -> InputFile: ...
    def add_array(self, group: str, key: str, element: str, shape: Sequence[int], chunks: Iterator[bytes]) -> None:
        """A group stands for one .npz file. `element` is a type as MLIR spells it."""

    def read(self) -> bytes: ...

@final
class Options:
    def __new__(
        cls,
        keywords: str,
        files: dict[str, InputFile],
        samples: list[tuple[str, str | None, InputFile]],
        kept_files: Sequence[_Path],
        implied: Sequence[str],
    ) -> Options:
        """`keywords` is a JSON object. Each set of `samples` has its keyword, and perhaps an entry point."""

    def with_extra_text(self, text: InputFile) -> Options:
        """As `extra_calib`, or as `calib` if there is none."""

    def check_target(self) -> None: ...

@final
class Module:
    def is_mlir(self) -> bool: ...
    def attribute(self, name: str) -> str | None: ...
    def has_narrow_floats(self) -> bool: ...

@final
class Report:
    def sqnr_db(self) -> float | None: ...
    def warnings(self) -> list[str]: ...
    def shortfalls(self) -> list[str]: ...
    def to_text(self) -> str: ...
    def to_json(self) -> str: ...
    def to_html(self) -> str: ...
    def to_markdown(self) -> str: ...
    def save(self, path: _Path) -> None: ...

@final
class Statistics:
    def to_input(self) -> InputFile: ...
    def inputs(self) -> list[Path]: ...
    def save(self, path: _Path) -> None: ...

@final
class EffectiveWeights:
    def rounds_activations(self) -> bool: ...
    def __len__(self) -> int: ...
    def __getitem__(self, number: int) -> EffectiveWeight: ...

@final
class EffectiveWeight:
    def place(self) -> tuple[str, int, list[int], list[int]]:
        """The key of a tensor, and the offset, the shape and the strides of a view of it."""

    def values(self) -> bytearray:
        """Those of the view, as `float32`. The last of its axes run over the layer's channels."""

    def bias(self) -> list[float] | None:
        """What to add to the layer's."""

    def readers(self) -> tuple[bool, bool]:
        """Whether a lookup reads it, and whether a product does."""

@final
class Job(Generic[_Result]):
    """Work on threads that hold the GIL only to call JAX or Ray. It is cancelled when nothing refers to it any more."""

    def wait(self, milliseconds: int) -> tuple[_Result, list[str], list[str], list[str]] | None:
        """The result, and the notes, warnings and shortfalls, if the job ends in that time."""

    def progress(self) -> tuple[str, int, int, float]:
        """The stage at hand, its finished steps, all its steps, and the finished share of the whole job."""

    def cancel(self) -> None:
        """Makes the job end soon, without putting any more files in place."""

_Model = Module | list[InputFile]
_Delivery = tuple[Module, Report | None]
_Signature = tuple[list[list[str]], list[int | None], list[str | None], list[str]]

def quantize(model: _Model, options: Options) -> Job[_Delivery]: ...
def wanted_text(model: _Model, options: Options) -> Job[tuple[int, int, int, int]]:
    """Checks what `quantize` would at its start. Gives the tokens to write, the most of use, memory and threads."""

def effective_weights(module: Module, checkpoint: InputFile | None) -> Job[EffectiveWeights]: ...
def convert(model: _Model, options: Options) -> Job[_Delivery]: ...
def save(module: Module, options: Options) -> Job[_Delivery]: ...
def compare(float: _Model, quantized: _Model, options: Options) -> Job[Report]: ...
def calibrate(model: _Model, options: Options) -> Job[Statistics]: ...
def merge(parts: list[InputFile], options: Options) -> Job[Statistics]: ...
def inspect(model: _Model, as_spec_template: bool, options: Options) -> Job[str]: ...
def run(model: _Model, options: Options) -> Job[list[list[tuple[str, list[int], bytes]]]]:
    """For each sample, the element type, the shape and the bytes of each result."""

def signatures(model: _Model, options: Options) -> Job[list[tuple[str, _Signature]]]: ...
def run_task(parts: Iterator[bytes], options: Options) -> Job[bytes]:
    """A worker's answer to a task of another process's job."""

def end_host_calls() -> None:
    """Waits for the jobs' calls of JAX and Ray to return, and makes all later ones fail."""

def remove_drafts() -> None:
    """Removes the unfinished files of all jobs."""

def release_freed_memory() -> None:
    """Has the C library hand what it keeps back to the system."""

def run_program(words: list[str], export: Callable[[str, str, str], tuple[Any, Options, float]] | None = None) -> int:
    """Runs the command as the owner of this process, which it may end. Returns the exit status.

    For a Hugging Face model, `export` gets the command, the model's name, and the user's options as JSON. It returns
    the model's files, and the options to run them with.
    """
