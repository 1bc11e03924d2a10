"""The runtime's Ed25519 against RFC 8032 and against `cryptography`."""

from random import Random

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tests.integration.android import jvm

pytestmark = pytest.mark.external

PRIME, ORDER = 2**255 - 19, 2**252 + 27742317777372353535851937790883648493
RFC_8032 = [  # section 7.1, tests 1 to 3: the public key, the message and the signature
    (
        "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a",
        "",
        "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
        "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b",
    ),
    (
        "3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c",
        "72",
        "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
        "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00",
    ),
    (
        "fc51cd8e6218a1a38da47ed00230f0580816ed13ba3303ac5deb911548908025",
        "af82",
        "6291d657deec24024827e69c3abe01a30ce548a284743a445e3680d7db5ac3ac"
        "18ff9b538d16f290ae67f760984dc6594a7c15e9716ed28dc027beceea1ec40a",
    ),
]
VECTORS = [tuple(map(bytes.fromhex, vector)) for vector in RFC_8032]


@pytest.fixture(scope="module")
def verify(tmp_path_factory):
    app = jvm.App(tmp_path_factory.mktemp("app"), "builtin:android")

    def run(cases):
        lines = "".join(",".join(part.hex() for part in case) + "\n" for case in cases)
        return [line == "true" for line in app.run("Signatures", stdin=lines)]

    return run


def holds(key, message, signature):
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def encoded(number):
    return number.to_bytes(32, "little")


def test_the_vectors_of_the_rfc_hold(verify):
    assert verify(VECTORS) == [True] * 3


def test_it_agrees_with_cryptography_on_good_signatures_and_flipped_bits(verify):
    random, cases = Random(8032), []
    for _ in range(150):
        key, message = Ed25519PrivateKey.from_private_bytes(random.randbytes(32)), random.randbytes(300)
        good = [key.public_key().public_bytes_raw(), message, key.sign(message)]
        cases.append(good)
        for index, part in enumerate(good):
            flipped = bytearray(part)
            flipped[random.randrange(len(part))] ^= 1 << random.randrange(8)
            cases.append([*good[:index], bytes(flipped), *good[index + 1 :]])
    assert verify(cases) == [holds(*case) for case in cases] == [True, False, False, False] * 150


def test_a_non_canonical_s_is_refused(verify):
    cases = [
        (key, message, signature[:32] + encoded(int.from_bytes(signature[32:], "little") + ORDER))
        for key, message, signature in VECTORS
    ]
    assert verify(cases) == [False] * 3


def test_a_non_canonical_point_is_refused(verify):
    """With the neutral point as key and as R, S = 0 solves the equation, so only the encoding decides."""
    neutral, aliases = encoded(1), [encoded(PRIME + 1), encoded(2**255 + 1)]
    pairs = [(neutral, neutral), *((alias, neutral) for alias in aliases), *((neutral, r) for r in aliases)]
    assert verify([(key, b"", r + encoded(0)) for key, r in pairs]) == [True, False, False, False, False]


def test_a_wrong_length_is_refused(verify):
    key, message, signature = VECTORS[1]
    cases = [
        (key[:31], message, signature),
        (key, message, signature[:63]),
        (key, message, signature + b"\0"),
    ]
    assert verify(cases) == [False] * 3
