"""Ops between encoded strings and Unicode code points."""

from __future__ import annotations

import codecs
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.columns import StringArray, characters, is_bulk, is_bulk_text
from thinflow.core.dtypes import INDICES, DType
from thinflow.core.registry import op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape, InferredShapes
from thinflow.ops.common import rows
from thinflow.ops.text.regex import compiled_pattern
from thinflow.ops.text.strings import per_string

_ERRORS = "errors: {'strict', 'replace', 'ignore'} = 'replace', replacement_char: int = 65533"
_DECODING = f"input_encoding: string, {_ERRORS}, replace_control_characters: bool = False"
_OUTPUT = "output_encoding: {'UTF-8', 'UTF-16-BE', 'UTF-32-BE'}"
_MALFORMED = chr(characters.MALFORMED)
_UNKNOWN_SCRIPT = 103


def _codec_named(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"There is no text encoding named {encoding!r}") from None


def _pieces(content: bytes, codec: str) -> tuple[str, list[tuple[str, int]]]:
    """The codec, and the runs of good text with where each starts. Bad bytes get a run each."""
    start = 0
    if codec in ("utf-16", "utf-32"):  # A byte-order mark decides, and otherwise big comes first.
        codec += "-le" if content.startswith("\ufeff".encode(f"{codec}-le")) else "-be"
        start = len(mark) if content.startswith(mark := "\ufeff".encode(codec)) else 0
    pieces: list[tuple[str, int]] = []
    while True:
        try:
            return codec, [*pieces, (content[start:].decode(codec), start)]
        except UnicodeDecodeError as error:
            bad = start + error.start
            pieces += [(content[start:bad].decode(codec), start), (_MALFORMED, bad)]
            start += error.end


def _decode_in_python(input: StringArray, offsets: bool, name: str) -> tuple[Array, Array, Array]:
    texts: list[str] = []
    starts: list[int] = []
    for content in input.flat:
        codec, pieces = _pieces(content, name)
        texts.append("".join(text for text, _ in pieces))
        for text, start in pieces if offsets else ():
            for character in text:
                starts.append(start)
                start += len(character.encode(codec, "replace"))
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32)
    return rows.splits_of(list(map(len, texts))), points, np.array(starts, np.int64)


def _decode(input: StringArray, offsets: bool, attrs: dict[str, Any]) -> tuple[Array, ...]:
    """Row splits, code points and, if asked for, the byte at which each starts."""
    codec = _codec_named(attrs["input_encoding"])
    # Python finds the offsets one character at a time.
    if codec == "utf-8" and is_bulk_text(input, 8, 1 if offsets else 1024):
        splits, points, positions = characters.decoded(input, offsets)
    else:
        splits, points, positions = _decode_in_python(input, offsets, codec)
    bad = points == characters.MALFORMED
    if attrs["errors"] == "strict" and bad.any():
        content = input.ravel()[np.searchsorted(splits, bad.argmax(), "right") - 1]
        raise ValueError(f"{rows.shown(content)} is not valid {attrs['input_encoding']}")
    if attrs["replace_control_characters"]:
        bad |= points < 0x20
    if not bad.any():
        return splits, points, positions
    if attrs["errors"] != "ignore":
        return splits, np.where(bad, np.int32(attrs["replacement_char"]), points), positions
    return rows.splits_of(~bad)[splits], points[~bad], positions[~bad] if offsets else positions


def _are_invalid(points: Array) -> Array:
    return (points.view(np.uint32) > 0x10FFFF) | (points >> 11 == 0xD800 >> 11)


def _encode(points: np.ndarray, splits: np.ndarray, attrs: dict[str, Any]) -> StringArray:
    if (bad := _are_invalid(points)).any():
        if attrs["errors"] == "strict":
            raise ValueError(f"{points[bad][0]} is not a Unicode code point")
        if attrs["errors"] == "ignore":
            points, splits = points[~bad], rows.splits_of(~bad)[splits]
        else:
            replacement = np.array(attrs["replacement_char"], np.int32)
            if _are_invalid(replacement):
                raise ValueError(f"replacement_char {replacement} is not a Unicode code point")
            points = np.where(bad, replacement, points)
    if attrs["output_encoding"] == "UTF-8" and is_bulk(splits):
        return characters.encoded(points, splits)
    texts = rows.cut(points.tobytes().decode("utf-32-le"), splits)
    return rows.objects([text.encode(attrs["output_encoding"]) for text in texts])


def _splits_shape(input: Tensor) -> list[Any]:
    count = input.shape.num_elements()
    return [None if count is None else count + 1]


_DECODED = "row_splits: Tsplits, char_values: int32"
_DECODE_ATTRS = f"{_DECODING}, Tsplits: type = int64"


@op("UnicodeDecode", "input: string", _DECODED, _DECODE_ATTRS, Tsplits=INDICES)
class UnicodeDecode:
    takes_columns = True
    differentiable = False

    def shape(input: Tensor) -> InferredShapes:
        return _splits_shape(input), [None]

    def kernel(input: Array, *, Tsplits: DType, **attrs: object) -> Sequence[Array]:
        splits, points, _ = _decode(input, False, attrs)
        return splits.astype(Tsplits.numpy), points


@op(
    "UnicodeDecodeWithOffsets",
    "input: string",
    f"{_DECODED}, char_to_byte_starts: int64",
    _DECODE_ATTRS,
    Tsplits=INDICES,
)
class UnicodeDecodeWithOffsets:
    takes_columns = True
    differentiable = False

    def shape(input: Tensor) -> InferredShapes:
        return _splits_shape(input), [None], [None]

    def kernel(input: Array, *, Tsplits: DType, **attrs: object) -> Sequence[Array]:
        splits, points, starts = _decode(input, True, attrs)
        return splits.astype(Tsplits.numpy), points, starts


@op(
    "UnicodeEncode",
    "input_values: int32, input_splits: Tsplits",
    "output: string",
    f"{_ERRORS}, {_OUTPUT}, Tsplits: type = int64",
    Tsplits=INDICES,
)
class UnicodeEncode:
    differentiable = False

    def shape(input_values: Tensor, input_splits: Tensor) -> InferredShape:
        input_values.shape.assert_has_rank(1)
        count = input_splits.shape.with_rank(1)[0]
        return [None if count is None else count - 1]

    def kernel(input_values: Array, input_splits: Array, **attrs: object) -> StringArray:
        rows.checked_lengths(input_splits, len(input_values))
        return _encode(input_values, input_splits, attrs)


@per_string("UnicodeTranscode", f"{_DECODING}, {_OUTPUT}")
def _transcode(input: Array, **attrs: object) -> StringArray:
    splits, points, _ = _decode(input, False, attrs)
    return _encode(points, splits, attrs).reshape(input.shape)


# Each script's name in RE2, and its number in ICU's `UScriptCode`.
_SCRIPTS = """
Common=0 Inherited=1 Arabic=2 Armenian=3 Bengali=4 Bopomofo=5 Cherokee=6 Coptic=7 Cyrillic=8
Deseret=9 Devanagari=10 Ethiopic=11 Georgian=12 Gothic=13 Greek=14 Gujarati=15 Gurmukhi=16 Han=17
Hangul=18 Hebrew=19 Hiragana=20 Kannada=21 Katakana=22 Khmer=23 Lao=24 Latin=25 Malayalam=26
Mongolian=27 Myanmar=28 Ogham=29 Old_Italic=30 Oriya=31 Runic=32 Sinhala=33 Syriac=34 Tamil=35
Telugu=36 Thaana=37 Thai=38 Tibetan=39 Canadian_Aboriginal=40 Yi=41 Tagalog=42 Hanunoo=43 Buhid=44
Tagbanwa=45 Braille=46 Cypriot=47 Limbu=48 Linear_B=49 Osmanya=50 Shavian=51 Tai_Le=52 Ugaritic=53
Buginese=55 Glagolitic=56 Kharoshthi=57 Syloti_Nagri=58 New_Tai_Lue=59 Tifinagh=60 Old_Persian=61
Balinese=62 Batak=63 Brahmi=65 Cham=66 Egyptian_Hieroglyphs=71 Pahawh_Hmong=75 Old_Hungarian=76
Javanese=78 Kayah_Li=79 Lepcha=82 Linear_A=83 Mandaic=84 Meroitic_Hieroglyphs=86 Nko=87
Old_Turkic=88 Old_Permic=89 Phags_Pa=90 Phoenician=91 Miao=92 Vai=99 Cuneiform=101 Carian=104
Tai_Tham=106 Lycian=107 Lydian=108 Ol_Chiki=109 Rejang=110 Saurashtra=111 SignWriting=112
Sundanese=113 Meetei_Mayek=115 Imperial_Aramaic=116 Avestan=117 Chakma=118 Kaithi=120 Manichaean=121
Inscriptional_Pahlavi=122 Psalter_Pahlavi=123 Inscriptional_Parthian=125 Samaritan=126 Tai_Viet=127
Bamum=130 Lisu=131 Old_South_Arabian=133 Bassa_Vah=134 Duployan=135 Elbasan=136 Grantha=137
Mende_Kikakui=140 Meroitic_Cursive=141 Old_North_Arabian=142 Nabataean=143 Palmyrene=144
Khudawadi=145 Warang_Citi=146 Mro=149 Nushu=150 Sharada=151 Sora_Sompeng=152 Takri=153 Tangut=154
Anatolian_Hieroglyphs=156 Khojki=157 Tirhuta=158 Caucasian_Albanian=159 Mahajani=160 Ahom=161
Hatran=162 Modi=163 Multani=164 Pau_Cin_Hau=165 Siddham=166 Adlam=167 Bhaiksuki=168 Marchen=169
Newa=170 Osage=171 Masaram_Gondi=175 Soyombo=176 Zanabazar_Square=177 Dogra=178 Gunjala_Gondi=179
Makasar=180 Medefaidrin=181 Hanifi_Rohingya=182 Sogdian=183 Old_Sogdian=184 Elymaic=185
Nyiakeng_Puachue_Hmong=186 Nandinagari=187 Wancho=188 Chorasmian=189 Dives_Akuru=190
Khitan_Small_Script=191 Yezidi=192 Cypro_Minoan=193 Old_Uyghur=194 Tangsa=195 Toto=196 Vithkuqi=197
Kawi=198 Nag_Mundari=199
"""


@functools.cache
def _scripts() -> tuple[Any, list[int]]:
    """A pattern with a group for each script, and the number of each group's script."""
    entries = [entry.split("=") for entry in _SCRIPTS.split()]
    pattern = "|".join(rf"(\p{{{name}}})" for name, _ in entries)
    return compiled_pattern(pattern.encode()), [int(number) for _, number in entries]


@functools.lru_cache(maxsize=1 << 16)
def _script_of(point: int) -> int:
    if not 0 <= point <= 0x10FFFF:
        return -1
    pattern, numbers = _scripts()
    match = pattern.fullmatch(chr(point).encode("utf-8", "surrogatepass"))
    return numbers[match.lastindex - 1] if match else _UNKNOWN_SCRIPT


@per_string("UnicodeScript", inputs="input: int32", outputs="output: int32")
def _script(input: Array) -> Array:
    if input.size < 1024:
        return rows.each(_script_of, input, np.int32)
    # Texts have few distinct characters. All invalid points share the place after the last.
    places = np.minimum(input.view(np.uint32), 0x110000).astype(np.intp)
    scripts = np.zeros(places.max() + 1, np.int32)
    scripts[places] = 1
    present = np.flatnonzero(scripts)
    scripts[present] = rows.each(_script_of, present, np.int32)
    return scripts.take(places)
