"""Hosts on one machine. Each has its own network, processes, and empty temporary, home and working folder.
Only the machine's installed programs are common to them.

A host's namespaces have no names. They last as long as its first process, which ends when this one does, so even
SIGKILL leaves nothing behind, and nothing changes in the machine's own namespaces.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
PROGRAMS = ("ip", "unshare", "nsenter", "mount")
OWN_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")

# What a host runs may lie in a folder that is about to be hidden, so it is opened first and mounted again after.
_START = """
import os, subprocess, sys
own, kept = sys.argv[1].split(":"), {path: os.open(path, os.O_PATH) for path in sys.argv[2:]}
for folder in own:
    subprocess.run(["mount", "-t", "tmpfs", "own", folder], check=True)
for path, handle in kept.items():
    os.makedirs(path, exist_ok=True)
    bind = ["mount", "--no-canonicalize", "--bind", "-o", "ro", f"/proc/self/fd/{handle}", path]
    subprocess.run(bind, check=True, pass_fds=[handle])
os.chdir("/tmp")
print("ready", flush=True)
sys.stdin.read()
"""


class Failure(Exception):
    """Ends the script with its message."""


class Host:
    def __init__(self, name: str, cleanup: ExitStack, programs: list[Path], environment: dict[str, str]) -> None:
        """The folders of the `programs` stay in view, read-only."""
        self.name, self.address = name, ""
        self._environment = environment | {"PATH": os.environ["PATH"], "HOME": "/tmp", "PYTHONPATH": str(CHECKOUT)}
        namespaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc"]
        command = [*namespaces, sys.executable, "-c", _START, ":".join(OWN_FOLDERS), *map(str, programs)]
        # In a session of its own, so that Ctrl-C reaches only the script, which then ends the hosts in order.
        first = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        cleanup.enter_context(first)  # Closes its input. The kernel then kills every process of the host.
        if not first.stdout or not first.stdout.readline():
            raise Failure("Cannot make namespaces. Run this as root, on Linux.")
        self.process_id = first.pid
        self.run("ip", "link", "set", "lo", "up")

    def _inside(self, *command: object) -> list[str]:
        process = f"/proc/{self.process_id}"
        namespaces = [f"--net={process}/ns/net", f"--mount={process}/ns/mnt", f"--pid={process}/ns/pid_for_children"]
        return ["nsenter", *namespaces, f"--wd={process}/root/tmp", *map(str, command)]

    def start(self, *command: object, **options: Any) -> subprocess.Popen[str]:
        return subprocess.Popen(
            self._inside(*command), env=self._environment, text=True, start_new_session=True, **options
        )

    def serve(self, *command: object) -> None:
        with self.file("log").open("w") as log:
            self.start(*command, stdout=log, stderr=log)

    def run(self, *command: object) -> str:
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        printed, messages = process.communicate()
        if process.returncode:
            raise Failure(f"{' '.join(map(str, command))} failed on {self.name}:\n{messages}")
        return printed

    def file(self, name: str) -> Path:
        """One in the host's working folder, as this process reaches it."""
        return Path(f"/proc/{self.process_id}/root/tmp/{name}")


class Switch:
    """A bridge on a host of its own, with no route to anywhere else."""

    def __init__(self, host: Host) -> None:
        self._host, self.hosts = host, list[Host]()
        host.run("ip", "link", "add", "name", "switch", "up", "type", "bridge")

    def plug_in(self, host: Host) -> Host:
        self.hosts.append(host)
        host.address = f"10.0.0.{len(self.hosts)}"
        # Run from outside the switch's process namespace, where the host's process id means something.
        in_switch = ["nsenter", f"--net=/proc/{self._host.process_id}/ns/net"]
        cable = ["ip", "link", "add", host.name, "type", "veth", "peer", "name", "eth0", "netns", str(host.process_id)]
        subprocess.run([*in_switch, *cable], check=True)
        self._host.run("ip", "link", "set", host.name, "master", "switch", "up")
        host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        return host

    def cut(self, host: Host) -> None:
        self._host.run("ip", "link", "set", host.name, "down")

    def mend(self, host: Host) -> None:
        self._host.run("ip", "link", "set", host.name, "up")


def prove_apart(hosts: list[Host]) -> None:
    """Each host leaves a file in each of its folders, and then must find only its own."""
    folders = (*OWN_FOLDERS, ".")
    for host in hosts:
        host.run("touch", *(f"{folder}/mark-{host.name}" for folder in folders))
    for host in hosts:
        seen = host.run("find", *folders, "-maxdepth", "1", "-name", "mark-*", "-printf", "%f\\n").split()
        if seen != [f"mark-{host.name}"] * len(folders):
            raise Failure(f"{host.name} shares a folder with another host: it sees {seen}.")
