# wine.py: data.type wine model.type mlp federate.client_num 3
"""A data set gives inputs and labels, which fedvul splits and partitions as it does functions.

A model that `reads` the data set's `form` finds the inputs in `batch.sequences`, or for arrays in `batch.stacked`.
A `Problem` gives the loss and the counts that clients add up, and `Classification` is a complete one.
"""

import fedvul


@fedvul.register_reader("wine")
class Wine(fedvul.DataSet):
    """scikit-learn's 178 wines."""

    generates = True  # it needs no data.root
    defaults = {"data.task": "classification"}

    def load(self, root, seed: int, clients: int) -> fedvul.Items:
        from sklearn.datasets import load_wine

        measurements, kinds = load_wine(return_X_y=True)
        return fedvul.Items((measurements.astype("float32") + 1) ** -0.5, kinds)
