"""Hypothesis is seeded and quick; `pytest --hypothesis-profile=long` searches further."""

from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=5000)


def pytest_configure(config):
    settings.load_profile(config.getoption("--hypothesis-profile") or "quick")
