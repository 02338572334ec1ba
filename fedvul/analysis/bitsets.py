"""The data-flow equations are solved over sets that are stored as the bits of an integer."""

#: Real code converges in a few sweeps. Only tangled gotos need more, and then lose some distant facts.
_MAX_SWEEPS = 64
#: At most so many edges of one type lead to a node, which keeps a graph's size linear in its code.
MAX_SOURCES = 32


def members(bits: int, limit: float = float("inf")) -> list[int]:
    found: list[int] = []
    while bits and len(found) < limit:
        found.append(bits.bit_length() - 1)
        bits ^= 1 << found[-1]
    return found[::-1]


def nearest(bits: int, index: int) -> list[int]:
    """Returns at most MAX_SOURCES members: the last ones before `index`, and then the last ones of all."""
    before = members(bits & (1 << index) - 1, MAX_SOURCES)
    return before + members(bits >> index << index, MAX_SOURCES - len(before))


def reversed_edges(targets: list[list[int]]) -> list[list[int]]:
    sources: list[list[int]] = [[] for _ in targets]
    for source, nodes in enumerate(targets):
        for node in nodes:
            sources[node].append(source)
    return sources


def propagate(successors: list[list[int]], generated: list[int], killed: list[int]) -> tuple[list[int], list[int]]:
    """Returns the least sets that enter and leave each node, where `leaving = generated | entering - killed`."""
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
