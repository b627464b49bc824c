// What the vector unit's two forms share. core/vector/table.py has the instructions.
//
// These run a row of that table. The two null pointers carry the types of the result and of the operands.
template <class To, class From, class... A> HS("vector:tensor") void __hs_on_tensors(const char* row, const To*, const From*, A... args) {}
template <class To, class From, class... A> HS("vector:tensor") int __hs_counted_on_tensors(const char* row, const To*, const From*, A... args) {}
#define HS_TYPES(To, From) (const To*)nullptr, (const From*)nullptr

HS_CORE("vector.set_mask") void asc_set_vector_mask(uint64_t high, uint64_t low) {}
HS_CORE("vector.set_mask_length") void __hs_set_mask_length(uint32_t length) {}
HS_CORE("vector.set_counting") void __hs_set_counting(bool is_counting) {}
HS_CORE("vector.set_control") void __hs_set_control(int first, int last, uint64_t value) {}
HS_CORE("vector.get_control") uint64_t __hs_get_control(int first, int last) {}
HS_CORE("vector.get_address") int64_t asc_get_ar_spr() {}
HS_CORE("vector.clear_address") void __hs_clear_address() {}
HS_FN int64_t get_ctrl() { return __hs_get_control(0, 63); }
HS_FN void set_ctrl(uint64_t value) { __hs_set_control(0, 63, value); }
HS_FN int64_t asc_get_ctrl() { return get_ctrl(); }
HS_FN void asc_set_ctrl(uint64_t value) { set_ctrl(value); }

// Formats that only Cast can read and write. Each is a byte.
struct int4x2_t { uint8_t bits; };

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class ReduceType { SUM, MAX, MIN };
enum class SpecialPurposeReg { AR };

// Of an algorithm, all that matters here is whether it flushes subnormal numbers to zero.
enum class __hs_algorithm {
    INTRINSIC, DIFF_COMPENSATION, PRECISION_1ULP_FTZ_TRUE, PRECISION_0ULP_FTZ_TRUE, FAST_INVERSE, PRECISION_1ULP_FTZ_FALSE, PRECISION_0ULP_FTZ_FALSE
};
constexpr bool __hs_keeps_subnormals(__hs_algorithm algorithm) { return algorithm >= __hs_algorithm::FAST_INVERSE; }
#define HS_ALGORITHM(Name, NAME) \
    using Name##Algo = __hs_algorithm; \
    struct Name##Config { Name##Algo algo = Name##Algo::INTRINSIC; }; \
    constexpr Name##Config DEFAULT_##NAME##_CONFIG;
HS_ALGORITHM(Exp, EXP) HS_ALGORITHM(Ln, LN) HS_ALGORITHM(Log, Log) HS_ALGORITHM(Log2, Log2) HS_ALGORITHM(Log10, Log10)
HS_ALGORITHM(Reciprocal, RECIPROCAL) HS_ALGORITHM(Div, DIV) HS_ALGORITHM(Sqrt, SQRT) HS_ALGORITHM(Rsqrt, RSQRT)

template <auto function, class... T> void VF_CALL(T... args) { asc_vf_call<function>(args...); }
template <int8_t first, int8_t last> void SetCtrlSpr(int64_t value) { __hs_set_control(first, last, value); }
template <int8_t first, int8_t last> int64_t GetCtrlSpr() { return __hs_get_control(first, last); }
template <int8_t first, int8_t last> void ResetCtrlSpr() { __hs_set_control(first, last, 1UL << 60 >> first); }
struct AscendCUtils {
    static void SetOverflow(uint64_t mode) { SetCtrlSpr<48, 48>(mode == 1); }
};
template <SpecialPurposeReg> int64_t GetSpr() { return asc_get_ar_spr(); }
template <SpecialPurposeReg> void ClearSpr() { __hs_clear_address(); }

enum class MaskMode : uint8_t { NORMAL, COUNTER };
constexpr uint64_t MASK_PLACEHOLDER = 0, FULL_MASK = ~0UL;
constexpr uint64_t MASK_PLACEHOLDER_LIST[2] = {};
HS_FN void SetMaskCount() { __hs_set_counting(true); }
HS_FN void SetMaskNorm() { __hs_set_counting(false); }
HS_FN void ResetMask() { asc_set_vector_mask(FULL_MASK, FULL_MASK); }
template <class T, MaskMode = MaskMode::NORMAL> void SetVectorMask(uint64_t high, uint64_t low) { asc_set_vector_mask(high, low); }
template <class T, MaskMode mode = MaskMode::NORMAL> void SetVectorMask(int32_t length) {
    mode == MaskMode::COUNTER ? asc_set_vector_mask(0, length) : __hs_set_mask_length(length);
}

}  // namespace AscendC
