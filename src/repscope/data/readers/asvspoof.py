"""ASVspoof's protocol files: a line of space-separated fields for each recording, no header."""

import re
from itertools import product
from pathlib import Path

from repscope.core.errors import InputError
from repscope.data.readers.audio import Clip
from repscope.data.readers.samples import Sample

_KEYS = {"bonafide": "bonafide", "genuine": "bonafide", "human": "bonafide", "spoof": "spoof"}
_UTTERANCE = re.compile(r"[\w-]*[\d_][\w-]*(\.wav|\.flac)?")
# The fields, by how many there are.
_LAYOUTS = {
    4: "speaker utterance attack label",  # 2015
    5: "speaker utterance environment attack label",  # 2019
    7: "utterance label speaker phrase environment playback recorder",  # 2017
    8: "speaker utterance codec transmission attack label trim subset",  # 2021 LA
    10: "speaker utterance gender codec codec_quality codec_seed attack_tag attack label",  # 5
    13: "speaker utterance codec source attack label trim subset vocoder",  # 2021 DF
}


def is_protocol(lines: list[tuple[int, str]]) -> bool:
    """Whether the first lines each start with an utterance's code, and hold a key."""
    return all(
        len(fields) >= 4
        and any(_UTTERANCE.fullmatch(field) for field in fields[:2])
        and any(field.lower() in _KEYS for field in fields[1:])
        for fields in (line.split() for _, line in lines[:3])
    )


def protocol_samples(lines: list[tuple[int, str]], path: Path, root: Path | None) -> list[Sample]:
    names, rows = _field_names(lines[0][1].split()), []
    for number, line in lines:
        row = dict(zip(names, line.split(), strict=False))
        if len(line.split()) != len(names) or row["label"].lower() not in _KEYS:
            raise InputError(
                f"Line {number} of the protocol {path} is unlike the first, which has {len(names)} "
                "fields, one of them bonafide or spoof. Fix or remove it."
            )
        rows.append(row | {"label": _KEYS[row["label"].lower()]})

    stems = [Path(row.pop("utterance")).stem for row in rows]
    folder, suffix = _find_audio(stems[:200], path, root)
    clips = (Clip(folder / f"{stem}{suffix}") for stem in stems)
    return list(map(Sample, stems, clips, rows))


def _field_names(fields: list[str]) -> list[str]:
    names = [f"field_{index + 1}" for index in range(len(fields))]
    key = max(index for index, field in enumerate(fields) if field.lower() in _KEYS)
    layout = _LAYOUTS.get(len(fields), "").split()
    if layout[key : key + 1] == ["label"]:
        names[: len(layout)] = layout
    else:
        leading = ["speaker", "utterance"] if _UTTERANCE.fullmatch(fields[1]) else ["utterance"]
        names[: len(leading)] = leading
        names[key] = "label"
    return names


def _find_audio(stems: list[str], path: Path, root: Path | None) -> tuple[Path, str]:
    """Look where the corpus keeps it: beside the protocol, or in a sibling folder's flac/."""
    home = root or path.resolve().parent
    folders = [home, *sorted(home.glob("*/")), *sorted(home.glob("*/*/"))]
    if root is None:
        folders += sorted(home.parent.glob("flac*/")) + sorted(home.parent.glob("*/flac/"))
    for stem, folder, suffix in product(stems, folders, (".flac", ".wav")):
        if (folder / f"{stem}{suffix}").is_file():
            return folder, suffix
    raise InputError(
        f"{path.name} is an ASVspoof protocol, but its recordings, such as {stems[0]}.flac, are "
        f"not in or near {home}. Name their folder with root= (--root)."
    )
