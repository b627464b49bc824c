// AscendC::Reg, and its older names. A register is a handle here, which core/vector/frame.py gives its bytes.

using __hs_handle = long;  // no other argument of __hs_on_registers has this type
template <class To, class From, class... A> HS("vector:register") __hs_handle __hs_on_registers(const char* row, const To*, const From*, A... args) {}
HS_CORE("vector.begin") void __hs_begin_vector_function() {}
HS_CORE("vector.end") void __hs_end_vector_function() {}
struct __hs_vector_scope {
    __hs_vector_scope() { __hs_begin_vector_function(); }
    ~__hs_vector_scope() { __hs_end_vector_function(); }
};
#define __VEC_SCOPE__ if (__hs_vector_scope __hs_scope; true)

HS_ANY struct __hs_register {
    using ActualT = T;
    static constexpr int REG_NUM = 1;
    __hs_handle handle = 0;
};
struct vector_bool { __hs_handle handle = 0; };
struct vector_align { __hs_handle handle = 0; };
struct vector_address { uint32_t bytes = 0; };

#define HS_RUN(row, To, From, ...) __hs_on_registers(row, HS_TYPES(To, From) __VA_OPT__(,) __VA_ARGS__)
#define HS_ON_MASKS(row, ...) HS_RUN(row, uint8_t, uint8_t __VA_OPT__(,) __VA_ARGS__)
#define HS_CLASS(reg) std::remove_reference_t<decltype(reg)>
#define HS_ELEMENT(reg) typename HS_CLASS(reg)::ActualT
#define HS_HANDLE(reg, number) ((__hs_handle*)&(reg))[number]
// Of a pair of registers, the first has the low halves of the elements, and the second the high ones.
#define HS_HALVES(reg) __hs_unsigned<(sizeof(HS_ELEMENT(reg)) + 1) / 2>
#define HS_IN(reg) (HS_CLASS(reg)::REG_NUM == 1 ? HS_HANDLE(reg, 0) : HS_RUN("Join", HS_HALVES(reg), HS_HALVES(reg), HS_HANDLE(reg, 0), HS_HANDLE(reg, 1)))
#define HS_OUT(reg, ...) \
    if constexpr (HS_CLASS(reg)::REG_NUM == 1) HS_HANDLE(reg, 0) = __VA_ARGS__; \
    else __hs_take_apart<HS_HALVES(reg)>(HS_HANDLE(reg, 0), HS_HANDLE(reg, 1), __VA_ARGS__)
HS_ANY void __hs_take_apart(__hs_handle& evens, __hs_handle& odds, __hs_handle both) {
    evens = HS_RUN("Part", T, T, 0, both);
    odds = HS_RUN("Part", T, T, 1, both);
}
// A row on the type of a register's elements, and a scalar operand for such a row.
#define HS_LIKE(reg, row, ...) HS_RUN(row, HS_ELEMENT(reg), HS_ELEMENT(reg) __VA_OPT__(,) __VA_ARGS__)
#define HS_SPLAT(reg, value) HS_LIKE(reg, "Splat", __hs_bits((HS_ELEMENT(reg))(value)), HS_CLASS(reg)::REG_NUM)
// The result, where the lanes that are off are zero, or keep what `to` has.
#define HS_GIVE(to, mode, mask, ...) { \
    __hs_handle result = __VA_ARGS__; \
    if constexpr (__hs_merges(mode)) result = HS_LIKE(to, "Select", mask.handle, result, HS_IN(to)); \
    HS_OUT(to, result); }

HS_CORE_TYPED("dump_register") void __hs_dump_register(__hs_handle handle, uint32_t tag, uint32_t count, const T*) {}
template <class T, class U> void asc_dump_reg(U& reg, uint32_t tag, uint32_t count) { __hs_dump_register(HS_IN(reg), tag, count, __hs_of<T>); }
template <class T, class U, int = U::REG_NUM> void asc_dump(U& reg, uint32_t tag, uint32_t count) { asc_dump_reg<T>(reg, tag, count); }

namespace AscendC::Reg {

struct DefaultType {};
struct RegTrait { int REG_NUM = 1; };
constexpr RegTrait RegTraitNumOne{1}, RegTraitNumTwo{2};
template <class Element> struct TypeGet { using T = __hs_register<Element>; };
template <class T, const RegTrait& count = RegTraitNumOne> struct RegTensor {
    using ActualT = T;
    using RegType = __hs_register<T>;
    static constexpr RegTrait trait = count;
    static constexpr int REG_NUM = count.REG_NUM;
    RegType reg[REG_NUM] = {};
    operator RegType&() { return reg[0]; }
};
using MaskReg = vector_bool;
using UnalignReg = vector_align;
using UnalignRegForLoad = vector_align;
using UnalignRegForStore = vector_align;
using AddrReg = vector_address;
using AscendC::ReduceType, AscendC::GetSpr;

enum class RegLayout { UNKNOWN = -1, ZERO, ONE, TWO, THREE };
enum class SatMode { UNKNOWN = -1, NO_SAT, SAT };
enum class MaskMergeMode { UNKNOWN, MERGING, ZEROING };
enum class IndexOrder { INCREASE_ORDER, DECREASE_ORDER };
enum class HistogramsBinType { BIN0, BIN1 };
enum class HistogramsType { FREQUENCY, ACCUMULATE };
enum class HighLowPart { LOWEST, HIGHEST };
enum class PostLiteral { POST_MODE_NORMAL, POST_MODE_UPDATE };
enum class MaskPattern { ALL, VL1, VL2, VL3, VL4, VL8, VL16, VL32, VL64, VL128, M3, M4, H, Q, ALLF = 15 };
enum class DataCopyMode { DATA_BLOCK_COPY };
enum class GatherMaskMode { NO_STORE_REG, STORE_REG };
enum class PairReduce { SUM };
enum class MaskDist { DIST_NORM, DIST_US, DIST_DS, DIST_PACK = 1 };
// The high digit is the distribution's number in core/vector/memory.py, and the low one the size of its elements.
enum class LoadDist {
    DIST_NORM, DIST_DINTLV_B8, DIST_DINTLV_B16, DIST_DINTLV_B32 = 0x04, DIST_BRC_B8 = 0x11, DIST_BRC_B16, DIST_BRC_B32 = 0x14,
    DIST_US_B8 = 0x21, DIST_US_B16, DIST_DS_B8 = 0x31, DIST_DS_B16, DIST_UNPACK_B8 = 0x41, DIST_UNPACK_B16, DIST_UNPACK_B32 = 0x44,
    DIST_UNPACK4_B8 = 0x51, DIST_BLK = 0x61, DIST_E2B_B16 = 0x72, DIST_E2B_B32 = 0x74
};
enum class StoreDist {
    DIST_NORM, DIST_NORM_B8, DIST_NORM_B16, DIST_NORM_B32 = 0x04, DIST_FIRST_ELEMENT_B8 = 0x11, DIST_FIRST_ELEMENT_B16, DIST_FIRST_ELEMENT_B32 = 0x14,
    DIST_PACK_B16 = 0x22, DIST_PACK_B32 = 0x24, DIST_PACK_B64 = 0x28, DIST_PACK4_B32 = 0x34, DIST_INTLV_B8 = 0x41, DIST_INTLV_B16, DIST_INTLV_B32 = 0x44
};
// A bit for each kind of access.
enum class MemType { VEC_STORE = 1, VEC_LOAD, VEC_ALL, SCALAR_STORE, SCALAR_LOAD = 8, SCALAR_ALL = 12 };

struct CastTrait {
    RegLayout layoutMode = RegLayout::UNKNOWN;
    SatMode satMode = SatMode::UNKNOWN;
    MaskMergeMode mrgMode = MaskMergeMode::UNKNOWN;
    RoundMode roundMode = RoundMode::UNKNOWN;
};
constexpr CastTrait castTrait;
struct ExpSpecificMode { MaskMergeMode mrgMode = MaskMergeMode::ZEROING; __hs_algorithm algo = {}; };
struct DivSpecificMode { MaskMergeMode mrgMode = MaskMergeMode::ZEROING; bool precisionMode = false; __hs_algorithm algo = {}; };
using LnSpecificMode = ExpSpecificMode;
using LogSpecificMode = ExpSpecificMode;
using Log2SpecificMode = ExpSpecificMode;
using Log10SpecificMode = ExpSpecificMode;
using SqrtSpecificMode = DivSpecificMode;
constexpr bool __hs_merges(MaskMergeMode mode) { return mode == MaskMergeMode::MERGING; }
HS_ANY constexpr bool __hs_merges(const T* mode) { return __hs_merges(mode->mrgMode); }
constexpr bool __hs_is_exact(MaskMergeMode) { return false; }
HS_ANY constexpr bool __hs_is_exact(const T* mode) { return __hs_keeps_subnormals(mode->algo); }
template <auto mode> constexpr bool __hs_exact = __hs_is_exact(mode);

// Masks

// Each lane of a pair of registers has the bits of one of its halves.
template <class T, const RegTrait& count = RegTraitNumOne> MaskReg UpdateMask(uint32_t& left) {
    constexpr int size = sizeof(T) / count.REG_NUM;
    MaskReg mask{HS_ON_MASKS("UpdateMask", size, left)};
    left = left > 256 / size ? left - 256 / size : 0;
    return mask;
}
template <class T, MaskPattern pattern = MaskPattern::ALL, const RegTrait& count = RegTraitNumOne> MaskReg CreateMask() {
    return {HS_ON_MASKS("CreateMask", int(sizeof(T) / count.REG_NUM), int(pattern))};
}
HS_ANY MaskReg MoveMask() {
    static_assert(sizeof(T) == 2 || sizeof(T) == 4, "MoveMask takes only elements of 16 or 32 bits");
    return {HS_RUN("MoveMask", T, T)};
}
template <class T = DefaultType, int16_t part, class U> void MaskGenWithRegTensor(MaskReg& to, U& bits) {
    to = {HS_LIKE(bits, "MaskFromBits", int(part), HS_IN(bits))};
}
#define HS_MASK_FUNCTIONS(Not, And, Or, Xor, Select, Move, Pack, UnPack, Interleave, DeInterleave) \
    HS_FN void Not(MaskReg& to, MaskReg& a, MaskReg& mask) { to = {HS_ON_MASKS("MaskNot", mask.handle, a.handle)}; } \
    HS_FN void And(MaskReg& to, MaskReg& a, MaskReg& b, MaskReg& mask) { to = {HS_ON_MASKS("MaskAnd", mask.handle, a.handle, b.handle)}; } \
    HS_FN void Or(MaskReg& to, MaskReg& a, MaskReg& b, MaskReg& mask) { to = {HS_ON_MASKS("MaskOr", mask.handle, a.handle, b.handle)}; } \
    HS_FN void Xor(MaskReg& to, MaskReg& a, MaskReg& b, MaskReg& mask) { to = {HS_ON_MASKS("MaskXor", mask.handle, a.handle, b.handle)}; } \
    HS_FN void Select(MaskReg& to, MaskReg& a, MaskReg& b, MaskReg& mask) { to = {HS_ON_MASKS("Select", mask.handle, a.handle, b.handle)}; } \
    HS_FN void Move(MaskReg& to, MaskReg& a, MaskReg& mask) { And(to, a, a, mask); } \
    HS_FN void Move(MaskReg& to, MaskReg& a) { to = a; } \
    template <HighLowPart part = HighLowPart::LOWEST> void Pack(MaskReg& to, MaskReg& a) { to = {HS_RUN("Pack", uint8_t, uint16_t, int(part), a.handle)}; } \
    template <HighLowPart part = HighLowPart::LOWEST> void UnPack(MaskReg& to, MaskReg& a) { to = {HS_RUN("UnPack", uint16_t, uint8_t, int(part), 1, a.handle)}; } \
    HS_ANY void Interleave(MaskReg& low, MaskReg& high, MaskReg& a, MaskReg& b) { \
        __hs_handle both = HS_RUN("Interleave", T, T, a.handle, b.handle); \
        low = {HS_ON_MASKS("Half", 0, both)}, high = {HS_ON_MASKS("Half", 1, both)}; } \
    HS_ANY void DeInterleave(MaskReg& evens, MaskReg& odds, MaskReg& a, MaskReg& b) { \
        __hs_take_apart<T>(evens.handle, odds.handle, HS_RUN("DeInterleave", T, T, a.handle, b.handle)); }
HS_MASK_FUNCTIONS(Not, And, Or, Xor, Select, Move, Pack, UnPack, Interleave, DeInterleave)
HS_MASK_FUNCTIONS(MaskNot, MaskAnd, MaskOr, MaskXor, MaskSel, MaskMov, MaskPack, MaskUnPack, MaskInterleave, MaskDeInterleave)

// Lane by lane

#define HS_IS_REGISTER(U) class = typename U::ActualT
#define HS_LANES(row, mode, ...) HS_GIVE(to, mode, mask, HS_LIKE(to, row, __hs_exact<mode>, mask.handle, __VA_ARGS__))
#define HS_WITH_MODE template <class T = DefaultType, auto mode = MaskMergeMode::ZEROING, class U, HS_IS_REGISTER(U)>
#define HS_UNARY(name, row) HS_WITH_MODE void name(U& to, U& a, MaskReg& mask) HS_LANES(row, mode, HS_IN(a))
#define HS_TERNARY(name, row, ...) HS_WITH_MODE void name(U& to, U& a, U& b, MaskReg& mask) HS_LANES(row, mode, __VA_ARGS__)
#define HS_BINARY(name, row) HS_TERNARY(name, row, HS_IN(a), HS_IN(b))
#define HS_WITH_SCALAR(name, row, ...) template <class T = DefaultType, class S, MaskMergeMode mode = MaskMergeMode::ZEROING, class U> \
    void name(U& to, U& a, S b, MaskReg& mask) HS_LANES(row, mode, HS_IN(a), HS_SPLAT(a, b) __VA_OPT__(,) __VA_ARGS__)
// A scalar count has 16 bits. One that an element might not hold becomes 64, which also shifts every bit out.
#define HS_SHIFT(name, row) \
    template <class T = DefaultType, class S = DefaultType, MaskMergeMode mode = MaskMergeMode::ZEROING, class U, class V> \
    void name(U& to, U& a, V& by, MaskReg& mask) HS_LANES(row, mode, HS_IN(a), HS_IN(by)) \
    template <class T = DefaultType, class S, MaskMergeMode mode = MaskMergeMode::ZEROING, class U> \
    void name##s(U& to, U& a, S by, MaskReg& mask) { \
        uint16_t count = by, limit = 64; \
        HS_LANES(row, mode, HS_IN(a), HS_SPLAT(a, count < limit ? count : limit)) }
HS_UNARY(Abs, "Abs") HS_UNARY(Neg, "Neg") HS_UNARY(Not, "Not") HS_UNARY(Relu, "Relu") HS_UNARY(Exp, "Exp") HS_UNARY(Sqrt, "Sqrt")
HS_UNARY(Ln, "Ln") HS_UNARY(Log, "Ln") HS_UNARY(Log2, "Log2") HS_UNARY(Log10, "Log10")
HS_BINARY(Add, "Add") HS_BINARY(Sub, "Sub") HS_BINARY(Mul, "Mul") HS_BINARY(Div, "Div") HS_BINARY(Max, "Max") HS_BINARY(Min, "Min")
HS_BINARY(And, "And") HS_BINARY(Or, "Or") HS_BINARY(Xor, "Xor") HS_BINARY(Prelu, "Prelu") HS_BINARY(AbsSub, "AbsSub") HS_BINARY(FusedAbsSub, "AbsSub")
HS_TERNARY(MulAddDst, "MulAdd", HS_IN(a), HS_IN(b), HS_IN(to)) HS_TERNARY(Mula, "MulAdd", HS_IN(a), HS_IN(b), HS_IN(to))
HS_TERNARY(MulDstAdd, "MulAdd", HS_IN(to), HS_IN(a), HS_IN(b)) HS_TERNARY(FusedMulDstAdd, "MulAdd", HS_IN(to), HS_IN(a), HS_IN(b))
HS_WITH_SCALAR(Adds, "Add") HS_WITH_SCALAR(Muls, "Mul") HS_WITH_SCALAR(Maxs, "Max") HS_WITH_SCALAR(Mins, "Min") HS_WITH_SCALAR(LeakyRelu, "Prelu")
HS_WITH_SCALAR(Axpy, "MulAdd", HS_IN(to))
HS_SHIFT(ShiftLeft, "ShiftLeft") HS_SHIFT(ShiftRight, "ShiftRight")
template <class T = DefaultType, class S = DefaultType, MaskMergeMode = MaskMergeMode::ZEROING, class U, class V, class = decltype(V::ActualT::imag)>
void Abs(U& to, V& a, MaskReg& mask) { HS_OUT(to, HS_RUN("Magnitude", HS_ELEMENT(to), HS_ELEMENT(a), mask.handle, HS_IN(a))); }
template <class T = DefaultType, class U> void Mull(U& low, U& high, U& a, U& b, MaskReg& mask) {
    __hs_handle upper = HS_LIKE(a, "MulHigh", false, mask.handle, HS_IN(a), HS_IN(b));
    HS_OUT(low, HS_LIKE(a, "MulLow", false, mask.handle, HS_IN(a), HS_IN(b)));
    HS_OUT(high, upper);
}
template <bool subtracts, class U> void __hs_carrying(MaskReg& carry, U& to, U& a, U& b, MaskReg carried, MaskReg mask) {
    carry = {HS_LIKE(a, "Carry", subtracts, mask.handle, carried.handle, HS_IN(a), HS_IN(b))};
    HS_OUT(to, HS_LIKE(a, "AddC", subtracts, mask.handle, carried.handle, HS_IN(a), HS_IN(b)));
}
#define HS_CARRYING(first, later, subtracts, pattern) \
    template <class T = DefaultType, class U> void first(MaskReg& carry, U& to, U& a, U& b, MaskReg& mask) { \
        __hs_carrying<subtracts>(carry, to, a, b, CreateMask<uint32_t, MaskPattern::pattern>(), mask); } \
    template <class T = DefaultType, class U> void later(MaskReg& carry, U& to, U& a, U& b, MaskReg& carried, MaskReg& mask) { \
        __hs_carrying<subtracts>(carry, to, a, b, carried, mask); }
HS_CARRYING(Add, AddC, false, ALLF) HS_CARRYING(AddCarryOut, AddCarryOuts, false, ALLF) HS_CARRYING(Sub, SubC, true, ALL) HS_CARRYING(SubCarryOut, SubCarryOuts, true, ALL)

#define HS_MOVE(name) \
    template <class T = DefaultType, MaskMergeMode = MaskMergeMode::MERGING, class U, HS_IS_REGISTER(U)> void name(U& to, U& a, MaskReg mask) { \
        HS_OUT(to, HS_LIKE(to, "Select", mask.handle, HS_IN(a), HS_IN(to))); } \
    template <class T = DefaultType, class U, HS_IS_REGISTER(U)> void name(U& to, U& a) { to = a; }
HS_MOVE(Move) HS_MOVE(Copy)
template <class T = DefaultType, class U, HS_IS_REGISTER(U)> void Select(U& to, U& a, U& b, MaskReg& mask) { HS_OUT(to, HS_LIKE(to, "Select", mask.handle, HS_IN(a), HS_IN(b))); }
template <class T = DefaultType, CMPMODE mode = CMPMODE::EQ, class U> void Compare(MaskReg& to, U& a, U& b, MaskReg& mask) {
    to = {HS_LIKE(a, "Compare", int(mode), mask.handle, HS_IN(a), HS_IN(b))};
}
#define HS_COMPARES(name) template <class T = DefaultType, CMPMODE mode = CMPMODE::EQ, class U, class S> void name(MaskReg& to, U& a, S b, MaskReg& mask) { \
    to = {HS_LIKE(a, "Compare", int(mode), mask.handle, HS_IN(a), HS_SPLAT(a, b))}; }
HS_COMPARES(Compares) HS_COMPARES(CompareScalar)

#define HS_CAST(to, a, mode, saturates, layout) \
    HS_RUN("Cast", HS_ELEMENT(to), HS_ELEMENT(a), int(mode), bool(saturates), int(layout) < 0 ? 0 : int(layout), HS_CLASS(to)::REG_NUM, mask.handle, HS_IN(a))
template <class T = DefaultType, class S = DefaultType, const CastTrait& trait = castTrait, class U, class V> void Cast(U& to, V& a, MaskReg& mask)
    HS_GIVE(to, trait.mrgMode, mask, HS_CAST(to, a, trait.roundMode, trait.satMode == SatMode::SAT, trait.layoutMode))
template <class T = DefaultType, RoundMode rounding = RoundMode::CAST_NONE, MaskMergeMode mode = MaskMergeMode::ZEROING, class U> void Truncate(U& to, U& a, MaskReg& mask)
    HS_GIVE(to, mode, mask, HS_LIKE(to, "Truncate", int(rounding), false, 0, 1, mask.handle, HS_IN(a)))
#define HS_MULS_CAST(name) template <class T = DefaultType, class F = DefaultType, class S, RegLayout layout = RegLayout::ZERO, class U, class V> \
    void name(U& to, V& a, S b, MaskReg& mask) { V product; Muls(product, a, b, mask); HS_OUT(to, HS_CAST(to, product, RoundMode::CAST_ROUND, false, layout)); }
HS_MULS_CAST(MulsCast) HS_MULS_CAST(FusedMulsCast)
// Halves are widened first, and their mask is read at the places that the layout picks.
#define HS_WIDENED(a) HS_RUN("Widen", HS_ELEMENT(to), HS_ELEMENT(a), 0, false, place, 1, narrow.handle, HS_IN(a))
#define HS_EXP_SUB(name) \
    template <class T = DefaultType, class S = DefaultType, RegLayout layout = RegLayout::ZERO, MaskMergeMode mode = MaskMergeMode::ZEROING, class U, class V> \
    void name(U& to, V& a, V& b, MaskReg& mask) { \
        if constexpr (__is_same(U, V)) HS_LANES("ExpSub", mode, HS_IN(a), HS_IN(b)) \
        else { \
            constexpr int place = layout == RegLayout::ONE; \
            MaskReg narrow = mask, mask{HS_RUN("WidenMask", HS_ELEMENT(to), HS_ELEMENT(a), place, narrow.handle)}; \
            HS_LANES("ExpSub", mode, HS_WIDENED(a), HS_WIDENED(b)) } }
HS_EXP_SUB(ExpSub) HS_EXP_SUB(FusedExpSub)

// Across lanes

template <class T = DefaultType, class S, class U> void Duplicate(U& to, S value) { HS_OUT(to, HS_SPLAT(to, value)); }
template <class T = DefaultType, MaskMergeMode mode = MaskMergeMode::ZEROING, class S, class U, class = std::enable_if_t<!__is_same(S, U)>>
void Duplicate(U& to, S value, MaskReg& mask) HS_GIVE(to, mode, mask, HS_LIKE(to, "Move", false, mask.handle, HS_SPLAT(to, value)))
template <class T = DefaultType, HighLowPart lane = HighLowPart::LOWEST, MaskMergeMode mode = MaskMergeMode::ZEROING, class U>
void Duplicate(U& to, U& a, MaskReg& mask) HS_GIVE(to, mode, mask, HS_LIKE(to, "Duplicate", int(lane), mask.handle, HS_IN(a)))
template <class T = DefaultType, IndexOrder order = IndexOrder::INCREASE_ORDER, class S, class U> void Arange(U& to, S first) {
    HS_OUT(to, HS_LIKE(to, "Arange", int(order), HS_SPLAT(to, first)));
}

// `bytes` is the size of the groups that are reduced.
template <ReduceType type, class U, class V> void __hs_reduce(U& to, V& a, MaskReg& mask, int bytes) {
#define HS_REDUCE(row) HS_OUT(to, HS_RUN(row, HS_ELEMENT(to), HS_ELEMENT(a), bytes, mask.handle, HS_IN(a)))
    if constexpr (type == ReduceType::SUM) { HS_REDUCE("ReduceSum"); }
    else if constexpr (type == ReduceType::MAX) { HS_REDUCE("ReduceMax"); }
    else { HS_REDUCE("ReduceMin"); }
}
#define HS_REDUCING(name, type, bytes, ...) \
    template <__VA_ARGS__ class T = DefaultType, class S = DefaultType, MaskMergeMode = MaskMergeMode::ZEROING, class U, class V> \
    void name(U& to, V a, MaskReg mask) { __hs_reduce<type>(to, a, mask, bytes); } \
    template <__VA_ARGS__ class T, MaskMergeMode, class U> void name(U& to, U a, MaskReg mask) { __hs_reduce<type>(to, a, mask, bytes); }
HS_REDUCING(Reduce, type, 256, ReduceType type = ReduceType::SUM,) HS_REDUCING(ReduceDataBlock, type, 32, ReduceType type = ReduceType::SUM,)
HS_REDUCING(ReduceSum, ReduceType::SUM, 256) HS_REDUCING(ReduceMax, ReduceType::MAX, 256) HS_REDUCING(ReduceMin, ReduceType::MIN, 256)
HS_REDUCING(ReduceSumWithDataBlock, ReduceType::SUM, 32) HS_REDUCING(ReduceMaxWithDataBlock, ReduceType::MAX, 32) HS_REDUCING(ReduceMinWithDataBlock, ReduceType::MIN, 32)
HS_REDUCING(PairReduceElem, ReduceType::SUM, 2 * sizeof(typename U::ActualT), PairReduce = PairReduce::SUM,) HS_REDUCING(PairReduceSum, ReduceType::SUM, 2 * sizeof(typename U::ActualT))

#define HS_SQUEEZING(Squeeze, Unsqueeze) \
    template <class T = DefaultType, GatherMaskMode mode = GatherMaskMode::NO_STORE_REG, class U> void Squeeze(U& to, U& a, MaskReg& mask) { \
        HS_OUT(to, HS_LIKE(to, "Squeeze", int(mode), mask.handle, HS_IN(a))); } \
    template <class T = DefaultType, class U> void Unsqueeze(U& to, MaskReg& mask) { HS_OUT(to, HS_LIKE(to, "Unsqueeze", mask.handle)); }
HS_SQUEEZING(Squeeze, Unsqueeze) HS_SQUEEZING(GatherMask, PrefixSum)
template <SpecialPurposeReg> void ClearSpr() { HS_ON_MASKS("ClearSpr"); }
template <class T = DefaultType, class S = DefaultType, class U, class V> void Gather(U& to, U& a, V& index) {
    static_assert(sizeof(HS_ELEMENT(index)) == sizeof(HS_ELEMENT(a)), "the indices into a register must be as wide as its elements");
    HS_OUT(to, HS_LIKE(to, "Permute", HS_IN(a), HS_IN(index)));
}
template <class T = DefaultType, class S = DefaultType, HistogramsBinType bins, HistogramsType type, class U, class V> void Histograms(V& to, U& a, MaskReg& mask) {
    HS_OUT(to, HS_LIKE(a, "Histograms", int(bins), int(type), mask.handle, HS_IN(a), HS_IN(to)));
}
template <class T = DefaultType, class U, HS_IS_REGISTER(U)> void Interleave(U& low, U& high, U& a, U& b) {
    __hs_handle both = HS_LIKE(a, "Interleave", HS_IN(a), HS_IN(b));
    HS_OUT(low, HS_LIKE(a, "Half", 0, both));
    HS_OUT(high, HS_LIKE(a, "Half", 1, both));
}
template <class T = DefaultType, class U, HS_IS_REGISTER(U)> void DeInterleave(U& evens, U& odds, U& a, U& b) {
    __hs_handle both = HS_LIKE(a, "DeInterleave", HS_IN(a), HS_IN(b));
    HS_OUT(evens, HS_LIKE(a, "Part", 0, both));
    HS_OUT(odds, HS_LIKE(a, "Part", 1, both));
}
#define HS_RESIZING template <class T = DefaultType, class S = DefaultType, HighLowPart part = HighLowPart::LOWEST, class U, class V, HS_IS_REGISTER(U)>
HS_RESIZING void Pack(U& to, V& a) { HS_OUT(to, HS_RUN("Pack", HS_ELEMENT(to), HS_ELEMENT(a), int(part), HS_IN(a))); }
HS_RESIZING void UnPack(U& to, V& a) { HS_OUT(to, HS_RUN("UnPack", HS_ELEMENT(to), HS_ELEMENT(a), int(part), U::REG_NUM, HS_IN(a))); }

// Between UB and registers

HS_ANY AddrReg CreateAddrReg(uint16_t i0, uint32_t s0, uint16_t i1 = 0, uint32_t s1 = 0, uint16_t i2 = 0, uint32_t s2 = 0, uint16_t i3 = 0, uint32_t s3 = 0) {
    return {uint32_t((i0 * s0 + i1 * s1 + i2 * s2 + i3 * s3) * sizeof(T))};
}
template <MemType earlier, MemType later> void LocalMemBar() { HS_ON_MASKS("LocalMemBar", int(earlier), int(later)); }

#define HS_PLUS(pointer, bytes) ((decltype(pointer + 0))((char*)(pointer) + int32_t(bytes)))
// With POST_MODE_UPDATE the pointer moves on after the access. Without, the distance is an offset.
#define HS_MOVING(pointer, bytes, ...) { \
    auto at = post == PostLiteral::POST_MODE_UPDATE ? pointer : HS_PLUS(pointer, bytes); \
    __VA_ARGS__; \
    if constexpr (post == PostLiteral::POST_MODE_UPDATE) pointer = HS_PLUS(pointer, bytes); }
#define HS_SIZE(dist, reg) (int(dist) % 16 ? int(dist) % 16 : int(sizeof(HS_ELEMENT(reg))))
// These distributions work on two registers, and no other does.
constexpr bool __hs_takes_two(LoadDist dist) { return dist >= LoadDist::DIST_DINTLV_B8 && dist <= LoadDist::DIST_DINTLV_B32; }
constexpr bool __hs_takes_two(StoreDist dist) { return dist >= StoreDist::DIST_INTLV_B8; }
#define HS_REQUIRE_REGISTERS(count) static_assert(__hs_takes_two(dist) == (count == 2), "this distribution is for another number of registers")
#define HS_LOAD_ONE(at) HS_REQUIRE_REGISTERS(1); HS_OUT(to, HS_LIKE(to, "LoadAlign", at, int(dist) / 16, HS_SIZE(dist, to), U::REG_NUM))
#define HS_LOAD_TWO(at) HS_REQUIRE_REGISTERS(2); \
    __hs_take_apart<__hs_unsigned<HS_SIZE(dist, evens)>>(HS_HANDLE(evens, 0), HS_HANDLE(odds, 0), HS_LIKE(evens, "LoadAlign", at, 0, HS_SIZE(dist, evens), 2))
// A plain store of wide elements obeys the mask element by element, whichever width its distribution names.
#define HS_STORE_ONE(at) HS_REQUIRE_REGISTERS(1); \
    constexpr bool is_whole = int(dist) < 16 && (U::REG_NUM > 1 || sizeof(HS_ELEMENT(a)) == 8); \
    HS_LIKE(a, "StoreAlign", at, int(dist) / 16, is_whole ? int(sizeof(HS_ELEMENT(a))) : HS_SIZE(dist, a), mask.handle, HS_IN(a))
#define HS_STORE_TWO(at) { \
    HS_REQUIRE_REGISTERS(2); \
    using Bits = __hs_unsigned<HS_SIZE(dist, evens)>; \
    HS_LIKE(evens, "StoreAlign", at, 0, 8, CreateMask<uint8_t>().handle, HS_RUN("Join", Bits, Bits, HS_IN(evens), HS_IN(odds))); }
#define HS_MOVER(...) template <class T = DefaultType, __VA_ARGS__, class U, HS_IS_REGISTER(U)> void
#define HS_ALIGNED(Load, Store) \
    HS_MOVER(LoadDist dist = LoadDist::DIST_NORM) Load(U& to, T* from) { HS_LOAD_ONE(from); } \
    HS_MOVER(LoadDist dist = LoadDist::DIST_NORM) Load(U& to, T* from, AddrReg offset) { HS_LOAD_ONE(HS_PLUS(from, offset.bytes)); } \
    HS_MOVER(PostLiteral post, LoadDist dist = LoadDist::DIST_NORM) Load(U& to, T*& from, int32_t step) HS_MOVING(from, step * sizeof(T), HS_LOAD_ONE(at)) \
    HS_MOVER(LoadDist dist) Load(U& evens, U& odds, T* from) { HS_LOAD_TWO(from); } \
    HS_MOVER(LoadDist dist) Load(U& evens, U& odds, T* from, AddrReg offset) { HS_LOAD_TWO(HS_PLUS(from, offset.bytes)); } \
    HS_MOVER(PostLiteral post, LoadDist dist) Load(U& evens, U& odds, T*& from, int32_t step) HS_MOVING(from, step * sizeof(T), HS_LOAD_TWO(at)) \
    HS_MOVER(DataCopyMode) Load(U& to, T* from, uint32_t stride, MaskReg& mask) { HS_OUT(to, HS_LIKE(to, "LoadBlocks", from, stride, mask.handle)); } \
    HS_MOVER(DataCopyMode mode, PostLiteral post) Load(U& to, T*& from, uint32_t stride, uint32_t step, MaskReg& mask) HS_MOVING(from, step * 32, Load<T, mode>(to, at, stride, mask)) \
    HS_MOVER(StoreDist dist = StoreDist::DIST_NORM) Store(T* to, U& a, MaskReg& mask) { HS_STORE_ONE(to); } \
    HS_MOVER(StoreDist dist = StoreDist::DIST_NORM) Store(T* to, U& a, AddrReg offset, MaskReg& mask) { HS_STORE_ONE(HS_PLUS(to, offset.bytes)); } \
    HS_MOVER(PostLiteral post, StoreDist dist = StoreDist::DIST_NORM) Store(T*& to, U& a, int32_t step, MaskReg& mask) HS_MOVING(to, step * sizeof(T), HS_STORE_ONE(at)) \
    HS_MOVER(StoreDist dist) Store(T* to, U& evens, U& odds, MaskReg&) HS_STORE_TWO(to) \
    HS_MOVER(StoreDist dist) Store(T* to, U& evens, U& odds, AddrReg offset, MaskReg&) HS_STORE_TWO(HS_PLUS(to, offset.bytes)) \
    HS_MOVER(DataCopyMode) Store(T* to, U& a, uint32_t stride, MaskReg& mask) { HS_LIKE(a, "StoreBlocks", to, stride, mask.handle, HS_IN(a)); } \
    HS_MOVER(DataCopyMode mode, PostLiteral post) Store(T*& to, U& a, uint32_t stride, uint32_t step, MaskReg& mask) HS_MOVING(to, step * 32, Store<T, mode>(at, a, stride, mask)) \
    template <class T, MaskDist dist = MaskDist::DIST_NORM> void Load(MaskReg& to, T* from, AddrReg offset = {}) { to = {HS_ON_MASKS("LoadMask", HS_PLUS(from, offset.bytes), int(dist))}; } \
    template <class T, PostLiteral post, MaskDist dist = MaskDist::DIST_NORM> void Load(MaskReg& to, T*& from, int32_t bytes) HS_MOVING(from, bytes, Load<T, dist>(to, at)) \
    template <class T, MaskDist dist = MaskDist::DIST_NORM> void Store(T* to, MaskReg& mask, AddrReg offset = {}) { HS_ON_MASKS("StoreMask", HS_PLUS(to, offset.bytes), int(dist), mask.handle); } \
    template <class T, PostLiteral post, MaskDist dist = MaskDist::DIST_NORM> void Store(T*& to, MaskReg& mask, int32_t bytes) HS_MOVING(to, bytes, Store<T, dist>(at, mask))
HS_ALIGNED(LoadAlign, StoreAlign) HS_ALIGNED(DataCopy, DataCopy)

#define HS_UPDATING PostLiteral post = PostLiteral::POST_MODE_UPDATE
#define HS_LOAD_UNALIGNED(at, next) { \
    HS_OUT(to, HS_LIKE(to, "LoadUnAlign", at, U::REG_NUM, state.handle)); \
    state = {HS_ON_MASKS("LoadUnAlignNext", next)}; }
#define HS_STORE_UNALIGNED(at, bytes) state = {HS_LIKE(a, "StoreUnAlign", at, uint32_t(bytes), state.handle, HS_IN(a))}
#define HS_UNALIGNED(Pre, Load, Store, Post) \
    HS_ANY void Pre(UnalignReg& state, T* from, AddrReg offset = {}) { state = {HS_ON_MASKS("LoadUnAlignPre", HS_PLUS(from, offset.bytes))}; } \
    template <class T = DefaultType, class U> void Load(U& to, UnalignReg& state, T* from) HS_LOAD_UNALIGNED(from, HS_PLUS(from, 256)) \
    HS_MOVER(HS_UPDATING) Load(U& to, UnalignReg& state, T*& from, uint32_t step) { HS_LOAD_UNALIGNED(from, from + step); if (int(post)) from += step; } \
    template <class T = DefaultType, class U> void Load(U& to, UnalignReg& state, T* from, AddrReg& offset, uint32_t) \
        HS_LOAD_UNALIGNED(HS_PLUS(from, offset.bytes), HS_PLUS(from, offset.bytes + 256)) \
    HS_MOVER(HS_UPDATING) Store(T*& to, U& a, UnalignReg& state, uint32_t count) { HS_STORE_UNALIGNED(to, count * sizeof(T)); if (int(post)) to += count; } \
    HS_MOVER(HS_UPDATING) Store(T*& to, U& a, UnalignReg& state, AddrReg& offset) { HS_STORE_UNALIGNED(HS_PLUS(to, offset.bytes), 256); offset.bytes += 256; } \
    HS_MOVER(HS_UPDATING) Store(T* to, U& a, UnalignReg& state) { state = {HS_LIKE(a, "StoreSqueezed", to, int(post), state.handle, HS_IN(a))}; } \
    HS_ANY void Store(T*& to, MaskReg& mask, UnalignReg& state) { \
        __hs_register<uint8_t> a{HS_RUN("MaskBits", T, T, mask.handle)}; \
        HS_STORE_UNALIGNED(to, 32 / sizeof(T)); \
        to = HS_PLUS(to, 32 / sizeof(T)); } \
    HS_ANY void Post(T*, UnalignReg& state, AddrReg = {}) { HS_ON_MASKS("StoreUnAlignPost", state.handle); } \
    template <class T, HS_UPDATING> void Post(T*& to, UnalignReg& state, int32_t step) { Post(to, state); if (int(post)) to += step; }
HS_UNALIGNED(LoadUnAlignPre, LoadUnAlign, StoreUnAlign, StoreUnAlignPost) HS_UNALIGNED(DataCopyUnAlignPre, DataCopyUnAlign, DataCopyUnAlign, DataCopyUnAlignPost)
template <class T = DefaultType, class U> void Load(U& to, T* from) { UnalignReg state; LoadUnAlignPre(state, from); LoadUnAlign(to, state, from); }
template <class T = DefaultType, class U> void Store(T* to, U& a, uint32_t count = 256 / sizeof(T)) {
    UnalignReg state;
    StoreUnAlign(to, a, state, count);
    StoreUnAlignPost(to, state);
}

#define HS_INDEXED(Gather, GatherB, Scatter) \
    template <class S = DefaultType, class T, class I = DefaultType, class U, class V> void Gather(U& to, T* from, V& index, MaskReg& mask) { \
        HS_OUT(to, HS_RUN("Gather", T, T, from, int(sizeof(HS_ELEMENT(index))), U::REG_NUM, mask.handle, HS_IN(index))); } \
    template <class T = DefaultType, class U, class V> void GatherB(U& to, T* from, V& index, MaskReg& mask) { HS_OUT(to, HS_LIKE(to, "GatherB", from, mask.handle, HS_IN(index))); } \
    template <class T = DefaultType, class I = DefaultType, class U, class V> void Scatter(T* to, U& a, V& index, MaskReg& mask) { \
        HS_RUN("Scatter", T, T, to, int(sizeof(HS_ELEMENT(index))), mask.handle, HS_IN(index), HS_IN(a)); }
HS_INDEXED(Gather, GatherB, Scatter) HS_INDEXED(DataCopyGather, DataCopyGatherB, DataCopyScatter)

}  // namespace AscendC::Reg

namespace AscendC { namespace MicroAPI = Reg; }
