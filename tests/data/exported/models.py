"""The models of the files beside this one. The files hold its line numbers, so run make.py after any change."""

import torch
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH, HEADS, LONGEST = 32, 16, 2, 64


class TinyRMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.second = TinyRMSNorm()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH), nn.Dropout(0.1))

    def forward(self, x):
        x = x + self.attention(self.first(x))
        return x + self.mlp(self.second(x))


class Tiny(nn.Module):
    """Takes tokens and targets of [batch, length], and gives the loss and the logits."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.register_buffer("positions", torch.arange(LONGEST * WIDTH).view(LONGEST, WIDTH).sin(), persistent=False)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.stats = nn.BatchNorm1d(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=0.1)

    def forward(self, tokens, targets):
        x = self.embed(tokens) + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        logits = self.head(self.stats(x.transpose(1, 2)).transpose(1, 2))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten()), logits


class Root(nn.Module):
    def forward(self, x):
        return torch.sqrt(x)


class Fragile(nn.Module):
    """Takes [batch, 4]. A negative input makes a NaN, and a zero makes a gradient infinite."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(4))
        self.root = Root()
        self.out = nn.Linear(4, 1)

    def forward(self, x):
        return self.out(self.root(x * self.gain.abs()))
