"""A file is cut into functions, which are the units that a model scores."""

from fedvul.analysis.languages.c.functions import Function, extract_functions, function_spans

__all__ = ["Function", "extract_functions", "function_spans"]
