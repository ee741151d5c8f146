import tracemalloc

import pytest

from voicecache import InputError
from voicecache._io.tables import read_table, read_text
from voicecache._measure.transcripts import read_calls

COLUMNS = {"question": ["query"], "answer": []}
ROWS = [{"question": "café, or tea", "answer": "Both."}, {"question": "hours", "answer": ""}]


def table(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_table(path, COLUMNS))


@pytest.mark.parametrize(
    "content",
    [
        'question,answer\n"café, or tea",Both.\nhours,\n',
        "\ufeffQuestion;ANSWER\r\ncafé, or tea;Both.\r\n;\r\nhours;\r\n",
        '```csv\nquestion,answer\n"café, or tea",Both.\nhours,\n```\n',
        "Our answers\n\nanswer\tnote\tQuery\nBoth.\tx\tcafé, or tea\n\t\thours",
        'sep=,\rquestion , answer,,\r "café, or tea", Both. ,,\rquestion,answer\rhours\r',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert [row for _, row in table(tmp_path, content)] == ROWS


def test_rows_carry_the_line_on_which_they_start(tmp_path):
    rows = table(tmp_path, 'Title\nquestion,answer\na,"one\ntwo" \n\nb,c\n')
    assert [line for line, _ in rows] == [3, 6]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header row with the columns question, answer"),
        ("question,answer\na,b,c\n", "line 2: more cells than headings"),
        ('question,answer\na,"b\nc,d\n', "line 2: a quote is not closed"),
        ('question,answer\na,"b\nc,"d"\ne,f\n', "line 2: a quote is not closed"),
        ("question,answer,,\na,Yes, on Mondays,\n", "line 2: more cells than headings"),
        pytest.param("question,answer\n" + '"\n",' * 300_000, "line 2: the row is over", id="row"),
        ("question,answer\na,b\0\n", "line 2: a NUL character"),
        ("question,answer,Answer\n", "two columns are headed answer"),
        ("question,answer\ncafé,x".encode("cp1252"), "save it again as UTF-8"),
        ("question,answer".encode("utf-16-le"), "save it again as UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        table(tmp_path, content)


def test_a_table_of_calls_takes_little_more_memory_than_its_texts(tmp_path):
    rows = (f"c{it % 200},agent,{it} 👍 Your order is on its way,ignored\n" for it in range(10_000))
    path = tmp_path / "calls.csv"
    path.write_text("call,speaker,text,note\n" + "".join(rows), encoding="utf-8")
    tracemalloc.start()
    try:
        assert sum(len(call.replies) for call in read_calls(path)) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 1.5 * path.stat().st_size
    finally:
        tracemalloc.stop()


def test_a_missing_or_oversized_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"big\.txt: No such file"):
        read_text(tmp_path / "big.txt")
    (tmp_path / "big.txt").write_text("x" * 11)
    with pytest.raises(InputError, match="limit of 10 bytes"):
        read_text(tmp_path / "big.txt", 10)
