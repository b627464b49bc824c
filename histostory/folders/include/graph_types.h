// Element types, formats and statuses, with the numbers that the vendor gives them.

#define HS_TYPES(X) /* name, number, bits */ \
    X(DT_FLOAT, 0, 32) X(DT_FLOAT16, 1, 16) X(DT_INT8, 2, 8) X(DT_INT32, 3, 32) X(DT_UINT8, 4, 8) \
    X(DT_INT16, 6, 16) X(DT_UINT16, 7, 16) X(DT_UINT32, 8, 32) X(DT_INT64, 9, 64) X(DT_UINT64, 10, 64) \
    X(DT_DOUBLE, 11, 64) X(DT_BOOL, 12, 8) X(DT_STRING, 13, 0) X(DT_DUAL_SUB_INT8, 14, 8) X(DT_DUAL_SUB_UINT8, 15, 8) \
    X(DT_COMPLEX64, 16, 64) X(DT_COMPLEX128, 17, 128) X(DT_QINT8, 18, 8) X(DT_QINT16, 19, 16) X(DT_QINT32, 20, 32) \
    X(DT_QUINT8, 21, 8) X(DT_QUINT16, 22, 16) X(DT_RESOURCE, 23, 64) X(DT_STRING_REF, 24, 0) X(DT_DUAL, 25, 40) \
    X(DT_VARIANT, 26, 64) X(DT_BF16, 27, 16) X(DT_UNDEFINED, 28, 0) X(DT_INT4, 29, 4) X(DT_UINT1, 30, 1) \
    X(DT_INT2, 31, 2) X(DT_UINT2, 32, 2) X(DT_COMPLEX32, 33, 32) X(DT_HIFLOAT8, 34, 8) X(DT_FLOAT8_E5M2, 35, 8) \
    X(DT_FLOAT8_E4M3FN, 36, 8) X(DT_FLOAT8_E8M0, 37, 8) X(DT_FLOAT6_E3M2, 38, 6) X(DT_FLOAT6_E2M3, 39, 6) \
    X(DT_FLOAT4_E2M1, 40, 4) X(DT_FLOAT4_E1M2, 41, 4) X(DT_HIFLOAT4, 42, 4) X(DT_MAX, 43, 0)
#define HS_FORMATS(X) \
    X(NCHW, 0) X(NHWC, 1) X(ND, 2) X(NC1HWC0, 3) X(FRACTAL_Z, 4) X(NC1HWC0_C04, 12) X(FRACTAL_Z_C04, 13) X(CHWN, 14) \
    X(HWCN, 16) X(C1HWNCoC0, 25) X(MD, 26) X(NDHWC, 27) X(FRACTAL_ZZ, 28) X(FRACTAL_NZ, 29) X(NCDHW, 30) X(DHWCN, 31) \
    X(NDC1HWC0, 32) X(FRACTAL_Z_3D, 33) X(CN, 34) X(NC, 35) X(DHWNC, 36) X(RESERVED, 40) X(ALL, 41) X(NULL, 42) X(NCL, 47) \
    X(C1HWC0, 49) X(FRACTAL_NZ_C0_16, 50) X(FRACTAL_NZ_C0_32, 51) X(FRACTAL_NZ_C0_2, 52) X(FRACTAL_NZ_C0_4, 53) \
    X(FRACTAL_NZ_C0_8, 54) X(END, 55) X(MAX, 255)

#define HS_C_TYPE(name, number, bits) C_##name = number,
#define HS_TYPE(name, number, bits) name = number,
#define HS_TYPE_ROW(name, number, bits) {number, #name, bits},
#define HS_C_FORMAT(name, number) C_FORMAT_##name = number,
#define HS_FORMAT(name, number) FORMAT_##name = number,
#define HS_FORMAT_ROW(name, number) {number, #name, 0},

enum C_DataType { HS_TYPES(HS_C_TYPE) };
enum C_Format { HS_FORMATS(HS_C_FORMAT) };

namespace __hs {
struct Named {
    int number;
    const char* name;
    int bits;
};
inline constexpr Named TYPES[] = {HS_TYPES(HS_TYPE_ROW)}, FORMATS[] = {HS_FORMATS(HS_FORMAT_ROW)};

template <size_t N> Named numbered(const Named (&table)[N], int number) {
    for (const Named& each : table) {
        if (each.number == number) return each;
    }
    return {number, "UNDEFINED", 0};
}
}  // namespace __hs

namespace ge {

enum DataType { HS_TYPES(HS_TYPE) };
enum Format { HS_FORMATS(HS_FORMAT) };
using char_t = char;
using float32_t = float;
using float64_t = double;
using graphStatus = uint32_t;
using Status = uint32_t;
constexpr graphStatus GRAPH_SUCCESS = 0, SUCCESS = 0, GRAPH_FAILED = 0xFFFFFFFF, FAILED = GRAPH_FAILED;
constexpr graphStatus GRAPH_PARAM_INVALID = 50331649, PARAM_INVALID = 1343225857;
constexpr int64_t UNKNOWN_DIM = -1, UNKNOWN_DIM_NUM = -2;
constexpr int32_t kDataTypeSizeBitOffset = 1000;  // added to the bits of a type that is below a byte

inline int GetSizeByDataType(DataType type) {
    int bits = __hs::numbered(__hs::TYPES, type).bits;
    return bits == 0 ? -1 : bits < 8 ? kDataTypeSizeBitOffset + bits : bits / 8;
}
inline int64_t GetSizeInBytes(int64_t count, DataType type) { return (count * __hs::numbered(__hs::TYPES, type).bits + 7) / 8; }
inline int32_t GetPrimaryFormat(int32_t format) { return format & 0xFF; }
inline int32_t GetSubFormat(int32_t format) { return format >> 8 & 0xFFFF; }
inline const char* GetFormatName(Format format) { return __hs::numbered(__hs::FORMATS, GetPrimaryFormat(format)).name; }

struct AscendString {
    std::string text;
    AscendString(const char* given = "") : text(given ? given : "") {}
    const char* GetString() const { return text.c_str(); }
    size_t GetLength() const { return text.size(); }
    bool operator==(const AscendString& other) const { return text == other.text; }
    bool operator!=(const AscendString& other) const { return text != other.text; }
    bool operator<(const AscendString& other) const { return text < other.text; }
};

struct TypeUtils {
    static std::string DataTypeToSerialString(DataType type) { return __hs::numbered(__hs::TYPES, type).name; }
    static std::string FormatToSerialString(Format format) { return GetFormatName(format); }
    static AscendString DataTypeToAscendString(DataType type) { return DataTypeToSerialString(type).c_str(); }
    static AscendString FormatToAscendString(Format format) { return GetFormatName(format); }
    static bool GetDataTypeLength(DataType type, uint32_t& bytes) {
        bytes = (__hs::numbered(__hs::TYPES, type).bits + 7) / 8;
        return bytes > 0;
    }
};

struct Shape {
    std::vector<int64_t> dims;
    Shape() = default;
    explicit Shape(const std::vector<int64_t>& given) : dims(given) {}
    size_t GetDimNum() const { return dims.size(); }
    int64_t GetDim(size_t axis) const { return axis < dims.size() ? dims[axis] : 0; }
    std::vector<int64_t> GetDims() const { return dims; }
    int64_t GetShapeSize() const { return std::accumulate(dims.begin(), dims.end(), int64_t(!dims.empty()), std::multiplies<>()); }
};

// Code that checks whether a graph's node is supported is never run, and has only to compile.
struct TensorDesc {
    DataType GetDataType() const { return DT_UNDEFINED; }
    Format GetFormat() const { return FORMAT_ND; }
    Shape GetShape() const { return {}; }
};
struct Operator {
    template <class IndexOrName> TensorDesc GetInputDesc(IndexOrName) const { return {}; }
    template <class IndexOrName> TensorDesc GetOutputDesc(IndexOrName) const { return {}; }
    TensorDesc GetInputDescByName(const char*) const { return {}; }
    template <class T> graphStatus GetAttr(const char*, T&) const { return GRAPH_FAILED; }
};

}  // namespace ge
