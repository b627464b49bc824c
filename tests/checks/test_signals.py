"""Which volatile reads are signals, and what the reader of one must do."""

import numpy as np
import pytest
from support import cpp, fault, ints

from histostory import Device
from histostory.checks.races import release_graph

ARRAYS = "volatile int* v, int* a, int* out"
LAST_BLOCK = """if (t) return;
    {before} v[blockIdx.x] = {value}; {fence}
    if (atomicAdd(a, 1) == gridDim.x - 1) {{ int sum = 0;
        for (int i = 0; i < gridDim.x; i++) {{ {step} }}
        if (sum > 0) *out = sum; }}"""
STEPS = {
    "a sum": ("blockIdx.x + 1", "sum += v[i];", 36),
    "a count": ("1", "if (v[i]) sum++;", 8),
    "a maximum": ("blockIdx.x", "if (v[i] > sum) sum = v[i];", 7),
    "a search": ("blockIdx.x", "if (v[i] > 4) { sum = i; break; }", 5),
}


def cuda(body, parameters=ARRAYS):
    return cpp(body, parameters, suffix=".cu")


@pytest.mark.parametrize(("value", "step", "expected"), STEPS.values(), ids=STEPS)
def test_what_the_last_block_reads_is_data_however_it_is_tested(value, step, expected):
    def kernel(before, fence):
        return cuda(LAST_BLOCK.format(before=before, value=value, fence=fence, step=step))[8, 32]

    kernel("", "__threadfence();")(ints(8), ints(1), out := ints(1))
    assert out[0] == expected
    for misplaced in "", "__threadfence();":
        assert fault(kernel(misplaced, ""), ints(8), ints(1), out).kind == "race"


@pytest.mark.parametrize(
    "step",
    [
        "if (t < n && s[t + n] > s[t]) s[t] = s[t + n];",
        "if (t < n) { int other = s[t + n]; if (other > s[t]) s[t] = other; }",
        "if (t < n && s[t + n] > 100) s[t] = 127;",
    ],
)
def test_a_volatile_reduction_needs_its_barrier(step):
    body = f"""__shared__ volatile int s[128]; s[t] = t; __syncthreads();
        for (int n = 64; n; n /= 2) {{{{ {step.replace("{", "{{").replace("}", "}}")} {{}} }}}}
        if (t == 0) *out = s[0];"""
    cuda(body.format("__syncthreads();"), "int* out")[1, 128](out := ints(1))
    assert out[0] == 127
    assert fault(cuda(body.format("__syncwarp();"), "int* out")[1, 128], out).kind == "race"


SIGNALS = {
    "a flag to stop": "if (*v) return; if (g == 70) { *v = 1; *out = 1; }",
    "a mark on each node": "if (v[g % 5] == 0) v[g % 5] = 1; if (g == 0) *out = 1;",
    "a look before an atomic": "if (g > *v) atomicMax((int*)v, g); if (g == 0) *out = 1;",
    "a value with data behind it": """if (g == 0) { *a = 1; __threadfence(); *v = *a + 1; }
        if (g == 64) { int n = *v; if (n) *out = n - __ldcg(a); }""",
}


@pytest.mark.parametrize("body", SIGNALS.values(), ids=SIGNALS)
def test_a_signal_may_be_read_while_it_is_written(body):
    cuda(body)[4, 64](ints(8), ints(1), out := ints(1))
    assert out[0] == 1


@pytest.mark.parametrize("chip", ["ascend950", "h100"])
def test_the_sense_reversing_barrier_can_be_used_again(chip):
    body = """for (int round = 0; round < 6; round++) {{
        if (round % 2) out[g] = a[256 + g] + 1; else a[256 + g] = __ldcg(out + (g + 70) % 256);
        __syncthreads();
        if (t == 0) {{
            {}
            int sense = *v;
            if (atomicAdd(a, 1) == gridDim.x - 1) {{ *a = 0; __threadfence(); *v = !sense; }}
            else while (*v == sense) {{}}
            __threadfence();
        }}
        __syncthreads(); }}"""
    launch, out = (4, 64, Device(chip=chip)), np.arange(256, dtype=np.int32)
    cuda(body.format("__threadfence();"))[launch](ints(1), ints(512), out)
    assert out.tolist() == [(g + 210) % 256 + 3 for g in range(256)]
    assert fault(cuda(body.format(""))[launch], ints(1), ints(512), out).kind == "race"


def test_on_the_h100_a_plain_load_needs_the_readers_fence():
    body = """if (g == 0) {{ *a = 7; __threadfence(); *v = 1; }}
        if (g == {}) {{ while (!*v) {{}} {} }}"""

    def launch(reader, read):
        return cuda(body.format(reader, read))[2, 64, Device(chip="h100")]

    for read in "__threadfence(); *out = *a;", "*out = __ldcg(a);", "*out = *(volatile int*)a;":
        out = ints(1)
        assert not launch(64, read)(ints(1), ints(1), out).warnings
        assert out[0] == 7
    for weak in "", "__threadfence_block();":
        error = fault(launch(64, weak + "*out = *a;"), ints(1), ints(1), out)
        assert (error.kind, "__threadfence()" in error.remedy) == ("race", True)
    (warning,) = launch(32, "*out = *a;")(ints(1), ints(1), out).warnings
    assert "__threadfence_block()" in warning.message


@pytest.mark.parametrize(
    ("who", "words"), [("t == 0", "two blocks"), ("g % 32 == 0 && g < 64", "two warps")]
)
def test_only_lanes_share_an_instruction(who, words):
    error = fault(cpp(f"if ({who}) a[0] = g;")[2, 64], ints(1))
    assert (words in error.summary, "one instruction" in error.summary) == (True, False)


@pytest.mark.parametrize("few", [0, 8, 1 << 30])
def test_many_keys_are_inserted_and_added_to_under_locks(few, monkeypatch):
    monkeypatch.setattr(release_graph, "_FEW", few)
    body = """int key = g % 300 + 1, slot = key * 7 % 128;
        for (bool done = false; !done;) {{
            int found = atomicCAS(a + slot, 0, -1);
            if (found == 0) {{ out[slot] = 1; {} atomicExch(a + slot, key); done = true; }}
            else if (found == key) {{ atomicAdd(out + slot, 1); done = true; }}
            else if (found != -1) slot++;
        }}"""
    cuda(body.format("__threadfence();"))[5, 180](ints(1), keys := ints(512), counts := ints(512))
    assert (sorted(keys[keys > 0]), set(counts[keys > 0])) == (list(range(1, 301)), {3})
    assert fault(cuda(body.format(""))[5, 180], ints(1), ints(512), ints(512)).kind == "race"


def test_the_release_graph_agrees_with_plain_sets():
    rng, graph, before = np.random.default_rng(0), release_graph.ReleaseGraph(), [set()]

    def note(node, *parents):
        before.extend([None] * (node + 1 - len(before)))
        before[node] = {node}.union(*(before[each] for each in parents))

    held = np.zeros(6, np.int64)
    for _ in range(40):
        releases = [0, *(node for node, past in enumerate(before) if past and node in past)]
        queues = np.unique(rng.integers(0, 5, rng.integers(1, 20)), return_inverse=True)[1]
        heads = rng.choice(releases[-12:], queues.max() + 1) * rng.integers(0, 2, queues.max() + 1)
        acquired, last = rng.choice(held, len(queues)), heads.tolist()
        for queue, parent, node in zip(
            queues, acquired, graph.add_releases(queues, heads, acquired)
        ):
            note(node, last[queue], parent)
            last[queue] = node
        owners, found = rng.integers(0, 6, 5), rng.choice(last, 5)
        wanted = [
            before[node].union(*(before[e] for e in found[owners == n]))
            for n, node in enumerate(held)
        ]
        graph.acquire(held, owners, found)
        before.extend([None] * (len(graph) - len(before)))
        for node, past in zip(held.tolist(), wanted):
            before[node] = before[node] or past
            assert {
                each for each in releases[1:] + last if node and graph.follows(node, each)
            } == past & {*releases, *last}
