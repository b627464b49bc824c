// What the vector versions of softmax and RMSNorm share: whole rows go through UB, a tile at a time.

#pragma once
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t TILE_BYTES = 16 * 1024;

// Calls `compute(out, in, rows, pitch)` for each tile of this block's rows. In UB every row starts
// at a multiple of 32 B, and `pitch` is the distance between two in elements.
template <class T, class Compute>
__aicore__ inline void for_each_tile(
    TPipe& pipe, __gm__ T* x, __gm__ T* y, int32_t rows, int32_t columns, Compute compute) {
    uint32_t pitch = AlignUp(columns * sizeof(T), 32) / sizeof(T);
    int32_t tile_rows = pitch * sizeof(T) < TILE_BYTES ? TILE_BYTES / (pitch * sizeof(T)) : 1;
    TQue<TPosition::VECIN, 1> inward;
    TQue<TPosition::VECOUT, 1> outward;
    pipe.InitBuffer(inward, 2, tile_rows * pitch * sizeof(T));
    pipe.InitBuffer(outward, 2, tile_rows * pitch * sizeof(T));
    GlobalTensor<T> source, target;
    source.SetGlobalBuffer(x);
    target.SetGlobalBuffer(y);

    int32_t share = CeilDivision(rows, GetBlockNum());
    int32_t start = GetBlockIdx() * share, stop = start + share < rows ? start + share : rows;
    for (int32_t first = start; first < stop; first += tile_rows) {
        uint16_t count = stop - first < tile_rows ? stop - first : tile_rows;
        DataCopyExtParams shape{count, static_cast<uint32_t>(columns * sizeof(T)), 0, 0, 0};
        LocalTensor<T> in = inward.AllocTensor<T>();
        DataCopyPad(in, source[first * columns], shape, DataCopyPadExtParams<T>{});
        inward.EnQue(in);

        in = inward.DeQue<T>();
        LocalTensor<T> out = outward.AllocTensor<T>();
        compute(out, in, count, pitch);
        outward.EnQue(out);
        inward.FreeTensor(in);

        out = outward.DeQue<T>();
        DataCopyPad(target[first * columns], out, shape);
        outward.FreeTensor(out);
    }
}
