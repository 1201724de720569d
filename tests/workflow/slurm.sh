#!/bin/bash
# usage: unshare --net --mount bash slurm.sh DIRECTORY COMMAND...
# Runs COMMAND beside a one-node Slurm that sees only loopback. Needs root.
set -eu
directory=$1 host=$(hostname -s)
shift
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # The daemons need an address besides 127.0.0.1.
mkdir -p "$directory/state" "$directory/spool"
mount --bind "$directory" /etc/slurm # The plugin drops SLURM_CONF.
cd /etc/slurm
cat > slurm.conf <<END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MinJobAge=${MIN_JOB_AGE:-300}
MailProg=/bin/true
EnforcePartLimits=ALL
JobCompType=jobcomp/filetxt
JobCompLoc=$PWD/jobs.txt
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=main Nodes=$host Default=YES
END
trap 'kill $(jobs -p); wait' EXIT
mungekey --create --keyfile munge.key
munged --foreground --key-file="$PWD/munge.key" --socket="$PWD/munge.sock" \
    --pid-file="$PWD/munge.pid" --seed-file="$PWD/munge.seed" &> munge.log &
timeout 10 sh -c 'until [ -S munge.sock ]; do sleep 0.1; done'
slurmctld -D &> slurmctld.log &
slurmd -D &> slurmd.log &
timeout 60 sh -c 'until sinfo --noheader --format=%T 2>&1 | grep -qx idle; do sleep 0.2; done'
cd - > /dev/null
timeout -k 10 1000 "$@"
