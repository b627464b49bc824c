// What a tiling function is given: the tensors and attributes of one case. And how it is registered.

namespace gert {

struct Shape {
    static constexpr size_t kMaxDimNum = 25;
    static constexpr int64_t kInvalidDimValue = INT64_MIN;
    size_t rank = 0;
    int64_t dims[kMaxDimNum] = {};

    Shape() = default;
    Shape(const std::initializer_list<int64_t>& given) { for (int64_t each : given) AppendDim(each); }
    size_t GetDimNum() const { return rank; }
    void SetDimNum(size_t count) { rank = count; }
    int64_t GetDim(size_t axis) const { return axis < kMaxDimNum ? dims[axis] : kInvalidDimValue; }
    void SetDim(size_t axis, int64_t size) {
        if (axis < kMaxDimNum) dims[axis] = size, rank = std::max(rank, axis + 1);
    }
    Shape& AppendDim(int64_t size) { return SetDim(rank, size), *this; }
    bool IsScalar() const { return rank == 0; }
    void SetScalar() { rank = 0; }
    int64_t GetShapeSize() const { return std::accumulate(dims, dims + rank, int64_t(1), std::multiplies<>()); }
    const int64_t& operator[](size_t axis) const { return dims[axis]; }
    int64_t& operator[](size_t axis) { return dims[axis]; }
    bool operator==(const Shape& other) const { return std::equal(dims, dims + rank, other.dims, other.dims + other.rank); }
    bool operator!=(const Shape& other) const { return !(*this == other); }
};

struct Stride : Shape {
    using Shape::Shape;
    int64_t GetStride(size_t axis) const { return GetDim(axis); }
    void SetStride(size_t axis, int64_t step) { SetDim(axis, step); }
    void AppendStride(int64_t step) { AppendDim(step); }
};

struct StorageShape {
    Shape origin, storage;
    const Shape& GetOriginShape() const { return origin; }
    const Shape& GetStorageShape() const { return storage; }
    const Shape& GetShape() const { return origin; }
    bool operator==(const StorageShape& other) const { return origin == other.origin && storage == other.storage; }
    bool operator!=(const StorageShape& other) const { return !(*this == other); }
    Shape& MutableOriginShape() { return origin; }
    Shape& MutableStorageShape() { return storage; }
};

struct StorageFormat {
    ge::Format origin = ge::FORMAT_ND, storage = ge::FORMAT_ND;
    ge::Format GetOriginFormat() const { return origin; }
    ge::Format GetStorageFormat() const { return storage; }
};

struct CompileTimeTensorDesc {
    ge::DataType type = ge::DT_UNDEFINED;
    StorageFormat format;
    ge::DataType GetDataType() const { return type; }
    const StorageFormat& GetFormat() const { return format; }
    ge::Format GetOriginFormat() const { return format.origin; }
    ge::Format GetStorageFormat() const { return format.storage; }
};

struct Tensor : CompileTimeTensorDesc {
    StorageShape shape;
    Stride stride;
    int64_t number = -1;  // among the inputs
    mutable std::vector<char> data;

    const StorageShape& GetShape() const { return shape; }
    const Shape& GetOriginShape() const { return shape.origin; }
    const Shape& GetStorageShape() const { return shape.storage; }
    int64_t GetShapeSize() const { return shape.storage.GetShapeSize(); }
    size_t GetSize() const { return ge::GetSizeInBytes(GetShapeSize(), type); }
    template <class T> const T* GetData() const { return (const T*)GetAddr(); }
    const void* GetAddr() const {  // the values are fetched when they are first needed
        if (data.empty()) data.resize(GetSize() + 8), __hs::call("values", number, data.data());
        return data.data();
    }
};

struct ContinuousVector {
    size_t count = 0;
    std::vector<char> bytes;
    size_t GetSize() const { return count; }
    size_t GetCapacity() const { return count; }
    const void* GetData() const { return bytes.data(); }
};
template <class T> struct TypedContinuousVector : ContinuousVector {
    const T* GetData() const { return (const T*)bytes.data(); }
};
struct ContinuousVectorVector {
    std::vector<ContinuousVector> rows;
    size_t GetSize() const { return rows.size(); }
    const ContinuousVector* Get(size_t row) const { return &rows[row]; }
};

struct RuntimeAttrs {
    std::vector<const void*> values;  // in the definition's order; null where a case gives none
    size_t GetAttrNum() const { return values.size(); }
    template <class T> const T* GetAttrPointer(size_t i) const {
        if (i < values.size()) return (const T*)values[i];
        __hs::say("no_attribute", {std::to_string(i)});
        return nullptr;
    }
    const int64_t* GetInt(size_t i) const { return GetAttrPointer<int64_t>(i); }
    const float* GetFloat(size_t i) const { return GetAttrPointer<float>(i); }
    const bool* GetBool(size_t i) const { return GetAttrPointer<bool>(i); }
    const char* GetStr(size_t i) const { return GetAttrPointer<char>(i); }
    auto GetListInt(size_t i) const { return GetAttrPointer<TypedContinuousVector<int64_t>>(i); }
    auto GetListFloat(size_t i) const { return GetAttrPointer<TypedContinuousVector<float>>(i); }
    auto GetListListInt(size_t i) const { return GetAttrPointer<ContinuousVectorVector>(i); }
};

// The tensors of one parameter: none if it is absent, and any number for a list.
struct AnchorInstanceInfo {
    size_t first, count;
    size_t GetInstanceStart() const { return first; }
    size_t GetInstanceNum() const { return count; }
};

// The inputs, or the outputs.
struct Side {
    std::vector<Tensor> tensors;
    std::vector<AnchorInstanceInfo> parameters;
    const Tensor* tensor(size_t i) const { return i < tensors.size() ? &tensors[i] : nullptr; }
    const AnchorInstanceInfo* parameter(size_t i) const { return i < parameters.size() ? &parameters[i] : nullptr; }
    const Tensor* tensor(size_t i, size_t k) const {
        return parameter(i) && k < parameters[i].count ? tensor(parameters[i].first + k) : nullptr;
    }
};

struct ComputeNodeInfo {
    std::string name;
    Side inputs, outputs;
    RuntimeAttrs attributes;
    const char* GetNodeName() const { return name.c_str(); }
    const char* GetNodeType() const { return name.c_str(); }
    size_t GetInputsNum() const { return inputs.tensors.size(); }
    size_t GetOutputsNum() const { return outputs.tensors.size(); }
    size_t GetIrInputsNum() const { return inputs.parameters.size(); }
    size_t GetIrOutputsNum() const { return outputs.parameters.size(); }
    const AnchorInstanceInfo* GetInputInstanceInfo(size_t i) const { return inputs.parameter(i); }
    const AnchorInstanceInfo* GetOutputInstanceInfo(size_t i) const { return outputs.parameter(i); }
    const CompileTimeTensorDesc* GetInputTdInfo(size_t i) const { return inputs.tensor(i); }
    const CompileTimeTensorDesc* GetOutputTdInfo(size_t i) const { return outputs.tensor(i); }
    const RuntimeAttrs* GetAttrs() const { return &attributes; }
};

struct TilingData {
    std::vector<char> bytes = std::vector<char>(1 << 18);
    size_t size = 0;
    size_t GetCapacity() const { return bytes.size(); }
    size_t GetDataSize() const { return size; }
    void SetDataSize(size_t given) { size = given; }
    void* GetData() { return bytes.data(); }
    const void* GetData() const { return bytes.data(); }
    template <class T> ge::graphStatus Append(const T& value) { return Append(&value, 1); }
    template <class T> ge::graphStatus Append(const T* values, size_t count) {
        if (size + count * sizeof(T) > bytes.size()) return ge::GRAPH_FAILED;
        memcpy(&bytes[size], values, count * sizeof(T));
        size += count * sizeof(T);
        return ge::GRAPH_SUCCESS;
    }
};

// One getter for each way to name an input: among the tensors, or by the definition's parameters.
#define HS_GETTERS(What, Result, pick) \
    Result GetInput##What(size_t i) const { return pick(inputs.tensor(i)); } \
    Result GetRequiredInput##What(size_t i) const { return pick(inputs.tensor(i, 0)); } \
    Result GetOptionalInput##What(size_t i) const { return pick(inputs.tensor(i, 0)); } \
    Result GetDynamicInput##What(size_t i, size_t k) const { return pick(inputs.tensor(i, k)); }

struct ExtendedKernelContext : ComputeNodeInfo {
    void* compile_info = nullptr;
    static const StorageShape* shape_of(const Tensor* tensor) { return tensor ? &tensor->shape : nullptr; }
    static const Stride* stride_of(const Tensor* tensor) { return tensor ? &tensor->stride : nullptr; }
    HS_GETTERS(Desc, const CompileTimeTensorDesc*, )
    const CompileTimeTensorDesc* GetOutputDesc(size_t i) const { return outputs.tensor(i); }
    const ComputeNodeInfo* GetComputeNodeInfo() const { return this; }
    size_t GetComputeNodeInputNum() const { return GetInputsNum(); }
    size_t GetComputeNodeOutputNum() const { return GetOutputsNum(); }
    const AnchorInstanceInfo* GetIrInputInstanceInfo(size_t i) const { return inputs.parameter(i); }
    const AnchorInstanceInfo* GetIrOutputInstanceInfo(size_t i) const { return outputs.parameter(i); }
    fe::PlatFormInfos* GetPlatformInfo() const {
        static fe::PlatFormInfos platform;
        return &platform;
    }
};

struct TilingParseContext : ExtendedKernelContext {
    template <class T> T* GetCompiledInfo() { return (T*)compile_info; }
    const char* GetCompiledJson() const { return "{}"; }
};

struct TilingContext : ExtendedKernelContext {
    TilingData data;
    std::vector<size_t> workspaces = std::vector<size_t>(16);
    size_t workspace_count = 0;
    uint64_t key = 0;
    uint32_t blocks = 0, dynamic_ub = 0, schedule_mode = 0;
    bool needs_atomic = false;

    HS_GETTERS(Tensor, const Tensor*, )
    HS_GETTERS(Shape, const StorageShape*, shape_of)
    HS_GETTERS(Stride, const Stride*, stride_of)
    const StorageShape* GetOutputShape(size_t i) const { return shape_of(outputs.tensor(i)); }
    const Stride* GetOutputStride(size_t i) const { return stride_of(outputs.tensor(i)); }
    // A case's tensors are all contiguous.
    bool InputIsView(size_t) const { return false; }
    bool RequiredInputIsView(size_t) const { return false; }
    bool OptionalInputIsView(size_t) const { return false; }
    bool DynamicInputIsView(size_t, size_t) const { return false; }
    bool OutputIsView(size_t) const { return false; }
    int32_t GetDeterministic() const { return 0; }
    int32_t GetDeterministicLevel() const { return 0; }

    const void* GetCompileInfo() const { return compile_info; }
    template <class T> const T* GetCompileInfo() const { return (const T*)compile_info; }
    TilingData* GetRawTilingData() { return &data; }
    template <class T> T* GetTilingData() { return sizeof(T) > data.GetCapacity() ? nullptr : (data.size = sizeof(T), (T*)data.GetData()); }
    size_t* GetWorkspaceSizes(size_t count) { return count > workspaces.size() ? nullptr : (workspace_count = count, workspaces.data()); }
    size_t GetWorkspaceNum() const { return workspace_count; }

#define HS_SETTING(Name, member) \
    ge::graphStatus Set##Name(decltype(member) value) { return member = value, ge::GRAPH_SUCCESS; } \
    auto Get##Name() const { return member; }
    HS_SETTING(TilingKey, key) HS_SETTING(BlockDim, blocks) HS_SETTING(SimdNumBlocks, blocks)
    HS_SETTING(LocalMemorySize, dynamic_ub) HS_SETTING(DynUBufSize, dynamic_ub)
    HS_SETTING(ScheduleMode, schedule_mode) HS_SETTING(NeedAtomic, needs_atomic)
};

// Shapes and types come from the case, so the code that infers them has only to compile.
struct InferShapeContext : ExtendedKernelContext {
    const Shape* GetInputShape(size_t) const;
    const Shape* GetRequiredInputShape(size_t) const;
    const Shape* GetOptionalInputShape(size_t) const;
    const Shape* GetDynamicInputShape(size_t, size_t) const;
    const Tensor* GetInputTensor(size_t) const;
    const Tensor* GetRequiredInputTensor(size_t) const;
    const Tensor* GetOptionalInputTensor(size_t) const;
    Shape* GetOutputShape(size_t);
};
struct InferDataTypeContext : ExtendedKernelContext {
    ge::DataType GetInputDataType(size_t) const;
    ge::graphStatus SetOutputDataType(size_t, ge::DataType);
};
struct KernelContext;

}  // namespace gert

namespace __hs {

struct Registration {
    std::function<ge::graphStatus(gert::TilingContext*)> tiling;
    std::function<ge::graphStatus(gert::TilingParseContext*)> parse;
    std::function<void*()> new_info;
    const char* file = "";
    int line = 0;

    Registration& Tiling(ge::graphStatus (*function)(gert::TilingContext*), size_t = 0) { return tiling = function, *this; }
    template <class Info> Registration& TilingParse(ge::graphStatus (*function)(gert::TilingParseContext*)) {
        parse = function;
        new_info = [] { return (void*)new Info(); };
        return *this;
    }
    // The values of every input can be read.
    Registration& InputsDataDependency(std::initializer_list<int32_t>) { return *this; }
    Registration& TilingInputsDataDependency(std::initializer_list<int32_t>) { return *this; }
    template <class Function> Registration& InferShape(Function) { return *this; }
    template <class Function> Registration& InferDataType(Function) { return *this; }
};

inline Registration& registration(const std::string& name, const char* file = nullptr, int line = 0) {
    static std::map<std::string, Registration> all;
    if (file) all[name].file = file, all[name].line = line;
    return all[name];
}

}  // namespace __hs

#define HS_JOINED(a, b) a##b
#define HS_JOIN(a, b) HS_JOINED(a, b)
#define HS_UNIQUE HS_JOIN(__hs_registered_, __COUNTER__)
#define IMPL_OP_OPTILING(name) static __hs::Registration& HS_UNIQUE = __hs::registration(#name, __FILE__, __LINE__)
#define IMPL_OP(name) IMPL_OP_OPTILING(name)
#define IMPL_OP_INFERSHAPE(name) static __hs::Registration& HS_UNIQUE = __hs::registration(#name)
