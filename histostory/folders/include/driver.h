// The main() of an operator's host code. With no arguments it describes the operator.
// Otherwise they are one case, as tiling.py writes it, and it runs the tiling on that.

namespace __hs {

inline void describe(const char* subject, std::list<ops::OpParamDef> all, const std::list<ops::OpParamDef>& for_our_chip) {
    for (const auto& each : for_our_chip) ops::__hs_named(all, each.name) = each;
    for (const auto& each : all) {
        std::vector<std::string> words = {each.name, text_of(each.option), each.initial, text_of(each.shape_is_computed)};
        for (ge::DataType type : each.types) words.push_back(numbered(TYPES, type).name);
        say(subject, words);
    }
}

inline void describe(const optiling::TilingDef& tiling) {
    std::vector<std::string> words = {tiling.__hs_name};
    for (const auto& each : tiling.__hs_fields) {
        if (!each.size) describe(tiling.__hs_nested(each));
        words.insert(words.end(), {each.size ? each.type : tiling.__hs_nested(each).__hs_name, each.name, text_of(each.count)});
    }
    say("struct", words);
}

inline void describe(ops::OpDef& definition) {
    const auto& config = definition.core.configs["ascend950"];
    const Registration& found = registration(definition.name);
    say("operator", {definition.name, text_of(found.tiling || definition.core.tiling), found.file, text_of(found.line)});
    describe("input", definition.inputs, config.inputs);
    describe("output", definition.outputs, config.outputs);
    for (const auto& [key, value] : config.settings) say("setting", {key, value});
    for (const auto& each : definition.attributes) {
        std::vector<std::string> words = {each.name, each.kind, text_of(each.has_default)};
        words.insert(words.end(), each.usual.begin(), each.usual.end());
        say("attribute", words);
    }
    for (const auto& [name, tiling] : optiling::__hs_structs()) describe(*tiling), say("registered", {name, tiling->__hs_name});
}

struct Words {
    char** next;
    std::string word() { return *next++; }
    int64_t number() { return strtoll(*next++, nullptr, 10); }

    template <size_t N> int named(const Named (&table)[N]) {
        std::string name = word();
        for (const Named& each : table) {
            if (name == each.name) return each.number;
        }
        say("unknown", {name});
        return 0;
    }
    gert::Shape shape() {
        gert::Shape shape;
        for (int64_t rank = number(); rank > 0; rank--) shape.AppendDim(number());
        return shape;
    }
    gert::Side side() {
        gert::Side side;
        for (int64_t parameters = number(); parameters > 0; parameters--) {
            side.parameters.push_back({side.tensors.size(), size_t(number())});
            for (size_t k = 0; k < side.parameters.back().count; k++) {
                gert::Tensor& tensor = side.tensors.emplace_back();
                tensor.number = side.tensors.size() - 1;
                tensor.type = ge::DataType(named(TYPES));
                tensor.format = {ge::Format(named(FORMATS)), ge::Format(named(FORMATS))};
                tensor.shape = {shape(), shape()};
            }
        }
        return side;
    }
    // A count of elements, and their bytes in hexadecimal. Zeros follow them, which end a string.
    gert::ContinuousVector vector() {
        gert::ContinuousVector found = {size_t(number())};
        std::string digits = word();
        for (size_t i = 0; i < digits.size(); i += 2) found.bytes.push_back(std::stoi(digits.substr(i, 2), nullptr, 16));
        found.bytes.resize(found.bytes.size() + 8);
        return found;
    }
    const void* attribute() {
        std::string form = word();
        if (form == "absent") return nullptr;
        if (form == "plain") return (new gert::ContinuousVector(vector()))->GetData();
        if (form == "list") return new gert::ContinuousVector(vector());
        auto* lists = new gert::ContinuousVectorVector;
        for (int64_t rows = number(); rows > 0; rows--) lists->rows.push_back(vector());
        return lists;
    }
};

inline void tile(const ops::OpDef& definition, Words words) {
    gert::TilingContext context;
    context.name = definition.name;
    context.inputs = words.side();
    context.outputs = words.side();
    while (*words.next) context.attributes.values.push_back(words.attribute());

    const Registration& found = registration(definition.name);
    ge::graphStatus status = ge::GRAPH_SUCCESS;
    if (found.parse) {
        context.compile_info = found.new_info();
        gert::TilingParseContext parsing = {context};
        status = found.parse(&parsing);
    }
    if (status == ge::GRAPH_SUCCESS) status = found.tiling ? found.tiling(&context) : definition.core.tiling(&context);
    if (status != ge::GRAPH_SUCCESS) return;

    for (const KeyField& each : last_layout ? last_layout->fields : std::vector<KeyField>()) {
        std::vector<std::string> field = {each.kind, text_of(each.bits)};
        for (uint64_t value : each.values) field.push_back(text_of(value));
        say("field", field);
    }
    call("data", context.data.GetData(), std::min(context.data.size, context.data.GetCapacity()));
    say("launch", {text_of(context.key), text_of(context.blocks), text_of(context.dynamic_ub), text_of(context.workspaces[0]), text_of(context.needs_atomic)});
}

}  // namespace __hs

int main(int count, char** words) {
    if (!ops::__hs_definition) return 0;
    try {
        count == 1 ? __hs::describe(*ops::__hs_definition) : __hs::tile(*ops::__hs_definition, {words + 1});
    } catch (const std::exception& error) {
        __hs::log_error("", 0, "it throws: %s", error.what());
    }
    fflush(stdout);
    _exit(0);
}
