"""TuckER (Balažević, Allen and Hospedales, 2019) scores the facts of a knowledge graph with one bilinear product.

    python examples/link_prediction.py FOLDER [--dead 0.25] [--einsum]

FOLDER holds train.txt, valid.txt and test.txt. Each line is a fact: a head, a relation and a tail, between tabs.
"""

import argparse
import math
import statistics
import time
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor, nn

from reid_sparse import SparseTuckerFusion
from reid_sparse.tucker import CoreAdam, SparsitySchedule

SPLITS = ("train", "valid", "test")


class Graph:
    """A question is a head and a relation, and its answers are tails. Each fact is also asked in reverse."""

    def __init__(self, folder: Path) -> None:
        self.entities: dict[str, int] = defaultdict(lambda: len(self.entities))
        self.relations: dict[tuple[str, bool], int] = defaultdict(lambda: len(self.relations))
        self.answers: dict[str, dict[tuple[int, int], list[int]]] = {split: defaultdict(list) for split in SPLITS}
        for split, answers in self.answers.items():
            for line in filter(str.strip, (folder / f"{split}.txt").read_text().splitlines()):
                head, relation, tail = line.strip().split("\t")
                answers[self.entities[head], self.relations[relation, False]].append(self.entities[tail])
                answers[self.entities[tail], self.relations[relation, True]].append(self.entities[head])

    def facts(self, questions: list[tuple[int, int]], *splits: str) -> Tensor:
        """Returns [2, facts]: the place of a question in the list, and one of its answers in these splits."""
        facts = [
            (place, tail)
            for place, question in enumerate(questions)
            for split in splits
            for tail in self.answers[split].get(question, ())
        ]
        return torch.tensor(facts).T


class EinsumFusion(SparseTuckerFusion):
    """The same layer on stock PyTorch."""

    def fuse(self, u: Tensor, v: Tensor) -> Tensor:
        return torch.einsum("bi,ikj,bj->bk", u, self.core, v)


class TuckER(nn.Module):
    def __init__(self, graph: Graph, size: int, relation_size: int, kind: type[SparseTuckerFusion]) -> None:
        super().__init__()
        self.entities = nn.Parameter(nn.init.xavier_normal_(torch.empty(len(graph.entities), size)))
        self.relations = nn.Parameter(nn.init.xavier_normal_(torch.empty(len(graph.relations), relation_size)))
        self.fusion = kind(
            in_features=(relation_size, size),
            out_features=size,
            ranks=(relation_size, size, size),
            transform_u=nn.Dropout(0.2),
            transform_v=nn.Dropout(0.2),
        )
        self.finish = nn.Sequential(nn.BatchNorm1d(size), nn.Dropout(0.3))

    def forward(self, questions: list[tuple[int, int]]) -> Tensor:
        """Returns [questions, entities]: a score for each entity as the answer."""
        heads, relations = torch.tensor(questions).T.to(self.entities.device)
        queries = self.finish(self.fusion(self.relations[relations], self.entities[heads]))
        return queries @ self.entities.T


def train_epoch(model: TuckER, graph: Graph, optimizers: list[torch.optim.Optimizer], steps: int) -> None:
    model.train()
    questions = list(graph.answers["train"])
    for numbers in torch.randperm(len(questions)).tensor_split(steps):
        batch = [questions[number] for number in numbers.tolist()]
        scores = model(batch)
        rows, tails = graph.facts(batch, "train")
        model.zero_grad()
        (scores.logsumexp(1)[rows] - scores[rows, tails]).mean().backward()  # the cross-entropy of each fact
        for optimizer in optimizers:
            optimizer.step()


@torch.no_grad()
def mean_reciprocal_rank(model: TuckER, graph: Graph, split: str) -> float:
    """Returns the filtered MRR: an answer is ranked among the entities that are no known answer.

    Ties count against it.
    """
    model.eval()
    questions = list(graph.answers[split])
    ranks = []
    for first in range(0, len(questions), 256):
        batch = questions[first : first + 256]
        scores = model(batch)
        rows, tails = graph.facts(batch, split)
        answer_scores = scores[rows, tails]
        scores[tuple(graph.facts(batch, *SPLITS))] = -torch.inf
        ranks.append(1 + (~(scores[rows] < answer_scores[:, None])).sum(1))
    return torch.cat(ranks).reciprocal().mean().item()


def make_optimizers(model: TuckER, rate: float, schedule: SparsitySchedule | None) -> list[torch.optim.Optimizer]:
    if isinstance(model.fusion, EinsumFusion):
        return [torch.optim.Adam(model.parameters(), rate, fused=True)]
    others = [parameter for parameter in model.parameters() if parameter is not model.fusion.core]
    return [torch.optim.Adam(others, rate, fused=True), CoreAdam(model.fusion, rate, schedule=schedule)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--dead", type=float, default=0, help="the share of the core's slices to prune while training")
    form.add_argument("--einsum", action="store_true", help="use stock PyTorch")
    parser.add_argument("--size", type=int, default=200, help="of an entity's embedding")
    parser.add_argument("--relation-size", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--rate", type=float, default=0.003)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    graph = Graph(args.folder)
    model = TuckER(graph, args.size, args.relation_size, EinsumFusion if args.einsum else SparseTuckerFusion)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    steps = math.ceil(len(graph.answers["train"]) / args.batch)
    schedule = SparsitySchedule(model.fusion, args.dead, args.epochs * steps) if args.dead else None
    optimizers = make_optimizers(model, args.rate, schedule)
    rate_schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs) for optimizer in optimizers]
    seconds = []
    for epoch in range(1, args.epochs + 1):
        started = time.perf_counter()
        train_epoch(model, graph, optimizers, steps)
        live = model.fusion.live.counts  # waits for the device
        seconds.append(time.perf_counter() - started)
        for rate_schedule in rate_schedules:
            rate_schedule.step()
        if epoch % 5 == 0 or epoch == args.epochs:
            print(f"epoch {epoch}: live {live}, validation MRR {mean_reciprocal_rank(model, graph, 'valid'):.3f}")
    test = mean_reciprocal_rank(model, graph, "test")
    print(f"test MRR {test:.3f}; an epoch now takes {statistics.median(seconds[-10:]):.3f} s")


if __name__ == "__main__":
    main()
