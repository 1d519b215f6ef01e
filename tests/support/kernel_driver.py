"""Driving a real ipykernel the way a notebook front end does."""

import ast
import queue
import re
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import KernelManager

from perfnb import Report
from perfnb.formats.evidence import MIME_TYPE, from_data

SUPPORT = Path(__file__).parent
IMPORTS = "import asyncio, os, random, sys, threading, time, numpy as np, pandas as pd"
# As `%reset -f`, with one full collection in place of two. Each costs more than the usual test.
RESET = (
    "(lambda gc: [gc.freeze(), get_ipython().reset(False), gc.unfreeze(), gc.collect()])(__import__('gc'))"
)


@dataclass
class Reply:
    content: dict
    outputs: list = field(default_factory=list)
    """As a notebook would save them: updates replace what they update."""
    updates: list = field(default_factory=list)

    @property
    def status(self):
        return self.content["status"]

    @property
    def error(self):
        return self.content.get("ename")

    @property
    def traceback(self):
        return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(self.content["traceback"]))

    @property
    def printed(self):
        """Standard output, then standard error: the kernel may interleave them in mid-line."""
        return "".join(o["text"] for o in sorted(self.of_type("stream"), key=lambda o: o["name"] != "stdout"))

    @property
    def values(self):
        return [output["data"]["text/plain"] for output in self.of_type("execute_result")]

    @property
    def card(self):
        (card,) = [output["data"] for output in self.of_type("display_data") if MIME_TYPE in output["data"]]
        return card

    @property
    def report(self):
        return Report(from_data(self.card[MIME_TYPE]))

    @property
    def measurement(self):
        return self.report.evidence.checks[0].measurement

    @property
    def ran_once(self):
        return " ".join(self.measurement.ran_once)

    def of_type(self, kind):
        return [output for output in self.outputs if output["type"] == kind]


class Kernel:
    def __init__(self, prefix=(), env=None):
        argv = [*prefix, sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]

        class Specs(KernelSpecManager):
            def get_kernel_spec(self, name):
                return KernelSpec(argv=argv, language="python", env=env or {})

        self.manager = KernelManager(kernel_name="test", kernel_spec_manager=Specs())

    def __enter__(self):
        self.manager.start_kernel()
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.ok("%load_ext perfnb")
        self.ok(IMPORTS)
        self.process = psutil.Process(self.value("os.getpid()"))
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def reset(self, folder):
        # IPython's reset drops __spec__, without which Python 3.14's process pools cannot start.
        self.ok(f"{RESET}\n__spec__ = None\n%reload_ext perfnb\n{IMPORTS}\nos.chdir({str(folder)!r})")

    def send(self, code, **options):
        return self.client.execute(textwrap.dedent(code).lstrip("\n"), **{"stop_on_error": False} | options)

    def wait(self, request):
        outputs, updates = [], []
        while True:
            try:
                message = self.client.get_iopub_msg(timeout=180)
            except queue.Empty:
                raise AssertionError(f"the kernel hangs:\n{self.stacks()}") from None
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "status" and content["execution_state"] == "idle":
                break
            if kind == "update_display_data":
                (shown,) = [o for o in outputs if o.get("transient") == content["transient"]]
                updates.append(shown["data"])
                shown["data"] = content["data"]
            elif kind not in ("status", "execute_input"):
                outputs.append({"type": kind, **content})
        while (reply := self.client.get_shell_msg(timeout=180))["parent_header"]["msg_id"] != request:
            pass
        return Reply(reply["content"], outputs, updates)

    def run(self, code):
        return self.wait(self.send(code))

    def ok(self, code):
        reply = self.run(code)
        assert reply.status == "ok", reply.traceback
        return reply

    def value(self, expression):
        """In a message of its own, so that nothing which another thread prints gets into it."""
        shown = f"{{'text/x-value': repr(({expression}))}}"
        reply = self.ok(f"get_ipython().display_pub.publish({shown})")
        (text,) = filter(None, (each["data"].get("text/x-value") for each in reply.of_type("display_data")))
        return ast.literal_eval(text)

    def stacks(self):
        """Of the kernel and of what it has started."""
        dump = [Path(sys.executable).with_name("py-spy"), "dump", "--nonblocking", "--pid"]
        family = self.process, *self.process.children(recursive=True)
        found = (subprocess.run([*dump, str(each.pid)], capture_output=True, text=True) for each in family)
        return "\n".join(each.stdout + each.stderr for each in found)

    def tracers(self):
        """The pids that trace any of the kernel's threads."""
        pids = set()
        for thread in self.process.threads():
            with open(f"/proc/{self.process.pid}/task/{thread.id}/status") as status:
                pids.add(int(re.search(r"TracerPid:\s*(\d+)", status.read())[1]))
        return pids - {0}

    def assert_nothing_left(self):
        assert self.tracers() == set()
        assert [child for child in self.process.children() if "perfnb" in " ".join(child.cmdline())] == []


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
