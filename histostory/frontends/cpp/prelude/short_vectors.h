// The vector types and dim3, which host code has too.

// On Ascend three fields take the room of four, and every vector is aligned to its size.
#ifdef HS_CUDA
#define HS_ALIGN3(T) alignas(T)
#define HS_ALIGN4(T) alignas(sizeof(T) == 8 ? 16 : 4 * sizeof(T))
#else
#define HS_ALIGN3(T) alignas(4 * sizeof(T))
#define HS_ALIGN4 HS_ALIGN3
#endif
#define HS_VECTORS(name, T) \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
    struct HS_ALIGN3(T) name##3 { T x, y, z; }; \
    struct HS_ALIGN4(T) name##4 { T x, y, z, w; }; \
    HS_FN constexpr name##2 make_##name##2(T x, T y) { return {x, y}; } \
    HS_FN constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    HS_FN constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
HS_VECTORS(char, signed char) HS_VECTORS(uchar, unsigned char)
HS_VECTORS(short, short) HS_VECTORS(ushort, unsigned short)
HS_VECTORS(int, int) HS_VECTORS(uint, unsigned) HS_VECTORS(float, float)
HS_VECTORS(long, long) HS_VECTORS(ulong, unsigned long)
HS_VECTORS(longlong, long long) HS_VECTORS(ulonglong, unsigned long long)
struct alignas(16) double2 { double x, y; };

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    // As a template it is no rival of the copy in `dim3({x, y})`.
    template <class T, class = std::enable_if_t<__is_same(T, uint3)>> constexpr dim3(T v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
namespace cce { using ::dim3; }
