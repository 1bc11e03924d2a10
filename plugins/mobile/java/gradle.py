"""Lays the Java sources out as an Android library module for Gradle."""

import re
from collections.abc import Mapping

from policy_engine import PolicyEngineError
from policy_engine.plugin import version_tuple

ORT = "onnxruntime-android:1.24.1"
_BUILD = """// Written by `ort-policy export`. Export again to change it; do not edit.
plugins {
    id("com.android.library")
}

android {
    namespace = "%s"
    compileSdk = 35
    defaultConfig {
        minSdk = 24
        consumerProguardFiles("consumer-rules.pro")
    }
    compileOptions {
        sourceCompatibility = JavaVersion.VERSION_1_8
        targetCompatibility = JavaVersion.VERSION_1_8
    }
}

dependencies {
    api("com.microsoft.onnxruntime:%s")
}
"""
_CONSUMER_RULES = """# ONNX Runtime's native code finds its Java classes by name.
-keep class ai.onnxruntime.** { *; }
"""
_ATTRIBUTES = """# The next export knows its files by their checksums, so git must not change their line ends.
* -text
"""


def module(sources: Mapping[str, str], package: str, ort: str) -> dict[str, str]:
    if "." not in package:
        raise PolicyEngineError(
            "an Android module needs a package with a dot", "add --set package=com.example.policy"
        )
    if not re.fullmatch(r"onnxruntime[\w-]*:\d[\w.-]*", ort, re.A):
        raise PolicyEngineError(
            f"{ort!r} is not an ONNX Runtime archive and its version", f"write it like {ORT}"
        )
    if version_tuple(ort.partition(":")[2]) < (1, 17):
        raise PolicyEngineError(f"the runtime needs ONNX Runtime 1.17 or later, not {ort}")
    return {
        "build.gradle.kts": _BUILD % (package, ort),
        "consumer-rules.pro": _CONSUMER_RULES,
        ".gitattributes": _ATTRIBUTES,
        **{f"src/main/java/{path}": source for path, source in sources.items()},
    }
