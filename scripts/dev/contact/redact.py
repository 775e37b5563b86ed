"""Replaces what is secret, or tells whose server it is, in the files of scripts/first-contact."""
import json
import os
import pwd
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator

# The variables that the programs or their libraries read, and so may quote in part.
READ = re.compile("NCCL_|MUSTER_|CUDA_|NVIDIA_|OMPI_|PMIX_|UCX_|LD_|MASTER_")
SECRET = re.compile("(?<!_P)KEY|TOKEN|SECRET|PASS|CRED|AUTH|PRIVATE|COOKIE|BEARER|CERT|SIGNATURE",
                    re.IGNORECASE)

# A value is kept if it has only small numbers and the words of NCCL's settings.
WORD = (r"-?\d{1,8}[KMG]?|(single-)?ring|(nvls)?tree|nvls|(one|two)-shot|hierarchical|all_?reduce|"
        r"ll|ll128|simple|loc|nvl|pix|pxb|phb|sys|version|warn|info|trace|lazy|eager|gpu|cpu|auto|"
        r"socket|infiniband|ethernet|none|all|true|false|"
        r"mlx\d(_bond)?(_\d+)?|(eth|ib|bond)\d*|lo")
HARMLESS = re.compile(rf"([,;:^=]*({WORD})(?![^,;:]))*", re.IGNORECASE)

# The values of these JSON keys come from the programs' own words, or are the GPU's model. They must
# stay whole, even if a host or a user has the same name.
FIXED_KEYS = {"format", "program", "engine", "device", "device_info", "status", "method", "type",
              "redop", "kind", "source", "check", "outcome", "collective", "bottleneck", "step"}
# A version may look like an IP address.
VERSION_KEYS = {"bios", "vbios", "firmware", "driver"}

HEX = "[0-9a-fA-F]"
UUID = re.compile(rf"{HEX}{{8}}(?:-?{HEX}{{4}}){{3}}-?{HEX}{{12}}")
PATH_REST = r"""[^\s"'`,;()]*"""
PATTERNS = [
    ("URL", r"\b\w+://\S+"),
    ("PATH", r"(?<!\w)/(?!(?:sys|proc)/|dev/(?:shm(?!/)|nvidia|infiniband)|etc/nccl\.conf\b)[\w.~]"
             + PATH_REST),
    ("UUID", rf"GPU-{HEX}{{8}}(?![-\w])"),
    # IPv6, MAC addresses and GUIDs. A PCI address has only three groups.
    ("ADDRESS", rf"(?<!\w)(?:(?:{HEX}{{1,4}}:){{3}}{HEX}|(?:{HEX}{{1,4}}:){{1,3}}:|::{HEX})"
                rf"(?:[0-9a-fA-F:.]*{HEX})?(?!\w)"),
    ("ADDRESS", r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)"),
    ("NIC", rf"\b(?:enx|wlx){HEX}{{12}}"),
]


def list_variables() -> Iterator[tuple[str, str]]:
    """Those of the environment, and those of each nccl.conf, whether or not they take effect."""
    yield from os.environ.items()
    files = [os.environ.get("NCCL_CONF_FILE", ""), "/etc/nccl.conf",
             os.path.expanduser("~/.nccl.conf")]
    with suppress(KeyError):
        files.append(f"{pwd.getpwuid(os.getuid()).pw_dir}/.nccl.conf")
    for file in filter(os.path.isfile, files):
        with suppress(OSError):
            for line in Path(file).read_text(errors="replace").splitlines():
                if match := re.match(r"(NCCL_\w+)=(.*)", line):
                    yield match[1], match[2]


def is_harmless(name: str, value: str) -> bool:
    return not SECRET.search(name) and bool(HARMLESS.fullmatch(value))


def whole_word(text: str) -> str:
    return rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])"


def list_literals() -> Iterator[tuple[str, str, str]]:
    """The replacement, the text, and the pattern of each name and value that is private."""
    host = socket.gethostname()
    for name in host, host.partition(".")[0], os.environ.get("HOSTNAME", ""):
        yield "HOST", name, whole_word(name) + r"(?:\.[\w-]+)*"
    users = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER")]
    with suppress(KeyError):
        users.append(pwd.getpwuid(os.getuid()).pw_name)
    yield from (("USER", user, whole_word(user)) for user in users if user != "root")

    for name, value in list_variables():
        is_read = READ.match(name) or SECRET.search(name)
        if is_harmless(name, value) or len(value) < (4 if is_read else 8):
            continue
        if value.startswith("/"):
            yield "PATH", value, r"(?<!\w)" + re.escape(value) + PATH_REST
            continue
        # A message may quote one part of a value, or cut it short.
        parts = re.findall(r"[\w.+-]{6,}", value) if is_read else []
        for part in value, *parts:
            if not is_harmless(name, part):
                yield f"${name}", part, re.escape(part)
                if is_read and len(part) > 12:
                    yield f"${name}", part[:12], re.escape(part[:12]) + r"[\w.+-]*"


class Redactor:
    def __init__(self, folders: dict[str, Path]) -> None:
        """The paths below these folders are Muster's own, so only the folder is replaced."""
        literals = [(name, str(folder), r"(?<!\w)" + re.escape(str(folder)) + r"(?![\w.-])")
                    for name, folder in folders.items()]
        literals += [literal for literal in list_literals() if literal[1]]
        # Where several match at one place, the longest counts.
        self.literals = sorted(set(literals), key=lambda literal: (-len(literal[1]), literal))
        self.uuids: dict[str, int] = {}
        self.known: dict[str, str] = {}  # most texts repeat

    def number_uuid(self, match: "re.Match[str]") -> str:
        """Equal UUIDs stay equal, and `muster plan --topo` still reads the dump."""
        uuid = match[0].replace("-", "").lower()
        return f"{self.uuids.setdefault(uuid, len(self.uuids) + 1):032x}"

    def text(self, text: str) -> str:
        if text not in self.known:
            # A pattern for the whole environment would take many seconds over the logs.
            rules = [(name, pattern) for name, literal, pattern in self.literals if literal in text]
            rules += PATTERNS
            replaced = re.sub("|".join(f"({pattern})" for _, pattern in rules),
                              lambda match: rules[(match.lastindex or 1) - 1][0], text)
            self.known[text] = UUID.sub(self.number_uuid, replaced)
        return self.known[text]

    def value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.value(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [self.value(each, key) for each in value]
        if not isinstance(value, str) or key in FIXED_KEYS | VERSION_KEYS:
            return value
        if key in ("host", "hostname", "host_id", "hosts", "other_hosts"):
            return "HOST"
        if key in ("serial", "guid", "mac"):
            return key.upper()
        if key == "env":
            name, _, setting = value.partition("=")
            return value if is_harmless(name, setting) else f"{name}=${name}"
        return self.text(value)

    def file(self, name: str, text: str) -> str:
        if name.endswith(".json"):
            with suppress(ValueError):  # a program that was killed may leave half a file
                return json.dumps(self.value(json.loads(text))) + "\n"
        if name.endswith(".xml"):
            return re.sub(r'(<gpu name)?="([^"]*)"',
                          lambda match: match[0] if match[1] else f'="{self.text(match[2])}"', text)
        return self.text(text)
