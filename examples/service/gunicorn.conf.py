import os
import shutil
import tempfile

wsgi_app = "app:app"
worker_class = "uvicorn_worker.UvicornWorker"
preload_app = True
# One variable sets both gunicorn's workers and each one's share of the cores.
workers = int(os.environ.setdefault("ORT_POLICY_WORKERS", "2"))
# Workers share their metrics through files. It must be set before prometheus_client is imported.
if not os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = os.environ["OWN_METRICS_DIR"] = tempfile.mkdtemp()


def child_exit(server, worker):
    from prometheus_client import multiprocess

    multiprocess.mark_process_dead(worker.pid)


def on_exit(server):
    if folder := os.environ.get("OWN_METRICS_DIR"):
        shutil.rmtree(folder, ignore_errors=True)
