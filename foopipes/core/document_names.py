"""What a store's documents are called where they are files. This is a stored format.

A document is `<index>/<dataType>/<key>`. A name that would be too long is `<start>%~<SHA-256>`, and the whole key is
then in a hidden file of the same name.
"""

import hashlib
import re

from foopipes.core.documents import Address

_LONGEST_NAME = 255 - len("%~folder")
_CODES = "[01][0-9A-F]|25|2E|2F|5C"
_UNSAFE = re.compile(rf"^\.|[\x00-\x1f/\\]|%(?={_CODES}|~)")
_ESCAPE = re.compile(f"%({_CODES})")
_DIGEST = re.compile(r"%~[0-9a-f]{64}\Z")


def file_name(text: str) -> str:
    name = _UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", text)
    encoded = name.encode()
    if 0 < len(encoded) <= _LONGEST_NAME:
        return name
    return f"{encoded[:100].decode(errors='ignore')}%~{hashlib.sha256(encoded).hexdigest()}"


def usual_name(address: Address) -> str:
    """Where a document is, unless a folder of that name was there first."""
    return "/".join(file_name(part) for part in (address.index, address.data_type, address.key) if part)


def is_shortened(name: str) -> bool:
    return bool(_DIGEST.search(name))


def key_of(name: str) -> str | None:
    """The key for a file name that is not shortened. None if no key would get that name."""
    key = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), name)
    return key if file_name(key) == name else None
