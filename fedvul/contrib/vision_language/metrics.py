"""Each metric scores a written answer against its references."""

import math
import re
from collections import Counter
from collections.abc import Sequence

Box = tuple[float, float, float, float]
_Grams = Counter[tuple[str, ...]]


def normalised(text: str) -> str:
    return " ".join(re.findall(r"\w+(?:[.']\w+)*", text.casefold()))


def matches(answer: str, references: Sequence[str]) -> float:
    return float(normalised(answer) in map(normalised, references))


def rouge_l(answer: str, references: Sequence[str], beta: float = 1.2) -> float:
    """Joins the best precision and the best recall of the longest common subsequence (Lin, 2004), as COCO does."""
    words, others = normalised(answer).split(), [normalised(reference).split() for reference in references]
    common = [_longest_common(words, other) for other in others]
    if not any(common):
        return 0.0
    precision = max(common) / len(words)
    recall = max(length / max(1, len(other)) for length, other in zip(common, others, strict=True))
    return (1 + beta**2) * precision * recall / (recall + beta**2 * precision)


def cider(answers: Sequence[str], references: Sequence[Sequence[str]], sigma: float = 6.0) -> list[float]:
    """Returns CIDEr-D (Vedantam et al., 2015), from 0 to 10. An n-gram weighs more the fewer images have it."""
    counted = [[_grams(reference) for reference in own] for own in references]
    images = Counter(gram for own in counted for gram in set().union(*own))

    def weights(grams: _Grams, n: int) -> dict[tuple[str, ...], float]:
        return {one: grams[one] * math.log(len(counted) / max(1, images[one])) for one in grams if len(one) == n}

    def similarity(answer: _Grams, reference: _Grams) -> float:
        total = 0.0
        for n in range(1, 5):
            left, right = weights(answer, n), weights(reference, n)
            if norms := math.hypot(*left.values()) * math.hypot(*right.values()):
                total += sum(min(left[gram], right[gram]) * right[gram] for gram in left.keys() & right.keys()) / norms
        return total / 4 * math.exp(-((_length(answer) - _length(reference)) ** 2) / (2 * sigma**2))

    pairs = zip(map(_grams, answers), counted, strict=True)
    return [10 * sum(similarity(answer, reference) for reference in own) / len(own) for answer, own in pairs]


def box_in(text: str) -> Box | None:
    """Returns the first four numbers as left, top, right and bottom, if they enclose anything."""
    numbers = [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text)[:4]]
    if len(numbers) < 4 or numbers[0] >= numbers[2] or numbers[1] >= numbers[3]:
        return None
    return numbers[0], numbers[1], numbers[2], numbers[3]


def iou(answer: str, references: Sequence[str]) -> float:
    """Returns the intersection over union with the best reference. An answer that is not a box scores 0."""
    box = box_in(answer)
    return max((_overlap(box, other) for other in map(box_in, references) if box and other), default=0.0)


def _overlap(one: Box, other: Box) -> float:
    width, height = (max(0.0, min(one[at + 2], other[at + 2]) - max(one[at], other[at])) for at in (0, 1))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other))
    return width * height / (areas - width * height)


def _longest_common(left: list[str], right: list[str]) -> int:
    lengths = [0] * (len(right) + 1)
    for word in left:
        before = lengths.copy()
        for at, other in enumerate(right):
            lengths[at + 1] = before[at] + 1 if word == other else max(before[at + 1], lengths[at])
    return lengths[-1]


def _grams(text: str) -> _Grams:
    words = normalised(text).split()
    return Counter(tuple(words[at : at + n]) for n in range(1, 5) for at in range(len(words) - n + 1))


def _length(grams: _Grams) -> int:
    return sum(times for gram, times in grams.items() if len(gram) == 1)
