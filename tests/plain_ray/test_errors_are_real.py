"""Faults that `verify` calls errors, and that plain Ray trips over at once.

tests/long/cluster/test_plain_ray.py tries every error, and sees Ray work without one.
"""

import pytest

from tests.lab import faults
from tests.lab.cluster import BARE_RAY, Cluster
from tests.lab.plain_ray import first_failure


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        (faults.core_limit_is_hard, "cannot modify limit"),
        (faults.temp_dir_with_a_tilde, "temp_dir must be absolute"),
        (faults.temp_dir_is_too_long, "AF_UNIX path length cannot exceed"),
    ],
)
def test_plain_ray_fails_for_the_reason_that_verify_gives(lab, plant, cause):
    cluster = Cluster(lab, workers=0, ray=BARE_RAY)
    plant(cluster)
    failure = first_failure(cluster)
    assert failure.startswith("start on head")
    assert cause in failure
