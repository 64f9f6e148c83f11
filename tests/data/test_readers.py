"""Data as people keep it, and files as people save them."""

import io
import json

import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image

import repscope as rs
from repscope.data.readers.opening import open_samples
from repscope.models.checking import open_data

ROWS = [
    ["id", "text", "code", "score", "take"],
    ["007", 'Café "olé"; très bien', "01", "0.5", "1"],
    ["008", "NA", "10", "-1.25", "2"],
    ["009", "Naïve, but fine", "02", "", "3"],
]
EXPECTED = [
    ("007", 'Café "olé"; très bien', {"code": "01", "score": 0.5, "take": 1}),
    ("008", "NA", {"code": "10", "score": -1.25, "take": 2}),
    ("009", "Naïve, but fine", {"code": "02", "score": None, "take": 3}),
]


def read(data, **options):
    return [(s.id, s.value, s.labels) for s in open_data(data, False, **options).read(0)]


def table(rows=ROWS, sep=","):
    return pd.DataFrame(rows).to_csv(sep=sep, index=False, header=False, lineterminator="\n")


def written(folder, content, name="data.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def recordings(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, np.zeros(100), 8000)


SAVED = {
    "clean": table(),
    "semicolons and decimal commas": table(
        [[c.replace(".", ",") for c in row] for row in ROWS], ";"
    ),
    "tabs": table(sep="\t"),
    "excel's separator line": "sep=;\n" + table(sep=";"),
    "byte-order mark": table().encode("utf-8-sig"),
    "utf-16": table(sep="\t").encode("utf-16"),
    "windows-1252": table().encode("cp1252"),
    "crlf": table().replace("\n", "\r\n"),
    "title": "Results, as of Monday\n\n" + table(),
    "padded title": "Results;;;;\n;;;;\n" + table(sep=";"),
    "empty rows": table().replace("\n", "\n,,,,\n\n"),
    "empty columns": table([["", *row, ""] for row in ROWS]),
    "other case": table([[f" {name.upper()}" for name in ROWS[0]], *ROWS[1:]]),
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_clean_result(tmp_path, way):
    assert read(written(tmp_path, SAVED[way])) == EXPECTED


def test_jsonl_frames_and_datasets_give_the_same(tmp_path):
    records = [{"id": id_, "text": text, **labels} for id_, text, labels in EXPECTED]
    jsonl = written(tmp_path, "\n\n".join(map(json.dumps, records)), "data.jsonl")
    hub = datasets.Dataset.from_list(records)
    for data in (jsonl, records, pd.DataFrame(records), hub, hub.to_iterable_dataset()):
        assert read(data) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("lines.txt", 'one, two\n\n"three\x85 four\n', ["one, two", '"three\x85 four']),
        ("one.csv", "text\nyes, sir\nno, sir\n", ["yes, sir", "no, sir"]),
        ("two.csv", 'text,n\n"a\nb",1\nc,2\n', ["a\nb", "c"]),
        (
            "stray.tsv",
            '"It is good\t1\nnot so\t0\nends here"\t1\n',
            ['"It is good', "not so", 'ends here"'],
        ),
        ("titled.tsv", 'Reviews\n"a b\t1\nc d\t0\ne f"\t1\n', ['"a b', "c d", 'e f"']),
        (
            "bare.csv",
            "good film,up\nbad film,down\nso so,flat\n",
            ["good film", "bad film", "so so"],
        ),
        ("joined.csv", "text,n\na,1\ntext,n\nb,2\n", ["a", "b"]),
        ("word.csv", "some words\ntext\nmore words\n", ["some words", "text", "more words"]),
        ("unnamed.csv", "stars,opinion\n5,very good\n1,so bad\n", ["very good", "so bad"]),
    ],
)
def test_text_keeps_its_commas_quotes_and_rows(tmp_path, name, content, texts):
    assert [text for _, text, _ in read(written(tmp_path, content, name))] == texts


def test_the_published_imdb_file_keeps_all_its_rows(shared):
    rows = read(shared / "data/sentences/imdb_labelled.txt")
    assert len(rows) == 1000
    assert sum(labels["column_2"] for _, _, labels in rows) == 500


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("text,label\n", "no rows"),
        ("text,label\na,1\nb, and c,0\nd,1\n", "Line 3"),
        ('text,label\n"a, b",1\n"open,0\nd,1\n', "line 3.*stray quote"),
        ("text,label\na,1\n,0\n", "nothing in the column 'text', on line 3"),
        ("text,Text\na,b\n", "more than one column"),
        ("id,text\n1,a\n1,b\n", "more than one sample"),
        ("first,second\nsome words here.,more words here.\n", "column="),
        ("text;size\na;1,234\nb;2,500\n", "decimals or thousands"),
        ("text,n\ngood,1\nbad,2\nTotal,3\n", "Line 4.* is a total"),
        ("text\nЭто очень хороший фильм\nПлохой телефон\n".encode("cp1251"), "Save it as UTF-8"),
        ("0,1,2\n5,3,4\n", "header or a row"),
        (bytes(range(256)), "not text"),
    ],
)
def test_what_is_broken_or_ambiguous_names_its_cause(tmp_path, content, message):
    with pytest.raises(rs.InputError, match=message):
        read(written(tmp_path, content))


def test_labels_that_are_equal_only_as_numbers_stay_apart(tmp_path):
    rows = read(written(tmp_path, "text,version\na,1.1\nb,1.10\n"))
    assert [labels["version"] for _, _, labels in rows] == ["1.1", "1.10"]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("0,1,name\n0.5,1.5,a\n2.5,3.5,b\n", [[0.5, 1.5], [2.5, 3.5]]),
        ("index,0,1\n0,0.5,1.5\n1,2.5,3.5\n", [[0.5, 1.5], [2.5, 3.5]]),
        ("0,1\n1,0\n", [[0, 1], [1, 0]]),
        ("0,125\n-1,05\n", [[0.125], [-1.05]]),
    ],
)
def test_tables_of_features(tmp_path, content, rows):
    path = written(tmp_path, content)
    assert (
        rs.load(path)["data"].tolist() == [value[0].tolist() for _, value, _ in read(path)] == rows
    )


def test_a_table_of_one_feature_can_be_captured_into_a_store(tmp_path):
    path = written(tmp_path, "x\n0.5\n1.5\n2.5\n")
    acts = rs.capture(torch.nn.Sequential(torch.nn.Identity()), path, out=tmp_path / "store")
    assert acts[-1].tolist() == [[0.5], [1.5], [2.5]]


def test_a_stray_word_among_measurements_is_refused(tmp_path):
    with pytest.raises(rs.InputError, match=r"Line 3.*'oops'"):
        rs.load(written(tmp_path, "a,b\n1.5,2\noops,3\n2.5,4\n3.5,1\n"))


def test_a_folder_with_metadata_and_windows_paths(tmp_path):
    recordings(tmp_path, "in/b.wav", "in/a.wav", "spare.wav")
    written(tmp_path, "File Name;Speaker\r\nin\\b.wav;01\r\n.\\in\\a.wav;02\r\n", "Metadata.CSV")
    rows = [(id_, labels) for id_, _, labels in read(tmp_path)]
    assert rows == [("in/b.wav", {"speaker": "01"}), ("in/a.wav", {"speaker": "02"})]
    assert "'spare.wav'" in open_samples(tmp_path).notes[0]


def test_class_folders_and_a_bare_folder_without_their_litter(tmp_path):
    recordings(tmp_path, "train/01/10.wav", "train/01/9.WAV", "test/02/1.flac")
    for litter in (".DS_Store", "train/01/._9.wav", "train/01/Thumbs.db"):
        written(tmp_path, b"\0", litter)
    assert [(id_, labels) for id_, _, labels in read(tmp_path)] == [
        ("test/02/1.flac", {"split": "test", "label": "02"}),
        ("train/01/9.WAV", {"split": "train", "label": "01"}),
        ("train/01/10.wav", {"split": "train", "label": "01"}),
    ]
    assert [labels for _, _, labels in read(tmp_path / "train/01")] == [{}, {}]


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        (
            "LA_0079 LA_T_1138215 - A01 spoof",
            {"speaker": "LA_0079", "attack": "A01", "label": "spoof"},
        ),
        (
            "LA_0009 LA_T_1138215 alaw ita_tx A07 spoof notrim eval",
            {"codec": "alaw", "attack": "A07"},
        ),
        ("LA_T_1138215.wav genuine M0002 S05 - - -", {"speaker": "M0002", "label": "bonafide"}),
        ("T_4850 LA_T_1138215 F - - - AC3 A05 spoof -", {"attack": "A05", "label": "spoof"}),
    ],
)
def test_asvspoof_protocols_find_their_recordings(tmp_path, line, labels):
    recordings(tmp_path, "LA_train/flac/LA_T_1138215.flac")
    (tmp_path / "protocols").mkdir()
    ((id_, clip, found),) = read(written(tmp_path / "protocols", line + "\r\n", "train.trn.txt"))
    assert (id_, clip.header) == ("LA_T_1138215", (100, 8000))
    assert labels.items() <= found.items()


def test_a_datasets_images_and_audio():
    image, sound = Image.new("RGB", (3, 2), "red"), io.BytesIO()
    soundfile.write(sound, np.zeros(100), 8000, format="WAV")
    hub = datasets.Dataset.from_dict(
        {"image": [image], "audio": [{"bytes": sound.getvalue(), "path": None}], "label": [4]}
    )
    hub = hub.cast_column("audio", datasets.Audio(decode=False))
    ((_, picture, labels),) = read(hub)
    assert (picture.read().tobytes(), labels) == (image.tobytes(), {"label": 4})
    assert read(hub, column="audio")[0][1].header == (100, 8000)
