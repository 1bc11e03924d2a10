import os
import shutil
import tempfile

wsgi_app = "app:app"
worker_class = "uvicorn_worker.UvicornWorker"
preload_app = True
# One variable sets both gunicorn's workers and each one's share of the cores.
workers = int(os.environ.setdefault("ORT_POLICY_WORKERS", "2"))
# Workers share their metrics through files. It must be set before prometheus_client is imported.
_metrics = os.environ["PROMETHEUS_MULTIPROC_DIR"] = (
    os.environ.get("PROMETHEUS_MULTIPROC_DIR") or tempfile.mkdtemp()
)


def child_exit(server, worker):
    from prometheus_client import multiprocess

    multiprocess.mark_process_dead(worker.pid)


def on_exit(server):
    shutil.rmtree(_metrics, ignore_errors=True)
