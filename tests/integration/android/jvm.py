"""Exports a policy, compiles it against artifacts from Maven Central, and runs it."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from tests.support.commands import cli
from tests.support.testbed import FOLDER

OLDEST, NEWEST = (f"com.microsoft.onnxruntime:onnxruntime:{version}" for version in ("1.17.3", "1.24.1"))
ANDROID = "org.robolectric:android-all:12-robolectric-7732740"
PROGRAMS = Path(__file__).with_name("java")


def artifacts(coordinates, transitive=False, without=()):
    """The files of group:name:version[:type], downloaded once. Raises LookupError if it is not served.

    `without` has the groups of the dependencies to leave out.
    """
    folder = FOLDER / f"maven-{coordinates.replace(':', '_')}"
    if not folder.exists():
        group, name, version, kind = [*coordinates.split(":"), "jar"][:4]
        exclusions = "".join(
            f"<exclusion><groupId>{other}</groupId><artifactId>*</artifactId></exclusion>"
            for other in without
        )
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            Path(scratch, "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>t</artifactId>"
                f"<version>1</version><dependencies><dependency><groupId>{group}</groupId>"
                f"<artifactId>{name}</artifactId><version>{version}</version><type>{kind}</type>"
                f"<exclusions>{exclusions}</exclusions></dependency></dependencies></project>"
            )
            goal = ["copy-dependencies"] if transitive else ["copy", f"-Dartifact={coordinates}"]
            maven = ["mvn", "-q", "-B", f"dependency:{goal[0]}", *goal[1:], "-DoutputDirectory=files"]
            result = subprocess.run(maven, cwd=scratch, capture_output=True, text=True, timeout=900)
            if result.returncode and re.search("Could not find artifact|was not found in", result.stdout):
                raise LookupError(f"the Maven repository does not serve {coordinates}")
            assert result.returncode == 0, result.stdout
            Path(scratch, "files").rename(folder)
    return sorted(folder.iterdir())


def class_path(*entries):
    return os.pathsep.join(map(str, entries))


def export(folder, policy, *arguments):
    result = cli("export", "--format", "java", "--policy", policy, "--out", folder, *arguments)
    assert result.exit_code == 0, result.stderr
    return sorted(folder.rglob("*.java"))


def javac(sources, libraries, out):
    strict = [
        "--release",
        "8",
        "-proc:none",
        "-encoding",
        "ascii",
        "-Xlint:all,-options,-classfile,-path",
        "-Werror",
    ]
    result = subprocess.run(
        ["javac", *strict, "-cp", class_path(*libraries), "-d", out, *sources], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


class App:
    """The export and the programs in java/, compiled against the oldest ORT."""

    def __init__(self, folder, policy, *arguments):
        self.classes = folder / "classes"
        sources = [*export(folder / "src", policy, *arguments), *PROGRAMS.glob("*.java")]
        javac(sources, [*artifacts(OLDEST), *artifacts(ANDROID)], self.classes)

    @classmethod
    def of_sources(cls, sources, classes):
        """An app that another version exported."""
        app = cls.__new__(cls)
        app.classes = classes
        javac(sources, [*artifacts(OLDEST), *artifacts(ANDROID)], classes)
        return app

    def public_api(self):
        """Each public member, after the name of its class."""
        for name in ("OrtPolicy", "Trial", "Device", "AndroidDevice"):
            command = ["javap", "-public", "-cp", self.classes, f"ortpolicy.{name}"]
            for line in subprocess.check_output(command, text=True).splitlines():
                yield f"{name}: {line.strip()}"

    def run(self, program, *arguments, ort=NEWEST, stdin=None, status=0):
        path = class_path(self.classes, *artifacts(ort))
        result = subprocess.run(
            ["java", "-Dfile.encoding=UTF-8", "-cp", path, f"ortpolicy.{program}", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stderr
        return result.stdout.splitlines()
