"""Seeds that depend on what they are for, never on how many were drawn before."""

import hashlib


def derive_seed(*path: int | str) -> int:
    digest = hashlib.blake2b("/".join(map(str, path)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1
