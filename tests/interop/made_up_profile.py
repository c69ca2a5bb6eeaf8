"""A profile for the report's tests, shaped like that of a small GPT. No figure here is a measurement."""

import json

STEPS = 400
PEAK, BANDWIDTH = 1e13, 1.7e12

# Name, module, calls and seconds a step, FLOP/s, bytes/s, shapes.
OPERATORS = [
    ("mm", "blocks.0.mlp.fc", 51, 0.5, 7.1e12, 1.5e11, ["[1024x128] [128x512]", "[512x1024] [1024x128]"]),
    ("_scaled_dot_product_flash_attention_for_cpu_backward", "blocks.0.attn", 4, 0.13, 2.9e12, 1e11, ["[8x4x128x32]"]),
    ("_scaled_dot_product_flash_attention_for_cpu", "blocks.0.attn", 4, 0.05, 3.4e12, 1.1e11, ["[8x4x128x32]"]),
    ("bmm", "head", 2, 0.002, 1e12, 9e11, ["[8x128x1] [8x1x128]"]),
    ("bernoulli_", "blocks.0.mlp.drop", 9, 0.07, 0, 6e10, ["[8x128x128]"]),
    ("gelu_backward", "blocks.0.mlp.act", 4, 0.04, 0, 6e11, ["[8x128x512] [8x128x512]"]),
    ("gelu", "blocks.0.mlp.act", 4, 0.025, 0, 6.4e11, ["[8x128x512]"]),
    ("native_layer_norm_backward", "blocks.0.norm", 9, 0.022, 0, 6e11, ["[8x128x128] [8x128x128] [128] [128]"]),
    ("native_layer_norm", "blocks.0.norm", 9, 0.015, 0, 6.2e11, ["[8x128x128] [128] [128]"]),
    ("add_", "blocks.0.mlp.fc", 24, 0.02, 0, 1.9e12, ["[8x128x512] [512]", "[8x128x384] [384]"]),
    ("sum", "blocks.0.mlp.fc", 17, 0.012, 0, 1.3e12, ["[8x128x512]"]),
    ("mul", "blocks.0.mlp.drop", 18, 0.013, 0, 1.5e12, ["[8x128x128] [8x128x128]"]),
    ("copy_", "blocks.0.attn", 12, 0.011, 0, 1.1e12, ["[8x128x4x32] [8x128x4x32]"]),
    ("_fused_adamw_", "(optimizer)", 1, 0.02, 0, 1.2e12, []),
    ("_log_softmax", "(model)", 1, 0.004, 0, 5e11, ["[1024x256]"]),
    ("embedding_dense_backward", "wte", 2, 0.003, 0, 4e11, ["[8x128x128] [8x128]"]),
    ("fill_", "", 30, 0.001, 0, 2e10, ["[128]"]),
]
WATERFALL = {
    "products_at_peak": 0.4096,
    "products_below_peak": 0.2724,
    "memory_bound_operators": 0.236,
    "optimizer": 0.02,
    "page_faults": 0.035,
    "framework": 0.027,
    "communication": 0,
    "data": 0.25,
}


def operator(name, module, calls, seconds, flop_rate, byte_rate, shapes):
    seconds *= STEPS
    allowed = max(flop_rate / PEAK, byte_rate / BANDWIDTH)
    figures = {"calls": calls * STEPS, "seconds": seconds, "flops": flop_rate * seconds, "bytes": byte_rate * seconds}
    lost = seconds * max(0, 1 - allowed)
    return {"name": f"aten::{name}", "module": module, "shapes": shapes, "seconds_lost": lost} | figures


def module(name, kind, seconds=0, flop_rate=0):
    depth = 0 if name == "(model)" else name.count(".") + 1
    times = {"forward_seconds": seconds * STEPS * 0.35, "backward_seconds": seconds * STEPS * 0.65}
    return {"name": name, "type": kind, "depth": depth, "flops": flop_rate * seconds * STEPS} | times


def modules(blocks):
    rows = [module("(model)", "Gpt", 0.01), module("wte", "Embedding", 0.006), module("blocks", "ModuleList")]
    for number in range(blocks):
        block = f"blocks.{number}"
        rows += [
            module(block, "Block", 0.004),
            module(f"{block}.norm", "LayerNorm", 0.009),
            module(f"{block}.attn", "Attention", 0.048, 2.9e12),
            module(f"{block}.attn.qkv", "Linear", 0.04, 6.6e12),
            module(f"{block}.mlp", "Mlp"),
            module(f"{block}.mlp.fc", "Linear", 0.05 if number == 2 else 0.044, 6.7e12),
            module(f"{block}.mlp.act", "GELU", 0.016),
            module(f"{block}.mlp.out", "Linear", 0.04, 7e12),
            module(f"{block}.mlp.drop", "Dropout", 0.02),
        ]
    return [*rows, module("head", "Linear", 0.02, 6e12)]


def memory():
    made = [("gelu", "mlp.act"), ("mm", "mlp.fc"), ("mm", "attn.qkv")]
    rows = [{"name": "optimizer state", "gib": 0.4}, {"name": "weights", "gib": 0.2}]
    for (name, owner), gib in zip(made, (0.125, 0.125, 0.1), strict=True):
        for owner_name in (f"blocks.{number}.{owner}" for number in range(4)):
            origin = {"operator": f"aten::{name}", "module": owner_name}
            rows.append({"name": f"aten::{name} in {owner_name}", "gib": gib} | origin)
    return rows


def profile(blocks=4):
    return {
        "waterfall": [{"name": name, "seconds": s * STEPS, "share": s / 1.25} for name, s in WATERFALL.items()],
        "operators": sorted((operator(*row) for row in OPERATORS), key=lambda row: -row["seconds_lost"]),
        "modules": modules(blocks),
        "memory_at_peak": memory(),
        "device_waits": [{"name": "aten::item", "module": "blocks.0.attn", "calls": 4}],
        "peaks": [{"name": "aten::mm", "fixed_gib": 0.6, "gib_per_sample": 0.175}],
    }


def add_to(folder, content, bandwidth=BANDWIDTH):
    """Puts `content` into the train_output.json of an eventful run."""
    file = folder / "train_output.json"
    output = json.loads(file.read_text())
    output["profile"] = content
    output["metrics"] |= {"profiled_steps": 12} | ({"memory_bandwidth": bandwidth} if bandwidth else {})
    file.write_text(json.dumps(output))
