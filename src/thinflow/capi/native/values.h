/* What values.c and python.c share. */
#include <stdatomic.h>

#include "tensorflow/c/c_api.h"

typedef void (*Release)(void* data, size_t size, void* argument);

/* Memory that tensors and NumPy arrays share. The last of them calls `release`. */
typedef struct {
  atomic_long references;
  void* data;
  size_t size;
  Release release;
  void* argument;
  bool is_callers;
} Block;

struct TF_Tensor {
  TF_DataType dtype;
  int rank;
  int64_t* dims;
  Block* block;
};

void thinflow_drop(Block* block);
size_t thinflow_item_size(TF_DataType dtype);
TF_Tensor* thinflow_adopt(TF_DataType dtype, const int64_t* dims, int rank, void* data, size_t size,
                          Release release, void* argument);
TF_Tensor* thinflow_allocate(TF_DataType dtype, const int64_t* dims, int rank);
