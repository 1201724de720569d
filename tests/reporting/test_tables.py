import csv
import io
import re
from math import nan

import pytest

from hermix.reporting.scenario_changes import list_scenario_changes
from hermix.reporting.tables import Interval, Table, Tag, format_number
from hermix.settings.radar import Radar

TABLE = Table(
    "example",
    "50% of trials.",
    ["Group", "Name", "Gain", "Verdict"],
    [
        ["First", "=1+1", Interval(-0.123456, -0.2, 0.1, 0.5), Tag("unresolved")],
        ["First", 'a_b & "c", $d', Interval(nan), Tag("not comparable")],
        ["Second", r"[\input{x}]", Interval(2), Tag("reproduced")],
    ],
    grouped=True,
)


def test_csv_splits_intervals_and_keeps_formulas_as_text():
    assert list(csv.reader(io.StringIO(TABLE.format_csv()))) == [
        ["Group", "Name", "Gain", "Gain low", "Gain high", "Gain median", "Verdict"],
        ["First", "'=1+1", "-0.123456", "-0.2", "0.1", "0.5", "unresolved"],
        ["First", 'a_b & "c", $d', "", "", "", "", "not comparable"],
        ["Second", r"[\input{x}]", "2", "", "", "", "reproduced"],
    ]


def test_latex_escapes_text_and_has_one_heading_for_each_group():
    latex = TABLE.format_latex()
    assert r"\caption{50\% of trials.}" in latex
    assert r"& $-$0.123 [$-$0.2, 0.1] & unresolved \\" in latex
    assert r"a\_b \& " in latex
    assert r"\input" not in latex
    assert latex.count(r"\multicolumn{3}") == 2


def test_latex_has_a_form_of_each_character_for_both_kinds_of_engine():
    latex = Table("labels", "Labels.", ["Name"], [["a|b--e\u0301 Ж"]]).format_latex()
    assert r"a\textbar{}b-{}-\'e \ifdefined\Umathchar Ж\else[U+0416]\fi{}" in latex


def test_large_latex_table_wraps_within_the_line_and_breaks_across_pages():
    latex = Table("large", "Large.", ["Text", "Value"], [["word " * 30, 1.0]] * 60).format_latex()
    fractions = [float(text) for text in re.findall(r"([\d.]+)\\linewidth", latex)]
    assert 0.99 < sum(fractions) <= 1
    assert fractions[0] > 2 * fractions[1]
    assert r"\begin{longtable}" in latex
    assert r"\begin{tabular}{lrl}" in TABLE.format_latex()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (-0.0, "0"),
        (nan, ""),
        (0.04996, "0.05"),
        (999.6, "1000"),
        (-1234.5, "−1234"),
        (2e7, "2e+07"),
    ],
)
def test_format_number(value, expected):
    assert format_number(value) == expected


def test_scenario_changes_list_only_changed_scenario_keys():
    radar = Radar(snr=12, turn_rates=[2, 12], lag=1, clusters=3, replications=2).model_dump(
        mode="json"
    )
    assert list_scenario_changes(radar) == [
        ("radar.turn_rates", "2, 12", "2, 4, 6, 8, 10, 12"),
        ("radar.snr", "12", "30"),
        ("radar.clusters", "3", "50"),
    ]
    assert not list_scenario_changes(Radar().model_dump(mode="json"))
