"""What a run records about where it ran."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import noc_gym

LIBRARIES = ["gymnasium", "stable-baselines3", "sb3-contrib", "torch", "numpy", "numba"]
CPUINFO = Path("/proc/cpuinfo")


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in LIBRARIES}
    return {"noc-gym": noc_gym.__version__, "python": platform.python_version(), **libraries}


def hardware(threads: int = 1, accelerator: str | None = None) -> str:
    """Describe the processor, such as "AMD EPYC (family 25, model 17), 1 thread"."""
    parts = [_processor(), f"{threads} thread{'s' * (threads > 1)}", accelerator]
    return ", ".join(filter(None, parts))


def _processor() -> str:
    """Give the generation too: a virtual machine may report one name for all of them."""
    text = CPUINFO.read_text() if CPUINFO.exists() else ""
    facts = dict(re.findall(r"^(.+?)\s*: (.+)$", text, re.MULTILINE))
    try:
        return "{model name} (family {cpu family}, model {model})".format_map(facts)
    except KeyError:  # not Linux on x86
        return platform.processor() or platform.machine()
