"""What errors say about hostile text, about many rejects, and about a folder that has gone."""

import os
import pickle

import pytest

import beam_shards as bs
from beam_shards.tally import Reject
from tests.support import build, cli, write_files

STEERING = "\x1b]0;title\x07\r\x9b2J\u202e"
SPELT = r"\x1b]0;title\x07\r\x9b2J\u202e"


def test_error_spells_out_control_characters_and_keeps_other_text():
    error = bs.InputError(f"{STEERING}\n\tمی\u200cشود 猫\u3000é")
    assert str(error) == str(pickle.loads(pickle.dumps(error))) == f"{SPELT}\n\tمی\u200cشود 猫\u3000é"


def test_reject_is_one_line():
    assert str(Reject("a\nb", "c\nd", "e\nf")) == r"example 'a\nb' (e\nf): c\nd"


def test_file_name_in_an_error_is_text(tmp_path):
    root = write_files(tmp_path / "rows", {f"{STEERING}.jsonl": '{"x": 1}\nbroken\n'})
    with pytest.raises(bs.RejectsError) as caught:
        build(tmp_path / "out", bs.Table(root))
    assert SPELT in str(caught.value) and "\x1b" not in str(caught.value)


def test_users_warning_and_traceback_are_text(tmp_path):
    code = f"import warnings\ntext = {STEERING!r}\nwarnings.warn(text)\nraise ValueError(text)"
    run = cli("show", "loud.py", cwd=write_files(tmp_path, {"loud.py": code}))
    assert f"UserWarning: {SPELT}" in run.stderr and f"ValueError: {SPELT}" in run.stderr


def refusal(tmp_path, bad_in_ten, count=200):
    def fussy(example):
        if example["n"] == 1:
            raise KeyError("rare")
        if 0 < example["n"] % 10 <= bad_in_ten:
            raise ValueError(f"no file images/{example['n']:x}.jpg")
        return example

    with pytest.raises(bs.RejectsError) as caught:
        build(tmp_path, [{"n": n} for n in range(count)], transforms=[bs.Map(fussy)])
    return str(caught.value)


def test_most_rejected_points_at_the_commonest_reason(tmp_path):
    message = refusal(tmp_path, 9)
    assert "179 of the 180 rejects are like this one" in message and "ValueError" in message.splitlines()[-1]
    assert "max_rejects" not in message


def test_many_rejected_gives_the_reason_before_the_option(tmp_path):
    reason, option = refusal(tmp_path, 3).splitlines()[-2:]
    assert "59 of the 60" in reason and "max_rejects='30%'" in option


def test_few_rejected_may_be_left_out(tmp_path):
    message = refusal(tmp_path, 1)
    assert "max_rejects=20," in message and "commonest" not in message


def test_relative_path_in_a_deleted_folder_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(bs.UsageError, match="working directory has been deleted"):
        bs.load("out/data")


@pytest.mark.parametrize("command", ["info out", "build words.py --out out", "pack {0}/a.csv --out {0}/out --name a"])
def test_command_in_a_deleted_folder_says_so(tmp_path, command):
    gone = write_files(tmp_path, {"a.csv": "n\n1\n"}) / "gone"
    gone.mkdir()
    run = cli(*command.format(tmp_path).split(), cwd=gone, preexec_fn=lambda: os.rmdir(gone))
    assert run.stderr.startswith("Error: the working directory has been deleted") and run.stderr.count("\n") == 1
