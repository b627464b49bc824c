// The memory-based vector calls, and what we have of the high-level library.

HS_CORE("vector.set_repeats") int64_t __hs_set_repeats(int form, uint64_t low, uint64_t high, int repeats,
    int to_block, int to_repeat, int a_block, int a_repeat, int b_block, int b_repeat) {}
HS_CORE("vector.set_scale") void __hs_set_scale(float scale) {}
HS_CORE("vector.set_quantization") void __hs_set_quantization(uint64_t word, bool is_address) {}
HS_CORE("vector.set_addresses") void __hs_set_addresses(int number, const void* list) {}
HS_CORE("vector.require") void __hs_require(bool holds, int rule) {}
HS_CORE("vector.get_merged") uint16_t __hs_get_merged(int list) {}
HS_CORE("vector.get_reduced") uint64_t __hs_get_reduced(bool is_sum, bool wants_index) {}
HS_CORE("vector.get_compared") void asc_get_cmp_mask(void* to) {}
HS_CORE("vector.set_compared") void asc_set_cmp_mask(void* from) {}

namespace AscendC {

constexpr uint8_t DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8, HALF_DEFAULT_REPEAT_STRIDE = 4, ONE_FOURTH_DEFAULT_REPEAT_STRIDE = 2;
constexpr uint8_t MAX_REPEAT_TIMES = 255, NCHW_CONV_ADDR_LIST_SIZE = 16, MRG_SORT_ELEMENT_LEN = 4, VDEQ_TENSOR_SIZE = 16;
constexpr int32_t B16_DATA_NUM_PER_REPEAT = 128, B32_DATA_NUM_PER_REPEAT = 64, FULL_MASK_LEN = 128, HALF_MASK_LEN = 64, DEFAULT_REDUCE_DST_REP_STRIDE = 1;
constexpr uint32_t B64_DATA_NUM_PER_REPEAT = 32, ONE_REPEAT_HALF_SIZE = 128, ONE_REPEAT_FLOAT_SIZE = 64, HALF_REPEAT_SIZE = 128, FLOAT_REPEAT_SIZE = 64;
constexpr uint32_t MAX_REPEAT_HALF_SIZE = 255 * 128, MAX_REPEAT_FLOAT_SIZE = 255 * 64, BRCB_BROADCAST_NUMBER = 8, BRCB_MAX_REPEAT_SIZE = 255 * 8;
// What __hs_require checks, as core/vector/unit.py numbers them.
enum { __hs_plain_shift, __hs_known_transpose };

// Kernels may set these fields, and the chip ignores them.
#define HS_RESERVED_FIELDS uint32_t blockNumber = 8; bool repeatStrideMode = false, strideSizeMode = false;
struct UnaryRepeatParams {
    HS_RESERVED_FIELDS
    uint16_t dstBlkStride = 1, srcBlkStride = 1;
    uint8_t dstRepStride = 8, srcRepStride = 8;
    bool halfBlock = false;
    UnaryRepeatParams() {}
    UnaryRepeatParams(uint16_t to_block, uint16_t a_block, uint8_t to_repeat, uint8_t a_repeat, bool half = false)
        : dstBlkStride(to_block), srcBlkStride(a_block), dstRepStride(to_repeat), srcRepStride(a_repeat), halfBlock(half) {}
};
struct BinaryRepeatParams {
    HS_RESERVED_FIELDS
    uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1, dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
    BinaryRepeatParams() {}
    BinaryRepeatParams(uint8_t to_block, uint8_t a_block, uint8_t b_block, uint8_t to_repeat, uint8_t a_repeat, uint8_t b_repeat)
        : dstBlkStride(to_block), src0BlkStride(a_block), src1BlkStride(b_block), dstRepStride(to_repeat), src0RepStride(a_repeat), src1RepStride(b_repeat) {}
};
struct CopyRepeatParams {
    uint16_t dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
    CopyRepeatParams() {}
    CopyRepeatParams(uint16_t to_block, uint16_t a_block, uint16_t to_repeat, uint16_t a_repeat) : dstStride(to_block), srcStride(a_block), dstRepeatSize(to_repeat), srcRepeatSize(a_repeat) {}
};
struct BrcbRepeatParams {
    HS_RESERVED_FIELDS
    uint16_t dstBlkStride = 1, dstRepStride = 8;
    BrcbRepeatParams() {}
    BrcbRepeatParams(uint16_t block, uint16_t repeat) : dstBlkStride(block), dstRepStride(repeat) {}
};
struct GatherRepeatParams : BrcbRepeatParams { using BrcbRepeatParams::BrcbRepeatParams; };
struct BinaryDefaultType {};
struct BinaryConfig { int8_t scalarTensorIndex = 1; };
constexpr BinaryConfig DEFAULT_BINARY_CONFIG;

// A mask is a count of lanes, or two words of bits.
struct __hs_mask {
    int form;  // as core/vector/unit.py numbers them
    uint64_t low, high = 0;
    template <class Count, class = std::enable_if_t<!__is_pointer(Count)>> __hs_mask(Count count) : form(1), low(count) {}
    __hs_mask(const uint64_t* bits) : form(2), low(bits[0]) { words = bits; }
    const uint64_t* words = nullptr;
};
// The second word is read only for a type that has so many lanes, since the array may lack it.
#define HS_REPEATS(T, ...) __hs_set_repeats(sets_mask ? mask.form : 0, mask.low, sizeof(T) < 4 && mask.form == 2 ? mask.words[1] : 0, repeats, __VA_ARGS__)
#define HS_STRIDES_OF_UnaryRepeatParams by.dstBlkStride, by.dstRepStride, by.srcBlkStride, by.srcRepStride, 0, 0
#define HS_STRIDES_OF_BinaryRepeatParams by.dstBlkStride, by.dstRepStride, by.src0BlkStride, by.src0RepStride, by.src1BlkStride, by.src1RepStride
#define HS_STRIDES_OF_CopyRepeatParams by.dstStride, by.dstRepeatSize, by.srcStride, by.srcRepeatSize, 0, 0
#define HS_LIST(...) __VA_ARGS__
template <class T, class U> std::conditional_t<(sizeof(T) > sizeof(U)), T, U> __hs_wider(LocalTensor<T>, LocalTensor<U>);
// A call in both its forms, each with its template's head. In the body, `count` stands for either.
#define HS_BOTH_FORMS(name, counted, repeated, parameters, Strides, Widest, ...) \
    template <HS_LIST counted> void name(HS_LIST parameters, int32_t given) { int64_t count = given; __VA_ARGS__; } \
    template <HS_LIST repeated> void name(HS_LIST parameters, __hs_mask mask, uint8_t repeats, const Strides& by) { \
        int64_t count = HS_REPEATS(Widest, HS_STRIDES_OF_##Strides); __VA_ARGS__; }
#define HS_TENSOR(T, name) const LocalTensor<T>& name
#define HS_ON(row, To, From, ...) __hs_on_tensors(row, HS_TYPES(To, From), __VA_ARGS__)

// A source goes as its role and its value: a tensor, a scalar, a tensor's first element, or the destination.
#define HS_WHOLE_OF(tensor) 0, tensor.start
#define HS_DESTINATION 3, 0
HS_ANY constexpr bool __hs_is_tensor = false;
HS_ANY constexpr bool __hs_is_tensor<LocalTensor<T>> = true;
template <class T, class S> auto __hs_source(const S& source) {
    if constexpr (__hs_is_tensor<S>) return source.start;
    else return uint64_t(__hs_bits(T(source)));
}
// Of two sources one is a scalar. If both are tensors, the configuration says which gives its first element.
#define HS_EITHER(T, number, source, Other) \
    !__hs_is_tensor<std::decay_t<decltype(source)>> ? 1 : 2 * (__hs_is_tensor<Other> && config.scalarTensorIndex == number), __hs_source<T>(source)
#define HS_ONE_A_SCALAR(T) HS_EITHER(T, 0, a, B), HS_EITHER(T, 1, b, A)
#define HS_SETS_MASK bool sets_mask = true
#define HS_CONFIG const BinaryConfig& config = DEFAULT_BINARY_CONFIG

// Element by element

#define HS_LANEWISE(row, To, From, exact, ...) HS_ON(row, To, From, exact, int(RoundMode::CAST_RINT), count, to.start, __VA_ARGS__)
#define HS_ONE_SOURCE(name) HS_BOTH_FORMS(name, (class T), (class T, HS_SETS_MASK), (HS_TENSOR(T, to), HS_TENSOR(T, a)), UnaryRepeatParams, T, \
    HS_LANEWISE(#name, T, T, false, HS_WHOLE_OF(a)))
#define HS_CONFIGURED(name, NAME, Strides, sources, ...) \
    HS_BOTH_FORMS(name, (class T, const name##Config& config = DEFAULT_##NAME##_CONFIG), (class T, HS_SETS_MASK, const name##Config& config = DEFAULT_##NAME##_CONFIG), \
        (HS_TENSOR(T, to), HS_LIST sources), Strides, T, HS_LANEWISE(#name, T, T, std::bool_constant<__hs_keeps_subnormals(config.algo)>::value, __VA_ARGS__))
#define HS_ROUTINE(name, NAME) HS_CONFIGURED(name, NAME, UnaryRepeatParams, (HS_TENSOR(T, a)), HS_WHOLE_OF(a))
#define HS_SOURCES(name, row, ...) HS_BOTH_FORMS(name, (class T), (class T, HS_SETS_MASK), (HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(T, b)), BinaryRepeatParams, T, \
    HS_LANEWISE(row, T, T, false, __VA_ARGS__))
#define HS_TWO_SOURCES(name, row) HS_SOURCES(name, row, HS_WHOLE_OF(a), HS_WHOLE_OF(b))
#define HS_TWO_TYPES(name, row, ...) HS_BOTH_FORMS(name, (class T, class U), (class T, class U, HS_SETS_MASK), (HS_TENSOR(T, to), HS_TENSOR(U, a), HS_TENSOR(U, b)), \
    BinaryRepeatParams, decltype(__hs_wider(to, a)), HS_LANEWISE(row, T, U, false, HS_WHOLE_OF(a), HS_WHOLE_OF(b) __VA_OPT__(,) __VA_ARGS__))
#define HS_SCALAR_HEAD class Named = BinaryDefaultType, HS_SETS_MASK, HS_CONFIG, class T, class A, class B
#define HS_AND_A_SCALAR(name, row) HS_BOTH_FORMS(name, (HS_SCALAR_HEAD), (HS_SCALAR_HEAD), (HS_TENSOR(T, to), const A& a, const B& b), UnaryRepeatParams, T, \
    HS_LANEWISE(row, T, T, false, HS_ONE_A_SCALAR(T)))
// A shift's count is a scalar, or a whole tensor.
#define HS_SHIFTING(name) HS_BOTH_FORMS(name, (class T, HS_SETS_MASK, class B), (class T, HS_SETS_MASK, class B), (HS_TENSOR(T, to), HS_TENSOR(T, a), const B& b), \
    UnaryRepeatParams, T, HS_LANEWISE(#name, T, T, false, HS_WHOLE_OF(a), !__hs_is_tensor<B>, __hs_source<T>(b)))

HS_ONE_SOURCE(Abs) HS_ONE_SOURCE(Neg) HS_ONE_SOURCE(Not) HS_ONE_SOURCE(Relu)
HS_ROUTINE(Exp, EXP) HS_ROUTINE(Ln, LN) HS_ROUTINE(Sqrt, SQRT) HS_ROUTINE(Rsqrt, RSQRT) HS_ROUTINE(Reciprocal, RECIPROCAL)
HS_CONFIGURED(Div, DIV, BinaryRepeatParams, (HS_TENSOR(T, a), HS_TENSOR(T, b)), HS_WHOLE_OF(a), HS_WHOLE_OF(b))
HS_TWO_SOURCES(Add, "Add") HS_TWO_SOURCES(Sub, "Sub") HS_TWO_SOURCES(Mul, "Mul") HS_TWO_SOURCES(Max, "Max") HS_TWO_SOURCES(Min, "Min")
HS_TWO_SOURCES(And, "And") HS_TWO_SOURCES(Or, "Or") HS_TWO_SOURCES(Prelu, "Prelu") HS_TWO_SOURCES(AddRelu, "AddRelu") HS_TWO_SOURCES(SubRelu, "SubRelu")
HS_TWO_SOURCES(AbsSub, "AbsSub") HS_TWO_SOURCES(FusedAbsSub, "AbsSub")
HS_SOURCES(FusedMulAdd, "MulAdd", HS_WHOLE_OF(a), HS_DESTINATION, HS_WHOLE_OF(b))
HS_SOURCES(MulAddRelu, "MulAddRelu", HS_WHOLE_OF(a), HS_DESTINATION, HS_WHOLE_OF(b)) HS_SOURCES(FusedMulAddRelu, "MulAddRelu", HS_WHOLE_OF(a), HS_DESTINATION, HS_WHOLE_OF(b))
HS_TWO_TYPES(MulAddDst, "MulAdd", HS_DESTINATION) HS_TWO_TYPES(ExpSub, "ExpSub") HS_TWO_TYPES(FusedExpSub, "ExpSub")
HS_TWO_TYPES(AddReluCast, "AddRelu") HS_TWO_TYPES(SubReluCast, "SubRelu") HS_TWO_TYPES(MulCast, "Mul")
HS_AND_A_SCALAR(Adds, "Add") HS_AND_A_SCALAR(Subs, "Sub") HS_AND_A_SCALAR(Muls, "Mul") HS_AND_A_SCALAR(Divs, "Div") HS_AND_A_SCALAR(Maxs, "Max") HS_AND_A_SCALAR(Mins, "Min")
HS_AND_A_SCALAR(Ands, "And") HS_AND_A_SCALAR(Ors, "Or") HS_AND_A_SCALAR(LeakyRelu, "Prelu")
HS_SHIFTING(ShiftLeft) HS_SHIFTING(ShiftRight)
template <class T, HS_SETS_MASK, class B> void ShiftRight(HS_TENSOR(T, to), HS_TENSOR(T, a), const B& b, __hs_mask mask, uint8_t repeats, const UnaryRepeatParams& by, bool rounds) {
    __hs_require(!rounds, __hs_plain_shift);
    ShiftRight<T, sets_mask>(to, a, b, mask, repeats, by);
}
HS_BOTH_FORMS(Axpy, (class T, class U), (class T, class U, HS_SETS_MASK), (HS_TENSOR(T, to), HS_TENSOR(U, a), const __hs_same<U>& b), UnaryRepeatParams, decltype(__hs_wider(to, a)),
    if constexpr (__is_same(T, bfloat16_t)) HS_LANEWISE("MulThenAdd", T, U, false, HS_WHOLE_OF(a), 1, __hs_source<U>(b), HS_DESTINATION);
    else HS_LANEWISE("MulAdd", T, U, false, HS_WHOLE_OF(a), 1, __hs_source<U>(b), HS_DESTINATION))
HS_BOTH_FORMS(Copy, (class T, HS_SETS_MASK), (class T, HS_SETS_MASK), (HS_TENSOR(T, to), HS_TENSOR(T, a)), CopyRepeatParams, T, HS_LANEWISE("Move", T, T, false, HS_WHOLE_OF(a)))
HS_ANY void Abs(HS_TENSOR(T, to), HS_TENSOR(Complex<T>, a), int64_t count) { HS_LANEWISE("Magnitude", T, Complex<T>, false, HS_WHOLE_OF(a)); }
HS_ANY void Mull(HS_TENSOR(T, low), HS_TENSOR(T, high), HS_TENSOR(T, a), HS_TENSOR(T, b), int64_t count) {
    HS_ON("Mull", T, T, count, low.start, high.start, HS_WHOLE_OF(a), HS_WHOLE_OF(b));
}
HS_ANY void BilinearInterpolation(HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(uint32_t, offsets), HS_TENSOR(T, weights), __hs_mask mask,
        uint8_t terms, bool weighs_blocks, uint16_t to_block, uint16_t pitch, uint8_t repeats, HS_TENSOR(uint8_t, spare)) {
    constexpr bool sets_mask = true;
    int64_t count = HS_REPEATS(T, to_block, pitch * sizeof(T) / ONE_BLK_SIZE, 0, 0, 0, 0);
    HS_ON("BilinearInterpolation", T, T, count, to.start, a.start, offsets.start, weights.start, terms, weighs_blocks, pitch);
}
#define HS_SCALED_CAST(name) template <class Named = BinaryDefaultType, class Too = BinaryDefaultType, HS_CONFIG, class A, class B> \
    void name(HS_TENSOR(half, to), const A& a, const B& b, int64_t count) { HS_ON("Mul", half, float, false, int(RoundMode::CAST_ROUND), count, to.start, HS_ONE_A_SCALAR(float)); }
HS_SCALED_CAST(MulsCast) HS_SCALED_CAST(FusedMulsCast)

// Converting

// A complex number is converted part by part.
template <class T, class U> void __hs_cast(RoundMode mode, int64_t count, T* to, U* a) {
    if constexpr (__is_same(T, double) || __is_same(U, double)) HS_ON("CastDouble", T, U, int(mode), count, to, a);
    else HS_ON("Cast", T, U, int(mode), count, to, a);
}
template <class T, class U> void Cast(HS_TENSOR(Complex<T>, to), HS_TENSOR(Complex<U>, a), RoundMode mode, int32_t count) { __hs_cast(mode, 2L * count, (T*)to.start, (U*)a.start); }
HS_BOTH_FORMS(Cast, (class T, class U), (class T, class U, HS_SETS_MASK), (HS_TENSOR(T, to), HS_TENSOR(U, a), RoundMode mode), UnaryRepeatParams, decltype(__hs_wider(to, a)),
    __hs_cast(mode, count, to.start, a.start))
template <class T, RoundMode mode> void Truncate(HS_TENSOR(T, to), HS_TENSOR(T, a), int64_t count) { HS_ON("Truncate", T, T, int(mode), count, to.start, a.start); }

struct VdeqInfo {
    float vdeqScale[16] = {};
    int16_t vdeqOffset[16] = {};
    bool vdeqSignMode[16] = {};
    VdeqInfo() {}
    VdeqInfo(const float* scales, const int16_t* offsets, const bool* signs) {
        for (int i = 0; i < 16; i++) vdeqScale[i] = scales[i], vdeqOffset[i] = offsets[i], vdeqSignMode[i] = signs[i];
    }
};
// core/vector/converting.py takes this word apart.
HS_FN uint64_t __hs_quantization(float scale, int16_t offset, bool is_signed) { return __hs_bits(scale) + (offset & 511UL) * (1UL << 37) + is_signed * (1UL << 46); }
HS_FN void SetDeqScale(half scale) { __hs_set_scale(scale); }
HS_FN void SetDeqScale(float scale, int16_t offset, bool is_signed) { __hs_set_quantization(__hs_quantization(scale, offset, is_signed), false); }
HS_ANY void SetDeqScale(HS_TENSOR(T, words), const VdeqInfo& given) {
    for (int i = 0; i < 16; i++) words.SetValue(i, __hs_quantization(given.vdeqScale[i], given.vdeqOffset[i], given.vdeqSignMode[i]));
    __hs_set_quantization(words.GetPhyAddr(), true);
}
#define HS_HOW_QUANTIZED bool by_lane = true, bool is_high = true
#define HS_QUANTIZING(name) HS_BOTH_FORMS(name, (class T, class U, HS_HOW_QUANTIZED), (class T, class U, HS_SETS_MASK, HS_HOW_QUANTIZED), \
    (HS_TENSOR(T, to), HS_TENSOR(U, a)), UnaryRepeatParams, U, \
    if constexpr (sizeof(T) == 1) HS_ON("CastDequant", T, U, by_lane, is_high, count, to.start, a.start); \
    else __hs_cast(RoundMode::CAST_RINT, count, to.start, a.start))
HS_QUANTIZING(CastDequant) HS_QUANTIZING(CastDeq)
#define HS_SCALED_SUM(T, U, counted, repeated) HS_BOTH_FORMS(AddDeqRelu, counted, repeated, (HS_TENSOR(T, to), HS_TENSOR(U, a), HS_TENSOR(U, b)), BinaryRepeatParams, U, \
    HS_ON("AddDeqRelu", half, int32_t, count, to.start, HS_WHOLE_OF(a), HS_WHOLE_OF(b)))
HS_SCALED_SUM(half, int32_t, (int = 0), (HS_SETS_MASK)) HS_SCALED_SUM(T, U, (class T, class U), (class T, class U, HS_SETS_MASK))

// Filling

#define HS_FILLING(name, ...) \
    HS_ANY void name(HS_TENSOR(T, to), const __hs_same<T>& value, int32_t given) { int64_t count = given; __VA_ARGS__; } \
    template <class T, HS_SETS_MASK> void name(HS_TENSOR(T, to), const __hs_same<T>& value, __hs_mask mask, uint8_t repeats, uint16_t block, uint8_t repeat) { \
        int64_t count = HS_REPEATS(T, block, repeat, 0, 0, 0, 0); __VA_ARGS__; }
HS_FILLING(Duplicate, HS_LANEWISE("Duplicate", T, T, false, 1, __hs_bits(value)))
HS_FILLING(CreateVecIndex, HS_ON("Arange", T, T, count, to.start, __hs_bits(value)))
HS_ANY void Duplicate(HS_TENSOR(T, to), HS_TENSOR(T, a), int64_t count) { HS_LANEWISE("Duplicate", T, T, false, 2, a.start); }

// Comparing and selecting

enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
#define HS_NO_TENSOR (uint8_t*)nullptr
template <class A, class B> using __hs_element_of = typename std::conditional_t<__hs_is_tensor<A>, A, B>::PrimType;
#define HS_HEAD_WITH(...) class Named = BinaryDefaultType, class Too = BinaryDefaultType, __VA_ARGS__, class U, class A, class B, class T = __hs_element_of<A, B>
#define HS_CHOICE_HEAD HS_HEAD_WITH(HS_SETS_MASK, HS_CONFIG)
template <class T, class... A> void __hs_compare(A... given) {
    if constexpr (__is_same(T, double)) HS_ON("CompareDouble", T, T, given...);
    else HS_ON("Compare", T, T, given...);
}
HS_BOTH_FORMS(Compare, (class T, class U), (class T, class U, HS_SETS_MASK), (HS_TENSOR(U, to), HS_TENSOR(T, a), HS_TENSOR(T, b), CMPMODE mode), BinaryRepeatParams, T,
    __hs_compare<T>(int(mode), count, to.start, HS_WHOLE_OF(a), HS_WHOLE_OF(b)))
template <class T, HS_SETS_MASK> void Compare(HS_TENSOR(T, a), HS_TENSOR(T, b), CMPMODE mode, __hs_mask mask, const BinaryRepeatParams& by) {
    int repeats = 1;
    HS_ON("Compare", T, T, int(mode), HS_REPEATS(T, HS_STRIDES_OF_BinaryRepeatParams), HS_NO_TENSOR, HS_WHOLE_OF(a), HS_WHOLE_OF(b));
}
#define HS_COMPARING(name) HS_BOTH_FORMS(name, (HS_CHOICE_HEAD), (HS_CHOICE_HEAD), (HS_TENSOR(U, to), const A& a, const B& b, CMPMODE mode), UnaryRepeatParams, T, \
    __hs_compare<T>(int(mode), count, to.start, HS_ONE_A_SCALAR(T)))
HS_COMPARING(Compares) HS_COMPARING(CompareScalar)
HS_ANY void GetCmpMask(HS_TENSOR(T, to)) { asc_get_cmp_mask(to.start); }
HS_ANY void SetCmpMask(HS_TENSOR(T, from)) { asc_set_cmp_mask(from.start); }
HS_BOTH_FORMS(Select, (HS_HEAD_WITH(HS_CONFIG)), (HS_CHOICE_HEAD), (HS_TENSOR(T, to), HS_TENSOR(U, choices), const A& a, const B& b, SELMODE mode), BinaryRepeatParams, T,
    if (mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) HS_ON("Select", T, T, int(mode), count, to.start, choices.start, HS_ONE_A_SCALAR(T));
    else HS_ON("Select", T, T, int(mode), count, to.start, choices.start, !__hs_is_tensor<A>, __hs_source<T>(a), !__hs_is_tensor<B>, __hs_source<T>(b)))
// These two take their mask from SetVectorMask, and what they lack from SetCmpMask.
#define HS_AS_SET __hs_set_repeats(0, 0, 0, repeats, HS_STRIDES_OF_BinaryRepeatParams)
template <class T, SELMODE mode> void Select(HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(T, b), uint8_t repeats, const BinaryRepeatParams& by) {
    HS_ON("Select", T, T, int(mode), HS_AS_SET, to.start, HS_NO_TENSOR, HS_WHOLE_OF(a), HS_WHOLE_OF(b));
}
template <class T, class U> void Select(HS_TENSOR(T, to), HS_TENSOR(U, choices), HS_TENSOR(T, a), uint8_t repeats, const BinaryRepeatParams& by) {
    HS_ON("Select", T, T, int(SELMODE::VSEL_TENSOR_SCALAR_MODE), HS_AS_SET, to.start, choices.start, HS_WHOLE_OF(a));
}

// The operators work on whole tensors, as in `sum = a + b`.
#define HS_OPERATOR(sign, ...) HS_ANY auto operator sign(HS_TENSOR(T, a), HS_TENSOR(T, b)) { \
    auto work = [a, b](const auto& to) { __VA_ARGS__; }; \
    return __hs_pending<decltype(work)>{work}; }
#define HS_COMPUTING_OPERATOR(sign, name) HS_OPERATOR(sign, name(to, a, b, to.GetSize()))
#define HS_COMPARING_OPERATOR(sign, mode) HS_OPERATOR(sign, Compare(to, a, b, CMPMODE::mode, a.GetSize()))
HS_COMPUTING_OPERATOR(+, Add) HS_COMPUTING_OPERATOR(-, Sub) HS_COMPUTING_OPERATOR(*, Mul) HS_COMPUTING_OPERATOR(/, Div) HS_COMPUTING_OPERATOR(&, And) HS_COMPUTING_OPERATOR(|, Or)
HS_COMPARING_OPERATOR(<, LT) HS_COMPARING_OPERATOR(>, GT) HS_COMPARING_OPERATOR(==, EQ) HS_COMPARING_OPERATOR(<=, LE) HS_COMPARING_OPERATOR(>=, GE) HS_COMPARING_OPERATOR(!=, NE)

enum class GatherMaskMode : uint8_t { VERSION_V1, VERSION_V2 };
constexpr GatherMaskMode defaultGatherMaskMode = GatherMaskMode::VERSION_V1, defaultGahterMaskMode = defaultGatherMaskMode;
struct GatherMaskParams {
    uint8_t src0BlockStride = 1;
    uint16_t repeatTimes = 0, src0RepeatStride = 8;
    uint8_t src1RepeatStride = 8;
    GatherMaskParams() {}
    GatherMaskParams(uint8_t block, uint16_t repeats, uint16_t repeat, uint8_t pattern) : src0BlockStride(block), repeatTimes(repeats), src0RepeatStride(repeat), src1RepeatStride(pattern) {}
};
#define HS_COMPACTING(Pattern, given, ...) template <class T, __VA_ARGS__ GatherMaskMode = GatherMaskMode::VERSION_V1> \
    void GatherMask(HS_TENSOR(T, to), HS_TENSOR(T, a), Pattern pattern, bool counts, uint32_t length, const GatherMaskParams& by, uint64_t& kept) { \
        kept = counts && !length ? 0 : __hs_counted_on_tensors("GatherMask", HS_TYPES(T, T), to.start, a.start, given, counts ? length : 0, \
            by.repeatTimes, by.src0BlockStride, by.src0RepeatStride, by.src1RepeatStride); }
HS_COMPACTING(uint8_t, pattern) HS_COMPACTING(const LocalTensor<U>&, pattern.start, class U,)

// Reductions. `scope` is as core/vector/reducing.py numbers it: all, each repeat, each block, or each pair.

enum class ReduceOrder : uint8_t { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
template <ReduceType type, class T, class U> void __hs_reduce_tensor(int scope, ReduceOrder order, int64_t count, T* to, U* a) {
    if constexpr (type == ReduceType::SUM) HS_ON("ReduceSum", T, U, scope, int(order), count, to, a);
    else if constexpr (type == ReduceType::MAX) HS_ON("ReduceMax", T, U, scope, int(order), count, to, a);
    else HS_ON("ReduceMin", T, U, scope, int(order), count, to, a);
}
#define HS_IN_GROUPS(type, scope) (HS_TENSOR(T, to), HS_TENSOR(U, a), HS_ORDER_OF_##scope, int32_t to_repeat, int32_t a_block, int32_t a_repeat, ReduceOrder order = {}) { \
    __hs_reduce_tensor<type>(scope % 4, order, HS_REPEATS(U, 1, to_repeat, a_block, a_repeat, 0, 0), to.start, a.start); }
#define HS_ORDER_OF_1 __hs_mask mask, int32_t repeats
#define HS_ORDER_OF_2 HS_ORDER_OF_1
#define HS_ORDER_OF_3 HS_ORDER_OF_1
#define HS_ORDER_OF_6 int32_t repeats, __hs_mask mask  // the older names for blocks and pairs
#define HS_ORDER_OF_7 HS_ORDER_OF_6
#define HS_BY_TYPE(name, scope) template <ReduceType type, class T, class U, HS_SETS_MASK> void name HS_IN_GROUPS(type, scope)
#define HS_BY_NAME(name, TYPE, scope) template <class T, HS_SETS_MASK, class U> void name HS_IN_GROUPS(ReduceType::TYPE, scope)
HS_BY_TYPE(ReduceRepeat, 1) HS_BY_TYPE(ReduceDataBlock, 2) HS_BY_TYPE(ReducePairElem, 3)
HS_BY_NAME(WholeReduceSum, SUM, 1) HS_BY_NAME(WholeReduceMax, MAX, 1) HS_BY_NAME(WholeReduceMin, MIN, 1)
HS_BY_NAME(BlockReduceSum, SUM, 6) HS_BY_NAME(BlockReduceMax, MAX, 6) HS_BY_NAME(BlockReduceMin, MIN, 6) HS_BY_NAME(PairReduceSum, SUM, 7)
template <class T, HS_SETS_MASK> void RepeatReduceSum(HS_TENSOR(T, to), HS_TENSOR(T, a), int32_t repeats, int32_t mask, int32_t, int32_t a_block, int32_t to_repeat, int32_t a_repeat) {
    WholeReduceSum<T, sets_mask>(to, a, mask, repeats, to_repeat, a_block, a_repeat);
}
#define HS_OF_ALL(name, TYPE, ...) \
    template <class T, HS_SETS_MASK> void name(HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(T, spare), int32_t count __VA_OPT__(,) __VA_ARGS__) { \
        __hs_reduce_tensor<ReduceType::TYPE>(0, HS_ORDER_FOR_##TYPE, count, to.start, a.start); } \
    template <class T, HS_SETS_MASK> void name(HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(T, spare), __hs_mask mask, int32_t repeats, int32_t a_repeat __VA_OPT__(,) __VA_ARGS__) { \
        __hs_reduce_tensor<ReduceType::TYPE>(0, HS_ORDER_FOR_##TYPE, HS_REPEATS(T, 1, 1, 1, a_repeat, 0, 0), to.start, a.start); }
#define HS_ORDER_FOR_SUM ReduceOrder::ORDER_ONLY_VALUE
#define HS_ORDER_FOR_MAX (with_index ? ReduceOrder::ORDER_VALUE_INDEX : ReduceOrder::ORDER_ONLY_VALUE)
#define HS_ORDER_FOR_MIN HS_ORDER_FOR_MAX
HS_OF_ALL(ReduceSum, SUM) HS_OF_ALL(ReduceMax, MAX, bool with_index = false) HS_OF_ALL(ReduceMin, MIN, bool with_index = false)
HS_ANY T __hs_reduced(bool is_sum, bool wants_index) { return __hs_bitcast<T>(__hs_unsigned<sizeof(T)>(__hs_get_reduced(is_sum, wants_index))); }
#define HS_OF_OLDER_CHIPS HS_WARNED("is for older chips; read the reduction's destination")
#define HS_REDUCED(Sum, Extreme) \
    HS_ANY T Sum() { return __hs_reduced<T>(true, false); } \
    HS_ANY HS_OF_OLDER_CHIPS void Extreme(T& value) { value = __hs_reduced<T>(false, false); } \
    HS_ANY HS_OF_OLDER_CHIPS void Extreme(T& value, T& index) { value = __hs_reduced<T>(false, false), index = __hs_reduced<T>(false, true); }
HS_REDUCED(GetReduceRepeatSumSpr, GetReduceRepeatMaxMinSpr) HS_REDUCED(GetAccVal, GetReduceMaxMinCount)

// Moving elements

#define HS_BY_OFFSETS(name, to_start, a_start) \
    HS_ANY void name(HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(uint32_t, offsets), uint32_t base, uint32_t count) { HS_ON(#name, T, T, int64_t(count), to_start, a_start, offsets.start); } \
    template <class T, HS_SETS_MASK> void name(HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(uint32_t, offsets), uint32_t base, __hs_mask mask, uint8_t repeats, uint16_t repeat) { \
        HS_ON(#name, T, T, HS_REPEATS(T, 1, repeat, 1, repeat, 0, 0), to_start, a_start, offsets.start); }
HS_BY_OFFSETS(Gather, to.start, (char*)a.start + base) HS_BY_OFFSETS(Scatter, (char*)to.start + base, a.start)
HS_ANY void Gatherb(HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(uint32_t, offsets), uint8_t repeats, const GatherRepeatParams& by) {
    HS_ON("GatherB", T, T, to.start, a.start, offsets.start, repeats, by.dstBlkStride, by.dstRepStride);
}
HS_ANY void Brcb(HS_TENSOR(T, to), HS_TENSOR(T, a), uint8_t repeats, const BrcbRepeatParams& by) { HS_ON("Brcb", T, T, to.start, a.start, repeats, by.dstBlkStride, by.dstRepStride); }
HS_ANY void Interleave(HS_TENSOR(T, low), HS_TENSOR(T, high), HS_TENSOR(T, a), HS_TENSOR(T, b), int32_t count) { HS_ON("Interleave", T, T, count, low.start, high.start, a.start, b.start); }
HS_ANY void DeInterleave(HS_TENSOR(T, evens), HS_TENSOR(T, odds), HS_TENSOR(T, a), HS_TENSOR(T, b), int32_t count) { HS_ON("DeInterleave", T, T, count, evens.start, odds.start, a.start, b.start); }
HS_ANY void DeInterleave(HS_TENSOR(T, evens), HS_TENSOR(T, odds), HS_TENSOR(T, a), int32_t count) { HS_ON("DeInterleave", T, T, count, evens.start, odds.start, a.start); }

enum class TransposeType : uint8_t {
    TRANSPOSE_TYPE_NONE, TRANSPOSE_NZ2ND_0213, TRANSPOSE_NZ2NZ_0213, TRANSPOSE_NZ2NZ_012_WITH_N, TRANSPOSE_NZ2ND_012_WITH_N, TRANSPOSE_NZ2ND_012_WITHOUT_N,
    TRANSPOSE_NZ2NZ_012_WITHOUT_N, TRANSPOSE_ND2ND_ONLY, TRANSPOSE_ND_UB_GM, TRANSPOSE_GRAD_ND_UB_GM, TRANSPOSE_ND2ND_B16, TRANSPOSE_NCHW2NHWC, TRANSPOSE_NHWC2NCHW
};
struct TransposeParamsExt {
    uint16_t nSize = 0, cSize = 0, hSize = 0, wSize = 0;
    TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
    TransposeParamsExt() {}
    TransposeParamsExt(uint16_t n, uint16_t c, uint16_t h, uint16_t w, TransposeType type) : nSize(n), cSize(c), hSize(h), wSize(w), transposeType(type) {}
};
HS_ANY void Transpose(HS_TENSOR(T, to), HS_TENSOR(T, a)) { HS_ON("Transpose", T, T, to.start, a.start, true, 1, 16, 16); }
HS_ANY void Transpose(HS_TENSOR(T, to), HS_TENSOR(T, a), HS_TENSOR(uint8_t, spare), const TransposeParamsExt& shape) {
    int channels = shape.cSize, pixels = shape.hSize * shape.wSize;
    __hs_require(shape.transposeType == TransposeType::TRANSPOSE_TYPE_NONE || shape.transposeType >= TransposeType::TRANSPOSE_ND2ND_B16, __hs_known_transpose);
    if (shape.transposeType == TransposeType::TRANSPOSE_ND2ND_B16) Transpose(to, a);
    if (shape.transposeType == TransposeType::TRANSPOSE_NCHW2NHWC) HS_ON("Transpose", T, T, to.start, a.start, false, shape.nSize, channels, pixels);
    if (shape.transposeType == TransposeType::TRANSPOSE_NHWC2NCHW) HS_ON("Transpose", T, T, to.start, a.start, false, shape.nSize, pixels, channels);
}
struct TransDataTo5HDParams {
    bool dstHighHalf = false, srcHighHalf = false;
    uint8_t repeatTimes = 1;
    uint16_t dstRepStride = 0, srcRepStride = 0;
    TransDataTo5HDParams() {}
    TransDataTo5HDParams(bool to_high, bool a_high, uint8_t repeats, uint16_t to_repeat, uint16_t a_repeat)
        : dstHighHalf(to_high), srcHighHalf(a_high), repeatTimes(repeats), dstRepStride(to_repeat), srcRepStride(a_repeat) {}
};
HS_ANY void TransDataTo5HD(const uint64_t* to, const uint64_t* a, const TransDataTo5HDParams& by) {
    HS_ON("TransDataTo5HD", T, T, to, a, by.repeatTimes, by.dstRepStride, by.srcRepStride, by.dstHighHalf, by.srcHighHalf);
}
HS_ANY void TransDataTo5HD(HS_TENSOR(uint64_t, to), HS_TENSOR(uint64_t, a), const TransDataTo5HDParams& by) { TransDataTo5HD<T>(to.start, a.start, by); }
HS_ANY void TransDataTo5HD(const LocalTensor<T> (&to)[16], const LocalTensor<T> (&a)[16], const TransDataTo5HDParams& by) {
    uint64_t targets[16], sources[16];
    for (int i = 0; i < 16; i++) targets[i] = to[i].GetPhyAddr(), sources[i] = a[i].GetPhyAddr();
    TransDataTo5HD<T>(targets, sources, by);
}

// Sorting

HS_ANY struct MrgSortSrcList {
    LocalTensor<T> src1, src2, src3, src4;
    MrgSortSrcList() {}
    MrgSortSrcList(HS_TENSOR(T, a), HS_TENSOR(T, b), HS_TENSOR(T, c), HS_TENSOR(T, d)) : src1(a), src2(b), src3(c), src4(d) {}
};
struct MrgSort4Info {
    uint16_t elementLengths[4] = {};
    bool ifExhaustedSuspension = false;
    uint16_t validBit = 0;
    uint8_t repeatTimes = 1;
    MrgSort4Info() {}
    MrgSort4Info(const uint16_t n[4], bool stops, uint16_t valid, uint16_t repeats)
        : elementLengths{n[0], n[1], valid > 3 ? n[2] : uint16_t(0), valid > 7 ? n[3] : uint16_t(0)}, ifExhaustedSuspension(stops), validBit(valid), repeatTimes(repeats) {}
};
HS_ANY void Sort32(HS_TENSOR(T, to), HS_TENSOR(T, scores), HS_TENSOR(uint32_t, indices), int32_t repeats) { HS_ON("Sort32", T, T, to.start, scores.start, indices.start, repeats, false); }
template <class T, bool is_whole> void Sort(HS_TENSOR(T, to), HS_TENSOR(T, scores), HS_TENSOR(uint32_t, indices), HS_TENSOR(T, spare), int32_t repeats) {
    HS_ON("Sort32", T, T, to.start, scores.start, indices.start, repeats, is_whole);
}
HS_ANY void MrgSort(HS_TENSOR(T, to), const MrgSortSrcList<T>& lists, const MrgSort4Info& by) {
    const uint16_t* n = by.elementLengths;
    HS_ON("MrgSort", T, T, to.start, by.repeatTimes, by.ifExhaustedSuspension, by.validBit, lists.src1.start, lists.src2.start, lists.src3.start, lists.src4.start, n[0], n[1], n[2], n[3]);
}
HS_FN void GetMrgSortResult(uint16_t& a, uint16_t& b, uint16_t& c, uint16_t& d) { a = __hs_get_merged(0), b = __hs_get_merged(1), c = __hs_get_merged(2), d = __hs_get_merged(3); }
template <class T, bool stops = false> void MrgSort(HS_TENSOR(T, to), const MrgSortSrcList<T>& lists, const uint16_t lengths[4], uint32_t taken[4], uint16_t valid, int32_t repeats) {
    MrgSort(to, lists, MrgSort4Info(lengths, stops, valid, repeats));
    for (int list = 0; stops && list < 4; list++) taken[list] = __hs_get_merged(list);
}
HS_ANY void Concat(LocalTensor<T>& to, HS_TENSOR(T, scores), HS_TENSOR(T, spare), int32_t) { to = scores; }
HS_ANY void Extract(HS_TENSOR(T, scores), HS_TENSOR(uint32_t, indices), HS_TENSOR(T, sorted), int32_t repeats) { HS_ON("Extract", T, T, scores.start, indices.start, sorted.start, repeats); }
HS_ANY uint32_t GetSortLen(uint32_t count) { return count * 8 / sizeof(T); }
HS_ANY uint32_t GetSortOffset(uint32_t count) { return GetSortLen<T>(count); }

// The high-level library. Each call may be given a tensor to work in, which is not needed here.

enum class SortType { RADIX_SORT, MERGE_SORT };
struct SortConfig { SortType type = SortType::RADIX_SORT; bool isDescend = false; };
constexpr SortConfig DEFAULT_SORT_CONFIG;
#define HS_SORTING bool = false, const SortConfig& config = DEFAULT_SORT_CONFIG
#define HS_SORTS(...) \
    template <class T, HS_SORTING> void Sort(HS_TENSOR(T, to), HS_TENSOR(T, a), __VA_ARGS__) { HS_ON("Sort", T, T, config.isDescend, count, to.start, a.start); } \
    template <class T, HS_SORTING> void Sort(HS_TENSOR(T, to), HS_TENSOR(uint32_t, order), HS_TENSOR(T, a), __VA_ARGS__) { \
        HS_ON("Sort", uint32_t, T, config.isDescend, count, to.start, a.start, order.start); } \
    template <class T, class U, HS_SORTING> void Sort(HS_TENSOR(T, to), HS_TENSOR(U, order), HS_TENSOR(T, a), HS_TENSOR(U, indices), __VA_ARGS__) { \
        HS_ON("Sort", U, T, config.isDescend, count, to.start, a.start, order.start, indices.start); }
HS_SORTS(uint32_t count) HS_SORTS(HS_TENSOR(uint8_t, spare), uint32_t count)

// On this chip the rows are always packed, whatever a call says of their padding.
struct BroadcastTiling { uint32_t rank; };
#define HS_BROADCASTING(name, ...) template <class T, int32_t rank, int32_t axis, bool = false> \
    void name(HS_TENSOR(T, to), HS_TENSOR(T, a), const uint32_t* wanted, const uint32_t* given __VA_OPT__(,) __VA_ARGS__) { HS_ON("Broadcast", T, T, to.start, a.start, rank, wanted, given); }
HS_BROADCASTING(Broadcast) HS_BROADCASTING(Broadcast, HS_TENSOR(uint8_t, spare)) HS_BROADCASTING(BroadCast) HS_BROADCASTING(BroadCast, HS_TENSOR(uint8_t, spare))
template <class T, int = -1, uint32_t* = nullptr, uint32_t* = nullptr>
void GetBroadcastTilingInfo(uint32_t rank, const uint32_t*, const uint32_t*, bool, BroadcastTiling& tiling) { tiling = {rank}; }
template <class T, int = -1, uint32_t* = nullptr, uint32_t* = nullptr, bool = false>
void Broadcast(HS_TENSOR(T, to), HS_TENSOR(T, a), const uint32_t* wanted, const uint32_t* given, BroadcastTiling* tiling) {
    HS_ON("Broadcast", T, T, to.start, a.start, tiling->rank, wanted, given);
}

namespace Pattern::Reduce {
struct AR { static constexpr bool over_rows = false; };
struct RA { static constexpr bool over_rows = true; };
}  // namespace Pattern::Reduce
#define HS_ALONG_AN_AXIS(name, ...) template <class T, class Axes, bool = false> void Reduce##name(HS_TENSOR(T, to), HS_TENSOR(T, a) __VA_OPT__(,) __VA_ARGS__, const uint32_t* shape, bool) { \
    HS_ON("Axis" #name, T, T, Axes::over_rows, to.start, a.start, shape[0], shape[1]); }
#define HS_AXIS(name) HS_ALONG_AN_AXIS(name) HS_ALONG_AN_AXIS(name, HS_TENSOR(uint8_t, spare))
HS_AXIS(Sum) HS_AXIS(Mean) HS_AXIS(Prod) HS_AXIS(Max) HS_AXIS(Min) HS_AXIS(Any) HS_AXIS(All)

}  // namespace AscendC

// The C API has only these on tensors, since the rest of its memory-based forms are for another chip.
HS_ANY void asc_bitsort(T* to, T* scores, uint32_t* indices, int32_t repeats) { HS_ON("Sort32", T, T, to, scores, indices, repeats, false); }
HS_ANY void asc_transpose(T* to, T* a) { HS_ON("Transpose", T, T, to, a, true, 1, 16, 16); }
// Each of these registers holds the addresses of eight blocks, so a list of sixteen takes two in a row.
enum ub_addr8_t { VA0, VA1, VA2, VA3, VA4, VA5, VA6, VA7 };
HS_ANY void asc_set_va_reg(ub_addr8_t number, T* const* list) { __hs_set_addresses(number, list); }
#define HS_BY_REGISTERS(bits, ...) HS_ON("TransDataTo5HD", uint##bits##_t, uint##bits##_t, int(to), int(a), repeats, to_repeat, a_repeat, __VA_ARGS__)
#define HS_TWO_LISTS ub_addr8_t to, ub_addr8_t a, uint8_t repeats, uint16_t to_repeat, uint16_t a_repeat
HS_FN void asc_transto5hd_b8(HS_TWO_LISTS, bool to_high, bool a_high) { HS_BY_REGISTERS(8, to_high, a_high); }
HS_FN void asc_transto5hd_b16(HS_TWO_LISTS) { HS_BY_REGISTERS(16, false, false); }
HS_FN void asc_transto5hd_b32(HS_TWO_LISTS) { HS_BY_REGISTERS(32, false, false); }
HS_AND_WAIT(asc_transto5hd_b8) HS_AND_WAIT(asc_transto5hd_b16) HS_AND_WAIT(asc_transto5hd_b32)
constexpr int ASC_C_API_MRGSORT_ELEMENT_LEN = 4;
HS_ANY void asc_mrgsort4(T* to, T* lists[4], uint8_t repeats, uint16_t n0, uint16_t n1, uint16_t n2, uint16_t n3, bool stops, uint8_t valid) {
    HS_ON("MrgSort", T, T, to, repeats, stops, valid, lists[0], lists[1], valid > 3 ? lists[2] : to, valid > 7 ? lists[3] : to, n0, n1, n2, n3);
}
HS_FN void asc_get_vms4_sr(uint16_t taken[4]) { AscendC::GetMrgSortResult(taken[0], taken[1], taken[2], taken[3]); }
HS_AND_WAIT(asc_bitsort) HS_AND_WAIT(asc_transpose) HS_AND_WAIT(asc_mrgsort4)
