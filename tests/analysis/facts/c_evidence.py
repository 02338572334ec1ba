"""Gives the flow evidence of C and C++ text."""

from fedvul.analysis.facts.file import file_facts
from fedvul.analysis.facts.weights import built_in_weights
from fedvul.analysis.functions import extract_functions


def facts(code, language="c", **options):
    return [fact for own in file_facts(code, language, extract_functions(code, language), **options) for fact in own]


def evidence(code, language="c", **options):
    return list(filter(built_in_weights().is_evidence, facts(code, language, **options)))


def flaws(code, language="c", **options):
    return sorted({(fact.kind, fact.variable, fact.cwe) for fact in evidence(code, language, **options)})
