"""Ed25519 keys in PEM files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from securesystemslib.signer import CryptoSigner, Key, Signer, SSlibKey

from policy_engine.errors import PolicyEngineError
from policy_engine.policy.sources import read_source


def generate(name: str) -> list[str]:
    key = Ed25519PrivateKey.generate()
    files = {
        f"{name}.key": key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()),
        f"{name}.pub": key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo),
    }
    if taken := list(filter(os.path.lexists, files)):
        raise PolicyEngineError(f"{taken[0]} exists, and a key is never overwritten", "choose another name")
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    for (path, data), mode in zip(files.items(), (0o600, 0o644), strict=True):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
    return list(files)


def load_signer(path: str) -> Signer:
    return CryptoSigner(_load(path, lambda data: pem.load_pem_private_key(data, None), Ed25519PrivateKey))


def load_trusted(paths: Sequence[str]) -> list[Key]:
    """Each path is a public key, or a folder of them."""
    files = [each for path in map(Path, paths) for each in (sorted(path.glob("*.pub")) or [path])]
    return [
        SSlibKey.from_crypto(_load(str(each), pem.load_pem_public_key, Ed25519PublicKey)) for each in files
    ]


def _load(path: str, parse: Callable[[bytes], object], kind: type) -> Any:
    try:
        key = parse(read_source(path))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, kind):
        wanted = (
            "public key (NAME.pub)"
            if kind is Ed25519PublicKey
            else "private key (NAME.key) without a password"
        )
        raise PolicyEngineError(f"{path} is not an Ed25519 {wanted} in PEM", "`fleet keygen` writes a pair")
    return key
