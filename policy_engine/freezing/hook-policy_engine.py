from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

from policy_engine.probing.installed import all_entry_points

_plugins = all_entry_points()
hiddenimports = [
    *collect_submodules("google.protobuf"),
    *(f"policy_engine.{name}" for name in ("engine", "decision", "measure.trial")),
    *(plugin.target.partition(":")[0] for plugin in _plugins),
]
datas = [entry for name in {plugin.distribution for plugin in _plugins} for entry in copy_metadata(name)]
datas += collect_data_files("policy_engine_policies")
datas += collect_data_files("onnx", include_py_files=True, includes=["onnx_ml_pb2.py"])
