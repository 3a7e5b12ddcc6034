"""Binary data in a JSON document: compressed with gzip, and then encoded in base64."""

import base64
import gzip
import io
import zlib

CHUNK_BYTES = 1 << 20


def pack_bytes(data: bytes) -> str:
    """Return `data` as text. Equal data gives equal text."""
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def unpack_bytes(text: str) -> bytes:
    """Invert `pack_bytes`."""
    return gzip.decompress(base64.b64decode(text))


def count_packed_bytes(text: str, field_name: str) -> int:
    """Decode `text` in chunks, which verifies gzip's CRC, and return the decoded size."""
    byte_count = 0
    try:
        with gzip.open(io.BytesIO(base64.b64decode(text, validate=True))) as file:
            for chunk in iter(lambda: file.read(CHUNK_BYTES), b""):
                byte_count += len(chunk)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{field_name} cannot be decoded: {error}") from None
    return byte_count
