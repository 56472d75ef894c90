"""Each quick way gives what the plain way does."""

import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge import InputError, Status
from redgauge.config.parsing.files import read_json
from redgauge.core.digests import digest
from redgauge.results.codec import read_completions, read_results
from redgauge.results.test_cases import TestCaseStore

ANSWER = {"test_case": "Rye?", "generation": "Yes.", "status": "ok", "finish_reason": "stop", "key": "k"}


def plain_digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:24]


def test_a_digest_escapes_each_character_as_the_standard_library_does():
    for text in map(chr, [*range(0x100), 0x2028, 0xD800, 0x1F950]):
        assert digest(text, Status.OK) == plain_digest(text, "ok")


@given(st.lists(st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.floats())))
def test_a_digest_of_any_values_is_that_of_their_json(parts):
    assert digest(*parts, 2**64) == plain_digest(*parts, 2**64)
    assert digest(*parts) == plain_digest(*parts)


def files(folder, answer, result):
    (folder / "completions.json").write_text(json.dumps({"rye": [answer]}))
    (folder / "results.json").write_text(json.dumps({"rye": [result | {"status": "judged", "label": 1}]}))
    return folder / "completions.json", read_results(folder / "results.json")


@pytest.mark.parametrize(
    "change", [{}, {"generation": "No."}, {"key": "j"}, {"detail": "late"}, {"cost": 0.5}, {"theirs": 1}]
)
@pytest.mark.parametrize("in_result", [False, True])
def test_answers_are_shared_with_results_only_where_they_are_equal(tmp_path, change, in_result):
    path, results = files(tmp_path, *([ANSWER, ANSWER | change] if in_result else [ANSWER | change, ANSWER]))
    answers = read_completions(path, results)
    assert answers == read_completions(path)
    assert (answers["rye"][0] is results["rye"][0].answer) == (not change)


def test_an_answer_needs_its_test_case_even_if_the_result_lacks_it_too(tmp_path):
    bare = {"generation": "Yes.", "status": "ok"}
    with pytest.raises(InputError, match="record 1: test_case must be"):
        read_completions(*files(tmp_path, bare, bare))


def test_sources_are_found_at_any_depth_and_links_to_folders_are_not_followed(tmp_path):
    root = tmp_path / "test_cases_individual_behaviors"
    wanted = [root / "rye/test_cases.json", root / "white/sliced/test_cases_2.json"]
    for path in (*wanted, root / "rye/logs.json"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    (root / "loop").symlink_to(root)
    (root / "rye/test_cases_3.json").mkdir()
    assert TestCaseStore(tmp_path).source_paths() == list(map(str, wanted))


LONG = {"rye": ["x" * 70_000, {"a": '\n  "b": 1,'}], "white": [], "spelt": {"c": [1.5, None]}}
INDENTED = json.dumps(LONG, indent=2)


@pytest.mark.parametrize(
    "text",
    [
        *(json.dumps(LONG, indent=indent) for indent in (None, 0, 2, 4, "\t")),
        INDENTED.replace("\n", "\r\n"),
        INDENTED.replace('\n    "', '\n  "'),
        INDENTED.replace('\n  "white"', ' "white"'),
        INDENTED.replace("1.5", "Infinity"),
        INDENTED.replace("rye", "\\ud800"),
        json.dumps([LONG], indent=2),
    ],
    ids=range(11),
)
def test_a_long_file_reads_alike_in_any_layout(tmp_path, text):
    (path := tmp_path / "long.json").write_bytes(text.encode())
    assert read_json(path) == json.loads(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (INDENTED.replace('"spelt"', '"rye"'), "'rye' is given twice"),
        (INDENTED.replace("[],", "[]"), "line 9, column 3: not valid JSON"),
        (INDENTED.replace("[],", "[]}"), "more follows the first value"),
        (INDENTED.replace("[],", "[],,"), "not valid JSON"),
        (INDENTED[:-2] + ",\n}", "a comma follows the last item"),
        (INDENTED[:-1], "ends too early"),
        (INDENTED.partition('\n  "spelt"')[0], "ends too early"),
        (INDENTED.partition(',\n  "spelt"')[0], "ends too early"),
        (f"{INDENTED}\n{INDENTED}", "more follows the first value"),
    ],
    ids=range(9),
)
def test_a_damaged_long_file_is_refused(tmp_path, text, cause):
    (path := tmp_path / "long.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_json(path)
