"""The race check. Two accesses race if they touch the same bytes, at least one of them writes, and
neither happens before the other. No verdict depends on the order in which we ran the threads.

Take the last-block reduction, in which each block's thread 0 runs

    1  parts[block] = sum;
    2  threadfence();
    3  if (atomic_add(&ticket, 1) == blocks - 1)
    4      total = parts[0] + parts[1] + ...;

Before the launch, ir/signals.py finds that line 3 reads a signal, and that line 4 depends on it.
Every instruction that runs then gets a time from one logical clock.

Line 1 leaves an *epoch* (time, block, thread) in the shadow memory of `parts`: shadow.py.

Line 2 notes that this thread's earlier accesses are now visible to the grid: fences.py.

Line 3 is a *release*. It adds a node to the release graph, which records what the fence covered.
The node's parent is the ticket's previous node, so the last block's node leads back to all the
others. Line 3 is also an *acquire*: the warp keeps the node that it found, as far as the outcome of
its test proves it. That is happens_before.py, with release_graph.py and flags.py.

Line 4 finds another block's epoch in the shadow of `parts[0]`, and no barrier can order that. So
check.py asks whether the warp's node leads back to a release of block 0 whose fence came after the
epoch. Without line 2 there is none, and reports.py words the race and its remedy.

The other files are for special cases:

    warps.py, arms.py  lanes of one warp, which may run in lock-step or independently
    cached_lines.py    a load that is ordered, but may find a stale line in the data cache
    phases.py          accesses to UB that barriers part from all others, and that need no check
    clusters.py        an access to the UB of a block that may not be running
    transfers.py       copies and Scalar, whose accesses to GM are checked when the launch is over
"""
