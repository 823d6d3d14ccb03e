/* Statuses, buffers, tensors and strings. They are plain memory, and never wait for Python. */
#include "values.h"

#include <errno.h>
#include <stdio.h>

enum { ALIGNMENT = 64 };

const char* TF_Version(void) { return THINFLOW_VERSION; }

typedef struct Payload {
  char *key, *value;
  struct Payload* next;
} Payload;

/* Python reads `code`, which therefore comes first. */
struct TSL_Status {
  TF_Code code;
  char* message;
  Payload* payloads;
};

TF_Status* TF_NewStatus(void) { return calloc(1, sizeof(TF_Status)); }

TF_Code TF_GetCode(const TF_Status* status) { return status->code; }

const char* TF_Message(const TF_Status* status) { return status->message ? status->message : ""; }

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  TF_Status old = *status; /* `message` may be the old one. */
  *status = (TF_Status){code, code != TF_OK && message ? strdup(message) : NULL, NULL};
  free(old.message);
  for (Payload *each = old.payloads, *next; each; each = next) {
    next = each->next;
    free(each->key);
    free(each->value);
    free(each);
  }
}

void TF_DeleteStatus(TF_Status* status) {
  if (status) TF_SetStatus(status, TF_OK, NULL);
  free(status);
}

void TF_SetPayload(TF_Status* status, const char* key, const char* value) {
  if (status->code == TF_OK) return;
  Payload** place = &status->payloads;
  while (*place && strcmp((*place)->key, key) != 0) place = &(*place)->next;
  if (!*place) {
    *place = calloc(1, sizeof(Payload));
    (*place)->key = strdup(key);
  }
  char* old = (*place)->value;
  (*place)->value = strdup(value);
  free(old);
}

void TF_ForEachPayload(const TF_Status* status, TF_PayloadVisitor visit, void* capture) {
  for (Payload* each = status->payloads; each; each = each->next) {
    visit(each->key, each->value, capture);
  }
}

static TF_Code code_of_errno(int number) {
  static const struct {
    TF_Code code;
    int numbers[16];
  } rows[] = {
      {TF_INVALID_ARGUMENT, {EINVAL, ENAMETOOLONG, E2BIG, EDESTADDRREQ, EDOM, EFAULT, EILSEQ,
                             ENOPROTOOPT, ENOSTR, ENOTSOCK, ENOTTY, EPROTOTYPE, ESPIPE}},
      {TF_DEADLINE_EXCEEDED, {ETIMEDOUT, ETIME}},
      {TF_NOT_FOUND, {ENODEV, ENOENT, ENXIO, ESRCH}},
      {TF_ALREADY_EXISTS, {EEXIST, EADDRNOTAVAIL, EALREADY}},
      {TF_PERMISSION_DENIED, {EPERM, EACCES, EROFS}},
      {TF_FAILED_PRECONDITION, {ENOTEMPTY, EISDIR, ENOTDIR, EADDRINUSE, EBADF, EBUSY, ECHILD,
                                EISCONN, ENOTBLK, ENOTCONN, EPIPE, ESHUTDOWN, ETXTBSY}},
      {TF_RESOURCE_EXHAUSTED,
       {ENOSPC, EDQUOT, EMFILE, EMLINK, ENFILE, ENOBUFS, ENODATA, ENOMEM, ENOSR, EUSERS}},
      {TF_OUT_OF_RANGE, {EFBIG, EOVERFLOW, ERANGE}},
      {TF_UNIMPLEMENTED,
       {ENOSYS, ENOTSUP, EAFNOSUPPORT, EPFNOSUPPORT, EPROTONOSUPPORT, ESOCKTNOSUPPORT, EXDEV}},
      {TF_UNAVAILABLE, {EAGAIN, ECONNREFUSED, ECONNABORTED, ECONNRESET, EINTR, EHOSTDOWN,
                        EHOSTUNREACH, ENETDOWN, ENETRESET, ENETUNREACH, ENOLCK, ENOLINK, ENONET}},
      {TF_ABORTED, {EDEADLK, ESTALE}},
      {TF_CANCELLED, {ECANCELED}},
  };
  for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
    for (const int* each = rows[row].numbers; *each; each++) {
      if (*each == number) return rows[row].code;
    }
  }
  return number ? TF_UNKNOWN : TF_OK;
}

void TF_SetStatusFromIOError(TF_Status* status, int number, const char* context) {
  char* message = NULL;
  if (asprintf(&message, "%s; %s", context, strerror(number)) < 0) message = NULL;
  TF_SetStatus(status, code_of_errno(number), message);
  free(message);
}

static void free_buffer(void* data, size_t size) { free(data); }

void thinflow_fill_buffer(TF_Buffer* buffer, const void* bytes, size_t size) {
  *buffer = (TF_Buffer){malloc(size ? size : 1), size, free_buffer};
  if (size) memcpy((void*)buffer->data, bytes, size);
}

TF_Buffer* TF_NewBuffer(void) { return calloc(1, sizeof(TF_Buffer)); }

TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t size) {
  TF_Buffer* buffer = TF_NewBuffer();
  thinflow_fill_buffer(buffer, bytes, size);
  return buffer;
}

TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return *buffer; }

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer && buffer->data_deallocator) {
    buffer->data_deallocator((void*)buffer->data, buffer->length);
  }
  free(buffer);
}

size_t TF_DataTypeSize(TF_DataType dtype) {
  switch (dtype) {
    case TF_STRING: case TF_RESOURCE: case TF_VARIANT:
      return 0;
    case TF_INT16: case TF_UINT16: case TF_QINT16: case TF_QUINT16: case TF_HALF: case TF_BFLOAT16:
      return 2;
    case TF_FLOAT: case TF_INT32: case TF_UINT32: case TF_QINT32:
      return 4;
    case TF_DOUBLE: case TF_INT64: case TF_UINT64: case TF_COMPLEX64:
      return 8;
    case TF_COMPLEX128:
      return 16;
    default:
      return dtype >= TF_FLOAT && dtype <= TF_FLOAT4_E2M1FN;
  }
}

size_t thinflow_item_size(TF_DataType dtype) {
  return dtype == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(dtype);
}

/* SIZE_MAX, which nothing can hold, for a negative size or an overflow. */
static size_t bytes_needed(size_t item_size, const int64_t* dims, int rank) {
  size_t total = item_size;
  for (int axis = 0; axis < rank; axis++) {
    if (dims[axis] < 0 || __builtin_mul_overflow(total, dims[axis], &total)) return SIZE_MAX;
  }
  return rank < 0 ? SIZE_MAX : total;
}

void thinflow_drop(Block* block) {
  if (atomic_fetch_sub(&block->references, 1) != 1) return;
  if (block->release) block->release(block->data, block->size, block->argument);
  free(block);
}

void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int rank) {
  int64_t* old = tensor->dims;
  tensor->rank = rank;
  tensor->dims = rank > 0 ? memcpy(malloc(rank * sizeof *dims), dims, rank * sizeof *dims) : NULL;
  free(old);
}

void TF_DeleteTensor(TF_Tensor* tensor) {
  if (!tensor) return;
  thinflow_drop(tensor->block);
  free(tensor->dims);
  free(tensor);
}

TF_Tensor* thinflow_adopt(TF_DataType dtype, const int64_t* dims, int rank, void* data, size_t size,
                          Release release, void* argument) {
  TF_Tensor* tensor = malloc(sizeof *tensor);
  *tensor = (TF_Tensor){dtype, 0, NULL, malloc(sizeof(Block))};
  *tensor->block = (Block){1, data, size, release, argument, false};
  TF_SetShape(tensor, dims, rank);
  if (size >= bytes_needed(TF_DataTypeSize(dtype), dims, rank)) return tensor;
  TF_DeleteTensor(tensor);
  return NULL;
}

static void free_memory(void* data, size_t size, void* start) { free(start); }

static void free_strings(void* data, size_t size, void* start) {
  for (size_t i = 0; i < size / sizeof(TF_TString); i++) TF_TString_Dealloc((TF_TString*)data + i);
  free(start);
}

TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t* dims, int rank, size_t size) {
  /* glibc's aligned_alloc splits chunks, which is slow and fragments the heap. */
  char* start = size < SIZE_MAX - ALIGNMENT ? malloc(size + ALIGNMENT) : NULL;
  if (!start) return NULL;
  char* data = start + -(uintptr_t)start % ALIGNMENT;
  if (dtype == TF_STRING) memset(data, 0, size);
  return thinflow_adopt(dtype, dims, rank, data, size, free_memory, start);
}

/* A tensor that the library fills. Unlike a caller's, it frees its strings. */
TF_Tensor* thinflow_allocate(TF_DataType dtype, const int64_t* dims, int rank) {
  size_t size = bytes_needed(thinflow_item_size(dtype), dims, rank);
  TF_Tensor* tensor = TF_AllocateTensor(dtype, dims, rank, size);
  if (tensor && dtype == TF_STRING) tensor->block->release = free_strings;
  return tensor;
}

TF_Tensor* thinflow_borrow(TF_DataType dtype, const int64_t* dims, int rank, void* data,
                           size_t size, Release release, void* argument) {
  TF_Tensor* tensor = thinflow_adopt(dtype, dims, rank, data, size, release, argument);
  if (tensor) tensor->block->is_callers = true;
  return tensor;
}

TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* dims, int rank, void* data, size_t size,
                        Release release, void* argument) {
  if (TF_DataTypeSize(dtype) == 0 || (uintptr_t)data % ALIGNMENT == 0) {
    return thinflow_borrow(dtype, dims, rank, data, size, release, argument);
  }
  /* TensorFlow copies memory that is not aligned, and programs have come to rely on that. */
  TF_Tensor* tensor = TF_AllocateTensor(dtype, dims, rank, size);
  if (tensor) memcpy(tensor->block->data, data, size);
  if (release) release(data, size, argument);
  return tensor;
}

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) {
  const Block* block = tensor->block;
  bool is_ours = block->release == free_memory || block->release == free_strings;
  return is_ours && block->references == 1 ? tensor : NULL;
}

void thinflow_share(const TF_Tensor* from, TF_Tensor* to) {
  Block* old = to->block;
  atomic_fetch_add(&from->block->references, 1);
  to->block = from->block;
  to->dtype = from->dtype;
  TF_SetShape(to, from->dims, from->rank);
  thinflow_drop(old);
}

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType dtype, TF_Tensor* to,
                          const int64_t* dims, int rank, TF_Status* status) {
  size_t before = TF_DataTypeSize(from->dtype), after = TF_DataTypeSize(dtype);
  if (!before || !after) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "Only tensors of plain numbers can be bitcast.");
  } else if (bytes_needed(before, from->dims, from->rank) != bytes_needed(after, dims, rank)) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "A bitcast has to keep the number of bytes.");
  } else {
    thinflow_share(&(TF_Tensor){dtype, rank, (int64_t*)dims, from->block}, to);
    TF_SetStatus(status, TF_OK, NULL);
  }
}

size_t TF_TensorDefaultAlignment(void) { return ALIGNMENT; }
TF_DataType TF_TensorType(const TF_Tensor* tensor) { return tensor->dtype; }
int TF_NumDims(const TF_Tensor* tensor) { return tensor->rank; }
size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor->block->size; }
void* TF_TensorData(const TF_Tensor* tensor) { return tensor->block->data; }

int64_t TF_Dim(const TF_Tensor* tensor, int axis) {
  return axis >= 0 && axis < tensor->rank ? tensor->dims[axis] : -1;
}

int64_t TF_TensorElementCount(const TF_Tensor* tensor) {
  return (int64_t)bytes_needed(1, tensor->dims, tensor->rank);
}

bool TF_TensorIsAligned(const TF_Tensor* tensor) {
  return (uintptr_t)tensor->block->data % ALIGNMENT == 0;
}

void TF_StringInit(TF_TString* s) { TF_TString_Init(s); }
void TF_StringCopy(TF_TString* s, const char* from, size_t size) { TF_TString_Copy(s, from, size); }
const char* TF_StringGetDataPointer(const TF_TString* s) { return TF_TString_GetDataPointer(s); }
TF_TString_Type TF_StringGetType(const TF_TString* s) { return TF_TString_GetType(s); }
size_t TF_StringGetSize(const TF_TString* s) { return TF_TString_GetSize(s); }
size_t TF_StringGetCapacity(const TF_TString* s) { return TF_TString_GetCapacity(s); }
void TF_StringDealloc(TF_TString* s) { TF_TString_Dealloc(s); }

void TF_StringAssignView(TF_TString* s, const char* from, size_t size) {
  TF_TString_AssignView(s, from, size);
}

void TF_DeletePRunHandle(const char* handle) { free((void*)handle); }
