"""No output destroys an input, becomes one, or fails only after the work."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import repscope as rs

NET = "net.py:build"
FACTORY = """
from torch import nn
def build(): return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 3))
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, rng):
    (tmp_path / "project/data").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    Path("net.py").write_text(FACTORY)
    for index in range(8):
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype="u1")).save(f"data/{index}.png")
    Path("table.csv").write_text(
        "id,file_name\n" + "".join(f"s{i},data/{i}.png\n" for i in range(8))
    )
    Path("data/metadata.csv").write_text("file_name\n" + "".join(f"{i}.png\n" for i in range(8)))


def refuses(cli, words, path):
    content = Path(path).read_bytes()
    done = cli(*words)
    assert (done.exit_code, Path(path).read_bytes()) == (2, content)
    assert "part of the input" in done.stderr
    assert "100%" not in done.stderr


@pytest.mark.parametrize("kind", ["recorded", "older", "saved again", "copied"])
@pytest.mark.parametrize(("data", "table"), [("table.csv",) * 2, ("data", "data/metadata.csv")])
def test_a_store_guards_what_it_was_captured_from(cli, tmp_path, monkeypatch, data, table, kind):
    home = Path.cwd()
    if kind == "saved again":
        rs.capture(NET, data, out="first").save("store")
        shutil.rmtree("first")
    else:
        rs.capture(NET, data, out="store")
    if kind == "older":
        Path("store/.sources.json").unlink(missing_ok=True)
    if kind == "copied":
        home = shutil.copytree(home, tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    Path("link.png").symlink_to(home / "data/1.png")
    result = rs.geometry(home / "store")
    for path in (home / table, home / "data/0.png", "link.png"):
        refuses(cli, ["inspect", home / "store", "-o", path], path)
        with pytest.raises(rs.InputError, match="part of the input"):
            result.save(path)
    for name in ["result.csv", "result.png"] * 2:
        result.save(home / name)


def test_what_a_table_lists_is_guarded(cli, tmp_path, monkeypatch):
    refuses(cli, ["inspect", NET, "table.csv", "-o", "data/0.png"], "data/0.png")
    report = rs.inspect(NET, "table.csv")
    monkeypatch.chdir(tmp_path)
    for name in ("table.csv", "data/0.png"):
        with pytest.raises(rs.InputError, match="part of the input"):
            report.save(f"project/{name}")


def test_training_never_writes_over_its_data(cli):
    shutil.copy("table.csv", "losses.csv")
    refuses(cli, ["train-dim", "losses.csv", "-o", ".", "--overwrite"], "losses.csv")
    dim = rs.DeepInfoMax(encoder=NET, local_layer="0", critic_units=4)
    with pytest.raises(rs.InputError, match="part of the input"):
        dim.fit("table.csv", 1, checkpoint="data/0.png", overwrite=True)
    with pytest.raises(rs.InputError, match="part of the input"):
        dim.fit("table.csv", 1).save("table.csv", overwrite=True)


@pytest.mark.parametrize("command", ["inspect never/loaded", "capture never/loaded", "train-dim"])
@pytest.mark.parametrize("out", ["net.py/new/a.html", f"new/{'long' * 99}.html"])
def test_an_output_that_cannot_be_written_is_found_first(cli, command, out):
    done = cli(*command.split(), "data", "-o", out)
    assert done.exit_code == 2
    assert "Cannot write" in done.stderr
    assert not Path("new").exists()


def test_a_saved_result_is_never_a_sample(cli):
    Path("data/metadata.csv").unlink()
    before = rs.capture(NET, "data")
    result = rs.geometry(before)
    for suffix in ["png", "svg", "pdf", "csv", "json"] * 2:
        result.save(f"data/result.{suffix}")
    assert cli("inspect", NET, "data", "-o", "data/result.png").exit_code == 0
    after = rs.capture(NET, "data")
    assert (after.ids, after.notes) == (before.ids, ())
    with pytest.raises(rs.InputError, match="would be read as data"):
        result.save("data/metadata.csv")


def test_a_saved_table_is_never_a_layer(rng):
    Path("layers").mkdir()
    np.save("layers/a.npy", rng.normal(size=(8, 3)))
    with pytest.raises(rs.InputError, match="would be read as data"):
        rs.geometry("layers").save("layers/result.csv")
    rs.geometry(np.eye(3)).save("layers/other.csv")
    assert rs.load("layers").layers == ["a"]


def test_overwriting_deletes_only_what_the_manifest_lists():
    old, new = (rs.Activations({name: np.eye(3)}) for name in ("old", "new"))
    old.save("store")
    old.save("store.replacement")
    names = "shard-00000.safetensors.bak", "shard-00007.json", "shard-1.csv", ".notes.partial"
    for name in names:
        Path("store", name).write_text("mine")
    assert rs.load(new.save("store", overwrite=True)).layers == ["new"]
    assert rs.load("store.replacement").layers == ["old"]
    assert all(Path("store", name).read_text() == "mine" for name in names)


def test_other_peoples_shards_are_no_store():
    Path("data/shard-00000.json").write_text("[]")
    with pytest.raises(rs.InputError, match="not a store"):
        rs.Activations({"a": np.eye(3)}).save("data", overwrite=True)


@pytest.mark.parametrize("name", ["plot.png", "plot.JPG", "plot"])
def test_a_figure_saved_by_matplotlib_is_no_sample(name):
    Path("data/metadata.csv").unlink()
    rs.geometry(rs.capture(NET, "data")).plot().savefig(f"data/{name}")
    assert len(list(Path("data").iterdir())) == 9
    assert len(rs.capture(NET, "data")) == 8


def test_a_users_table_is_not_taken_for_a_result_by_its_header():
    rows = "".join(f'{i},"{i}.png","ok"\n' for i in range(8))
    Path("data/metadata.csv").write_text(f'"step","file","note"\n{rows}')
    assert rs.label_names("data") == ["step", "note"]


def test_a_stores_result_can_be_saved_again_beside_its_images():
    rs.capture(NET, "data", out="store")
    for table in ({"x": [1]}, {"x": [2]}):
        result = rs.Result(table=pd.DataFrame(table), sources=rs.load("store").sources)
        result.save("data/mine.csv")
    assert pd.read_csv("data/mine.csv").x.tolist() == [2]
    with pytest.raises(rs.InputError, match="part of the input"):
        result.save("data/metadata.csv")
