"""Visual question answering: one question is fused with each region of a picture. On generated data.

    python examples/regions.py

Each region shows a thing of some colour. A question names a thing, and its answer is that thing's colour.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_sparse import SparseTuckerFusion
from reid_sparse.tucker import SparsitySchedule

THINGS = 48
COLOURS = 8
REGIONS = 36
STEPS = 400


def pictures(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the questions [count, THINGS], the regions [count, REGIONS, features] and the answers [count]."""
    things = torch.rand(count, THINGS).argsort(1)[:, :REGIONS]
    colours = torch.randint(COLOURS, (count, REGIONS))
    regions = torch.cat([functional.one_hot(things, THINGS), functional.one_hot(colours, COLOURS)], dim=2)
    asked = torch.arange(count), torch.randint(REGIONS, (count,))
    return functional.one_hot(things[asked], THINGS).float(), regions.float(), colours[asked]


class Answerer(nn.Module):
    def __init__(self, size: int = 32) -> None:
        super().__init__()
        features = THINGS + COLOURS
        self.fusion = SparseTuckerFusion((THINGS, features), size, (size, size, size), transform_v=nn.Dropout(0.05))
        self.attention = nn.Linear(size, 1)
        self.answer = nn.Linear(features, COLOURS)

    def forward(self, questions: Tensor, regions: Tensor) -> Tensor:
        fused = self.fusion(questions[:, None], regions)  # a question meets the core once, for all of its regions
        weights = self.attention(fused).softmax(dim=1)
        return self.answer((weights * regions).sum(1))


def main() -> float:
    torch.manual_seed(0)
    model = Answerer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = SparsitySchedule(model.fusion, sparsity=0.5, total_steps=STEPS)
    for _ in range(STEPS):
        questions, regions, answers = pictures(128)
        optimizer.zero_grad()
        functional.cross_entropy(model(questions, regions), answers).backward()
        optimizer.step()
        schedule.step(optimizer)

    model.fusion = model.eval().fusion.compact()
    questions, regions, answers = pictures(1000)
    accuracy = (model(questions, regions).argmax(1) == answers).float().mean().item()
    print(f"{accuracy:.1%} of new questions are answered right, by a core of {model.fusion.ranks}.")
    return accuracy


if __name__ == "__main__":
    main()
