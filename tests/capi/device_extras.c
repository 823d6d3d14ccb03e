/* Goes after examples/c_plugins/device.c: an optimizer for that device. */
#include "tensorflow/c/experimental/grappler/grappler.h"

/* It turns each Sub into a Mul, whose name has the same length in the serialised graph. */
static void optimize(void* own, const TF_Buffer* graph, const TF_GrapplerItem* item,
                     TF_Buffer* result, TF_Status* status) {
  char* bytes = memcpy(malloc(graph->length), graph->data, graph->length);
  int is_placed = memmem(bytes, graph->length, "device:SIM:", 11) != NULL;
  for (char* at; is_placed && (at = memmem(bytes, graph->length, "\x12\x03Sub", 5));)
    memcpy(at + 2, "Mul", 3);
  *result = (TF_Buffer){bytes, graph->length, (void (*)(void*, size_t))free};
}

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status) {
  params->struct_size = TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE;
  params->optimizer_configs->struct_size = TP_OPTIMIZER_CONFIGS_STRUCT_SIZE;
  params->optimizer->struct_size = TP_OPTIMIZER_STRUCT_SIZE;
  params->optimizer->optimize_func = optimize;
  params->device_type = "SIM";
}
