// A stand-in for the vendor's runtime, ACL. Each call goes to the method of that name in acl.py.
#pragma once

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>

#include <type_traits>

#include "host_types.h"

typedef int aclError;
typedef uint16_t aclFloat16;
typedef void *aclrtStream, *aclrtContext, *aclrtEvent;

constexpr int ACL_SUCCESS = 0, ACL_ERROR_NONE = 0, ACL_RT_SUCCESS = 0, ACL_ERROR_INVALID_PARAM = 100000,
              ACL_ERROR_REPEAT_INITIALIZE = 100002, ACL_ERROR_REPEAT_FINALIZE = 100037, ACL_ERROR_BAD_ALLOC = 200000,
              ACL_ERROR_INTERNAL_ERROR = 500000, ACL_ERROR_FAILURE = 500001;
constexpr uint32_t ACL_EVENT_SYNC = 1, ACL_EVENT_TIME_LINE = 8, ACL_STREAM_FAST_LAUNCH = 1, ACL_STREAM_FAST_SYNC = 2;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };
enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_MEMCPY_DEFAULT
};
enum aclrtRunMode { ACL_DEVICE, ACL_HOST };
enum aclrtLastErrLevel { ACL_RT_THREAD_LEVEL };
enum aclrtDevAttr {
    ACL_DEV_ATTR_AICORE_CORE_NUM = 101, ACL_DEV_ATTR_CUBE_CORE_NUM = 102, ACL_DEV_ATTR_VECTOR_CORE_NUM = 201,
    ACL_DEV_ATTR_WARP_SIZE = 202, ACL_DEV_ATTR_MAX_THREAD_PER_VECTOR_CORE = 203, ACL_DEV_ATTR_MAX_THREADS_PER_BLOCK = 209,
    ACL_DEV_ATTR_L2_CACHE_SIZE = 302
};
enum aclDataType {
    ACL_FLOAT, ACL_FLOAT16, ACL_INT8, ACL_INT32, ACL_UINT8, ACL_INT16 = 6, ACL_UINT16, ACL_UINT32, ACL_INT64, ACL_UINT64,
    ACL_DOUBLE, ACL_BOOL, ACL_BF16 = 27
};

#define HS_CALL(function, parameters, ...) inline aclError function parameters { return __hs::call(__VA_ARGS__); }
HS_CALL(aclInit, (const char* settings), "initialize", settings)
HS_CALL(aclFinalize, (), "finalize")
HS_CALL(aclrtSetDevice, (int32_t device), "set_device", device)
HS_CALL(aclrtResetDevice, (int32_t device), "reset_device", device, false)
HS_CALL(aclrtResetDeviceForce, (int32_t device), "reset_device", device, true)
HS_CALL(aclrtGetDeviceInfo, (uint32_t device, aclrtDevAttr what, int64_t* value), "device_info", device, what, value)
HS_CALL(aclrtCreateContext, (aclrtContext* context, int32_t device), "create_context", context, device)
HS_CALL(aclrtDestroyContext, (aclrtContext context), "destroy_context", context)
HS_CALL(aclrtSetCurrentContext, (aclrtContext context), "use_context", context)
HS_CALL(aclrtCreateStream, (aclrtStream* stream), "create_stream", stream)
HS_CALL(aclrtCreateStreamWithConfig, (aclrtStream* stream, uint32_t, uint32_t), "create_stream", stream)
HS_CALL(aclrtDestroyStream, (aclrtStream stream), "destroy_stream", stream)
HS_CALL(aclrtSynchronizeStream, (aclrtStream stream), "wait_for_stream", stream)
HS_CALL(aclrtSynchronizeStreamWithTimeout, (aclrtStream stream, int32_t), "wait_for_stream", stream)
HS_CALL(aclrtSynchronizeDevice, (), "wait_for_device")
HS_CALL(aclrtSynchronizeDeviceWithTimeout, (int32_t), "wait_for_device")
HS_CALL(aclrtCreateEvent, (aclrtEvent* event), "create_event", event)
HS_CALL(aclrtCreateEventWithFlag, (aclrtEvent* event, uint32_t), "create_event", event)
HS_CALL(aclrtCreateEventExWithFlag, (aclrtEvent* event, uint32_t), "create_event", event)
HS_CALL(aclrtDestroyEvent, (aclrtEvent event), "destroy_event", event)
HS_CALL(aclrtRecordEvent, (aclrtEvent event, aclrtStream stream), "record_event", event, stream)
HS_CALL(aclrtStreamWaitEvent, (aclrtStream stream, aclrtEvent event), "hold_stream", stream, event)
HS_CALL(aclrtSynchronizeEvent, (aclrtEvent event), "wait_for_event", event)
HS_CALL(aclrtEventElapsedTime, (float* ms, aclrtEvent start, aclrtEvent end), "elapsed_time", ms, start, end)
HS_CALL(aclrtMalloc, (void** pointer, size_t size, aclrtMemMallocPolicy), "allocate", pointer, size)
HS_CALL(aclrtMallocAlign32, (void** pointer, size_t size, aclrtMemMallocPolicy), "allocate", pointer, size)
HS_CALL(aclrtFree, (void* pointer), "free", pointer)
HS_CALL(aclrtFreeHost, (void* pointer), "free_pinned", pointer)
HS_CALL(aclrtMemcpy, (void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind), "copy", to, room, from, size)
HS_CALL(aclrtMemcpyAsync, (void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind, aclrtStream stream),
        "copy", to, room, from, size, true, stream)
HS_CALL(aclrtMemset, (void* to, size_t room, int32_t value, size_t size), "fill", to, room, value, size)
HS_CALL(aclrtMemsetAsync, (void* to, size_t room, int32_t value, size_t size, aclrtStream stream),
        "fill", to, room, value, size, true, stream)
HS_CALL(aclrtGetLastError, (aclrtLastErrLevel), "last_error", true)
HS_CALL(aclrtPeekAtLastError, (aclrtLastErrLevel), "last_error", false)

// It has pages of its own, so that they can be protected, and an unusable page after them.
inline aclError aclrtMallocHost(void** pointer, size_t size) {
    size_t page = getpagesize(), whole = (size + page - 1) / page * page;
    char* start = (char*)mmap(nullptr, whole + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || whole < size) return ACL_ERROR_BAD_ALLOC;
    memset(start, 0x6B, whole);  // it is not zeroed on a real machine either
    mprotect(start + whole, page, PROT_NONE);
    if (size) *pointer = start;
    return __hs::call("pin", start, size);
}
inline aclError aclrtGetDeviceCount(uint32_t* count) { return *count = 1, ACL_SUCCESS; }
inline aclError aclrtGetDevice(int32_t* device) { return *device = 0, ACL_SUCCESS; }
inline aclError aclrtGetRunMode(aclrtRunMode* mode) { return *mode = ACL_HOST, ACL_SUCCESS; }
inline const char* aclrtGetSocName() { return "Ascend950"; }
inline const char* aclGetRecentErrMsg() { return nullptr; }  // histostory prints the message itself
inline aclFloat16 aclFloatToFloat16(float value) { return half(value).bits; }
inline float aclFloat16ToFloat(aclFloat16 bits) { half value; value.bits = bits; return value; }

// Notes for the vendor's profiler. They do nothing here, as they do when that is not running.
enum aclFormat { ACL_FORMAT_UNDEFINED = -1, ACL_FORMAT_NCHW, ACL_FORMAT_NHWC, ACL_FORMAT_ND };
constexpr int ACL_PROF_EVENT_ATTR_VERSION = 1, ACL_PROF_MESSAGE_TYPE_TENSOR_INFO = 0;
struct aclprofTensor { uint32_t type, format, dataType, shapeDim, shape[8]; };
struct aclprofTensorInfo {
    uint64_t opNameId, opTypeId;
    uint32_t resv, tensorNum, kernelType, blockNums;
    void* stream;
    aclprofTensor* tensors;
};
struct aclprofEventAttributes {
    uint16_t version, size;
    uint32_t messageType;
    union { aclprofTensorInfo* tensorInfo; } message;
};
inline uint64_t aclprofStr2Id(const char*) { return 0; }
inline aclError aclprofRangePushEx(aclprofEventAttributes*) { return ACL_SUCCESS; }
inline aclError aclprofRangePop() { return ACL_SUCCESS; }

// A kernel's class may stay in the host's code for the sake of a constant, so its members need types.
namespace AscendC {
enum class TPosition { GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC };
using QuePosition = TPosition;
using ::int4b_t;
struct TPipe {};
template <class> struct GlobalTensor {};
template <class> struct LocalTensor {};
template <auto...> struct TQue {};
template <auto...> struct TQueBind {};
template <auto...> struct TBuf {};
namespace Reg {}
namespace Simt {}
namespace MicroAPI = Reg;
}  // namespace AscendC
namespace cooperative_groups {}

namespace __hs {

// One of the values between <<< and >>>.
struct Setting {
    int64_t x = 0, y = 1, z = 1;
    Setting() = default;
    Setting(dim3 size) : x(size.x), y(size.y), z(size.z) {}
    template <class T> Setting(T value) : x((int64_t)value) {}
};
struct Configuration {
    const char* file;
    int line;
    Setting settings[4];
    Configuration* outer;  // an argument of a launch may launch too
    static inline thread_local Configuration* current;

    Configuration(const char* file, int line, Setting a, Setting b = {}, Setting c = {}, Setting d = {})
        : file(file), line(line), settings{a, b, c, d}, outer(current) { current = this; }
    ~Configuration() { current = outer; }
};

// Takes the place of a kernel's body. `instance` has the arguments of its template.
template <class... Arguments> void launch(int kernel, const char* instance, const Arguments&... arguments) {
    int64_t places[][2] = {{(int64_t)&arguments, sizeof arguments}..., {}};
    Configuration* given = Configuration::current;
    if (given) file = given->file, line = given->line;
    call("launch", kernel, instance, strlen(instance), given ? given->settings : nullptr, places, sizeof...(arguments));
}

inline const char* own_path() { return getenv("HISTOSTORY_SELF"); }

}  // namespace __hs
