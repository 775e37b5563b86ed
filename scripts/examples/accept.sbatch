#!/bin/bash
# Accepts the nodes of a Slurm job, with one process for each node. Needs `muster` in PATH on all.
#
# usage: sbatch [--nodes N] [--nodelist LIST] accept.sbatch [OPTION of muster accept]...
#
# The results go to muster-accept-JOBID in the working folder, which should be shared.
# Exit status: 0 PASS, 1 FAIL, 3 INCONCLUSIVE.
#SBATCH --job-name=muster-accept
#SBATCH --output=muster-accept-%j.log
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=00:30:00
set -euo pipefail

gpus=${SLURM_GPUS_PER_NODE##*:} # it may name a type, as in h100:8

# The secret that admits a process to the job. srun passes it on.
MUSTER_JOB_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export MUSTER_JOB_TOKEN

# Muster binds each rank near its GPU. A process that exits 1 must not end the one that is still
# writing the results.
exec srun --mpi=none --cpu-bind=none --kill-on-bad-exit=0 \
    muster accept -g "$gpus" --out "muster-accept-$SLURM_JOB_ID" "$@"
