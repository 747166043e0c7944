"""Runs a batch of blocks.

Each value is an array of [warps, 32], so one step serves every warp that has reached an instruction. Operands
are text, as nvdisasm prints them: `R4`, `-UR5`, `|R2|`, `!P0`, `0x10`, `c[0x0][0x210]` or `[R2.64+0x8]`.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from .binary import RESERVED_SHARED, Instruction, Kernel
from .errors import MeterError, TrapError
from .floats import FORMATS, Array, decode, encode
from .tally import Tally

MASK = 0xFFFFFFFF
PARAMETERS_AT = 0x210  # In constant bank 0.
GLOBAL_BASE = 0x2000 << 32
WINDOWS = {"constant": 0x7F00 << 32, "shared": 0x7F01 << 32, "local": 0x7F02 << 32}  # In generic addresses.
RUNNING, AT_WARP_SYNC, AT_BARRIER, EXITED = range(4)
MAX_STEPS = 500_000

Handler = Callable[..., object]
OPCODES: dict[str, tuple[Handler, set[str]]] = {}


def opcode(names: str, modifiers: str = "") -> Callable[[Handler], Handler]:
    """Registers `handler(machine, *operands)`. A modifier that is not listed is refused, not ignored."""

    def register(handler: Handler) -> Handler:
        OPCODES.update(dict.fromkeys(names.split(), (handler, set(modifiers.split()))))
        return handler

    return register


@dataclass
class Launch:
    kernel: Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_shared: int
    parameters: bytes
    memory: Array  # Global memory's bytes, from GLOBAL_BASE.
    allocations: Array  # Rows of start, end, and whether its bytes count as moved.
    read: Array  # A mark for each byte of `memory`, as is `written`.
    written: Array


class Machine:
    def __init__(self, launch: Launch, blocks: Array) -> None:
        self.launch, kernel = launch, launch.kernel
        self.warps_per_block = ceil(prod(launch.block) / 32)
        self.index = np.arange(len(blocks) * self.warps_per_block * 32, dtype=np.uint64).reshape(-1, 32)
        self.block, thread = np.divmod(self.index, self.warps_per_block * 32)
        self.lane, self.zero, self.true = thread % 32, thread * 0, thread >= 0
        self.pc = np.zeros(thread.shape, np.int32)
        self.state = np.where(thread < prod(launch.block), RUNNING, EXITED).astype(np.int8)
        self.on = self.true  # The lanes that execute the present instruction.
        self.tally = Tally(len(thread))

        self.registers: dict[str, Array] = {"PT": self.true, "UPT": self.true, "SR_LANEID": self.lane}
        self.registers |= {"SR_CgaCtaId": self.zero, "SR_SWINHI": self.zero + (WINDOWS["shared"] >> 32)}
        self.registers |= {"SR_LTMASK": (1 << self.lane) - 1, "SRZ": self.zero}
        for name, flat, shape in (("TID", thread, launch.block), ("CTAID", blocks[self.block], launch.grid)):
            for i, axis in enumerate("XYZ"):
                self.registers[f"SR_{name}.{axis}"] = flat.astype(np.uint64) // prod(shape[:i]) % shape[i]
        # What the driver puts in constant bank 0, at the places where compiled code reads it.
        header = struct.pack("<6I2Q", *launch.block, *launch.grid, WINDOWS["shared"], WINDOWS["local"])
        header += struct.pack("<2I", kernel.stack, launch.dynamic_shared)
        header = header.ljust(0x198, b"\0") + struct.pack("<Q", WINDOWS["constant"] + PARAMETERS_AT)
        self.banks = kernel.banks | {0: header.ljust(PARAMETERS_AT, b"\0") + launch.parameters}
        self.sizes = {"shared": kernel.shared + launch.dynamic_shared, "local": kernel.stack}
        self.private = {  # Filled with NaN, so that a read before the write shows.
            space: np.full((count, ceil(self.sizes[space] / 16) * 16), 255, np.uint8)
            for space, count in (("shared", len(blocks)), ("local", thread.size))
        }

    def run(self) -> Tally:
        """The lanes at the lowest address go first, so those that a branch has parted meet again after it."""
        for _ in range(MAX_STEPS):
            running = self.state == RUNNING
            if running.any():
                pc = int(self.pc.min(where=running, initial=MASK >> 1))
                self.step(self.launch.kernel.code[pc // 16], running & (self.pc == pc))
            elif (nearest := self.state.min()) == EXITED:
                return self.tally
            else:  # All wait. A warp's own waits end first, since its other lanes have left.
                self.state[self.state == nearest] = RUNNING
                if nearest == AT_BARRIER:
                    self.tally.barrier(self.warps_per_block)
        raise MeterError(f"{self.launch.kernel.name} has not ended after {MAX_STEPS} steps")

    def step(self, instruction: Instruction, active: Array) -> None:
        self.instruction, self.name, self.modifiers = instruction, instruction.opcode, instruction.modifiers
        self.tally.issue(instruction, np.asarray(active.any(axis=1)))
        self.on = active & self.predicate(instruction.guard)
        self.pc += active * np.int32(16)
        if not self.on.any():
            return
        self.tally.executed.add(".".join([self.name, *self.modifiers]))
        if self.name not in OPCODES:  # An opcode of the uniform datapath is its namesake with a U in front.
            self.name = self.name.removeprefix("U")
        try:
            handler, known = OPCODES.get(self.name, (None, set()))
            if handler is None or not known.issuperset(self.modifiers):
                unknown = [instruction.opcode, *(word for word in self.modifiers if word not in known)]
                raise MeterError(f"unknown opcode {'.'.join(unknown)}; add it to bench/meter/opcodes")
            handler(self, *instruction.operands)
        except (MeterError, LookupError, TypeError, ValueError) as error:
            where = f"{self.launch.kernel.name}+{self.pc[active][0] - 16:#x}"
            kind = TrapError if isinstance(error, TrapError) else MeterError
            raise kind(f"{where} `{instruction.text}`: {error}") from error

    def warps(self) -> Array:
        """The warps in which a lane executes the present instruction."""
        return np.asarray(self.on.any(axis=1))

    def modifier(self, choices: str, default: str = "") -> str:
        """The one of `choices`, which spaces part, that the present instruction has."""
        return next((word for word in self.modifiers if word in choices.split()), default)

    def predicate(self, operand: str) -> Array:
        if operand[0] == "!":
            return ~self.predicate(operand[1:])
        return self.s32(operand) < 0 if operand.endswith(".SIGN") else self.registers.get(operand, ~self.true)

    def u32(self, operand: str) -> Array:
        if operand[0] in "-~":
            return ((self.u32(operand[1:]) ^ MASK) + (operand[0] == "-")) & MASK
        if operand[0] == "c":
            return self.load("constant", operand, 4)[0]
        if operand[0] in "RU":
            return self.registers.get(operand.partition(".")[0], self.zero)
        return np.full_like(self.zero, int(operand, 16))

    def part(self, operand: str) -> Array:
        """Brings the byte of R0.B2, or the half of R0.H1, to the bottom."""
        part = operand.partition(".")[2] or "B0"
        return self.u32(operand) >> int(part[1]) * {"B": 8, "H": 16}[part[0]]

    def s32(self, operand: str) -> Array:
        return self.u32(operand).astype(np.int32).astype(np.int64)

    def u64(self, operand: str) -> Array:
        if operand[0] in "-~":
            return -self.u64(operand[1:]) if operand[0] == "-" else ~self.u64(operand[1:])
        if operand[0] == "0":
            return np.full_like(self.zero, int(operand, 16))
        registers = map(self.u32, consecutive(operand, 2))
        low, high = self.load("constant", operand, 8) if operand[0] == "c" else registers
        return np.asarray(low | high << 32)

    def real(self, operand: str, kind: str = "F32", half: int = 0) -> Array:
        """A float of this format. `half` picks one of the two 16-bit values in a register."""
        if operand[0] in "-|":
            value = self.real(operand[1:] if operand[0] == "-" else operand.replace("|", ""), kind, half)
            return -value if operand[0] == "-" else abs(value)
        if operand[0] not in "RUc":
            return decode(encode(self.zero + float(operand.replace("QNAN", "nan")), kind), kind)
        half = int(operand.partition(".H")[2][:1] or half)  # R0.H1_H1 gives its high half to both.
        bits = self.u64(operand) if kind == "F64" else self.u32(operand) >> 16 * half
        return self.flushed(decode(bits, kind), kind)

    def flushed(self, value: Array, kind: str) -> Array:
        return value * ~(abs(value) < 2.0 ** FORMATS[kind][2]) if "FTZ" in self.modifiers else value

    def set(self, target: str, value: Array) -> None:
        """Sets a register or a predicate. A uniform one is held in every lane of its warp."""
        if target[-1] not in "ZT":
            on = self.warps()[:, None] if target[0] == "U" else self.on
            value = value.astype(bool) if "P" in target else value.astype(np.uint64) & MASK
            old = self.predicate(target) if "P" in target else self.u32(target)
            whole = value.shape == old.shape and on.all()
            self.registers[target] = value if whole else np.where(on, value, old)

    def set64(self, target: str, value: Array) -> None:
        for register, word in zip(consecutive(target, 2), (value, value >> 32), strict=True):
            self.set(register, word)

    def set_real(self, target: str, value: Array, kind: str = "F32") -> None:
        value = np.clip(np.nan_to_num(value), 0, 1) if "SAT" in self.modifiers else self.flushed(value, kind)
        bits = encode(value, kind, self.modifier("RZ RM RP", "RN"))
        (self.set64 if kind == "F64" else self.set)(target, bits)

    def locate(self, space: str, operand: str, size: int, storing: bool) -> tuple[Array, Array]:
        """Checks and counts an access. Gives memory as rows of `size` bytes, and each lane's row."""
        terms = operand[operand.rindex("[") + 1 : -1].split("+")
        wide = space in ("global", "generic")
        address = sum(self.u64(t) if wide and not t.endswith(".U32") else self.u32(t) for t in terms)
        address = np.asarray(address if wide else address & MASK)[self.on]
        if space == "generic":
            space = next((name for name, base in WINDOWS.items() if address[0] >> 32 == base >> 32), "global")
            address = address - WINDOWS.get(space, 0)
        moved, at = np.zeros_like(self.on), address
        if space == "global":
            data, at, spans = self.launch.memory, address - GLOBAL_BASE, self.launch.allocations
            start, end, moved[self.on] = spans[spans[1:, 0].searchsorted(at, "right")].T
        elif space == "constant":
            bank = self.banks[0 if wide else int(operand[2:5], 16)]
            data, start, end = np.frombuffer(bank + bytes(-len(bank) % 16), np.uint8), 0, len(bank) + 3
        else:
            data, start, end = self.private[space], RESERVED_SHARED * (space == "shared"), self.sizes[space]
        outside = (at < start) | (at >= end) | (at + size > end)
        for wrong, fault in ((at % size != 0, "misaligned"), (outside, "out-of-allocation")):
            if wrong.any():
                raise MeterError(f"{fault} {space} access of {size} bytes at {address[wrong][0]:#x}")
        if space in self.private:
            at = at + (self.block if space == "shared" else self.index)[self.on] * data.shape[1]
        elif wide and storing:
            self.tally.store(self.warps())
        elif wide:
            self.tally.load(self.warps(), self.instruction.signals, moved.sum(axis=1) * size)
        if space == "global":
            (self.launch.written if storing else self.launch.read).reshape(-1, size)[at // size] = True
        return data.reshape(-1).view(f"u{min(size, 4)}").reshape(-1, ceil(size / 4)), at // size

    def load(self, space: str, operand: str, size: int) -> list[Array]:
        """Gives an array for each 32-bit word of the access."""
        data, rows = self.locate(space, operand, size, storing=False)
        words = np.zeros((data.shape[1], *self.on.shape), np.uint64)
        for word, values in zip(words, data.take(rows.astype(int), axis=0).T, strict=True):
            word[self.on] = values
        return list(words)

    def store(self, space: str, operand: str, size: int, words: list[Array]) -> None:
        data, rows = self.locate(space, operand, size, storing=True)
        data[rows] = np.stack([word[self.on] for word in words], axis=1)


def consecutive(operand: str, count: int) -> list[str]:
    """The registers of a wide operand: R4 and R5 for R4, and the zero register each time for RZ."""
    prefix, _, number = operand.partition(".")[0].partition("R")
    return [f"{prefix}R{int(number) + i}" if number.isdigit() else operand for i in range(count)]
