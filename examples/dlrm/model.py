"""A small DLRM (Naumov et al., 2019). Nothing in it knows of gradsum."""

import torch
from torch import nn

from criteo import CATEGORIES, INTEGERS


class Dlrm(nn.Module):
    """`embedding` gives a row of width `dim` for each id."""

    def __init__(self, embedding: nn.Module, dim: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.bottom = nn.Sequential(nn.Linear(INTEGERS, 64), nn.ReLU(), nn.Linear(64, dim))
        self.pairs = torch.triu_indices(CATEGORIES + 1, CATEGORIES + 1, offset=1)
        features = dim + self.pairs.shape[1]
        self.top = nn.Sequential(nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, numbers: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        """The logit of a click, from the dot products of all pairs of features."""
        dense = self.bottom(numbers)
        vectors = torch.cat([dense[:, None], self.embedding(ids)], dim=1)
        products = (vectors @ vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        logits: torch.Tensor = self.top(torch.cat([dense, products], dim=1))
        return logits[:, 0]
