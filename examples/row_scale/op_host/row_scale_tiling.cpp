// Runs on the host before each launch: cuts the rows into tiles, and picks the kernel's variant.

#include <algorithm>

#include "log/log.h"
#include "register/op_impl_registry.h"
#include "register/tilingdata_base.h"
#include "tiling/platform/platform_ascendc.h"

namespace optiling {

// The build gives the kernel a plain struct with this name and these fields.
BEGIN_TILING_DATA_DEF(RowScaleTiling)
TILING_DATA_FIELD_DEF(int64_t, rows);
TILING_DATA_FIELD_DEF(int32_t, columns);
TILING_DATA_FIELD_DEF(int32_t, tileRows);
TILING_DATA_FIELD_DEF(float, alpha);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(RowScale, RowScaleTiling)

constexpr uint64_t PLAIN = 1, WITH_BIAS = 2;  // tiling keys
constexpr int64_t TILE = 4096;                // elements, at most
constexpr uint32_t UB_BYTES = 4 * TILE * sizeof(float);  // two tiles coming in, and two going out

static ge::graphStatus Tile(gert::TilingContext* context) {
    const gert::Shape& x = context->GetInputShape(0)->GetStorageShape();
    int64_t rows = x.GetDim(0), columns = x.GetDim(1);
    if (x.GetDimNum() != 2 || rows < 1 || columns < 1 || columns > TILE) {
        OP_LOGE(context->GetNodeName(), "x must be a matrix with 1 to %ld columns", TILE);
        return ge::GRAPH_FAILED;
    }
    int64_t cores = platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreNumAiv();
    int64_t tileRows = std::min(TILE / columns, (rows + cores - 1) / cores);
    int64_t tiles = (rows + tileRows - 1) / tileRows;

    RowScaleTiling tiling;
    tiling.set_rows(rows);
    tiling.set_columns(columns);
    tiling.set_tileRows(tileRows);
    tiling.set_alpha(*context->GetAttrs()->GetFloat(0));
    gert::TilingData* raw = context->GetRawTilingData();
    tiling.SaveToBuffer(raw->GetData(), raw->GetCapacity());
    raw->SetDataSize(tiling.GetDataSize());

    context->SetTilingKey(context->GetOptionalInputShape(2) ? WITH_BIAS : PLAIN);
    context->SetBlockDim(std::min(cores, tiles));
    context->SetLocalMemorySize(UB_BYTES);
    return ge::GRAPH_SUCCESS;
}

IMPL_OP_OPTILING(RowScale).Tiling(Tile);

}  // namespace optiling
