// Block-level code: the Scalar unit's own functions, and the order of pipes and of cores.
//
// HS_CORE names a method in core/machine.py. With HS_CORE_TYPED, the last parameter only carries the type
// of the elements, as a null pointer.
#define HS_CORE(path) inline HS("machine:" path)
#define HS_CORE_TYPED(path) template <class T> HS("typed:" path)

HS_ANY constexpr const T* __hs_of = nullptr;
template <int size> using __hs_unsigned = std::conditional_t<size == 1, uint8_t, std::conditional_t<size == 2, uint16_t, std::conditional_t<size == 4, uint32_t, uint64_t>>>;
HS_ANY uint64_t __hs_bits(T value) { return __hs_bitcast<__hs_unsigned<sizeof(T)>>(value); }
// Threads that reach it get this warning. It also shows that the kernel is block-level.
inline HS("scalar_only") void __hs_scalar_only(const char* warning) {}

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum mem_dsb_t { DSB_ALL, DSB_DDR, DSB_UB, DSB_SEQ };
enum ascMutexExecuteMode { ASC_LOCK_BLOCK, ASC_LOCK_NON_BLOCK };

HS_CORE("sync.set_flag") void asc_sync_notify(pipe_t from, pipe_t to, int id) {}
HS_CORE("sync.wait_flag") void asc_sync_wait(pipe_t from, pipe_t to, int id) {}
HS_CORE("sync.pipe_barrier") void asc_sync_pipe(pipe_t pipe) {}
HS_CORE("sync.take_id") int __hs_take_id(int pool, bool keeps) {}
HS_CORE("sync.return_id") void __hs_return_id(int pool, int id) {}
HS_CORE("sync.lock") void __hs_lock(pipe_t pipe, int id, bool stalls) {}
HS_CORE("sync.unlock") void __hs_unlock(pipe_t pipe, int id) {}
HS_CORE("sync.sync_all") void __hs_sync_all(pipe_t trigger, pipe_t waiter) {}
HS_CORE("sync.sync_by_polling") void __hs_sync_by_polling(void* counters, int cores) {}
HS_CORE("sync.set_across") void __hs_set_across(int mode, pipe_t pipe, int id) {}
HS_CORE("sync.wait_across") void __hs_wait_across(int mode, pipe_t pipe, int id) {}
HS_CORE("sync.notify") void __hs_notify(void* flags, int block, int event) {}
HS_CORE("sync.await_notice") void __hs_await_notice(void* flags, int block, int event) {}
HS_CORE("sync.await_turn") void __hs_await_turn(void* flags) {}
HS_CORE("sync.pass_turn") void __hs_pass_turn(void* flags) {}
HS_CORE("sync.arrive_in_group") void __hs_arrive_in_group(void* counters, int waiting) {}
HS_CORE("sync.wait_in_group") void __hs_wait_in_group(void* counters, int arriving) {}

HS_CORE_TYPED("dump") void __hs_dump(const void* start, uint32_t tag, uint32_t count, const T*) {}
HS_ANY void asc_dump(T* start, uint32_t tag, uint32_t count) { __hs_dump(start, tag, count, __hs_of<T>); }
HS_ANY void asc_dump_gm(T* start, uint32_t tag, uint32_t count) { asc_dump(start, tag, count); }
HS_ANY void asc_dump_ubuf(T* start, uint32_t tag, uint32_t count) { asc_dump(start, tag, count); }

// The compiler's own names, and the C API's.
HS_FN void set_flag(pipe_t from, pipe_t to, int id) { asc_sync_notify(from, to, id); }
HS_FN void wait_flag(pipe_t from, pipe_t to, int id) { asc_sync_wait(from, to, id); }
HS_FN void pipe_barrier(pipe_t pipe) { asc_sync_pipe(pipe); }
HS_FN void asc_sync() { asc_sync_pipe(PIPE_ALL); }
HS_FN void asc_sync_vec() { asc_sync(); }
HS_FN void __hs_drain(pipe_t pipe, int id) {
    for (pipe_t other : {PIPE_V, pipe == PIPE_MTE2 ? PIPE_MTE3 : PIPE_MTE2, PIPE_S}) { asc_sync_notify(pipe, other, id); asc_sync_wait(pipe, other, id); }
}
HS_FN void asc_sync_mte2(int id) { __hs_drain(PIPE_MTE2, id); }
HS_FN void asc_sync_mte3(int id) { __hs_drain(PIPE_MTE3, id); }
HS_FN void asc_lock(pipe_t pipe, int id, ascMutexExecuteMode mode = ASC_LOCK_BLOCK) { __hs_lock(pipe, id, mode == ASC_LOCK_BLOCK); }
HS_FN void asc_unlock(pipe_t pipe, int id, ascMutexExecuteMode = ASC_LOCK_BLOCK) { __hs_unlock(pipe, id); }
HS_FN void asc_sync_inter_arrive(pipe_t pipe, int id) { __hs_set_across(0, pipe, id); }
HS_FN void asc_sync_inter_wait(pipe_t pipe, int id) { __hs_wait_across(0, pipe, id); }
HS_FN void asc_sync_subblock_arrive(pipe_t pipe, int id) { __hs_set_across(1, pipe, id); }
HS_FN void asc_sync_subblock_wait(pipe_t pipe, int id) { __hs_wait_across(1, pipe, id); }
// Scalar's accesses are in order here anyway. It neither waits for a pipe nor writes the cache back.
HS_FN void asc_sync_data_barrier(mem_dsb_t) { asc_nop(); }
HS_FN void asc_init() {}
HS_FN void asc_dcci_entire_out() { asc_dcci_entire(nullptr); }
HS_FN void asc_dcci_entire_all() { asc_dcci_entire(nullptr); }
HS_FN void asc_datacache_preload(const void*, int64_t) {}
HS_ANY void asc_store_dev(T* address, __hs_same<T> value) { asc_stcg(address, value); }

extern const int64_t block_idx, block_num;
HS_FN int64_t asc_get_block_idx() { return block_idx; }
HS_FN int64_t asc_get_block_num() { return block_num; }
HS_FN int64_t get_block_idx() { return block_idx; }
HS_FN int64_t get_block_num() { return block_num; }
HS_FN int64_t asc_get_sub_block_id() { return 0; }
HS_FN int64_t asc_get_sub_block_num() { return 1; }
HS_FN int64_t asc_get_system_cycle() { return clock(); }
HS_FN constexpr int64_t asc_get_vf_len() { return 256; }
HS_FN uint64_t asc_get_phy_buf_addr(uint64_t offset) { return offset; }
HS_FN int64_t clz(uint64_t value) { return __clz(value); }
HS_FN int64_t bcnt1(uint64_t value) { return __popc(value); }
HS_FN int64_t asc_popc(uint64_t value) { return __popc(value); }
HS_FN int64_t asc_ffs(uint64_t value) { return __ffs(value) - 1; }
HS_FN int64_t asc_ffz(uint64_t value) { return __ffs(~value) - 1; }
HS_FN int64_t asc_sflbits(int64_t value) { return value == 0 || value == -1 ? -1 : __clz(uint64_t(value < 0 ? ~value : value)) - 1; }
HS_FN uint64_t asc_set_nthbit(uint64_t bits, int64_t n) { return bits | 1UL << n % 64; }
HS_FN uint64_t asc_clear_nthbit(uint64_t bits, int64_t n) { return bits & ~(1UL << n % 64); }

HS_ANY struct Complex {
    T real, imag;
    Complex() = default;
    Complex(T real, T imag = 0) : real(real), imag(imag) {}
    bool operator==(const Complex& other) const { return real == other.real && imag == other.imag; }
};
using complex32 = Complex<half>;
using complex64 = Complex<float>;

namespace AscendC {

namespace Std { using namespace std; }
template <class T, class U> using IsSameType = std::is_same<T, U>;
template <bool test, class T, class U> using Conditional = std::conditional<test, T, U>;
template <class T, class... U> constexpr bool SupportType() { return (__is_same(T, U) || ...); }
template <class T, int... sizes> constexpr bool SupportBytes() { return ((sizeof(T) == sizes) || ...); }
HS_ANY using PrimT = T;
using ::printf, ::Complex;

constexpr uint32_t ONE_BLK_SIZE = 32, ONE_BLOCK_SIZE = 32, DEFAULT_C0_SIZE = 32, DEFAULT_BLK_NUM = 8, BLOCK_CUBE = 16;
constexpr uint32_t ONE_BLK_HALF_NUM = 16, ONE_BLK_FLOAT_NUM = 8, ONE_BYTE_BIT_SIZE = 8;
constexpr uint32_t B8_BYTE_SIZE = 1, B16_BYTE_SIZE = 2, B32_BYTE_SIZE = 4, B64_BYTE_SIZE = 8;
constexpr uint32_t VECTOR_REG_WIDTH = 256, VECTOR_REG_WIDTH_2XVL = 512, ONE_REPEAT_BYTE_SIZE = 256;
constexpr uint32_t TOTAL_UB_SIZE = 248 * 1024, TOTAL_VEC_LOCAL_SIZE = TOTAL_UB_SIZE;
constexpr uint32_t F32_INF = 0x7F800000, F32_NEG_INF = 0xFF800000, F32_NAN = 0x7FC00000;
constexpr int32_t MIX = 0, AIC = 1, AIV = 2;

HS_FN void InitSocState() {}
HS_FN int64_t GetBlockIdx() { __hs_scalar_only("`GetBlockIdx` is for block-level code; threads have `blockIdx.x`"); return block_idx; }
HS_FN int64_t GetBlockNum() { __hs_scalar_only("`GetBlockNum` is for block-level code; threads have `gridDim.x`"); return block_num; }
HS_FN int64_t GetSubBlockIdx() { return 0; }
HS_FN int64_t GetSubBlockNum() { return 1; }
HS_FN int64_t GetTaskRatio() { return 1; }
HS_FN int64_t GetTaskRation() { return 1; }
HS_FN int64_t GetSystemCycle() { return clock(); }
HS_FN constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }
HS_FN constexpr uint32_t GetVecLen() { return VECTOR_REG_WIDTH; }
HS_FN constexpr uint32_t GetUBSizeInBytes() { return TOTAL_UB_SIZE; }
HS_FN uint32_t GetRuntimeUBSize() { return TOTAL_UB_SIZE; }
HS_FN void Trap() { __hs_fail("the kernel calls Trap"); }
HS_FN void ICachePreLoad(int64_t) {}
template <int count = 1> void Nop() { if (count > 0) asc_sync(); }
template <auto...> void SetNextTaskStart() {}
template <auto...> void WaitPreTaskEnd() {}

HS_FN constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
HS_FN constexpr uint32_t ConstCeil(uint32_t a, uint32_t b) { return DivCeil(a, b); }
HS_FN constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return DivCeil(a, b); }
HS_FN constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return DivCeil(a, b) * b; }
HS_FN constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b ? (a + b - 1) / b : 0; }
template <int bit> int64_t GetBitCount(uint64_t value) { return __popc(bit ? value : ~value); }
template <int bit> int64_t ScalarGetCountOfValue(uint64_t value) { return GetBitCount<bit>(value); }
template <int bit> int64_t GetSFFValue(uint64_t value) { return asc_ffs(bit ? value : ~value); }
template <int bit> int64_t ScalarGetSFFValue(uint64_t value) { return GetSFFValue<bit>(value); }
HS_FN int64_t CountLeadingZero(uint64_t value) { return __clz(value); }
HS_FN int64_t ScalarCountLeadingZero(uint64_t value) { return __clz(value); }
HS_FN int64_t CountBitsCntSameAsSignBit(int64_t value) { return asc_sflbits(value); }
template <class T, class U = uint64_t> constexpr U GetScalarBitcodeValue(T value) {
    if constexpr (sizeof(U) == sizeof(T)) return __builtin_bit_cast(U, value);
    else return __builtin_bit_cast(U, __hs_unsigned<sizeof(U)>(__builtin_bit_cast(__hs_unsigned<sizeof(T)>, value)));
}
template <class From, class To, RoundMode mode> To Cast(From value) { return Simt::Cast<To, From, mode>(value); }
template <class From, class To, RoundMode mode> To ScalarCast(From value) { return Simt::Cast<To, From, mode>(value); }
HS_ANY constexpr float ToFloat(const T& value) { return float(value); }
HS_FN bfloat16_t ToBfloat16(float value) { return bfloat16_t(value); }
HS_FN bfloat16_t Cast(const float& value) { return bfloat16_t(value); }
HS_FN float Cast(const bfloat16_t& value) { return float(value); }

HS_ANY struct NumericLimits {
    using Limits = std::numeric_limits<T>;
    static constexpr T Max() { return Limits::max(); }
    static constexpr T Min() { return Limits::min(); }
    static constexpr T Lowest() { return Limits::lowest(); }
    static constexpr T Infinity() { return Limits::infinity(); }
    static constexpr T NegativeInfinity() { return -Limits::infinity(); }
    static constexpr T QuietNaN() { return Limits::quiet_NaN(); }
    static constexpr T DeNormMin() { return Limits::denorm_min(); }
#define HS_FILLED(name) template <class Tensor> static void name(const Tensor& to, uint32_t count) { Duplicate(to, name(), count); }
    HS_FILLED(Max) HS_FILLED(Min) HS_FILLED(Lowest) HS_FILLED(Infinity) HS_FILLED(NegativeInfinity) HS_FILLED(QuietNaN) HS_FILLED(DeNormMin)
};

// Scalar's atomics and these two accesses go past its cache.
#define HS_SCALAR_ATOMIC(name, twin) template <class T, class... U> T Atomic##name(T* address, T value, U... rest) { \
    __hs_scalar_only(""); \
    return asc_atomic_##twin(address, value, rest...); }
HS_SCALAR_ATOMIC(Add, add) HS_SCALAR_ATOMIC(Min, min) HS_SCALAR_ATOMIC(Max, max) HS_SCALAR_ATOMIC(Exch, exch) HS_SCALAR_ATOMIC(Cas, cas)
HS_ANY void WriteGmByPassDCache(T* address, __hs_same<T> value) { asc_stcg(address, value); }
HS_ANY T ReadGmByPassDCache(T* address) { return asc_ldcg(address); }

// Each is the pipe that sets the flag times four, plus the pipe that waits.
enum class HardEvent { S_V = 1, S_MTE2, S_MTE3, V_S, V_V, V_MTE2, V_MTE3, MTE2_S, MTE2_V, MTE2_MTE3 = 11, MTE3_S, MTE3_V, MTE3_MTE2 };
using TEventID = int8_t;
template <HardEvent event> void SetFlag(int id) { asc_sync_notify(pipe_t(int(event) / 4), pipe_t(int(event) % 4), id); }
template <HardEvent event> void WaitFlag(int id) { asc_sync_wait(pipe_t(int(event) / 4), pipe_t(int(event) % 4), id); }
template <pipe_t from, pipe_t to> struct TQueSync {
    void SetFlag(TEventID id) { asc_sync_notify(from, to, id); }
    void WaitFlag(TEventID id) { asc_sync_wait(from, to, id); }
};
template <pipe_t pipe> std::enable_if_t<pipe != PIPE_S> PipeBarrier() { asc_sync_pipe(pipe); }
template <pipe_t pipe> HS_WARNED("does not compile for PIPE_S, whose work is in order anyway") std::enable_if_t<pipe == PIPE_S> PipeBarrier() {}
enum class MemDsbT { ALL, DDR, UB, SEQ };
template <MemDsbT> void DataSyncBarrier() { asc_nop(); }

using MutexID = uint8_t;
struct Mutex {
    template <pipe_t pipe> static void Lock(MutexID id) { __hs_lock(pipe, id, true); }
    template <pipe_t pipe> static void Unlock(MutexID id) { __hs_unlock(pipe, id); }
};
HS_FN MutexID AllocMutexID() { return __hs_take_id(-1, true); }
HS_FN void ReleaseMutexID(MutexID id) { __hs_return_id(-1, id); }

struct SyncAllConfig { pipe_t triggerPipe, waitPipe; };
constexpr SyncAllConfig DEFAULT_SYNC_ALL_CONFIG{PIPE_ALL, PIPE_ALL};
template <bool = true, const SyncAllConfig& config = DEFAULT_SYNC_ALL_CONFIG> void SyncAll() { __hs_sync_all(config.triggerPipe, config.waitPipe); }
#define HS_WITH_CUBE(mode) if (mode > 1) __hs_unsupported("a flag between vector cores and Cube, the matrix unit,")
template <uint8_t mode, pipe_t pipe> void CrossCoreSetFlag(uint16_t id) { HS_WITH_CUBE(mode); __hs_set_across(mode, pipe, id); }
template <uint8_t mode = 0, pipe_t pipe = PIPE_S> void CrossCoreWaitFlag(uint16_t id) { HS_WITH_CUBE(mode); __hs_wait_across(mode, pipe, id); }

}  // namespace AscendC

constexpr int32_t g_coreType = AscendC::AIV;
#define ASC_IS_AIV constexpr(true)
#define ASC_IS_AIC constexpr(false)
#define ASCEND_IS_AIV ASC_IS_AIV
#define ASCEND_IS_AIC ASC_IS_AIC
#define ASCEND_IS_NOT_AIV ASC_IS_AIC
#define ASCEND_IS_NOT_AIC ASC_IS_AIV
