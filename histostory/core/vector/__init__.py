"""The vector (SIMD) unit: one table of instructions, run on registers or on tensors in UB.

Take `Add`. The prelude (frontends/cpp/prelude/) has two forms of it, and both name the row "Add":

    Add(z, x, y, count)      a *memory-based call* on tensors, in tensor_calls.h
    Reg::Add(c, a, b, mask)  an instruction on registers, in a *vector function*, in registers.h

The front end emits the intrinsic `tensor.Add` or `register.Add`. In table.py the row gives its
types, its rate, its *formula* (what a lane computes, from formulas.py) and its *shape*: the name of
the function that handles operands and masks for a family of instructions, here "elementwise".
instructions.py binds the row to the types and the line of one call. Then the two forms part.

On tensors, core/generation.py writes a call of the shape into Scalar's code. The shape locates its
operands (operands.py) and issues one operation to the Vector pipe (unit.py). That prices it as a
loop over registers (schedule.py), and hands its footprints to the hazard check (core/hazards.py).
Then the shape reads, applies the formula, and writes.

On registers, outlining.py finds the vector function, generation.py turns it into Python that calls
the shapes, and calls.py runs that for many cores at once. Each shape computes its result and logs a
*step* in the frame (frame.py). At the end review.py derives the footprints from the log, checks for
a missing LocalMemBar, and has schedule.py time the steps. calls.py then issues the whole function
as one operation, which goes through the same hazard check.

    lanes.py, masks.py, memory.py  the shapes on registers
    tensors.py, converting.py, reducing.py, rearranging.py, sorting.py  the shapes on tensors
    repeating.py  a fast path for the elementwise shape on tensors
    elements.py   the types of elements, and casts
    undefined.py  how lanes with no defined value are tracked
    chains.py     the critical path of a vector function, for the advice

To add an instruction:

1. Add its row to table.py, and its formula to formulas.py if ir/evaluate.py lacks the operation.
2. Spell it in the prelude. For a lane-by-lane one, that is one use of a macro such as HS_BINARY.
3. If no shape fits, write one in a module above. It is looked up by name among the module's
   globals, so no other name there, even an imported one, may be that of a shape.
4. List it in docs/vector.md, and give each of its types a case in tests/core/vector/.
"""
