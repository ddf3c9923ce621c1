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
