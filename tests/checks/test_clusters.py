"""Clusters: what works, and each way to get it wrong, in Python and in CUDA."""

import numpy as np
import pytest
from support import cpp, cpp_file, fault, ints, simt

from histostory import Device

H100 = Device(chip="h100", cores=2)
LINES = {
    "write": "u[t] = g",
    "sync": "hopper.cluster_sync()",
    "block": "asc.syncthreads()",
    "read": "a[g] = hopper.cluster_map(u, other)[t]",
    "store": "hopper.cluster_map(u, other)[t] = g",
    "add": "asc.atomic_add(hopper.cluster_map(u, other)[t], 1)",
    "own": "a[g] = u[t]",
    "beyond": "a[g] = hopper.cluster_map(u, other)[t + 1]",
    "nobody": "a[g] = hopper.cluster_map(u, hopper.cluster_size())[t]",
    "global": "a[g] = hopper.cluster_map(a, other)[t]",
    "leave": "if hopper.cluster_rank() == 1: return",
    "some": "if hopper.cluster_rank() == 1: hopper.cluster_sync()",
}
IN_CUDA = {
    "write": "u[t] = g;",
    "sync": "cluster.sync();",
    "block": "__syncthreads();",
    "read": "a[g] = cluster.map_shared_rank(u, other)[t];",
    "store": "cluster.map_shared_rank(u, other)[t] = g;",
    "add": "atomicAdd(cluster.map_shared_rank(u + t, other), 1);",
    "own": "a[g] = u[t];",
    "beyond": "a[g] = cluster.map_shared_rank(u, other)[t + 1];",
    "nobody": "a[g] = cluster.map_shared_rank(u, cluster.num_blocks())[t];",
    "global": "a[g] = cluster.map_shared_rank(a, other)[t];",
    "leave": "if (cluster.block_rank() == 1) return;",
    "some": "if (cluster.block_rank() == 1) cluster.sync();",
}
THREADS = np.arange(12 * 512)
NEXT = THREADS // 2048 * 2048 + (THREADS + 512) % 2048


def python(steps):
    start = "u = asc.ubuf(512, asc.int32)\n"
    start += "other = (hopper.cluster_rank() + 1) % hopper.cluster_size()\n"
    return simt(start + "\n".join(map(LINES.get, steps.split()))).with_cluster(4)


def cuda(steps):
    start = "__shared__ int u[512]; auto cluster = cooperative_groups::this_cluster();"
    start += "int other = (cluster.block_rank() + 1) % cluster.num_blocks();\n"
    return cpp(start + "\n".join(map(IN_CUDA.get, steps.split())), suffix=".cu").with_cluster(4)


@pytest.mark.parametrize("language", [python, cuda])
@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        ("write sync read sync", NEXT),
        ("sync store sync own", np.argsort(NEXT)),
        ("write sync add add sync own", THREADS + 2),
    ],
)
def test_a_block_reaches_anothers_shared_memory(language, steps, wanted):
    language(steps)[12, 512, H100](a := ints(len(THREADS)))
    assert (a == wanted).all()


@pytest.mark.parametrize("language", [python, cuda])
@pytest.mark.parametrize(
    ("steps", "kind", "words"),
    [
        ("write block read sync", "race", "may not have started"),
        ("write sync read", "race", "may have ended"),
        ("write sync read block", "race", "may have ended"),
        ("write sync leave read sync", "race", "may have ended"),
        ("write sync leave sync read sync", "race", "may have ended"),
        ("sync write block read sync", "race", "two blocks"),
        ("write sync add own sync", "race", "two blocks"),
        ("write sync own store sync", "race", "two blocks"),
        ("sync read sync", "uninitialized", "nobody has written"),
        ("write sync beyond sync", "bounds", "u[512]"),
        ("write sync nobody sync", "bounds", "no block 4 in a cluster of 4"),
        ("sync global sync", "bounds", "own shared memory"),
        ("write some own", "barrier", "cluster"),
    ],
)
def test_each_mistake_is_found(language, steps, kind, words):
    found = fault(language(steps)[12, 512, H100], ints(len(THREADS)))
    assert found.kind == kind
    assert words in found.summary


@pytest.mark.parametrize(("partner", "races"), [(1, False), (2, True)])
def test_its_barrier_orders_global_memory_within_a_cluster_only(partner, races):
    body = f"a[g] = g\nhopper.cluster_sync()\nb[g] = a[g ^ {32 * partner}]"
    launch = simt(body, "a, b").with_cluster(2)[4, 32, H100]
    if races:
        assert fault(launch, ints(128), ints(128)).kind == "race"
    else:
        launch(ints(128), b := ints(128))
        assert (b == np.arange(128) ^ 32).all()


def test_blocks_of_a_cluster_may_wait_for_each_other():
    kernel = simt("""
        u = asc.ubuf(1, asc.int32)
        u[0] = 0
        hopper.cluster_sync()
        if t == 0:
            while hopper.cluster_rank() == 0 and asc.atomic_add(u[0], 0) == 0: pass
            if hopper.cluster_rank() == 1: asc.atomic_add(hopper.cluster_map(u, 0)[0], 7)
        hopper.cluster_sync()
        a[asc.blockIdx.x] = u[0]
    """)
    kernel.with_cluster(2)[10, 1024, H100](a := ints(10))
    assert a.tolist() == [7, 0] * 5


def test_a_remote_access_takes_longer_than_a_local_one():
    near, far = (
        python(steps)[4, 512, H100](ints(2048)).task_duration_us
        for steps in ("write sync own sync", "write sync read sync")
    )
    assert far - near > (180 - 29) / 1980


@pytest.mark.parametrize("language", [python, cuda])
def test_the_launch_must_suit_the_cluster(language):
    kernel, a = language("write sync read sync"), ints(len(THREADS))
    assert "no multiple" in fault(kernel[6, 512, H100], a).summary
    assert fault(kernel.with_cluster, 17).kind == "launch"
    assert (
        fault(kernel[12, 512], a).kind == fault(kernel.with_cluster(1)[1, 512], a).kind == "compile"
    )
    assert "opt-in" in kernel.with_cluster(12)[12, 512, Device(chip="h100")](a).warnings[0].message


def test_cluster_dims():
    source = """
        #include <cooperative_groups.h>
        namespace cg = cooperative_groups;
        constexpr int N = 2;
        __global__ void __cluster_dims__(N + 1, {}, 1) kernel(int* a) {{
            cg::cluster_group cluster = cg::this_cluster();
            a[blockIdx.x] = 10 * cluster.dim_blocks().x + cluster.block_rank();
        }}
    """
    cpp_file(source.format(1), suffix=".cu")[6, 1, H100](a := ints(6))
    assert a.tolist() == [30, 31, 32] * 2
    assert "along x" in fault(lambda: cpp_file(source.format(2), suffix=".cu")).summary


def test_a_clusters_size_may_be_a_template_argument():
    source = """
        template <int N> __global__ void __cluster_dims__(N, 1, 1) kernel(int* a) {
            a[blockIdx.x] = cooperative_groups::this_cluster().block_rank();
        }
    """
    cpp_file(source, "kernel<3>", suffix=".cu")[6, 1, H100](a := ints(6))
    assert a.tolist() == [0, 1, 2] * 2
