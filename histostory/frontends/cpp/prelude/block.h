// Block-level code: the Scalar unit, and the pipes, queues and copies that it drives.
// The functions marked "machine" are those of mte/intrinsics.py.

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

inline HS("machine:set_flag") void asc_sync_notify(pipe_t from, pipe_t to, int id) {}
inline HS("machine:wait_flag") void asc_sync_wait(pipe_t from, pipe_t to, int id) {}
inline HS("machine:pipe_barrier") void asc_sync_pipe(pipe_t pipe) {}
HS_FN void asc_sync() { asc_sync_pipe(PIPE_ALL); }
HS_FN void asc_init() {}
#define ASC_IS_AIV constexpr(true)
#define ASC_IS_AIC constexpr(false)
#define ASCEND_IS_AIV ASC_IS_AIV
#define ASCEND_IS_AIC ASC_IS_AIC
#ifdef HS_BLOCK_LEVEL  // elsewhere these names are free for the user's own
extern const int64_t block_idx, block_num;
HS_FN int64_t clz(uint64_t value) { return __clz(value); }
HS_FN int64_t bcnt1(uint64_t value) { return __popc(value); }
#endif
HS_FN int64_t asc_get_block_idx() { return blockIdx.x; }
HS_FN int64_t asc_get_block_num() { return gridDim.x; }

inline HS("machine:InitBuffer") int __hs_init_buffer(uint32_t buffers, uint32_t bytes) {}
HS_ANY HS("machine:AllocTensor") int __hs_alloc(int queue, T sample) {}
HS_ANY HS("machine:Get") int __hs_get(int queue, T sample) {}
inline HS("machine:EnQue") void __hs_enqueue(int queue, int tensor) {}
HS_ANY HS("machine:DeQue") int __hs_dequeue(int queue, T sample) {}
inline HS("machine:FreeTensor") void __hs_free(int queue, int tensor) {}
HS_ANY HS("machine:GetValue") T __hs_get_value(int tensor, int64_t index) {}
HS_ANY HS("machine:SetValue") void __hs_set_value(int tensor, int64_t index, T value) {}
HS_ANY HS("machine:Duplicate") void __hs_duplicate(int tensor, int64_t start, int64_t count, T value) {}
inline HS("machine:DataCopy") void __hs_copy(bool inward, int tensor, int64_t start, const void* gm, uint32_t bytes) {}
inline HS("machine:round_down") uint32_t __hs_rounded_down(uint32_t bytes) {}
inline HS("machine:SetAtomicAdd") void __hs_set_atomic(bool adds) {}
inline HS("unsupported") void __hs_unsupported(const char* what) {}

#define HS_NOT_SIMT(name) template <class... T> HS_REFUSED("it belongs to the vendor's vector (SIMD) and MTE functions for C") void name(T...) {}
HS_NOT_SIMT(asc_copy_gm2ub) HS_NOT_SIMT(asc_copy_ub2gm) HS_NOT_SIMT(asc_copy_gm2ub_align) HS_NOT_SIMT(asc_copy_ub2gm_align)
HS_NOT_SIMT(asc_lock) HS_NOT_SIMT(asc_unlock)

namespace AscendC {

namespace Std { using namespace std; }
template <class T, class U> using IsSameType = std::is_same<T, U>;
using ::printf;

HS_FN void InitSocState() {}
HS_FN int64_t GetBlockIdx() { return blockIdx.x; }
HS_FN int64_t GetBlockNum() { return gridDim.x; }

// Each is the pipe that sets the flag times four, plus the pipe that waits.
enum class HardEvent { S_V = 1, S_MTE2, S_MTE3, V_S, V_MTE2 = 6, V_MTE3, MTE2_S, MTE2_V, MTE2_MTE3 = 11, MTE3_S, MTE3_V, MTE3_MTE2 };
template <HardEvent event> void SetFlag(int id) { asc_sync_notify(pipe_t(int(event) / 4), pipe_t(int(event) % 4), id); }
template <HardEvent event> void WaitFlag(int id) { asc_sync_wait(pipe_t(int(event) / 4), pipe_t(int(event) % 4), id); }
template <pipe_t pipe> void PipeBarrier() { asc_sync_pipe(pipe); }

HS_ANY struct GlobalTensor {
    T* start;
    void SetGlobalBuffer(T* address, uint64_t = 0) { start = address; }
    T* GetPhyAddr(uint64_t offset = 0) const { return start + offset; }
    T GetValue(uint64_t index) const { return start[index]; }
    void SetValue(uint64_t index, T value) const { start[index] = value; }
    T& operator()(uint64_t index) const { return start[index]; }
    GlobalTensor operator[](uint64_t offset) const { return {start + offset}; }
};

HS_ANY struct LocalTensor {
    int tensor;
    int64_t start;
    T GetValue(uint32_t index) const { return __hs_get_value<T>(tensor, start + int32_t(index)); }
    void SetValue(uint32_t index, T value) const { __hs_set_value(tensor, start + int32_t(index), value); }
    LocalTensor operator[](uint32_t offset) const { return {tensor, start + offset}; }
    template <class... A> HS_REFUSED("use GetValue and SetValue") T& operator()(A...) const {}
    template <class... A> HS_REFUSED("a LocalTensor has no address here: use GetValue and SetValue") uint64_t GetPhyAddr(A...) const {}
    template <class U> HS_REFUSED("a LocalTensor keeps its type here") LocalTensor<U> ReinterpretCast() const {}
};

enum class TPosition { GM, VECIN, VECOUT, VECCALC };
using QuePosition = TPosition;
template <TPosition, int depth> struct TQue {
    int queue;
    HS_ANY LocalTensor<T> AllocTensor() { return {__hs_alloc(queue, T()), 0}; }
    HS_ANY void EnQue(const LocalTensor<T>& buffer) { __hs_enqueue(queue, buffer.tensor); }
    HS_ANY LocalTensor<T> DeQue() { return {__hs_dequeue(queue, T()), 0}; }
    HS_ANY void FreeTensor(const LocalTensor<T>& buffer) { __hs_free(queue, buffer.tensor); }
};
template <TPosition from, TPosition, int depth> using TQueBind = TQue<from, depth>;
template <TPosition = TPosition::VECCALC> struct TBuf {
    int queue;
    HS_ANY LocalTensor<T> Get() { return {__hs_get(queue, T()), 0}; }
};
struct TPipe {
    template <class Queue> void InitBuffer(Queue& to, uint8_t buffers, uint32_t bytes) { to.queue = __hs_init_buffer(buffers, bytes); }
    template <class Buffer> void InitBuffer(Buffer& to, uint32_t bytes) { InitBuffer(to, 1, bytes); }
    static int8_t FetchEventID(HardEvent) { return 0; }
    template <HardEvent> static int8_t FetchEventID() { return 0; }
};
HS_FN TPipe* GetTPipePtr() { return nullptr; }
HS_FN constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
HS_FN constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return DivCeil(a, b) * b; }

template <class Size> struct __hs_copy_params {
    uint16_t blockCount = 1;
    Size blockLen = 0, srcStride = 0, dstStride = 0, reserved = 0;
};
using DataCopyParams = __hs_copy_params<uint16_t>;
using DataCopyExtParams = __hs_copy_params<uint32_t>;
HS_ANY struct DataCopyPadExtParams {
    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    T paddingValue = 0;
};
using DataCopyPadParams = DataCopyPadExtParams<uint64_t>;

// A block's length and the gaps in GM are in bytes. In UB each block starts at a multiple of 32 B,
// and the gaps are in such units.
template <class T, class Size> void __hs_copy_blocks(bool inward, LocalTensor<T> ub, T* gm, __hs_copy_params<Size> shape) {
    int64_t ub_pitch = ((shape.blockLen + 31L) / 32 + (inward ? shape.dstStride : shape.srcStride)) * 32;
    int64_t gm_pitch = int64_t(shape.blockLen) + (inward ? shape.srcStride : shape.dstStride);
    for (int n = 0; n < shape.blockCount; n++) {
        __hs_copy(inward, ub.tensor, ub.start + n * ub_pitch / sizeof(T), (char*)gm + n * gm_pitch, shape.blockLen);
    }
}
template <class T, class Size = uint32_t, class Value = T>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from, const __hs_copy_params<Size>& shape, const DataCopyPadExtParams<Value>& padding) {
    if (padding.leftPadding || padding.rightPadding) __hs_unsupported("DataCopyPad with left or right padding");
    __hs_copy_blocks(true, to, from.start, shape);
}
template <class T, class Size = uint32_t>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from, const __hs_copy_params<Size>& shape) {
    __hs_copy_blocks(false, from, to.start, shape);
}
// It moves whole multiples of 32 B, and drops the rest.
HS_FN uint32_t __hs_whole(uint32_t bytes) { return bytes % 32 ? __hs_rounded_down(bytes) : bytes; }
HS_ANY void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, uint32_t count) { __hs_copy(true, to.tensor, to.start, from.start, __hs_whole(count * sizeof(T))); }
HS_ANY void DataCopy(const GlobalTensor<T>& to, const LocalTensor<T>& from, uint32_t count) { __hs_copy(false, from.tensor, from.start, to.start, __hs_whole(count * sizeof(T))); }
// Here the length and both gaps are in units of 32 B.
HS_ANY void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, const DataCopyParams& shape) {
    __hs_copy_blocks(true, to, from.start, DataCopyExtParams{shape.blockCount, shape.blockLen * 32u, shape.srcStride * 32u, shape.dstStride});
}
HS_ANY void DataCopy(const GlobalTensor<T>& to, const LocalTensor<T>& from, const DataCopyParams& shape) {
    __hs_copy_blocks(false, from, to.start, DataCopyExtParams{shape.blockCount, shape.blockLen * 32u, shape.srcStride, shape.dstStride * 32u});
}
template <class T, class Size> HS_REFUSED("a copy from UB to UB runs on the vector (SIMD) unit") void DataCopy(const LocalTensor<T>&, const LocalTensor<T>&, Size) {}
HS_ANY void Duplicate(const LocalTensor<T>& to, const __hs_same<T>& value, int32_t count) { __hs_duplicate(to.tensor, to.start, count, value); }
HS_ANY void SetAtomicAdd() { __hs_set_atomic(true); }
HS_FN void SetAtomicNone() { __hs_set_atomic(false); }
HS_FN void DisableDmaAtomic() { __hs_set_atomic(false); }

}  // namespace AscendC

using AscendC::GetTPipePtr;
// The host would define these, for the struct that it registers.
#define REGISTER_TILING_DEFAULT(type) using __hs_tiling = type
#define GET_TILING_DATA_WITH_STRUCT(type, name, pointer) const type name = *(const type*)(pointer)
#define GET_TILING_DATA(name, pointer) GET_TILING_DATA_WITH_STRUCT(__hs_tiling, name, pointer)
