"""Source in a language that no plug-in reads is known by its ending, so that it can be counted."""

from pathlib import PurePath

from fedvul.analysis.language import language_of

#: These are the endings of programs, and of the templates that hold them. Data, markup and build files are no source.
_SOURCE = frozenset(
    f".{ending}"
    for group in (
        "c h cc cpp cxx hh hpp hxx m mm go rs zig d nim cr swift cl metal hip",  # compiled
        "java kt kts scala groovy clj cljs cs fs vb dart sol",  # on a virtual machine
        "py pyx pxd js jsx mjs cjs ts tsx coffee php phtml rb pl pm lua tcl r jl",  # scripts
        "hs ml erl ex exs elm lisp scm rkt el",  # functional
        "f f77 f90 f95 f03 pas adb ads cob cbl asm s",  # older languages and assembly
        "sh bash zsh ksh ps1 bat cmd vbs awk sql",  # shells and queries
        "vue svelte jsp asp aspx cshtml erb ejs ipynb y yy l ll rl",  # code inside something else
    )
    for ending in group.split()
)


def unsupported_ending(path: str | PurePath) -> str:
    """Returns a file's ending, such as `.rs`, if it is source that no registered language reads, or else nothing."""
    ending = PurePath(path).suffix.lower()
    return ending if ending in _SOURCE and not language_of(path) else ""
