"""Visits and dates. All tables are invented."""

from datetime import date

import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from interp import InterpError
from interp.io.tables import Table
from interp.io.values import read_dates
from tests.support.cohorts import records, texts

HEAD = "id,day,group,x\nz,{0},control,0\n"

visits = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(-3, 12), st.sampled_from(["", "case", "control", "other"])),
    unique_by=lambda row: row[:2],
)
values = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(-3, 12), *[st.sampled_from(["", "-4", "1", "2", "3"])] * 2),
    unique_by=lambda row: row[:2],
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(visits, values)
def test_each_value_is_the_last_up_to_the_labels_visit(study_of, labelled, measured):
    labelled, measured = (
        [*labelled, ("p", 1, "case"), ("q", 1, "control")],
        [*measured, ("p", 1, "1", ""), ("q", 0, "", "2")],
    )
    expected = []
    for subject in sorted({row[0] for row in labelled}):
        last, group = max(((day, group) for who, day, group in labelled if who == subject and group), default=(0, ""))
        lines = []
        for name, at in (("x", 2), ("y", 3)):
            seen = [(row[1], row[at]) for row in measured if row[0] == subject and row[1] <= last]
            lines += [f"- {name}: {value}" for _, value in sorted(one for one in seen if one[1] not in ("", "-4"))[-1:]]
        if group in ("case", "control") and lines:
            expected.append({"subject": subject, "label": int(group == "case"), "text": "\n".join(lines)})
    files = {
        "a.csv": "id,day,group\n" + "".join(f"{who},{day},{group}\n" for who, day, group in labelled),
        "b.csv": "id,day,x,y\n" + "".join(f"{who},{day:04d},{x},{y}\n" for who, day, x, y in measured),
        "b.json": {"x": {"Missing": [-4]}, "y": {"Missing": [-4]}},
    }
    assert records(study_of(files, visit="day")) == expected


@pytest.mark.parametrize(
    "early, labelled, late",
    [
        ("9", "10", "100"),
        ("-20", "-3", "0.5"),
        ("ses-2", "ses-10", "SES-11"),
        ("31.12.2019", "02.01.2020", "01.02.2020"),
        ("12/31/99", "1/2/00", "2/1/00"),
        ("2020-01-02 08:00", "2020-01-02 09:30", "2020-01-02 13:00"),
    ],
)
def test_visits_are_in_order_of_time_and_not_of_text(study_of, early, labelled, late):
    table = HEAD.format(early) + f"a,{late},,3\na,{labelled},case,2\na,{early},control,1\n"
    assert records(study_of({"t.csv": table}, visit="day"))[0] == {"subject": "a", "label": 1, "text": "- x: 2"}


def test_a_label_with_no_time_of_day_takes_in_the_whole_day(study_of):
    files = {
        "a.csv": "id,day,group\na,2020-01-02,case\nb,2020-01-02,control\n",
        "b.csv": "id,day,x\na,2020-01-02 23:59,1\na,2020-01-03 00:00,2\nb,2020-01-01 10:00,3\n",
    }
    assert texts(study_of(files, visit="day")) == {"a": "- x: 1", "b": "- x: 3"}


def test_a_sum_comes_from_one_visit(study_of):
    table = "id,day,i,j,x\na,1,2,2,10\na,2,0,,20\na,3,,0,30\nb,1,0,1,40\nc,1,3,,50\nc,2,,3,60\n"
    study = study_of(
        {"t.csv": table}, visit="day", label={"sum": ["i", "j"], "at_least": 3}, positive=None, negative=None
    )
    assert records(study) == [
        {"subject": "a", "label": 1, "text": "- x: 10"},
        {"subject": "b", "label": 0, "text": "- x: 40"},
    ]
    assert study.cohort.left_out.to_dict("records") == [{"subject": "c", "reason": "no label"}]


def test_a_label_with_no_visit_sets_no_limit_and_a_value_with_none_is_the_oldest(study_of):
    files = {"a.csv": "id,group,x\na,case,1\nb,control,2\n", "b.csv": "id,day,x\na,5,3\na,7,4\nb,1,\n"}
    assert texts(study_of(files, visit="day")) == {"a": "- x: 4", "b": "- x: 2"}


@pytest.mark.parametrize(
    "first, second, cause",
    [
        ("01/02/2020", "03/04/2020", "line 2, column 'day': the date is ambiguous, as day or month may come first"),
        ("13/02/2020", "02/13/2020", "line 4, column 'day': the dates are ambiguous: some have the day first"),
        ("2020-01-01", "2020-02-30", "line 4, column 'day': there is no such date"),
        ("2020-01-01", "soon", "line 4, column 'day': the visits cannot be ordered"),
        ("baseline", "follow-up", "line 2, column 'day': the visits cannot be ordered"),
        ("31122019", "01012020", "line 2, column 'day': these may be dates"),
        ("310122", "010223", "line 2, column 'day': these may be dates"),
        ("2020-01-01", "9999-12-31", "line 4, column 'day': there is no such date"),
        ("12.2019", "01.2020", "line 2, column 'day': these may be dates"),
        ("1", "", "line 4, column 'day': the visit is missing"),
        ("1", "01", "line 4, column 'x': .*line 3 has another value for this id and visit"),
    ],
)
def test_visits_that_cannot_be_ordered_are_refused(study_of, first, second, cause):
    with pytest.raises(InterpError, match=f"t.csv, {cause}"):
        study_of({"t.csv": HEAD.format(first) + f"a,{first},case,1\na,{second},case,2\n"}, visit="day")


def test_tables_must_count_visits_alike(study_of):
    files = {"a.csv": HEAD.format("2020-01-01"), "b.csv": "id,day,y\nz,43831,1\n"}
    with pytest.raises(InterpError, match=r"a.csv, column 'day': it has dates, where .*b.csv has numbers"):
        study_of(files, visit="day")
    with pytest.raises(InterpError, match=r"b.csv, line 3, column 'id': duplicate id, and there is no column 'day'"):
        study_of(files | {"b.csv": "id,y\nz,1\nZ,2\n"}, visit="day")


def test_the_study_settles_an_ambiguous_date(study_of):
    files = {"t.csv": "id,group,born\na,case,01/02/1950\nb,control,unknown\n"}
    with pytest.raises(InterpError, match=r"t.csv, line 2, column 'born': the date is ambiguous"):
        study_of(files)
    assert texts(study_of(files, date_order="dmy")) == {"a": "- born: 1950-02-01", "b": "- born: unknown"}
    assert texts(study_of(files, date_order="MDY"))["a"] == "- born: 1950-01-02"
    with pytest.raises(InterpError, match="its year has two digits"):
        study_of({"t.csv": files["t.csv"].replace("01/02/1950", "12/31/50")}, date_order="MDY")


@pytest.mark.parametrize(
    "first, second", [("120/80", "135/85"), ("1.2.3", "1.4.0"), ("May", "June"), ("20201399", "19990000")]
)
def test_what_is_no_date_stays(study_of, first, second):
    assert texts(study_of({"t.csv": f"id,group,x\na,case,{first}\nb,control,{second}\n"}))["a"] == f"- x: {first}"


@given(
    st.lists(st.dates(date(1900, 1, 1), date(2099, 1, 1)), min_size=1, max_size=3, unique=True),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m-%d-%Y", "%Y.%m.%d", "%b %d %Y", "%d %B %Y", "%Y%m%d"]),
)
def test_a_date_is_read_rightly_or_refused_for_a_reason(days, form):
    cells = pd.Series([f"{day:{form}}" for day in days], dtype="str")
    assume(cells.is_unique)
    ambiguous = form in ("%d/%m/%Y", "%m/%d/%Y", "%m-%d-%Y") and all(day.day <= 12 for day in days)
    table = Table("t", cells.to_frame("x"))
    if ambiguous and any(day.day != day.month for day in days):
        with pytest.raises(InterpError, match="ambiguous"):
            read_dates(table, "x", cells, None)
    else:
        assert [moment.date() for moment in read_dates(table, "x", cells, None)] == days


def test_visits_with_names_are_put_in_the_studys_order(study_of):
    files = {"t.csv": HEAD.format("pre") + "a,Post,case,2\na,pre,control,1\na,follow-up,,3\n"}
    assert records(study_of(files, visit="day", visit_order=["pre", "post", "follow-up"]))[0]["text"] == "- x: 2"
    with pytest.raises(InterpError, match=r"line 5, column 'day': .*not under visit_order"):
        study_of(files, visit="day", visit_order=["pre", "post"])


def test_a_label_from_an_undated_table_sets_no_limit_though_others_are_dated(study_of):
    files = {"a.csv": "id,group\na,case\nb,control\n", "b.csv": "id,day,group,x\na,1,,3\nb,1,control,4\nb,2,,5\n"}
    assert texts(study_of(files, visit="day")) == {"a": "- x: 3", "b": "- x: 4"}


def test_a_missing_code_is_not_the_last_visit(study_of):
    with pytest.raises(InterpError, match=r"line 4, column 'day': the value 999 .* looks like a code"):
        study_of({"t.csv": HEAD.format(1) + "a,2,case,1\na,999,control,2\n"}, visit="day")


def test_a_code_among_dates_is_not_passed_on(study_of):
    files = {"t.csv": "id,group,x\na,case,2020-03-04\nb,control,2020-05-06\nc,case,-99\nd,case,2019\n"}
    with pytest.raises(InterpError, match="line 4, column 'x': a number among dates"):
        study_of(files)
    assert texts(study_of(files, missing=[-99])) == {"a": "- x: 2020-03-04", "b": "- x: 2020-05-06", "d": "- x: 2019"}
