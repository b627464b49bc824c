// The named constants of Ascend C. Host code has them too.

#define ASCRT_INF_F INFINITY
#define ASCRT_NAN_F __builtin_nanf("0x3FFFFF")
#define ASCRT_MAX_NORMAL_F FLT_MAX
#define ASCRT_NORM_HUGE_F FLT_MAX
#define ASCRT_MIN_DENORM_F __FLT_DENORM_MIN__
#define ASCRT_NEG_ZERO_F (-0.0f)
#define ASCRT_ZERO_F 0.0f
#define ASCRT_ONE_F 1.0f
#define ASCRT_THIRD_F (1.0f / 3)
#define ASCRT_SQRT_HALF_F float(M_SQRT1_2)
#define ASCRT_SQRT_TWO_F float(M_SQRT2)
#define ASCRT_PI_F float(M_PI)
#define ASCRT_PIO2_F float(M_PI / 2)
#define ASCRT_PIO4_F float(M_PI / 4)
#define ASCRT_PIO8_F float(M_PI / 8)
#define ASCRT_3PIO4_F float(3 * M_PI / 4)
#define ASCRT_2_OVER_PI_F float(2 / M_PI)
#define ASCRT_SQRT_2_OVER_PI_F float(M_2_SQRTPI * M_SQRT1_2)
#define ASCRT_LN2_F float(M_LN2)
#define ASCRT_L2E_F float(M_LOG2E)
#define ASCRT_LNT_F 2.302585093f
#define ASCRT_L2T_F 3.321928095f
#define ASCRT_LG2_F 0.3010299957f
#define ASCRT_LGE_F 0.4342944819f
#define ASCRT_LNPI_F 1.144729886f
#define ASCRT_TWO_TO_M126_F 0x1p-126f
#define ASCRT_TWO_TO_23_F 0x1p23f
#define ASCRT_TWO_TO_24_F 0x1p24f
#define ASCRT_TWO_TO_31_F 0x1p31f
#define ASCRT_TWO_TO_32_F 0x1p32f
#define ASCRT_TWO_TO_126_F 0x1p126f
#define ASCRT_SQRT_HALF_HI_F ASCRT_SQRT_HALF_F
#define ASCRT_SQRT_HALF_LO_F float(M_SQRT1_2 - ASCRT_SQRT_HALF_F)
#define ASCRT_SCALAR_LN2_F ASCRT_LN2_F
#define ASCRT_2OPI_F ASCRT_2_OVER_PI_F
#define ASCRT_MINUS_PIO2_HI_F (-ASCRT_PIO2_F)
#define ASCRT_MINUS_PIO2_LO_F float(ASCRT_PIO2_F - M_PI / 2)
#define ASCRT_TRIG_PLOSS_F 105615.0f
#define ASCRT_REMQUO_BITS_F 3u
#define ASCRT_REMQUO_MASK_F 7u
#define ASCRT_MAN_BIT_FLOAT_U 0x7FFFFFu
#define ASCRT_EXP_BIT_FLOAT_U 0x7F800000u
#define ASCRT_INF_U ASCRT_EXP_BIT_FLOAT_U
#define ASCRT_INT32_INF_S 0x7F800000
#define ASCRT_NEG_SIGN_BIT_U 0x80000000u
#define ASCRT_MIN_VAL_S 0x80000000
#define ASCRT_MAX_VAL_S 0x7FFFFFFF

#define ASCRT_INF_FP16 half(INFINITY)
#define ASCRT_NAN_FP16 __ushort_as_half(0x7FFF)
#define ASCRT_MAX_NORMAL_FP16 half(65504.0f)
#define ASCRT_MIN_DENORM_FP16 half(0x1p-24f)
#define ASCRT_NEG_ZERO_FP16 half(-0.0f)
#define ASCRT_ZERO_FP16 half(0)
#define ASCRT_ONE_FP16 half(1)
#define ASCRT_INF_BF16 bfloat16_t(INFINITY)
#define ASCRT_NAN_BF16 __ushort_as_bfloat16(0x7FFF)
#define ASCRT_MAX_NORMAL_BF16 bfloat16_t(0x1.FEp127f)
#define ASCRT_MIN_DENORM_BF16 bfloat16_t(0x1p-133f)
#define ASCRT_NEG_ZERO_BF16 bfloat16_t(-0.0f)
#define ASCRT_ZERO_BF16 bfloat16_t(0)
#define ASCRT_ONE_BF16 bfloat16_t(1)
