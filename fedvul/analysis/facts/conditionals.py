"""The preprocessor's conditionals say which lines may never be compiled together."""

import re
from bisect import bisect_right
from collections.abc import Mapping

_CONDITIONAL = re.compile(r"[ \t]*#[ \t]*(if|el|endif)")


class Conditionals:
    def __init__(self, lines: Mapping[int, str]) -> None:
        """Takes the lines that may be directives, by their numbers."""
        self._elses: list[int] = []
        self._starts, self._innermost = [0], [0]  # from each directive on, the line that opened the innermost group
        self._ends: dict[int, int] = {}
        opened = [0]
        for number, line in lines.items():
            if match := _CONDITIONAL.match(line):
                if match[1] == "el":
                    self._elses.append(number)
                elif match[1] == "if":
                    opened.append(number)
                elif len(opened) > 1:
                    self._ends[opened.pop()] = number
                self._starts.append(number)
                self._innermost.append(opened[-1])

    def are_alternatives(self, first_line: int, last_line: int) -> bool:
        """Says whether an `#else` lies between two lines, or each is under a condition of its own."""
        if bisect_right(self._elses, first_line) < bisect_right(self._elses, last_line):
            return True
        first, last = (self._innermost[bisect_right(self._starts, line) - 1] for line in (first_line, last_line))
        return self._ends.get(first, last) < last
