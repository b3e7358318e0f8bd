"""Makes a tokenizer of the files that a module keeps. It needs Transformers, but not PyTorch."""

from typing import Any

import transformers

from ._model_files import ModelFiles


def tokenizer_of(files: ModelFiles) -> Any:
    with files.folder() as folder:
        # Without settings, `AutoTokenizer` would take the class that is usual for the model, with other rules.
        if "tokenizer_config.json" in files.texts:
            try:
                return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            except ValueError:
                pass  # Its class is not one of Transformers.
        return transformers.PreTrainedTokenizerFast.from_pretrained(folder)
