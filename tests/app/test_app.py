"""The page, served on loopback and driven in a real Chromium."""

import http.client
import shutil
import socket
import subprocess
import sys
import time

import psutil
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright
from support import FORMAT_1, read_csv, refusal, run_cli

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# The command, in a process that notes and stops any attempt to reach another host.
WATCHED = """
import sys
from plantjax import cli

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        target = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if target != "127.0.0.1":
            print("reached for", target, flush=True)
            raise OSError("only loopback")

sys.addaudithook(watch)
sys.exit(cli.main())
"""
MARKUP = "=1+1 <img src=x onerror=alert(1)> **a**_ :red[b] é.png"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    runs = [FORMAT_1, FORMAT_1 / "count/segmenter"]
    command = [sys.executable, "-c", WATCHED, "app", *map(str, runs), "--port", str(port)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            while not (listening := psutil.Process(process.pid).net_connections()):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            assert [connection.laddr for connection in listening] == [("127.0.0.1", port)]
            yield port
        finally:
            process.terminate()
    assert "reached for" not in log.read_text()
    assert "Traceback" not in log.read_text()


@pytest.fixture
def page(server):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page, requests = browser.new_page(), []
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"http://127.0.0.1:{server}")
        yield page
        browser.close()
    assert all(url.startswith((f"http://127.0.0.1:{server}", "data:", "blob:")) for url in requests)


def test_the_page_answers_as_predict_does(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FORMAT_1 / "photos/leaf.png", MARKUP)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(FORMAT_1 / "photos/rosette.png").resize((4000, 3000)).save("phone.JPG", exif=exif)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "phone.JPG").read_bytes()[:9000])
    names = [MARKUP, "cut.jpg", "phone.JPG"]
    page.locator("input[type=file]").set_input_files([tmp_path / name for name in names])

    for run, shown in [
        ("classify", lambda row: [row["label"], f"{float(row['confidence']):.1%}"]),
        ("count", lambda row: [f"{row['count']} leaves", f"{int(row['area_pixels']):,} pixels"]),
        ("count/segmenter", lambda row: [f"{float(row['area_fraction']):.1%}"]),
    ]:
        if run != "classify":
            page.get_by_role("combobox").click()
            page.get_by_role("option", name=str(FORMAT_1 / run), exact=True).click()
        run_cli("predict", FORMAT_1 / run, *names, "--out", out := f"{len(run)}.csv")
        first, _, last = rows = read_csv(out)
        expect(page.locator(".card .file")).to_have_text([MARKUP, "phone.JPG"])
        for i, row in enumerate((first, last)):
            for text in shown(row):
                expect(page.locator(".answer > :first-child, .answer").nth(2 * i)).to_contain_text(
                    text
                )
        expect(page.locator(".count")).to_have_count(2 * (run == "count"))
        expect(page.locator(".problem")).to_contain_text("cut.jpg: image file is truncated")
        sizes = "all => all.map(one => one.naturalHeight - one.naturalWidth)"
        assert page.locator(".card img").evaluate_all(sizes) == [0, 0, 120, 120]
        with page.expect_download() as download:
            page.get_by_role("button", name="Download the CSV").click()
        downloaded = read_csv(download.value.path())
        assert downloaded[0]["file"] == f"'{MARKUP}"
        for ours, theirs in zip(downloaded, rows, strict=True):
            assert numbers(ours) == pytest.approx(numbers(theirs), abs=2e-6)


def numbers(row):
    return {k: float(v) if v.replace(".", "").isdecimal() else v for k, v in row.items()}


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("127.0.0.1", "127.0.0.1", 101),
        ("127.0.0.1", "other.invalid", 403),
        ("other.invalid", "other.invalid", 403),
    ],
)
def test_other_sites_cannot_connect(server, host, origin, status):
    connection = http.client.HTTPConnection("127.0.0.1", server)
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    names = {"Host": f"{host}:{server}", "Origin": f"http://{origin}:{server}"}
    key = {"Sec-WebSocket-Key": "A" * 22 + "=="}
    connection.request("GET", "/_stcore/stream", headers=upgrade | names | key)
    with connection.getresponse() as response:
        assert response.status == status
    connection.close()


def test_mistakes_are_reported_before_serving(server, tmp_path, capsys):
    assert "not a run folder" in refusal(capsys, ["app", tmp_path])
    assert "another --port" in refusal(capsys, ["app", FORMAT_1 / "classify", "--port", server])
