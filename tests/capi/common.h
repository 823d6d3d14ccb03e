/* Short ways to make tensors and nodes, and to print what comes of them. */
#include <stdio.h>
#include <string.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"
#include "tensorflow/c/eager/c_api_experimental.h"

TF_Status* s;
TF_Graph* g;

#define OK() \
  if (TF_GetCode(s)) exit((fprintf(stderr, "line %d: %s\n", __LINE__, TF_Message(s)), 1))
#define SHOW(number) printf("%s = %ld\n", #number, (long)(number))
#define TEXT(text) printf("%s = %s\n", #text, text)
#define CODE(call) (call, printf("%s: code %d\n", #call, TF_GetCode(s)), TF_SetStatus(s, TF_OK, ""))
#define OUTPUTS(...) (TF_Output[]){__VA_ARGS__}

static inline TF_Tensor* floats(int count, const float* values) {
  int64_t size = count;
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT, &size, count > 1, count * sizeof(float));
  memcpy(TF_TensorData(tensor), values, count * sizeof(float));
  return tensor;
}

static inline TF_Tensor* scalar(float value) { return floats(1, &value); }

static inline void show(TF_Tensor* tensor) {
  OK();
  printf("dtype %d, rank %d:", TF_TensorType(tensor), TF_NumDims(tensor));
  for (int i = 0; i < TF_TensorElementCount(tensor); i++) {
    const char* data = (const char*)TF_TensorData(tensor);
    if (TF_TensorType(tensor) == TF_FLOAT) printf(" %.4f", ((const float*)data)[i]);
    if (TF_TensorType(tensor) == TF_INT32) printf(" %d", ((const int*)data)[i]);
    if (TF_TensorType(tensor) == TF_INT64) printf(" %ld", ((const long*)data)[i]);
    if (TF_TensorType(tensor) == TF_STRING) {
      const TF_TString* text = (const TF_TString*)data + i;
      printf(" '%.*s'", (int)TF_StringGetSize(text), TF_StringGetDataPointer(text));
    }
  }
  puts("");
  TF_DeleteTensor(tensor);
}

static inline TF_Output finish(TF_OperationDescription* node) {
  TF_Output output = {TF_FinishOperation(node, s), 0};
  OK();
  return output;
}

static inline TF_Output constant(TF_Graph* graph, const char* name, TF_Tensor* value) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Const", name);
  TF_SetAttrType(node, "dtype", TF_TensorType(value));
  TF_SetAttrTensor(node, "value", value, s);
  TF_DeleteTensor(value);
  return finish(node);
}

static inline TF_Output input(TF_Graph* graph, const char* name) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", name);
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  return finish(node);
}

static inline TF_Output binary(TF_Graph* graph, const char* op, const char* name, TF_Output x,
                               TF_Output y) {
  TF_OperationDescription* node = TF_NewOperation(graph, op, name);
  TF_AddInput(node, x);
  TF_AddInput(node, y);
  return finish(node);
}

static inline TF_Session* new_session(TF_Graph* graph) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, s);
  TF_DeleteSessionOptions(options);
  return session;
}

/* Computes `y` with `x` fed `value`, which it deletes. */
static inline TF_Tensor* compute(TF_Session* session, TF_Output y, TF_Output x, TF_Tensor* value) {
  TF_Tensor* result = NULL;
  TF_SessionRun(session, NULL, &x, &value, value != NULL, &y, &result, 1, NULL, 0, NULL, s);
  TF_DeleteTensor(value);
  return result;
}

static inline TFE_Context* new_context(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, s);
  TFE_DeleteContextOptions(options);
  return context;
}

/* Adds an input, and deletes it. */
static inline TFE_Op* with(TFE_Op* op, TF_Tensor* value) {
  TFE_TensorHandle* handle = TFE_NewTensorHandle(value, s);
  TFE_OpAddInput(op, handle, s);
  TFE_DeleteTensorHandle(handle);
  TF_DeleteTensor(value);
  return op;
}

/* Runs an op, and deletes it. */
static inline TFE_TensorHandle* execute(TFE_Op* op) {
  TFE_TensorHandle* result = NULL;
  int count = 1;
  TFE_Execute(op, &result, &count, s);
  TFE_DeleteOp(op);
  return result;
}

static inline TF_Tensor* value_of(TFE_TensorHandle* handle) {
  OK();
  TF_Tensor* value = TFE_TensorHandleResolve(handle, s);
  TFE_DeleteTensorHandle(handle);
  return value;
}

#define CPU(number) "/job:localhost/replica:0/task:0/device:CPU:" #number

static inline TFE_Context* two_cpus(void) {
  static const char config[] = {10, 7, 10, 3, 'C', 'P', 'U', 16, 2}; /* device_count {"CPU": 2} */
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetConfig(options, config, sizeof config, s);
  return TFE_NewContext(options, s);
}

/* An op on a device, with its first input unless that is NULL. */
static inline TFE_Op* placed(TFE_Context* context, const char* name, const char* device,
                             TFE_TensorHandle* first) {
  TFE_Op* op = TFE_NewOp(context, name, s);
  OK();
  TFE_OpSetDevice(op, device, s);
  if (first) TFE_OpAddInput(op, first, s);
  return op;
}

static inline TFE_TensorHandle* variable_on(TFE_Context* context, const char* device, float value) {
  TFE_Op* op = placed(context, "VarHandleOp", device, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TFE_OpSetAttrShape(op, "shape", NULL, 0, s);
  TFE_TensorHandle* variable = execute(op);
  execute(with(placed(context, "AssignVariableOp", device, variable), scalar(value)));
  OK();
  return variable;
}
