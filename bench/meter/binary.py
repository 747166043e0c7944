"""Reads a program's sm_90 kernels: their resources from the ELF, and their code through nvdisasm."""

import re
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from .errors import MeterError

# Attributes in a cubin's .nv.info sections.
MAX_THREADS, STACK_SIZE, PARAMETER, REGISTER_COUNT = 0x05, 0x12, 0x17, 0x2F
RESERVED_SHARED = 1024  # The first bytes of every block's shared memory.


def tool(*command: str | Path, cwd: Path | None = None) -> str:
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    except FileNotFoundError:
        raise MeterError(f"{command[0]} is not on PATH; scripts/meter installs it") from None
    if done.returncode != 0:
        raise MeterError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout


@dataclass
class Instruction:
    text: str
    guard: str  # The predicate that a lane needs to execute it.
    opcode: str
    modifiers: list[str]
    operands: list[str]
    signals: int  # The scoreboard that its result releases; 7 is none.
    awaits: list[int]  # The scoreboards that it waits for.


@dataclass(frozen=True)
class Section:
    data: bytes = b""
    size: int = 0  # Shared memory has a size and no data.
    info: int = 0


def sections(elf: bytes) -> dict[str, Section]:
    table, count, index_of_names = struct.unpack_from("<Q12xHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ4xI", elf, table + 64 * i) for i in range(count)]
    names = headers[index_of_names][1]
    return {
        elf[names + name : elf.index(0, names + name)].decode(): Section(
            elf[start : start + size], size, info
        )
        for name, start, size, info in headers
    }


def attributes(section: Section) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each attribute's kind and words. Only those of the fourth form have words."""
    at = 0
    while at < len(section.data):
        form, kind, size = struct.unpack_from("<BBH", section.data, at)
        size = size if form == 4 else 0
        yield kind, struct.unpack_from(f"<{size // 4}I", section.data, at + 4)
        at += 4 + size


def disassemble(code: bytes, folder: Path) -> list[Instruction]:
    (file := folder / "kernel.bin").write_bytes(code)
    listing = tool("nvdisasm", "--binary", "SM90", "--no-dataflow", file)
    instructions = []
    for address, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", listing):
        words = text.replace(".reuse", "").replace(",", " ").split()
        guard = words.pop(0)[1:] if text[0] == "@" else "PT"
        opcode, *modifiers = words[0].split(".")
        # The listing leaves out the scoreboards, which are in the top 23 of an instruction's 128 bits.
        control = struct.unpack_from("<Q", code, int(address, 16) + 8)[0] >> 41
        awaits = [board for board in range(6) if control >> (11 + board) & 1]
        instructions.append(Instruction(text, guard, opcode, modifiers, words[1:], control >> 5 & 7, awaits))
    return instructions


class Kernel:
    def __init__(self, symbol: str, cubin: dict[str, Section], folder: Path) -> None:
        def section(name: str) -> Section:
            return cubin.get(name, Section())

        text = cubin[f".text.{symbol}"]
        index = text.info & 0xFFFFFF
        usage = {kind: words[1] for kind, words in attributes(section(".nv.info")) if words[:1] == (index,)}
        own = list(attributes(section(f".nv.info.{symbol}")))
        self.name = tool("c++filt", "--no-params", symbol).partition("<")[0].split("::")[-1].strip()
        self.registers, self.stack = usage[REGISTER_COUNT], usage.get(STACK_SIZE, 0)
        self.shared = max(section(f".nv.shared.{symbol}").size, RESERVED_SHARED)
        self.max_threads = next((w[0] * w[1] * w[2] for kind, w in own if kind == MAX_THREADS), 1024)
        # Each parameter's offset and size.
        self.parameter_spans = sorted((w[1] >> 16, w[2] >> 18) for kind, w in own if kind == PARAMETER)
        self.banks = {2: section(f".nv.constant2.{symbol}").data, 3: section(".nv.constant3").data}
        self.code = disassemble(text.data, folder)

    def blocks_per_sm(self, threads: int, dynamic_shared: int) -> int:
        """A quarter of an SM has 16,384 registers, given by the 256; shared bytes are given by the 128."""
        warps = min(64, 4 * (16384 // (ceil(self.registers / 8) * 256)))
        return min(32, warps // ceil(threads / 32), 228 * 8 // ceil((self.shared + dynamic_shared) / 128))


class Program:
    """An executable and its kernels. It unpacks them into `folder`, and reads each when it is first used."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self._folder = path.resolve(), folder
        if not path.is_file():
            raise MeterError(f"there is no driver at {path}; scripts/meter builds one")
        tool("cuobjdump", "--extract-elf", "all", self.path, cwd=folder)
        self._cubins = [sections(file.read_bytes()) for file in folder.glob("*.sm_90*.cubin")]
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, symbol: str) -> Kernel:
        if symbol not in self._kernels:
            cubin = next((cubin for cubin in self._cubins if f".text.{symbol}" in cubin), None)
            if cubin is None:
                raise MeterError(f"{self.path.name} has no sm_90 code for {symbol}")
            self._kernels[symbol] = Kernel(symbol, cubin, self._folder)
        return self._kernels[symbol]
