"""Reads compiled GPU kernels, with the tools that come with Triton."""

import re
import subprocess
from pathlib import Path

import triton

TENSOR_CORE = re.compile(r"\b(?:HMMA|HGMMA|UTC\w*MMA)\b")


def _run(tool, *arguments):
    return subprocess.check_output([tool.path, *arguments], text=True, stderr=subprocess.PIPE)


def spilled_bytes(cubin: Path):
    return sum(map(int, re.findall(r"STACK:(\d+)", _run(triton.knobs.nvidia.cuobjdump, "-res-usage", cubin))))


def kernels(cubin: Path):
    """The lines of each kernel, by its name. A line is an instruction or a label."""
    sections = re.split(r"^\.text\.(\w+):$", _run(triton.knobs.nvidia.nvdisasm, "-c", cubin), flags=re.MULTILINE)
    pattern = re.compile(r"^\s*/\*[0-9a-f]+\*/\s*(.*;)|^(\.L_\w+):", re.MULTILINE)
    return {
        name: [instruction or label for instruction, label in pattern.findall(body)]
        for name, body in zip(sections[1::2], sections[2::2], strict=True)
    }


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
