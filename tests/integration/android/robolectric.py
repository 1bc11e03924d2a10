"""Runs a JUnit class under Robolectric, offline, on Android's own classes of one API level."""

import subprocess

from tests.integration.android import jvm

FRAMEWORKS = {
    25: "7.1.0_r7-robolectric-r1-i7",
    31: "12-robolectric-7732740-i7",
    35: "15-robolectric-12650502-i7",
}
_MONITORS = {
    "lifecycle.ActivityLifecycleMonitor": "signalLifecycleChange(Stage stage, Activity activity)",
    "lifecycle.ApplicationLifecycleMonitor": "signalLifecycleChange(Application app, ApplicationStage stage)",
    "intent.IntentMonitor": "signalIntent(android.content.Intent intent)",
}


def libraries():
    without = ("androidx.test", "androidx.test.espresso")
    robolectric = jvm.artifacts("org.robolectric:robolectric:4.14.1", transitive=True, without=without)
    return [*robolectric, *jvm.artifacts("junit:junit:4.13.2", transitive=True)]


def write_stand_ins(folder):
    """Robolectric reports events to androidx.test, which Maven Central lacks. These classes ignore them."""
    register = "{ public static void registerInstance(%s) {} }"
    types = {
        "platform.app.InstrumentationRegistry": (
            "class",
            register % "Instrumentation a, android.os.Bundle b",
        ),
        "runner.lifecycle.Stage": ("enum", "{ PRE_ON_CREATE, CREATED }"),
        "runner.lifecycle.ApplicationStage": ("enum", "{ PRE_ON_CREATE, CREATED }"),
    }
    for monitor, method in _MONITORS.items():
        interface = f"androidx.test.runner.{monitor}"
        types[f"runner.{monitor}"] = "interface", "{}"
        types[f"runner.{monitor}Registry"] = "class", register % f"{interface} monitor"
        types[f"internal.runner.{monitor}Impl"] = (
            "class",
            f"implements {interface} {{ public void {method} {{}} }}",
        )
    folder.mkdir()
    for path, (kind, body) in types.items():
        package, _, name = path.rpartition(".")
        imports = "import android.app.*; import androidx.test.runner.lifecycle.*;"
        source = f"package androidx.test.{package}; {imports} public {kind} {name} {body}"
        (folder / f"{name}.java").write_text(source)
    return sorted(folder.iterdir())


def link_frameworks(folder):
    """Robolectric wants them in one folder, and reads the newest at every API level."""
    folder.mkdir()
    for version in FRAMEWORKS.values():
        (jar,) = jvm.artifacts(f"org.robolectric:android-all-instrumented:{version}")
        (folder / jar.name).symlink_to(jar)


def run(name, api_level, frameworks, class_path, **properties):
    """Returns the lines that the class printed."""
    properties |= {
        "robolectric.offline": "true",
        "robolectric.dependency.dir": frameworks,
        "robolectric.enabledSdks": api_level,
        "robolectric.conscryptMode": "OFF",
    }
    command = ["java", "--add-opens=java.base/java.io=ALL-UNNAMED"]
    command += [f"-D{key}={value}" for key, value in properties.items()]
    command += ["-cp", jvm.class_path(*class_path, *libraries(), *jvm.artifacts(jvm.ANDROID))]
    result = subprocess.run(
        [*command, "org.junit.runner.JUnitCore", name], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()
