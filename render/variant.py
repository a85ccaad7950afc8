"""Choosing between Mitsuba's fast variant and the one that runs anywhere."""

import subprocess
import sys
from functools import cache

FAST = "llvm_ad_rgb"
SCALAR = "scalar_rgb"
SCALAR_NOTICE = (
    "No working LLVM was found, so rendering takes Mitsuba's slow scalar path. For the fast one, "
    "install LLVM 19 or later (apt install libllvm19), or name its library in DRJIT_LIBLLVM_PATH."
)

_PROBE = f"""
import mitsuba as mi
mi.set_variant({FAST!r})
scene = mi.cornell_box()
scene["sensor"]["film"].update(width=4, height=4)
assert mi.render(mi.load_dict(scene), spp=1).numpy().any()
"""


@cache
def best_variant() -> str:
    """Try the fast variant in a child process, because LLVM 15 and 16 abort whatever uses it."""
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, check=False)
    return FAST if probe.returncode == 0 else SCALAR
