# Paths and functions that several rules share.

from hermix.pipeline import ROOT
from hermix.pipeline.radar_plan import PAGES, RadarPlan

TRIAL_PATTERN = "results/trials/{scenario}/{group}/{first}-{last}.nc"
CAPTION_DIRECTORY = ROOT / "workflow" / "report"

radar_plan = RadarPlan(workflow_config)
mixture_files = workflow_config.create_file_references(
    "mixtures.files", workflow_config.settings.mixtures.files
)


wildcard_constraints:
    scenario="[^/]+",
    group="[^/]+",
    first="[0-9]+",
    last="[0-9]+",
    page="|".join(PAGES),


def list_trial_files(scenario, batches):
    return [
        TRIAL_PATTERN.format(scenario=scenario, group=group, first=first, last=last)
        for first, last in batches
        for group in radar_plan.list_policy_groups()
    ]


def list_interval_files(scenarios):
    return [f"results/intervals/{scenario}.nc" for scenario in scenarios]


def list_mixtures(page):
    return [] if page == "paper" else sorted(mixture_files)


def get_figure_path(name, subject="", extension="png"):
    return f"results/figures/{name}{subject and '_'}{subject}.{extension}"


def declare_figures(*names, subject=""):
    """Return each figure's PNG output, which Snakemake's own report includes, and its PDF."""
    paths = []
    for name in names:
        image = report(
            get_figure_path(name, subject), caption=f"../report/{name}.rst", category="Figures"
        )
        paths += [image, get_figure_path(name, subject, "pdf")]
    return paths


def read_captions(*patterns):
    """Return the caption of each figure whose name matches one of the glob `patterns`."""
    return {
        path.stem: path.read_text("utf-8")
        for pattern in patterns
        for path in CAPTION_DIRECTORY.glob(f"{pattern}.rst")
    }


def list_table_files(*names):
    return [f"results/tables/{name}.{extension}" for name in names for extension in ("csv", "tex")]
