"""A Hugging Face model that has only shapes, and the checkpoint that holds its values.

Transformers renames some keys as it loads them, and merges or splits some tensors. Its own rules do that here too.
"""

import copy
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key

from .._errors import Error, summary_of, with_help
from .._inputs import file_of_arrays
from .._native import InputFile
from . import hub
from .checkpoint_files import ADVICE, CheckpointFiles
from .torch_state import seeded


def auto_class(config: Any) -> Any:
    """Some models that also read images are not listed as causal ones, though on text alone they are."""
    is_listed = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_listed and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def model_without_weights(config: Any) -> Any:
    """Its parameters have only shapes. Its buffers, such as rotary frequencies, have their values."""

    def drop_values(_module: torch.nn.Module, _name: str, parameter: torch.nn.Parameter) -> torch.nn.Parameter:
        return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"))

    settings = {"dtype": torch.float32, "attn_implementation": "eager", "trust_remote_code": False}
    try:
        with torch.nn.modules.module.register_module_parameter_registration_hook(drop_values), seeded(0):
            return auto_class(config).from_config(without_quantization(config), **settings).eval()
    except Exception as cause:
        message = f"cannot make a causal language model of {config.name_or_path}\n  {summary_of(cause)}"
        raise Error(with_help(message, hub.OBJECT_ADVICE)) from cause


def without_quantization(config: Any) -> Any:
    config = copy.deepcopy(config)
    for own in (config, config.get_text_config()):
        vars(own).pop("quantization_config", None)
    return config


class Checkpoint:
    """It gives `model` the values of its buffers, and unties what the checkpoint stores apart."""

    def __init__(self, name: str, config: Any, model: Any) -> None:
        self.name, self.config, self.model = name, config, model
        self.path, files = hub.fetch_weights(name)
        settings = (getattr(own, "quantization_config", None) for own in (config, config.get_text_config()))
        self.files = CheckpointFiles(files, next(filter(None, settings), None))
        #: By the model's name for a tensor: its key, or else what makes it of several.
        self.renamed: dict[str, str] = {}
        self.converted: dict[str, Conversion] = {}
        self.match_keys()
        self.untie()
        #: For each parameter, the one of its names under which it is stored.
        self.stored_as = dict(self.stored_names())
        self.load_buffers()

    def match_keys(self) -> None:
        model, rules = self.model, get_model_conversion_mapping(self.model)
        renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
        by_pattern = {pattern: rule for rule in converters for pattern in rule.source_patterns}
        wanted, conversions = model.state_dict(), dict[str, Conversion]()
        for key in sorted(self.files.keys, key=dot_natural_key):
            name, pattern = rename_source_key(key, renamings, converters, model.base_model_prefix, wanted)
            if name not in wanted and key in wanted:
                name, pattern = key, None
            if name in wanted and pattern is None:
                self.renamed[name] = key
            elif name in wanted:
                conversion = conversions.setdefault(name, Conversion(name, by_pattern[pattern], model, self.files))
                conversion.sources.append((key, pattern))
        for conversion in conversions.values():
            self.converted |= dict.fromkeys(conversion.run(is_meta=True), conversion)

    def holds(self, name: str) -> bool:
        return name in self.renamed or name in self.converted

    def tensor(self, name: str, is_meta: bool = False) -> torch.Tensor:
        if name in self.converted:
            return self.converted[name].run(is_meta)[name]
        return self.files.read(self.renamed[name], is_meta)

    def read(self, parameter: str) -> torch.Tensor:
        return self.tensor(self.stored_as[parameter])

    def untie(self) -> None:
        """A head that differs from its table is its own weight, whatever the config says."""
        first_names: dict[int, str] = {}
        for name, parameter in list(self.model.named_parameters(remove_duplicate=False)):
            if not self.holds(name) or (first := first_names.setdefault(id(parameter), name)) == name:
                continue
            if not torch.equal(self.tensor(first), self.tensor(name)):
                path, _, attribute = name.rpartition(".")
                setattr(self.model.get_submodule(path), attribute, torch.nn.Parameter(torch.empty_like(parameter)))

    def stored_names(self) -> Iterator[tuple[str, str]]:
        aliases = self.model.named_parameters(remove_duplicate=False)
        stored = {id(parameter): alias for alias, parameter in reversed(list(aliases)) if self.holds(alias)}
        for name, parameter in self.model.named_parameters():
            if id(parameter) not in stored:
                raise Error(
                    with_help(f"the checkpoint {self.path} has no `{name}`", "check that config.json is its own")
                )
            tensor = self.tensor(stored[id(parameter)], is_meta=True)
            if not tensor.is_floating_point() or tensor.element_size() < 2:
                raise Error(with_help(f"the checkpoint is quantized already: `{name}` is {tensor.dtype}", ADVICE))
            if tensor.shape != parameter.shape:
                shapes = f"{list(tensor.shape)} in {self.path}, but {list(parameter.shape)} by config.json"
                raise Error(f"`{name}` has the shape {shapes}")
            yield name, stored[id(parameter)]

    def load_buffers(self) -> None:
        """They become constants of the module. Only the persistent ones are ever stored."""
        for name, buffer in self.model.named_buffers():
            if self.holds(name):
                buffer.copy_(self.tensor(name))

    @property
    def is_read_in_place(self) -> bool:
        return not self.converted and not self.files.scales

    def keys(self) -> dict[str, str]:
        """For each parameter, its key in `weights`."""
        return {name: self.renamed[alias] if self.is_read_in_place else name for name, alias in self.stored_as.items()}

    def weights(self) -> Path | InputFile:
        """The checkpoint itself, or else a float copy in a temporary file, which is written tensor by tensor."""
        if self.is_read_in_place:
            return self.path
        return file_of_arrays("weights", (("weights", {name: self.read(name)}) for name in self.stored_as))

    def kept_files(self) -> list[Path]:
        """What no output may replace. The library knows the weights and the settings in a folder."""
        folder = self.path.parent.absolute()
        return [folder, *(file for pattern in ("*.jinja", "*.model", "merges.txt") for file in folder.glob(pattern))]

    def float_model(self) -> Any:
        """As `from_pretrained` gives it, with values."""
        if not self.files.scales:
            return hub.load_whole(self.name, auto_class(self.config), trust_remote_code=False)
        config = without_quantization(self.config)
        config = config if type(config) is type(self.model.config) else config.get_text_config()
        tensors = {key: self.files.read(key) for key in self.files.keys}
        model = type(self.model).from_pretrained(None, config=config, state_dict=tensors)
        model.generation_config = copy.deepcopy(self.model.generation_config)
        model.name_or_path = model.config.name_or_path = self.name
        return model


class Conversion:
    """One use of a rule, such as that which stacks the experts of one layer."""

    def __init__(self, name: str, rule: Any, model: Any, files: CheckpointFiles) -> None:
        self.name, self.rule, self.model, self.files = name, rule, model, files
        #: The keys that it reads, each with the rule's pattern that it matches.
        self.sources: list[tuple[str, str]] = []

    def run(self, is_meta: bool) -> dict[str, torch.Tensor]:
        rule = copy.deepcopy(self.rule)
        for key, pattern in self.sources:
            rule.add_tensor(self.name, key, pattern, functools.partial(self.files.read, key, is_meta))
        try:
            tensors = rule.convert(self.name, model=self.model, config=self.model.config)
        except (RuntimeError, ValueError, KeyError) as cause:
            raise Error(f"cannot make `{self.name}` of the checkpoint's tensors\n  {summary_of(cause)}") from cause
        return {name: own[0] if isinstance(own, list) else own for name, own in tensors.items()}
