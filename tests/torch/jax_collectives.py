"""JAX's collectives, with a process for each rank. JAX opens libnccl.so.2 by name."""
import os

import jax
import numpy as np
from jax import lax
from on_muster import check, inputs

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
jax.distributed.initialize(f"127.0.0.1:{int(os.environ['MASTER_PORT']) + 1}", ranks, rank,
                           local_device_ids=[rank % int(os.environ["TEST_GPUS"])])
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ranks",))
by_rank = jax.sharding.PartitionSpec("ranks")
ring = [(sender, (sender + 1) % ranks) for sender in range(ranks)]


def run(collective, own):
    whole = jax.make_array_from_process_local_data(jax.sharding.NamedSharding(mesh, by_rank), own)
    mapped = jax.shard_map(collective, mesh=mesh, in_specs=by_rank, out_specs=by_rank)
    return np.asarray(jax.jit(mapped)(whole).addressable_data(0))


for share in (3, 1 << 18):
    rows = inputs(ranks, ranks * share)
    for name, collective, wanted in (
        ("psum", lambda x: lax.psum(x, "ranks"), rows.sum(0)),
        ("all_gather", lambda x: lax.all_gather(x, "ranks", tiled=True), rows.ravel()),
        ("all_to_all", lambda x: lax.all_to_all(x, "ranks", 0, 0, tiled=True),
         np.split(rows, ranks, 1)[rank].ravel()),
        ("ppermute", lambda x: lax.ppermute(x, "ranks", ring), rows[rank - 1]),
    ):
        check(name, lambda: run(collective, rows[rank]), wanted)
jax.distributed.shutdown()
