"""The race check: a happens-before detector in the style of FastTrack, for all lanes at once.

Two accesses race if they touch the same bytes, at least one writes, not both are atomic, and
neither happens before the other. No verdict depends on the order in which we ran the threads.

Every access, fence and barrier gets a time from one logical clock. An *epoch* is the (time, block,
thread) of an access, and *shadow memory* keeps the recent epochs of each element (shadow.py).
check.py compares each access with the conflicting epochs there. An epoch happens before it if

- the same thread made both; or
- their block has passed a barrier since, which takes one comparison of times; or
- a *release* published the epoch, and this thread has *acquired* that release or a later one.

Most kernels need only the first two rules. The third is for kernels with fences and *signals*, the
flags and counters by which threads hand data over. A textbook detector gives each thread and each
signal a *vector clock*. That is too large for a grid, so each holds one node of a graph of releases
instead, and the node stands for all the releases that it leads back to (release_graph.py).

Take the last-block reduction, in which each block's thread 0 runs

    1  parts[block] = sum;
    2  threadfence();
    3  if (atomic_add(&ticket, 1) == blocks - 1)
    4      total = parts[0] + parts[1] + ...;

Before the launch, ir/signals.py finds that line 3 reads a signal, and that line 4 depends on it.

Line 1 leaves its epoch in the shadow memory of `parts`.

Line 2 records that this thread's accesses up to now are visible to the grid (fences.py).

Line 3 is a release. It adds a node to the graph, and records with it what the fence covered
(releases.py). The node's parent is the ticket's previous node (flags.py), so the last block's node
leads back to all the others. Line 3 is also an acquire: the warp takes over the ticket's previous
node, as far as the outcome of its test proves it (happens_before.py).

Line 4 finds block 0's epoch in the shadow of `parts[0]`, and no barrier orders two blocks. So
check.py asks whether the warp's node leads back to a release of block 0 whose fence came after the
epoch. Without line 2 there is none, and reports.py describes the race and its remedy.

The rest is for special cases:

    warps.py, arms.py  two lanes of one warp, which may run in lock-step or independently
    fences.py          also a load that is ordered, but may hit a stale line in the data cache
    phases.py          accesses to UB that need no check, since barriers isolate them
    clusters.py        an access to the UB of a block that may not be running
    transfers.py       copies and Scalar, whose accesses to GM are checked when the launch is over
"""
