/* A library with an op, its kernel, and a graph optimizer that turns every Sin into a Cos. */
#include <string.h>

#include "tensorflow/c/experimental/grappler/grappler.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void infer(TF_ShapeInferenceContext* context, TF_Status* s) {
  TF_ShapeHandle* shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, s);
  TF_ShapeInferenceContextWithRankAtLeast(context, shape, 1, shape, s);
  if (TF_GetCode(s) == TF_OK) TF_ShapeInferenceContextSetOutput(context, 0, shape, s);
  TF_DeleteShapeHandle(shape);
}

static void* create(TF_OpKernelConstruction* kernel) {
  float* weights = calloc(8, sizeof(float));
  TF_Status* s = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrFloatList(kernel, "weights", weights, 8, s);
  TF_OpKernelConstruction_Failure(kernel, s);
  TF_DeleteStatus(s);
  return weights;
}

static void compute(void* weights, TF_OpKernelContext* call) {
  TF_Status* s = TF_NewStatus();
  TF_Tensor *term, *sum = NULL;
  for (int n = 0; n < TF_NumInputs(call); n++) {
    TF_GetInput(call, n, &term, s);
    int64_t count = TF_TensorElementCount(term);
    if (n == 0) sum = TF_AllocateOutput(call, 0, TF_FLOAT, &count, 1, TF_TensorByteSize(term), s);
    float *to = TF_TensorData(sum), *from = TF_TensorData(term);
    for (int i = 0; i < count; i++) to[i] = (n ? to[i] : 0) + ((float*)weights)[n] * from[i];
    TF_DeleteTensor(term);
  }
  TF_DeleteTensor(sum);
  TF_DeleteStatus(s);
}

__attribute__((constructor)) static void define_op(void) {
  TF_Status* s = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("WeightedSum");
  TF_OpDefinitionBuilderAddInput(op, "terms: N * T");
  TF_OpDefinitionBuilderAddOutput(op, "sum: T");
  TF_OpDefinitionBuilderAddAttr(op, "N: int >= 2");
  TF_OpDefinitionBuilderAddAttr(op, "T: realnumbertype = DT_FLOAT");
  TF_OpDefinitionBuilderAddAttr(op, "weights: list(float) = [1, -1]");
  TF_OpDefinitionBuilderAddAttr(op, "note: {'a, b: c', \"d\"} = 'd'");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, infer);
  TF_RegisterOpDefinition(op, s);
  TF_DeleteStatus(s);
}

void TF_InitKernel(void) {
  TF_Status* s = TF_NewStatus();
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("WeightedSum", "CPU", create, compute, free);
  TF_KernelBuilder_TypeConstraint(kernel, "T", TF_FLOAT, s);
  TF_RegisterKernelBuilder("WeightedSum", kernel, s);
  TF_DeleteStatus(s);
}

static void free_bytes(void* data, size_t size) { free(data); }

static void optimize(void* data, const TF_Buffer* graph, const TF_GrapplerItem* item,
                     TF_Buffer* result, TF_Status* s) {
  char* bytes = memcpy(malloc(graph->length), graph->data, graph->length);
  for (size_t at = 0; at + 5 <= graph->length; at++) {
    if (memcmp(bytes + at, "\x12\x03Sin", 5) == 0) memcpy(bytes + at + 2, "Cos", 3);
  }
  *result = (TF_Buffer){bytes, graph->length, free_bytes};
}

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* s) {
  params->struct_size = TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE;
  params->device_type = "CPU";
#ifndef BROKEN
  params->optimizer->optimize_func = optimize;
#endif
}
