// Templated tiling keys. A key packs the template's arguments in their order, from bit 0.

#define ASCENDC_TPL_1_BW 1
#define ASCENDC_TPL_2_BW 2
#define ASCENDC_TPL_4_BW 4
#define ASCENDC_TPL_8_BW 8
#define ASCENDC_TPL_UI_RANGE 0
#define ASCENDC_TPL_UI_LIST 1
#define ASCENDC_TPL_UI_MIX 2
#define ASCENDC_TPL_AIV_ONLY 0
#define ASCENDC_TPL_AIC_ONLY 1
#define ASCENDC_TPL_MIX_AIV_1_0 4
#define ASCENDC_TPL_MIX_AIC_1_0 5
#define ASCENDC_TPL_MIX_AIC_1_1 6
#define ASCENDC_TPL_MIX_AIC_1_2 7
#define ASCENDC_TPL_INPUT(number) (100000000 + (number))
#define ASCENDC_TPL_OUTPUT(number) (900000000 + (number))
constexpr uint64_t INVALID_TILING_KEY = ~0ull;

namespace __hs {

struct Number {  // any integer or enumerator
    uint64_t value;
    template <class T> Number(T given) : value(uint64_t(given)) {}
};

struct KeyField {
    const char *kind, *name;
    uint64_t bits;
    std::vector<uint64_t> values;  // of a UINT, whose field holds a position among them

    KeyField(const char* kind, const char* name, uint64_t bits) : kind(kind), name(name), bits(bits) {}
    // After the style comes a list; or a count of ranges, their ends, and any single values.
    KeyField(const char* name, uint64_t bits, std::vector<Number> given) : KeyField("UINT", name, bits) {
        bool is_list = given[0].value == ASCENDC_TPL_UI_LIST;
        size_t next = is_list ? 1 : 2;
        for (uint64_t ranges = is_list ? 0 : given[1].value; ranges && next + 1 < given.size(); ranges--, next += 2) {
            for (uint64_t value = given[next].value; value <= given[next + 1].value; value++) values.push_back(value);
        }
        for (; next < given.size(); next++) values.push_back(given[next].value);
    }
};

struct KeyLayout;
inline const KeyLayout* last_layout = nullptr;  // that has made a key, or else that was declared

struct KeyLayout {
    std::vector<KeyField> fields;
    KeyLayout(std::initializer_list<KeyField> given) : fields(given) { last_layout = this; }

    uint64_t key(std::vector<Number> arguments, const char* file, int line) const {
        last_layout = this;
        uint64_t key = 0, shift = 0;
        for (size_t i = 0; i < fields.size() && i < arguments.size(); shift += fields[i++].bits) {
            const auto& values = fields[i].values;
            uint64_t value = arguments[i].value, place = std::find(values.begin(), values.end(), value) - values.begin();
            if (!values.empty() && place == values.size()) {
                log_error(file, line, "%" PRIu64 " is none of the values that are declared for %s", value, fields[i].name);
                return INVALID_TILING_KEY;
            }
            key |= (values.empty() ? value : place) << shift;
        }
        return key;
    }
};

}  // namespace __hs

#define ASCENDC_TPL_UINT_DECL(name, bits, ...) __hs::KeyField(#name, bits, {__VA_ARGS__})
#define ASCENDC_TPL_BOOL_DECL(name, ...) __hs::KeyField("BOOL", #name, 1)
#define ASCENDC_TPL_DTYPE_DECL(name, ...) __hs::KeyField("DTYPE", #name, 8)
#define ASCENDC_TPL_DATATYPE_DECL(name, ...) __hs::KeyField("DATATYPE", #name, 8)
#define ASCENDC_TPL_FORMAT_DECL(name, ...) __hs::KeyField("FORMAT", #name, 8)
#define ASCENDC_TPL_KERNEL_TYPE_DECL(name, ...) __hs::KeyField("KERNEL_TYPE", #name, 8)
#define ASCENDC_TPL_ARGS_DECL(name, ...) static __hs::KeyLayout __hs_key_layout{__VA_ARGS__}
#define ASCENDC_TPL_SEL(...)
#define GET_TPL_TILING_KEY(...) __hs_key_layout.key({__VA_ARGS__}, __FILE__, __LINE__)
#define ASCENDC_TPL_SEL_PARAM(context, ...) (context)->SetTilingKey(GET_TPL_TILING_KEY(__VA_ARGS__))
