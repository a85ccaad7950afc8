"""Choosing among Mitsuba's variants."""

import shutil
import subprocess
import sys
from functools import cache

GPU = "cuda_ad_rgb"
FAST = "llvm_ad_rgb"
SCALAR = "scalar_rgb"
VARIANTS = (GPU, FAST, SCALAR)
"""The variants are listed from the fastest to the most portable."""
SCALAR_NOTICE = (
    "No working LLVM was found, so rendering takes Mitsuba's slow scalar path. For the fast one, "
    "install LLVM 19 or later (apt install libllvm19), or name its library in DRJIT_LIBLLVM_PATH."
)

_PROBE = """
import sys
import mitsuba as mi
mi.set_variant(sys.argv[1])
scene = mi.cornell_box()
scene["sensor"]["film"].update(width=4, height=4)
assert mi.render(mi.load_dict(scene), spp=1).numpy().any()
"""


def best_variant(gpu: bool = False) -> str:
    if gpu and shutil.which("nvidia-smi") and _works(GPU):
        return GPU
    return FAST if _works(FAST) else SCALAR


@cache
def _works(variant: str) -> bool:
    """Try a variant in a child process, because LLVM 15 and 16 abort whatever uses them."""
    probe = [sys.executable, "-P", "-c", _PROBE, variant]
    return subprocess.run(probe, capture_output=True, check=False).returncode == 0
