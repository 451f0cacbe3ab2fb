"""Each fault that `verify` calls an error breaks plain Ray too. Most make it hang for a while."""

import pytest

from tests.lab.cluster import NEW_RAY, Cluster
from tests.lab.faults import FAULTS
from tests.lab.plain_ray import first_failure

pytestmark = pytest.mark.ray_defaults


def test_with_no_fault_plain_ray_works(lab):
    assert first_failure(Cluster(lab, workers=2, ray=NEW_RAY)) is None


@pytest.mark.parametrize(
    "fault", [f for f in FAULTS if f.severity == "error" and not f.stand_in], ids=lambda f: f.name
)
def test_plain_ray_fails(lab, fault):
    cluster = Cluster(lab, workers=2, ray=NEW_RAY)
    fault.plant(cluster)
    failure = first_failure(cluster)
    print(failure)
    assert failure
