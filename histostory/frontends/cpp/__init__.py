"""Ascend C and CUDA, compiled by Clang with our own prelude in place of the vendors' headers.

A file becomes IR in six steps. unit.py runs the first two, and kernels.py the rest.

1. Preprocess the file, its headers and the prelude to one text.
       source.py        does it, and maps the text back to files and lines
       parts.py         chooses the parts of prelude/ that the file needs
       clang.py         runs Clang, here and in step 3
2. Find the declarations, without compiling.
       tokens.py        tokens, brackets and statements
       outline.py       declarations, and which of them a kernel can reach
3. Cut what is unreachable or broken, until Clang compiles the rest to LLVM IR.
       cutting.py       the loop that compiles and cuts
       statements.py    how much of a function's body an error takes with it
       tombstones.py    what replaces a broken declaration
       edits.py         applies the cuts to the text
       causes.py        rewords Clang's errors
4. Read the LLVM IR.
       llvm.py          its types, globals and instructions
       debug_info.py    the source's names, signs and lines
       modules.py       links the files, and queues each function that is called
5. Translate each function that the kernel calls.
       flow_graph.py    finds the source's branches and loops in the basic blocks
       survey.py        finds the variables that need no memory
       regions.py       builds the tree of `if`, `block` and `loop`
       functions.py     variables, loads and stores, with statics.py for globals
       arithmetic.py    operations, comparisons and casts
       calls.py         calls, with intrinsics.py and printf.py for the prelude's functions
       dialects.py      what the vendors' compilers would refuse
       probing.py       the debugger's probes
6. Run the passes, and report the faults and warnings of the code that is left.
       block_level.py   decides whether the kernel is block-level or pure SIMT
       parameters.py    describes its parameters for a launch

launches.py runs the same steps on pieces of the host code, to read a `<<<...>>>`.
"""
