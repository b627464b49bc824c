// The C API's names for the register instructions, over those of registers.h.

#define HS_VECTOR_OF(T) using vector_##T = __hs_register<T>;
HS_VECTOR_OF(half) HS_VECTOR_OF(float) HS_VECTOR_OF(bfloat16_t) HS_VECTOR_OF(int8_t) HS_VECTOR_OF(uint8_t) HS_VECTOR_OF(int16_t) HS_VECTOR_OF(uint16_t)
HS_VECTOR_OF(int32_t) HS_VECTOR_OF(uint32_t) HS_VECTOR_OF(int64_t) HS_VECTOR_OF(uint64_t) HS_VECTOR_OF(hifloat8_t)
HS_VECTOR_OF(fp8_e4m3fn_t) HS_VECTOR_OF(fp8_e5m2_t) HS_VECTOR_OF(fp8_e8m0_t) HS_VECTOR_OF(fp4x2_e2m1_t) HS_VECTOR_OF(fp4x2_e1m2_t)
using vector_int4x2_t = __hs_register<int4b_t>;  // as the C API has its pointers
using vector_load_unalign = vector_align;
using vector_store_unalign = vector_align;
using addr_reg = vector_address;
using iter_reg = vector_address;
namespace __hs_reg = AscendC::Reg;

enum Pat { PAT_ALL, PAT_VL1, PAT_VL2, PAT_VL3, PAT_VL4, PAT_VL8, PAT_VL16, PAT_VL32, PAT_VL64, PAT_VL128, PAT_M3, PAT_M4, PAT_H, PAT_Q, PAT_ALLF = 15 };
// The high digit is the MemType that is waited for, and the low one that which waits.
enum MEM_TYPE {
    VV_ALL = 0x33, VST_VLD = 0x12, VLD_VST = 0x21, VST_VST = 0x11, VS_ALL = 0x3C, VST_LD = 0x18, VLD_ST = 0x24, VST_ST = 0x14,
    SV_ALL = 0xC3, ST_VLD = 0x42, LD_VST = 0x81, ST_VST = 0x41, SS_ALL = 0xCC, ST_LD = 0x48, LD_ST = 0x84, ST_ST = 0x44
};
enum Post { NORM_MODE, POST_UPDATE };
HS_FN void mem_bar(MEM_TYPE order) { HS_ON_MASKS("LocalMemBar", order / 16, order % 16); }
HS_FN void asc_mem_bar(MEM_TYPE order) { mem_bar(order); }
HS_FN void asc_clear_ar_spr() { __hs_reg::ClearSpr<AscendC::SpecialPurposeReg::AR>(); }

// The passes that a loop around the call has finished. Number 0 is the innermost.
HS_CORE("vector.loop_passes") uint32_t __hs_loop_passes(int outward) {}
template <class T, class... Steps> addr_reg __hs_address_register(Steps... steps) {
    uint32_t offset = 0;
    int outward = sizeof...(steps);
    ((offset += uint32_t(steps) * __hs_loop_passes(--outward)), ...);
    return {uint32_t(offset * sizeof(T))};
}
#define HS_C_WIDTH(bits) \
    HS_FN vector_bool pset_b##bits(Pat pattern) { return {HS_ON_MASKS("CreateMask", bits / 8, int(pattern))}; } \
    HS_FN vector_bool plt_b##bits(uint32_t& left, Post) { return __hs_reg::UpdateMask<uint##bits##_t>(left); } \
    HS_FN vector_bool asc_create_mask_b##bits(Pat pattern) { return pset_b##bits(pattern); } \
    HS_FN vector_bool asc_update_mask_b##bits(uint32_t& left) { return __hs_reg::UpdateMask<uint##bits##_t>(left); } \
    HS_FN vector_bool asc_get_mask_spr_b##bits() { return __hs_reg::MoveMask<uint##bits##_t>(); } \
    template <class... Steps> addr_reg asc_update_addr_reg_b##bits(Steps... steps) { return __hs_address_register<uint##bits##_t>(steps...); } \
    template <class... Steps> addr_reg asc_create_iter_reg_b##bits(Steps... steps) { return __hs_address_register<uint##bits##_t>(steps...); } \
    HS_C(intlv_b##bits, Interleave<uint##bits##_t>) HS_C(deintlv_b##bits, DeInterleave<uint##bits##_t>)

// Most take the same arguments as their twin. Unlike it they take operands by value, so those may be const.
#define HS_C(name, ...) template <class... A> void asc_##name(A&&... args) { using namespace __hs_reg; __hs_reg::__VA_ARGS__(const_cast<__remove_cvref(A)&>(args)...); }
HS_C_WIDTH(8) HS_C_WIDTH(16) HS_C_WIDTH(32)
HS_C(add, Add) HS_C(sub, Sub) HS_C(mul, Mul) HS_C(div, Div) HS_C(max, Max) HS_C(min, Min) HS_C(addc, AddC) HS_C(subc, SubC) HS_C(mull, Mull)
HS_C(abs, Abs) HS_C(neg, Neg) HS_C(relu, Relu) HS_C(prelu, Prelu) HS_C(leakyrelu, LeakyRelu) HS_C(exp, Exp) HS_C(ln, Ln) HS_C(sqrt, Sqrt)
HS_C(and, And) HS_C(or, Or) HS_C(xor, Xor) HS_C(not, Not) HS_C(select, Select) HS_C(shiftleft, ShiftLeft) HS_C(shiftright, ShiftRight)
HS_C(add_scalar, Adds) HS_C(mul_scalar, Muls) HS_C(max_scalar, Maxs) HS_C(min_scalar, Mins) HS_C(shiftleft_scalar, ShiftLefts) HS_C(shiftright_scalar, ShiftRights)
HS_C(axpy, Axpy) HS_C(madd, MulDstAdd) HS_C(abs_sub, AbsSub) HS_C(exp_sub, ExpSub) HS_C(exp_sub_v2, ExpSub<DefaultType, DefaultType, RegLayout::ONE>)
HS_C(muls, MulsCast) HS_C(muls_v2, MulsCast<DefaultType, DefaultType, float, RegLayout::ONE>)
HS_C(duplicate, Duplicate) HS_C(duplicate_scalar, Duplicate) HS_C(arange, Arange) HS_C(arange_descend, Arange<DefaultType, IndexOrder::DECREASE_ORDER>)
HS_C(reduce_sum, ReduceSum) HS_C(reduce_max, ReduceMax) HS_C(reduce_min, ReduceMin) HS_C(pair_reduce_sum, PairReduceSum)
HS_C(reduce_sum_datablock, ReduceSumWithDataBlock) HS_C(reduce_max_datablock, ReduceMaxWithDataBlock) HS_C(reduce_min_datablock, ReduceMinWithDataBlock)
HS_C(squeeze, Squeeze) HS_C(squeeze_v2, Squeeze<DefaultType, GatherMaskMode::STORE_REG>) HS_C(squeeze_with_status, Squeeze<DefaultType, GatherMaskMode::STORE_REG>)
HS_C(unsqueeze, Unsqueeze) HS_C(intlv, Interleave) HS_C(deintlv, DeInterleave) HS_C(copy, Move) HS_C(pack, Pack) HS_C(unpack_lower, UnPack)
HS_C(gather, Gather) HS_C(gather_datablock, GatherB) HS_C(load, Load) HS_C(store, Store)
HS_C(loadunalign_pre, LoadUnAlignPre) HS_C(loadunalign, LoadUnAlign) HS_C(loadunalign_postupdate, LoadUnAlign)
HS_C(storeunalign_post_postupdate, StoreUnAlignPost)
#define HS_C_COMPARISON(name, MODE) HS_C(name, Compare<DefaultType, AscendC::CMPMODE::MODE>) HS_C(name##_scalar, Compares<DefaultType, AscendC::CMPMODE::MODE>)
HS_C_COMPARISON(lt, LT) HS_C_COMPARISON(le, LE) HS_C_COMPARISON(gt, GT) HS_C_COMPARISON(ge, GE) HS_C_COMPARISON(eq, EQ) HS_C_COMPARISON(ne, NE)
#define HS_C_WHOLE(name, MODE) HS_C(name, Truncate<DefaultType, AscendC::RoundMode::MODE>)
HS_C_WHOLE(ceil, CAST_CEIL) HS_C_WHOLE(floor, CAST_FLOOR) HS_C_WHOLE(rint, CAST_RINT) HS_C_WHOLE(round, CAST_ROUND) HS_C_WHOLE(trunc, CAST_TRUNC)
#define HS_C_HISTOGRAM(name, TYPE, bins) HS_C(name##_histogram_bin##bins, Histograms<DefaultType, DefaultType, HistogramsBinType::BIN##bins, HistogramsType::TYPE>)
HS_C_HISTOGRAM(frequency, FREQUENCY, 0) HS_C_HISTOGRAM(frequency, FREQUENCY, 1) HS_C_HISTOGRAM(cumulative, ACCUMULATE, 0) HS_C_HISTOGRAM(cumulative, ACCUMULATE, 1)
#define HS_C_UPPER(name, twin) \
    HS_FN void name(vector_bool& to, vector_bool a) { __hs_reg::twin<__hs_reg::HighLowPart::HIGHEST>(to, a); } \
    template <class T, class U> void name(__hs_register<T>& to, __hs_register<U> a) { __hs_reg::twin<T, U, __hs_reg::HighLowPart::HIGHEST>(to, a); }
HS_C_UPPER(asc_pack_v2, Pack) HS_C_UPPER(asc_unpack_upper, UnPack)
template <class T, class Part> void asc_copy(vector_bool& to, __hs_register<T> bits, Part part) { to = {HS_LIKE(bits, "MaskFromBits", int(part), bits.handle)}; }
HS_ANY void asc_gather_datablock(__hs_register<T>& to, T* from, vector_uint32_t index) { asc_gather_datablock(to, from, index, pset_b8(PAT_ALL)); }
template <class T, class U, class V> void asc_scatter(T* to, U a, V index, vector_bool mask) { __hs_reg::Scatter(to, a, index, mask); }
// An older form, which has the register first.
template <class T, class I> void asc_scatter(__hs_register<T> a, T* to, __hs_register<I> index, vector_bool mask) { asc_scatter(to, a, index, mask); }
HS_ANY void asc_storeunalign(T* to, vector_align& state, __hs_register<T> a, uint32_t count) { __hs_reg::StoreUnAlign(to, a, state, count); }
template <class T, class... Offset> void asc_storeunalign_post(T* to, vector_align state, Offset...) { __hs_reg::StoreUnAlignPost(to, state); }
// These have the state before the value. With an address register, or with none, the pointer stays and may be any expression.
template <class Pointer, class U, class... Rest> void asc_storeunalign_postupdate(Pointer&& to, vector_align& state, U a, Rest&&... rest) {
    __hs_reg::StoreUnAlign(to, a, state, rest...);
}

// parts.py lists the conversions that the source names.
#define HS_C_CONVERSION(name, From, To, MODE, saturates, layout) \
    HS_FN void name(__hs_register<To>& to, __hs_register<From> a, vector_bool mask) { to = {HS_CAST(to, a, AscendC::RoundMode::MODE, saturates, layout)}; }
HS_CONVERSIONS

// An aligned access may have an offset in elements or in an address register, or may move its pointer on.
HS_ANY T* __hs_offset(T* pointer, int32_t elements = 0) { return pointer + elements; }
HS_ANY T* __hs_offset(T* pointer, addr_reg offset) { return HS_PLUS(pointer, offset.bytes); }
#define HS_C_DIST(Dist, number) __hs_reg::Dist(number * 16 + (number ? (sizeof(T) < 8 || number == 2 ? sizeof(T) : 4) : 0))
#define HS_C_LOAD(name, moving, dist) \
    template <class T, class... Offset> void name(__hs_register<T>& to, T* from, Offset... offset) { __hs_reg::LoadAlign<T, dist>(to, __hs_offset(from, offset...)); } \
    HS_ANY void moving(__hs_register<T>& to, T*& from, int32_t step) { name(to, from); from += step; }
#define HS_C_LOADS(suffix, number) HS_C_LOAD(asc_loadalign##suffix, asc_loadalign##suffix##_postupdate, HS_C_DIST(LoadDist, number))
HS_C_LOADS(, 0) HS_C_LOADS(_brc, 1) HS_C_LOADS(_brc_elem, 1) HS_C_LOADS(_upsample, 2) HS_C_LOADS(_downsample, 3) HS_C_LOADS(_unpack, 4) HS_C_LOADS(_unpack4, 5)
HS_C_LOADS(_brc_datablock, 6) HS_C_LOADS(_brc_elem2datablock, 7)
HS_C_LOAD(asc_loadalign_unpack_v2, asc_loadalign_unpack_postupdate_v2, HS_C_DIST(LoadDist, 5))
HS_C_LOAD(asc_loadalign_brc_v2, asc_loadalign_brc_postupdate_v2, HS_C_DIST(LoadDist, 6)) HS_C_LOAD(asc_loadalign_brc_v3, asc_loadalign_brc_postupdate_v3, HS_C_DIST(LoadDist, 7))
template <class T, class... Offset> void asc_loadalign_deintlv(__hs_register<T>& evens, __hs_register<T>& odds, T* from, Offset... offset) {
    __hs_reg::LoadAlign<T, __hs_reg::LoadDist(sizeof(T))>(evens, odds, __hs_offset(from, offset...));
}
HS_ANY void asc_loadalign_deintlv_postupdate(__hs_register<T>& evens, __hs_register<T>& odds, T*& from, int32_t step) { asc_loadalign_deintlv(evens, odds, from); from += step; }

#define HS_C_STORE(name, moving, dist) \
    HS_ANY void name(T* to, __hs_register<T> a, vector_bool mask) { __hs_reg::StoreAlign<T, dist>(to, a, mask); } \
    template <class T, class Offset> void name(T* to, __hs_register<T> a, Offset offset, vector_bool mask) { name(__hs_offset(to, offset), a, mask); } \
    HS_ANY void moving(T*& to, __hs_register<T> a, int32_t step, vector_bool mask) { name(to, a, mask); to += step; }
HS_C_STORE(asc_storealign, asc_storealign_postupdate, HS_C_DIST(StoreDist, 0)) HS_C_STORE(asc_storealign_pack, asc_storealign_pack_postupdate, HS_C_DIST(StoreDist, 2))
HS_C_STORE(asc_storealign_pack_v2, asc_storealign_pack_postupdate_v2, HS_C_DIST(StoreDist, 3))
HS_C_STORE(asc_storealign_pack_quarter, asc_storealign_pack_quarter_postupdate, HS_C_DIST(StoreDist, 3))
template <class T, class... Offset> void asc_storealign_1st(T* to, __hs_register<T> a, Offset... offset) {
    vector_bool ignored;
    __hs_reg::StoreAlign<T, __hs_reg::StoreDist(16 + sizeof(T))>(__hs_offset(to, offset...), a, ignored);
}
HS_ANY void asc_storealign_1st_postupdate(T*& to, __hs_register<T> a, int32_t step) { asc_storealign_1st(to, a); to += step; }
template <class T, class... Offset> void asc_storealign_intlv(T* to, __hs_register<T> evens, __hs_register<T> odds, Offset... offset) {
    vector_bool ignored;
    __hs_reg::StoreAlign<T, __hs_reg::StoreDist(64 + sizeof(T))>(__hs_offset(to, offset...), evens, odds, ignored);
}

// Eight blocks at a stride. The second stride is an offset in blocks, or moves the pointer on.
#define HS_C_BLOCKS(twin, post, ...) __hs_reg::twin<T, __hs_reg::DataCopyMode::DATA_BLOCK_COPY, __hs_reg::PostLiteral::post>(__VA_ARGS__, stride, step, mask)
template <class T, class S, class R> void asc_loadalign(__hs_register<T>& to, T* from, S stride, R step, vector_bool mask) { HS_C_BLOCKS(LoadAlign, POST_MODE_NORMAL, to, from); }
HS_ANY void asc_loadalign_postupdate(__hs_register<T>& to, T*& from, uint16_t stride, uint16_t step, vector_bool mask) { HS_C_BLOCKS(LoadAlign, POST_MODE_UPDATE, to, from); }
HS_ANY void asc_storealign(T* to, __hs_register<T> a, uint16_t stride, uint16_t step, vector_bool mask) { HS_C_BLOCKS(StoreAlign, POST_MODE_NORMAL, to, a); }
// The vendor takes this pointer by value, so the caller's own does not move.
HS_ANY void asc_storealign_postupdate(T* to, __hs_register<T> a, uint16_t stride, uint16_t step, vector_bool mask) { HS_C_BLOCKS(StoreAlign, POST_MODE_UPDATE, to, a); }

// For a mask, an offset is in bytes.
#define HS_C_MASK_LOAD(suffix, DIST) \
    template <class T, class... Offset> void asc_loadalign##suffix(vector_bool& to, T* from, Offset... offset) { \
        __hs_reg::LoadAlign<char, __hs_reg::MaskDist::DIST>(to, __hs_offset((char*)from, offset...)); } \
    HS_ANY void asc_loadalign##suffix##_postupdate(vector_bool& to, T*& from, int32_t bytes = 32) { asc_loadalign##suffix(to, from); from = HS_PLUS(from, bytes); }
HS_C_MASK_LOAD(, DIST_NORM) HS_C_MASK_LOAD(_upsample, DIST_US) HS_C_MASK_LOAD(_downsample, DIST_DS)
#define HS_C_MASK_STORE(suffix, DIST) \
    template <class T, class... Offset> void asc_storealign##suffix(T* to, vector_bool mask, Offset... offset) { \
        __hs_reg::StoreAlign<char, __hs_reg::MaskDist::DIST>(__hs_offset((char*)to, offset...), mask); } \
    HS_ANY void asc_storealign##suffix##_postupdate(T*& to, vector_bool mask, int32_t bytes) { asc_storealign##suffix(to, mask); to = HS_PLUS(to, bytes); }
HS_C_MASK_STORE(, DIST_NORM) HS_C_MASK_STORE(_pack, DIST_PACK)
