"""`olcl view`: what it plays, and what it refuses to serve."""

import contextlib
import http.client
import re
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from olcl_gym.errors import SettingsError
from olcl_gym.eval.report.server import Server
from olcl_gym.eval.report.viewer import Viewer
from olcl_gym.render import theme
from olcl_gym.render.picture import LOOK_AHEAD
from olcl_gym.scenarios import pack_scenarios
from tests.eval.report.watching import HOSTILE, SPAN, WALKER, drawn, listed, street, wait_for_time
from tests.eval.run.samples import OLCL, ROOT, run

RELEASED = Path(__file__).parents[2] / "released" / "f5c491f"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two runs, a and b, whose scenes have since moved to moved.olcl."""
    folder = tmp_path_factory.mktemp("viewed")
    pack_scenarios([street("near", 30), street(HOSTILE)], folder / "streets.olcl")
    for name, policies in {"a": {"p": "constant_velocity", "left out": "idm"}, "b": {"p": "brake"}}.items():
        run(policies, folder / "streets.olcl", metrics=["safety", "progress", "realism"], out=folder / name)
    (folder / "streets.olcl").rename(folder / "moved.olcl")
    return folder


@contextlib.contextmanager
def serving(*folders, scenarios=None):
    """A server in this process, whose statistics are never begun."""
    with Server(Viewer(folders, scenarios)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder / "a") as server:
        yield server


def ask(server, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path.replace("SECRET", server.secret), headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.headers, answer.read()


def test_the_command_plays_any_episode_of_several_runs_and_then_shows_the_whole_report(visit, folder):
    command = [
        *OLCL,
        "view",
        folder / "a",
        folder / "b",
        "--scenarios",
        folder / "moved.olcl",
        "--policy",
        "p*",
    ]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    ) as process:
        try:
            url = process.stdout.readline().split()[-1]
            listening = [each.laddr for each in psutil.Process(process.pid).net_connections("inet")]
            assert listening == [("127.0.0.1", urlsplit(url).port)]
            page = visit(url)
            expect(page.locator("#findings")).to_be_visible(timeout=120_000)
            assert {name for (name,) in listed(page, "policy")} == {"log_replay", "p (a)", "p (b)"}
            page.select_option("[name=policy]", "p (a)")
            page.locator("#episode-list tr", has_text=HOSTILE).first.click()
            expect(page.locator(".player canvas")).to_have_count(3, timeout=120_000)
            page.keyboard.press("Home")
            page.keyboard.press("Shift+ArrowRight")
            wait_for_time(page, 1)
            walker = drawn(page, 2, theme.PEDESTRIAN).mean(axis=0)
            assert walker == pytest.approx([WALKER[0] - 10 - LOOK_AHEAD * SPAN, WALKER[1]], abs=0.3)
            page.go_back()
            expect(page.locator(".player")).to_be_hidden()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["", "episodes", "statistics", "drives/0"])
def test_it_answers_its_own_page_also_through_a_forwarded_port(server, name):
    forwarded = {"Host": "localhost:9000", "Origin": "http://localhost:9000", "Sec_Fetch_Site": "same-origin"}
    for headers in ({}, forwarded):
        status, answer, body = ask(server, f"/SECRET/{name}", **headers)
        assert status == 200 and body and "Access-Control-Allow-Origin" not in answer
        policy = answer["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in policy and "unsafe" not in policy.partition("script-src")[2]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example:80"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_it_refuses_other_sites_even_with_the_secret(server, headers):
    assert {ask(server, f"/SECRET/{name}", **headers)[0] for name in ("", "episodes", "drives/0")} == {403}


def test_it_serves_nothing_without_the_secret_and_no_files(server):
    for path in ("/", "/episodes", "/drives/0", f"/{'0' * 32}/", "//SECRET0/"):
        status, _, body = ask(server, path)
        assert status == 403 and server.secret.encode() not in body
    for name in ("run.json", "../run.json", "drives/index.json", "drives/-1", "drives/18", "drives/0/"):
        assert ask(server, f"/SECRET/{name}")[0] == 404
    assert ask(server, "/SECRET/", "POST")[0] == 501


def test_it_says_how_to_watch_scenes_that_have_moved(visit, server, folder):
    page = visit(server.url)
    page.locator("#episode-list a").first.click()
    expect(page.locator(".player code").first).to_have_text(f"olcl view {folder / 'a'} --scenarios SCENES")


def test_a_run_that_is_replaced_is_not_mixed_with_its_successor(folder, tmp_path):
    own = shutil.copytree(folder / "b", tmp_path / "run")
    viewer = Viewer([own], folder / "moved.olcl")
    assert "parts" in viewer.drive(0)["entries"]["0"]
    run("idm", [street("near", 30)], metrics="safety", out=own, overwrite=True)
    assert "has changed" in viewer.drive(0)["entries"]["0"]["problem"]


def test_every_drive_of_a_version_1_run_with_moved_scenes_is_served():
    viewer = Viewer([RELEASED / "run-stopping"], RELEASED / "scenes.olcl")
    count = len((RELEASED / "run-stopping" / "episodes.csv").read_text().splitlines()) - 1
    assert [list(viewer.drive(key)["entries"][str(key)]) for key in range(count)] == [["parts"]] * count
    assert viewer.drive(count) is None


def test_a_port_that_is_taken(server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SettingsError, match=re.escape(f"Cannot serve on port {port}")):
            Server(server.viewer, port)
