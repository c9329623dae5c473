import json

import onnx
import onnxruntime
import pytest

from katafleet.common.errors import InputError
from katafleet.nn import random_net, read_net, write_net
from tests.nn.helpers import MIXED, TINY, TINY_NETS, boards
from tests.support import in_process, katafleet


def test_model_new_writes_a_net_and_never_replaces_one_unasked(tmp_path):
    path = tmp_path / "models" / "model.bin.gz"
    assert in_process("model", "new", "tiny", path, "--seed", 3).returncode == 0
    again = in_process("model", "new", "tiny", path)
    assert (again.returncode, "--force" in again.stderr) == (2, True)
    info = json.loads(in_process("model", "info", path, "--json").stdout)
    assert (info["name"], info["block_kinds"]) == (random_net("tiny", 3).name, {"ordinary": 1, "pooling": 1})
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("name", "start"), [("a.bin", b"random"), ("a.txt", b"random"), ("a.TXT.gz", b"\x1f\x8b")])
def test_the_suffix_sets_the_form(tmp_path, name, start):
    write_net(TINY, tmp_path / name)
    data = (tmp_path / name).read_bytes()
    assert data.startswith(start) and (b"@BIN@" in data) == (name == "a.bin")
    assert (read_net(tmp_path / name).conv_in == TINY.conv_in).all()


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match="did you mean b18c384nbt"):
        random_net("b18c384")
    with pytest.raises(InputError, match=r"end the name with one of \.bin\.gz"):
        write_net(TINY, tmp_path / "model.onnx")


def test_an_exported_graph_runs_at_any_batch_size(tmp_path):
    path = tmp_path / "model.onnx"
    assert in_process("model", "export", TINY_NETS[MIXED], path, "--size", 9).returncode == 0
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    assert [output.shape for output in session.run(None, vars(boards(3, 9)))] == [(3, 82), (3, 9), (3, 81)]
    assert session.get_modelmeta().custom_metadata_map["name"] == MIXED


def test_doctor_passes_a_sound_node_and_goes_on_after_a_failure(tmp_path):
    sound = katafleet("doctor", "--backend", "onnxruntime", "--store", tmp_path / "store", "--json")
    statuses = {check["check"]: check["status"] for check in json.loads(sound.stdout)["checks"]}
    assert sound.returncode == 0
    assert (statuses["store"], statuses["self-check"]) == ("ok", "ok")
    assert "ray" in statuses

    (tmp_path / "file").touch()
    broken = katafleet("doctor", "--backend", "onnxruntime", "--store", tmp_path / "file", "--address", "nowhere")
    assert broken.returncode == 1
    assert [line.split()[1] for line in broken.stdout.splitlines() if line.startswith("failed")] == ["ray", "store"]
    assert "ok       self-check" in broken.stdout
