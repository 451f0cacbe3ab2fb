"""The rounds in which the fault campaign found something."""

import pytest

from tests.lab.campaign import Campaign

pytestmark = pytest.mark.ray_defaults


@pytest.mark.parametrize(
    ("seed", "round_"),
    [pytest.param(5, 7, id="every host was blamed for the head's read-only storage")],
)
def test_the_round_comes_out_right(lab, release, seed, round_):
    campaign = Campaign(lab, release, seed)
    campaign.play([round_])
    campaign.assert_all_right()
