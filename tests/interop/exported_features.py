"""Small models for test_exported.py, each with one thing that a graph from torch.export can hold."""

import torch
from exported_case import Case
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim


class _Small(Case):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.second = nn.Linear(8, 8)

    def loss(self, hidden):
        return (self.second(hidden) - 1).square().mean()


class ComputedSizes(_Small):
    def forward(self, x):
        batch, length, _ = x.shape
        pairs = self.first(x).reshape(batch * length // 2, 2, 8)[: max(batch, length - 7)]
        ramp = torch.arange(length - 1) / (length**0.5 + length % 3)
        return self.loss(pairs * (batch / length)) + (x[:, 1:, 0] * ramp).mean() + -batch * 0.01


class DerivedSizes(_Small):
    batch, length = Dim("batch", max=9), Dim("length", max=40)
    dynamic_shapes = ({0: batch, 1: length + 1}, {0: batch, 1: length}, {0: 2 * batch})

    def inputs(self, batch, length):
        return torch.randn(batch, length + 1, 8), torch.randn(batch, length, 8), torch.randn(2 * batch)

    def forward(self, longer, x, doubled):
        return self.loss(self.first(longer)[:, 1:] * x + doubled[::2, None, None])


class NestedInputsAndOutputs(_Small):
    def inputs(self, batch, length):
        return {"z": torch.randn(batch, length, 8), "a": [torch.randn(length, 1), torch.randn(())]}, 3, None, "sum"

    def keyword_inputs(self, batch, length):
        return {"shift": torch.randn(8), "scale": 0.5, "mask": torch.rand(batch, length, 1) > 0.3}

    def forward(self, parts, power, nothing, how, *, mask, scale, shift):
        hidden = self.first(parts["z"] * parts["a"][0] + parts["a"][1]).tanh() ** power * mask * scale + shift
        best = hidden.max(-1)
        summary = getattr(hidden, how)(1)
        numbers = (hidden.shape[0] * 2, 7, 2.5, True)
        return {
            "loss": self.loss(hidden),
            "none": nothing,
            "best": [best.indices, summary, summary],
            "n": numbers,
            "in": shift,
        }


class SizeAsAnInput(_Small):
    def inputs(self, batch, length):
        return torch.randn(batch, length, 8), batch + 1

    def forward(self, x, count):
        return self.loss(self.first(x)[:, :count] / count)


class TiedAndFrozen(_Small):
    def __init__(self):
        super().__init__()
        self.second.weight = self.first.weight
        self.again = self.first
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.loss(self.again(self.frozen(self.first(x)).tanh()))


class ChangingBuffers(_Small):
    eval_mode = "file"

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.dropout = nn.Dropout(0.25)
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("assigned", torch.zeros(8))
        self.register_buffer("average", torch.zeros(8), persistent=False)

    def forward(self, x):
        hidden = self.dropout(self.norm(self.first(x).flatten(0, 1)))
        self.calls += 1
        self.assigned = self.assigned * 0.5 + x.mean((0, 1))
        if self.training:
            self.average.lerp_(hidden.detach().mean(0), 0.1)
        return self.loss(hidden + self.average + self.assigned) + 1 / self.calls


class ChangingBuffersDecomposed(ChangingBuffers):
    decomposed = True


class ChangedInput(_Small):
    def forward(self, x):
        x.mul_(0.5)
        x[:, 0] = 1
        return self.loss(self.first(x).relu_())


class ChangedInputDecomposed(ChangedInput):
    decomposed = True


class Constants(_Small):
    def __init__(self):
        super().__init__()
        self.table = torch.randn(4, 16)[1:, ::2].t()
        self.empty = torch.zeros(0, 8)

    def forward(self, x):
        hidden = torch.cat([self.first(x).flatten(0, 1), self.empty]) * self.table[:, 1] + torch.tensor(0.25)
        hidden = hidden.masked_fill(torch.tensor([True, False] * 4), float("-inf")).softmax(-1)
        missing = torch.full((8,), float("nan")).nan_to_num(0.5)
        return self.loss(hidden.clamp(max=float("inf"))[:, [7, 6, 5, 4, 3, 2, 1, 1]] + missing)


class NoGradRegion(_Small):
    def forward(self, x):
        with torch.no_grad():
            target = self.second(x)
            scale = self.first(x).std()
        return self.loss(self.first(x) * scale + target)


class NoGradRegionDecomposed(NoGradRegion):
    decomposed = True


class NoGradRegionStrict(NoGradRegion):
    strict = True


class StraightThroughDecomposed(_Small):
    decomposed = True

    def forward(self, x):
        hidden = self.first(x)[...]
        return self.loss(hidden + (hidden.round() - hidden).detach())


class AssignedSliceDecomposed(_Small):
    decomposed = True

    def forward(self, x):
        hidden = self.first(x).clone()
        hidden[..., :2] = self.second(x)[..., 4:6]
        return self.loss(hidden)


class CholeskyDecomposed(_Small):
    """The check of its result becomes an operator with effects."""

    decomposed = True

    def forward(self, x):
        return self.loss(x @ torch.linalg.cholesky(self.first.weight @ self.first.weight.T + torch.eye(8)))


class Vmap(_Small):
    needs = "a later torch than 2.11"

    def forward(self, x):
        per_row = torch.vmap(lambda row, other: (row * other).softmax(0))
        hidden = torch.vmap(per_row, in_dims=(0, 1))(self.first(x), x.transpose(0, 1))
        return self.loss(hidden), hidden


class AutocastRegion(_Small):
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = self.first(x)
            with torch.autocast("cpu", enabled=False):
                full = self.first(x)
        return self.loss(low + full), low, full


class Cond(_Small):
    def forward(self, x):
        by_value = torch.cond(x.sum() > 0, lambda x: self.first(x).sin(), lambda x: self.second(x).cos(), (x,))
        by_size = torch.cond(x.shape[0] > 3, lambda x: (x * 2, x + 1), lambda x: (x * 3, x - 1), (by_value,))
        return self.loss(by_size[0] * by_size[1] / 6)


class CondDecomposed(Cond):
    decomposed = True


class WhileLoop(_Small):
    def forward(self, x):
        def body(count, hidden):
            return count + 1, self.first(hidden).tanh()

        rounds = (x[0, 0] > 0).sum().clamp(min=1)
        count, hidden = while_loop(lambda count, _: count < rounds, body, (torch.tensor(0), self.second(x)))
        return self.loss(hidden), count


class Map(_Small):
    def forward(self, x):
        return self.loss(map_rows(lambda row, bias: (row + bias).softmax(0), self.first(x), self.second.bias))


class Scan(_Small):
    def forward(self, x):
        def combine(state, column):
            state = (state * 0.5 + column).tanh()
            return state, state * 2

        last, each = scan(combine, torch.zeros(x.shape[0], 8), self.first(x).transpose(0, 1), reverse=True)
        return self.loss(each) + last.square().mean(), each


class SizesFromData(_Small):
    def forward(self, x):
        chosen = self.first(x)[x[..., 0] > 0]
        count = (x[0, :, 1] > 0).sum().item()
        torch._check(count >= 0)
        torch._check(count <= x.shape[1])
        scale = x.abs().max().item()
        total = self.second(chosen).square().sum() / 400 + self.first(x).narrow(1, 0, count).sum() / (scale * 100)
        return total, x[..., 2].gt(1).nonzero(), count, scale


class SizesFromDataDecomposed(SizesFromData):
    decomposed = True


class DropoutAlone(_Small):
    eval_mode = "refused"

    def forward(self, x):
        return self.loss(nn.functional.dropout(self.first(x), 0.5, self.training))


class DropoutAloneDecomposed(DropoutAlone):
    decomposed = True


class HookOnALayerCalledTwice(_Small):
    hooked = "first"

    def forward(self, x):
        return self.loss(self.first(self.first(x).relu()))


class HookOnABlock(_Small):
    hooked = "blocks.1"
    eval_mode = "file"

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1), nn.GELU()) for _ in range(3))

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return self.loss(x)
