"""`datasets fetch`, against a server on the loopback interface."""

import hashlib
import io
import random
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gcpl_med.data import cards

TILE = random.Random(0).randbytes(300_000)


def zipped(name="set/tile.png"):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, TILE)
    return content.getvalue()


def tarred(name="set/tile.png", kind=tarfile.REGTYPE):
    content, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size, member.type = len(TILE) * (kind == tarfile.REGTYPE), kind
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(TILE))
    return content.getvalue()


class Source(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(asked)
        start = asked if server.resumes else 0
        self.send_response(206 if start else server.status)
        self.send_header("Content-Length", len(server.content) - start)
        self.end_headers()
        self.wfile.write(server.content[start : server.cut])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Source) as server:
        server.starts, server.cut, server.resumes, server.status = [], None, True, 200
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(cli, server, monkeypatch):
    card = cards.load_card("crc5k")

    def run(name, content, **checks):
        server.content = content
        right = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        local = card.model_copy(update={"downloads": [cards.Download(url=url, **right | checks)]})
        monkeypatch.setattr(cards, "load_card", lambda name: local)
        return cli("datasets", "fetch", "crc5k", "--data", "here")

    return run


@pytest.mark.parametrize(
    ("name", "content", "result"),
    [
        ("a.zip", zipped(), "set/tile.png"),
        ("a.tgz", tarred(), "set/tile.png"),
        ("a.csv", TILE, "a.csv"),
    ],
    ids=["zip", "tar", "plain"],
)
def test_a_download_is_unpacked_once(fetch, server, tmp_path, name, content, result):
    status, out, _ = fetch(name, content)
    assert status == 0
    assert "Licence: Creative Commons" in out
    assert (tmp_path / "here" / result).read_bytes() == TILE
    assert (fetch(name, content)[0], server.starts) == (0, [0])
    (tmp_path / "here" / result).unlink()
    fetch(name, content)
    assert (tmp_path / "here" / result).read_bytes() == TILE


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_goes_on(fetch, server, tmp_path, resumes):
    content, server.cut, server.resumes = zipped(), 200_000, resumes
    status, _, err = fetch("a.zip", content)
    assert (status, "again to resume" in err) == (2, True)
    server.cut = None
    assert fetch("a.zip", content)[0] == 0
    assert server.starts[1] > 100_000
    assert (tmp_path / "here/set/tile.png").read_bytes() == TILE


@pytest.mark.parametrize(
    ("name", "content", "checks", "message"),
    [
        ("a.zip", zipped(), {"sha256": "0" * 64}, "wrong SHA-256"),
        ("a.zip", zipped(), {"size": 5}, "wrong size"),
        ("a.zip", b"<html>Sign in</html>", {}, "cannot be unpacked"),
        ("a.zip", zipped("../../../tile.png"), {}, "outside the folder"),
        ("a.tgz", tarred("../../../tile.png"), {}, "outside the folder"),
        ("a.tgz", tarred(kind=tarfile.SYMTYPE), {}, "is a link"),
    ],
    ids=["checksum", "size", "not an archive", "zip path", "tar path", "link"],
)
def test_a_bad_download_leaves_nothing(fetch, tmp_path, name, content, checks, message):
    status, _, err = fetch(name, content, **checks)
    assert (status, message in err) == (2, True)
    assert not [path for path in tmp_path.rglob("*") if not path.is_dir()]


def test_a_missing_file_is_an_error(fetch, server):
    server.status = 404
    status, _, err = fetch("a.zip", b"")
    assert (status, "404" in err) == (2, True)


def test_a_set_with_no_address_prints_its_steps(cli):
    status, out, _ = cli("datasets", "fetch", "stanford_cars")
    assert (status, "cars_test_annos_withlabels.mat" in out) == (0, True)
