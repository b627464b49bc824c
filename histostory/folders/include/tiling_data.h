// Tiling structs that only the host declares. The vendor's build generates the kernel's copy of each.
//
// There a field is aligned to the size of its element. A nested struct, and the whole, are aligned to 8 B.
// A copy of a struct shares the original's bytes, as the vendor's does, and some operators fill theirs through one.

namespace optiling {

class TilingDef {
  public:
    struct Field {
        const char *type, *name;
        ptrdiff_t place;  // from this object, to a nested struct or to the pointer to the elements
        size_t size;      // of an element; 0 for a nested struct
        size_t count;     // 0 unless it is an array
    };
    const char* __hs_name;
    std::vector<Field> __hs_fields;

    explicit TilingDef(const char* name, void* buffer) : __hs_name(name), __hs_buffer(buffer) {}
    size_t GetDataSize() const { return __hs_bytes().size(); }
    void SaveToBuffer(void* buffer, size_t capacity) const {
        std::string bytes = __hs_bytes();
        if (bytes.size() <= capacity) memcpy(buffer, bytes.data(), bytes.size());
    }
    void SetDataPtr(void* buffer) { __hs_buffer = buffer; }
    const TilingDef& __hs_nested(const Field& field) const { return *(const TilingDef*)((const char*)this + field.place); }

  protected:
    void* __hs_buffer;  // if it is set, every change is written through to it

    std::vector<std::shared_ptr<void>> __hs_owned;

    template <class T> T* __hs_new(size_t count) {
        __hs_owned.emplace_back(calloc(count + 1, sizeof(T)), free);
        return (T*)__hs_owned.back().get();
    }
    bool __hs_add(const char* type, const char* name, const void* member, size_t size, size_t count) {
        __hs_fields.push_back({type, name, (const char*)member - (const char*)this, size, count});
        return true;
    }
    void __hs_changed() const {
        if (__hs_buffer) SaveToBuffer(__hs_buffer, SIZE_MAX);
    }
    std::string __hs_bytes() const {
        std::string bytes;
        auto align = [&](size_t unit) { bytes.resize((bytes.size() + unit - 1) / unit * unit); };
        for (const Field& each : __hs_fields) {
            align(each.size ? each.size : 8);
            if (each.size) bytes.append(*(const char* const*)((const char*)this + each.place), each.size * std::max<size_t>(each.count, 1));
            else bytes += __hs_nested(each).__hs_bytes();
        }
        align(8);
        return bytes;
    }
};

// By the name that each is registered under: the operator's, or that with `_KEY` after it.
inline std::map<std::string, TilingDef*>& __hs_structs() {
    static std::map<std::string, TilingDef*> all;
    return all;
}

}  // namespace optiling

#define BEGIN_TILING_DATA_DEF(Name) \
    class Name : public optiling::TilingDef { \
      public: \
        Name() : TilingDef(#Name, nullptr) {} \
        explicit Name(void* buffer) : TilingDef(#Name, buffer) {}
#define END_TILING_DATA_DEF }
#define TILING_DATA_FIELD_DEF(T, name) \
    T* name##_ = __hs_new<T>(1); \
    bool __hs_has_##name = __hs_add(#T, #name, &name##_, sizeof(T), 0); \
    void set_##name(T value) { *name##_ = value, __hs_changed(); } \
    T get_##name() const { return *name##_; }
#define TILING_DATA_FIELD_DEF_ARR(T, count, name) \
    T* name##_ = __hs_new<T>(count); \
    bool __hs_has_##name = __hs_add(#T, #name, &name##_, sizeof(T), count); \
    void set_##name(const T* values) { memmove(name##_, values, (count) * sizeof(T)), __hs_changed(); } \
    T* get_##name() { return name##_; }
#define TILING_DATA_FIELD_DEF_STRUCT(T, name) \
    T name; \
    bool __hs_has_##name = __hs_add(#T, #name, &name, 0, 0);
#define REGISTER_TILING_DATA_CLASS(name, T) static auto HS_UNIQUE = optiling::__hs_structs()[#name] = new T();
