import shutil
from importlib import metadata

import pytest

from policy_engine.registry import installed
from policy_engine.registry.installed import all_entry_points, installed_version


@pytest.fixture
def entries():
    """The cache in which the module keeps its answers."""
    entries = {}
    installed.use_cache(entries.get, entries.__setitem__)
    return entries


def plugin_names():
    return [entry.name for entry in all_entry_points()]


@pytest.mark.parametrize("damage", [b"[console_scripts]\nno value\n", b"\xff\xfe"])
def test_a_damaged_distribution_hides_no_plugin(damage, tmp_path, monkeypatch):
    sound = all_entry_points()
    (tmp_path / "other-1.dist-info").mkdir()
    (tmp_path / "other-1.dist-info" / "entry_points.txt").write_bytes(damage)
    monkeypatch.syspath_prepend(tmp_path)
    assert all_entry_points() == sound != []


def test_a_version_is_found_by_any_spelling():
    assert installed_version("Nvidia_ML.py") == metadata.version("nvidia-ml-py")


def test_a_missing_package_has_no_version():
    assert installed_version("acme-is-not-there") is None


def test_a_cached_answer_reads_no_metadata(entries, monkeypatch):
    first = all_entry_points(), installed_version("numpy"), installed_version("acme-is-not-there")
    monkeypatch.delattr(metadata, "distributions")
    assert (all_entry_points(), installed_version("numpy"), installed_version("acme-is-not-there")) == first


def test_the_cache_does_not_hide_a_new_plugin(entries, install_plugin):
    assert "acme" not in plugin_names()
    install_plugin("acme", "")
    assert "acme" in plugin_names()


def test_the_cache_does_not_keep_a_removed_plugin(entries, install_plugin):
    site = install_plugin("acme", "")
    assert "acme" in plugin_names()
    shutil.rmtree(site)
    assert "acme" not in plugin_names()


def test_the_next_process_sees_metadata_that_was_edited_in_place(entries, install_plugin):
    site = install_plugin("acme", "")
    assert "acme" in plugin_names()
    (site / "acme-1.0.dist-info" / "entry_points.txt").write_text("[ort_policy]\nrenamed = acme\n")
    installed._key.cache_clear()
    assert "renamed" in plugin_names()


def test_a_file_that_the_application_writes_keeps_the_cached_answers(entries, install_plugin):
    site = install_plugin("acme", "")
    all_entry_points()
    (site / "output.txt").write_text("")
    all_entry_points()
    assert len(entries) == 1
