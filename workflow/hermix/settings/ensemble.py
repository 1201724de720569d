"""The settings under `ensemble`."""

from hermix.settings.base import FiniteFloat, Integer, Section, declare_setting

# The keys of a radar scenario that the ensemble samples, so their configured values do not apply.
SAMPLED_KEYS = {
    "gate_width",
    "azimuth_width",
    "coordinate_scale",
    "revisit_time",
    "speed",
    "snr",
    "tracker_noise",
    "lag",
    "taylor_step",
    "range_noise",
    "azimuth_noise",
    "stay_probability",
    "noise_follows_gain",
}


class Ensemble(Section):
    """The ensemble of scenarios that agree with the paper's values for Taylor."""

    effective_sample_size: Integer = declare_setting(
        100, "Sampling stops once the accepted scenarios reach this.", ge=1, le=2000
    )
    tolerance: FiniteFloat = declare_setting(
        1.0, "The largest misfit that is accepted, in misfit units.", ge=0.1, le=1000
    )
    generations: Integer = declare_setting(30, "The most generations to run.", ge=1, le=50)
    candidates: Integer = declare_setting(
        240, "The most candidate scenarios in a generation.", ge=4, le=2000
    )
    jobs: Integer = declare_setting(
        4, "Jobs that share each generation. No number depends on it.", ge=1, le=500
    )
