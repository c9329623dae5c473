import os
import shutil
import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath

import pytest

from katafleet.common.errors import InputError, KatafleetError
from katafleet.configs import load_config
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.nets.sources import absolute_source, model_name, open_source
from katafleet.nn import net_bytes, parse_net, random_net
from katafleet.storage import Jobs, JobSpec, connect, current_net, open_store, read_net_file
from tests.coordinator.fleet import set_flags
from tests.support import in_process, katafleet, need

NETS = [net_bytes(random_net("tiny", seed)) for seed in range(3)]


def put(path, data, time):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (time, time))


@pytest.fixture
def playing(tmp_path):
    """Lets a feed look and announce, and gives the name and bytes that workers would then load."""
    store = open_store(str(tmp_path / "store"), create=True)
    job = Jobs(store).submit(JobSpec(name="job", config_text=load_config("quick").to_text()))

    def look(feed):
        feed.poll()
        feed.announce(store, job)
        net = current_net(store, job.id)
        return net.name, read_net_file(store, net)

    return look


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/models/run-s100-d200/model.bin.gz", "run-s100-d200"),
        ("/models/run-s100-d200/MODEL.txt.gz", "run-s100-d200"),
        ("/models/kata1-b18.bin.gz", "kata1-b18.bin.gz"),
        ("/models/not-random/model.bin", "not-random-net"),
    ],
)
def test_models_are_named_as_katago_names_them(path, name):
    assert model_name(PurePosixPath(path)) == name


def test_the_latest_time_wins_whatever_the_name_and_unfinished_files_are_passed_by(tmp_path):
    put(tmp_path / "s900/model.bin.gz", b"", 1000)
    put(tmp_path / "deep/s100/model.bin.gz", b"", 2000)
    put(tmp_path / "s1000/model.bin.gz", b"", 1000)
    for ignored in ("s2.tmp/model.bin.gz", ".hidden.bin.gz", "s100/model.ckpt", "s3/model.bin.gz.part"):
        put(tmp_path / ignored, b"", 3000)
    assert [offer.name for offer in open_source(str(tmp_path))()] == ["s100", "s1000", "s900"]


def test_a_half_written_net_is_reported_once_and_plays_when_it_is_whole(tmp_path, playing, caplog):
    models = tmp_path / "models"
    put(models / "first/model.bin.gz", NETS[0], 1000)
    feed = NetFeed(str(models))
    assert playing(feed) == ("first", NETS[0])

    put(models / "second/model.bin.gz", NETS[1][:-2000], 2000)
    assert playing(feed) == playing(feed) == ("first", NETS[0])
    assert [net.name for net in feed.rejected] == ["second"]
    assert playing(NetFeed(str(models))) == ("first", NETS[0])  # so too after a restart

    put(models / "second/model.bin.gz", NETS[1], 2000)
    assert playing(feed) == ("second", NETS[1])


def test_touching_an_older_net_rolls_back_and_losing_all_keeps_the_last(tmp_path, playing):
    models = tmp_path / "models"
    put(models / "a.bin.gz", NETS[0], 1000)
    put(models / "b.bin.gz", NETS[1], 2000)
    feed = NetFeed(str(models), random_if_empty=True)
    assert playing(feed)[0] == "b.bin.gz"
    os.utime(models / "a.bin.gz", (3000, 3000))
    assert playing(feed)[0] == "a.bin.gz"
    for path in models.iterdir():
        path.unlink()
    assert playing(feed)[0] == playing(NetFeed(str(models), random_if_empty=True))[0] == "a.bin.gz"


def test_a_single_file_is_followed_when_it_is_replaced(tmp_path, playing):
    put(tmp_path / "net", NETS[0], 1000)
    feed = NetFeed(str(tmp_path / "net"))
    playing(feed)
    put(tmp_path / "net", NETS[1], 1001)
    assert playing(feed) == ("net", NETS[1])


def test_a_random_net_plays_only_where_it_was_asked_for(tmp_path, playing):
    models = tmp_path / "models"
    models.mkdir()
    with pytest.raises(InputError, match="there is no net in"):
        NetFeed(str(models)).poll()
    feed = NetFeed(str(models), random_if_empty=True)
    name, data = playing(feed)
    assert name == "random"
    assert parse_net(data, "random").version

    put(models / "page.bin.gz", b"<html>Not found</html>", 1000)
    with pytest.raises(InputError, match=r"page\.bin\.gz"):
        NetFeed(str(models), random_if_empty=True).poll()
    put(models / "real.bin.gz", NETS[0], 2000)
    assert playing(feed)[0] == "real.bin.gz"


def test_an_s3_prefix_is_watched_and_one_object_can_be_named(s3_url, playing):
    bucket = connect(s3_url)
    bucket.put("s1/model.bin.gz", NETS[0])
    feed = NetFeed(s3_url)
    assert playing(feed) == ("s1", NETS[0])
    bucket.put("s2/model.bin.gz", NETS[1])
    assert playing(feed) == ("s2", NETS[1])
    assert playing(NetFeed(f"{s3_url}/s1/model.bin.gz")) == ("s1", NETS[0])
    for missing in (f"{s3_url}/s3/model.bin.gz", "s3://no-such-bucket/models"):
        with pytest.raises(InputError):
            NetFeed(missing).poll()


class _Files(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/plain":
            self.send_response(302)
            self.send_header("Location", f"http://127.0.0.1:{self.server.server_port}/net.bin.gz")
            self.end_headers()
        elif self.path == "/moved":
            self.send_response(302)
            self.send_header("Location", "/net.bin.gz")
            self.end_headers()
        elif self.path == "/cut":
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def https(tmp_path, monkeypatch):
    need(shutil.which("openssl"), "openssl is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=tmp_path)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None  # a look hangs up after the headers
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_https_url_is_followed_and_its_signature_is_never_shown(tmp_path, https, playing, monkeypatch):
    put(tmp_path / "net.bin.gz", NETS[0], 1000)
    feed = NetFeed(f"{https}/net.bin.gz?signature=secret")
    assert playing(feed) == ("net.bin.gz", NETS[0])
    put(tmp_path / "net.bin.gz", b"<html>Try later</html>", 2000)
    assert playing(feed) == ("net.bin.gz", NETS[0])
    assert "secret" not in feed.rejected[0].reason
    put(tmp_path / "net.bin.gz", NETS[2], 3000)
    assert playing(feed) == ("net.bin.gz", NETS[2])

    with pytest.raises(InputError, match="404") as refusal:
        NetFeed(f"{https}/other.bin.gz?signature=secret").poll()
    assert "secret" not in str(refusal.value)
    with pytest.raises(KatafleetError, match="not https"):
        NetFeed(f"{https}/plain").poll()
    assert open_source(f"{https}/moved")()[0].read() == NETS[2]
    with pytest.raises(KatafleetError, match="broke off"):
        open_source(f"{https}/cut")()[0].read()
    with monkeypatch.context() as patch, pytest.raises(KatafleetError, match="cannot fetch") as refusal:
        patch.setenv("no_proxy", "elsewhere")
        patch.setenv("https_proxy", https.replace("https://", "http://user:secret@"))  # which is no proxy
        NetFeed(f"{https}/net.bin.gz?signature=secret").poll()
    assert "secret" not in str(refusal.value)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(KatafleetError, match="CERTIFICATE_VERIFY_FAILED"):
        NetFeed(f"{https}/net.bin.gz").poll()


@pytest.mark.parametrize("source", ["http://127.0.0.1/net.bin.gz?signature=secret", "gs://bucket/models", ""])
def test_other_kinds_of_source_are_refused(source):
    with pytest.raises(InputError, match="not a model source") as refusal:
        absolute_source(source)
    assert "secret" not in str(refusal.value)


def test_a_signed_url_plays_and_reaches_neither_the_store_nor_a_log(tmp_path, https):
    store, signed = tmp_path / "store", ["--model", f"{https}/net.bin.gz?signature=secret"]
    put(tmp_path / "net.bin.gz", NETS[0], 1000)
    results = [in_process("job", "submit", "main", "--store", store, *signed)]
    put(tmp_path / "net.bin.gz", NETS[2], 2000)
    results.append(in_process("job", "set", "main", "--store", store, *signed))
    results.append(katafleet("run", "--no-ray", "--store", store, "--games", 1, *set_flags(), *signed))
    results += [in_process("job", *it, "--store", store) for it in (["show", "main"], ["list", "--json"])]
    assert [it.returncode for it in results] == [0] * 5
    assert not [it for it in results if "=secret" in it.stdout + it.stderr]
    assert not [path for path in store.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]
    assert list(store.glob("net.bin.gz/sgfs/*"))

    (tmp_path / "net.bin.gz").unlink()
    feed = NetFeed.of(opened := open_store(str(store)), Jobs(opened).get(1))
    feed.poll()
    assert (feed.newest.name, feed.newest.data) == ("net.bin.gz", NETS[2])


@pytest.mark.parametrize(
    "address",
    [
        "https://me:secret@127.0.0.1/n",
        "s3://AKIA:secret@bucket/n",
        "s3://AKIA:a/secret+b@bucket",
        "s3://b/n?sig=secret",
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        "job submit a --store s --model {}",
        "job submit a --store s --config match --set nnModelFile={}",
        "job submit a --store s --positions-on-nodes --set startPosesProb=1 --set startPosesFromSgfDir={}",
        "job list --store {}",
        "run --no-ray --store {}",
        "run --no-ray --config {}",
        "selfplay -config quick -output-dir s -models-dir {}",
        "model publish . {}",
        "verify {}",
    ],
)
def test_a_secret_in_an_address_is_refused_and_not_repeated(tmp_path, command, address):
    result = in_process(*command.format(address).split(), cwd=tmp_path)
    assert (result.returncode, "secret" in result.stdout + result.stderr, list(tmp_path.iterdir())) == (2, False, [])


def test_a_net_whose_file_name_is_not_unicode_gets_a_name_that_can_be_stored():
    assert model_name(PurePosixPath("caf\udce9/model.bin.gz")) == "caf?"
