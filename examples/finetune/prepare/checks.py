"""Finds out by running a model which shortcuts hold for it, so that no list of families is needed."""

import torch
from forms import Probe, StatesForm
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel


class UnfitError(Exception):
    """A form would not compute what the model does."""


def is_close(one: Tensor, other: Tensor, tolerance: float = 1e-4) -> bool:
    return one.shape == other.shape and bool((one - other).abs().max() <= tolerance * other.abs().max())


@torch.no_grad()
def is_causal(model: PreTrainedModel, probe: Probe) -> bool:
    """Whether a position's logits are the same whatever follows it."""
    half = probe.input_ids.shape[1] // 2
    changed = probe.input_ids.clone()
    changed[:, half:] = changed[:, half:].roll(1, 0)
    model.eval()
    one, other = (model(input_ids=ids, use_cache=False).logits[:, :half] for ids in (probe.input_ids, changed))
    return is_close(one, other)


@torch.no_grad()
def depends_on_mode(model: PreTrainedModel, probe: Probe) -> bool:
    """Dropout shows in the generator even where it happens to drop nothing."""
    before = torch.get_rng_state()
    in_training = probe.given_to(model.train()).loss
    has_drawn = not torch.equal(before, torch.get_rng_state())
    return has_drawn or not torch.equal(in_training, probe.given_to(model.eval()).loss)


@torch.no_grad()
def check_plain_loss(model: PreTrainedModel, probe: Probe) -> None:
    output = probe.given_to(model.train())
    plain = cross_entropy(output.logits[:, :-1].flatten(0, 1), probe.labels[:, 1:].flatten())
    if not is_close(plain, output.loss, 1e-6):
        raise UnfitError("its loss is not just the cross-entropy of its logits")


@torch.no_grad()
def check_head(form: StatesForm, probe: Probe) -> None:
    """Also with far larger logits, because a soft cap leaves small ones as they are."""
    model = form.whole.eval()
    head = model.get_output_embeddings()
    if type(head) is not torch.nn.Linear:
        raise UnfitError("its head is no plain linear layer")
    ours = head(form.token_states(probe))
    for factor in (1, 4096):
        with head.register_forward_hook(lambda _module, _inputs, logits, factor=factor: logits * factor):
            own = probe.given_to(model).logits[probe.is_token]
        if not is_close(ours * factor, own):
            raise UnfitError("its logits are not a linear function of the states in this form")


def check_rows_stay_apart(form: StatesForm, probe: Probe) -> None:
    """A gradient shows even a faint leak from one row into the next, as through a convolution or a recurrence."""
    embedded: list[Tensor] = []
    embedding = form.whole.eval().get_input_embeddings()
    with embedding.register_forward_hook(lambda _module, _inputs, output: embedded.append(output)):
        states = form.token_states(probe)
    first_row = int(probe.is_token[0].sum())
    (slopes,) = torch.autograd.grad(states[first_row:].sin().sum(), embedded[0])
    if slopes.flatten(0, 1)[:first_row].any():
        raise UnfitError("one row would see another")


def check_states_form(form: StatesForm, probe: Probe) -> None:
    check_plain_loss(form.whole, probe)
    check_head(form, probe)
    check_rows_stay_apart(form, probe)
