"""Workers divide the cores that they really have."""

import pytest

from thinflow.compiler.cpu.cores import Claim, own_claim, share_of

EIGHT = list(range(8))


@pytest.mark.parametrize(
    ("claims", "share"),
    [
        ([Claim("a", EIGHT, {})] * 4, 2),
        ([Claim("a", list(range(6)), {})] * 3 + [Claim("b", EIGHT, {})], 2),
        ([Claim("a", EIGHT[:4], {}), Claim("a", EIGHT[4:], {})], 4),
        ([Claim("a", EIGHT, {"job": 4.0})] * 2, 2),
        ([Claim("a", EIGHT, {"one": 3.0}), Claim("a", EIGHT, {"two": 3.0})], 3),
        ([Claim("a", EIGHT, {"one": 1.5})], 2),
        ([Claim("a", [0], {})] * 3, 1),
    ],
)
def test_a_share(claims, share):
    assert share_of(claims[0], claims) == share


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/task", {"cpu.max": "max 100", "job/cpu.max": "250 100", "job/task/x": ""}),
        (
            "4:cpu,cpuacct:/job/task",
            {"cpu/job/cpu.cfs_quota_us": "250", "cpu/job/cpu.cfs_period_us": "100"},
        ),
        ("0::/only/outside", {"cpu.max": "250 100"}),
    ],
)
def test_the_quota_of_any_enclosing_cgroup_counts(tmp_path, line, files):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (paths | {"proc/self/cgroup": f"5:memory:/\n{line}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(own_claim(str(tmp_path)).quotas.values()) == [2.5]
