"""A real SLURM of two nodes, on loopback, as child processes with their own configuration and key."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.experiment.workshop import wait_until

NODES = ("127.0.0.1", "127.0.0.2")  # names that resolve
DAEMONS_PATH = f"{os.environ['PATH']}:/usr/sbin"
CONFIGURATION = """
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
# Without cred_expire, a requeued job waits two minutes.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MinJobAge=86400
ReturnToService=2
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
NodeName=DEFAULT CPUs=2 RealMemory=8000 Gres=gpu:1
NodeName={nodes[0]} NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]}
NodeName={nodes[1]} NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=4:00:00 State=UP GraceTime=5
PartitionName=urgent Nodes=ALL PriorityTier=9 State=UP
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
"""


def why_not():
    for program in ("slurmctld", "slurmd", "sbatch", "munged"):
        if not shutil.which(program, path=DAEMONS_PATH):
            return f"SLURM is not installed: there is no {program}"
    try:  # the daemons listen on the address of the host's name
        on_loopback = ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback
    except OSError:
        on_loopback = False
    return None if on_loopback else "this host's name is not a loopback address, so SLURM would be reachable"


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@contextmanager
def daemon(folder, program, *arguments):
    with (folder / f"{program}.log").open("ab") as log:
        command = [shutil.which(program, path=DAEMONS_PATH), *arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def running_cluster(set_variable):
    """`set_variable` points SLURM's commands at this cluster, and at no other."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))  # short, for sockets
        text = CONFIGURATION.format(folder=folder, user=getpass.getuser(), nodes=NODES, ports=free_ports(3))
        (folder / "slurm.conf").write_text(text)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for name in ("state", *(f"spool-{node}" for node in NODES)):
            (folder / name).mkdir()
        set_variable("SLURM_CONF", str(folder / "slurm.conf"))

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = [f"--socket={folder}/munge.socket", "--foreground", "--force", *files]
        daemons = [stack.enter_context(daemon(folder, "munged", *munge))]
        wait_until((folder / "munge.socket").exists, "munged")
        daemons.append(stack.enter_context(daemon(folder, "slurmctld", "-D")))
        daemons += [stack.enter_context(daemon(folder, "slurmd", "-D", "-N", node)) for node in NODES]

        def is_up():
            logs = "".join(path.read_text() for path in folder.glob("*.log"))
            assert all(process.poll() is None for process in daemons), logs
            states = subprocess.run(["sinfo", "-hN", "-pmain", "-o%T"], capture_output=True, text=True).stdout
            return states.split() == ["idle"] * len(NODES)

        wait_until(is_up, "the cluster")
        try:
            yield
        finally:
            if left := ask("squeue", "-h", "-o%i").split():
                ask("scancel", "--quiet", *(name.partition("_")[0] for name in left))
                wait_until(lambda: not ask("squeue", "-h"), "the cancelled jobs")
