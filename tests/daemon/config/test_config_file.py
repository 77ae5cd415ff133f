"""Files as people save them, and their mistakes."""

import pytest

PLAIN = "[kilnd]\nthreads = 3\nbackend = cpu\nmax-gpu-memory = 2G\n"
SAVED = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": "\ufeff" + PLAIN,
    "bom of a joined file": "# first\n\ufeff" + PLAIN,
    "no last newline": PLAIN.rstrip(),
    "no section": PLAIN.removeprefix("[kilnd]\n"),
    "padded section": PLAIN.replace("[kilnd]", " [ kilnd ]# ours"),
    "indented": PLAIN.replace("\n", "\n \t"),
    "no-break spaces": PLAIN.replace(" ", "\u00a0").replace("\n", "\u00a0\n"),
    "zero-width spaces": PLAIN.replace("\n", "\u200b# pasted\n\u202f\n\u200b"),
    "tight": PLAIN.replace(" ", ""),
    "colons": PLAIN.replace(" =", ":"),
    "capitals": PLAIN.upper(),
    "underscores": PLAIN.replace("-", "_"),
    "hash comments": PLAIN.replace("\n", " # it's 5\n#streams = 9\n"),
    "semicolon comments": PLAIN.replace("\n", "\t; 5\n  ;streams = 9\n"),
    "quotes": 'threads = \'3\' # three\nbackend = "cpu"\nmax-gpu-memory = "2 G"\n',
    "latin-1 comment": b"# gr\xf6\xdfe\n" + PLAIN.encode(),
    "long comment": "#" * 199 + "streams = 9" + " " * 5000 + "streams = 9\n" + PLAIN,
    "long trailing comment": PLAIN.replace("3\n", "3 ;" + " streams = 9" * 50_000 + "\n"),
    "comment after a section": PLAIN.replace("]", "] ; [other] streams = 9"),
    "empty comments": "backend = cpu\nthreads = 3 #\nmax-gpu-memory = 2\tG\t#\n",
    "version": "format_version = 1\n" + PLAIN,
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_means_the_same_however_it_was_saved(check, form):
    given = {name: value for name, (value, by) in check.shown(file=SAVED[form]).items() if by != "default"}
    assert given == {"threads": "3", "backend": "cpu", "max-gpu-memory": "2 GiB"}


MISTAKES = [
    ("thraeds = 2", "did you mean threads?"),
    ("drain = 2s", "did you mean drain-ms?"),
    ("--threads = 2", "did you mean threads?"),
    ("version = 1", "did you mean format-version?"),
    ("colour = red", '"colour" is not a setting; kilnd --check-config'),
    ("Max_Batch = 8", "max-batch is already set on line 2"),
    ("[server]", "expected the only section, [kilnd]"),
    ("[kilnd", "expected the only section, [kilnd]"),
    ("[kilnd] threads = 2", "on a line of its own"),
    ("[kilndx]", "expected the only section, [kilnd]"),
    ('threads = "2"#3', "after the closing quote"),
    ("threads 2", "expected NAME = VALUE"),
    ("    16", "expected NAME = VALUE"),
    ("threads =", 'threads: found ""'),
    ("threads = 2#3", 'threads: found "2#3"'),
    ("threads = 2\0" + "0", "NUL"),
    ('threads = "2', "not closed"),
    ('threads = "2" 3', "after the closing quote"),
    ("devices = " + "0" * 1001, "too long"),
    ("socket = ~/kiln.sock", "starts with /"),
    ("socket = /run/$USER/kiln.sock", "in quotes"),
    ("socket = /run/kiln.sock;", "in quotes"),
    ("socket = /" + "x" * 107, "Linux allows 107"),
    ("socket = /" + "\u00e9" * 60, f'"/{"?" * 39}..." has 121 bytes'),
    ("format-version = one", "expected 1"),
    ("format-version = 0", "expected 1"),
]


@pytest.mark.parametrize(("line", "complaint"), MISTAKES, ids=[ascii(line[:30]) for line, _ in MISTAKES])
def test_the_first_mistake_is_named_with_its_line(check, line, complaint):
    refusal = check.refusal(
        file=f"#{'-' * 300}\r\nmax-batch = 8\r\n\r\n{line}\r\nstreams = no\r\nnor this\r\n"
    )
    assert refusal.startswith("kilnd.conf:4: ")
    assert complaint in refusal


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "bom"])
@pytest.mark.parametrize("start", ["", "\n", "# why\n"], ids=["section", "empty line", "comment"])
def test_wide_encodings_are_refused_with_the_cure(check, encoding, mark, start):
    refusal = check.refusal(file=(mark + start + PLAIN).encode(encoding))
    assert refusal.startswith(("kilnd.conf:1: ", "kilnd.conf:2: "))
    assert refusal.endswith("as UTF-8")


def test_a_later_version_is_blamed_before_what_it_brought(check):
    refusal = check.refusal(file="new syntax\n[new]\nnew-key = 1\nformat-version = 2\n")
    assert refusal.startswith("kilnd.conf:4: the file has format version 2")


def test_quotes_keep_a_path_whole(check):
    assert check.values(file="socket = '/a  b #1 ;2/K.sock' # c")["socket"] == '"/a  b #1 ;2/K.sock"'


def test_a_comment_can_follow_an_empty_value(check):
    assert check.shown(file="devices = # 0")["devices"] == ("all", "line 1")


def test_sixteen_uuids_fit_on_a_line(check):
    uuids = [f"GPU-{i:08x}-0000-1111-2222-abcdefabcdef" for i in range(16)]
    assert check.values(file="devices = " + ", ".join(uuids))["devices"] == ",".join(uuids)


def test_only_the_optional_form_forgives_a_missing_file(check):
    assert "missing.conf: No such file" in check.refusal("--config", "missing.conf")
    assert check.shown("--config-if-exists", "missing.conf") == check.shown(file="")


def test_the_optional_form_forgives_nothing_else(check):
    assert "Is a directory" in check.refusal("--config-if-exists", ".")
    check.file.write_text("threads = 0")
    assert check.refusal("--config-if-exists", "kilnd.conf").startswith("kilnd.conf:1: threads")


def test_a_huge_file_is_not_read_in_part(check):
    assert "larger than 1 MiB" in check.refusal(file="\n" * 2**20 + "threads = 3")


def test_a_second_file_is_not_ignored(check):
    assert "only one file" in check.refusal("--config-if-exists", "other.conf", file="")
