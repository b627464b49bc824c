// The cores take tiles of rows in turn. MTE2 brings one into UB, threads scale it, and MTE3 takes it out.

#include "kernel_operator.h"
#include "simt_api/asc_simt.h"

using namespace AscendC;

using T = DTYPE_X;  // the build defines it, from the case's type of x
constexpr uint32_t THREADS = 256;

template <bool HAS_BIAS>
__simt_vf__ __launch_bounds__(THREADS) inline void Scale(
    __ubuf__ T* in, __ubuf__ T* out, __gm__ T* scale, __gm__ T* bias, int32_t length, int32_t columns, float alpha) {
    for (int32_t i = threadIdx.x; i < length; i += blockDim.x) {
        float value = alpha * float(scale[i / columns]) * float(in[i]);
        if constexpr (HAS_BIAS) value += float(bias[i % columns]);
        out[i] = T(value);
    }
}

template <bool HAS_BIAS>
__aicore__ inline void Process(GM_ADDR x, GM_ADDR scale, GM_ADDR bias, GM_ADDR y, const RowScaleTiling& t) {
    TPipe pipe;
    TQue<TPosition::VECIN, 1> arriving;
    TQue<TPosition::VECOUT, 1> leaving;
    pipe.InitBuffer(arriving, 2, t.tileRows * t.columns * sizeof(T));
    pipe.InitBuffer(leaving, 2, t.tileRows * t.columns * sizeof(T));
    GlobalTensor<T> source, result;
    source.SetGlobalBuffer((__gm__ T*)x);
    result.SetGlobalBuffer((__gm__ T*)y);

    for (int64_t row = GetBlockIdx() * t.tileRows; row < t.rows; row += GetBlockNum() * t.tileRows) {
        int32_t length = (t.rows - row < t.tileRows ? t.rows - row : t.tileRows) * t.columns;
        DataCopyExtParams shape{1, uint32_t(length * sizeof(T)), 0, 0, 0};
        LocalTensor<T> in = arriving.AllocTensor<T>();
        DataCopyPad(in, source[row * t.columns], shape, DataCopyPadExtParams<T>{});
        arriving.EnQue(in);

        in = arriving.DeQue<T>();
        LocalTensor<T> out = leaving.AllocTensor<T>();
        asc_vf_call<Scale<HAS_BIAS>>(dim3(THREADS), (__ubuf__ T*)in.GetPhyAddr(), (__ubuf__ T*)out.GetPhyAddr(),
                                     (__gm__ T*)scale + row, (__gm__ T*)bias, length, t.columns, t.alpha);
        arriving.FreeTensor(in);
        leaving.EnQue(out);

        out = leaving.DeQue<T>();
        DataCopyPad(result[row * t.columns], out, shape);
        leaving.FreeTensor(out);
    }
}

extern "C" __global__ __aicore__ void row_scale(
    GM_ADDR x, GM_ADDR scale, GM_ADDR bias, GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling) {
    GET_TILING_DATA(t, tiling);
    if (TILING_KEY_IS(1)) {
        Process<false>(x, scale, bias, y, t);
    } else if (TILING_KEY_IS(2)) {
        Process<true>(x, scale, bias, y, t);
    }
}
