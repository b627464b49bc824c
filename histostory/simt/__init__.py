"""The lock-step machine. It executes and notifies observers, and leaves every check to them.

A *lane* is a thread's entry in a NumPy array, and a *mask* is the lanes that run an instruction. A
*strand* is some warps that share a program counter. Each block on the chip occupies a *slot*.
grid.py starts strands, executor.py runs one until it ends or pauses, and scheduler.py picks the
next. events.py has the observers' interface. In layout.py and the executor, a slot is instead the
place of an IR value in a strand's `values`, like a register.
"""
