"""Our edits to start commands, judged by what bash then does."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sshcluster.base import quoting
from sshcluster.base.model import Login
from sshcluster.config import commands, hosts
from sshcluster.config.rehearsal import builds_own_environment, rehearsal

AUTOSCALING = "--autoscaling-config=~/ray_bootstrap_config.yaml"
text = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=20)
shell_like = st.text("ab '\"\\$`;&|<>(){}[]*?!#~=\n\té", max_size=12)


def bash(script, **options):
    return subprocess.run(["bash", "-c", script], capture_output=True, **options).stdout.decode()


@pytest.mark.parametrize(
    ("written", "final"),
    [
        (f"ray start --head {AUTOSCALING} --port=1", "ray start --head --port=1 --x"),
        ("ray start --autoscaling-config ~/a.yaml --head", "ray start --head --x"),
        ("ray stop --force; ray start --head", "true; ray start --head --x"),
        ("conda activate é && ray stop && ray start", "conda activate é && true && ray start --x"),
        ("module load py; A=1 B='c d' ray start", "module load py; A=1 B='c d' ray start --x"),
        ("uv run --frozen ray start --block", "uv run --frozen ray start --x"),
        ("python -m pipenv run ray start", "python -m pipenv run ray start --x"),
        ("micromamba run -n ray ray start", "micromamba run -n ray ray start --x"),
        ("python3.11 -m ray.scripts.scripts start", "python3.11 -m ray.scripts.scripts start --x"),
        ('"$HOME/my env/bin/ray" start', '"$HOME/my env/bin/ray" start --x'),
        ("ray --logging-level debug start", "ray --logging-level debug start --x"),
        (f"ray start \\\n  {AUTOSCALING} \\\n  --head\n", "ray start \\\n  \\\n  --head --x\n"),
        (
            """ray start --resources='{"a b": 1}' # note""",
            """ray start --resources='{"a b": 1}' --x # note""",
        ),
        ("nohup ray start --block > log 2>&1 &", "nohup ray start --x > log 2>&1 &"),
        ("(ray stop || true) && ray start | tee log", "(true || true) && ray start --x | tee log"),
        ("echo ray start --block; echo 'ray stop'", "echo ray start --block; echo 'ray stop'"),
        ("cat <<END\nray stop\nEND", "cat <<END\nray stop\nEND"),
        ("./start-ray.sh --head", "./start-ray.sh --head"),
    ],
)
def test_edits(written, final):
    assert commands.final_commands([written], " --x") == [final]


@pytest.mark.parametrize(
    "entry", ["ray stop", "source v/bin/activate && ray stop -f", "uv run ray stop"]
)
def test_an_entry_that_only_stops_ray_is_left_out(entry):
    assert commands.final_commands([entry, "id"]) == ["id"]


@pytest.mark.parametrize(
    "before",
    [
        "cd . && " * 3000,
        "cat | " * 2000,
        "( " * 2000 + "id" + " )" * 2000 + "; ",
        "a >b || " * 2000,
    ],
    ids=["and", "pipe", "subshells", "or"],
)
def test_long_chains_are_within_the_limits_and_are_edited(read, before):
    """They nest in the grammar. A look upward from each command would not end for hours."""
    spec = read(f"head_start_ray_commands: ['{before}ray start --head --block']")
    assert commands.final_commands(spec.head.start) == [f"{before}ray start --head"]


@given(st.lists(shell_like | text, max_size=3), shell_like | text)
def test_arguments_reach_ray_unchanged(arguments, flag):
    arguments = [f"--a={argument}" for argument in arguments]
    [final] = commands.final_commands(
        [f"ray stop; ray start {quoting.join(arguments)} {AUTOSCALING}"], f" {quoting.quote(flag)}"
    )
    assert bash(f"ray() {{ printf '%s\\0' \"$@\"; }}\n{final}").split("\0")[:-1] == [
        "start",
        *arguments,
        flag,
    ]


@given(shell_like | text)
def test_any_text_survives_quoting(value):
    script = (
        f"printf '%s|' \"$V\" {quoting.quote_path('~/' + value)} {quoting.quote_path('-' + value)}"
    )
    output = bash(
        quoting.exports({"V": value}) + quoting.armoured(script),
        env={"HOME": "/h", "PATH": "/usr/bin:/bin"},
    )
    assert output == f"{value}|/h/{value}|./-{value}|"


@pytest.mark.parametrize(
    ("entry", "seen"),
    [
        ("export P=1; touch made; ray start --port=$P > made 2>&1", "ray --port=1"),
        ("f() { P=2; touch made; }; f && ray start --port ${P:-0}", "ray --port 2"),
        ("if [ -d . ]; then P=3; fi; ray start $P | cat > made", "ray 3"),
        ("ray start --ip=$(echo 4 | cat) & touch made", "ray --ip=4"),
        ("if false; then ray start a; else ray start b; fi; touch made", "ray b"),
        ("mkdir made && cd made && env A=1 ./bin/ray start", "./bin/ray"),
        ("until nc -z head 1; do sleep 1; done; ray start a", "ray a"),
        ("source missing && ray start", ""),
        ("$SUDO touch made; ray start a", "ray a"),
        ("ray start > made --port=5 2>&1 --head", "ray --port=5 --head"),
        ("for n in 1 2; do ray start $n && break; done", "ray 1"),
        ("if ! nc -z head 1; then exit 1; fi; ray start a", "ray a"),
        ("python3 /v/bin/ray start a", "python3 a"),
    ],
)
def test_a_rehearsal_expands_like_the_real_thing_and_changes_nothing(tmp_path, entry, seen):
    assert bash(rehearsal(["touch made", entry], "echo"), cwd=tmp_path).strip() == seen
    assert list(tmp_path.iterdir()) == []


def test_a_rehearsal_disarms_aliases_and_sourced_scripts(tmp_path):
    (tmp_path / "keep").touch()
    (tmp_path / "prepare.sh").write_text("ray stop; rm keep; P=6")
    (tmp_path / "ray").write_text("#!/bin/sh\nrm keep")
    (tmp_path / "ray").chmod(0o755)
    entry = rehearsal(["wipe; source prepare.sh; ray start $P"], "echo")
    script = f"PATH=.:$PATH; shopt -s expand_aliases; alias wipe='unlink keep'\n{entry}"
    assert bash(script, cwd=tmp_path) == "ray 6\n"
    assert (tmp_path / "keep").exists()


@pytest.mark.parametrize(
    ("entry", "builds"),
    [
        ("python3 -m venv v && . v/bin/activate && ray start", True),
        ("conda shell.bash hook > hook.sh; source hook.sh; ray start", True),
        ("source venv/bin/activate && ray start > log", False),
    ],
)
def test_an_environment_that_the_start_command_makes(entry, builds):
    assert builds_own_environment([entry]) is builds


@pytest.mark.parametrize(
    ("entry", "fails"),
    [
        ("source missing && ray start; echo done", True),
        ("source missing && ray start || true", True),
        ("source missing && ray start | tee log", True),
        ("source missing && ray start &", True),
        ("pgrep raylet || ray start", False),
    ],
)
def test_a_rehearsal_tells_a_failure_from_another_branch(entry, fails):
    done = subprocess.run(["bash", "-c", rehearsal([entry], "echo")], capture_output=True)
    assert (bool(done.returncode), done.stdout) == (fails, b"")


@given(
    st.from_regex(r"[a-z0-9][a-z0-9.-]{0,9}", fullmatch=True) | st.ip_addresses().map(str),
    st.none() | st.from_regex(r"[a-z][a-z+@\\]{0,5}", fullmatch=True),
    st.none() | st.integers(1, 65535),
)
def test_a_login_reads_back_as_it_prints(host, user, port):
    assert hosts.parse_login(str(Login(host, user, port))) == Login(host, user, port)


@given(shell_like | text)
def test_no_accepted_login_holds_an_option_or_shell_syntax(entry):
    try:
        login = hosts.parse_login(entry)
    except ValueError:
        return
    for part in filter(None, (login.host, login.user)):
        assert not part.startswith("-")
        assert not set(part) & set(" '\"$`;&|<>(){}*?!#~\n\t")


def test_ranges():
    assert hosts.expand("r[1-2]n[09-10,15]") == [
        "r1n09",
        "r1n10",
        "r1n15",
        "r2n09",
        "r2n10",
        "r2n15",
    ]
