"""Source in a language that no plug-in reads is known by its ending or its `#!` line, so that it can be counted."""

from pathlib import PurePath

from fedvul.analysis.language import interpreter_of, language_of

#: These are the endings of programs, and of the templates that hold them. Data, markup and build files are no source.
_SOURCE = frozenset(
    f".{ending}"
    for group in (
        "c h cc cpp cxx hh hpp hxx m mm go rs zig d nim cr swift cl metal hip",  # compiled
        "pyi pxi es es6 jsm cgi fcgi rake gradle gvy pp dpr pgc ec xs rpy psm1 fish csh plx",  # dialects and kin
        "java kt kts scala groovy clj cljs cs fs fsx vb dart sol cljc sc",  # on a virtual machine
        "py pyx pxd js jsx mjs cjs ts tsx coffee php phtml rb pl pm lua tcl r jl",  # scripts
        "hs ml erl ex exs elm lisp scm rkt el",  # functional
        "f f77 f90 f95 f03 pas adb ads cob cbl asm s",  # older languages and assembly
        "sh bash zsh ksh ps1 bat cmd vbs awk sql",  # shells and queries
        "vue svelte jsp asp aspx cshtml erb ejs astro razor jspx cfm ipynb y yy l ll rl",  # code inside something else
    )
    for ending in group.split()
)
#: A build fills in such a file, and drops this ending.
_TEMPLATES = (".in", ".cmake", ".tmpl", ".tpl", ".template", ".j2", ".jinja", ".m4")


def unsupported_ending(path: str | PurePath, content: str | bytes = "") -> str:
    """Names source that no registered language reads, as `.rs`, `.c.in` or `#!perl`, or returns the empty string."""
    if language_of(path, content):
        return ""
    if program := interpreter_of(path, content):
        return f"#!{program}"
    name = PurePath(PurePath(path).name.lower())
    if name.suffix in _TEMPLATES and (language_of(name.stem) or PurePath(name.stem).suffix in _SOURCE):
        return "".join(name.suffixes[-2:])
    return name.suffix if name.suffix in _SOURCE else ""
