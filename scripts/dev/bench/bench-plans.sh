# shellcheck shell=bash disable=SC2034,SC2154 # bench-runs sets and reads the variables
# What scripts/bench runs on each kind of machine.

# A configuration is its name, its variables and its options. The two engines alternate.
# A sweep is its first size, its last size, and its timed iterations.
plan_gpu() {
    local sharers=$(((ranks + gpus - 1) / gpus)) blocks=64 shared=''
    device_options='--device gpu'
    if ((sharers > 1)); then
        # Ranks wait for each other, so all their blocks must fit on the GPU at once.
        while ((blocks > 1 && blocks * sharers > 128)); do
            blocks=$((blocks / 2))
        done
        shared="NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_MAX_CTAS=$blocks"
        device_options+=' --oversubscribe'
    fi
    configurations=(
        "muster-registered||--engine muster -R 1"
        "nccl-registered|$shared|--engine nccl -R 2"
        "muster-plain||--engine muster -R 0"
        "nccl-plain|$shared|--engine nccl -R 0"
    )
    # Left alone, NCCL takes less than its half of the GPU; which is faster depends on the size.
    if ((sharers == 2)); then
        configurations+=(
            "nccl-registered-wide|$shared NCCL_MIN_CTAS=64|--engine nccl -R 2"
            "nccl-plain-wide|$shared NCCL_MIN_CTAS=64|--engine nccl -R 0"
        )
    fi
    sweeps=("8 $((1 << 21)) 100" "$((1 << 22)) $((1 << 27)) 20" "$((1 << 28)) $((1 << 30)) 4")
}

plan_cpu() {
    device_options='--device cpu'
    # With fewer slots than ranks, Open MPI yields while it waits, which would flatter Muster.
    launcher+=(--use-hwthread-cpus)
    # Unbound ranks may start on one core, and then the first row measures the scheduler.
    ((ranks > $(nproc))) || binding=hwthread
    configurations=(
        "muster-registered||--engine muster -R 1"
        "mpi||--engine mpi"
        "muster-plain||--engine muster -R 0"
    )
    sweeps=("8 $((1 << 15)) 5000" "$((1 << 16)) $((1 << 22)) 200" "$((1 << 23)) $((1 << 28)) 5")
}

# Registering buffers changes nothing over TCP, so each engine runs in its default mode.
plan_tcp() {
    local sockets='NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1'
    if ((gpus > 0)); then
        configurations=(
            "muster-tcp|$sockets|--engine muster"
            "peer-tcp|$sockets NCCL_MULTI_RANK_GPU_ENABLE=1|--engine nccl"
        )
        sweeps=("8 $((1 << 20)) 200" "$((1 << 21)) $((1 << 28)) 5")
        # NCCL takes no notice of these settings between ranks of one GPU.
        # shellcheck disable=SC2016 # each rank expands it
        apart=(sh -c 'NCCL_HOSTID=host$OMPI_COMM_WORLD_RANK exec "$@"' sh)
    else
        configurations=(
            "muster-tcp|$sockets|--engine muster"
            "peer-tcp|OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=lo|--engine mpi"
        )
        sweeps=("8 $((1 << 15)) 2000" "$((1 << 16)) $((1 << 22)) 200" "$((1 << 23)) $((1 << 28)) 5")
    fi
}
