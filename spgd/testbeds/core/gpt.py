"""A GPT-style decoder: pre-norm blocks without biases, and the embedding as output layer."""

import math
from contextlib import nullcontext

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

INIT_STD = 0.02


class GPT(nn.Module):
    """From tokens, [text, position], to the logits of each one's successor."""

    def __init__(self, vocabulary: int, context: int, layers: int, heads: int, width: int) -> None:
        super().__init__()
        # The embeddings come first and last, where Muon and its kin expect what they should skip.
        self.tokens = nn.Embedding(vocabulary, width)
        self.blocks = nn.Sequential(*(Block(heads, width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width, bias=False)
        self.positions = nn.Embedding(context, width)
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                # What the blocks add to the residual stream should not grow with their number.
                shrink = math.sqrt(2 * layers) if name.endswith("_out.weight") else 1
                nn.init.normal_(weight, std=INIT_STD / shrink)

    def forward(self, tokens: Tensor) -> Tensor:
        stream = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        # On a GPU, the fused kernels' gradients differ from run to run.
        with sdpa_kernel(SDPBackend.MATH) if tokens.is_cuda else nullcontext():
            stream = self.blocks(stream)
        return functional.linear(self.norm(stream), self.tokens.weight)


class Block(nn.Module):
    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.attention_in = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.mlp_in = nn.Linear(width, 4 * width, bias=False)
        self.mlp_out = nn.Linear(4 * width, width, bias=False)

    def forward(self, stream: Tensor) -> Tensor:
        projected = self.attention_in(self.attention_norm(stream)).unflatten(2, (3, self.heads, -1))
        queries, keys, values = (each.transpose(1, 2) for each in projected.unbind(2))
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        stream = stream + self.attention_out(attended.transpose(1, 2).flatten(2))
        return stream + self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(stream))))
