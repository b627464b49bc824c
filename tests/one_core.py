"""Short block-level kernels in C++."""

from support import cpp

HELPERS = """using namespace AscendC;
    template <HardEvent E> __aicore__ void wait() { SetFlag<E>(0); WaitFlag<E>(0); }
    #define WAIT(pipes) wait<HardEvent::pipes>()
    #define UB(tensor) ((__ubuf__ int*)(tensor).GetPhyAddr())
    __simt_vf__ void twice(__ubuf__ int* u) { u[threadIdx.x] *= 2; }
    __simt_vf__ void spread(__gm__ int* to, __gm__ int* from) { to[threadIdx.x] = from[0]; }
"""
START = """TPipe pipe; TBuf<> space; pipe.InitBuffer(space, 4096);
    LocalTensor<int> u = space.Get<int>(); int block = GetBlockIdx();
    GlobalTensor<int> gx, gy; gx.SetGlobalBuffer(x); gy.SetGlobalBuffer(y);
"""


def on_a_core(body, before="", more="", **options):
    """`gx` and `gy` are its arguments as tensors, and `u` has 1,024 ints in UB."""
    parameters = f"__gm__ int* x, __gm__ int* y{more}"
    return cpp(START + body, parameters, HELPERS + before, block_level=True, **options)
