"""Short names for settings, by which stored files are matched to them."""

import hashlib
import json

import jax


def digest(*parts: object) -> str:
    """Sixteen hexadecimal digits from JSON values and dataclasses of them."""
    text = json.dumps(parts, sort_keys=True, default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fingerprint(settings: object, arrays: object) -> str:
    """A digest of JSON values and a tree of arrays."""
    total = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for leaf in jax.tree.leaves(jax.device_get(arrays)):
        total.update(leaf.tobytes())
    return total.hexdigest()
