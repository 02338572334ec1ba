"""These are the `lines.*` keys, which a scan reads without torch."""

from dataclasses import dataclass

from fedvul.core.fields import option

#: This learning rate suits the head, whatever suits the rest of the model.
HEAD_RATE = 0.05
HEAD_TENSOR = "line_head.weight"


@dataclass(frozen=True)
class LineSettings:
    head: bool = option(False, "Also train a ranker of lines, on the functions whose flaw lines are known.")
    bits: int = option(18, "The line head has 2 ** bits weights.", at_least=4, at_most=26)
    gain: float = option(
        0.0, f"Its learning rate over train.optimizer.lr; 0 makes its own rate {HEAD_RATE}.", at_least=0
    )
