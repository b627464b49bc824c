// Tensors, and the queues and pools that they come from. Their state is in core/queues.py.

HS_CORE("buffers.make_pipe") void __hs_make_pipe() {}
HS_CORE("buffers.destroy_pipe") void __hs_destroy_pipe(bool drains) {}
HS_CORE("buffers.reset") void __hs_reset(int pool, bool drains) {}
HS_CORE("buffers.make_pool") int __hs_make_pool(int parent, uint32_t bytes, int shared) {}
HS_CORE("buffers.pool_start") uint32_t __hs_pool_start(int pool) {}
HS_CORE("buffers.next_address") uint32_t __hs_next_address() {}
HS_CORE("buffers.make_queue") int __hs_make_queue(int pool, pipe_t producer, pipe_t consumer, int depth) {}
HS_CORE("buffers.add_buffers") void __hs_add_buffers(int queue, int pool, int count, uint32_t bytes) {}
HS_CORE("buffers.place_buffer") void __hs_place_buffer(int queue, uint32_t address, uint32_t bytes) {}
HS_CORE("buffers.enqueue") void __hs_enqueue(int queue, const void* tensor, pipe_t producer) {}
HS_CORE("buffers.free") void __hs_free(int queue, const void* tensor) {}
HS_CORE("buffers.count") int __hs_count(int queue, bool free) {}
HS_CORE("static_bytes") uint32_t __hs_static_bytes() {}
HS_CORE_TYPED("buffers.get") T* __hs_get(int queue, const T*) {}
HS_CORE_TYPED("buffers.alloc") T* __hs_alloc(int queue, const T*) {}
HS_CORE_TYPED("buffers.dequeue") T* __hs_dequeue(int queue, const void* tensor, pipe_t consumer, const T*) {}
HS_CORE_TYPED("buffers.tensor_at") T* __hs_tensor_at(uint32_t address, uint32_t bytes, const T*) {}
HS_CORE_TYPED("buffers.rest_of_ub") T* __hs_rest_of_ub(const T*) {}
// The same pointer. The compiler orders Scalar's accesses through it with the other pipes.
HS_ANY HS("machine:element") T* __hs_element(T* pointer) {}
#define HS_UNSET(T) ((T*)(-1L << 62))

// Two of these share a byte. A tensor's offsets and sizes count each by itself.
struct int4b_t { uint8_t bits; };
HS_ANY constexpr bool __hs_has_4_bits = __is_same(T, int4b_t) || __is_same(T, float4_e2m1x2_t) || __is_same(T, float4_e1m2x2_t);
#define HS_WHOLE(count) (__hs_has_4_bits<T> ? (count) / 2 : (count))

namespace AscendC {

using ::int4b_t;
enum class TPosition { GM, VECIN = 9, VECOUT, VECCALC, LCM = VECCALC, MAX = 17 };
using QuePosition = TPosition;
enum class Hardware { GM, UB };
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL, CACHE_MODE_LAST, CACHE_MODE_PERSISTENT = 4 };
enum class CacheRwMode { READ = 1, WRITE, RW };

HS_ANY struct GlobalTensor {
    using PrimType = T;
    T* start = HS_UNSET(T);
    uint64_t length = 0;
    uint8_t past_l2 = 0;  // a CacheRwMode: which copies do not stay in L2

    void SetGlobalBuffer(T* address, uint64_t count = 0) { start = address; length = count; }
    T* GetPhyAddr(uint64_t offset = 0) const { return start + offset; }
    uint64_t GetSize() const { return length; }
    T& operator()(uint64_t index) const { return *__hs_element(start + index); }
    T GetValue(uint64_t index) const { return *__hs_element(start + index); }
    void SetValue(uint64_t index, T value) const { *__hs_element(start + index) = value; }
    GlobalTensor operator[](uint64_t offset) const { return {start + HS_WHOLE(offset), length - offset, past_l2}; }
    template <class U> GlobalTensor<U> ReinterpretCast() const { return {(U*)start, length * sizeof(T) / sizeof(U), past_l2}; }
    template <CacheRwMode which = CacheRwMode::RW> void SetL2CacheHint(CacheMode mode) {
        past_l2 = mode == CacheMode::CACHE_MODE_DISABLE ? uint8_t(which) : 0;
    }
};

// What an operator on two tensors gives. The work is done when it is assigned to a third.
template <class Work> struct __hs_pending { Work work; };

HS_ANY struct LocalTensor {
    using PrimType = T;
    T* start = HS_UNSET(T);
    uint32_t bytes = 0;
    int32_t tag = 0;

    LocalTensor() {}
    LocalTensor(T* start, uint32_t bytes) : start(start), bytes(bytes) {}
    LocalTensor(TPosition, uint32_t address, uint32_t count) : LocalTensor(__hs_tensor_at(address, HS_WHOLE(count) * sizeof(T), __hs_of<T>), HS_WHOLE(count) * sizeof(T)) {}
    uint64_t GetPhyAddr(uint32_t offset = 0) const { return (uint64_t)(start + HS_WHOLE(offset)); }
    uint32_t GetSize() const { return __hs_has_4_bits<T> ? 2 * bytes : bytes / sizeof(T); }
    uint32_t GetLength() const { return bytes; }
    void SetSize(uint32_t count) { bytes = HS_WHOLE(count) * sizeof(T); }
    void SetBufferLen(uint32_t length) { bytes = length; }
    void SetUserTag(int32_t given) { tag = given; }
    int32_t GetUserTag() const { return tag; }
    // An index that went below 0 stays near the buffer, so that the fault can name it.
    T& operator()(uint32_t index) const { return *__hs_element(start + int32_t(index)); }
    T GetValue(uint32_t index) const { return *__hs_element(start + int32_t(index)); }
    template <class U> void SetValue(uint32_t index, U value) const { *__hs_element(start + int32_t(index)) = T(value); }
    LocalTensor operator[](uint32_t offset) const { return {start + int32_t(HS_WHOLE(offset)), uint32_t(bytes - HS_WHOLE(offset) * sizeof(T))}; }
    template <class Work> void operator=(const __hs_pending<Work>& result) const { result.work(*this); }
    template <class U> LocalTensor<U> ReinterpretCast() const { return {(U*)start, bytes}; }
    template <class U> void SetAddrWithOffset(LocalTensor<U>& other, uint32_t offset) { *this = other[offset].template ReinterpretCast<T>(); }
};

// The pipe that works on a buffer at one end of a queue, given the position at its other end.
constexpr pipe_t __hs_pipe_at(TPosition own, TPosition other) {
    if (own == TPosition::GM) return other == TPosition::VECIN ? PIPE_MTE2 : PIPE_MTE3;
    if (other == TPosition::GM || own == TPosition::VECCALC) return PIPE_V;
    return own == TPosition::VECIN ? PIPE_MTE2 : PIPE_MTE3;
}

using TBufHandle = uint8_t*;
struct TQueConfig {
    bool nd2nz = false, nz2nd = false, scmBlockGroup = false;
    uint32_t bufferLen = 0, bufferNumber = 0, consumerSize = 0;
    TPosition consumer[8] = {};
    bool enableStaticEvtId = false, enableLoopQueue = false;
};

template <TPosition from, TPosition to, int32_t depth, auto config = 0> struct TQueBind {
    // Between two positions in UB, the vendor's queue always orders the copy in with the copy out.
    static constexpr bool is_within_ub = from != TPosition::GM && to != TPosition::GM;
    static constexpr pipe_t producer = is_within_ub ? PIPE_MTE2 : __hs_pipe_at(from, to);
    static constexpr pipe_t consumer = is_within_ub ? PIPE_MTE3 : __hs_pipe_at(to, from);
    int queue = -1;
    uint32_t bytes = 0;

    void make(int pool, uint32_t size) { queue = __hs_make_queue(pool, producer, consumer, depth); bytes = AlignUp(size, ONE_BLK_SIZE); }
    void InitStartBufHandle(TBufHandle, uint8_t, uint32_t) {}
    template <class Pool> void InitBufHandle(Pool* pool, uint32_t index, TBufHandle, uint32_t address, uint32_t size) {
        if (index == 0) make(pool->id, size);
        __hs_place_buffer(queue, address, size);
    }
    HS_ANY LocalTensor<T> AllocTensor() { return {__hs_alloc(queue, __hs_of<T>), bytes}; }
    HS_ANY void AllocTensor(LocalTensor<T>& tensor) { tensor = AllocTensor<T>(); }
    HS_ANY bool EnQue(const LocalTensor<T>& tensor) { __hs_enqueue(queue, tensor.start, producer); return true; }
    template <TPosition a, TPosition b, class T> bool EnQue(const LocalTensor<T>& tensor) { __hs_enqueue(queue, tensor.start, __hs_pipe_at(a, b)); return true; }
    HS_ANY LocalTensor<T> DeQue() { return {__hs_dequeue(queue, HS_UNSET(T), consumer, __hs_of<T>), bytes}; }
    HS_ANY void DeQue(LocalTensor<T>& tensor) { __hs_dequeue(queue, tensor.start, consumer, __hs_of<T>); }
    template <TPosition a, TPosition b, class T> LocalTensor<T> DeQue() { return {__hs_dequeue(queue, HS_UNSET(T), __hs_pipe_at(b, a), __hs_of<T>), bytes}; }
    HS_ANY void FreeTensor(const LocalTensor<T>& tensor) { __hs_free(queue, tensor.start); }
    int32_t GetTensorCountInQue() { return __hs_count(queue, false); }
    bool HasTensorInQue() { return GetTensorCountInQue() > 0; }
    bool VacantInQue() { return GetTensorCountInQue() < depth; }
    bool HasIdleBuffer() { return __hs_count(queue, true) > 0; }
    void FreeAllEvent() {}
};
template <TPosition at, int32_t depth, auto config = 0>
struct TQue : TQueBind<at == TPosition::VECIN ? TPosition::GM : at, at == TPosition::VECOUT ? TPosition::GM : at, depth, config> {};

template <TPosition = TPosition::LCM> struct TBuf {
    int queue = -1;
    uint32_t bytes = 0;

    void InitStartBufHandle(TBufHandle, uint8_t, uint32_t) {}
    template <class Pool> void InitBufHandle(Pool* pool, uint32_t, TBufHandle, uint32_t address, uint32_t size) {
        *this = {__hs_make_queue(pool->id, PIPE_V, PIPE_V, 0), AlignUp(size, ONE_BLK_SIZE)};
        __hs_place_buffer(queue, address, size);
    }
    HS_ANY LocalTensor<T> Get() { return {__hs_get(queue, __hs_of<T>), bytes}; }
    HS_ANY LocalTensor<T> Get(uint32_t count) { return GetWithOffset<T>(count, 0); }
    HS_ANY LocalTensor<T> GetWithOffset(uint32_t count, uint32_t offset) { return {(T*)((char*)Get<T>().start + offset), uint32_t(count * sizeof(T))}; }
    HS_ANY LocalTensor<T> AllocTensor() { return Get<T>(); }
    HS_ANY LocalTensor<T> DeQue() { return Get<T>(); }
    HS_ANY void EnQue(const LocalTensor<T>&) {}
    HS_ANY void FreeTensor(const LocalTensor<T>&) {}
};

// What TPipe, whose pool is number 0, and TBufPool share.
template <class Self> struct __hs_pool {
    int number() const { return static_cast<const Self*>(this)->pool(); }
    template <class Queue> bool InitBuffer(Queue& to, uint8_t count, uint32_t bytes) {
        to.make(number(), bytes);
        __hs_add_buffers(to.queue, number(), count, bytes);
        return true;
    }
    template <TPosition at> bool InitBuffer(TBuf<at>& to, uint32_t bytes) {
        to = {__hs_make_queue(number(), PIPE_V, PIPE_V, 0), AlignUp(bytes, ONE_BLK_SIZE)};
        __hs_add_buffers(to.queue, number(), 1, bytes);
        return true;
    }
    template <TPosition at> bool InitBuffer(TBuf<at>& to, uint8_t, uint32_t bytes) { return InitBuffer(to, bytes); }
    template <class Queue, class A, class B, class... Places> bool InitBuffer(Queue& to, const std::tuple<A, B>& first, const Places&... others) {
        to.make(number(), std::get<1>(first));
        __hs_place_buffer(to.queue, std::get<0>(first), std::get<1>(first));
        (__hs_place_buffer(to.queue, std::get<0>(others), std::get<1>(others)), ...);
        return true;
    }
    template <class Pool> bool InitBufPool(Pool& to, uint32_t bytes) { to.id = __hs_make_pool(number(), bytes, 0); return true; }
    template <class Pool, class Shared> bool InitBufPool(Pool& to, uint32_t bytes, Shared& with) { to.id = __hs_make_pool(number(), bytes, with.id); return true; }
    void Reset() { __hs_reset(number(), true); }
};
template <TPosition at, uint32_t ids = 4> struct TBufPool : __hs_pool<TBufPool<at, ids>> {
    int id = -1;
    int pool() const { return id; }
};
// The members of a user's own pool, which places each buffer itself with InitBufHandle.
#define EXTERN_IMPL_BUFPOOL(Pool, position, ids) public: \
    static constexpr AscendC::TPosition poolPos = position; \
    __aicore__ void Init() { __hs_used = __hs_buffers = 0; } \
    __aicore__ void Reset() { __hs_reset(id, true); Init(); } \
    __aicore__ AscendC::TBufHandle GetBufHandle(uint8_t) { return nullptr; } \
    __aicore__ uint32_t GetCurAddr() { return __hs_pool_start(id) + __hs_used; } \
    __aicore__ void SetCurAddr(uint32_t address) { __hs_used = address - __hs_pool_start(id); } \
    __aicore__ uint8_t GetCurBufSize() { return __hs_buffers; } \
    __aicore__ void SetCurBufSize(uint8_t count) { __hs_buffers = count; } \
    int id = -1, __hs_used = 0, __hs_buffers = 0
struct TPipe : __hs_pool<TPipe> {
    TPipe() { Init(); }
    ~TPipe() { Destroy(); }
    static int pool() { return 0; }
    static void Init() { __hs_make_pipe(); }
    static void Destroy() { __hs_destroy_pipe(true); }
    static void DestroyWithoutPipeAll() { __hs_destroy_pipe(false); }
    static TEventID FetchEventID(HardEvent event) { return __hs_take_id(int(event), false); }
    template <HardEvent event> static TEventID FetchEventID() { return FetchEventID(event); }
    template <HardEvent event> static TEventID AllocEventID() { return __hs_take_id(int(event), true); }
    template <HardEvent event> static void ReleaseEventID(TEventID id) { __hs_return_id(int(event), id); }
};
// A TPipe has no state of its own, so any address will do.
HS_FN TPipe* GetTPipePtr() { return (TPipe*)ONE_BLK_SIZE; }

template <class T, TPosition> bool PopStackBuffer(LocalTensor<T>& rest) {
    rest = {__hs_rest_of_ub(__hs_of<T>), TOTAL_UB_SIZE - __hs_next_address()};
    return true;
}

template <Hardware = Hardware::UB> struct LocalMemAllocator {
    uint32_t next = __hs_static_bytes();
    uint32_t GetCurAddr() const { return next; }
    HS_ANY LocalTensor<T> Alloc(uint32_t count) {
        LocalTensor<T> tensor(TPosition::VECCALC, next, count);
        next += AlignUp(count * sizeof(T), ONE_BLK_SIZE);
        return tensor;
    }
    template <class T, uint32_t count> LocalTensor<T> Alloc() { return Alloc<T>(count); }
    template <TPosition, class T> LocalTensor<T> Alloc(uint32_t count) { return Alloc<T>(count); }
    template <TPosition, class T, uint32_t count> LocalTensor<T> Alloc() { return Alloc<T>(count); }
};

// Scalar's cache of GM
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
template <class T, CacheLine lines, DcciDst with = DcciDst::CACHELINE_OUT> void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor) {
    __hs_scalar_only("");
    if (with == DcciDst::CACHELINE_UB) return;
    lines == CacheLine::ENTIRE_DATA_CACHE ? asc_dcci_entire(nullptr) : asc_dcci_single(tensor.start);
}
template <class T, CacheLine, DcciDst> void DataCacheCleanAndInvalid(const LocalTensor<T>&) {}
HS_ANY void DataCachePreload(const GlobalTensor<uint64_t>&, T) {}

// Meetings of cores that go through GM
template <bool = true> void SyncAll(const GlobalTensor<int32_t>& counters, const LocalTensor<int32_t>&, int32_t cores = 0) { __hs_sync_by_polling(counters.start, cores); }
template <bool = true> void IBSet(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>&, int32_t block, int32_t event) { __hs_notify(flags.start, block, event); }
template <bool = true> void IBWait(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>&, int32_t block, int32_t event) { __hs_await_notice(flags.start, block, event); }
HS_FN void InitDetermineComputeWorkspace(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&) { asc_sync(); }
HS_FN void WaitPreBlock(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>&) { __hs_await_turn(flags.start); }
HS_FN void NotifyNextBlock(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>&) { __hs_pass_turn(flags.start); }
enum class PipeMode { MTE3_MODE };
template <PipeMode> struct GroupBarrier {
    uint8_t* counters;
    uint32_t arriving, waiting;

    GroupBarrier(uint8_t* counters, uint32_t arriving, uint32_t waiting) : counters(counters), arriving(arriving), waiting(waiting) {}
    void Arrive(uint32_t) { __hs_arrive_in_group(counters, waiting); }
    void Wait(uint32_t) { __hs_wait_in_group(counters, arriving); }
    uint64_t GetWorkspaceLen() const { return 512 * (arriving > waiting ? arriving : waiting); }
};

HS_ANY void DumpTensor(const LocalTensor<T>& tensor, uint32_t tag, uint32_t count) { asc_dump(tensor.start, tag, count); }
HS_ANY void DumpTensor(const GlobalTensor<T>& tensor, uint32_t tag, uint32_t count) { asc_dump(tensor.start, tag, count); }
template <class Tensor> void DumpAccChkPoint(const Tensor& tensor, uint32_t tag, uint32_t offset, uint32_t count) { DumpTensor(tensor[offset], tag, count); }

}  // namespace AscendC

using AscendC::GetTPipePtr;
