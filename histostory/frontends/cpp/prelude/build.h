// What the build of a production operator supplies: its macros, tiling data, and tensor lists.

#define __CCE_AICORE__ 310
#define __DAV_C310__ 1
#define __DAV_VEC__ 1
#define ASC_DEVKIT_MAJOR 9
#define ASCENDC_TPL_KERNEL
#define __BLOCK_LOCAL__
#define __tiling_data_ptr__ __gm__
#define K_MAX_SHAPE_DIM 8
#define likely(test) (test)
#define unlikely(test) (test)
// These check something only in the vendor's build for the CPU.
#define ASSERT(...)
#define ASCENDC_ASSERT(...)
#define ASCENDC_DEBUG_ASSERT(...)
#define KERNEL_LOG(...)
#define ascendc_assert(test, ...) assert(test)

// The vendor's headers leave these in the global scope, and operators use them without declaring them.
constexpr uint32_t TWO = 2, THREE = 3, FOUR = 4, FIVE = 5, SIX = 6, SEVEN = 7, EIGHT = 8, NINE = 9;
constexpr uint32_t TWELVE = 12, SIXTEEN = 16, THIRTY_TWO = 32;

// The numbers of the types. They are macros, so that `#if` can test them.
#define DT_FLOAT 0
#define DT_FLOAT16 1
#define DT_INT8 2
#define DT_INT32 3
#define DT_UINT8 4
#define DT_INT16 6
#define DT_UINT16 7
#define DT_UINT32 8
#define DT_INT64 9
#define DT_UINT64 10
#define DT_DOUBLE 11
#define DT_BOOL 12
#define DT_STRING 13
#define DT_COMPLEX64 16
#define DT_COMPLEX128 17
#define DT_QINT8 18
#define DT_QINT16 19
#define DT_QINT32 20
#define DT_QUINT8 21
#define DT_QUINT16 22
#define DT_BF16 27
#define DT_UNDEFINED 28
#define DT_INT4 29
#define DT_UINT1 30
#define DT_INT2 31
#define DT_UINT2 32
#define DT_COMPLEX32 33
#define DT_HIFLOAT8 34
#define DT_FLOAT8_E5M2 35
#define DT_FLOAT8_E4M3FN 36
#define DT_FLOAT8_E8M0 37
#define DT_FLOAT4_E2M1 40
#define DT_FLOAT4_E1M2 41
#define FORMAT_NCHW 0
#define FORMAT_NHWC 1
#define FORMAT_ND 2
#define FORMAT_NC1HWC0 3
#define FORMAT_FRACTAL_Z 4
#define FORMAT_CHWN 14
#define FORMAT_HWCN 16
#define FORMAT_NDHWC 27
#define FORMAT_FRACTAL_NZ 29
#define FORMAT_NCDHW 30
#define FORMAT_DHWCN 31
#define FORMAT_NDC1HWC0 32
#define FORMAT_FRACTAL_Z_3D 33
#define FORMAT_NCL 47
template <int number> struct TypeFromId;
#define HS_NUMBERED(number, T) template <> struct TypeFromId<number> { using type = T; };
HS_NUMBERED(DT_FLOAT, float) HS_NUMBERED(DT_FLOAT16, half) HS_NUMBERED(DT_BF16, bfloat16_t) HS_NUMBERED(DT_BOOL, bool)
HS_NUMBERED(DT_INT8, int8_t) HS_NUMBERED(DT_INT16, int16_t) HS_NUMBERED(DT_INT32, int32_t) HS_NUMBERED(DT_INT64, int64_t)
HS_NUMBERED(DT_UINT8, uint8_t) HS_NUMBERED(DT_UINT16, uint16_t) HS_NUMBERED(DT_UINT32, uint32_t) HS_NUMBERED(DT_UINT64, uint64_t)
HS_NUMBERED(DT_COMPLEX32, complex32) HS_NUMBERED(DT_COMPLEX64, complex64) HS_NUMBERED(DT_DOUBLE, double)
HS_NUMBERED(DT_FLOAT8_E5M2, float8_e5m2_t) HS_NUMBERED(DT_FLOAT8_E4M3FN, float8_e4m3_t)

// A kernel is compiled for one tiling key at a time.
#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))
#define TILING_KEY_LIST(...) __hs_is_listed<TILING_KEY_VAR, __VA_ARGS__>
template <uint64_t key, uint64_t... keys> constexpr bool __hs_is_listed = ((key == keys) || ...);
#define KERNEL_TASK_TYPE(key, kind)
#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)
#define ASCENDC_TPL_1_BW 1
#define ASCENDC_TPL_2_BW 2
#define ASCENDC_TPL_4_BW 4
#define ASCENDC_TPL_8_BW 8
#define ASCENDC_TPL_AIV_ONLY 0
#define ASCENDC_TPL_MIX_AIV_1_0 4

// Each registration declares an overload, and the best one says which struct GET_TILING_DATA reads.
// source.py takes the quotes off `__hs_unquote(key, "test")`.
// Without the attribute, what is declared in an `extern "C"` kernel could not be overloaded.
#define HS_REGISTERED __attribute__((overloadable))
template <bool applies, int> struct __hs_when {};
template <int number> struct __hs_when<true, number> { __hs_when(int); };
#define REGISTER_TILING_DEFAULT(...) HS_REGISTERED __VA_ARGS__ __hs_tiling(__hs_when<true, __COUNTER__>, long)
#define REGISTER_TILING_FOR_TILINGKEY(test, ...) HS_REGISTERED __VA_ARGS__ __hs_tiling(__hs_when<(__hs_unquote(TILING_KEY_VAR, test)), __COUNTER__>, int)
#define REGISTER_NONE_TILING
template <bool never = false> struct __hs_selected_tiling {
    static_assert(never, "GET_TILING_DATA of a struct that ASCENDC_TPL_TILING_STRUCT_SEL picks is not supported: use GET_TILING_DATA_WITH_STRUCT");
};
// The same pointer. It tells a launch how to lay out a dict that is given for it.
HS_ANY HS("tiling") T* __hs_tiling_at(T* tiling) {}
#define GET_TILING_DATA_WITH_STRUCT(type, name, pointer) type name = *__hs_tiling_at((type*)(pointer))
#define GET_TILING_DATA(name, pointer) GET_TILING_DATA_WITH_STRUCT(decltype(__hs_tiling(0, 0)), name, pointer)
#define GET_TILING_DATA_MEMBER(type, member, name, pointer) GET_TILING_DATA_WITH_STRUCT(type, __hs_all_##name, pointer); auto& name = __hs_all_##name.member
#define GET_TILING_DATA_PTR_WITH_STRUCT(type, name, pointer) type* name = __hs_tiling_at((type*)(pointer))
#define COPY_TILING_WITH_STRUCT(type, from, name) type __hs_copy_##name = *(const type*)(from); const type* name = &__hs_copy_##name
#define COPY_TILING_WITH_ARRAY(type, count, from, name) \
    auto __hs_copy_##name = *(const std::array<type, count>*)(from); \
    const type (*name)[count] = &__hs_copy_##name.each

namespace AscendC {

// The kernel's argument already points beyond the system's part of the workspace.
HS_FN uint8_t* GetUserWorkspace(uint8_t* workspace) { return workspace; }
HS_FN void SetSysWorkspace(uint8_t*) {}
HS_FN void SetSysWorkSpace(uint8_t*) {}

// A tensor list is 64-bit words. The first is the byte offset of a table of the tensors' addresses.
// Then each tensor has a word with its rank, and its dimensions. The first's upper half is the count.
HS_ANY struct TensorDesc {
    uint64_t* shape = nullptr;
    uint64_t rank = 0, index = 0;
    T* data = nullptr;

    void SetShapeAddr(uint64_t* given) { shape = given; }
    uint64_t GetDim() const { return rank; }
    uint64_t GetIndex() const { return index; }
    uint64_t GetShape(uint32_t axis) const { return shape[axis]; }
    T* GetDataPtr() const { return data; }
    GlobalTensor<T> GetDataObj() const { return {data}; }
};
struct ListTensorDesc {
    uint64_t* words = nullptr;

    ListTensorDesc() {}
    ListTensorDesc(void* list, uint32_t = 0, uint32_t = 0) : words((uint64_t*)list) {}
    void Init(void* list, uint32_t = 0, uint32_t = 0) { words = (uint64_t*)list; }
    uint32_t GetSize() const { return words[1] >> 32; }
    HS_ANY T* GetDataPtr(uint32_t index) const { return (T*)words[words[0] / sizeof(uint64_t) + index]; }
    // As the vendor's does, it takes all the tensors to have the rank of the first.
    HS_ANY void GetDesc(TensorDesc<T>& to, uint32_t index) const {
        to.rank = uint32_t(words[1]), to.index = index, to.data = GetDataPtr<T>(index);
        for (uint64_t axis = 0; axis < to.rank; axis++) to.shape[axis] = words[2 + index * (1 + to.rank) + axis];
    }
};

}  // namespace AscendC
