"""Runs a saved language model on the first 20 words of text.txt: run_language_model.py MODULE RUNTIME [--generate]"""

import sys
from pathlib import Path

import numpy as np
import quantize

model = quantize.load(sys.argv[1]).compile(sys.argv[2])
words = Path("text.txt").read_text().split()[:20]
ids = [int(word[1:]) for word in words]
np.savez("found.npz", scored=model(ids)[0], stepwise=model.teacher_forced(ids, model.prefill_length))

if "--generate" in sys.argv:
    prompt = model.tokenizer(" ".join(words[:11]))
    Path("generated.txt").write_text(model.tokenizer.decode(model.generate(prompt.input_ids)[0]))
