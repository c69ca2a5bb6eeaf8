"""Writes model.pt2 for exported.cpp."""

import torch

model = torch.nn.TransformerEncoderLayer(d_model=64, nhead=4, dim_feedforward=256, batch_first=True)
example = torch.randn(2, 10, 64)
sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
torch.export.save(torch.export.export(model, (example,), dynamic_shapes=(sizes,)), "model.pt2")
