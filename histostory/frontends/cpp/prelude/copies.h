// Copies, and the modes that change them. core/copies.py has what they do.

HS_CORE_TYPED("copies.copy_count") void __hs_copy_count(bool inward, void* to, const void* from, uint64_t bytes, bool past_l2, const T*) {}
HS_CORE_TYPED("copies.copy_blocks") void __hs_copy_blocks(bool inward, void* to, const void* from, int rows, int blocks, int from_gap, int to_gap, bool past_l2, const T*) {}
HS_CORE_TYPED("copies.copy_padded") void __hs_copy_padded(bool inward, void* to, const void* from, int rows, uint32_t bytes, int64_t from_gap, int64_t to_gap,
    bool is_compact, int left, int right, bool has_value, uint64_t value, bool past_l2, const T*) {}
HS_CORE_TYPED("copies.copy_strided") void __hs_copy_strided(bool inward, void* to, const void* from, int rows, uint32_t bytes, uint64_t gm_stride, uint32_t ub_stride,
    int left, int right, bool is_constant, bool past_l2, const T*) {}
HS_CORE_TYPED("copies.copy_dimensions") void __hs_copy_dimensions(void* to, const void* from, int dimensions, bool is_nearest, bool has_value, uint64_t value, bool past_l2, const T*) {}
HS_CORE("copies.copy_within") void __hs_copy_within(void* to, const void* from, int rows, uint64_t bytes, uint32_t from_gap, uint32_t to_gap) {}
HS_CORE_TYPED("copies.fill_gm") void __hs_fill_gm(void* to, uint64_t bytes, uint64_t value, const T*) {}
HS_CORE_TYPED("copies.set_atomic") void __hs_set_atomic(int op, const T*) {}
HS_CORE("copies.clear_atomic") void asc_set_atomic_none() {}
HS_CORE_TYPED("copies.set_pad_value") void __hs_set_pad_value(uint64_t value, const T*) {}
HS_CORE("copies.set_loop_counts") void __hs_set_loop_counts(bool inward, uint64_t inner, uint64_t outer) {}
HS_CORE("copies.set_loop_strides") void __hs_set_loop_strides(bool inward, int level, uint64_t from, uint64_t to) {}
HS_CORE("copies.set_strides") void __hs_set_strides(int axis, uint64_t from, uint64_t to) {}
HS_CORE("copies.set_padding") void __hs_set_padding(int axis, int left, int right) {}
HS_CORE("copies.set_size") void __hs_set_size(int axis, uint32_t size) {}
HS_CORE("copies.empty_nddma_cache") void asc_ndim_copy_dci() {}

// The C API. Its L2 policies from 4 on do not keep the data there.
enum class asc_load_l2_cache_mode : uint8_t { NORMAL_FIRST_VICTIM, NORMAL_LAST_VICTIM, NORMAL_PERSISTENT, NOTALLOC_KEEP = 4, NOTALLOC_CLEAN, NOTALLOC_DROP };
enum class asc_store_l2_cache_mode : uint8_t { NORMAL_FIRST_VICTIM, NORMAL_LAST_VICTIM, NORMAL_PERSISTENT, NOTALLOC_CLEAN = 4 };
template <class T, class Policy>
void asc_copy_gm2ub_align(T* to, const __hs_same<T>* from, uint16_t rows, uint32_t bytes, uint8_t left, uint8_t right, bool is_constant, Policy l2, uint64_t from_stride, uint32_t to_stride) {
    __hs_copy_strided(true, to, from, rows, bytes, from_stride, to_stride, left, right, is_constant, int(l2) >= 4, __hs_of<T>);
}
template <class T, class Policy>
void asc_copy_ub2gm_align(T* to, const __hs_same<T>* from, uint16_t rows, uint32_t bytes, Policy l2, uint64_t to_stride, uint32_t from_stride) {
    __hs_copy_strided(false, to, from, rows, bytes, to_stride, from_stride, 0, 0, false, int(l2) >= 4, __hs_of<T>);
}
HS_ANY void asc_copy_gm2ub_align(T* to, const __hs_same<T>* from, uint32_t bytes) { asc_copy_gm2ub_align(to, from, 1, bytes, 0, 0, false, 0, 0, 0); }
HS_ANY void asc_copy_ub2gm_align(T* to, const __hs_same<T>* from, uint32_t bytes) { asc_copy_ub2gm_align(to, from, 1, bytes, 0, 0, 0); }
// These take any pointer. An atomic copy still needs the type of its elements.
HS_ANY using __hs_elements = std::conditional_t<__is_void(T), uint8_t, T>;
HS_ANY void asc_copy_gm2ub(T* to, const void* from, uint16_t rows, uint16_t bytes, uint16_t from_stride, uint16_t to_stride) {
    asc_copy_gm2ub_align((uint8_t*)to, (const uint8_t*)from, rows, bytes, 0, 0, false, 0, from_stride, to_stride);
}
HS_ANY void asc_copy_ub2gm(T* to, const void* from, uint16_t rows, uint16_t bytes, uint16_t to_stride, uint16_t from_stride) {
    asc_copy_ub2gm_align((__hs_elements<T>*)to, (const __hs_elements<T>*)from, rows, bytes, 0, to_stride, from_stride);
}
HS_ANY void asc_copy_gm2ub(T* to, const void* from, uint32_t bytes) { __hs_copy_count(true, to, from, bytes, false, __hs_of<uint8_t>); }
HS_ANY void asc_copy_ub2gm(T* to, const void* from, uint32_t bytes) { __hs_copy_count(false, to, from, bytes, false, __hs_of<__hs_elements<T>>); }
HS_FN void asc_copy_ub2ub(void* to, const void* from, uint32_t bytes) { __hs_copy_within(to, from, 1, bytes, 0, 0); }
HS_FN void asc_copy_ub2ub(void* to, const void* from, uint16_t rows, uint16_t blocks, uint16_t from_gap, uint16_t to_gap) {
    __hs_copy_within(to, from, rows, blocks * 32, from_gap * 32, to_gap * 32);
}
#define HS_AND_WAIT(name) template <class... T> void name##_sync(T... args) { name(args...); asc_sync(); }
HS_AND_WAIT(asc_copy_gm2ub) HS_AND_WAIT(asc_copy_ub2gm) HS_AND_WAIT(asc_copy_ub2ub) HS_AND_WAIT(asc_copy_gm2ub_align) HS_AND_WAIT(asc_copy_ub2gm_align)

HS_ANY void asc_set_copy_pad_val(T value) { __hs_set_pad_value(__hs_bits(value), __hs_of<T>); }
#define HS_LOOP_MODE(way, inward) \
    HS_FN void asc_set_##way##_loop_size(uint64_t inner, uint64_t outer) { __hs_set_loop_counts(inward, inner, outer); } \
    HS_FN void asc_set_##way##_loop1_stride(uint64_t from, uint64_t to) { __hs_set_loop_strides(inward, 0, from, to); } \
    HS_FN void asc_set_##way##_loop2_stride(uint64_t from, uint64_t to) { __hs_set_loop_strides(inward, 1, from, to); }
HS_LOOP_MODE(gm2ub, true) HS_LOOP_MODE(ub2gm, false)
#define HS_ATOMIC_MODE(name, T) \
    HS_FN void asc_set_atomic_add_##name() { __hs_set_atomic(0, __hs_of<T>); } \
    HS_FN void asc_set_atomic_max_##name() { __hs_set_atomic(1, __hs_of<T>); } \
    HS_FN void asc_set_atomic_min_##name() { __hs_set_atomic(2, __hs_of<T>); }
HS_ATOMIC_MODE(float, float) HS_ATOMIC_MODE(float16, half) HS_ATOMIC_MODE(bfloat, bfloat16_t)
HS_ATOMIC_MODE(int, int32_t) HS_ATOMIC_MODE(int16, int16_t) HS_ATOMIC_MODE(int8, int8_t)

#define HS_NDIM_STRIDE(axis) HS_FN void asc_set_ndim_loop##axis##_stride(uint64_t to, uint64_t from) { __hs_set_strides(axis, from, to); }
HS_NDIM_STRIDE(0) HS_NDIM_STRIDE(1) HS_NDIM_STRIDE(2) HS_NDIM_STRIDE(3) HS_NDIM_STRIDE(4)
union asc_ndim_pad_count_config {
    uint64_t config = 0;
    struct { uint8_t loop1_lp_count, loop1_rp_count, loop2_lp_count, loop2_rp_count, loop3_lp_count, loop3_rp_count, loop4_lp_count, loop4_rp_count; };
};
HS_FN void asc_set_ndim_pad_count(const asc_ndim_pad_count_config& counts) {
    for (int axis = 1; axis < 5; axis++) __hs_set_padding(axis, uint8_t(counts.config >> (16 * axis - 16)), uint8_t(counts.config >> (16 * axis - 8)));
}
HS_ANY void asc_set_ndim_pad_value(T value) { asc_set_copy_pad_val(value); }
template <class T, class Policy>
void asc_ndim_copy_gm2ub(T* to, const __hs_same<T>* from, uint32_t n0, uint32_t n1, uint32_t n2, uint32_t n3, uint32_t n4, uint8_t left, uint8_t right, bool is_constant, Policy l2) {
    __hs_set_size(0, n0), __hs_set_size(1, n1), __hs_set_size(2, n2), __hs_set_size(3, n3), __hs_set_size(4, n4);
    __hs_set_padding(0, left, right);
    __hs_copy_dimensions(to, from, 5, !is_constant, false, 0, int(l2) >= 4, __hs_of<T>);
}

namespace AscendC {

// The vendor's structs have constructors, so a brace list must not narrow, and may have any integer.
struct DataCopyParams {
    uint16_t blockCount = 1, blockLen = 0;
    union { uint16_t srcGap = 0, srcStride; };
    union { uint16_t dstGap = 0, dstStride; };
    DataCopyParams() {}
    DataCopyParams(uint16_t rows, uint16_t length, uint16_t from_gap = 0, uint16_t to_gap = 0) : blockCount(rows), blockLen(length), srcGap(from_gap), dstGap(to_gap) {}
};
struct DataCopyExtParams {
    uint16_t blockCount = 1;
    uint32_t blockLen = 0;
    int64_t srcStride = 0, dstStride = 0;
    uint32_t rsv = 0;
    DataCopyExtParams() {}
    DataCopyExtParams(uint16_t rows, uint32_t length, int64_t from_gap = 0, int64_t to_gap = 0, uint32_t spare = 0)
        : blockCount(rows), blockLen(length), srcStride(from_gap), dstStride(to_gap), rsv(spare) {}
};
HS_ANY struct DataCopyPadExtParams {
    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    T paddingValue = T();
    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool pads, uint8_t left = 0, uint8_t right = 0, T value = T()) : isPad(pads), leftPadding(left), rightPadding(right), paddingValue(value) {}
};
struct DataCopyPadParams : DataCopyPadExtParams<uint64_t> { using DataCopyPadExtParams::DataCopyPadExtParams; };  // the value is its bits
enum class PaddingMode : uint8_t { Normal, Compact };

HS_ANY bool __hs_reads_past_l2(const GlobalTensor<T>& tensor) { return tensor.past_l2 & uint8_t(CacheRwMode::READ); }
HS_ANY bool __hs_writes_past_l2(const GlobalTensor<T>& tensor) { return tensor.past_l2 & uint8_t(CacheRwMode::WRITE); }

// The count is of 4-bit floats, but of bytes for int4b_t.
#define HS_COPIED (__is_same(T, int4b_t) ? count : HS_WHOLE(count)) * sizeof(T)
HS_ANY void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, uint32_t count) { __hs_copy_count(true, to.start, from.start, HS_COPIED, __hs_reads_past_l2(from), __hs_of<T>); }
HS_ANY void DataCopy(const GlobalTensor<T>& to, const LocalTensor<T>& from, uint32_t count) { __hs_copy_count(false, to.start, from.start, HS_COPIED, __hs_writes_past_l2(to), __hs_of<T>); }
HS_ANY void DataCopy(const LocalTensor<T>& to, const LocalTensor<T>& from, uint32_t count) { __hs_copy_within(to.start, from.start, 1, HS_COPIED, 0, 0); }
HS_ANY void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, const DataCopyParams& shape) {
    __hs_copy_blocks(true, to.start, from.start, shape.blockCount, shape.blockLen, shape.srcGap, shape.dstGap, __hs_reads_past_l2(from), __hs_of<T>);
}
HS_ANY void DataCopy(const GlobalTensor<T>& to, const LocalTensor<T>& from, const DataCopyParams& shape) {
    __hs_copy_blocks(false, to.start, from.start, shape.blockCount, shape.blockLen, shape.srcGap, shape.dstGap, __hs_writes_past_l2(to), __hs_of<T>);
}
template <class T, class U> void DataCopy(const LocalTensor<T>& to, const LocalTensor<U>& from, const DataCopyParams& shape) {
    asc_copy_ub2ub(to.start, from.start, shape.blockCount, shape.blockLen, shape.srcGap, shape.dstGap);
}

template <PaddingMode mode, class T, class Shape, class Padding> void __hs_pad_in(const LocalTensor<T>& to, const GlobalTensor<T>& from, const Shape& shape, const Padding& pad) {
    __hs_copy_padded(true, to.start, from.start, shape.blockCount, shape.blockLen, shape.srcStride, shape.dstStride, mode == PaddingMode::Compact,
        pad.leftPadding, pad.rightPadding, pad.isPad, __hs_bits(pad.paddingValue), __hs_reads_past_l2(from), __hs_of<T>);
}
template <PaddingMode mode, class T, class Shape> void __hs_pad_out(const GlobalTensor<T>& to, const LocalTensor<T>& from, const Shape& shape) {
    __hs_copy_padded(false, to.start, from.start, shape.blockCount, shape.blockLen, shape.srcStride, shape.dstStride, mode == PaddingMode::Compact,
        0, 0, false, 0, __hs_writes_past_l2(to), __hs_of<T>);
}
// A brace list goes to the 32-bit struct.
template <class T, PaddingMode mode = PaddingMode::Normal, class Value = T>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from, const DataCopyExtParams& shape, const DataCopyPadExtParams<Value>& pad) { __hs_pad_in<mode>(to, from, shape, pad); }
template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from, const DataCopyExtParams& shape) { __hs_pad_out<mode>(to, from, shape); }
template <class T, PaddingMode mode = PaddingMode::Normal, class Shape, class Value = uint64_t, class = std::enable_if_t<__is_same(Shape, DataCopyParams)>>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from, const Shape& shape, const DataCopyPadExtParams<Value>& pad) { __hs_pad_in<mode>(to, from, shape, pad); }
template <class T, PaddingMode mode = PaddingMode::Normal, class Shape, class = std::enable_if_t<__is_same(Shape, DataCopyParams)>>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from, const Shape& shape) { __hs_pad_out<mode>(to, from, shape); }
template <class T, TPosition = TPosition::MAX> void SetPadValue(T value) { asc_set_copy_pad_val(value); }

constexpr int32_t K_MAX_DIM = 8;
struct SliceInfo {
    uint32_t startIndex = 0, endIndex = 31, stride = 0, burstLen = 32, shapeValue = 0;
};
// A copy of slices is software over DataCopyPad, with one for each row.
template <class To, class From> void __hs_copy_slices(const To& to, const From& from, const SliceInfo* target, const SliceInfo* source, uint32_t dimensions) {
    using T = typename To::PrimType;
    constexpr bool inward = __is_same(To, LocalTensor<T>);
    uint32_t length = source[0].burstLen * ONE_BLK_SIZE / sizeof(T), rows = 1;
    auto count = [](const SliceInfo& slice, uint32_t each) { return (slice.endIndex - slice.startIndex + 1 + slice.stride) / (each + slice.stride); };
    auto start = [&](const SliceInfo* slices, uint32_t row) {
        uint32_t offset = slices[0].startIndex, pitch = slices[0].shapeValue;
        for (uint32_t axis = 1; axis < dimensions; row /= count(slices[axis], 1), pitch *= slices[axis++].shapeValue) {
            offset += pitch * (slices[axis].startIndex + row % count(slices[axis], 1) * (1 + slices[axis].stride));
        }
        return offset;
    };
    for (uint32_t axis = 1; axis < dimensions; axis++) rows *= count(source[axis], 1);
    DataCopyExtParams shape(count(source[0], length), length * sizeof(T), source[0].stride * sizeof(T) / (inward ? 1 : ONE_BLK_SIZE), target[0].stride * sizeof(T) / (inward ? ONE_BLK_SIZE : 1));
    for (uint32_t row = 0; row < rows; row++) {
        if constexpr (inward) DataCopyPad(to[start(target, row)], from[start(source, row)], shape, {});
        else DataCopyPad(to[start(target, row)], from[start(source, row)], shape);
    }
}
HS_ANY void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, const SliceInfo* target, const SliceInfo* source, uint32_t dimensions = 1) { __hs_copy_slices(to, from, target, source, dimensions); }
HS_ANY void DataCopy(const GlobalTensor<T>& to, const LocalTensor<T>& from, const SliceInfo* target, const SliceInfo* source, uint32_t dimensions = 1) { __hs_copy_slices(to, from, target, source, dimensions); }

enum class DataCopyMVType : uint8_t { UB_TO_OUT, OUT_TO_UB };
struct LoopModeParams {
    uint32_t loop1Size = 0, loop2Size = 0;
    uint64_t loop1SrcStride = 0, loop1DstStride = 0, loop2SrcStride = 0, loop2DstStride = 0;
};
HS_FN void SetLoopModePara(const LoopModeParams& loops, DataCopyMVType way) {
    __hs_set_loop_counts(bool(way), loops.loop1Size, loops.loop2Size);
    __hs_set_loop_strides(bool(way), 0, loops.loop1SrcStride, loops.loop1DstStride);
    __hs_set_loop_strides(bool(way), 1, loops.loop2SrcStride, loops.loop2DstStride);
}
HS_FN void ResetLoopModePara(DataCopyMVType way) { __hs_set_loop_counts(bool(way), 1, 1); }

struct NdDmaConfig {
    static constexpr uint16_t unsetPad = 0xFFFF;
    bool isNearestValueMode = false;
    uint16_t loopLpSize = unsetPad, loopRpSize = unsetPad;
    bool ascOptimize = false;
};
template <uint8_t dimensions> struct NdDmaLoopInfo {
    uint64_t loopSrcStride[dimensions] = {};
    uint32_t loopDstStride[dimensions] = {}, loopSize[dimensions] = {};
    uint8_t loopLpSize[dimensions] = {}, loopRpSize[dimensions] = {};
};
template <class T, uint8_t dimensions> struct NdDmaParams {
    NdDmaLoopInfo<dimensions> loopInfo;
    T constantValue = T();
};
using MultiCopyConfig = NdDmaConfig;
template <uint8_t dimensions> using MultiCopyLoopInfo = NdDmaLoopInfo<dimensions>;
template <class T, uint8_t dimensions> using MultiCopyParams = NdDmaParams<T, dimensions>;
constexpr NdDmaConfig kDefaultNdDmaConfig, kDefaultMultiCopyConfig;
template <class T, uint8_t dimensions, const NdDmaConfig& config = kDefaultNdDmaConfig>
void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, const NdDmaParams<T, dimensions>& shape) {
    static_assert(1 <= dimensions && dimensions <= 5, "NDDMA has one to five dimensions");
    const auto& loops = shape.loopInfo;
#pragma unroll
    for (int axis = 0; axis < dimensions; axis++) {
        __hs_set_size(axis, loops.loopSize[axis]);
        __hs_set_strides(axis, loops.loopSrcStride[axis], loops.loopDstStride[axis]);
        __hs_set_padding(axis, config.loopLpSize == config.unsetPad ? loops.loopLpSize[axis] : config.loopLpSize,
            config.loopRpSize == config.unsetPad ? loops.loopRpSize[axis] : config.loopRpSize);
    }
    __hs_copy_dimensions(to.start, from.start, dimensions, config.isNearestValueMode, true, __hs_bits(shape.constantValue), __hs_reads_past_l2(from), __hs_of<T>);
}
HS_FN void NdDmaDci() { asc_ndim_copy_dci(); }

HS_ANY void SetAtomicAdd() { __hs_set_atomic(0, __hs_of<T>); }
HS_ANY void SetAtomicMax() { __hs_set_atomic(1, __hs_of<T>); }
HS_ANY void SetAtomicMin() { __hs_set_atomic(2, __hs_of<T>); }
HS_ANY void SetAtomicType() { __hs_set_atomic(-1, __hs_of<T>); }
HS_FN void SetAtomicNone() { asc_set_atomic_none(); }
HS_FN void DisableDmaAtomic() { asc_set_atomic_none(); }

HS_ANY void InitOutput(GlobalTensor<T> to, uint32_t count, __hs_same<T> value = T()) { __hs_fill_gm(to.start, count * sizeof(T), __hs_bits(value), __hs_of<T>); }
HS_ANY void InitGlobalMemory(const GlobalTensor<T>& to, uint64_t count, __hs_same<T> value) {
    __hs_fill_gm(to.start, count * sizeof(T), __hs_bits(value), __hs_of<T>);
    PipeBarrier<PIPE_MTE3>();
}
HS_ANY void Fill(const GlobalTensor<T>& to, uint64_t count, __hs_same<T> value) { InitGlobalMemory(to, count, value); }

}  // namespace AscendC
