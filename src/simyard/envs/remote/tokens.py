"""Keeps tokens out of pickles, which programs write to disk and send to other machines.

A pickle holds a random key in place of the token. Only the process that wrote it, and its forked
children, can look that key up. Any other process falls back to $SIMYARD_TOKEN.
"""

import secrets

_keys_by_token: dict[str | None, str] = {}
_tokens_by_key: dict[str, str | None] = {}


def register_token(token: str | None) -> str:
    """Return the key that represents `token` in this process."""
    key = _keys_by_token.setdefault(token, secrets.token_hex(16))
    _tokens_by_key[key] = token
    return key


def find_token(key: str) -> str | None:
    """Return the token for `key`, or None if another process registered it."""
    return _tokens_by_key.get(key)
