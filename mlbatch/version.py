import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.1.0"


@cache
def build_id() -> str:
    """The version with a digest of the source, since two installs from git may share a version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__}+{digest.hexdigest()[:12]}"
