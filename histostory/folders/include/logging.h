// The log. Errors go to histostory, which shows them if the tiling fails; the rest is dropped.
// host_build.py defines each OP_LOGE_FOR_… and OP_LOGE_WITH_… that the code uses, as HS_LOG_PARTS.

namespace __hs {

inline void log_error(const char* file, int line, const char* format, ...) {
    char text[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    say("log", {file, text_of(line), text});
}

template <class Operator, class... Parts>
void log_parts(const char* file, int line, const char* subject, const Operator&, const Parts&... parts) {
    say("log", {file, text_of(line), subject + (std::string() + ... + ("; " + text_of(parts)))});
}

}  // namespace __hs

#define HS_LOG_PARTS(subject, ...) __hs::log_parts(__FILE__, __LINE__, subject, __VA_ARGS__)
#define OP_LOGE(name, ...) __hs::log_error(__FILE__, __LINE__, __VA_ARGS__)
#define OP_LOGE_WITHOUT_REPORT OP_LOGE
#define OP_LOGE_LIBOPAPI_REPORT OP_LOGE
#define D_OP_LOGE OP_LOGE
#define OP_LOGD(...) (void)0
#define OP_LOGI OP_LOGD
#define OP_LOGW OP_LOGD
#define D_OP_LOGD OP_LOGD
#define D_OP_LOGI OP_LOGD
#define D_OP_LOGW OP_LOGD
#define REPORT_INNER_ERR_MSG OP_LOGD
#define OP_CHECK_IF(fails, log, leave) do { if (fails) { log; leave; } } while (0)
#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer) \
    OP_CHECK_IF((pointer) == nullptr, OP_LOGE(context, "%s is null", #pointer), return ge::GRAPH_FAILED)
#define likely(test) (test)
#define unlikely(test) (test)
#define OPBASE_API

enum { DLOG_DEBUG, DLOG_INFO, DLOG_WARN, DLOG_ERROR };
constexpr int32_t OP_MODULE_ID = 63, OP = 63;
inline int32_t CheckLogLevel(int32_t, int32_t) { return 0; }

namespace Ops::Base {

template <class T> std::string GetOpInfo(const T&) { return "the operator"; }
inline const char* GetSafeStr(const std::string& text) { return text.c_str(); }
inline std::string ToString(ge::DataType type) { return ge::TypeUtils::DataTypeToSerialString(type); }
inline std::string ToString(ge::Format format) { return ge::GetFormatName(format); }
inline std::string ToString(const gert::Shape& shape) {
    std::string text;
    for (size_t axis = 0; axis < shape.rank; axis++) text += (axis ? ", " : "") + __hs::text_of(shape[axis]);
    return "[" + text + "]";
}
inline std::string ToString(const std::vector<const gert::Shape*>& shapes) {
    std::string text;
    for (const gert::Shape* each : shapes) text += (text.empty() ? "" : ", ") + ToString(*each);
    return "[" + text + "]";
}

}  // namespace Ops::Base
