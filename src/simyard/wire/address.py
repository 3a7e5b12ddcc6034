"""Parses and formats addresses of the form [tls://]HOST:PORT."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

from simyard.errors import OptionError

_ADDRESS_PATTERN = re.compile(r"(tls://)?(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


@dataclass(frozen=True)
class Address:
    """A service's host and port, and whether it uses TLS."""

    host: str
    port: int
    tls: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text`, or raise OptionError. An IPv6 host must be in brackets."""
        match = _ADDRESS_PATTERN.fullmatch(text) if isinstance(text, str) else None
        if not match or int(match[4]) > 0xFFFF:
            raise OptionError(f"an address is HOST:PORT, such as 127.0.0.1:50051, not {text!r}")
        return cls(match[2] or match[3], int(match[4]), bool(match[1]))

    @property
    def is_loopback(self) -> bool:
        """Whether the host is a loopback address or "localhost"."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def target(self) -> str:
        """HOST:PORT without a scheme, as gRPC expects it."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"tls://{self.target}" if self.tls else self.target
