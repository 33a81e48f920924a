import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from scipy import sparse

from torch_rgmp.datasets import _fetch, _registry, load_bookmarks, load_reuters

ARFF, XML = "bookmarks/bookmarks.arff", "bookmarks/bookmarks.xml"
FILES = {
    ARFF: b"@relation r\n@attribute row numeric\n@attribute TAG_a {0,1}\n@data\n"
    + b"".join(b"{0 %d,1 %d}\n" % (row, row % 2) for row in range(100)),
    XML: b'<labels><label name="TAG_a"/></labels>',
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A small Bookmarks served on loopback, registered in place of the real one."""
    site = SimpleNamespace(files=dict(FILES), requests=[], cut=0, fail=0, cache=tmp_path / "cache")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            body = site.files.get(self.path[1:], b"")
            body = b"" if len(site.requests) <= site.fail else body
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) - site.cut])

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}/"
        blob = hashlib.sha1(b"blob %d\0" % len(FILES[ARFF]) + FILES[ARFF]).hexdigest()
        monkeypatch.setattr(_registry, "MULAN", site.url)
        monkeypatch.setitem(_registry.GIT_BLOB_IDS, ARFF, blob)
        monkeypatch.setitem(_registry.SHA256, XML, hashlib.sha256(FILES[XML]).hexdigest())
        monkeypatch.setattr(_fetch, "_RETRIES", 0)
        monkeypatch.setenv("TORCH_RGMP_CACHE", str(site.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("TORCH_RGMP_DATA", raising=False)
        yield site
        server.shutdown()


def test_download_split_and_cache(site):
    data = load_bookmarks()
    assert sparse.issparse(data.train.X) and data.label_names == ["TAG_a"]
    rows = [split.X.toarray().ravel().tolist() for split in (data.train, data.val, data.test)]
    assert rows == [list(range(54)), list(range(54, 68)), list(range(68, 100))]
    load_bookmarks()
    assert len(site.requests) == 2


def test_a_damaged_cache_is_downloaded_again(site):
    load_bookmarks()
    (site.cache / ARFF).write_bytes(FILES[ARFF][:-20])
    assert len(load_bookmarks().test) == 32


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("fault", ["absent", "altered"])
def test_a_failed_download_says_what_to_do(site, file, fault):
    site.files[file] = b"" if fault == "absent" else FILES[file] + b" "
    expected = f"{re.escape(site.url + file)}.*put it in {re.escape(str(site.cache / 'bookmarks'))}"
    with pytest.raises(OSError, match=expected):
        load_bookmarks()
    assert not (site.cache / file).exists()


def test_a_broken_connection_leaves_no_half_file(site):
    site.cut = 10
    with pytest.raises(OSError, match="could not download"):
        load_bookmarks()
    assert not list((site.cache / "bookmarks").iterdir())


def test_a_failed_download_is_tried_again(site, monkeypatch):
    monkeypatch.setattr(_fetch, "_RETRIES", 1)
    site.fail = 1
    assert len(load_bookmarks().test) == 32 and len(site.requests) == 3


def test_the_data_folder_comes_first(site, tmp_path, monkeypatch):
    load_bookmarks()
    (tmp_path / "bookmarks").mkdir()
    (tmp_path / ARFF).write_bytes(FILES[ARFF] + b"{}\n")
    monkeypatch.setenv("TORCH_RGMP_DATA", str(tmp_path))
    with pytest.warns(UserWarning, match="differs from the published file"):
        assert len(load_bookmarks().test) == 33


def test_reuters_is_never_downloaded(site):
    with pytest.raises(FileNotFoundError, match="TORCH_RGMP_DATA"):
        load_reuters()
    assert not site.requests
