"""The page formats in plain PyTorch. A benchmark times this code, and tests hold ropekit's bytes to it."""

from typing import Any

import torch
from torch import Tensor

from ropekit import PagedCache

E4M3 = torch.float8_e4m3fn
E2M1_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
# A page is a run of regions, each with a row of this many bytes for each token and head.
REGIONS = {"ds_mla": [656], "ds_v4": [576, 8], "ds_v41": [528], "indexer_fp8": [128, 4]}


def over(x: Tensor, number: float) -> Tensor:
    """On a GPU, `x / number` would multiply by a rounded reciprocal."""
    return x / x.new_full([], number)


def up_to_power_of_two(x: Tensor) -> Tensor:
    mantissa, exponent = torch.frexp(x)
    return torch.exp2(exponent - (mantissa == 0.5).float())


def e2m1_codes(x: Tensor) -> Tensor:
    """Counts the midpoints below each magnitude. A tie goes to the even code."""
    size, codes = x.abs(), 8 * x.signbit().byte()
    for midpoint in (0.25, 1.25, 2.5, 5):
        codes += size > midpoint
    for midpoint in (0.75, 1.75, 3.5):
        codes += size >= midpoint
    return codes


def e4m3_groups(
    x: Tensor, group: int, least_top: float = 1e-4, least_scale: float = 0
) -> tuple[Tensor, Tensor]:
    groups = x.float().unflatten(-1, (-1, group))
    top = groups.abs().amax(-1, keepdim=True).clamp(min=least_top)
    scales = up_to_power_of_two(over(top, 448).clamp(min=least_scale))
    return (groups / scales).to(E4M3).flatten(-2), scales.squeeze(-1)


def exponent_bytes(scales: Tensor) -> Tensor:
    return (torch.frexp(scales).exponent + 126).byte()


def nvfp4_groups(x: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
    groups = x.float().unflatten(-1, (-1, 16))
    scales = (over(groups.abs().amax(-1, keepdim=True), 6) / given).clamp(max=448).to(E4M3)
    divisors = scales.float() * given
    codes = e2m1_codes(torch.where(divisors == 0, 0, groups / divisors)).flatten(-2)
    return codes[..., 0::2] + 16 * codes[..., 1::2], scales.squeeze(-1)


def scaled(values: Tensor, scales: Tensor) -> Tensor:
    if scales.dtype == torch.uint8:
        scales = torch.where(scales == 255, torch.nan, torch.exp2(scales - 127.0))
    return (values.float().reshape(*scales.shape, -1) * scales.float()[..., None]).flatten(-2)


def nvfp4_values(codes: Tensor, scales: Tensor, given: Tensor) -> Tensor:
    halves = torch.stack([codes % 16, codes // 16], -1).flatten(-2)
    return scaled(given.new_tensor(E2M1_VALUES)[halves.long()], scales.view(E4M3).float() * given)


def joined(*parts: Tensor) -> Tensor:
    return torch.cat([part.contiguous().view(torch.uint8) for part in parts], -1)


class Pages:
    """A cache's raw memory. K and V are `[tokens, heads, channels]`, and no slot may be negative."""

    def __init__(
        self, name: str, blocks: int, block_size: int, heads: int, head_dim: int, device: torch.device | str
    ) -> None:
        self.name, self.block_size, self.heads, self.head_dim = name, block_size, heads, head_dim
        self.is_nvfp4 = name.startswith("nvfp4")
        self.widths = [head_dim // 2, head_dim // 16] * 2 if self.is_nvfp4 else REGIONS[name]
        self.bytes = torch.zeros(
            blocks, block_size * heads * sum(self.widths), dtype=torch.uint8, device=device
        )
        self.k_scale, self.v_scale = torch.ones(1, device=device), torch.ones(1, device=device)
        self.tail_dtype = torch.bfloat16

    def cache(self) -> PagedCache:
        options: dict[str, Any] = {"block_size": self.block_size}
        if self.name == "ds_mla":
            options["dtype"] = self.tail_dtype
        if self.is_nvfp4:
            options |= {"heads": self.heads, "head_dim": self.head_dim}
            options |= {"k_scale": self.k_scale, "v_scale": self.v_scale}
        return PagedCache.from_pages(self.bytes, self.name, **options)

    def write(self, k: Tensor, v: Tensor | None, slots: Tensor) -> None:
        for (region, index), rows in zip(self._places(slots), self._encode(k, v), strict=True):
            region[index] = rows.view(len(slots), *region.shape[len(index) :])

    def read(self, slots: Tensor) -> tuple[Tensor, Tensor | None]:
        return self._decode([region[index].flatten(2) for region, index in self._places(slots)])

    def _places(self, slots: Tensor) -> list[tuple[Tensor, tuple[Tensor, ...]]]:
        """Gives a view of each region, and the index of the slots' rows in it."""
        blocks, rows = slots // self.block_size, slots % self.block_size
        places: list[tuple[Tensor, tuple[Tensor, ...]]] = []
        start = 0
        for width in self.widths:
            region = self.bytes.narrow(1, start, self.heads * self.block_size * width)
            start += region.shape[1]
            if self.name == "nvfp4" and len(places) == 3:
                # Each four rows of V's scales are stored with the row as the last axis.
                region = region.view(len(region), self.heads, -1, 4, width // 4, 4).permute(0, 2, 5, 1, 3, 4)
                places.append((region, (blocks, rows // 4, rows % 4)))
            elif self.name.endswith("nhd"):
                places.append((region.view(len(region), -1, self.heads, width), (blocks, rows)))
            else:
                places.append(
                    (region.view(len(region), self.heads, -1, width).transpose(1, 2), (blocks, rows))
                )
        return places

    def _encode(self, k: Tensor, v: Tensor | None) -> list[Tensor]:
        match self.name:
            case "ds_mla":
                assert v is not None
                return [joined(*e4m3_groups(v, 128, least_top=0, least_scale=1e-4), k.to(self.tail_dtype))]
            case "ds_v4":
                codes, scales = e4m3_groups(k[..., :448], 64)
                return [
                    joined(codes, k[..., 448:].bfloat16()),
                    torch.constant_pad_nd(exponent_bytes(scales), (0, 1)),
                ]
            case "ds_v41":
                codes, scales = e4m3_groups(k, 32)
                return [joined(codes, exponent_bytes(scales))]
            case "indexer_fp8":
                return [part.view(torch.uint8) for part in e4m3_groups(k, 128)]
        assert v is not None
        return [
            part.view(torch.uint8) for part in nvfp4_groups(k, self.k_scale) + nvfp4_groups(v, self.v_scale)
        ]

    def _decode(self, rows: list[Tensor]) -> tuple[Tensor, Tensor | None]:
        match self.name:
            case "ds_mla":
                codes, scales, k = rows[0].tensor_split([512, 528], -1)
                return k.view(self.tail_dtype).float(), scaled(codes.view(E4M3), scales.view(torch.float32))
            case "ds_v4":
                codes, tail = rows[0].tensor_split([448], -1)
                return torch.cat(
                    [scaled(codes.view(E4M3), rows[1][..., :7]), tail.view(torch.bfloat16)], -1
                ), None
            case "ds_v41":
                codes, scales = rows[0].tensor_split([512], -1)
                return scaled(codes.view(E4M3), scales), None
            case "indexer_fp8":
                return scaled(rows[0].view(E4M3), rows[1].view(torch.float32)), None
        return nvfp4_values(rows[0], rows[1], self.k_scale), nvfp4_values(rows[2], rows[3], self.v_scale)
