import pytest
from hypothesis import given
from hypothesis import strategies as st

from netlib.base.cells import FORMULA, write_table
from netlib.base.errors import UserError
from tests.support import index_at, rows_of, write_images

EXPECTED = [("img/1.jpg", "007"), ("img/2.jpg", "NA"), ("img/3.jpg", "café")]
CLEAN = "path,label\nimg/1.jpg,007\nimg/2.jpg,NA\nimg/3.jpg,café\n"


@pytest.fixture
def table(tmp_path):
    write_images(tmp_path, [name for name, _ in EXPECTED])
    return tmp_path / "labels.csv"


def read(table, content, **columns):
    table.write_bytes(content if isinstance(content, bytes) else content.encode())
    return index_at(table, **columns)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("path,label", "File Name,CLASS"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace(".jpg", ""),
        CLEAN.replace("img/", "").replace(".jpg", "").replace("path", "id"),
        CLEAN.replace("img/", "C:\\Users\\me\\img\\").replace(".jpg", ".JPG"),
        CLEAN.replace("é", "e\u0301"),
        "Photos, labelled in May\n\n" + CLEAN,
        CLEAN + CLEAN,
        CLEAN.partition("\n")[2],
        CLEAN.partition("\n")[2].replace(",", "  "),
        CLEAN.partition("\n")[2].replace("img/", "").replace(".jpg", ""),
        CLEAN.replace("path,label", "Foto,Art"),
        CLEAN.replace("img/", "https://example.org/bucket/img/").replace(".jpg", ".jpg?key=1"),
        CLEAN.replace("img/", "/data/local-files/?d=home%2Fimg/"),
        CLEAN.replace("img/", "/mnt/renamed/"),
        CLEAN.replace("img/", "").replace(".jpg", ".0"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
    ids=range(24),
)
def test_a_table_as_people_save_it_equals_the_clean_one(table, content):
    assert [entry[:2] for entry in read(table, content).entries] == EXPECTED


def test_columns_can_be_named_and_splits_and_groups_are_read(table):
    content = "label,shot,kind,Set,farm\nx,img/1.jpg,cow,Validation,north\nx,img/2.jpg,hen,,south\n"
    index = read(table, content, path="shot", label="kind", group="farm")
    assert index.entries == [
        ("img/1.jpg", "cow", "val", "north"),
        ("img/2.jpg", "hen", "", "south"),
    ]


def test_missing_files_are_listed(table):
    (gone,) = read(table, CLEAN + "img/gone.jpg,NA\n").missing
    assert (gone.name, gone.label) == ("img/gone.jpg", "NA")


def test_a_folder_with_one_table_uses_it(table):
    table.write_text(CLEAN)
    assert [entry[:2] for entry in index_at(table.parent).entries] == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "line 4, is not UTF-8"),
        (
            "path,caption\n" + "".join(f"img/1.jpg,no. {n}\n" for n in range(30)),
            "no column of labels",
        ),
        (CLEAN.replace("NA", "N,A"), "line 3: the cells do not match"),
        (CLEAN.replace("007", '"007'), "Close every quote"),
        (CLEAN.replace("label", "label,label"), "two columns"),
        ("path,label,split\nimg/1.jpg,a,spare\n", "'spare' is not train"),
        ("path,label\nelsewhere.png,a\n", "Not found: elsewhere.png"),
        ("", "is empty"),
    ],
    ids=range(8),
)
def test_an_ambiguous_table_gets_its_cause(table, content, cause):
    with pytest.raises(UserError, match=cause):
        read(table, content)


def test_an_id_that_fits_two_files_is_refused(table):
    write_images(table.parent, ["other/1.png"])
    with pytest.raises(UserError, match=r"1 could be img/1\.jpg, other/1\.png"):
        read(table, "id,label\n1,a\n")


@given(st.text("=+-@'\",;1a猫", min_size=1, max_size=6))
def test_written_cells_stay_text_and_read_back(tmp_path_factory, label):
    folder = write_images(tmp_path_factory.mktemp("cells"), ["1.png"])
    write_table(folder / "t.csv", ["path", "label"], [["1.png", label]])
    cell = rows_of(folder / "t.csv")[0]["label"]
    assert cell[0] not in "=+-@" or cell[1:].isdigit()
    assert cell == label or FORMULA.match(label)
    assert index_at(folder / "t.csv").entries[0].label == label
