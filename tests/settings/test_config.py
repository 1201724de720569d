import runpy

import pytest

from hermix.io.files import read_document
from hermix.pipeline import ROOT
from hermix.pipeline.config_layers import list_changed_keys, merge_layers
from hermix.settings.config import Settings, SettingsError


def test_shipped_config_parses_to_defaults():
    shipped = read_document(ROOT / "config/config.yaml")
    defaults = Settings.parse_config({"mixtures": {"files": shipped["mixtures"]["files"]}})
    assert Settings.parse_config(shipped).model_dump(mode="json") == defaults.model_dump(
        mode="json"
    )
    assert shipped.keys() == Settings.model_fields.keys()


def test_generated_config_files_are_current():
    generator = runpy.run_path(str(ROOT / "config/generate.py"))
    assert (ROOT / "config/config.yaml").read_text("utf-8") == generator["render_config"]()
    assert (ROOT / "config/README.md").read_text("utf-8") == generator["render_readme"]()


def test_release_0_1_0_config_keeps_its_values():
    config = read_document(ROOT / "tests/workflow/release_0_1_0/config.yaml")
    parsed = Settings.parse_config(config).model_dump(mode="json")
    changes = list_changed_keys(config, parsed)
    assert [(key, old, new) for key, old, new in changes if old is not None] == []
    assert parsed["radar"]["gate_width"] == 300


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"radar": {"cluster": 3}}, "radar: unknown key 'cluster'; did you mean 'clusters'"),
        ({"clusters": 3}, "did you mean 'radar.clusters'"),
        ({"Seed": 3}, "did you mean 'seed'"),
        ({"radar": {"lag": float("nan")}}, "radar.lag: .*finite"),
        ({"radar": {"lag": "nan"}}, "radar.lag: .*finite"),
        ({"radar": {"clusters": 0}}, "radar.clusters: .* 2"),
        ({"radar": {"clusters": 2.5}}, "radar.clusters: .*integer"),
        ({"radar": {"clusters": True}}, "radar.clusters: should be a number"),
        ({"radar": {"turn_rates": [2, 2.0]}}, "radar.turn_rates: lists a rate twice"),
        ({"radar": {"hypotheses": [1, 2]}}, "initial_weights"),
        ({"radar": 5}, "radar: should hold keys"),
        ({"radar": {"clusters": 9000, "clusters_per_job": 9000}}, "lower radar.clusters_per_job"),
        ({"radar": {"policies": {"hermite": "a.py:f"}}}, "built in"),
        ({"radar": {"policies": {"mine": "a.py"}}}, "file.py:function"),
        ({"scenarios": {"a": {"lagg": 0}}}, "scenarios.a: .*did you mean 'lag'"),
        ({"scenarios": {"a": {"clusters": 5}}}, "set radar.clusters"),
        ({"scenarios": {"../a": {}}}, "a name is"),
        ({"sweeps": {"a": {"lag": [0, 9]}}}, "sweeps.a.lag: .* 2"),
        ({"sweeps": {"a": {"lag": []}}}, "sweeps.a: needs one or two keys"),
    ],
)
def test_invalid_config_error_names_key(config, message):
    with pytest.raises(SettingsError, match=message):
        Settings.parse_config(config)


def test_parse_converts_numeric_strings():
    actual = Settings.parse_config(
        {"radar": {"clusters": "6e1", "lag": "1e-3", "telescoped": "true"}}
    )
    assert actual == Settings.parse_config(
        {"radar": {"clusters": 60, "lag": 0.001, "telescoped": True}}
    )


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([{"beam": None}, {"snr": "null"}], {"coordinate_scale", "revisit_time", "taylor_step"}),
        ([{"mine": {"lag": [0]}, "former": None}], {"mine"}),
        ([{"beam": {"lag": [0]}}, {"beam": None}], set()),
    ],
)
def test_null_removes_only_the_named_default_sweep(layers, expected):
    config = merge_layers({"extended": {"sweeps": sweeps}} for sweeps in layers)
    assert Settings.parse_config(config).extended.sweeps.keys() == expected


def test_merge_ignores_empty_section_and_removes_null_entry():
    base = {"radar": {"clusters": 7}, "sweeps": {"lag": {"lag": [0]}}}
    settings = Settings.parse_config(merge_layers([base, {"radar": None, "sweeps": {"lag": None}}]))
    assert (settings.radar.clusters, settings.sweeps) == (7, {})


def test_expand_sweep_sorts_points_and_names_them_by_changed_keys():
    axes, points = Settings.parse_config(
        {"sweeps": {"s": {"snr": [30, 20, 20.0], "lag": ["1", 0.5]}}}
    ).expand_sweep("s")
    assert axes == {"lag": [0.5, 1], "snr": [20, 30]}
    assert list(points) == ["lag@0.5+snr@20", "lag@0.5", "snr@20", "paper"]
