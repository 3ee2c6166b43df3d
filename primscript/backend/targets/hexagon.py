"""The options of the `hexagon` target."""

from primscript.ir.core.errors import TargetError
from primscript.ir.core.target import Target

VERSIONS = ("v66", "v67", "v68", "v69", "v71", "v73")
HVX_BYTES = 128


def hexagon(cpu_ver: str = "v68", *, hvx: int = HVX_BYTES, use_qfloat: bool = False) -> Target:
    """Qualcomm's DSP. `use_qfloat` turns on float HVX, which is not IEEE and cannot be simulated."""
    if hvx != HVX_BYTES:
        raise TargetError(f"HVX vectors have {HVX_BYTES} bytes here, not {hvx!r}")
    target = Target({"kind": "hexagon", "mcpu": f"hexagon{cpu_ver}"} | ({"qfloat": 1} if use_qfloat else {}))
    hexagon_options(target)
    return target


def hexagon_options(target: Target) -> tuple[str, bool]:
    """The version, and whether float HVX is on."""
    version = str(target.attrs.get("mcpu", "v68")).removeprefix("hexagon")
    if version not in VERSIONS:
        raise TargetError(f"unknown Hexagon version {version!r}; the versions are {', '.join(VERSIONS)}")
    qfloat = str(target.attrs.get("qfloat", 0)).lower() not in ("0", "false")
    if qfloat and version < "v68":
        raise TargetError(f"float HVX needs Hexagon v68 or later, not {version}")
    return version, qfloat
