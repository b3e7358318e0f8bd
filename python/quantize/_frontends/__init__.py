"""From a model and its samples to what the library takes. A framework is imported only for its own models."""

import dataclasses
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import Error, UsageError, is_on, option_name, require, with_help
from .._interface import Interface
from .._progress import Progress
from .._samples import as_sample_set, is_path

# An example imports a part of this package where the extension is not built.
if TYPE_CHECKING:
    from .._native import InputFile

SAMPLE_OPTIONS = ("calib", "eval")

#: An export patches the model, its classes and its framework's settings for a while, so threads take turns.
EXPORTING = threading.RLock()


@dataclass
class ExportOptions:
    """The options that no flag stands for. docs/python.md describes them."""

    example: Any = None
    batch_size: int | None = None
    dynamic: bool | None = None
    cache_length: int | None = None
    prompt_length: int | None = None
    window_length: int | None = None
    sampled_tokens: int | None = None

    def __post_init__(self) -> None:
        for name in ("batch_size", "cache_length", "prompt_length", "window_length"):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < 1):
                raise UsageError(f"`{name}` must be a positive integer, not {value!r}")
        if self.sampled_tokens is not None and (type(self.sampled_tokens) is not int or self.sampled_tokens < 0):
            raise UsageError(f"`sampled_tokens` must be 0 or a positive integer, not {self.sampled_tokens!r}")
        is_on("dynamic", self.dynamic)
        if self.dynamic and self.batch_size:
            raise UsageError("`dynamic` leaves the batch's size open, so it does not go with `batch_size`")

    @staticmethod
    def take_from(options: dict[str, Any]) -> "ExportOptions":
        return ExportOptions(**{own.name: options.pop(own.name, None) for own in dataclasses.fields(ExportOptions)})

    def allow_only(self, allowed: tuple[str, ...], what: str) -> None:
        for name, value in vars(self).items():
            if name not in allowed and value is not None and value is not False:
                raise UsageError(f"{option_name(name)} does not apply to {what}")


@dataclass
class Request:
    #: The command's options. A frontend replaces the samples in them by what it has read, and may add others.
    options: dict[str, Any]
    export: ExportOptions
    progress: Progress
    #: An earlier export of the model, whose shapes this one must have. It is empty if there was none.
    earlier: "Source"
    #: Whether the export is run beside the model, to see that they agree.
    is_checked: bool


@dataclass
class TextOrder:
    """Text that a language model is to write, and the job's limits."""

    tokens: int
    memory: int
    threads: int
    #: Hears of the steps that are done, and of all.
    show: Callable[[int, int], None]


@dataclass
class Source:
    """A model as the library takes it, and how it is called."""

    #: A module of the library, or a list of its files.
    model: Any = field(default_factory=list)
    #: None for a model that came as files, and for a language model with a cache.
    interface: Interface | None = None
    #: Of a language model with a cache.
    cache_length: int | None = None
    prompt_length: int | None = None
    window_length: int | None = None
    write_text: Callable[[TextOrder], "InputFile"] | None = None
    #: Gives a fresh float PyTorch model, which may be changed.
    float_model: Callable[[], Any] | None = None
    #: That model's name for each weight, by the library's key. If it is empty, weights are matched by value.
    parameter_of: Mapping[str, str] = field(default_factory=dict)
    #: Gives a Hugging Face folder of the float model.
    checkpoint: Callable[[], Path] | None = None
    #: Files and folders that the model came from, beyond those that the job reads. No output may replace them.
    kept_files: list[Path] = field(default_factory=list)


def with_checkpoint(options: dict[str, Any], source: Source) -> dict[str, Any]:
    """A folder for vLLM is made from the float model's own."""
    if options.get("target") == "vllm" and options.get("checkpoint") is None and source.checkpoint:
        return options | {"checkpoint": source.checkpoint()}
    return options


def prepare(model: Any, request: Request) -> Source:
    from . import files

    if is_hugging_face_name(model):
        with EXPORTING:
            return prepare_named(os.fspath(model), request)
    if paths := files.paths_of(model):
        return files.prepare(paths, request)
    if is_instance(model, "onnx", "ModelProto"):
        return files.prepare_onnx(model, request)
    with EXPORTING:
        return prepare_object(model, request)


def is_hugging_face_name(model: Any) -> bool:
    """A folder with a config, or what looks like `owner/model` and is no path. src/cli/export.rs has the same rule."""
    if not is_path(model):
        return False
    if os.path.exists(model):
        return os.path.isfile(os.path.join(model, "config.json"))
    if not isinstance(model, str) or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        return False
    # The dots in a name are those of numbers.
    return not Path(model).suffix[1:].isalpha()


def prepare_named(name: str, request: Request) -> Source:
    try:
        hub = require("_frontends.hub", "transformers", "a Hugging Face model")
        causal = require("_frontends.causal", "transformers", "a Hugging Face model")
    except ModuleNotFoundError as cause:
        raise Error(f"{name} is no model file, and {cause}") from cause
    config = hub.read_config(name)
    kind = hub.saved_class(config)
    if kind is not None and not kind.can_generate():
        raise Error(with_help(f"{name} is a {kind.__name__}, which generates no text", hub.OBJECT_ADVICE))
    if kind is not None and config.is_encoder_decoder:
        source = prepare_object(hub.load_whole(name, kind), request)
        source.kept_files = [hub.fetch(name, "config.json").parent.absolute()]
        return source
    source = causal.prepare_named(name, config, request)
    return source


def prepare_samples(request: Request) -> None:
    """For a model that is exported already."""
    from . import files

    files.prepare_samples(request)


def prepare_object(model: Any, request: Request) -> Source:
    from . import traced

    if is_instance(model, "transformers", "PreTrainedModel") and is_causal(model):
        source: Source = require("_frontends.causal", "transformers", "a Hugging Face model").prepare(model, request)
        return source
    if is_instance(model, "transformers", "PreTrainedModel") and is_seq2seq(model):
        seq2seq = require("_frontends.seq2seq", "transformers", "a Hugging Face model")
        if seq2seq.wants_cache(model, request):
            source = seq2seq.prepare(model, request)
            return source
    module, extra, what = frontend_of(model)
    # A loader forks its workers here, which is safest before JAX starts its threads.
    given = {name: request.options.get(name) for name in SAMPLE_OPTIONS}
    sets = [as_sample_set(name, own) for name, own in given.items() if own is not None and not is_path(own)]
    source = traced.prepare(require(f"_frontends.{module}", extra, what).adapt(model), sets, request)
    if is_instance(model, "torch", "nn.Module"):
        from .torch_state import copier_of

        source.float_model = copier_of(model)
    return source


def frontend_of(model: Any) -> tuple[str, str, str]:
    """Its module here, the extra that it needs, and what messages call such a model."""
    keras_backend = sys.modules["keras"].backend.backend() if is_instance(model, "keras", "Layer") else None
    if keras_backend in ("jax", "tensorflow"):
        return "keras_models", keras_backend, "a Keras model"
    if is_instance(model, "torch", "nn.Module") or is_instance(model, "torch.export", "ExportedProgram"):
        return "torch_models", "torch", "a PyTorch model"
    if is_instance(model, "tensorflow", "__internal__.tracking.Trackable") and callable(model):
        return "tensorflow_models", "tensorflow", "a TensorFlow model"
    if callable(model) or is_instance(model, "jax", "export.Exported"):
        return "jax_models", "jax", "a function"
    advice = "pass a path, or a model or function of JAX, Flax, PyTorch, Keras, TensorFlow, Hugging Face or ONNX"
    raise UsageError(with_help(f"cannot quantize an object of type {type(model).__name__}", advice))


def is_instance(value: object, package: str, path: str) -> bool:
    """Imports nothing: a model's package is loaded already."""
    kind: Any = sys.modules.get(package)
    for name in path.split("."):
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(value, kind)


def is_causal(model: Any) -> bool:
    return bool(model.can_generate() and not model.config.is_encoder_decoder and model.main_input_name == "input_ids")


def is_seq2seq(model: Any) -> bool:
    return bool(model.can_generate() and model.config.is_encoder_decoder)
