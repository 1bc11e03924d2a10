"""Names and bytes of policy files. A start from the cache imports this, so it stays light."""

import os
import stat

from policy_engine.errors import PolicyError

BUILTIN = "builtin:"
KNOWN_ISSUES = "builtin:known-issues"
ROOT_FILE = "policy.yaml"
RELEASE_FILE = "release.json"  # beside the root of a fleet release
MAX_BYTES = 8 * 2**20


def locate(policy: str | os.PathLike[str]) -> str:
    """The name of a root policy: `builtin:<name>` or an absolute path."""
    written = os.fspath(policy)
    if written.lower().startswith(BUILTIN):
        return written.lower()
    if not written or "\0" in written:
        raise PolicyError(f"{written!r} is not a policy's name", "give a file, a folder or builtin:<name>")
    folder, file = (written, ROOT_FILE) if os.path.isdir(written) else os.path.split(written)
    # Deployments switch a symlink to the folder, and fleets one to the file. Resolving it once keeps every
    # include in one release.
    root = os.path.join(os.path.realpath(folder), file)
    target = os.path.realpath(root)
    return target if release_of(target) else root


def release_of(root: str) -> str | None:
    """The name of its folder, where `fleet pull` installed the policy: r7-<digest>."""
    folder = os.path.dirname(root)
    is_placed = os.path.basename(os.path.dirname(folder)) == "releases"
    return (
        os.path.basename(folder) if is_placed and os.path.exists(os.path.join(folder, RELEASE_FILE)) else None
    )


def resolve_include(including: str, written: str) -> str:
    """The name of the file that `including` means by `written`."""
    if written.lower().startswith(BUILTIN):
        return written.lower()
    if including.startswith(BUILTIN):
        return BUILTIN + os.path.normpath(written).removesuffix(".yaml")
    return os.path.normpath(os.path.join(os.path.dirname(including), written))


def read_source(name: str) -> bytes:
    path = builtin_path(name) if name.startswith(BUILTIN) else name
    try:
        # Opening a pipe would block, so look before opening.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise PolicyError(f"cannot read {name}: it is not a regular file")
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"cannot read {name}: {error.strerror}") from None
    except ValueError as error:
        raise PolicyError(f"cannot read {name!r}: {error}") from None
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{name} is larger than 8 MiB", "check that it is the file that you meant")
    return data


def builtin_path(name: str) -> str:
    import policy_engine_policies

    folder: str = policy_engine_policies.__path__[0]
    files = {BUILTIN + file[:-5]: file for file in os.listdir(folder) if file.partition(".")[2] == "yaml"}
    if name not in files:
        raise PolicyError(f"there is no policy {name}", "choose from: " + ", ".join(sorted(files)))
    return os.path.join(folder, files[name])
