"""What ties a build to its sources. setup.py runs this file too, so it imports no other part."""

import hashlib
from pathlib import Path


def source_digest() -> str:
    digest = hashlib.blake2b(digest_size=8)
    for path in sorted(Path(__file__).parent.glob("*.[ch]")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
