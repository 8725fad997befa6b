"""A copy is a sandbox of its own: its commands, variables, host name and interpreter."""

import pytest
from support import wait_until
from support.site import Site


@pytest.fixture(scope="module")
def family():
    """A parent that has a shell, an interpreter and its own /etc/hosts, and two copies of it."""
    with Site(is_remote=False, has_vms=True) as site:
        parent = site.create("-e", "KEY=old", "-e", "SAME=old")
        shell = site.cli("exec", "-d", "-i", parent, "--", "sh").stdout.strip()
        site.cli("eval", parent, "import os, random; os.environ['SAME'] = 'cell'")
        site.sh(parent, "echo '10.1.1.1 other' >>/etc/hosts; touch /etc/hostname /etc/machine-id")
        yield site, parent, shell, site.cli("fork", "-n2", "-e", "KEY=new", parent).stdout.split()


def test_a_commands_id_names_one_command_in_one_sandbox(family):
    site, parent, shell, copies = family
    ids = {}
    for box in parent, *copies:
        commands = site.call("GET", f"/v1/sandboxes/{box}/commands")[1]["commands"]
        (ids[box],) = [one["command_id"] for one in commands if one["detached"]]
        assert (
            site.call("POST", f"/v1/commands/{ids[box]}/stdin?keep_open=true", b"hostname >>/who\n")[0] == 204
        )
    assert ids[parent] == shell and len(set(ids.values())) == 3
    for box in ids:
        assert wait_until(lambda box=box: site.sh(box, "cat /who || true"), "the shell") == box + "\n"
    # Together with the copy's id, the parent's id for it still works.
    for copy in copies:
        assert site.cli("attach", "-i", copy, shell, input="hostname; exit\n").stdout == copy + "\n"
    assert site.call("GET", f"/v1/sandboxes/{parent}/commands/{shell}")[1]["state"] == "running"


def test_a_cell_in_a_copy_has_the_copys_variables_and_its_own_random_numbers(family):
    site, parent, _, copies = family
    code = "print(*(os.environ[key] for key in ('KEY', 'SAME', 'HOSTNAME')), random.random())"
    seen = [site.cli("eval", box, code).stdout.split() for box in (parent, *copies)]
    assert [one[:3] for one in seen] == [["old", "cell", parent], *(["new", "cell", copy] for copy in copies)]
    assert len({one[3] for one in seen}) == 3


def test_a_copy_resolves_its_own_name_though_its_parent_edited_the_files(family):
    site, parent, _, copies = family
    script = "hostname -i; cat /etc/hostname; getent hosts other | cut -d' ' -f1; cat /etc/machine-id"
    seen = {box: site.sh(box, script).split() for box in (parent, *copies)}
    assert all(words[:3] == ["127.0.1.1", box, "10.1.1.1"] for box, words in seen.items())
    assert len({words[3] for words in seen.values()}) == 3
