"""A PyTorch net with an embedding for each category, in a module of its own so that a pickle of it can be loaded."""

import numpy as np
import torch
from torch import nn

torch.set_num_threads(1)


class EmbeddingNet(nn.Module):
    """Embeddings of 8 numbers and the scaled other columns, before layers of 64 and 32."""

    def __init__(self, rows, categories):
        super().__init__()
        torch.manual_seed(0)
        self.coded = [rows.columns.get_loc(name) for name in categories]
        self.tables = nn.ModuleList(nn.Embedding(int(rows[name].max()) + 1, 8) for name in categories)
        numbers = rows.drop(columns=categories)
        self.register_buffer("plain", torch.tensor(rows.columns.get_indexer(numbers.columns)))
        self.register_buffer("mean", torch.tensor(numbers.mean().to_numpy(np.float32)))
        self.register_buffer("spread", torch.tensor(numbers.std().to_numpy(np.float32)))
        hidden = nn.Linear(8 * len(categories) + numbers.shape[1], 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU()
        self.layers = nn.Sequential(*hidden, nn.Linear(32, 1), nn.Sigmoid())

    def forward(self, rows):
        embedded = [table(rows[:, place].long()) for place, table in zip(self.coded, self.tables, strict=True)]
        return self.layers(torch.cat([*embedded, (rows[:, self.plain] - self.mean) / self.spread], 1))[:, 0]

    def fit(self, rows, label):
        rows, label = torch.tensor(rows.to_numpy()), torch.tensor(label.to_numpy(np.float32))
        optimiser = torch.optim.Adam(self.parameters())
        for batch in (batch for _ in range(15) for batch in torch.randperm(len(rows)).split(200)):
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy(self(rows[batch]), label[batch]).backward()
            optimiser.step()
        return self.eval()

    def predict_proba(self, rows):
        with torch.inference_mode():
            return self(torch.tensor(rows.to_numpy())).numpy()
