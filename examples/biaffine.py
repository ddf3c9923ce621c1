"""A biaffine scorer, as in dependency parsers: it scores every pair of words in a sentence. On generated data.

    python examples/biaffine.py

Each word has a name, a kind, and the name of its head, which is another word of the sentence. The label of the arc to
its head depends on the kinds of both.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse import Bilinear

NAMES = 40
KINDS = 5
LENGTH = 20  # of a sentence


def sentences(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the words [count, LENGTH, features], and each word's head and label [count, LENGTH]."""
    names = torch.rand(count, NAMES).argsort(1)[:, :LENGTH]
    kinds = torch.randint(KINDS, (count, LENGTH))
    heads = (torch.arange(LENGTH) + torch.randint(1, LENGTH, (count, LENGTH))) % LENGTH
    features = [
        functional.one_hot(names, NAMES),
        functional.one_hot(kinds, KINDS),
        functional.one_hot(names.gather(1, heads), NAMES),
    ]
    return torch.cat(features, dim=2).float(), heads, (kinds + kinds.gather(1, heads)) % KINDS


class BiaffineScorer(nn.Module):
    def __init__(self, features: int, size: int = 64) -> None:
        super().__init__()
        self.as_dependent = nn.Linear(features, size)
        self.as_head = nn.Linear(features, size)
        self.arcs = Bilinear(size, size, 1)
        self.labels = Bilinear(size, size, KINDS)

    def forward(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the scores of arcs [batch, dependent, head], and of their labels [batch, dependent, head, KINDS]."""
        dependents = self.as_dependent(words)[:, :, None]
        heads = self.as_head(words)[:, None]
        return self.arcs(dependents, heads).squeeze(3), self.labels(dependents, heads)  # all pairs, by broadcasting


def labels_of_arcs(label_scores: Tensor, heads: Tensor) -> Tensor:
    return label_scores.take_along_dim(heads[:, :, None, None], dim=2).squeeze(2)


def main() -> float:
    torch.manual_seed(0)
    model = BiaffineScorer(features=2 * NAMES + KINDS)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(150):
        words, heads, labels = sentences(32)
        arc_scores, label_scores = model(words)
        arc_loss = functional.cross_entropy(arc_scores.flatten(0, 1), heads.flatten())
        label_loss = functional.cross_entropy(labels_of_arcs(label_scores, heads).flatten(0, 1), labels.flatten())
        optimizer.zero_grad()
        (arc_loss + label_loss).backward()
        optimizer.step()

    words, heads, labels = sentences(200)
    arc_scores, label_scores = model(words)
    predicted_heads = arc_scores.argmax(2)
    predicted_labels = labels_of_arcs(label_scores, predicted_heads).argmax(2)
    accuracy = ((predicted_heads == heads) & (predicted_labels == labels)).float().mean().item()
    print(f"{accuracy:.1%} of the words of new sentences get the right head and label.")
    return accuracy


if __name__ == "__main__":
    main()
