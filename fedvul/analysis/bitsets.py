"""Sets as the bits of an integer, and the data-flow equations over them."""

#: Real code settles in a few sweeps. Only a maze of gotos needs more, and then loses some far-reaching facts.
_MAX_SWEEPS = 64
#: The most edges of one type that lead to one mention or statement, which keeps a graph linear in its code.
MAX_SOURCES = 32


def members(bits: int) -> list[int]:
    found = []
    while bits:
        found.append(bits.bit_length() - 1)
        bits ^= 1 << found[-1]
    return found[::-1]


def nearest(bits: int, index: int) -> list[int]:
    """At most MAX_SOURCES members: the last ones before `index`, and then the last ones of all."""
    if bits.bit_count() <= MAX_SOURCES:
        return members(bits)
    found: list[int] = []
    for part in (bits & (1 << index) - 1, bits >> index << index):
        while part and len(found) < MAX_SOURCES:
            found.append(part.bit_length() - 1)
            part ^= 1 << found[-1]
    return sorted(found)


def reversed_edges(targets: list[list[int]]) -> list[list[int]]:
    sources: list[list[int]] = [[] for _ in targets]
    for source, nodes in enumerate(targets):
        for node in nodes:
            sources[node].append(source)
    return sources


def propagate(successors: list[list[int]], generated: list[int], killed: list[int]) -> tuple[list[int], list[int]]:
    """The least sets that enter and leave each node, where `leaving = generated | entering - killed`."""
    entering, leaving = [0] * len(successors), generated.copy()
    stale = [True] * len(successors)
    order = range(len(successors))
    for _ in range(_MAX_SWEEPS):
        for node in order:
            if stale[node]:
                stale[node] = False
                facts = leaving[node] = generated[node] | entering[node] & ~killed[node]
                for target in successors[node]:
                    if (joined := entering[target] | facts) != entering[target]:
                        entering[target], stale[target] = joined, True
        if not any(stale):
            break
        order = order[::-1]  # so that facts leave any depth of nested loops in one sweep
    return entering, leaving
