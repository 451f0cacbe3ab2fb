"""`exec` behaves the same over the system's ssh."""

from tests.hosts.commands.test_exec import streams_codes_and_ctrl_c_pass_through


def test_streams_codes_and_ctrl_c_pass_through_openssh(lab):
    streams_codes_and_ctrl_c_pass_through(lab, "openssh")
