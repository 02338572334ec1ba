# byte_cnn.py: model.type byte_cnn
"""A model is an encoder, from text to sequences of ids, and a network that gives logits for each sequence."""

import torch

import fedvul


class Bytes:
    def encode(self, texts: list[str]) -> list[fedvul.Encoded]:
        encoded = [list(text.encode()) or [0] for text in texts]
        return [fedvul.Encoded([ids[:1024]], cut=len(ids) > 1024) for ids in encoded]

    def fingerprint(self) -> str:
        return "the first 1024 bytes"


class Cnn(fedvul.Network):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.embed, self.convolve = torch.nn.Embedding(256, 16), torch.nn.Conv1d(16, 32, 5, padding=2)
        self.classify = torch.nn.Linear(32, classes)

    def forward(self, batch) -> fedvul.Output:
        ids, mask = batch.padded()
        states = self.convolve((self.embed(ids) * mask[..., None]).mT).relu()
        pooled = (states * mask[:, None]).amax(-1)
        return fedvul.Output(self.classify(pooled), pooled)


@fedvul.register_model("byte_cnn")
class ByteCnn(fedvul.Model):
    """A convolution over bytes."""

    def encoder(self, scheme) -> Bytes:
        return Bytes()

    def network(self, scheme, classes: int) -> Cnn:
        return Cnn(classes)
