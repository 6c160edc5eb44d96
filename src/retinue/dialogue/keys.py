"""Ed25519 keys, and the signed frames that they make: 128 hex digits, a line feed, then the message."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from retinue.config.faults import shown
from retinue.config.files import read_text
from retinue.errors import InputError

SIGNATURE_DIGITS = 128
KEY_FILE_VERSION = 1


class Keys:
    """The private keys of the agents in this process, and the public keys of all that they believe."""

    def __init__(self) -> None:
        self._private: dict[str, SigningKey] = {}
        self._public: dict[str, VerifyKey] = {}

    @classmethod
    def load(cls, folder: str | Path) -> "Keys":
        """Read a folder of NAME.key and NAME.pub files."""
        keys, folder = cls(), Path(folder)
        for path in sorted(folder.glob("*.pub")):
            keys._public[unquote(path.stem)] = VerifyKey(_read_key(path))
        for path in sorted(folder.glob("*.key")):
            keys._hold(unquote(path.stem), SigningKey(_read_key(path)))
        return keys

    def generate(self, name: str, folder: str | Path | None = None) -> None:
        """Make a key for an agent, and with `folder` also write its two files there."""
        key = SigningKey.generate()
        if folder is not None:
            _write_pair(Path(folder), quote(name, safe=""), key)
        self._hold(name, key)

    def _hold(self, name: str, key: SigningKey) -> None:
        self._private[name], self._public[name] = key, key.verify_key

    def can_sign(self, name: str) -> bool:
        return name in self._private

    def knows(self, name: str) -> bool:
        return name in self._public

    def sign(self, name: str, body: bytes) -> bytes:
        return self._private[name].sign(body).signature.hex().encode() + b"\n" + body

    def signed_by(self, name: str, frame: bytes) -> bool:
        try:
            self._public[name].verify(body_of(frame), bytes.fromhex(frame[:SIGNATURE_DIGITS].decode()))
        except (KeyError, ValueError, CryptoError):
            return False
        return True


def body_of(frame: bytes) -> bytes:
    """The message's bytes, whether or not a signature stands before them."""
    return frame if frame.startswith(b"{") else frame[SIGNATURE_DIGITS + 1 :]


def _key_file(key: SigningKey | VerifyKey) -> str:
    return f"{bytes(key).hex()}\nversion: {KEY_FILE_VERSION}\n"


def _read_key(path: Path) -> bytes:
    digits, *version = re.split(r"version: *(\S+)", read_text(path), maxsplit=1)
    if version and version[0] != str(KEY_FILE_VERSION):
        raise InputError(f"{shown(path)} is a key file of version {version[0][:20]}. Upgrade Retinue.")
    try:
        key = bytes.fromhex(digits)
    except ValueError:
        key = b""
    if len(key) != 32:
        raise InputError(
            f"{shown(path)} is not a key of 64 hex digits. Make one with `retinue protocol keygen`."
        )
    return key


def _write_pair(folder: Path, stem: str, key: SigningKey) -> None:
    private, public = folder / f"{stem}.key", folder / f"{stem}.pub"
    if taken := next((path for path in (private, public) if path.exists()), None):
        raise InputError(f"{shown(taken)} exists already. To replace the key, delete its files first.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(private, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_key_file(key))
        public.write_text(_key_file(key.verify_key))
    except OSError as error:
        raise InputError(f"Cannot write keys to {shown(folder)}: {error.strerror}.") from None
