"""Tiny models of well-known architectures for test_exported.py."""

# ruff: noqa: RUF012 (nothing changes a config)

import torch
from exported_case import Case
from torch import nn
from torch.export._patches import register_lstm_while_loop_decomposition
from torch.nn import functional

WORDS = 50
LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = LAYERS | {"vocab_size": WORDS, "num_key_value_heads": 1, "attention_dropout": 0.1, "use_cache": False}


def words(*size):
    return torch.randint(3, WORDS, size)


def padding_mask(batch, length):
    return (torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))).long()


class _Transformers(Case):
    """The class of transformers that `kind` names, with the loss that it computes itself."""

    eval_mode = "refused"
    needs = "transformers"

    def __init__(self):
        import transformers

        super().__init__()
        kind = getattr(transformers, self.kind)
        self.model = kind(kind.config_class(**self.config))

    def inputs(self, batch, length):
        return (
            {
                "input_ids": words(batch, length),
                "attention_mask": padding_mask(batch, length),
                "labels": words(batch, length),
            },
        )

    def forward(self, inputs):
        output = self.model(**inputs)
        return output.loss, output.logits


class Llama(_Transformers):
    kind = "LlamaForCausalLM"
    config = DECODER | {"tie_word_embeddings": True}
    eval_mode = "file"
    hooked = "model.model.layers.0.self_attn.q_proj"


class Bert(_Transformers):
    kind = "BertForMaskedLM"
    config = LAYERS | {"vocab_size": WORDS}


class Gpt2(_Transformers):
    kind = "GPT2LMHeadModel"
    config = {"vocab_size": WORDS, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 32, "use_cache": False}


class Mixtral(_Transformers):
    kind = "MixtralForCausalLM"
    config = DECODER | {"num_local_experts": 4, "router_jitter_noise": 0.1}


class Mamba(_Transformers):
    """It has no dropout, and its loop fixes the length."""

    kind = "MambaForCausalLM"
    config = {"vocab_size": WORDS, "hidden_size": 8, "state_size": 2, "num_hidden_layers": 1, "use_cache": False}
    config |= {"use_associative_scan": False}  # That would fix the batch size too.
    eval_mode = "same"

    def inputs(self, batch, length):
        return super().inputs(batch, 6)


class T5(_Transformers):
    kind = "T5ForConditionalGeneration"
    config = {"vocab_size": WORDS, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config |= {"decoder_start_token_id": 0, "use_cache": False}


class Vit(_Transformers):
    kind = "ViTForImageClassification"
    config = LAYERS | {"image_size": 8, "patch_size": 4, "hidden_dropout_prob": 0.1, "num_labels": WORDS}

    def inputs(self, batch, length):
        return ({"pixel_values": torch.randn(batch, 3, 8, 8), "labels": words(batch)},)


class Whisper(_Transformers):
    kind = "WhisperForConditionalGeneration"
    config = {"vocab_size": WORDS, "d_model": 16, "num_mel_bins": 4, "max_source_positions": 6, "dropout": 0.1}
    config |= {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 24, "use_cache": False}
    config |= {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 24}
    config |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}

    def __init__(self):
        super().__init__()
        # These two draw a number to skip a layer by, which does not export. Their layers stay in training mode.
        self.model.model.encoder.training = False
        self.model.model.decoder.training = False

    def inputs(self, batch, length):
        return ({"input_features": torch.randn(batch, 4, 12), "labels": words(batch, length)},)


def convolution(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class ResNet(Case):
    eval_mode = "file"

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 4), nn.ReLU(inplace=True), nn.MaxPool2d(3, 1, 1))
        self.block = nn.Sequential(convolution(4, 8, 2), nn.ReLU(inplace=True), convolution(8, 8))
        self.shortcut = convolution(4, 8, 2)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(8, WORDS))

    def inputs(self, batch, length):
        return torch.randn(batch, 3, length, length), words(batch)

    def forward(self, images, labels):
        stem = self.stem(images)
        hidden = self.block(stem)
        hidden += self.shortcut(stem)
        return functional.cross_entropy(self.head(hidden.relu()), labels, label_smoothing=0.1)


class UNet(Case):
    eval_mode = "refused"

    def __init__(self):
        super().__init__()
        self.enter = nn.Sequential(nn.Conv2d(1, 4, 3, padding="same"), nn.GroupNorm(2, 4), nn.SiLU())
        self.down = nn.Sequential(nn.Conv2d(4, 4, 4, 2, 1), nn.InstanceNorm2d(4), nn.Dropout2d(0.2))
        self.up = nn.ConvTranspose2d(4, 4, 2, 2)
        self.leave = nn.Conv2d(12, 1, 3, padding=1, padding_mode="reflect")

    def inputs(self, batch, length):
        return torch.randn(batch, 1, length, 8), torch.rand(batch, 1, length, 8)

    def forward(self, images, masks):
        top = self.enter(images)
        bottom = self.down(top)
        stretched = functional.interpolate(bottom, size=top.shape[2:], mode="bilinear")
        logits = self.leave(torch.cat([top, self.up(bottom), stretched], 1))
        return functional.binary_cross_entropy_with_logits(logits, masks)


class _Text(Case):
    eval_mode = "refused"

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 8, padding_idx=3)
        self.head = nn.Linear(8, WORDS)

    def inputs(self, batch, length):
        return words(batch, length), words(batch, length)

    def loss(self, hidden, labels):
        return functional.cross_entropy(self.head(hidden).flatten(0, 1), labels.flatten())


class Lstm(_Text):
    while_exporting = staticmethod(register_lstm_while_loop_decomposition)  # Without it, the length is fixed.

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 4, num_layers=2, dropout=0.2, bidirectional=True, batch_first=True)

    def forward(self, tokens, labels):
        hidden, state = self.lstm(self.embedding(tokens))
        return self.loss(hidden, labels), state


class Transformer(_Text):
    def __init__(self):
        super().__init__()
        self.transformer = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)

    def forward(self, tokens, labels):
        mask = nn.Transformer.generate_square_subsequent_mask(labels.shape[1])
        hidden = self.transformer(self.embedding(tokens), self.embedding(labels), tgt_mask=mask, tgt_is_causal=True)
        return self.loss(hidden, labels)


class RoutedExperts(_Text):
    """Each expert gets only its own tokens, so its batch size depends on the data."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(8, 3)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Dropout(0.1)) for _ in range(3))

    def forward(self, tokens, labels):
        hidden = self.embedding(tokens).flatten(0, 1)
        weights, chosen = self.router(hidden).softmax(-1).topk(2)
        mixed = torch.zeros_like(hidden)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            mixed.index_add_(0, rows, expert(hidden[rows]) * weights[rows, ranks, None])
        return self.loss(mixed.view(*tokens.shape, 8), labels)


class GraphNetwork(Case):
    eval_mode = "refused"

    def __init__(self):
        super().__init__()
        self.message = nn.Sequential(nn.Linear(16, 8), nn.PReLU(), nn.AlphaDropout(0.1))
        self.update = nn.GRUCell(8, 8)

    def inputs(self, batch, length):
        return torch.randn(length, 8), torch.randint(length, (2, batch * length))

    def forward(self, nodes, edges):
        source, target = edges
        messages = self.message(torch.cat([nodes[source], nodes.index_select(0, target)], -1))
        received = torch.zeros_like(nodes).scatter_reduce(0, target[:, None].expand(-1, 8), messages, "amax")
        return functional.huber_loss(self.update(received, nodes), nodes.flip(1))
