"""torch's caches of compiled code serve a graph only to the version of ropekit that traced it."""

import torch
import torch._functorch.config
import torch._inductor.config
from torch._dynamo.utils import counters

from ropekit import Rope, _core

ROPE = Rope(8, pairing="split_half")


def test_another_version_compiles_again(tmp_path, monkeypatch):
    def hits_the_cache():
        torch.compiler.reset()
        counters.clear()
        # A user's own tag replaces whatever was there.
        with torch.compiler.config.patch(cache_key_tag=f"mine in {tmp_path}"):
            torch.compile(lambda x: ROPE.apply(x, None, 3)[0], fullgraph=True)(torch.ones(2, 8))
        return counters["aot_autograd"]["autograd_cache_hit"] + counters["inductor"]["fxgraph_cache_hit"] > 0

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with (
        torch._inductor.config.patch(fx_graph_cache=True),
        torch._functorch.config.patch(enable_autograd_cache=True),
    ):
        assert [hits_the_cache(), hits_the_cache()] == [False, True]
        monkeypatch.setattr(_core, "version", "99.0.0")
        assert not hits_the_cache()
