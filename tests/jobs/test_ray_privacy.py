"""The Ray tests again, traced in a network namespace that has only loopback."""

import ipaddress
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\)[^}]*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.slow
def test_the_ray_tests_try_to_reach_only_loopback(program, tmp_path):
    trace = [program("strace"), "-f", "--seccomp-bpf", "-qq", "-o", tmp_path / "calls", "-e", "signal=none"]
    trace += ["-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    isolate = [
        program("unshare"),
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        f'{program("ip")} link set lo up && "$@"',
        "-",
    ]
    tests = [sys.executable, "-m", "pytest", "-q", "tests/jobs/test_ray.py"]
    done = subprocess.run([*isolate, *trace, *tests], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    tried = ADDRESS.findall((tmp_path / "calls").read_text())
    assert len(tried) > 20
    # Port 53 would be a name being looked up, even where the resolver is on loopback.
    assert {(host, port) for port, host in tried if not is_loopback(host) or port == "53"} == set()
