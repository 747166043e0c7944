import torch

from ropekit import Rope


def test_every_element_of_a_tensor_of_more_than_2_to_the_31(device):
    """It takes 4 GiB. All heads start alike, so each must end as a small call's one head does."""
    rope, tokens, heads = Rope(128, pairing="split_half", theta=5e5), 2**18 + 5, 64
    head = torch.randn(tokens, 1, 128, device=device).bfloat16()
    q = head.repeat(1, heads, 1)
    assert q.numel() > 2**31

    rope.apply_(q, None, 7, threads=2)
    rope.apply_(head, None, 7)
    assert torch.equal(q.view(torch.int64), head.view(torch.int64).expand(-1, heads, -1))
