// An operator's definition: its inputs, outputs and attributes, and its configuration for each chip.

// A setting that makes no difference to a simulated launch.
#define HS_IGNORED(Class, Name) template <class... Given> Class& Name(Given...) { return *this; }

namespace ops {

enum Option { IGNORE, OPTIONAL, REQUIRED, DYNAMIC, VIRTUAL };
enum class FollowType { ALL, DTYPE, FORMAT, SHAPE };
enum class DependScope { ALL, TILING };
enum class ScalarType { UINT64, INT64, UINT32, INT32, UINT16, INT16, UINT8, INT8, FLOAT32, FLOAT16 };

struct ScalarVar {
    double value;
    template <class T> ScalarVar(ScalarType, T given) : value(given) {}
};

struct OpParamDef {
    std::string name, initial;  // what the framework fills an output with, if anything
    Option option = REQUIRED;
    std::vector<ge::DataType> types;
    bool shape_is_computed = false;

    OpParamDef& ParamType(Option given) { return option = given, *this; }
    OpParamDef& DataType(std::vector<ge::DataType> given) { return types = given, *this; }
    OpParamDef& DataTypeList(std::vector<ge::DataType> given) { return DataType(given); }
    OpParamDef& DataTypeForBinQuery(std::vector<ge::DataType>) { return *this; }
    OpParamDef& Format(std::vector<ge::Format>) { return *this; }
    OpParamDef& FormatList(std::vector<ge::Format>) { return *this; }
    OpParamDef& UnknownShapeFormat(std::vector<ge::Format>) { return *this; }
    OpParamDef& InitValue(uint64_t value) { return initial = __hs::text_of(value), *this; }
    OpParamDef& InitValue(const ScalarVar& given) { return initial = __hs::text_of(given.value), *this; }
    OpParamDef& OutputShapeDependOnCompute() { return shape_is_computed = true, *this; }
    HS_IGNORED(OpParamDef, AutoContiguous) HS_IGNORED(OpParamDef, IgnoreContiguous) HS_IGNORED(OpParamDef, ValueDepend)
    HS_IGNORED(OpParamDef, Scalar) HS_IGNORED(OpParamDef, ScalarList) HS_IGNORED(OpParamDef, To)
    HS_IGNORED(OpParamDef, Follow) HS_IGNORED(OpParamDef, Version) HS_IGNORED(OpParamDef, Comment)
};

struct OpAttrDef {
    std::string name, kind;
    Option option = REQUIRED;
    bool has_default = false;
    std::vector<std::string> usual;

    template <class T> OpAttrDef& set(const char* given, const std::vector<T>& values) {
        kind = given, has_default = true;
        usual.clear();
        for (const T& each : values) usual.push_back(__hs::text_of(each));
        return *this;
    }
#define HS_ATTRIBUTE(Kind, T) \
    OpAttrDef& Kind() { return kind = #Kind, *this; } \
    OpAttrDef& Kind(T value) { return set<T>(#Kind, {value}); } \
    OpAttrDef& List##Kind() { return kind = "List" #Kind, *this; } \
    OpAttrDef& List##Kind(std::vector<T> values) { return set("List" #Kind, values); }
    HS_ATTRIBUTE(Int, int64_t) HS_ATTRIBUTE(Float, float) HS_ATTRIBUTE(Bool, bool) HS_ATTRIBUTE(String, const char*)
    OpAttrDef& ListListInt(std::vector<std::vector<int64_t>> = {}) { return kind = "ListListInt", *this; }
    OpAttrDef& AttrType(Option given) { return option = given, *this; }
    HS_IGNORED(OpAttrDef, Version) HS_IGNORED(OpAttrDef, Comment)
};

// The one with this name, which is added if there is none yet.
template <class T> T& __hs_named(std::list<T>& all, const std::string& name) {
    for (T& each : all) {
        if (each.name == name) return each;
    }
    all.emplace_back().name = name;
    return all.back();
}

struct Parameters {
    std::list<OpParamDef> inputs, outputs;
    OpParamDef& Input(const char* name) { return __hs_named(inputs, name); }
    OpParamDef& Output(const char* name) { return __hs_named(outputs, name); }
};

struct OpAICoreConfig : Parameters {
    std::map<std::string, std::string> settings;
    OpAICoreConfig(const char* = "") {}
    OpAICoreConfig& ExtendCfgInfo(const char* key, const char* value) { return settings[key] = value, *this; }
    HS_IGNORED(OpAICoreConfig, DynamicCompileStaticFlag) HS_IGNORED(OpAICoreConfig, DynamicFormatFlag)
    HS_IGNORED(OpAICoreConfig, DynamicRankSupportFlag) HS_IGNORED(OpAICoreConfig, DynamicShapeSupportFlag)
    HS_IGNORED(OpAICoreConfig, NeedCheckSupportFlag) HS_IGNORED(OpAICoreConfig, PrecisionReduceFlag)
};

struct OpAICoreDef {
    std::map<std::string, OpAICoreConfig> configs;
    ge::graphStatus (*tiling)(gert::TilingContext*) = nullptr;
    OpAICoreDef& AddConfig(const char* chip, const OpAICoreConfig& config = {}) { return configs[chip] = config, *this; }
    OpAICoreDef& SetTiling(ge::graphStatus (*function)(gert::TilingContext*)) { return tiling = function, *this; }
    HS_IGNORED(OpAICoreDef, SetCheckSupport) HS_IGNORED(OpAICoreDef, SetOpSelectFormat)
    const void* GetCheckSupport() const { return nullptr; }
};

struct OpDef : Parameters {
    std::string name;
    std::list<OpAttrDef> attributes;
    OpAICoreDef core;
    explicit OpDef(const char* given) : name(given) {}
    OpAttrDef& Attr(const char* name) { return __hs_named(attributes, name); }
    OpAICoreDef& AICore() { return core; }
    HS_IGNORED(OpDef, SetInferShape) HS_IGNORED(OpDef, SetInferDataType) HS_IGNORED(OpDef, FormatMatchMode)
    HS_IGNORED(OpDef, EnableFallBack) HS_IGNORED(OpDef, Comment)
};

inline OpDef* __hs_definition = nullptr;

}  // namespace ops

#define FUNC_CHECK_SUPPORTED "check_supported"
namespace optiling {
template <class... Given> void OpCheckFuncHelper(Given...) {}
}

#define OP_ADD(name, ...) static auto HS_UNIQUE = ops::__hs_definition = new name(#name)
