// What host code may ask about the chip. platform.py has the answers.
#pragma once

#include <string>

#include "channel.h"

enum class NpuArch : uint32_t {
    DAV_1001 = 1001, DAV_2002 = 2002, DAV_2201 = 2201, DAV_3002 = 3002, DAV_3003 = 3003, DAV_3102 = 3102,
    DAV_3113 = 3113, DAV_3510 = 3510, DAV_5102 = 5102, DAV_RESV = 0xFFFF
};

namespace fe {
enum class LocalMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM };

struct PlatFormInfos {
    uint32_t GetCoreNum() const { return __hs::call("cores"); }
    uint32_t GetCoreNumByType(const std::string& type) const { return GetCoreNum() / (type == "VectorCore" ? 1 : 2); }
    void GetLocalMemSize(LocalMemType memory, uint64_t& size) const { size = __hs::call("memory_size", memory); }
    // Of the toolkit's many settings we have only the chip's name.
    bool GetPlatformRes(const std::string& section, const std::string&, std::string& value) const {
        if (section == "version") value = "Ascend950";
        return section == "version";
    }
};
}  // namespace fe

namespace platform_ascendc {
using CoreMemType = fe::LocalMemType;
enum class SocVersion {
    ASCEND910, ASCEND910B, ASCEND310P, ASCEND310B, ASCEND950, ASCEND910_95 = ASCEND950, ASCEND910_55, ASCEND310,
    ASCEND610, ASCEND610Lite, ASCEND910_93, MC62, MC62CM12A, KIRINX90, KIRIN9030, RESERVED_VERSION = 99999
};

struct PlatformAscendC {
    PlatformAscendC() = default;
    PlatformAscendC(const void*) {}
    uint32_t GetCoreNum() const { return GetCoreNumAiv(); }
    uint32_t GetCoreNumAiv() const { return __hs::call("cores"); }
    uint32_t GetCoreNumVector() const { return 0; }  // only an older chip has cores of that kind
    uint32_t GetCoreNumAic() const { return GetCoreNumAiv() / 2; }
    void GetCoreMemSize(CoreMemType memory, uint64_t& size) const { size = __hs::call("memory_size", memory); }
    uint32_t GetLibApiWorkSpaceSize() const { return 16 << 20; }
    uint32_t GetVecRegLen() const { return 256; }
    SocVersion GetSocVersion() const { return SocVersion::ASCEND950; }
    NpuArch GetCurNpuArch() const { return NpuArch::DAV_3510; }
};
struct PlatformAscendCManager {
    static PlatformAscendC* GetInstance(const char* = nullptr) {
        static PlatformAscendC platform;
        return &platform;
    }
};
}  // namespace platform_ascendc
