"""Reads compiled GPU kernels, with the tools that come with Triton."""

import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import triton

TENSOR_CORE = re.compile(r"\b(?:HMMA|HGMMA|UTC\w*MMA)\b")

_INSTRUCTION = re.compile(r"^\s*/\*([0-9a-f]+)\*/\s*(.*;)", re.MULTILINE)
_INSTRUCTION_BYTES = 16
_JUMP_TO_ADDRESS = re.compile(r"(.*\bBRA\b.*)0x([0-9a-f]+) ?;")
_ELF_SECTION_TABLE = struct.Struct("<40xQ10xHHH")  # its offset, the bytes of an entry, their count, and that of names
_ELF_SECTION = struct.Struct("<I20xQQ")  # the offset of its name, its own offset, and its bytes


class Kernel(NamedTuple):
    name: str
    lines: list[str]  # each is an instruction or a label


def _run(tool, *arguments, **options):
    return subprocess.check_output([tool.path, *arguments], text=True, stderr=subprocess.PIPE, **options)


def extract_cubins(library: Path, folder: Path):
    """Writes the cubins of a shared library into the folder. Returns their paths by architecture, such as 90."""
    _run(triton.knobs.nvidia.cuobjdump, "-xelf", "all", library, cwd=folder)
    return {int(re.search(r"\.sm_(\d+)", path.name)[1]): path for path in folder.glob("*.cubin")}


def spilled_bytes(cubin: bytes):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        usage = _run(triton.knobs.nvidia.cuobjdump, "-res-usage", file.name)
    return sum(map(int, re.findall(r"STACK:(\d+)", usage)))


def _code_sections(cubin: bytes):
    """Yields the name and the code of each kernel in an ELF file."""
    table, entry_bytes, count, names_index = _ELF_SECTION_TABLE.unpack_from(cubin)
    sections = [_ELF_SECTION.unpack_from(cubin, table + index * entry_bytes) for index in range(count)]
    _, names_start, _ = sections[names_index]
    for name_offset, start, size in sections:
        name_start = names_start + name_offset
        name = cubin[name_start : cubin.index(0, name_start)].decode()
        if name.startswith(".text."):
            yield name.removeprefix(".text."), cubin[start : start + size]


def _with_labels(instructions):
    """Takes pairs of an address and an instruction. Returns lines, in which each jump goes to a label."""
    jumps = {address: _JUMP_TO_ADDRESS.fullmatch(text) for address, text in instructions}
    targets = {int(jump[2], 16) for jump in jumps.values() if jump}
    lines = []
    for address, text in instructions:
        if int(address, 16) in targets:
            lines.append(f".L_{int(address, 16):x}")
        jump = jumps[address]
        lines.append(f"{jump[1]}`(.L_{jump[2]}) ;" if jump else text)
    return lines


def disassemble(cubins: list[bytes], architecture: int):
    """Returns the kernels of all the cubins, in order. They go through nvdisasm together, as it is slow to start."""
    sections = [section for cubin in cubins for section in _code_sections(cubin)]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(b"".join(code for _, code in sections))
        target = f"SM{architecture}a" if architecture >= 90 else f"SM{architecture}"
        instructions = _INSTRUCTION.findall(_run(triton.knobs.nvidia.nvdisasm, "--binary", target, file.name))
    kernels = []
    start = 0
    for name, code in sections:
        end = start + len(code) // _INSTRUCTION_BYTES
        kernels.append(Kernel(name, _with_labels(instructions[start:end])))
        start = end
    assert start == len(instructions)
    return kernels


def inner_loops(lines):
    """The instructions of each loop that has no other in it."""
    labels = {line: n for n, line in enumerate(lines) if line.startswith(".L_")}
    jumps = ((re.search(r"BRA.*`\((\.L_\w+)\)", line), n) for n, line in enumerate(lines))
    loops = [(labels[jump[1]], end) for jump, end in jumps if jump and labels[jump[1]] < end]
    innermost = [(a, b) for a, b in loops if not any(a <= c and d <= b and (c, d) != (a, b) for c, d in loops)]
    return [[line for line in lines[begin : end + 1] if line not in labels] for begin, end in innermost]


def tensor_core_count(lines):
    return sum(bool(TENSOR_CORE.search(line)) for line in lines)


_WGMMA = re.compile(r"HGMMA\.64x(\d+)x\d+\S* R(\d+), (?:R(\d+))?")
_WGMMA_WAIT = re.compile(r"WARPGROUP\.DEPBAR\.LE gsb0, (\w+)")
_WRITE = re.compile(r"(?:@!?U?P\w+ )?(\S+) (?:U?P\w+, )*R(\d+)\b")
_JUMP = re.compile(r"BRA.*`\((\.L_\w+)\)")
_MAX_WGMMA_GROUPS = 8  # in flight; older ones are merged


def _written_registers(line):
    write = _WRITE.match(line)
    if not write:
        return set()
    name, first = write[1], int(write[2])
    if name.startswith("LDSM"):
        count = int(name[-1]) if name[-2] == "." else 1
    elif ".128" in name:
        count = 4
    else:
        count = 2 if re.search(r"\.64|\.WIDE|^CS2R$", name) else 1
    return set(range(first, first + count))


def _wgmma_registers(wgmma):
    """Its accumulators, and its left operand if that is in registers."""
    first = int(wgmma[2])
    accumulators = range(first, first + int(wgmma[1]) // 2)
    left = range(int(wgmma[3]), int(wgmma[3]) + 4) if wgmma[3] else ()
    return frozenset([*accumulators, *left])


def _successors(lines, labels, n):
    line = lines[n]
    jump = _JUMP.search(line)
    always_leaves = re.match(r"EXIT|BRA `", line)
    following = [] if always_leaves or n + 1 == len(lines) else [n + 1]
    return [*following, labels[jump[1]]] if jump else following


def wgmma_hazards(lines):
    """The instructions that, on some path, write a register of a wgmma that has not been waited for.

    See https://github.com/triton-lang/triton/issues/9433. A wgmma with `gsb0` closes a group, and a wait leaves the
    newest so many groups in flight.
    """
    if not any("HGMMA" in line for line in lines):
        return []
    labels = {line: n for n, line in enumerate(lines) if line.startswith(".L_")}
    hazards = set()
    seen = set()
    pending = [(0, (), frozenset())]  # the line; the registers of each closed group; those of the open one
    while pending:
        state = pending.pop()
        if state in seen:
            continue
        seen.add(state)
        n, groups, open_group = state
        if wgmma := _WGMMA.search(lines[n]):
            open_group |= _wgmma_registers(wgmma)
        elif wait := _WGMMA_WAIT.search(lines[n]):
            groups = groups[max(len(groups) - int(wait[1], 0), 0) :]
        elif _written_registers(lines[n]) & open_group.union(*groups):
            hazards.add(n)
        if "HGMMA" in lines[n] and "gsb0" in lines[n]:
            groups = (*groups, open_group)
            open_group = frozenset()
        if len(groups) > _MAX_WGMMA_GROUPS:
            groups = (groups[0] | groups[1], *groups[2:])
        pending += [(successor, groups, open_group) for successor in _successors(lines, labels, n)]
    return [lines[n] for n in sorted(hazards)]
