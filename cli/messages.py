"""Messages that a command writes to standard error."""

import re
import sys
from collections.abc import Container


def tell(message: str) -> None:
    print(f"dynamold: {message}", file=sys.stderr)


def with_flags(message: str, options: Container[str]) -> str:
    """Extend a library message that names keyword arguments with this command's equivalent flags."""
    # --data is not the equivalent of data=, because it names a file.
    named = [name for name in dict.fromkeys(re.findall(r"(?<= )(\w+)=", message)) if name in options and name != "data"]
    refused = [name for name in dict.fromkeys(re.findall(r"(?<= )(\w+)=False", message)) if f"no_{name}" in options]
    equivalents = [f"{name}= is --{name.replace('_', '-')}" for name in named]
    flags = ", ".join(equivalents + [f"{name}=False is --no-{name}" for name in refused])
    return f"{message} On the command line, {flags}." if flags else message
