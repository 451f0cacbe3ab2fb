"""Output that is too large or cannot be written, and input that several hosts share."""

import json

from tests.lab.cluster import Cluster


def shell(cluster, line):
    cluster.write()
    script = f"PATH={cluster.lab.product}/bin:$PATH; {line}"
    return cluster.lab.laptop.sh(script, "ada", check=False)


def test_output_that_cannot_be_written_gives_the_write_error(lab):
    cluster = Cluster(lab, workers=0)
    said = shell(cluster, "sshcluster exec --run-env=host yes > /dev/full; echo exit $?")
    assert said.startswith("error: cannot write to stdout: No space left on device\n")
    assert said.endswith("exit 1\n")
    assert shell(cluster, "sshcluster exec --run-env=host 'yes >&2' 2>/dev/full; echo $?") == "1\n"


def test_endless_output_under_json_ends_with_a_way_out(lab):
    line = "sshcluster exec --run-env=host --json 'yes 0123456789012345678' 2> /dev/null"
    report = json.loads(shell(Cluster(lab, workers=0), f"ulimit -d 1000000; {line}"))
    [finding] = report["findings"]
    assert (report["ok"], finding["check"], finding["hosts"]) == (False, "output", ["head"])
    assert "--stream" in finding["fix"]
    assert 49e6 < len(report["results"][0]["stdout"]) <= 50e6


def test_hosts_read_a_long_input_at_their_own_pace(lab):
    line = "seq 500000 | sshcluster exec --run-env=host -A --fold md5sum; seq 500000 | md5sum"
    title, theirs, ours = shell(Cluster(lab), line).splitlines()
    assert (title, theirs) == ("--- head, w1 ---", ours)
