"""Usage: churn.py CHAIN BUILD_ID SECONDS. Never runs the same code for long, in a third of a core.

CHAIN is a build of chain.c. After a line on stdin, this makes Python functions, threads,
processes and binaries, beside a Node.js that makes functions too. It ends by printing how often
it called getpriority() and the CPU time that they all used, and exits when stdin does.
"""

import itertools
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

OWN_SHARE, NODE_SHARE = 0.25, 0.08
MARKS_A_ROUND = 5


def cpu_s():
    return sum(os.times()[:4])


def run_new_function(number):
    scope = {}
    source = f"def made{number}():\n    return sorted(str(i * {number}) for i in range(15000))"
    exec(compile(source, f"made{number}.py", "exec"), scope)
    thread = threading.Thread(target=scope[f"made{number}"])
    thread.start()
    thread.join()


def run_new_binary(image, build_id, number):
    """With its own path, inode and build id, and its own name for one function."""
    path = Path(f"fresh{number}").absolute()
    path.write_bytes(image.replace(build_id, os.urandom(len(build_id)))
                     .replace(b"outer\0", b"f%04x\0" % (number % 0x10000)))
    path.chmod(0o755)
    subprocess.run([path, "plain", "10"], check=True, stdout=subprocess.DEVNULL)
    path.unlink()


def churn(image, build_id, seconds):
    deadline = time.monotonic() + seconds
    for number in itertools.count():
        if time.monotonic() > deadline:
            return number * MARKS_A_ROUND
        before_s = cpu_s()
        run_new_function(number)
        run_new_binary(image, build_id, number)
        subprocess.run("ls / | sort | wc", shell=True, check=True, stdout=subprocess.DEVNULL)
        for _ in range(MARKS_A_ROUND):
            os.getpriority(os.PRIO_PROCESS, 0)
        time.sleep((cpu_s() - before_s) * (1 / OWN_SHARE - 1))


def main(chain, build_id, seconds):
    print("ready", flush=True)
    sys.stdin.readline()
    before_s = cpu_s()
    node = subprocess.Popen(["node", "--perf-basic-prof", Path(__file__).with_suffix(".js"),
                             str(NODE_SHARE)])
    try:
        marks = churn(Path(chain).read_bytes(), bytes.fromhex(build_id), float(seconds))
        assert node.poll() is None
    finally:
        node.kill()
        node.wait()
        Path(f"/tmp/perf-{node.pid}.map").unlink(missing_ok=True)
    print(marks, cpu_s() - before_s, flush=True)
    sys.stdin.read()


main(*sys.argv[1:])
