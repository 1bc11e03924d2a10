"""Gradle reads the sample's scripts and the exported module's. The Android plugin is a stand-in."""

import os
import shutil
import subprocess

import pytest

from tests.integration.android import jvm
from tests.support.commands import ROOT, cli
from tests.support.environments import conda_package

pytestmark = pytest.mark.external

PLUGINS = """
plugins { id 'java-gradle-plugin' }
gradlePlugin.plugins {
  ['com.android.application', 'com.android.library', 'org.jetbrains.kotlin.android'].each { name ->
    create(name) { id = name; implementationClass = 'StandIn' }
  }
}
"""
INIT = "beforeSettings { settings -> settings.pluginManagement.includeBuild('stand-in') }"


def test_the_app_gets_onnx_runtime_through_the_module(tmp_path):
    project = shutil.copytree(ROOT / "examples/android", tmp_path / "project")
    module = ("--set", "package=com.example.policy", "--out", project / "policy")
    assert cli("export", "--format", "gradle", "--policy", "builtin:android", *module).exit_code == 0
    shutil.copytree(jvm.PROGRAMS / "gradle", project / "stand-in/src/main/java")
    (project / "stand-in/build.gradle").write_text(PLUGINS)
    (tmp_path / "init.gradle").write_text(INIT)
    prefix = conda_package("gradle")
    command = [prefix / "bin/gradle", "--offline", "--no-daemon", "--init-script", tmp_path / "init.gradle"]
    result = subprocess.run(
        [*command, ":app:dependencies", "--configuration", "compileClasspath"],
        cwd=project,
        env=os.environ | {"GRADLE_USER_HOME": str(tmp_path / "home"), "JAVA_HOME": str(prefix / "lib/jvm")},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    assert "com.microsoft.onnxruntime:onnxruntime-android:" in result.stdout.partition("project :policy")[2]
