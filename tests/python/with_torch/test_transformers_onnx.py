"""A patched model in ONNX Runtime."""

import pytest
import torch
from torch import nn

from exports import EXPORTERS_WARNINGS, with_older_onnx, with_onnx
from ropekit import Rope
from ropekit.transformers import patch
from tiny_transformers import CLOSE, tiny

pytestmark = pytest.mark.filterwarnings(*EXPORTERS_WARNINGS, "ignore:Exporting aten..index")


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, positions):
        mask = torch.ones_like(ids)
        return self.model(ids, attention_mask=mask, position_ids=positions, use_cache=False).logits


@pytest.mark.parametrize(
    ("export", "rope"), [(with_onnx, None), (with_older_onnx, Rope(24, pairing="split_half"))]
)
def test_a_patched_model_stays_exact_in_onnx(export, rope):
    model = Logits(patch(tiny("qwen3", num_hidden_layers=1), rope=rope))
    ids, positions = torch.randint(3, 60, (1, 8)), torch.arange(8)[None]
    (far,) = export(model, (ids, positions))(ids, positions + 2**30)
    torch.testing.assert_close(far, model(ids, positions), **CLOSE)


def test_a_patched_tower_stays_exact_in_onnx():
    module = next(x for x in patch(tiny("qwen2_vl").model.visual).modules() if "Rotary" in type(x).__name__)
    inputs = (torch.zeros(1), torch.randint(2**30, (5, 2)))
    torch.testing.assert_close(tuple(with_onnx(module, inputs)(*inputs)), module(*inputs), rtol=0, atol=1e-6)


def test_an_edit_since_the_patch_reaches_onnx():
    model = Logits(patch(tiny("qwen2", num_hidden_layers=1)))
    model.model.model.rotary_emb.inv_freq /= 3
    inputs = (torch.randint(3, 60, (1, 8)), torch.arange(8)[None])
    torch.testing.assert_close(with_onnx(model, inputs)(*inputs)[0], model(*inputs), **CLOSE)
