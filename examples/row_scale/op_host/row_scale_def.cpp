// y[row, column] = alpha * scale[row] * x[row, column] + bias[column]
//
//     histostory verify examples/row_scale

#include "register/op_def_registry.h"

namespace ops {

class RowScale : public OpDef {
  public:
    explicit RowScale(const char* name) : OpDef(name) {
        const std::vector<ge::DataType> types = {ge::DT_FLOAT, ge::DT_FLOAT16};
        const std::vector<ge::Format> formats = {ge::FORMAT_ND, ge::FORMAT_ND};
        Input("x").ParamType(REQUIRED).DataType(types).Format(formats);
        Input("scale").ParamType(REQUIRED).DataType(types).Format(formats);
        Input("bias").ParamType(OPTIONAL).DataType(types).Format(formats);
        Output("y").ParamType(REQUIRED).DataType(types).Format(formats);
        Attr("alpha").AttrType(OPTIONAL).Float(1.0f);
        AICore().AddConfig("ascend950");
    }
};

OP_ADD(RowScale);

}  // namespace ops
