/* Packs two values onto a parallel device, computes with them there, and unpacks the results.
 * Then one op reads its own part of a packed variable. */
#include "common.h"
#include "tensorflow/c/eager/parallel_device/parallel_device.h"

#define BOTH "/job:localhost/replica:0/task:0/device:CUSTOM:7"

static void show_parts(TFE_Context* context, TFE_TensorHandle* both) {
  OK();
  TFE_TensorHandle* parts[2];
  int count = 2;
  TFE_Execute(placed(context, "TPUReplicatedOutput", BOTH, both), parts, &count, s);
  OK();
  puts(strrchr(TFE_TensorHandleDeviceName(parts[1], s), '/'));
  for (int i = 0; i < count; i++) show(value_of(parts[i]));
}

int main(void) {
  s = TF_NewStatus();
  TFE_Context* context = two_cpus();
  TFE_CustomDevice device;
  void* info;
  TFE_AllocateParallelDevice(BOTH, (const char*[]){CPU(0), CPU(1)}, 2, &device, &info);
  TFE_RegisterCustomDevice(context, device, BOTH, info, s);
  TFE_Op* pack = placed(context, "TPUReplicatedInput", BOTH, NULL);
  TFE_OpSetAttrInt(pack, "N", 2);
  TFE_TensorHandle* both = execute(with(with(pack, scalar(2)), scalar(3)));
  show_parts(context, execute(placed(context, "Square", BOTH, both)));
  show_parts(context, execute(placed(context, "DeviceID", BOTH, NULL)));
  CODE(TFE_TensorHandleResolve(both, s));
  TFE_TensorHandle* parts[] = {variable_on(context, CPU(0), 1), variable_on(context, CPU(1), 10)};
  TFE_TensorHandle* packed = TFE_CreatePackedTensorHandle(context, parts, &(int){2}, s);
  TFE_Op* op = placed(context, "ReadVariableOp", CPU(1), packed);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  show(value_of(execute(op)));
  TFE_DeleteContext(context);
}
