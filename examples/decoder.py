"""Builds a small decoder with the graph builder, and writes it as a problem file.

python examples/decoder.py decoder.json
fuseplan solve decoder.json schedule.json
fuseplan explain decoder.json schedule.json
"""

import json
import sys
from pathlib import Path

import fuseplan as fp
from fuseplan import blocks


def decoder(tokens: int = 256, features: int = 512, depth: int = 2) -> fp.Graph:
    builder = fp.GraphBuilder("medium")
    x = builder.input(tokens, features, name="embeddings")
    mask = builder.input(tokens, tokens, name="causal_mask")
    for index in range(depth):
        with builder.layer(f"block{index}"):
            x = blocks.transformer_layer(
                builder, x, heads=4, hidden=3 * features, mask=mask, gated=True, bias=False
            )
    with builder.layer("head"):
        blocks.linear(builder, blocks.layer_norm(builder, x), 8192, bias=False, name="logits")
    return builder.build()


if __name__ == "__main__":
    out = Path(sys.argv[1] if len(sys.argv) > 1 else "decoder.json")
    graph = decoder()
    out.write_text(json.dumps(graph.to_json()), encoding="utf-8")
    print(f"wrote {graph.op_count} ops to {out}")
