"""Signing keys, in PEM or behind a signer's URI, and the public keys that hosts and apps trust."""

import contextlib
import getpass
import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from securesystemslib.signer import SIGNER_FOR_URI_SCHEME, CryptoSigner, Key, Signer, SSlibKey

from policy_engine.errors import PolicyEngineError
from policy_engine.policy.sources import read_source

PASSPHRASE = "ORT_POLICY_KEY_PASSPHRASE"  # also an HSM's PIN
_MAX_BYTES = 2**16
_MOST_APP_SIGNATURES = 8
_KINDS = "`fleet keygen` writes an Ed25519 pair; ECDSA on P-256 or P-384 and RSA from 2048 bits will do too"


def generate(name: str, encrypt: bool = False) -> list[str]:
    paths = [f"{name}.key", f"{name}.pub"]
    if taken := list(filter(os.path.lexists, paths)):
        raise PolicyEngineError(f"{taken[0]} exists, and a key is never overwritten", "choose another name")
    lock: pem.KeySerializationEncryption = pem.NoEncryption()
    if encrypt:
        passphrase = _secret(f"a passphrase for {paths[0]}")
        if passphrase != _secret("the same passphrase again"):
            raise PolicyEngineError("the two passphrases differ")
        lock = pem.BestAvailableEncryption(os.fsencode(passphrase))
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, lock)
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as undo:  # half a pair would block the next try
        for path, data, mode in zip(paths, (private, public), (0o600, 0o644), strict=True):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                undo.callback(os.unlink, path)
                file.write(data)
        undo.pop_all()
    return paths


def load_signer(source: str) -> Signer:
    """Return the signer in a file or a pipe, `-`, `env:VARIABLE`, or `SIGNER_URI#NAME.pub`."""
    _refuse_key_text(source)
    scheme, colon, rest = source.partition(":")
    scheme = scheme.lower() if colon and not os.path.exists(source) else ""
    if scheme in SIGNER_FOR_URI_SCHEME:
        return _signer_at(f"{scheme}:{rest}")
    if scheme == "env":
        if not (text := os.environ.get(rest)):
            raise PolicyEngineError(f"the variable {rest} is empty or not set, so there is no key")
        return _signer_in(os.fsencode(text), f"the variable {rest}")
    if source == "-":
        return _signer_in(sys.stdin.buffer.read(_MAX_BYTES), "standard input")
    try:
        with open(source, "rb") as file:
            data = file.read(_MAX_BYTES)
    except OSError as error:
        raise PolicyEngineError(f"cannot read {source}: {error.strerror}") from None
    return _signer_in(data, source)


def load_trusted(paths: Sequence[str]) -> list[Key]:
    """Return the public keys in these files and folders."""
    for path in paths:
        _refuse_key_text(path)
    files = [file for path in map(Path, paths) for file in (sorted(path.glob("*.pub")) or [path])]
    return [_load_public(str(file)) for file in files]


def load_app_keys(paths: Sequence[str]) -> list[str]:
    """Return the public keys in these files and folders in hex, to be built into an Android app."""
    return [_for_apps(key).keyval["public"] for key in load_trusted(paths)]


def sign_for_apps(rules: str, sources: Sequence[str], sequence: int, share: float) -> str:
    """Return a rules file with a line of signatures on top, as SignedRules.java describes it."""
    if len(sources) > _MOST_APP_SIGNATURES:
        raise PolicyEngineError(f"an app checks at most {_MOST_APP_SIGNATURES} signatures")
    header, rest = "ort-policy-rules 2", f"{sequence} {share}\n{rules}"
    message = " ".join([header, *re.findall(r"[()]|[^\s()]+", rest)]).encode()
    signatures = []
    for signer in map(load_signer, sources):
        key = _for_apps(signer.public_key)
        try:
            signature = signer.sign(message)
            key.verify_signature(signature, message)
        except Exception as error:  # each KMS and HSM has errors of its own
            raise PolicyEngineError(f"the key {key.keyid[:8]} could not sign: {error}") from None
        signatures.append(signature.signature)
    return f"{header} {','.join(signatures)} {rest}"


def _for_apps(key: Key) -> Key:
    if key.scheme != "ed25519":
        message = f"an app checks only Ed25519 signatures, and the key {key.keyid[:8]} is for {key.scheme}"
        raise PolicyEngineError(message, "`fleet keygen` writes an Ed25519 pair")
    return key


def _refuse_key_text(name: str) -> None:
    """Refuse a key that is given as a name, since an error about the name would print it."""
    # In base64, a PEM starts with LS0t, and its body with M.
    if re.search(r"-----|\n|^(env:)?(LS0t|M[A-Za-z0-9+/]{60})", name) and not os.path.exists(name):
        message = "a key's own text was given in place of its name"
        raise PolicyEngineError(message, "name a file; --key also takes - and env:VARIABLE, without a $")


def _load_public(path: str) -> Key:
    try:
        return _usable(pem.load_pem_public_key(read_source(path)))
    except (ValueError, UnsupportedAlgorithm):
        raise PolicyEngineError(f"{path} is not a usable public key (NAME.pub) in PEM", _KINDS) from None


def _usable(key: PublicKeyTypes) -> SSlibKey:
    if isinstance(key, RSAPublicKey) and key.key_size < 2048:
        raise ValueError
    return SSlibKey.from_crypto(key)


def _signer_in(data: bytes, name: str) -> Signer:
    passphrase = os.fsencode(_secret(f"the passphrase of {name}")) if b"ENCRYPTED" in data else None
    key = None
    try:
        key = pem.load_pem_private_key(data, passphrase)
        return CryptoSigner(key, _usable(key.public_key()))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if passphrase and key is None:
            raise PolicyEngineError(f"the passphrase of {name} is wrong, or the key is damaged") from None
        raise PolicyEngineError(f"{name} is not a usable private key (NAME.key) in PEM", _KINDS) from None


def _signer_at(source: str) -> Signer:
    uri, _, public = source.partition("#")
    name = uri.partition("?")[0]
    if not public:
        raise PolicyEngineError(f"the signer {name} needs its public key", "add #NAME.pub to the URI")
    key = _load_public(public)
    try:
        return Signer.from_priv_key_uri(uri, key, cache(lambda kind: _secret(f"the {kind} of {name}")))
    except PolicyEngineError:
        raise
    except Exception as error:  # each KMS and HSM has errors of its own
        help = "a signer may need an extra of securesystemslib: hsm, awskms, gcpkms, azurekms or vault"
        raise PolicyEngineError(f"cannot open the signer {name}: {error}", help) from None


def _secret(what: str) -> str:
    secret = os.environ.get(PASSPHRASE) or (sys.stderr.isatty() and getpass.getpass(f"Type {what}: "))
    if not secret:
        raise PolicyEngineError(f"{what} is needed", f"set {PASSPHRASE}, or type it at a terminal")
    return secret
