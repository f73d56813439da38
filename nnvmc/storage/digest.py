"""Short names for settings, by which stored files are matched to them."""

import hashlib
import json


def digest(*parts: object) -> str:
    """Sixteen hexadecimal digits from JSON values and dataclasses of them."""
    text = json.dumps(parts, sort_keys=True, default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
