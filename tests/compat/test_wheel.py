import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

HOME = Path(__file__).parents[2]


def test_the_wheel_is_one_package_that_serves_both_apps_from_anywhere(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=HOME, check=True, capture_output=True)
    site = tmp_path / "site-packages"
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["lab"]

    command = [sys.executable, "-m", "lab", "up", "--rate-port=0", "--dashboard-port=0", "--json"]
    env = {**os.environ, "PYTHONPATH": str(site)}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as up:
        try:
            urls = json.loads(up.stdout.readline())
            apps = psutil.Process(up.pid).children()
            assert len(apps) == 2 and all(str(site) in " ".join(app.cmdline()) for app in apps)
            assert [httpx.get(url, trust_env=False, timeout=120).status_code for url in urls.values()] == [
                200,
                200,
            ]
        finally:
            up.terminate()
    assert up.returncode == 0 and not any(app.is_running() for app in apps)
