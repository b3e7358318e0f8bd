"""The names that the package offers."""

from ._commands import calibrate, compare, convert, inspect, load, merge, quantize
from ._compiled import Compiled
from ._errors import AccuracyWarning, Error, InternalError, QuantizeWarning, UsageError
from ._language_model import LanguageModel
from ._native import VERSION as __version__
from ._report import Figures, Report, Units
from ._results import Module, Result, Statistics
from ._seq2seq_model import Seq2SeqModel
from ._spec import Activations, Rule, Spec, Weights

__all__ = [
    "AccuracyWarning",
    "Activations",
    "Compiled",
    "Error",
    "Figures",
    "InternalError",
    "LanguageModel",
    "Module",
    "QuantizeWarning",
    "Report",
    "Result",
    "Rule",
    "Seq2SeqModel",
    "Spec",
    "Statistics",
    "Units",
    "UsageError",
    "Weights",
    "__version__",
    "calibrate",
    "compare",
    "convert",
    "inspect",
    "load",
    "merge",
    "quantize",
]
