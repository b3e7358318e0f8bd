"""The small files of a Hugging Face model, which its module keeps in an attribute: settings, tokenizer and template."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._errors import Error, summary_of, with_help
from ._samples import is_path

ATTRIBUTE = "quantize.language_model"
VERSION = 1

CONFIG_FILES = ("config.json", "generation_config.json")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")

#: Settings that say where the model lay and how it was stored, which is not true of the module.
LOCAL_SETTINGS = ("name_or_path", "is_local", "local_files_only", "cache_dir", "quantization_config")


def attribute_of(model: Any, tokenizer: Any, cache_length: int) -> str:
    """`tokenizer` is one of transformers or of tokenizers, a path, an `InputFile`, or None."""
    config = json.loads(model.config.to_json_string())
    if kind := class_in_transformers(model):
        config["architectures"] = [kind]
    files = {"config.json": json.dumps(config)}
    if getattr(model, "generation_config", None) is not None:
        files["generation_config.json"] = model.generation_config.to_json_string()
    files |= files_of_tokenizer(tokenizer)
    compact_files = {name: compacted(name, text) for name, text in files.items()}
    return compact_json({"version": VERSION, "cache_length": cache_length, "files": compact_files})


def class_in_transformers(model: Any) -> str | None:
    """The name of its class, or of the one that it inherits from. None for code from elsewhere."""
    names = (kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("transformers.models."))
    return next(names, None)


def files_of_tokenizer(tokenizer: Any) -> dict[str, str]:
    if tokenizer is None:
        return {}
    if is_path(tokenizer):
        return files_at(Path(tokenizer))
    if hasattr(tokenizer, "save_pretrained"):
        with tempfile.TemporaryDirectory(prefix="quantize-") as folder:
            # Several templates would get a folder of their own, and so stay in tokenizer_config.json.
            has_one_template = not isinstance(getattr(tokenizer, "chat_template", None), dict)
            tokenizer.save_pretrained(folder, save_jinja_files=has_one_template)
            return files_at(Path(folder))
    if hasattr(tokenizer, "to_str"):
        return {"tokenizer.json": tokenizer.to_str()}
    return {"tokenizer.json": tokenizer.read().decode()} if hasattr(tokenizer, "read") else {}


def files_at(path: Path) -> dict[str, str]:
    """Of a tokenizer's folder or its file. The job tells of a path that is wrong."""
    if path.name == "tokenizer.json":
        path = path.parent
    paths = {name: path / name for name in TOKENIZER_FILES} if path.is_dir() else {"tokenizer.json": path}
    if not paths["tokenizer.json"].is_file():
        return {}
    return {name: file.read_text("utf-8", "replace") for name, file in paths.items() if file.is_file()}


def compacted(name: str, text: str) -> str:
    if not name.endswith(".json"):
        return text
    try:
        content = json.loads(text)
    except ValueError as cause:
        raise Error(f"cannot read the model's {name}: {cause}") from None
    if name == "tokenizer.json" and isinstance(content, dict):
        # The file keeps the settings of the last batch that the tokenizer was used for.
        return compact_json(content | {"padding": None, "truncation": None})
    return compact_json(without_local_settings(content))


def without_local_settings(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    kept = {}
    for key, value in settings.items():
        names_a_file = key.endswith("_file") and isinstance(value, str)
        if key.lstrip("_") not in LOCAL_SETTINGS and not names_a_file:
            kept[key] = without_local_settings(value)
    return kept


def compact_json(content: Any) -> str:
    return json.dumps(content, separators=(",", ":"), ensure_ascii=False)


@dataclass
class ModelFiles:
    """What the attribute holds. A module without one has no files, and does not say how long its cache is."""

    cache_length: int | None = None
    texts: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def parse(attribute: str | None) -> "ModelFiles":
        if attribute is None:
            return ModelFiles()
        try:
            content = json.loads(attribute)
            if content["version"] > VERSION:
                message = f"the module's `{ATTRIBUTE}` has version {content['version']}, and the newest is {VERSION}"
                raise Error(with_help(message, "upgrade quantize"))
            # The names become paths, so only those that are known are taken.
            texts = {name: text for name, text in content["files"].items() if name in CONFIG_FILES + TOKENIZER_FILES}
            return ModelFiles(int(content["cache_length"]), texts)
        except (ValueError, TypeError, KeyError, AttributeError) as cause:
            raise Error(f"the module's `{ATTRIBUTE}` is damaged: {summary_of(cause)}") from None

    def settings(self, name: str) -> dict[str, Any]:
        """Those of a .json file. Empty if there is none."""
        settings: dict[str, Any] = json.loads(self.texts.get(name, "{}"))
        return settings

    @contextmanager
    def folder(self) -> Iterator[str]:
        """For `from_pretrained`."""
        with tempfile.TemporaryDirectory(prefix="quantize-") as folder:
            for name, text in self.texts.items():
                Path(folder, name).write_text(text, "utf-8")
            yield folder
