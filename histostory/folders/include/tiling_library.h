// The few functions of the toolkit's libraries that tiling code calls.

using errno_t = int;
constexpr errno_t EOK = 0;
inline errno_t memset_s(void* to, size_t room, int byte, size_t size) { return !to || size > room ? ERANGE : (memset(to, byte, size), EOK); }
inline errno_t memcpy_s(void* to, size_t room, const void* from, size_t size) { return !to || !from || size > room ? ERANGE : (memcpy(to, from, size), EOK); }
template <class... Values> int sprintf_s(char* to, size_t room, const char* format, Values... values) { return snprintf(to, room, format, values...); }
template <class... Values> int snprintf_s(char* to, size_t room, size_t, const char* format, Values... values) { return snprintf(to, room, format, values...); }

inline int vsnprintf_s(char* to, size_t room, size_t, const char* format, va_list values) { return vsnprintf(to, room, format, values); }

// tiling.py declares by this each other function that tells a library call's scratch.
#define HS_LACKING(name) namespace AscendC { template <class... Given> uint32_t name(const Given&...) { return __hs::say("lacking", {#name}), 0; } }

namespace AscendC {

using TensorShape = ge::Shape;
using TensorDataType = ge::DataType;
enum class SortType { RADIX_SORT, MERGE_SORT };
struct SortConfig {
    SortType type = SortType::RADIX_SORT;
    bool isDescend = false, hasSrcIndex = false, hasDstIndex = false;
};

// The scratch that the vendor's Sort needs. Our Sort needs none, but the tiling must leave the same room.
inline void GetSortMaxMinTmpSize(
    const ge::Shape& shape, ge::DataType values, ge::DataType indices, bool reuses, const SortConfig& config, uint32_t& most, uint32_t& least) {
    uint32_t count = shape.GetShapeSize(), value_bytes = ge::GetSizeByDataType(values), each = 7;
    bool makes_indices = config.hasDstIndex && !config.hasSrcIndex;
    if (value_bytes == 1) {
        each -= 2 * makes_indices;
    } else {
        each += 4 * makes_indices;
        if (!reuses) each += value_bytes + (config.hasSrcIndex ? ge::GetSizeByDataType(indices) : 0);
    }
    most = least = config.type == SortType::MERGE_SORT ? 8 * count : 512 + each * ((count + 31) / 32 * 32);
}

enum class ReducePattern { AR, RA };
inline void GetReduceSumMaxMinTmpSize(const ge::Shape&, ge::DataType, ReducePattern, bool, bool reuses, uint32_t& most, uint32_t& least) {
    most = least = 0;
    if (!reuses) __hs::say("lacking", {"GetReduceSumMaxMinTmpSize"});
}

inline void GetFmodTmpBufferFactorSize(uint32_t element_bytes, uint32_t& tensors, uint32_t& extra) {
    tensors = element_bytes == 4 ? 1 : 8;
    extra = 0;
}

}  // namespace AscendC

// The toolkit's headers leave these in the global scope, and operators use them without `std::`.
using std::map;
using std::string;
using std::vector;

// Tiling for older chips reads what their compiler reports, as JSON. For this chip that is empty.
namespace nlohmann {
struct json {
    enum class value_t { object };
    template <class Text> static json parse(const Text&) { return {}; }
    value_t type() const { return value_t::object; }
    bool empty() const { return true; }
    size_t size() const { return 0; }
    bool is_boolean() const { return false; }
    bool contains(const std::string&) const { return false; }
    size_t count(const std::string&) const { return 0; }
    template <class Key> json operator[](const Key&) const { return {}; }
    template <class Key> json at(const Key&) const { return {}; }
    json begin() const { return {}; }
    json value() const { return {}; }
    template <class T> T get() const { return {}; }
    template <class T> bool operator==(const T&) const { return false; }
    template <class T> operator T() const { return {}; }
};
}  // namespace nlohmann
