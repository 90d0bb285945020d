"""Usage: python celery_app.py URI NAME. Starts a worker process, gives it tasks, and prints their results."""

import subprocess
import sys

from celery import Celery

uri, name, *role = sys.argv[1:]
app = Celery("jobs", broker=uri, backend="rpc://")
app.conf.update(task_default_queue=name, control_exchange=name, task_acks_late=True, task_queue_max_priority=5)


@app.task(name="add")
def add(left, right):
    return left + right


@app.task(name="flaky", bind=True)
def flaky(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    return f"after {task.request.retries} retries"


if role:
    app.worker_main(["worker", "--pool=solo", "--without-mingle", f"--hostname={name}@here"])
else:
    worker = subprocess.Popen([sys.executable, *sys.argv, "worker"], stdout=sys.stderr)
    try:
        print([result.get(timeout=40) for result in [add.apply_async((n, n), priority=n) for n in range(3)]])
        print(flaky.delay().get(timeout=20))
        print(*app.control.ping([f"{name}@here"], timeout=20)[0].values())
        app.control.shutdown([f"{name}@here"])
        print(worker.wait(20))
    finally:
        worker.kill()
    with app.connection() as connection:
        connection.default_channel.queue_delete(name)
