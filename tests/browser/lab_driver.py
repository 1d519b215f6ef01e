"""A real JupyterLab on the loopback interface, with settings of its own."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


class Lab:
    def __init__(self, url, token, folder):
        self.url, self.token, self.folder = url, token, folder

    def write(self, name, *cells):
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        cells = [nbformat.v4.new_code_cell(cell.strip()) for cell in cells]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), self.folder / name)

    def visit(self, page):
        page.set_default_timeout(120_000)
        page.goto(f"{self.url}lab?reset&token={self.token}")
        page.wait_for_function("window.jupyterapp?.restored !== undefined")
        page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")

    def open(self, page, name, *, kernel=True):
        self.visit(page)
        preference = {} if kernel else {"shouldStart": False, "canStart": False}
        command(page, "docmanager:open", path=name, factory="Notebook", kernelPreference=preference)
        page.wait_for_selector(".jp-Notebook .jp-Cell")
        if kernel:
            page.wait_for_function(
                "jupyterapp.shell.currentWidget.sessionContext?.kernelDisplayStatus === 'idle'"
            )

    def kernels(self, page):
        return page.request.get(f"{self.url}api/kernels?token={self.token}").json()


def command(page, name, **arguments):
    page.evaluate(
        "([name, given]) => jupyterapp.commands.execute(name, given).then(() => null)", [name, arguments]
    )


@contextmanager
def running_lab(home):
    folder, token = home / "work", secrets.token_hex(16)
    folder.mkdir(parents=True)
    for plugin, values in SETTINGS.items():
        path = home / f"settings/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    homes = {f"JUPYTER_{kind}_DIR": str(home / kind.lower()) for kind in ("CONFIG", "DATA", "RUNTIME")}
    homes |= {
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "spaces"),
    }
    homes["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    flags = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        f"--IdentityProvider.token={token}",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *flags],
            cwd=folder,
            env=os.environ | homes,
            stdout=log,
            stderr=log,
        )
    try:
        yield Lab(_address(server, home), token, folder)
    finally:
        server.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):  # a busy machine slows Jupyter's own shutdown
                server.wait(5)
        finally:
            server.kill()
            server.wait()


def _address(server, home):
    deadline = time.monotonic() + 120
    while "is running at" not in (home / "log").read_text():
        assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
        time.sleep(0.1)
    return json.loads((home / f"runtime/jpserver-{server.pid}.json").read_text())["url"]
