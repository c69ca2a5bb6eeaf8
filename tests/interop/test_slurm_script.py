"""The manual's sbatch script, with stand-ins for Slurm's programs. Slurm takes a job's state from its exit code."""

import os
import re
import subprocess

import pytest


@pytest.fixture
def run_script(source_dir, tmp_path):
    """Gives the script's exit code, and the jobs that it asked to requeue."""
    manual = (source_dir / "docs/many-processes.md").read_text()
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", manual, re.DOTALL)

    def run(ranks_code, requeue_code=0):
        programs = {
            "job": script,
            "srun": f'#!/bin/sh\n[ "$MASTER_ADDR" = node1 ] || exit 99\nexit {ranks_code}\n',
            "scontrol": f"""#!/bin/sh
                case $1 in
                  show) printf 'node1\\nnode2\\n' ;;
                  requeue) echo "$2"; exit {requeue_code} ;;
                esac""",
        }
        for name, text in programs.items():
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "SLURM_JOB_ID": "41", "SLURM_JOB_NODELIST": "node[1-2]"}
        job = subprocess.run([tmp_path / "job"], env=env, stdout=subprocess.PIPE, text=True, check=False)
        return job.returncode, job.stdout.split()

    return run


@pytest.mark.parametrize("code", [0, 1, 2, 3, 4, 5, 137])
def test_the_job_ends_as_its_ranks_did(run_script, code):
    assert run_script(code) == (code, [])


def test_an_interrupted_job_is_requeued(run_script):
    assert run_script(75) == (0, ["41"])


def test_a_job_that_cannot_be_requeued_fails(run_script):
    assert run_script(75, requeue_code=1) == (1, ["41"])
