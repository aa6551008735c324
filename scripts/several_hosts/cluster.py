"""A client, a scheduler, three workers and an S3 store, each on a host of its own."""

import json
import secrets
import sys
from contextlib import ExitStack
from pathlib import Path

from scripts.several_hosts.hosts import CHECKOUT, Host, Switch, prove_apart

_STORE_ADDRESS = "10.0.0.1"  # The first host that is plugged in.
_ENDPOINT = f"http://{_STORE_ADDRESS}:8333"
STEP = (sys.executable, "-m", "scripts.several_hosts.client")


class Cluster:
    def __init__(self, cleanup: ExitStack, weed: Path, dask_settings: dict[str, str]) -> None:
        self._key, self._secret = "several-hosts", secrets.token_hex(16)
        environment = dask_settings | {
            "AWS_ACCESS_KEY_ID": self._key,
            "AWS_SECRET_ACCESS_KEY": self._secret,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": _ENDPOINT,
            "AWS_EC2_METADATA_DISABLED": "true",
            "POLARS_MAX_THREADS": "1",
        }
        programs = sorted({CHECKOUT, Path(sys.prefix), Path(sys.base_prefix), weed.parent})
        self.switch = Switch(Host("rack", cleanup, programs, {}))
        self.store, self.scheduler, self.client, *self.workers = (
            self.switch.plug_in(Host(name, cleanup, programs, environment))
            for name in ("store", "scheduler", "client", "worker1", "worker2", "worker3")
        )
        self.address = f"tcp://{self.scheduler.address}:8786"
        self._weed = weed

    def start(self) -> None:
        prove_apart(self.switch.hosts)
        self._start_store()
        self._start_dask(self.scheduler, "scheduler")
        for worker in self.workers:
            self.start_worker(worker)
        self.step("make_bucket", _ENDPOINT)
        self.await_workers()

    def _start_store(self) -> None:
        credentials = [{"accessKey": self._key, "secretKey": self._secret}]
        identity = {"name": "mlbatch", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        self.store.file("s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ("-s3", "-s3.config=s3.json", "-master.telemetry=false", "-master.volumeSizeLimitMB=256")
        self.store.serve(self._weed, "server", f"-ip={self.store.address}", "-dir=/tmp", "-volume.max=40", *options)

    def start_worker(self, host: Host) -> None:
        self._start_dask(host, "worker", self.address, "--nthreads", "1")

    def _start_dask(self, host: Host, *arguments: str) -> None:
        own_address = ("--host", host.address, "--dashboard-address", f"{host.address}:0")
        host.serve(sys.executable, "-m", "dask", *arguments, *own_address)

    def await_workers(self) -> None:
        self.step("await_workers", self.address, len(self.workers))

    def step(self, name: str, *arguments: object) -> str:
        return self.client.run(*STEP, name, *arguments)

    def last_words(self) -> str:
        """The end of each host's log, which goes with the host."""
        logs = {host.name: host.file("log") for host in self.switch.hosts if host.file("log").exists()}
        return "\n".join(f"{name}: {line}" for name, log in logs.items() for line in log.read_text().splitlines()[-10:])
