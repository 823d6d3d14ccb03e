// A plug-in that hands over a PJRT API, with one kernel that uses buffers, a variable and a
// resource. Its API has only what that kernel needs, unless REAL names a library with a whole one.
#include <dlfcn.h>

#include <cstring>
#include <vector>

#include "tensorflow/c/experimental/next_pluggable_device/c_api.h"
#include "tensorflow/c/ops.h"
#include "tensorflow/core/common_runtime/next_pluggable_device/c/plugin_c_api.h"

struct PJRT_Buffer {
  std::vector<float> values;
};

static int live_buffers;
extern "C" int count_buffers() { return live_buffers; }

#define DEFINE(name, ...) api.name = [](name##_Args* a) -> PJRT_Error* { __VA_ARGS__; return nullptr; }

extern "C" const PJRT_Api* GetPjrtApi() {
#ifdef REAL
  return ((const PJRT_Api* (*)())dlsym(dlopen(REAL, RTLD_NOW), "GetPjrtApi"))();
#endif
  static PJRT_Api api = {PJRT_Api_STRUCT_SIZE};
  static PJRT_Device* devices[] = {nullptr};
  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args*) {};
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args*) {};
  DEFINE(PJRT_Error_GetCode);
  DEFINE(PJRT_Event_Destroy);
  DEFINE(PJRT_Event_Await);
  DEFINE(PJRT_Client_Create, a->client = (PJRT_Client*)&api);
  DEFINE(PJRT_Client_AddressableDevices, a->addressable_devices = devices);
  DEFINE(PJRT_Client_BufferFromHostBuffer,
         if (a->client != (PJRT_Client*)&api || a->type != PJRT_Buffer_Type_F32) abort();
         auto first = (const float*)a->data;
         a->buffer = new PJRT_Buffer{{first, first + a->dims[0]}}; live_buffers++);
  DEFINE(PJRT_Buffer_Destroy, delete a->buffer; live_buffers--);
  DEFINE(PJRT_Buffer_UnsafePointer, a->buffer_pointer = (uintptr_t)a->buffer->values.data());
  DEFINE(PJRT_Buffer_ToHostBuffer, a->dst_size = 4 * a->src->values.size();
         if (a->dst) memcpy(a->dst, a->src->values.data(), a->dst_size));
  return &api;
}

static void prepare(TF_Status* status) {
  static PJRT_NamedValue option = {PJRT_NamedValue_STRUCT_SIZE, nullptr, "cpu_device_count", 16};
  option.type = PJRT_NamedValue_kInt64, option.int64_value = 2, option.value_size = 1;
  TF_CreateAndSetPjRtCApiClient("NEXT", status, &option, 1);
}

extern "C" const TFNPD_Api* TFNPD_InitPlugin(TFNPD_PluginParams* params, TF_Status* status) {
  static TFNPD_Api api = {TFNPD_Api_STRUCT_SIZE};
  api.TFNPD_InitPluginInternalDeviceStates = prepare;
  params->struct_size = TFNPD_PLUGIN_PARAMS_STRUCT_SIZE, params->device_type = "NEXT";
  return &api;
}

static float* memory_of(TF_Tensor* tensor, TF_Status* status) {
  PJRT_Buffer_UnsafePointer_Args args = {PJRT_Buffer_UnsafePointer_Args_STRUCT_SIZE};
  args.buffer = TF_GetPjRtCBuffer(tensor, status);
  GetPjrtApi()->PJRT_Buffer_UnsafePointer(&args);
  return (float*)args.buffer_pointer;
}

static PJRT_Buffer* new_buffer(const float* values, int64_t count, TF_Status* status) {
  PJRT_Client_AddressableDevices_Args found = {PJRT_Client_AddressableDevices_Args_STRUCT_SIZE};
  PJRT_Client_BufferFromHostBuffer_Args args = {PJRT_Client_BufferFromHostBuffer_Args_STRUCT_SIZE};
  args.client = found.client = TF_GetPjRtCClient("NEXT", status);
  GetPjrtApi()->PJRT_Client_AddressableDevices(&found);
  args.data = values, args.type = PJRT_Buffer_Type_F32, args.dims = &count, args.num_dims = 1;
  args.device = found.addressable_devices[0];
  GetPjrtApi()->PJRT_Client_BufferFromHostBuffer(&args);
  return args.buffer;
}

// Adds a vector to a variable, and gives the sum times the number of calls so far.
static void accumulate(void*, TF_OpKernelContext* call) {
  TF_Status* status = TF_NewStatus();
  int* calls;
  auto first = [](void*) -> void* { return new int(0); };
  TF_LookupOrCreatePluginResource(call, "own", "calls", (void**)&calls, first, nullptr, free, status);
  ++*calls;
  if (TF_CreateVariableInfoFromContext(call, 1, status)) abort();
  if (TF_CoordinationServiceIsInitialized(TF_GetCoordinationServiceAgent(call))) abort();
  TF_VariableInfo* variable = TF_CreateVariableInfoFromContext(call, 0, status);
  TF_LockVariableInfos(&variable, 1, status);
  TF_Tensor *total = TF_GetTensorFromVariableInfo(variable, status), *change;
  TF_GetInput(call, 1, &change, status);
  int64_t count = TF_Dim(change, 0);
  std::vector<float> scaled(count);
  float *sums = memory_of(total, status), *changes = memory_of(change, status);
  for (int64_t i = 0; i < count; i++) scaled[i] = (sums[i] += changes[i]) * *calls;
  TF_Tensor* result = TF_AllocateOutput(call, 0, TF_FLOAT, &count, 1, 4 * count, status);
  TF_CreatePjRtBuffer(result, new_buffer(scaled.data(), count, status), "NEXT", status);
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(call, status);
  TF_DeleteTensor(total), TF_DeleteTensor(change), TF_DeleteTensor(result);
  TF_DeleteVariableInfo(variable);
  TF_DeleteStatus(status);
}

extern "C" void TF_InitKernel() {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Accumulate");
  TF_OpDefinitionBuilderAddInput(op, "total: resource");
  TF_OpDefinitionBuilderAddInput(op, "change: float");
  TF_OpDefinitionBuilderAddOutput(op, "scaled: float");
  TF_OpDefinitionBuilderSetIsStateful(op, true);
  TF_RegisterOpDefinition(op, status);
  auto kernel = TF_NewKernelBuilder("Accumulate", "NEXT", nullptr, accumulate, nullptr);
  TF_RegisterKernelBuilder("Accumulate", kernel, status);
  TF_DeleteStatus(status);
}
