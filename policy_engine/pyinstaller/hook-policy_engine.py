"""What PyInstaller cannot find by following imports: plugins, modules loaded by name, and data."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

from policy_engine.registry.installed import all_entry_points

_plugins = all_entry_points()
hiddenimports = [
    "policy_engine_schemas",
    *(f"policy_engine.{name}" for name in ("api", "live.session", "types.decision", "types.trial")),
    *collect_submodules("policy_engine_plugins.transforms"),
    *(plugin.target.partition(":")[0] for plugin in _plugins),
]
datas = [entry for name in {plugin.distribution for plugin in _plugins} for entry in copy_metadata(name)]
datas += collect_data_files("policy_engine_policies")
datas += collect_data_files("policy_engine_schemas")
