# lottery.py: data.splitter lottery
"""A splitter assigns each row to a client. Any fields that it has are set through `data.splitter_args`."""

import fedvul


@fedvul.register_splitter("lottery")
class Lottery(fedvul.Splitter):
    """Gives each row to a client that is drawn at random."""

    def assign(self, samples, client_num, rng):
        return rng.integers(client_num, size=len(samples))
