"""The rounds in which the fault campaign found something."""

import pytest

from tests.lab.campaign import Campaign

pytestmark = pytest.mark.ray_defaults


@pytest.mark.parametrize(
    ("seed", "round_"),
    [
        pytest.param(5, 7, id="every host was blamed for the head's read-only storage"),
        pytest.param(22, 13, id="a worker rebooted after the last look"),
        pytest.param(23, 7, id="an old GCS that died during pre-flight was taken for a firewall"),
        pytest.param(23, 14, id="the head's raylet was killed after the last look"),
    ],
)
def test_the_round_comes_out_right(lab, release, seed, round_):
    campaign = Campaign(lab, release, seed)
    campaign.play([round_])
    campaign.assert_all_right()
